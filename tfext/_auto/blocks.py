"""Rows on their way to training: read in large blocks, encoded once, and dealt into batches.

Cleaning text and looking up words cost more than a step of a small network. So a block is turned
into ids and numbers once, and stays in memory for the next epoch if all of them fit.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext._auto.labels import Label, other_classes
from tfext._auto.sources import Source
from tfext._columns import FeatureColumn, Features, fields
from tfext._reading import read
from tfext.models import FeatureModel

_BLOCK_ROWS = 32_768
_BLOCK_CELLS = 1 << 21
_SHUFFLED_BLOCKS = 8
_CELL_BYTES = 32  # With the copies that shuffling makes.
_CHECKED_ROWS = 30_000  # Of more held-out rows, a random part will do.
_DEALT_BYTES = 1 << 25  # Batches are copies of their rows, and a check may span many epochs.
Ids = dict[str, tf.Tensor]


class RawBlock(NamedTuple):
    """Rows as `read` gives them.

    Attributes:
        targets: `[rows, tasks]` class ids or amounts, and NaN for none.
        weights: `[rows]`.
        unknown: How many labels are none of their task's classes.
    """

    features: Features
    targets: np.ndarray
    weights: np.ndarray
    unknown: int

    @property
    def teaches(self) -> np.ndarray:
        """For each row, whether it has a label and some weight."""
        return ~np.isnan(self.targets).all(1) & (self.weights > 0)


class EncodedBlock(NamedTuple):
    """The rows that have a label and a weight, with their features encoded."""

    ids: Ids
    targets: tf.Tensor
    weights: tf.Tensor

    @property
    def rows(self) -> int:
        return len(self.weights)

    @property
    def nbytes(self) -> int:
        return sum(each.shape.num_elements() * each.dtype.size for each in tf.nest.flatten(self))


class BlockReader(NamedTuple):
    """What is read of each row. Rows that take up to `row_bytes` each may all be in memory."""

    columns: Sequence[FeatureColumn]
    labels: Sequence[Label]
    weight: str | None
    seed: int
    row_bytes: float

    def passes(self, source: Source) -> Iterator[Iterator[RawBlock]]:
        """Any number of passes over the source, each in another order."""
        labels = {label.name: label.to_read() for label in self.labels}
        width = len(fields(self.columns))
        size = min(_BLOCK_ROWS, _BLOCK_CELLS // width + 1)
        # Shuffled whole, even a sorted file that cannot be read in pieces gives even blocks.
        rows = max(label.counts.rows + label.counts.missing for label in self.labels)
        buffer = 2 * rows if width * _CELL_BYTES <= self.row_bytes else _SHUFFLED_BLOCKS * size
        dataset = read(
            source.data,
            self.columns,
            label=labels,
            optional_labels=labels,
            weight=self.weight,
            batch_size=size,
            shuffle=True,
            seed=self.seed,
            shuffle_buffer=max(buffer, size),
            **source.options,
        )
        return (itertools.starmap(self._block, dataset) for _ in itertools.count())

    def with_sample(self, source: Source) -> tuple[RawBlock, Iterator[Iterator[RawBlock]]]:
        """The first block that has something to teach, and the passes, which start with that."""
        passes = self.passes(source)
        first = next(passes)
        if (sample := next((block for block in first if block.teaches.any()), None)) is None:
            raise ValueError("No row is left to train on that has a label and a weight above 0.")
        return sample, itertools.chain([itertools.chain([sample], first)], passes)

    def held_out(self, source: Source) -> tuple[list[RawBlock], int]:
        """The blocks to check on, and how many of their labels are none of the classes."""
        blocks, rows, unknown = [], 0, 0
        for block in next(self.passes(source)):
            if block.teaches.any():
                blocks.append(block)
            rows, unknown = rows + block.teaches.sum(), unknown + block.unknown
            if rows >= _CHECKED_ROWS:
                break
        if unknown > 0.2 * (rows + unknown):
            raise other_classes(self.labels, source)
        if not rows:
            raise ValueError(
                "No held-out row has a label and a weight above 0. Hold out more, as with "
                "validation=0.3, or give other rows as `validation`."
            )
        return blocks, unknown

    def _block(self, features: Features, labels: Ids, weights: tf.Tensor | None = None) -> RawBlock:
        given = [labels[label.name] for label in self.labels]
        targets = np.stack([label.targets(labels[label.name]) for label in self.labels], 1)
        found = np.ones(len(targets), np.float32) if weights is None else weights.numpy()
        if not (is_proper := np.isfinite(found) & (found >= 0)).all():
            raise ValueError(
                f"The weight {self.weight!r} has the value {found[~is_proper][0]}. Give finite "
                "weights of at least 0."
            )
        unknown = np.isnan(targets).sum() - np.isnan(given).sum()
        return RawBlock(features, targets, found, int(unknown))


def gather(block: EncodedBlock, rows: np.ndarray | tf.Tensor) -> EncodedBlock:
    return tf.nest.map_structure(lambda values: tf.gather(values, rows), block)


def labels_vary(blocks: Sequence[EncodedBlock]) -> bool:
    """Whether any task has two different labels among these rows."""
    targets = np.concatenate([block.targets for block in blocks])
    return any(len(np.unique(each[~np.isnan(each)])) > 1 for each in targets.T)


class Encoding:
    """The two stages of a model's feature layer: the first runs here, and the second in each step.

    Args:
        row_bytes: The size of an encoded row up to which an epoch is kept for the next.
    """

    def __init__(self, model: FeatureModel, row_bytes: float) -> None:
        assert model.deep
        try:
            self._to_ids, self.to_vectors = model.deep.split()
        except ValueError as error:
            cause = str(error).partition(": ")[2].rpartition(". ")[0]
            raise ValueError(
                f"tfext.fit encodes each row once, ahead of training, but {cause}.\nTrain "
                "tfext.models.dnn(columns) with its own fit instead."
            ) from None
        self._row_bytes = row_bytes

    def block(self, raw: RawBlock, training: bool = False) -> EncodedBlock:
        ids = self._to_ids(raw.features, training=training)
        block = EncodedBlock(ids, tf.constant(raw.targets), tf.constant(raw.weights))
        return block if raw.teaches.all() else gather(block, np.flatnonzero(raw.teaches))

    def epochs(self, passes: Iterable[Iterable[RawBlock]]) -> Iterator[EncodedBlock]:
        """Blocks to train on without end. The first pass serves for all, if it is small enough."""
        kept, fits = list[EncodedBlock](), True
        for one_pass in passes:
            for raw in one_pass:
                if raw.teaches.any():
                    block = self.block(raw, training=True)
                    fits &= block.nbytes <= block.rows * self._row_bytes
                    kept = [*kept, block] if fits else []
                    yield block
            if kept:
                yield from itertools.cycle(kept)


class BatchDealer:
    """Deals the rows of endless blocks into batches of `size` rows, in a random order."""

    def __init__(self, blocks: Iterator[EncodedBlock], size: int, seed: int) -> None:
        self._blocks, self._size, self._random = blocks, size, np.random.default_rng(seed)
        self._last: EncodedBlock | None = None  # As it came, while `_block` may weigh less.
        self._block: EncodedBlock | None = None
        self._waiting = np.zeros((0, size), np.int32)  # The row numbers of its further batches.

    def deal(self, steps: int) -> tf.data.Iterator:
        """Some more batches, at least one. The caller has `steps` to take before its next check."""
        if self._block is None or not len(self._waiting):
            self._block, self._waiting = self._shuffle(next(self._blocks), steps)
        batch_bytes = self._size * self._block.nbytes // self._block.rows
        rows, self._waiting = np.split(self._waiting, [max(1, _DEALT_BYTES // batch_bytes)])
        batches = tf.data.Dataset.from_tensor_slices(gather(self._block, rows))
        return iter(batches.with_options(_plain_options()))

    def _shuffle(self, block: EncodedBlock, steps: int) -> tuple[EncodedBlock, np.ndarray]:
        """The block, and the rows of its batches. One that follows itself has at least `steps`."""
        is_alone = block is self._last
        self._last = block
        wanted = max(block.rows // self._size, steps if is_alone else 1) * self._size
        if block.rows < self._size and not is_alone:  # Its rows recur, but must not count more.
            block = block._replace(weights=block.weights * (block.rows / self._size))
        epochs = math.ceil(wanted / block.rows)
        order = np.concatenate([self._random.permutation(block.rows) for _ in range(epochs)])
        return block, order[:wanted].reshape(-1, self._size).astype(np.int32)


def _plain_options() -> tf.data.Options:
    """Slices of tensors gain nothing from tf.data's tuning, which is slow to start and to stop."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return options
