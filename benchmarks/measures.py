"""Each measure races its contestants and yields results."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf
import tf_keras

import tfext
from benchmarks import contestants, read, workloads
from benchmarks.batches import CLICK, MULTI, WIDE, Workload
from benchmarks.timing import in_memory, race, seconds, trainer
from tfext import demo

BATCHES = (256, 4096)
OPTIMIZERS = ("Adagrad", "Adam")
_LAZY = {"Adagrad": "Adagrad", "Adam": "LazyAdam"}


class Result(NamedTuple):
    """A ratio and its target, of which `at_most` says whether lower is better."""

    measure: str
    ratio: float
    target: float | None
    at_most: bool
    detail: str


def _milliseconds(times: dict[str, float]) -> str:
    return ", ".join(f"{name} {1000 * each:.3g}" for name, each in times.items()) + " ms"


def _step_times(
    workload: Workload, optimizer: str, names: list[str]
) -> dict[int, dict[str, float]]:
    """Seconds per step, by batch size and contestant."""
    made = {name: contestants.BY_NAME[name](workload, optimizer) for name in names}
    trainers = {name: trainer(contestant) for name, contestant in made.items()}
    times = {}
    for batch in BATCHES:
        dataset = functools.cache(functools.partial(workload.dataset, batch))
        runs = {name: trainers[name](dataset(made[name].lists_as)) for name in names}
        times[batch] = race(runs, turn=0.3, rounds=5)
    return times


def _against_floor(workload: Workload, others: list[str]) -> Iterator[Result]:
    for optimizer in OPTIMIZERS:
        for batch, times in _step_times(workload, optimizer, ["tfext", "floor", *others]).items():
            measure = f"Step over the floor, {workload.name}, {_LAZY[optimizer]}, batch {batch}"
            yield Result(measure, times["tfext"] / times["floor"], 1.4, True, _milliseconds(times))


def click() -> Iterator[Result]:
    return _against_floor(CLICK, ["tf_keras", "Keras 3", "FeatureSpace", "keras-rs"])


def adam() -> Iterator[Result]:
    ours = ["tfext with Keras's Adam", "tfext with its Adam"]
    for batch, times in _step_times(CLICK, "Adam", [*ours, "Keras 3"]).items():
        for name in ours:
            measure = f"Step of {name} against Keras 3 layers, click, batch {batch}"
            pair = {"tfext": times[name], "Keras 3": times["Keras 3"]}
            yield Result(measure, pair["Keras 3"] / pair["tfext"], 1, False, _milliseconds(pair))


def wide() -> Iterator[Result]:
    return _against_floor(WIDE, [])


def multi() -> Iterator[Result]:
    peers = ["tf_keras", "Keras 3", "keras-rs"]
    for optimizer in OPTIMIZERS:
        for batch, times in _step_times(MULTI, optimizer, ["tfext", *peers]).items():
            measure = f"Step against the fastest peer, multi, {_LAZY[optimizer]}, batch {batch}"
            ratio = min(times[peer] for peer in peers) / times["tfext"]
            yield Result(measure, ratio, 2, False, _milliseconds(times))


def buckets() -> Iterator[Result]:
    sizes = {"100,000": CLICK, "1,000,000": dataclasses.replace(CLICK, buckets=1_000_000)}
    made = {name: contestants.ours(workload, "Adam") for name, workload in sizes.items()}
    for batch in BATCHES:
        times = race({name: in_memory(made[name], CLICK, batch) for name in made}, 0.5, rounds=5)
        measure = f"Step with 1,000,000 buckets over 100,000, click, LazyAdam, batch {batch}"
        yield Result(
            measure, times["1,000,000"] / times["100,000"], 1.2, True, _milliseconds(times)
        )


def _fresh_process() -> concurrent.futures.Executor:
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with _fresh_process() as process:
        return process.submit(function, *args).result()


@functools.cache
def _model(name: str, optimizer: str) -> Any:
    return contestants.BY_NAME[name](CLICK, optimizer).model


@functools.cache
def _stepper(after_generator: bool, keeps_memory: bool, batch: int) -> Callable[[int], None]:
    if after_generator:
        list(tf.data.Dataset.from_generator(lambda: [0], output_signature=tf.TensorSpec([])))
    if keeps_memory:
        tfext.keep_freed_memory()
    return in_memory(contestants.Contestant(_model("tfext", "Adagrad"), "padded"), CLICK, batch)


def _step_seconds(after_generator: bool, keeps_memory: bool, batch: int, steps: int) -> float:
    return seconds(_stepper(after_generator, keeps_memory, batch), steps)


def _race_in_processes(
    jobs: dict[str, Callable[[int, int], float]], batches: tuple[int, ...], turn: float, rounds: int
) -> dict[int, dict[str, float]]:
    """Gives each `job(batch, steps)` a process, since one's allocator settings affect all of it."""
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(_fresh_process()) for name in jobs}

        def run(name: str, batch: int, steps: int) -> float:
            return processes[name].submit(jobs[name], batch, steps).result()

        return {
            batch: race({name: functools.partial(run, name, batch) for name in jobs}, turn, rounds)
            for batch in batches
        }


