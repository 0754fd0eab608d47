"""One vector for each list of ids: their multi-hot, or pooled rows of an own or a shared table."""

import abc
import dataclasses
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import (
    Cache,
    CategoricalColumn,
    Config,
    DenseColumn,
    FeatureColumn,
    SequenceDenseColumn,
    State,
    StepsAndLengths,
)
from tfext._columns.built_in import ReadsIds, built_in
from tfext._columns.dynamic import DynamicCategoricalColumn
from tfext._columns.protocol import (
    Column,
    Encoder,
    Lookup,
    adopt,
    as_given,
    check_adapted,
    check_layer,
    convert,
    id_source,
    is_sequence,
    shared_table_of,
)
from tfext._columns.running import Joined
from tfext._columns.sequence import lengths_of
from tfext._columns.tables import Fill, SharedTable, checked_source, checkpoint_config
from tfext._compat import columns as tf_columns
from tfext._core import ABSENT_ID, Feature, Ids, flat_places, multi_hot
from tfext._tables import Pooling, checked_combiner


class Input(NamedTuple):
    """A categorical column's values for one batch, with the encoder that turns them into ids."""

    column: CategoricalColumn
    encoder: Encoder
    feature: Feature
    weights: tf.SparseTensor | None = None


def own_ids(column: Column, cache: Cache, state: State, *, strict: bool) -> Input:
    """The ids that a column makes alone. One too large is an error if `strict`, or is skipped."""
    encoder = Encoder() if strict else Encoder(_ids_in_range)
    return Input(column, encoder, *column.get_sparse_tensors(cache, state))


def _ids_in_range(joined: Joined, state: State) -> tf.Tensor:
    ids = joined.integers
    return tf.where(ids < joined.limits, ids, tf.constant(ABSENT_ID, tf.int64))


def pool_lists(found: Input, state: State, pool: Callable[[Ids], tf.Tensor]) -> tf.Tensor:
    """The vector that `pool` makes of each list along the last axis. The other axes stay."""
    sparse = found.feature
    values = found.encoder.encode(Joined([found.column], [sparse]), state)
    lists, is_by_row = sparse.dense_shape[:-1], sparse.shape.rank == 2
    cells = sparse.indices[:, 0] if is_by_row else flat_places(sparse.indices[:, :-1], lists)
    weights = tf.ones_like(values) if found.weights is None else found.weights.values
    rows, cells = tf.cast(tf.reduce_prod(lists), tf.int32), tf.cast(cells, tf.int32)
    ids = Ids([found.column.name], rows, values, cells, tf.cast(weights, tf.float32))
    vectors = pool(ids.only(values >= 0))
    shape = sparse.shape[:-1].concatenate(vectors.shape[1:])
    return tf.ensure_shape(tf.reshape(vectors, tf.concat([lists, vectors.shape[1:]], 0)), shape)


class PooledColumn(ReadsIds, DenseColumn, SequenceDenseColumn):
    """Pools along the last axis of the ids: by row, or by step if they are a sequence."""

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        check_layer(self, sequence=False)
        return self._dense(transformation_cache, state_manager)

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: State
    ) -> StepsAndLengths:
        check_layer(self, sequence=True)
        ids, _ = self.categorical_column.get_sparse_tensors(transformation_cache, state_manager)
        dense = self._dense(transformation_cache, state_manager)
        return self.TensorSequenceLengthPair(dense, lengths_of(ids))

    @abc.abstractmethod
    def _dense(self, cache: Cache, state: State) -> tf.Tensor:
        """One vector for each list of ids."""


@built_in
class IndicatorColumn(PooledColumn):
    categorical_column: CategoricalColumn

    _suffix = "_indicator"

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([1, self.categorical_column.num_buckets])

    def lookup(self) -> Lookup:
        return Lookup(self, adopt(self.categorical_column))

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        column = adopt(self.categorical_column)
        found = own_ids(column, transformation_cache, state_manager, strict=False)
        return pool_lists(found, state_manager, lambda ids: multi_hot([ids], column.num_buckets))

    def _dense(self, cache: Cache, state: State) -> tf.Tensor:
        return cache.get(self, state)


