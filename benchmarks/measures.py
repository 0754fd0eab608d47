"""Each measure races its contestants and yields results."""

import functools
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras

import tfext
from benchmarks import contestants, jobs, workloads
from benchmarks.processes import Entrant, started
from benchmarks.timing import WARM_UP, race

BATCHES = (256, 4096)
NO_KERNELS = "tfext without kernels"
READY = "tfext's `dnn`"
LAZY_KERAS = "Keras 3 with tfext's optimizers"
TORCH = os.environ.get("PYTHON_TORCH", ".venv-torch/bin/python")


class Result(NamedTuple):
    """A ratio and its target, of which `at_most` says whether lower is better."""

    measure: str
    ratio: float
    target: float | None
    at_most: bool
    detail: str


def _milliseconds(times: dict[str, float]) -> str:
    return ", ".join(f"{name} {1000 * each:.3g}" for name, each in times.items()) + " ms"


def _entrant(job: str, name: str, *arguments: object) -> Entrant:
    if name == NO_KERNELS:
        return _entrant(job, "tfext", *arguments)._replace(environment={"TFEXT_KERNELS": "off"})
    return Entrant(f"benchmarks.jobs:{job}", (name, *arguments))


def _steppers(workload: str, *names: str) -> dict[str, Entrant]:
    return {name: _entrant("steps", name, workload) for name in names}


def _races(
    entrants: Mapping[str, Entrant],
    optimizers: Sequence[str],
    batches: Sequence[int] = BATCHES,
    turn: float = 0.3,
    rounds: int = 5,
) -> Iterator[tuple[str, int, dict[str, float]]]:
    """Each optimizer and batch size, with every entrant's seconds per step."""
    with started(entrants) as processes:
        for case in [(optimizer, batch) for optimizer in optimizers for batch in batches]:
            # Untimed, so all at once. A later batch size finds the tables warm.
            for each in processes.values():
                each.ask(case, WARM_UP if case[1] == batches[0] else 4)
            for each in processes.values():
                each.answer()
            runs = {name: functools.partial(each.run, case) for name, each in processes.items()}
            yield *case, race(runs, turn, rounds, is_warm=True)


def _against_floor(workload: str, optimizer: str, *others: str) -> Iterator[Result]:
    entrants = _steppers(workload, "tfext", "floor", NO_KERNELS, *others)
    for _, batch, times in _races(entrants, [optimizer]):
        measure = f"Step over the floor, {workload}, {optimizer}, batch {batch}"
        ratio, target = times["tfext"] / times["floor"], {256: 1.5, 4096: 1.3}[batch]
        yield Result(measure, ratio, target, True, _milliseconds(times))


def click() -> Iterator[Result]:
    """The step of Keras 3 layers with dense Adam is in `adam`."""
    peers = [LAZY_KERAS, "tf_keras"]
    yield from _against_floor("click", "Adagrad", *peers, "Keras 3", "FeatureSpace", "keras-rs")
    yield from _against_floor("click", "LazyAdam", *peers)


def wide() -> Iterator[Result]:
    return _against_floor("wide", "Adagrad")


def multi() -> Iterator[Result]:
    peers = [LAZY_KERAS, "tf_keras", "Keras 3", "keras-rs"]
    entrants = _steppers("multi", "tfext", NO_KERNELS, *peers)
    for optimizer, batch, times in _races(entrants, ["Adagrad"]):
        measure = f"Step against the fastest peer, multi, {optimizer}, batch {batch}"
        ratio = min(times[peer] for peer in peers) / times["tfext"]
        yield Result(measure, ratio, 2.5, False, _milliseconds(times))


def fbgemm() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        for batch in BATCHES:
            jobs.write_hashed(folder, batch)
        entrants = {
            "tfext": Entrant("benchmarks.jobs:steps_on_hashed", [folder]),
            "FBGEMM": Entrant("benchmarks.fbgemm:steps", [folder], python=TORCH),
            **_steppers("click", "floor"),
        }
        for optimizer, batch, times in _races(entrants, ["Adagrad", "RowwiseAdagrad"]):
            measure = f"Step against PyTorch with FBGEMM, click as ids, {optimizer}, batch {batch}"
            yield Result(
                measure, times["FBGEMM"] / times["tfext"], 1.2, False, _milliseconds(times)
            )


def adam() -> Iterator[Result]:
    ours = ["tfext with Keras's Adam", "tfext with its Adam"]
    for _, batch, times in _races(_steppers("click", *ours, "Keras 3"), ["LazyAdam"], rounds=3):
        measure = f"Step with Keras's dense Adam against Keras 3 layers, click, batch {batch}"
        yield Result(measure, times["Keras 3"] / times[ours[0]], 1, False, _milliseconds(times))


def buckets() -> Iterator[Result]:
    sizes = {"100,000": "click", "1,000,000": "large"}
    entrants = {size: _entrant("steps", "tfext", workload) for size, workload in sizes.items()}
    for optimizer, batch, times in _races(entrants, ["LazyAdam"]):
        measure = f"Step with 1,000,000 buckets over 100,000, click, {optimizer}, batch {batch}"
        ratio = times["1,000,000"] / times["100,000"]
        yield Result(measure, ratio, 1.2, True, _milliseconds(times))


