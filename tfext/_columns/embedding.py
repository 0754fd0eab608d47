"""A learned vector for each id."""

import math
import os
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.pooled import PooledColumn, checked_combiner, pool
from tfext._columns.protocol import Cache, State, built_in
from tfext._columns.sequence import is_sequence
from tfext._columns.serialization import Transient

TABLE = "embedding_weights"


class LookupColumn(PooledColumn):
    """Pools rows of a table, whoever owns it."""

    dimension: int
    combiner: str
    max_norm: float | None
    use_safe_embedding_lookup: bool

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([self.dimension])

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        return transformation_cache.get(self.categorical_column, state_manager)

    @property
    def _is_safe(self) -> bool:
        return self.use_safe_embedding_lookup or is_sequence(self)

    def _table(self, state_manager: State) -> tf.Variable:
        return state_manager.get_variable(self, TABLE)

    def _dense(self, transformation_cache: Cache, state_manager: State, axes: int) -> tf.Tensor:
        return pool(
            self.categorical_column,
            self.categorical_column.get_sparse_tensors(transformation_cache, state_manager),
            self._table(state_manager),
            self.combiner,
            axes=axes,
            max_norm=self.max_norm,
            safe=self._is_safe,
        )


@built_in
class EmbeddingColumn(LookupColumn):
    categorical_column: Any
    dimension: int
    combiner: str = "mean"
    initializer: Any = None
    ckpt_to_load_from: str | None = None
    tensor_name_in_ckpt: str | None = None
    max_norm: float | None = None
    trainable: bool = True
    use_safe_embedding_lookup: bool = True

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_embedding"

    def create_state(self, state_manager: State) -> None:
        state_manager.create_variable(
            self,
            TABLE,
            shape=(self.categorical_column.num_buckets, self.dimension),
            dtype=tf.float32,
            trainable=self.trainable,
            initializer=first_values(self.name, self),
        )

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | checkpoint_config(self)

    @classmethod
    def _from_stock(cls, **fields: Any) -> "EmbeddingColumn":
        return embedding_column(**fields)


def first_values(name: str, owner: Any) -> Callable[..., tf.Tensor]:
    """The initializer of a table: the owner's checkpoint, its initializer, or the default."""

    def initialize(shape: Any, dtype: Any = None, **unused: Any) -> tf.Tensor:
        if owner.ckpt_to_load_from is not None:
            return _load(name, owner.ckpt_to_load_from, owner.tensor_name_in_ckpt, list(shape))
        initializer = owner.initializer
        if initializer is None:
            initializer = keras.initializers.TruncatedNormal(stddev=1 / math.sqrt(shape[1]))
        values = tf.cast(initializer(tuple(shape), dtype=tf.float32), tf.float32)
        if not values.shape.is_compatible_with(shape):
            raise ValueError(
                f"Column {name!r} needs a table of shape {tuple(shape)}, but its initializer "
                f"gave {values.shape}."
            )
        return values

    return initialize


def checkpoint_config(owner: Any) -> dict[str, Any]:
    """A saved model holds its tables, and must not look for the checkpoint again."""
    if owner.ckpt_to_load_from is None:
        return {}
    return {
        "ckpt_to_load_from": Transient(owner.ckpt_to_load_from),
        "tensor_name_in_ckpt": Transient(owner.tensor_name_in_ckpt),
    }


def _load(name: str, path: str, tensor: str, shape: list[int]) -> tf.Tensor:
    try:
        reader = tf.train.load_checkpoint(path)
    except (ValueError, tf.errors.OpError):
        raise ValueError(f"Column {name!r}: ckpt_to_load_from {path!r} is no checkpoint.") from None
    shapes = reader.get_variable_to_shape_map()
    if shapes.get(tensor) != shape:
        fitting = sorted(key for key, found in shapes.items() if found == shape)
        found = f"has shape {shapes[tensor]}" if tensor in shapes else "is missing"
        raise ValueError(
            f"Column {name!r} needs a table of shape {shape}, but {tensor!r} in {path!r} {found}. "
            f"Tensors of that shape, for tensor_name_in_ckpt: {fitting}."
        )
    return tf.cast(reader.get_tensor(tensor), tf.float32)


def checked_source(name: str, initializer: Any, path: Any, tensor: str | None) -> dict[str, Any]:
    """The arguments that say where a table's first values come from."""
    if (path is None) != (tensor is None):
        raise ValueError(
            f"Column {name!r}: give both ckpt_to_load_from and tensor_name_in_ckpt, or neither."
        )
    return {
        "initializer": checks.function(name, "initializer", initializer, ValueError),
        "ckpt_to_load_from": None if path is None else os.fspath(path),
        "tensor_name_in_ckpt": tensor,
    }


def embedding_column(
    categorical_column: Any,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    ckpt_to_load_from: str | os.PathLike[str] | None = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: float | None = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> EmbeddingColumn:
    """A learned vector of `dimension` floats per id, combined over each row's ids.

    `combiner` is "mean", "sqrtn" or "sum"; a row without ids gives zeros. The table starts from
    a checkpoint's tensor, from `initializer`, or else from a truncated normal with deviation
    `1 / sqrt(dimension)`. `max_norm` clips each vector before combining. Without
    `use_safe_embedding_lookup`, weights of zero or less are kept under every combiner.
    """
    column = checks.categorical("embedding_column", categorical_column)
    return EmbeddingColumn(
        column,
        checks.count(column.name, "dimension", dimension),
        checked_combiner(f"Column {column.name!r}: combiner", combiner),
        max_norm=max_norm,
        trainable=bool(trainable),
        use_safe_embedding_lookup=use_safe_embedding_lookup,
        **checked_source(column.name, initializer, ckpt_to_load_from, tensor_name_in_ckpt),
    )
