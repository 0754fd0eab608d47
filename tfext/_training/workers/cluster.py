"""What a worker knows of the others, and of its own part of the input."""

import json
import zlib
from collections.abc import Callable
from typing import TypeAlias

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfext._tables import workers_of
from tfext._training.heads.base import Targets
from tfext._training.labels.first_batches import SAMPLE_ROWS, first_targets, further_targets
from tfext.layers import feature_layers, fingerprints

InputFn: TypeAlias = Callable[[tf.distribute.InputContext], tf.data.Dataset]


def is_chief(model: keras.Model) -> bool:
    """Whether this process is the one that should write files. Without a cluster, it is.

    In a cluster that is the "chief" task, or else worker 0, and never an "evaluator" or a "ps".

    Args:
        model: A model, which knows the strategy that it was made under.

    >>> model = tfext.models.linear([fc.numeric_column("age")])
    >>> tfext.distribute.is_chief(model)
    True
    """
    strategy = model.distribute_strategy
    # An evaluator often has no strategy, or one of its own in which it comes first.
    cluster = strategy.cluster_resolver or tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if cluster.task_type in ("evaluator", "ps"):
        return False
    ids = strategy.experimental_distribute_values_from_function(
        lambda context: context.replica_id_in_sync_group
    )
    return int(strategy.experimental_local_results(ids)[0]) == 0


def asks_for_shards(model: keras.Model) -> bool:
    """Whether any layer has `shard_tables=True`, with or without workers to share among."""
    return any(layer.shard_tables for layer in feature_layers(model))


def check_workers_agree(model: keras.Model, purpose: str) -> None:
    """Raises unless all workers have the same columns and, with sharded tables, the same call."""
    strategy = model.distribute_strategy
    if asks_for_shards(model) and (workers := workers_of(strategy)):
        workers.barrier(purpose)
    if strategy.num_replicas_in_sync == 1:
        return
    # Sums that were taken in another order differ in their last digits.
    found = json.loads(json.dumps(fingerprints(model)), parse_float=lambda x: f"{float(x):.3e}")
    described = {name: [rows, found["settings"][name]] for name, rows in found["rows"].items()}
    codes = {name: zlib.crc32(json.dumps(each).encode()) for name, each in described.items()}
    totals = sum_over_replicas(strategy, [*codes.values(), 0])  # Which is never empty.
    for (name, code), total in zip(codes.items(), totals, strict=False):
        if total != code * strategy.num_replicas_in_sync:
            raise ValueError(
                f"Column {name} gives other ids on another worker, or other numbers. Give all the "
                "same columns: adapt them on all the data, and sort a vocabulary made from a set."
            )


def sum_over_replicas(strategy: tf.distribute.Strategy, numbers: npt.ArrayLike) -> np.ndarray:
    """Each of `numbers`, added up. No worker returns until all have called this."""
    own = np.asarray(numbers)
    own = own.astype(np.float64 if own.dtype.kind == "f" else np.int64)
    values = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(own))
    return strategy.reduce("sum", values, axis=None).numpy()


def count_replicas(strategy: tf.distribute.Strategy, holds: bool) -> int:
    """On how many replicas it holds. No worker returns until all have called this."""
    return int(sum_over_replicas(strategy, [holds])[0])


class WorkerInput:
    """This worker's dataset, which can be entered at any step of any pass."""

    def __init__(self, strategy: tf.distribute.Strategy, input_fn: InputFn) -> None:
        if not callable(input_fn):
            raise TypeError(
                "Expected an input_fn, which takes a tf.distribute.InputContext and returns that "
                f"worker's dataset, but got a {type(input_fn).__name__}. Use "
                "tfext.data.make_input_fn in place of tfext.data.read."
            )
        self._strategy, self._input_fn = strategy, input_fn
        self._whole = strategy.distribute_datasets_from_function(self._open)

    def _open(self, context: tf.distribute.InputContext) -> tf.data.Dataset:
        self._context, self.dataset = context, self._input_fn(context)
        if not isinstance(self.dataset, tf.data.Dataset):
            raise TypeError(
                f"input_fn must return a tf.data.Dataset, not a {type(self.dataset).__name__}."
            )
        return self.dataset

    @property
    def is_endless(self) -> bool:
        return int(self.dataset.cardinality()) == tf.data.INFINITE_CARDINALITY

    def checksum(self) -> int:
        """A checksum of the first batch, from a dataset of its own so that no pass is used up."""
        first = list(self._input_fn(self._context).take(1))
        tensors = tf.nest.flatten(first, expand_composites=True)
        return zlib.crc32(b"".join(tf.io.serialize_tensor(each).numpy() for each in tensors))

    def first_targets(self) -> list[Targets]:
        """The labels and weights of this worker's part of the first rows. No pass is used up."""
        rows = -(-SAMPLE_ROWS // self._context.num_input_pipelines)
        targets, self.dataset = first_targets(self.dataset, rows)
        self._whole = self._strategy.distribute_datasets_from_function(lambda _: self.dataset)
        return targets

    def further_targets(self) -> list[Targets]:
        """The labels and weights of many more rows, from a dataset of its own."""
        return further_targets(self._input_fn(self._context))

    def skip_passes(self, count: int) -> None:
        """Starts and drops passes: a shuffled dataset takes its order from how many came before."""
        for _ in range(count):
            next(iter(self.dataset), None)

    def batches(self, skipped_steps: int = 0) -> tf.distribute.DistributedIterator:
        """The next pass. A replica that runs out before the others gets batches of no rows."""
        if not skipped_steps:
            return iter(self._whole)
        local_replicas = self._context.num_replicas_in_sync // self._context.num_input_pipelines
        rest = self.dataset.skip(skipped_steps * local_replicas)
        return iter(self._strategy.distribute_datasets_from_function(lambda _: rest))
