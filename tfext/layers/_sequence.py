"""One vector per step of each row."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import (
    Column,
    Config,
    FeatureColumn,
    Features,
    as_given,
    call_with_training,
    check_layer,
    has_steps,
    lengths_of,
    width_of,
)
from tfext._compat import install, set_mask
from tfext._core import guard
from tfext.layers._base import FeatureLayer, OutputSpec
from tfext.layers._batch import LayerBatch, OutputPiece
from tfext.layers._patches import SEQUENCE_LAYER, install_patches, note_mask
from tfext.layers._plan import ColumnOutputs, Plan

_PROBED_STEPS = 8  # Enough for a convolution or two.


class SequencePlan(Plan):
    """Runs sequence columns with each step of each row as a row."""

    def __init__(self, *arguments: Any, allow_missing: bool = False) -> None:
        super().__init__(*arguments)
        self.allow_missing = allow_missing

    def _dense_columns(self, columns: list[Column]) -> list[Column]:
        for column in columns:
            if not has_steps(column):
                raise ValueError(
                    f"SequenceFeatures takes a SequenceDenseColumn, but got {column!r}. Use "
                    "sequence_numeric_column, or wrap a sequence categorical column in "
                    "embedding_column or indicator_column."
                )
            check_layer(column, sequence=True)
        return columns

    def _finished_outputs(self, batch: LayerBatch) -> ColumnOutputs:
        cache, state, alone = batch.cache, batch.state, self._alone
        sources = [*self._counted, *(source for group in self.groups for source in group.sources)]
        ids = {s.name: s.column.get_sparse_tensors(cache, state).id_tensor for s in sources}
        lengths = {name: lengths_of(sparse) for name, sparse in ids.items()}
        dense = {}
        for column in alone:
            dense[column.name], lengths[column.name] = call_with_training(
                as_given(column).get_sequence_dense_tensor, cache, state, training=batch.training
            )
        if self.allow_missing:
            of_ids = [name for name, column in self.dense.items() if column.lookup()] or lengths
            length = tf.reduce_max([tf.cast(lengths[name], tf.int64) for name in of_ids], 0)
            padded = {column.name for column in alone}
        else:
            padded = {column.name for column in alone if _takes_lengths(column, batch)}
            length = _common_length(lengths, padded)
        widths = [tf.shape(each, tf.int64)[1] for each in [*ids.values(), *dense.values()]]
        # At least one, since a recurrent layer fails on none, though not on a row without any.
        batch.steps = steps = tf.maximum(tf.reduce_max(widths), 1)
        pieces = self._counted_outputs(batch)
        for column in alone:
            values = _as_steps(column, dense[column.name], steps)
            if column.name in padded:
                real = tf.sequence_mask(length, steps)[..., None]
                values = tf.where(real, values, column.encoder().padding)
            pieces.append(OutputPiece([column.name], tf.reshape(values, [-1, width_of(column)])))
        return ColumnOutputs(pieces, length, steps)

    def subset(self, columns: Sequence[Column]) -> None:
        """None, since the columns must agree on the lengths."""

    def outputs_from(self, values: tf.Tensor) -> ColumnOutputs:
        steps = tf.constant(_PROBED_STEPS, tf.int64)
        piece = OutputPiece(list(self.dense), tf.repeat(values, _PROBED_STEPS, 0))
        return ColumnOutputs([piece], tf.fill([len(values)], steps), steps)


@keras.saving.register_keras_serializable("tfext")
class SequenceFeatures(FeatureLayer):
    """Turns a dict of sequences into `(values, lengths)`: `[batch, steps, width]` and `[batch]`.

    Input is sparse, ragged, or dense and padded with "" or -1. In each row all columns must have
    the same length, which ends at the last step that has a value. `values` carries a Keras mask.

    Recurrent layers cannot run on zero steps, so if all sequences of a batch are empty, `values`
    has one masked step.

    >>> seen = fc.embedding_column(fc.sequence_categorical_column_with_identity("seen", 9), 4)
    >>> values, lengths = tfext.layers.SequenceFeatures([seen])({"seen": [[1, 7, 2], [4]]})
    >>> values.shape.as_list(), lengths.numpy()
    ([2, 3, 4], array([3, 1]))

    Args:
        feature_columns: `sequence_numeric_column`s, and embeddings or indicators of sequence
            categorical columns, tfext's or TensorFlow's.
        trainable: Whether the layer's variables train.
        name: The layer's name.
        fuse: Whether embeddings of one dimension share a table, and columns run together.
        allow_missing: Whether a column may end before the others, as it does where its last
            values are missing. A row then ends at its last step with an id in any column.
        shard_tables: Whether each worker of a `MultiWorkerMirroredStrategy` holds only a part of
            each large table. Train with `tfext.distribute.fit`.
        **kwargs: Those of every Keras layer, such as `dtype`.
    """

    def __init__(
        self,
        feature_columns: Iterable[FeatureColumn],
        trainable: bool = True,
        name: str | None = None,
        fuse: bool = True,
        *,
        allow_missing: bool = False,
        shard_tables: bool = False,
        **kwargs: Any,
    ) -> None:
        plan = functools.partial(SequencePlan, allow_missing=allow_missing)
        super().__init__(
            plan, feature_columns, trainable, name, fuse, shard_tables=shard_tables, **kwargs
        )
        self.allow_missing = bool(allow_missing)
        install_patches(self)
        install(SEQUENCE_LAYER)

    @property
    def output_slices(self) -> dict[str, slice]:
        """Where each column lies along the last axis of the values, by column name."""
        return self.plan.slices

    def call(self, features: Features, training: bool | None = None) -> tuple[tf.Tensor, tf.Tensor]:
        """The values of all steps, sorted by column name, and each row's length as int64."""
        values, lengths = self._run(features, training)
        note_mask()
        set_mask(values, tf.sequence_mask(lengths, tf.shape(values)[1]))
        return values, lengths

    def _finish(self, outputs: ColumnOutputs, **options: str | None) -> tuple[tf.Tensor, tf.Tensor]:
        values = tf.concat(self.plan.in_order(outputs.pieces), 1)
        shape = [tf.size(outputs.lengths, tf.int64), outputs.steps, values.shape[1]]
        with tf.control_dependencies([outputs.lengths]):  # Which were checked.
            return tf.cast(tf.reshape(values, shape), self.compute_dtype), outputs.lengths

    def _output_spec(self, **options: str | None) -> OutputSpec:
        values = tf.TensorSpec([None, None, sum(self.plan.widths.values())], self.compute_dtype)
        return values, tf.TensorSpec([None], "int64")

    def _config(self, columns: list[FeatureColumn] | list[Config]) -> Config:
        return super()._config(columns) | ({"allow_missing": True} if self.allow_missing else {})


