"""What a contestant's process does. Each job gives the function that takes a number of steps."""

import collections
import dataclasses
import functools
import math
import tempfile
import time
import weakref
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import pyarrow.compute as pc
import tensorflow as tf
import tf_keras

import tfext
from benchmarks import contestants, dynamic, read
from benchmarks.adapt import open_columns
from benchmarks.batches import CLICK, MULTI, WIDE, in_memory
from benchmarks.contestants import trainer
from benchmarks.memory import peak_bytes_during, resident_bytes
from benchmarks.workloads import DIMENSION, HIDDEN_UNITS, LABEL, click_columns, click_model

Steps = Callable[[int], Any]
LARGE = dataclasses.replace(CLICK, buckets=1_000_000)
WORKLOADS = {"click": CLICK, "wide": WIDE, "multi": MULTI, "large": LARGE}

tf.get_logger().setLevel("ERROR")


@functools.lru_cache(1)
def _contestant(name: str, workload: str, optimizer: str) -> contestants.Contestant:
    return contestants.BY_NAME[name](WORKLOADS[workload], optimizer)


def steps(name: str, workload: str, optimizer: str, batch: int) -> Steps:
    contestant = _contestant(name, workload, optimizer)
    return trainer(contestant)(WORKLOADS[workload].dataset(batch, contestant.lists_as))


def steps_with_allocator(after_generator: bool, keeps_memory: bool, *case: Any) -> Steps:
    if after_generator:
        list(tf.data.Dataset.from_generator(lambda: [0], output_signature=tf.TensorSpec([])))
    if keeps_memory:
        tfext.keep_freed_memory()
    return steps("tfext", "click", *case)


def write_hashed(folder: str, batch: int) -> None:
    """Twelve batches of click, with the strings already hashed."""
    features, labels = zip(*(CLICK.batch(batch, seed, "padded") for seed in range(12)), strict=True)

    def joined(keys: tuple[str, ...]) -> tf.Tensor:
        return tf.stack([tf.concat([each[key] for key in keys], 1) for each in features])

    ids = tf.strings.to_hash_bucket_fast(joined(CLICK.hashed), CLICK.buckets)
    data = {"ids": ids, "numbers": joined(CLICK.numeric), "labels": tf.stack(labels)}
    np.savez(f"{folder}/{batch}.npz", buckets=CLICK.buckets, dimension=DIMENSION, **data)


def steps_on_hashed(folder: str, optimizer: str, batch: int) -> Steps:
    data, keys = np.load(f"{folder}/{batch}.npz"), CLICK.hashed + CLICK.numeric
    batches = [
        (dict(zip(keys, [*ids.T[..., None], *numbers.T[..., None]], strict=True)), labels)
        for ids, numbers, labels in zip(data["ids"], data["numbers"], data["labels"], strict=True)
    ]
    return trainer(contestants.ours_on_ids(CLICK, optimizer))(in_memory(batches))


def fit(name: str, reader: str, files: str, optimizer: str, batch: int) -> Steps:
    model = _contestant(name, "click", optimizer).model
    api = keras if isinstance(model, keras.Model) else tf_keras

    def run(steps: int) -> float:
        """The time of `steps` steps in a `fit`, after half as many that fill the buffers."""
        ends, half = [], math.ceil(steps / 2)
        note = api.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: ends.append(time.perf_counter())
        )
        data = getattr(read, reader)(files, batch).repeat()
        model.fit(data, epochs=3, steps_per_epoch=half, shuffle=False, verbose=0, callbacks=[note])
        return (ends[2] - ends[0]) * steps / (2 * half)

    return run


def first_step(name: str) -> Steps:
    dataset = WIDE.dataset(256, "padded", batches=1)

    def start(steps: int) -> None:
        model = contestants.BY_NAME[name](WIDE, "Adagrad").model
        model.fit(dataset, steps_per_epoch=steps, shuffle=False, verbose=0)

    return start


def dynamic_steps(capacity: int, batch: int) -> Steps:
    return trainer(dynamic.filled(capacity))(dynamic.stream(batch))


def _repeated(work: Callable[[], object]) -> Steps:
    def run(steps: int) -> None:
        for _ in range(steps):
            work()

    return run


def one_epoch(reader: str, files: str) -> Steps:
    return _repeated(lambda: collections.deque(getattr(read, reader)(files, 4096), maxlen=0))


def one_partition(folder: str) -> Steps:
    options = {"label": LABEL, "batch_size": 4096, "where": pc.field("day") == 17}
    return _repeated(lambda: list(tfext.data.read(folder, read.COLUMNS, **options)))


def adapt(files: str) -> Steps:
    return _repeated(lambda: tfext.feature_column.adapt(open_columns(), files, progress=False))


def predict(files: str) -> Steps:
    return _repeated(functools.partial(tfext.predict, click_model(), files, progress=False))


def requests(files: str, batch: int) -> Steps:
    examples = next(iter(tf.data.TFRecordDataset(tf.io.gfile.glob(files)).batch(batch)))
    with tempfile.TemporaryDirectory() as folder:
        tfext.export_saved_model(click_model(), folder)
        loaded = tf.saved_model.load(folder)
    return _repeated(lambda: loaded.signatures["serving_examples"](examples=examples))


def estimator_steps(files: str) -> Steps:
    folder, columns = tempfile.TemporaryDirectory(), click_columns(tf.feature_column, buckets=1000)
    model = tfext.estimator.DNNClassifier(HIDDEN_UNITS, columns, folder.name)

    def input_fn() -> tf.data.Dataset:
        return tfext.data.read(files, columns, label=LABEL, batch_size=40)

    def run(steps: int) -> None:
        model.train(input_fn, steps=steps)

    weakref.finalize(run, folder.cleanup)
    return run


def peak_memory(optimizer: str) -> Steps:
    """Gives the bytes of weights and state, and each phase's peak above the idle process."""

    def peak(work: Callable[[], Any]) -> float:
        return peak_bytes_during(work) - idle

    def run(steps: int) -> dict[str, float]:
        model = contestants.ours(LARGE, optimizer).model
        train = functools.partial(model.fit, steps_per_epoch=steps, shuffle=False, verbose=0)
        with tempfile.TemporaryDirectory() as folder:
            peaks = {
                "building": peak(lambda: model(next(iter(dataset))[0])),
                "training": peak(lambda: train(dataset)),
                "saving": peak(lambda: model.save(f"{folder}/model.keras")),
            }
        variables = [*model.weights, *model.optimizer.variables]
        return {"state": sum(4 * each.shape.num_elements() for each in variables)} | peaks

    dataset = LARGE.dataset(4096, "padded")
    idle = resident_bytes()
    return run