def allocator() -> Iterator[Result]:
    for after_generator, process in (False, "no generator"), (True, "after `from_generator`"):
        jobs = {
            name: functools.partial(_step_seconds, after_generator, name == "with")
            for name in ("without", "with")
        }
        for batch, times in _race_in_processes(jobs, BATCHES, 0.3, rounds=5).items():
            measure = f"Gain from `keep_freed_memory`, {process}, click, Adagrad, batch {batch}"
            ratio = times["without"] / times["with"]
            yield Result(measure, ratio, None, False, _milliseconds(times))


def _fit_seconds(
    entrant: tuple[str, str], reader: read.Reader, files: str, batch: int, steps: int
) -> float:
    """The time of `steps` steps in a `fit`, after half as many that fill the buffers."""
    model, ends, half = _model(*entrant), [], steps // 2
    api = keras if isinstance(model, keras.Model) else tf_keras
    note = api.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    dataset = reader(files, batch).repeat()
    model.fit(dataset, epochs=3, steps_per_epoch=half, shuffle=False, verbose=0, callbacks=[note])
    return (ends[2] - ends[0]) * steps / (2 * half)


def fit() -> Iterator[Result]:
    races = [
        ("Adam", "Keras 3", read.make_csv_dataset, {512: 10, 4096: 4}),
        ("Adagrad", "tf_keras", read.tuned_decode_csv, {512: 1.8, 4096: 1.5}),
    ]
    with tempfile.TemporaryDirectory() as folder:
        files = workloads.write_click_shards(Path(folder), "csv", 800_000)
        for optimizer, peer, reader, targets in races:
            jobs = {
                name: functools.partial(_fit_seconds, (name, optimizer), each, files)
                for name, each in {"tfext": read.read, peer: reader}.items()
            }
            for batch, times in _race_in_processes(jobs, (512, 4096), 3, rounds=3).items():
                measure = (
                    f"`fit` from CSV, click, {_LAZY[optimizer]} against {peer} with {optimizer} "
                    f"and `{reader.__name__}`, batch {batch}"
                )
                detail = ", ".join(f"{name} {batch / each:,.0f}" for name, each in times.items())
                ratio = times[peer] / times["tfext"]
                yield Result(measure, ratio, targets[batch], False, f"{detail} rows/s")


def _first_step(name: str) -> float:
    dataset = WIDE.dataset(256, "padded", batches=1)

    def start() -> None:
        model = contestants.BY_NAME[name](WIDE, "Adagrad").model
        model.fit(dataset, steps_per_epoch=1, shuffle=False, verbose=0)

    return seconds(start)


def first_step() -> Iterator[Result]:
    times = {name: _in_fresh_process(_first_step, name) for name in ("tfext", "tf_keras")}
    detail = ", ".join(f"{name} {each:.1f}" for name, each in times.items())
    measure = "Time to the first step against tf_keras, wide, Adagrad"
    yield Result(measure, times["tf_keras"] / times["tfext"], 10, False, f"{detail} s")


