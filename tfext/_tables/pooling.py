"""How the vectors of a row's ids become one."""

import dataclasses

import tensorflow as tf

from tfext._core import Ids

_COMBINERS = ("mean", "sqrtn", "sum")


@dataclasses.dataclass(frozen=True)
class Pooling:
    """Columns that agree on this, and read one table, share a lookup."""

    combiner: str
    max_norm: float | None = None
    safe: bool = True  # Whether a combiner that divides skips weights of zero or less.

    @property
    def skips_weights(self) -> bool:
        return self.safe and self.combiner != "sum"

    def clipped(self, rows: tf.Tensor) -> tf.Tensor:
        return rows if self.max_norm is None else tf.clip_by_norm(rows, self.max_norm, axes=[-1])

    def without_skipped(self, ids: Ids) -> Ids:
        if ids.weights is None or not self.skips_weights:
            return ids
        return ids.only(ids.weights > 0)

    def divisors(self, ids: Ids) -> tf.Tensor:
        """What the sum of each cell is divided by."""
        if self.combiner == "sum":
            return tf.ones([ids.num_cells])
        if ids.weights is None:
            none = tf.zeros([0])
            sums = tf.raw_ops.DenseBincount(input=ids.cells, size=ids.num_cells, weights=none)
        else:
            weights = ids.weights if self.combiner == "mean" else tf.square(ids.weights)
            sums = tf.math.unsorted_segment_sum(weights, ids.cells, ids.num_cells)
        return sums if self.combiner == "mean" else tf.sqrt(sums)


def checked_combiner(owner: str, combiner: str | None) -> str:
    if combiner is not None and combiner not in _COMBINERS:
        raise ValueError(f"{owner} must be one of {_COMBINERS}, but got {combiner!r}.")
    return combiner or "mean"
