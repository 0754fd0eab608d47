"""Where the first values of a table come from."""

import dataclasses
import inspect
import math
import os
import zlib
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import keras
import tensorflow as tf

from tfext._columns.serialization import Transient

Fill: TypeAlias = Callable[..., tf.Tensor]  # An initializer, of Keras's or a user's.


class TableOwner(Protocol):
    """An embedding column or a shared table."""

    initializer: Fill | None
    ckpt_to_load_from: str | None
    tensor_name_in_ckpt: str | None


@dataclasses.dataclass(frozen=True, eq=False)
class Initializer:
    """The initializer of a table: the owner's checkpoint, its initializer, or the default."""

    name: str
    owner: TableOwner

    def initializer(self, dimension: int) -> Fill | None:
        """None if the values come from a checkpoint."""
        if self.owner.ckpt_to_load_from is not None:
            return None
        if (given := self.owner.initializer) is None:
            return keras.initializers.TruncatedNormal(stddev=1 / math.sqrt(dimension))
        return given() if isinstance(given, type) else given

    def __call__(self, shape: tuple[int, int]) -> tf.Tensor:
        name, owner = self.name, self.owner
        if (initializer := self.initializer(shape[1])) is None:
            assert owner.ckpt_to_load_from and owner.tensor_name_in_ckpt
            return _load(name, owner.ckpt_to_load_from, owner.tensor_name_in_ckpt, list(shape))
        options = {"dtype": tf.float32}
        if "partition_info" in inspect.signature(initializer).parameters:  # TensorFlow 1's.
            options["partition_info"] = None
        values = tf.cast(with_graph_seed(initializer)(shape, **options), tf.float32)
        if not values.shape.is_compatible_with(shape):
            raise ValueError(
                f"Column {name!r} needs a table of shape {shape}, but its initializer "
                f"gave {values.shape}."
            )
        return values


def with_graph_seed(initializer: Any) -> Fill:
    """In a TensorFlow 1 graph that has a seed, a Keras initializer without one follows it."""
    is_keras = type(initializer).__module__.startswith("keras.")
    if not is_keras or tf.compat.v1.executing_eagerly_outside_functions():
        return initializer
    seeds = tf.compat.v1.get_seed(None)  # The graph's, and the number of its ops so far.
    config = initializer.get_config()
    if seeds[0] is None or config.get("seed", 0) is not None:
        return initializer
    return initializer.from_config(config | {"seed": zlib.crc32(repr(seeds).encode()) >> 1})


def checkpoint_config(owner: TableOwner) -> dict[str, Any]:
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
    # An op and not a constant, which a TensorFlow 1 graph would have to hold.
    prefix = tf.train.latest_checkpoint(path) if tf.io.gfile.isdir(path) else path
    dtype = reader.get_variable_to_dtype_map()[tensor]
    [values] = tf.raw_ops.RestoreV2(
        prefix=prefix, tensor_names=[tensor], shape_and_slices=[""], dtypes=[dtype]
    )
    return tf.cast(tf.ensure_shape(values, shape), tf.float32)


def checked_source(
    name: str, initializer: Fill | None, path: str | os.PathLike[str] | None, tensor: str | None
) -> dict[str, Any]:
    """The arguments that say where a table's first values come from."""
    if (path is None) != (tensor is None):
        raise ValueError(
            f"Column {name!r}: give both ckpt_to_load_from and tensor_name_in_ckpt, or neither."
        )
    if initializer is not None and not callable(initializer):
        raise ValueError(
            f"Column {name!r}: initializer must be callable or None, but got {initializer!r}."
        )
    return {
        "initializer": initializer,
        "ckpt_to_load_from": None if path is None else os.fspath(path),
        "tensor_name_in_ckpt": tensor,
    }
