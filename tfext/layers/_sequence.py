"""One vector per step of each row."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.pooled import PooledColumn
from tfext._columns.protocol import call_with_training
from tfext._columns.sequence import SequenceNumericColumn, check_layer, lengths_of
from tfext._compat import columns as stock
from tfext._compat.layers import set_mask
from tfext.layers._base import FeatureLayer
from tfext.layers._ids import Input, Source
from tfext.layers._lookup import Piece
from tfext.layers._plan import Prepared, width_of


@keras.saving.register_keras_serializable("tfext")
class SequenceFeatures(FeatureLayer):
    """Turns a dict of sequences into `(values, lengths)`: `[batch, steps, width]` and `[batch]`.

    Input is sparse, ragged, or dense and padded with "" or -1. In each row all columns must have
    the same length, which ends at the last step that has a value. `values` carries a Keras mask.

    Args:
        feature_columns: `sequence_numeric_column`s, and embeddings or indicators of sequence
            categorical columns, ours or TensorFlow's.
        trainable: Whether the layer's variables train.
        name: The layer's name.
        fuse: Whether like columns share one table and one gather.
    """

    def __init__(
        self,
        feature_columns: Any,
        trainable: bool = True,
        name: str | None = None,
        fuse: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(feature_columns, trainable, name, fuse, **kwargs)

    @property
    def output_slices(self) -> dict[str, slice]:
        """Where each column lies along the last axis of the values, by column name."""
        return self._plan.slices()

    def _planned(self, columns: list[Any]) -> list[Any]:
        for column in columns:
            if not isinstance(column, stock.SequenceDenseColumn):
                raise ValueError(
                    f"SequenceFeatures takes a SequenceDenseColumn, but got {column!r}. Use "
                    "sequence_numeric_column, or wrap a sequence categorical column in "
                    "embedding_column or indicator_column."
                )
            if isinstance(column, PooledColumn):
                check_layer(column, sequence=True)
        return columns

    def call(self, features: Any, training: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
        """The values of all steps, sorted by column name, and each row's length as int64."""
        values, lengths = self._run(features, training)
        set_mask(values, tf.sequence_mask(lengths, tf.shape(values)[1]))
        return values, lengths

    def _prepare(self, features: Any, training: Any) -> Prepared:
        cache, read = self._start(features, training)
        plan, state = self._plan, self._state
        sources = [*plan.counted, *(source for group in plan.groups for source in group.sources)]
        ids = {s.name: s.column.get_sparse_tensors(cache, state).id_tensor for s in sources}
        lengths = {name: lengths_of(sparse) for name, sparse in ids.items()}
        dense = {}
        for column in plan.plain:
            dense[column.name], lengths[column.name] = call_with_training(
                column.get_sequence_dense_tensor, cache, state, training=training
            )
        padded = [
            column
            for column in plan.plain
            if isinstance(column, SequenceNumericColumn)
            and isinstance(cache.get(column.key, state), tf.Tensor)
        ]
        length = _common_length(lengths, {column.name for column in padded})
        shapes = [tf.shape(each, tf.int64)[:2] for each in [*ids.values(), *dense.values()]]
        batch, steps = tf.unstack(tf.reduce_max(shapes, 0), 2)

        def read_steps(source: Source, strict: bool) -> Input:
            """Each step as a row of its own, which is all that the plan knows."""
            found = read(source, strict=strict)
            rows = found.feature.indices[:, 0] * steps + found.feature.indices[:, 1]
            indices = tf.stack([rows, found.feature.indices[:, 2]], 1)
            shape = tf.stack([batch * steps, found.feature.dense_shape[2]])
            return found._replace(feature=tf.SparseTensor(indices, found.feature.values, shape))

        pieces = plan.count(read_steps, state)
        for column in plan.plain:
            values = _as_steps(column, dense[column.name], steps)
            if column in padded:
                real = tf.sequence_mask(length, steps)[..., None]
                values = tf.where(real, values, float(column.default_value))
            pieces.append(Piece([column.name], tf.reshape(values, [-1, width_of(column)])))
        return Prepared(read_steps, pieces, length, steps)

    def _finish(self, prepared: Prepared, **options: Any) -> Any:
        values = tf.concat(self._plan.in_order(prepared.pieces), 1)
        shape = [tf.size(prepared.lengths, tf.int64), prepared.steps, values.shape[1]]
        with tf.control_dependencies([prepared.lengths]):  # Which were checked.
            return tf.cast(tf.reshape(values, shape), self.compute_dtype), prepared.lengths

    def _output_like(self, make: Callable[..., Any], **options: Any) -> Any:
        width = sum(map(width_of, self._plan.columns.values()))
        return make((None, width), self.compute_dtype), make((), "int64")


def _as_steps(column: Any, dense: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """`[B, steps, width]`, since another column's feature may be padded further."""
    shape = tf.shape(dense, tf.int64)
    values = tf.reshape(tf.cast(dense, tf.float32), [shape[0], shape[1], width_of(column)])
    fill = float(column.default_value) if isinstance(column, SequenceNumericColumn) else 0.0
    return tf.pad(values, [[0, 0], [0, steps - shape[1]], [0, 0]], constant_values=fill)


def _common_length(lengths: dict[str, tf.Tensor], padded: set[str]) -> tf.Tensor:
    """The lengths on which all columns agree. A `padded` one only has to be long enough."""
    names = sorted(lengths, key=lambda name: (name in padded, name))
    stacked = tf.stack([tf.cast(lengths[name], tf.int64) for name in names])
    if len(names) == 1:
        return stacked[0]
    may_exceed = tf.constant([[name in padded and names[0] not in padded] for name in names])
    differs = tf.where(may_exceed, stacked < stacked[0], tf.not_equal(stacked, stacked[0]))

    def message() -> list[Any]:
        column, row = tf.unstack(tf.where(differs)[0], 2)
        first = [" has ", stacked[0, row], f" steps in column {names[0]!r} and "]
        second = [stacked[column, row], " in '", tf.gather(names, column), "'. Sequences of one "]
        return ["Row ", row, *first, *second, "layer must be equally long: use two layers."]

    return checks.guard(stacked[0], tf.reduce_any(differs), message)