def indicator_column(
    categorical_column: CategoricalColumn, *, name: str | None = None
) -> IndicatorColumn:
    """A multi-hot vector: how often each id occurs in a row, or the sum of its weights.

    >>> tags = fc.indicator_column(fc.categorical_column_with_vocabulary_list("tags", ["a", "b"]))
    >>> tfext.layers.DenseFeatures([tags])({"tags": [["b", "b", "a"]]}).numpy()
    array([[1., 2.]], dtype=float32)

    Args:
        categorical_column: Gives the ids. The vector is as wide as it has buckets.
        name: The column's name; by default that of the ids, followed by "_indicator".
    """
    return IndicatorColumn(
        checks.categorical("indicator_column", categorical_column), given_name=name
    )


class LookupColumn(PooledColumn):
    """Pools rows of a table, whoever owns it."""

    combiner: str
    max_norm: float | None
    use_safe_embedding_lookup: bool

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([self.dimension])

    def lookup(self) -> Lookup:
        return Lookup(self, adopt(self.categorical_column), self._pooling)

    @property
    def _pooling(self) -> Pooling:
        safe = self.use_safe_embedding_lookup or is_sequence(self)
        return Pooling(self.combiner, self.max_norm, safe)

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        return transformation_cache.get(self.categorical_column, state_manager)

    def _dense(self, cache: Cache, state: State) -> tf.Tensor:
        lookup = self.lookup()
        found, table = own_ids(lookup.ids, cache, state, strict=True), lookup.table(state)
        return pool_lists(found, state, lambda ids: table.lookup(ids, self._pooling))


@built_in
class EmbeddingColumn(LookupColumn):
    categorical_column: CategoricalColumn
    dimension: int
    combiner: str = "mean"
    initializer: Fill | None = None
    ckpt_to_load_from: str | None = None
    tensor_name_in_ckpt: str | None = None
    max_norm: float | None = None
    trainable: bool = True
    use_safe_embedding_lookup: bool = True

    _suffix = "_embedding"

    def create_state(self, state_manager: State) -> None:
        self.lookup().table(state_manager).create()

    def get_config(self) -> Config:
        return super().get_config() | checkpoint_config(self)

    @classmethod
    def from_tensorflow(cls, **fields: Any) -> "EmbeddingColumn":
        return embedding_column(**fields)


def embedding_column(
    categorical_column: CategoricalColumn,
    dimension: int,
    combiner: str = "mean",
    initializer: Fill | None = None,
    ckpt_to_load_from: str | os.PathLike[str] | None = None,
    tensor_name_in_ckpt: str | None = None,
    max_norm: float | None = None,
    trainable: bool = True,
    use_safe_embedding_lookup: bool = True,
    *,
    name: str | None = None,
) -> EmbeddingColumn:
    """A learned vector per id, combined over each row's ids. A row without ids gives zeros.

    >>> tags = fc.embedding_column(fc.categorical_column_with_hash_bucket("tags", 100), 8)
    >>> tfext.layers.DenseFeatures([tags])({"tags": [["new", "red"], []]}).shape
    TensorShape([2, 8])

    Args:
        categorical_column: Gives the ids.
        dimension: The length of a vector.
        combiner: "mean", "sqrtn" or "sum".
        initializer: By default a truncated normal with deviation `1 / sqrt(dimension)`.
        ckpt_to_load_from: A checkpoint to take the first values from instead.
        tensor_name_in_ckpt: The table's name in it.
        max_norm: Clips each vector to this length before combining.
        trainable: Whether the table trains.
        use_safe_embedding_lookup: Whether "mean" and "sqrtn" skip weights of zero or less.
        name: The column's name; by default that of the ids, followed by "_embedding".
    """
    column = checks.categorical("embedding_column", categorical_column)
    return EmbeddingColumn(
        column,
        checks.count(column.name, "dimension", dimension),
        checked_combiner(f"Column {column.name!r}: combiner", combiner),
        max_norm=max_norm,
        trainable=bool(trainable),
        use_safe_embedding_lookup=use_safe_embedding_lookup,
        given_name=name,
        **checked_source(column.name, initializer, ckpt_to_load_from, tensor_name_in_ckpt),
    )


# By what identifies a shared table of TensorFlow's columns, and by its name: ours.
_CONVERTED_TABLES: weakref.WeakKeyDictionary[Any, dict[str, SharedTable]] = (
    weakref.WeakKeyDictionary()
)


