"""`DenseFeatures`, which gives one vector for each row of a batch."""

from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import Config, FeatureColumn, Features
from tfext.layers._base import FeatureLayer, OutputSpec
from tfext.layers._calls import LayerOutput
from tfext.layers._patches import install_patches
from tfext.layers._plan import ColumnOutputs, Plan

_MODES = ("concat", "dict", "stack")


@keras.saving.register_keras_serializable("tfext")
class DenseFeatures(FeatureLayer):
    """Turns a dict of features into one tensor: the columns' outputs, sorted by column name.

    Features may be dense, sparse or ragged tensors, arrays, Series or lists. Keys that no column
    reads are ignored. Columns work in float32, and only the output follows the dtype policy.

    >>> user = fc.embedding_column(fc.categorical_column_with_hash_bucket("user", 99), 4)
    >>> layer = tfext.layers.DenseFeatures([user, fc.numeric_column("age")])
    >>> layer({"age": [31, 58], "user": ["ann", "bo"]}).shape
    TensorShape([2, 5])

    Args:
        feature_columns: Dense columns, tfext's or TensorFlow's. Wrap a categorical column in
            `embedding_column` or `indicator_column`.
        trainable: Whether the layer's variables train.
        name: The layer's name.
        fuse: Whether embeddings of one dimension share a table, and columns run together. The
            values are the same either way; the variables differ.
        output_mode: "concat" gives `[batch, total width]`; "dict" gives `[batch, width]` by
            column name; "stack" gives `[batch, columns, width]`, for columns of one width.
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
        output_mode: str = "concat",
        shard_tables: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            Plan, feature_columns, trainable, name, fuse, shard_tables=shard_tables, **kwargs
        )
        install_patches(self)
        self._output_mode = self._checked_mode(output_mode or "concat")

    @property
    def output_slices(self) -> dict[str, slice]:
        """Where each column lies along the last axis of the concatenated output, by column name."""
        return self.plan.slices

    def _mode(self, output_mode: str | None) -> str:
        """The output mode of one call: the one that it gives, or else the layer's."""
        return self._checked_mode(output_mode or self._output_mode)

    def _checked_mode(self, mode: str) -> str:
        if mode not in _MODES:
            raise ValueError(f"output_mode must be one of {_MODES}, but got {mode!r}.")
        if mode == "stack" and len(set(self.plan.widths.values())) > 1:
            raise ValueError(
                f'output_mode="stack" needs columns of one width, but got {self.plan.widths}. '
                "Give the embeddings one dimension, and the other columns a layer of their own."
            )
        return mode

    @tf.autograph.experimental.do_not_convert
    def __call__(
        self,
        features: Features,
        cols_to_output_tensors: dict[FeatureColumn, tf.Tensor] | None = None,
        training: bool | None = None,
        **kwargs: Any,
    ) -> LayerOutput:
        """Runs the layer. A dict given as `cols_to_output_tensors` gets each column's output."""
        if training is not None:
            kwargs["training"] = training
        if cols_to_output_tensors is None:
            return super().__call__(features, **kwargs)
        mode = self._mode(kwargs.pop("output_mode", None))
        outputs = super().__call__(features, output_mode="dict", **kwargs)
        cols_to_output_tensors.update({c: outputs[c.name] for c in self.feature_columns})
        if mode == "dict":
            return outputs
        join = keras.ops.stack if mode == "stack" else keras.ops.concatenate
        return join([outputs[name] for name in self.plan.dense], axis=1)

    def call(
        self, features: Features, training: bool | None = None, output_mode: str | None = None
    ) -> LayerOutput:
        """The output for `features`, in the layer's `output_mode` unless the call gives one."""
        return self._run(features, training, output_mode=output_mode)

    def _finish(self, outputs: ColumnOutputs, **options: str | None) -> LayerOutput:
        mode = self._mode(options["output_mode"])
        parts = self.plan.in_order(outputs.pieces, apart=mode == "dict")
        if mode == "dict":
            pairs = zip(self.plan.dense, parts, strict=True)
            return {name: tf.cast(part, self.compute_dtype) for name, part in pairs}
        output = tf.cast(tf.concat(parts, 1), self.compute_dtype)
        if mode == "stack":
            count = len(self.plan.dense)
            return tf.reshape(output, [-1, count, output.shape[1] // count])
        return output

    def _output_spec(self, **options: str | None) -> OutputSpec:
        widths, dtype = self.plan.widths, self.compute_dtype
        match self._mode(options.get("output_mode")):
            case "dict":
                return {name: tf.TensorSpec([None, width], dtype) for name, width in widths.items()}
            case "stack":
                return tf.TensorSpec([None, len(widths), max(widths.values())], dtype)
        return tf.TensorSpec([None, sum(widths.values())], dtype)

    def _config(self, columns: list[FeatureColumn] | list[Config]) -> Config:
        return super()._config(columns) | {"output_mode": self._output_mode}
