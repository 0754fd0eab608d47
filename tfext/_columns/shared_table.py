"""Holds the variables of a table that several columns share."""

import uuid
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import serialization
from tfext._columns.bases import CategoricalColumn, Config
from tfext._columns.initializer import Fill, Initializer, checkpoint_config
from tfext._columns.state import StateManager
from tfext._compat import creating_variables, load_variables, restored_objects, save_without_copies
from tfext._core import escape
from tfext._tables import WEIGHTS, Table, TableFactory, TableSpec, fingerprints, make_table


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
        awaited: Iterable[str] = (),
        kind: type[Table] = Table,
        ids: CategoricalColumn | None = None,
        sharers: Iterable[str] = (),
    ) -> None:
        super().__init__(name=escape(table_name), dtype="float32")
        self.table_name, self.num_buckets, self.dimension = table_name, num_buckets, dimension
        self.initializer, self.learns, self.kind = initializer, learns, kind
        self.ckpt_to_load_from, self.tensor_name_in_ckpt = ckpt_to_load_from, tensor_name_in_ckpt
        self.awaited = frozenset(awaited)  # The columns from which `adapt` will learn its size.
        self.sharers = frozenset(sharers or awaited)  # The names of all its categorical columns.
        # A column whose vocabulary grows in training, and is that of all who read the table.
        self.ids, self.state = ids, StateManager(self)
        self._factory: TableFactory = make_table
        self._identity = uuid.uuid4().hex
        self.readers: weakref.WeakSet[Any] = weakref.WeakSet()

    def sized(self, num_buckets: int) -> "SharedTable":
        """A new table like this one, now that its number of rows is known."""
        source = self.initializer, self.ckpt_to_load_from, self.tensor_name_in_ckpt
        shape = num_buckets, self.dimension
        return SharedTable(
            self.table_name, *shape, *source, self.learns, kind=self.kind, sharers=self.sharers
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

    def build(self, input_shape: Any = None) -> None:
        self._factory(self, None, self.name, [self.spec]).create()
        if self.ids is not None:
            self.ids.create_state(self.state)

    def create_variable(self, owner: None, name: str, shape: Sequence[int], **options: Any) -> Any:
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

    def save_own_variables(self, store: Any) -> None:
        save_without_copies(self.weights, store)
        fingerprints.save(store, self._fingerprints())

    def load_own_variables(self, store: Any) -> None:
        saved, current = fingerprints.saved(store), self._fingerprints()
        fingerprints.check({name: saved[name] for name in saved.keys() & current.keys()}, current)
        if "0" in list(store.keys()):  # In a pickle or deep copy of columns, no layer has built it.
            self.view()
        load_variables(self, store)

    def get_build_config(self) -> None:
        """The layers that use the table build it."""

    def get_config(self) -> Config:
        return {
            "identity": self._identity,
            "table_name": self.table_name,
            "num_buckets": self.num_buckets,
            "dimension": self.dimension,
            "initializer": serialization.encode(self.initializer, self.name, "initializer"),
            "learns": self.learns,
            **checkpoint_config(self),
            **({"awaited": sorted(self.awaited)} if self.awaited else {}),
            **({"sharers": sorted(self.sharers)} if self.sharers else {}),
            **({} if self.ids is None else {"ids": serialization.encode_column(self.ids)}),
            **({} if self.kind is Table else {"kind": self.kind.__name__}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SharedTable":
        """One new table for all the columns that shared one, within one load or copy."""
        arguments = serialization.decode(config)
        arguments["kind"] = Table.kinds[config["kind"]] if "kind" in config else Table
        return restored_objects().setdefault(arguments.pop("identity"), cls(**arguments))

    def __repr__(self) -> str:
        return f"SharedTable({self.table_name!r}, {self.num_buckets} x {self.dimension})"
