"""Ids with their weights, in the one form that tables take, and sums of the rows that they name.

B is the batch's rows, C the columns and N the values present. A cell is one column of one row, and
its ids are pooled into one vector. A grid is `[B, C]` ids, for columns with at most one id a cell.
"""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Ids(NamedTuple):
    """The ids of C columns. Those in row r of the c-th column lie in the cell `r * C + c`."""

    names: Sequence[str]  # The columns.
    rows: tf.Tensor  # B, as a scalar.
    values: tf.Tensor  # `[N]`, or a grid with a negative id for none.
    cells: tf.Tensor | None = None  # The cell of each of the `[N]` values. None for a grid.
    weights: tf.Tensor | None = None
    is_padded: bool = False  # `[N]` values have padding too, so that their shape can stay fixed.

    @property
    def num_cells(self) -> tf.Tensor:
        return self.rows * len(self.names)

    @property
    def weights_or_ones(self) -> tf.Tensor:
        return tf.ones_like(self.values, tf.float32) if self.weights is None else self.weights

    @property
    def places(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The row and the column of each value."""
        count = len(self.names)
        return tf.math.floordiv(self.cells, count), tf.math.mod(self.cells, count)

    def only(self, keep: tf.Tensor) -> "Ids":
        places = tf.where(keep)
        values, cells = tf.gather_nd(self.values, places), tf.gather_nd(self.cells, places)
        weights = None if self.weights is None else tf.gather_nd(self.weights, places)
        return self._replace(values=values, cells=cells, weights=weights)

    def with_cells(self) -> "Ids":
        """The ids as `[N]` values, even if they are a grid."""
        if self.cells is not None:
            return self
        values = tf.reshape(self.values, [-1])
        return self._replace(values=values, cells=tf.range(tf.size(values))).only(values >= 0)


def multi_hot(blocks: Sequence[Ids], width: int) -> tf.Tensor:
    """`[B, width]`: how often each id occurs in each row, or the sum of its weights."""
    parts = [block.with_cells() for block in blocks]
    rows = tf.concat([part.places[0] for part in parts], 0)
    values = tf.concat([tf.cast(part.values, tf.int32) for part in parts], 0)
    weights = tf.concat([part.weights_or_ones for part in parts], 0)
    counts = tf.scatter_nd(tf.stack([rows, values], 1), weights, [parts[0].rows, width])
    return tf.ensure_shape(counts, [None, width])


_FIRST_HALF, _SECOND_HALF = np.eye(2, dtype=np.int32).view(np.int64).ravel()
# What `declare_distinct` was told, by the op and the number of its output.
_DISTINCT = weakref.WeakKeyDictionary[tf.Operation, dict[int, frozenset[int]]]()


def sum_rows(
    rows: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor, count: tf.Tensor, weights: tf.Tensor
) -> tf.Tensor:
    """`count` rows, to which each `rows[source] * weight` has been added at its target.

    A sparse matrix product is TensorFlow's fastest way, and never lays out one row per source.
    """
    # The pairs are built as the halves of an int64, which is far faster than `tf.stack`.
    pairs = tf.cast(targets, tf.int64) * _FIRST_HALF + tf.cast(sources, tf.int64) * _SECOND_HALF
    return tf.raw_ops.SparseTensorDenseMatMul(
        a_indices=tf.bitcast(pairs, tf.int32),
        a_values=weights,
        a_shape=tf.cast([count, tf.shape(rows)[0]], tf.int64),
        b=rows,
    )


def declare_distinct(ids: tf.Tensor, parts: set[int]) -> None:
    """Notes that `ids` are distinct, and lie in the parts of a table that start at these rows.

    In a graph, an optimizer then need not look for repeated rows in their gradient.
    """
    if tf.is_symbolic_tensor(ids):
        _DISTINCT.setdefault(ids.op, {})[ids.value_index] = frozenset(parts)


def is_distinct(indices: tf.Tensor) -> bool:
    """Whether a gradient's `indices` are declared ids, or several that share no part."""
    return _parts(indices) is not None


def _parts(ids: tf.Tensor) -> frozenset[int] | None:
    if not tf.is_symbolic_tensor(ids):
        return None
    if declared := _DISTINCT.get(ids.op, {}).get(ids.value_index):
        return declared
    # The gradient of a gather reshapes its ids, and that of several gathers joins them.
    if ids.op.type == "Reshape":
        return _parts(ids.op.inputs[0])
    if ids.op.type != "ConcatV2":
        return None
    seen: frozenset[int] = frozenset()
    for parts in map(_parts, ids.op.inputs[:-1]):
        if parts is None or seen & parts:
            return None
        seen |= parts
    return seen