def _takes_lengths(column: Column, batch: LayerBatch) -> bool:
    """Whether the column's feature is padded in a way that only other sequences can tell."""
    keys = [field.key for field in column.fields() if field.keeps_padding]
    return any(not isinstance(batch.cache.get(key, batch.state), tf.SparseTensor) for key in keys)


def _as_steps(column: Column, dense: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """`[B, steps, width]`, since another column's feature may be padded further."""
    shape = tf.shape(dense, tf.int64)
    values = tf.reshape(tf.cast(dense, tf.float32), [shape[0], shape[1], width_of(column)])
    padding = [[0, 0], [0, steps - shape[1]], [0, 0]]
    return tf.pad(values, padding, constant_values=column.encoder().padding)


def _common_length(lengths: dict[str, tf.Tensor], padded: set[str]) -> tf.Tensor:
    """The lengths on which all columns agree. A `padded` one only has to be long enough."""
    names = sorted(lengths, key=lambda name: (name in padded, name))
    stacked = tf.stack([tf.cast(lengths[name], tf.int64) for name in names])
    if len(names) == 1:
        return stacked[0]
    may_exceed = tf.constant([[name in padded and names[0] not in padded] for name in names])
    differs = tf.where(may_exceed, stacked < stacked[0], tf.not_equal(stacked, stacked[0]))

    def message() -> list[str | tf.Tensor]:
        column, row = tf.unstack(tf.where(differs)[0], 2)
        first = [" has ", stacked[0, row], f" steps in column {names[0]!r} and "]
        second = [stacked[column, row], " in '", tf.gather(names, column), "'. Sequences of one "]
        fix = "use two layers or, if last values are missing, allow_missing=True."
        return ["Row ", row, *first, *second, "layer must be equally long: " + fix]

    return guard(stacked[0], tf.reduce_any(differs), message)
