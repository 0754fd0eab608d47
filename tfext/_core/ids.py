"""Ids with their weights, in the one form that tables take.

B is the batch's rows, C the columns and N the values present.
"""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf


class Ids(NamedTuple):
    """The ids of C columns. Those in row r of the c-th column lie in the cell `r * C + c`."""

    names: Sequence[str]  # The columns.
    rows: tf.Tensor
    values: tf.Tensor  # `[N]`; without `cells`, `[B, C]` with a negative id in each gap.
    cells: tf.Tensor | None = None
    weights: tf.Tensor | None = None
    is_padded: bool = False  # `[N]` values have gaps too, so that their shape can stay fixed.

    @property
    def num_cells(self) -> tf.Tensor:
        return self.rows * len(self.names)

    @property
    def weights_or_ones(self) -> tf.Tensor:
        return tf.ones_like(self.values, tf.float32) if self.weights is None else self.weights

    @property
    def places(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The row and the column of each value."""
        return tf.math.floordiv(self.cells, len(self.names)), tf.math.mod(
            self.cells, len(self.names)
        )

    def only(self, keep: tf.Tensor) -> "Ids":
        places = tf.where(keep)
        values, cells = tf.gather_nd(self.values, places), tf.gather_nd(self.cells, places)
        weights = None if self.weights is None else tf.gather_nd(self.weights, places)
        return self._replace(values=values, cells=cells, weights=weights)

    def with_cells(self) -> "Ids":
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