@built_in
class SharedEmbeddingColumn(LookupColumn):
    categorical_column: CategoricalColumn
    table: SharedTable
    combiner: str = "mean"
    max_norm: float | None = None
    use_safe_embedding_lookup: bool = True

    _suffix = "_shared_embedding"

    @property
    def dimension(self) -> int:
        return self.table.dimension

    def lookup(self) -> Lookup:
        return dataclasses.replace(super().lookup(), shared=self.table)

    def create_state(self, state_manager: State) -> None:
        check_adapted(id_source(self))
        self.lookup().table(state_manager)
        self.table.readers.add(self)
        state_manager.add_resource(self, "table", self.table)

    @classmethod
    def from_tensorflow(cls, **fields: Any) -> "SharedEmbeddingColumn":
        owner, arguments = tf_columns.take_shared_table(fields)
        tables = _CONVERTED_TABLES.setdefault(owner, {})
        table = tables.setdefault(arguments["table_name"], SharedTable(**arguments))
        return cls(table=table, **fields)


def _sharing(column: CategoricalColumn, table: SharedTable) -> CategoricalColumn:
    """The column as a reader of that table, which has to hold a dynamic vocabulary."""
    if isinstance(column, DynamicCategoricalColumn):
        return column.sharing(table)
    if not isinstance(id_source(adopt(column)), DynamicCategoricalColumn):
        return column
    inner = _sharing(column.categorical_column, table)
    return dataclasses.replace(column, categorical_column=inner)


def _check_sharers(first: Column, other: Column) -> None:
    """Columns can share a table if they make their ids in the same way, and have as many."""
    kinds = [type(as_given(id_source(column))) for column in (first, other)]
    sizes = [id_source(each).encoder().shared_size or each.num_buckets for each in (first, other)]
    if not (issubclass(*kinds) or issubclass(*reversed(kinds))) or sizes[0] != sizes[1]:
        raise ValueError(
            f"Columns {first.name!r} ({kinds[0].__name__}, {sizes[0]} buckets) and "
            f"{other.name!r} ({kinds[1].__name__}, {sizes[1]} buckets) cannot share "
            "a table. Give them the same type and number of buckets."
        )


def shared_embeddings(
    categorical_columns: Iterable[CategoricalColumn],
    dimension: int,
    combiner: str = "mean",
    initializer: Fill | None = None,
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
        _check_sharers(first, other)
    names = sorted(column.name for column in columns)
    if name is not None and (isinstance(name, str) or len(name) != len(columns)):
        raise ValueError(f"name must list one name for each of {names}, but got {name!r}.")
    joined = "_".join([*sorted(map(str, name or names)), "shared_embedding"])
    table_name = shared_embedding_collection_name or joined
    awaits = id_source(first).statistics().unlearned is not None
    table = SharedTable(
        table_name,
        0 if awaits else first.num_buckets,
        checks.count(table_name, "dimension", dimension),
        learns=bool(trainable),
        kind=first.encoder().table_kind,
        sharers=names,
        **checked_source(table_name, initializer, ckpt_to_load_from, tensor_name_in_ckpt),
    )
    combiner = checked_combiner(f"Column {table_name!r}: combiner", combiner)
    given_names: Sequence[str | None] = [None] * len(columns) if name is None else name
    return [
        SharedEmbeddingColumn(
            _sharing(column, table),
            table,
            combiner,
            max_norm,
            use_safe_embedding_lookup,
            given_name=given_name,
        )
        for column, given_name in zip(columns, given_names, strict=True)
    ]


shared_embedding_columns = shared_embeddings  # Its name in TensorFlow 1.


def with_new_tables(columns: Iterable[FeatureColumn]) -> list[FeatureColumn]:
    """The columns, converted. Those that share a table share a new one, with no variables yet."""
    tables: dict[SharedTable, SharedTable] = {}

    def renewed(column: FeatureColumn) -> FeatureColumn:
        if (old := shared_table_of(adopt(column))) is None:
            return column
        new = tables.setdefault(old, old.sized(old.num_buckets))
        ids = _sharing(column.categorical_column, new)
        return dataclasses.replace(column, categorical_column=ids, table=new)

    return [renewed(convert(column)) for column in columns]
