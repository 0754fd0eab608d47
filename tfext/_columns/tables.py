"""Where the first values of an embedding table come from, and the table that columns share."""

import dataclasses
import inspect
import math
import os
import uuid
import weakref
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeAlias

import keras
import tensorflow as tf

from tfext._columns import serialization
from tfext._columns.bases import CategoricalColumn, Config, StateManager
from tfext._compat import (
    Store,
    creating_variables,
    load_variables,
    restored_objects,
    save_without_copies,
)
from tfext._core import escape
from tfext._tables import WEIGHTS, Table, TableFactory, TableSpec, fingerprints, make_table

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


def with_graph_seed(initializer: keras.Initializer) -> Fill:
    """In a TensorFlow 1 graph that has a seed, a Keras initializer without one follows it."""
    is_keras = type(initializer).__module__.startswith("keras.")
    if not is_keras or tf.compat.v1.executing_eagerly_outside_functions():
        return initializer
    seeds = tf.compat.v1.get_seed(None)  # The graph's, and the number of its ops so far.
    config = initializer.get_config()
    if seeds[0] is None or config.get("seed", 0) is not None:
        return initializer
    return initializer.from_config(config | {"seed": zlib.crc32(repr(seeds).encode()) >> 1})


def checkpoint_config(owner: TableOwner) -> Config:
    """A saved model holds its tables, and must not look for the checkpoint again."""
    if owner.ckpt_to_load_from is None:
        return {}
    return {
        "ckpt_to_load_from": serialization.Transient(owner.ckpt_to_load_from),
        "tensor_name_in_ckpt": serialization.Transient(owner.tensor_name_in_ckpt),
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


@keras.saving.register_keras_serializable("tfext")
class SharedTable(keras.layers.Layer):
    """Stores the table behind `shared_embeddings`. It is a layer so that Keras saves it once."""

    def __init__(
        self,
        table_name: str,
        num_buckets: int,
        dimension: int,
        initializer: Fill | None = None,
        ckpt_to_load_from: str | None = None,
        tensor_name_in_ckpt: str | None = None,
        learns: bool = True,
        kind: type[Table] = Table,
        ids: CategoricalColumn | None = None,
        sharers: Iterable[str] = (),
    ) -> None:
        super().__init__(name=escape(table_name), dtype="float32")
        self.table_name = table_name
        self.num_buckets = num_buckets  # 0 until `adapt` has learned it.
        self.dimension = dimension
        self.initializer = initializer
        self.ckpt_to_load_from = ckpt_to_load_from
        self.tensor_name_in_ckpt = tensor_name_in_ckpt
        self.learns = learns
        self.kind = kind
        self.sharers = frozenset(sharers)  # The names of all its categorical columns.
        # A column whose vocabulary grows in training, and is that of all who read the table.
        self.ids = ids
        self.state = StateManager(self)
        self._factory: TableFactory = make_table
        self._identity = uuid.uuid4().hex
        self.readers: weakref.WeakSet[Any] = weakref.WeakSet()

    def sized(self, num_buckets: int) -> "SharedTable":
        """A new table like this one, now that its number of rows is known."""
        return SharedTable(
            self.table_name,
            num_buckets,
            self.dimension,
            self.initializer,
            self.ckpt_to_load_from,
            self.tensor_name_in_ckpt,
            self.learns,
            kind=self.kind,
            sharers=self.sharers,
        )

    def view(self, factory: TableFactory = make_table) -> Table:
        """The table. The first call makes its variables, and keeps to that factory for good."""
        if not self.built:
            self._factory = factory
            with creating_variables():
                self.build()
        return self._factory(self, None, self.name, [self.spec])

    @property
    def spec(self) -> TableSpec:
        values, trains = Initializer(self.table_name, self), self.learns and self.trainable
        return TableSpec(
            self.table_name, self.num_buckets, self.dimension, self.kind, values, trains
        )

    def build(self, input_shape: object = None) -> None:
        self._factory(self, None, self.name, [self.spec]).create()
        if self.ids is not None:
            self.ids.create_state(self.state)

    def create_variable(self, owner: None, name: str, shape: Sequence[int], **options: Any) -> None:
        suffix, dtype = name.removeprefix(self.name), options["dtype"].name
        trains = self.learns and (options["trainable"] or not suffix)
        weight = self.add_weight(
            shape,
            options["initializer"],
            dtype,
            trainable=trains,
            autocast=False,
            name=WEIGHTS + suffix,
        )
        setattr(self, f"embeddings{suffix}", weight)  # Checkpoints find it by this name.

    def get_variable(self, owner: None, name: str) -> tf.Variable:
        return getattr(self, f"embeddings{name.removeprefix(self.name)}").value

    def _fingerprints(self) -> dict[str, str]:
        return {column.name: fingerprints.digest(column.fingerprint()) for column in self.readers}

    def save_own_variables(self, store: Store) -> None:
        save_without_copies(self.weights, store)
        fingerprints.save(store, self._fingerprints())

    def load_own_variables(self, store: Store) -> None:
        saved, current = fingerprints.saved(store), self._fingerprints()
        fingerprints.check({name: saved[name] for name in saved.keys() & current.keys()}, current)
        if "0" in list(store.keys()):  # In a pickle or deep copy of columns, no layer has built it.
            self.view()
        load_variables(self, store)

    def get_build_config(self) -> None:
        """The layers that use the table build it."""

    def get_config(self) -> Config:
        config = {
            "identity": self._identity,
            "table_name": self.table_name,
            "num_buckets": self.num_buckets,
            "dimension": self.dimension,
            "initializer": serialization.encode(self.initializer, self.name, "initializer"),
            "learns": self.learns,
            **checkpoint_config(self),
        }
        if self.sharers and not self.num_buckets:
            config["awaited"] = sorted(self.sharers)
        if self.sharers:
            config["sharers"] = sorted(self.sharers)
        if self.ids is not None:
            config["ids"] = serialization.encode_column(self.ids)
        if self.kind is not Table:
            config["kind"] = self.kind.__name__
        return config

    @classmethod
    def from_config(cls, config: Config) -> "SharedTable":
        """One new table for all the columns that shared one, within one load or copy."""
        arguments = serialization.decode(config)
        arguments["kind"] = Table.kinds[config["kind"]] if "kind" in config else Table
        if "awaited" in arguments:  # Early configs name the sharers only so.
            arguments["sharers"] = arguments.pop("awaited")
        return restored_objects().setdefault(arguments.pop("identity"), cls(**arguments))

    def __repr__(self) -> str:
        return f"SharedTable({self.table_name!r}, {self.num_buckets} x {self.dimension})"
