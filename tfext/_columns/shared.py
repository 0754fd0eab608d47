"""One embedding table for several columns, in any number of layers."""

import os
import uuid
import weakref
from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import checks, serialization
from tfext._columns.embedding import (
    LookupColumn,
    checked_source,
    checkpoint_config,
    first_values,
)
from tfext._columns.numeric import BucketizedColumn
from tfext._columns.pooled import checked_combiner
from tfext._columns.protocol import State, built_in, escape, open_part
from tfext._compat import columns as stock
from tfext._compat.layers import restored_objects
from tfext._compat.optimizers import save_without_copies


@keras.saving.register_keras_serializable("tfext")
class SharedTable(keras.layers.Layer):
    """The variable behind `shared_embeddings`. It is a layer so that Keras saves it once."""

    def __init__(
        self,
        table_name: str,
        num_buckets: int,
        dimension: int,
        initializer: Any = None,
        ckpt_to_load_from: str | None = None,
        tensor_name_in_ckpt: str | None = None,
        learns: bool = True,
        awaited: Iterable[str] = (),
    ) -> None:
        super().__init__(name=escape(table_name), dtype="float32")
        self.table_name, self.num_buckets, self.dimension = table_name, num_buckets, dimension
        self.initializer, self.learns = initializer, learns
        self.ckpt_to_load_from, self.tensor_name_in_ckpt = ckpt_to_load_from, tensor_name_in_ckpt
        self.awaited = frozenset(awaited)  # The columns from which `adapt` will learn its size.
        self._identity = uuid.uuid4().hex

    def sized(self, num_buckets: int) -> "SharedTable":
        """A new table like this one, now that its number of rows is known."""
        source = self.initializer, self.ckpt_to_load_from, self.tensor_name_in_ckpt
        return SharedTable(self.table_name, num_buckets, self.dimension, *source, self.learns)

    def build(self, input_shape: Any = None) -> None:
        self.embeddings = self.add_weight(
            name="embedding_weights",
            shape=(self.num_buckets, self.dimension),
            initializer=first_values(self.table_name, self),
            trainable=self.learns,
            autocast=False,
        )

    def variable(self) -> keras.Variable:
        if not self.built:
            with tf.init_scope():
                self.build()
        return self.embeddings

    def save_own_variables(self, store: Any) -> None:
        save_without_copies(self.weights, store)

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()):  # In a pickle or deep copy of columns, no layer has built it.
            self.variable()
        super().load_own_variables(store)

    def get_build_config(self) -> None:
        """The layers that use the table build it."""

    def get_config(self) -> dict[str, Any]:
        return {
            "identity": self._identity,
            "table_name": self.table_name,
            "num_buckets": self.num_buckets,
            "dimension": self.dimension,
            "initializer": serialization.encode(self.initializer, self.name, "initializer"),
            "learns": self.learns,
            **checkpoint_config(self),
            **({"awaited": sorted(self.awaited)} if self.awaited else {}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SharedTable":
        """One new table for all the columns that shared one, within one load or copy."""
        arguments = serialization.decode(config)
        return restored_objects().setdefault(arguments.pop("identity"), cls(**arguments))

    def __repr__(self) -> str:
        return f"SharedTable({self.table_name!r}, {self.num_buckets} x {self.dimension})"


_STOCK_TABLES: weakref.WeakKeyDictionary[Any, SharedTable] = weakref.WeakKeyDictionary()


@built_in
class SharedEmbeddingColumn(LookupColumn):
    categorical_column: Any
    table: SharedTable
    combiner: str = "mean"
    max_norm: float | None = None
    use_safe_embedding_lookup: bool = True

    @property
    def name(self) -> str:
        return f"{self.categorical_column.name}_shared_embedding"

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.table.dimension

    def create_state(self, state_manager: State) -> None:
        if self.table.awaited:
            id_source(self)._check_adapted()
        self.table.variable()
        state_manager.add_resource(self, "table", self.table)

    def _table(self, state_manager: State) -> tf.Variable:
        return self.table.variable().value

    @classmethod
    def _from_stock(cls, **fields: Any) -> "SharedEmbeddingColumn":
        creator = fields.pop("shared_embedding_column_creator")
        table = SharedTable(**stock.shared_table_arguments(creator))
        return cls(table=_STOCK_TABLES.setdefault(creator, table), **fields)


def id_source(column: Any) -> Any:
    """The column that makes the ids, beneath any weights and sequence."""
    return id_source(column.categorical_column) if hasattr(column, "categorical_column") else column


def _size(column: Any) -> Any:
    """The number of ids or, until `adapt` has learned that, all that decides it."""
    source = id_source(column)
    if open_part(source) is None:
        return column.num_buckets
    if isinstance(source, BucketizedColumn):
        return f"{source.boundaries} x {source.source_column.shape[0]}"
    return f"{source.vocabulary_list} of {source.dtype.name} + {source.num_oov_buckets}"


def shared_embeddings(
    categorical_columns: Iterable[Any],
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
    shared_embedding_collection_name: str | None = None,
    ckpt_to_load_from: str | os.PathLike[str] | None = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: float | None = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
) -> list[SharedEmbeddingColumn]:
    """Like `embedding_column` for each of `categorical_columns`, all reading one table.

    The columns must make their ids the same way and have as many; some may be weighted or
    sequences. They may go into different layers. Freezing any of those freezes the table.
    Columns that leave the same `Vocabulary` or `Quantiles` open learn it together.
    """
    columns = [checks.categorical("shared_embeddings", column) for column in categorical_columns]
    if not columns:
        raise ValueError("shared_embeddings needs at least one categorical column.")
    first = columns[0]
    for other in columns[1:]:
        kinds = [type(id_source(column)) for column in (first, other)]
        if not (issubclass(*kinds) or issubclass(kinds[1], kinds[0])) or (
            _size(first) != _size(other)
        ):
            raise ValueError(
                f"Columns {first.name!r} ({kinds[0].__name__}, {_size(first)} buckets) and "
                f"{other.name!r} ({kinds[1].__name__}, {_size(other)} buckets) cannot share "
                "a table. Give them the same type and number of buckets."
            )
    names = sorted(column.name for column in columns)
    name = shared_embedding_collection_name or "_".join([*names, "shared_embedding"])
    is_open = open_part(id_source(first)) is not None
    table = SharedTable(
        name,
        0 if is_open else first.num_buckets,
        checks.count(name, "dimension", dimension),
        learns=bool(trainable),
        awaited=names if is_open else (),
        **checked_source(name, initializer, ckpt_to_load_from, tensor_name_in_ckpt),
    )
    combiner = checked_combiner(f"Column {name!r}: combiner", combiner)
    return [
        SharedEmbeddingColumn(column, table, combiner, max_norm, use_safe_embedding_lookup)
        for column in columns
    ]