def allocator() -> Iterator[Result]:
    processes = {"no generator": False, "after `from_generator`": True}
    entrants = {
        f"{process} {use}": Entrant("benchmarks.jobs:steps_with_allocator", (flag, use == "with"))
        for process, flag in processes.items()
        for use in ("without", "with")
    }
    for optimizer, batch, times in _races(entrants, ["Adagrad"]):
        for process in processes:
            pair = {use: times[f"{process} {use}"] for use in ("without", "with")}
            measure = f"Gain from `keep_freed_memory`, {process}, click, {optimizer}, batch {batch}"
            yield Result(measure, pair["without"] / pair["with"], None, False, _milliseconds(pair))


def _fits(
    optimizer: str, readers: Mapping[str, str], rounds: int
) -> Iterator[tuple[int, dict[str, float], str]]:
    """Each batch size, with every contestant's seconds per step of `fit`, and its speed."""
    with tempfile.TemporaryDirectory() as folder:
        files = workloads.write_click_shards(Path(folder), "csv", 800_000)
        entrants = {name: _entrant("fit", name, reader, files) for name, reader in readers.items()}
        for _, batch, times in _races(entrants, [optimizer], [512, 4096], 1.5, rounds):
            speeds = ", ".join(f"{name} {batch / each:,.0f}" for name, each in times.items())
            yield batch, times, f"{speeds} rows/s"


def fit() -> Iterator[Result]:
    """Both sides update just the rows of a batch."""
    readers = {"tfext": "read", READY: "read", "tf_keras": "tuned_decode_csv"}
    targets = {"tfext": {512: 2.3, 4096: 2.5}, READY: {512: 3, 4096: 2.5}}
    for batch, times, detail in _fits("Adagrad", readers, rounds=5):
        for name, kind in ("tfext", "a Keras model"), (READY, "a ready model"):
            measure = (
                f"`fit` of {kind} from CSV against tf_keras with a hand-tuned `decode_csv`, "
                f"click, Adagrad, batch {batch}"
            )
            ratio = times["tf_keras"] / times[name]
            yield Result(measure, ratio, targets[name][batch], False, detail)


def fit_against_dense() -> Iterator[Result]:
    """The peer does more work: its Adam moves every row in every step."""
    readers = {"tfext": "read", "Keras 3": "make_csv_dataset"}
    for batch, times, detail in _fits("LazyAdam", readers, rounds=3):
        measure = (
            "`fit` from CSV, click, LazyAdam against Keras 3 with dense Adam and "
            f"`make_csv_dataset`, batch {batch}"
        )
        ratio = times["Keras 3"] / times["tfext"]
        yield Result(measure, ratio, {512: 10, 4096: 6}[batch], False, detail)


def _once(entrants: Sequence[Entrant], steps: int) -> list[Any]:
    """What each gives in a process that is no fork, whose first steps would copy its pages."""
    fresh = {str(n): each._replace(python=sys.executable) for n, each in enumerate(entrants)}
    with started(fresh) as processes:
        return [process.run((), steps) for process in processes.values()]


def first_step() -> Iterator[Result]:
    names = [*["tfext"] * 3, NO_KERNELS, "tf_keras"]
    *ours, without, theirs = _once([_entrant("first_step", name) for name in names], 1)
    times = {"tfext": statistics.median(ours), NO_KERNELS: without, "tf_keras": theirs}
    detail = ", ".join(f"{name} {each:.1f}" for name, each in times.items())
    measure = "Time to the first step against tf_keras, wide, Adagrad"
    yield Result(measure, times["tf_keras"] / times["tfext"], 10, False, f"{detail} s")


def memory() -> Iterator[Result]:
    [sizes] = _once([Entrant("benchmarks.jobs:peak_memory", ["Adagrad"])], 40)
    measure = "Peak memory over tables and state, 1,000,000 buckets, Adagrad"
    detail = ", ".join(f"{name} {size / 1e9:.2f}" for name, size in sizes.items())
    state = sizes.pop("state")
    yield Result(measure, max(sizes.values()) / state, 1.1, True, f"{detail} GB")


def quality() -> Iterator[Result]:
    scores = {}
    for optimizer in (tfext.optimizers.LazyAdam, keras.optimizers.Adam):
        model, held_out = contestants.trained_on_flights(optimizer)
        scores[optimizer.__name__] = model.evaluate(held_out, verbose=0)[1]
    detail = ", ".join(f"{name} {score:.4f}" for name, score in scores.items())
    measure = "Held-out AUC on the flights, LazyAdam over Keras's Adam"
    yield Result(measure, scores["LazyAdam"] / scores["Adam"], None, False, detail)


# First those in which both sides do the same work.
ALL = [fit, fbgemm, multi, first_step, click, wide, adam, fit_against_dense]
ALL += [allocator, buckets, memory, quality]
