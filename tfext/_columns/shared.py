"""One embedding table for several columns, in any number of layers."""

import os
import uuid
import weakref
from collections.abc import Iterable, Sequence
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
from tfext._columns.protocol import CategoricalColumn, State, adopt
from tfext._columns.registry import built_in, meaning
from tfext._compat import columns as stock
from tfext._compat.layers import load_variables, restored_objects
from tfext._compat.optimizers import save_without_copies
from tfext._core.spelling import escape
from tfext._tables import fingerprints
from tfext._tables.pooling import checked_combiner
from tfext._tables.table import WEIGHTS, Part, Table, make_table


@keras.saving.register_keras_serializable("tfext")
class SharedTable(keras.layers.Layer):
    """Stores the table behind `shared_embeddings`. It is a layer so that Keras saves it once."""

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
        kind: type[Table] = Table,
    ) -> None:
        super().__init__(name=escape(table_name), dtype="float32")
        self.table_name, self.num_buckets, self.dimension = table_name, num_buckets, dimension
        self.initializer, self.learns, self.kind = initializer, learns, kind
        self.ckpt_to_load_from, self.tensor_name_in_ckpt = ckpt_to_load_from, tensor_name_in_ckpt
        self.awaited = frozenset(awaited)  # The columns from which `adapt` will learn its size.
        self._identity = uuid.uuid4().hex
        self._readers: weakref.WeakSet[SharedEmbeddingColumn] = weakref.WeakSet()

    def sized(self, num_buckets: int) -> "SharedTable":
        """A new table like this one, now that its number of rows is known."""
        source = self.initializer, self.ckpt_to_load_from, self.tensor_name_in_ckpt
        shape = num_buckets, self.dimension
        return SharedTable(self.table_name, *shape, *source, self.learns, kind=self.kind)

    def view(self) -> Table:
        """The table, whose variables exist from the first call on."""
        if not self.built:
            with tf.init_scope():
                self.build()
        return make_table(self, None, self.name, [self.part])

    @property
    def part(self) -> Part:
        values, trains = first_values(self.table_name, self), self.learns and self.trainable
        return Part(self.table_name, self.num_buckets, self.dimension, self.kind, values, trains)

    def build(self, input_shape: Any = None) -> None:
        make_table(self, None, self.name, [self.part]).create()

    def create_variable(self, owner: None, name: str, shape: Sequence[int], **options: Any) -> Any:
        suffix, fill = name.removeprefix(self.name), options["initializer"]
        weight = self.add_weight(
            shape, fill, trainable=self.learns, autocast=False, name=WEIGHTS + suffix
        )
        setattr(self, f"embeddings{suffix}", weight)  # Checkpoints find it by this name.

    def get_variable(self, owner: None, name: str) -> tf.Variable:
        return getattr(self, f"embeddings{name.removeprefix(self.name)}").value

    def _fingerprints(self) -> dict[str, str]:
        return {column.name: fingerprints.digest(meaning(column)) for column in self._readers}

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
            **({} if self.kind is Table else {"kind": keras.saving.get_registered_name(self.kind)}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SharedTable":
        """One new table for all the columns that shared one, within one load or copy."""
        arguments = serialization.decode(config)
        arguments["kind"] = keras.saving.get_registered_object(config.get("kind")) or Table
        return restored_objects().setdefault(arguments.pop("identity"), cls(**arguments))

    def __repr__(self) -> str:
        return f"SharedTable({self.table_name!r}, {self.num_buckets} x {self.dimension})"


_STOCK_TABLES: weakref.WeakKeyDictionary[Any, dict[str, SharedTable]] = weakref.WeakKeyDictionary()


@built_in
class SharedEmbeddingColumn(LookupColumn):
    categorical_column: CategoricalColumn
    table: SharedTable
    combiner: str = "mean"
    max_norm: float | None = None
    use_safe_embedding_lookup: bool = True

    name = property(lambda self: f"{self.categorical_column.name}_shared_embedding")
    dimension = property(lambda self: self.table.dimension)
    _old_scope_name = property(lambda self: self.table.table_name)
    _awaited_table = property(lambda self: self.table if self.table.awaited else None)

    @property
    def _old_table_names(self) -> tuple[str, ...]:
        shared = self.table.table_name
        return shared, f"{shared}/{WEIGHTS}", *super()._old_table_names

    def create_state(self, state_manager: State) -> None:
        self._id_source._check_adapted()
        self._own_table(state_manager)
        self.table._readers.add(self)
        state_manager.add_resource(self, "table", self.table)

    def _own_table(self, state: State) -> Table:
        return getattr(state, "_shared_table", SharedTable.view)(self.table)

    @classmethod
    def _from_stock(cls, **fields: Any) -> "SharedEmbeddingColumn":
        owner, arguments = stock.take_shared_table(fields)
        tables = _STOCK_TABLES.setdefault(owner, {})
        return cls(
            table=tables.setdefault(arguments["table_name"], SharedTable(**arguments)), **fields
        )


def shared_embeddings(
    categorical_columns: Iterable[CategoricalColumn],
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
    """An `embedding_column` for each categorical column, all reading one table.

    They may go into different layers, and freezing any of those freezes the table.

    >>> ids = [fc.categorical_column_with_hash_bucket(key, 99) for key in ["seen", "offered"]]
    >>> layer = tfext.layers.DenseFeatures(fc.shared_embeddings(ids, 8))
    >>> layer({"seen": ["a"], "offered": ["b"]}).shape.as_list(), layer.count_params()
    ([1, 16], 792)

    Args:
        categorical_columns: Columns that make their ids the same way and have as many. Some may
            be weighted or sequences. Equal `Vocabulary`s or `Quantiles` are learned together.
        dimension: The length of a vector.
        combiner: "mean", "sqrtn" or "sum".
        initializer: By default a truncated normal with deviation `1 / sqrt(dimension)`.
        shared_embedding_collection_name: The table's name; by default made from the columns'.
        ckpt_to_load_from: A checkpoint to take the first values from instead.
        tensor_name_in_ckpt: The table's name in it.
        max_norm: Clips each vector to this length before combining.
        trainable: Whether the table trains.
        use_safe_embedding_lookup: Whether "mean" and "sqrtn" skip weights of zero or less.
    """
    columns = [checks.categorical("shared_embeddings", column) for column in categorical_columns]
    if not columns:
        raise ValueError("shared_embeddings needs at least one categorical column.")
    first, *others = map(adopt, columns)
    for other in others:
        kinds = [type(column._id_source._as_given) for column in (first, other)]
        sizes = first._shared_size, other._shared_size
        if not (issubclass(*kinds) or issubclass(kinds[1], kinds[0])) or sizes[0] != sizes[1]:
            raise ValueError(
                f"Columns {first.name!r} ({kinds[0].__name__}, {sizes[0]} buckets) and "
                f"{other.name!r} ({kinds[1].__name__}, {sizes[1]} buckets) cannot share "
                "a table. Give them the same type and number of buckets."
            )
    names = sorted(column.name for column in columns)
    name = shared_embedding_collection_name or "_".join([*names, "shared_embedding"])
    awaits = first._id_source._unlearned is not None
    table = SharedTable(
        name,
        0 if awaits else first.num_buckets,
        checks.count(name, "dimension", dimension),
        learns=bool(trainable),
        awaited=names if awaits else (),
        kind=first._table_kind,
        **checked_source(name, initializer, ckpt_to_load_from, tensor_name_in_ckpt),
    )
    combiner = checked_combiner(f"Column {name!r}: combiner", combiner)
    return [
        SharedEmbeddingColumn(column, table, combiner, max_norm, use_safe_embedding_lookup)
        for column in columns
    ]


shared_embedding_columns = shared_embeddings  # Its name in TensorFlow 1.
