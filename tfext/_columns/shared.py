"""Embedding columns that read one table, in any number of layers."""

import itertools
import os
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from tfext._columns import checks
from tfext._columns.embedding import (
    LookupColumn,
    checked_source,
)
from tfext._columns.protocol import CategoricalColumn, State, adopt
from tfext._columns.registry import built_in
from tfext._columns.shared_table import SharedTable
from tfext._compat import columns as stock
from tfext._tables.pooling import checked_combiner
from tfext._tables.table import WEIGHTS, Table

_STOCK_TABLES: weakref.WeakKeyDictionary[Any, dict[str, SharedTable]] = weakref.WeakKeyDictionary()


@built_in
class SharedEmbeddingColumn(LookupColumn):
    categorical_column: CategoricalColumn
    table: SharedTable
    combiner: str = "mean"
    max_norm: float | None = None
    use_safe_embedding_lookup: bool = True

    _default_name = property(lambda self: f"{self.categorical_column.name}_shared_embedding")
    dimension = property(lambda self: self.table.dimension)
    _old_scope_name = property(lambda self: self.table.table_name)
    _table_in_common = property(lambda self: self.table)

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
    *,
    name: Sequence[str] | None = None,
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
        name: A name for each column; by default that of its ids, followed by "_shared_embedding".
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
    if name is not None and (isinstance(name, str) or len(name) != len(columns)):
        raise ValueError(f"name must list one name for each of {names}, but got {name!r}.")
    joined = "_".join([*sorted(map(str, name or names)), "shared_embedding"])
    table_name = shared_embedding_collection_name or joined
    awaits = first._id_source._unlearned is not None
    table = SharedTable(
        table_name,
        0 if awaits else first.num_buckets,
        checks.count(table_name, "dimension", dimension),
        learns=bool(trainable),
        awaited=names if awaits else (),
        kind=first._table_kind,
        sharers=names,
        **checked_source(table_name, initializer, ckpt_to_load_from, tensor_name_in_ckpt),
    )
    combiner = checked_combiner(f"Column {table_name!r}: combiner", combiner)
    return [
        SharedEmbeddingColumn(
            adopt(column)._sharing(table)._as_given,
            table,
            combiner,
            max_norm,
            use_safe_embedding_lookup,
            given_name=own,
        )
        for column, own in zip(columns, name or itertools.repeat(None), strict=False)
    ]


shared_embedding_columns = shared_embeddings  # Its name in TensorFlow 1.