def serving() -> Iterator[Result]:
    ours, old = (
        contestants.BY_NAME[name](CLICK, "Adagrad").model for name in ("tfext", "tf_keras")
    )
    spec = tf.feature_column.make_parse_example_spec(CLICK.columns(tf.feature_column))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "examples")])
    def serve_old(examples: tf.Tensor) -> tf.Tensor:
        return old(tf.io.parse_example(examples, spec), training=False)

    def run(signature: Any, examples: tf.Tensor, steps: int) -> None:
        for _ in range(steps):
            signature(examples=examples)

    with tempfile.TemporaryDirectory() as folder:
        for model in (ours, old):
            model(CLICK.batch(2, 0, "padded")[0])
        tfext.export_saved_model(ours, f"{folder}/ours")
        tf.saved_model.save(old, f"{folder}/old", signatures=serve_old)
        loaded = {name: tf.saved_model.load(f"{folder}/{name}") for name in ("ours", "old")}
        records = workloads.write_click_shards(Path(folder), "tfrecord", 256, shards=1)
        examples = next(iter(tf.data.TFRecordDataset(tf.io.gfile.glob(records)).batch(256)))
    signatures = {
        "tfext": loaded["ours"].signatures["serving_examples"],
        "tf_keras": loaded["old"].signatures["serving_default"],
    }
    for batch in (1, 256):
        runs = {name: functools.partial(run, s, examples[:batch]) for name, s in signatures.items()}
        times = race(runs, turn=0.4, rounds=5)
        measure = f"Exported model against tf_keras's, click, `tf.Example` in, batch {batch}"
        yield Result(measure, times["tf_keras"] / times["tfext"], 2, False, _milliseconds(times))


def _peak_memory(optimizer: str) -> tuple[float, dict[str, float]]:
    """The bytes of weights and optimizer state, and each phase's peak above the idle process."""

    def status(field: str) -> float:
        return 1024 * int(
            re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]
        )

    def peak(work: Callable[[], Any]) -> float:
        Path("/proc/self/clear_refs").write_text("5")  # Starts the peak anew.
        work()
        return status("VmHWM") - idle

    workload = dataclasses.replace(CLICK, buckets=1_000_000)
    dataset = workload.dataset(4096, "padded")
    idle = status("VmRSS")
    model = contestants.ours(workload, optimizer).model
    with tempfile.TemporaryDirectory() as folder:
        peaks = {
            "building": peak(lambda: model(next(iter(dataset))[0])),
            "training": peak(
                lambda: model.fit(dataset, steps_per_epoch=20, shuffle=False, verbose=0)
            ),
            "saving": peak(lambda: model.save(f"{folder}/model.keras")),
        }
    variables = [*model.weights, *model.optimizer.variables]
    return sum(4 * variable.shape.num_elements() for variable in variables), peaks


def memory() -> Iterator[Result]:
    for optimizer in OPTIMIZERS:
        state, peaks = _in_fresh_process(_peak_memory, optimizer)
        measure = f"Peak memory over tables and state, 1,000,000 buckets, {_LAZY[optimizer]}"
        detail = ", ".join(
            f"{name} {size / 1e9:.2f}" for name, size in ({"state": state} | peaks).items()
        )
        yield Result(measure, max(peaks.values()) / state, 1.3, True, f"{detail} GB")


def quality() -> Iterator[Result]:
    columns, scores = demo.flight_columns(), {}
    for optimizer in (tfext.optimizers.LazyAdam, keras.optimizers.Adam):
        training, held_out = demo.read_flights(columns)
        model = demo.make_model(columns, optimizer(demo.LEARNING_RATE))
        model.fit(training, epochs=demo.EPOCHS, shuffle=False, verbose=0)
        scores[optimizer.__name__] = model.evaluate(held_out, verbose=0)[1]
    detail = ", ".join(f"{name} {score:.4f}" for name, score in scores.items())
    measure = "Held-out AUC on the flights, LazyAdam over Keras's Adam"
    yield Result(measure, scores["LazyAdam"] / scores["Adam"], None, False, detail)


ALL = [fit, click, adam, allocator, wide, multi, buckets, first_step, serving, memory, quality]
