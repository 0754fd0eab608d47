"""A learned vector for each id."""

import os
from typing import Any

import tensorflow as tf

from tfext._columns import checks
from tfext._columns.bases import Cache, CategoricalColumn, State
from tfext._columns.initializer import checked_source, checkpoint_config
from tfext._columns.pooled import PooledColumn, own_ids, pool_lists
from tfext._columns.protocol import Lookup, adopt, is_sequence
from tfext._columns.registry import built_in
from tfext._tables import Pooling, checked_combiner


class LookupColumn(PooledColumn):
    """Pools rows of a table, whoever owns it."""

    dimension: int
    combiner: str
    max_norm: float | None
    use_safe_embedding_lookup: bool

    @property
    def variable_shape(self) -> tf.TensorShape:
        return tf.TensorShape([self.dimension])

    def lookup(self) -> Lookup:
        safe = self.use_safe_embedding_lookup or is_sequence(self)
        pooling = Pooling(self.combiner, self.max_norm, safe)
        return Lookup(self, adopt(self.categorical_column), pooling)

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        return transformation_cache.get(self.categorical_column, state_manager)

    def _dense(self, cache: Cache, state: State) -> tf.Tensor:
        lookup = self.lookup()
        found, table = own_ids(lookup.ids, cache, state, strict=True), lookup.table(state)
        return pool_lists(found, state, lambda ids: table.lookup(ids, lookup.pooling))


@built_in
class EmbeddingColumn(LookupColumn):
    categorical_column: CategoricalColumn
    dimension: int
    combiner: str = "mean"
    initializer: Any = None
    ckpt_to_load_from: str | None = None
    tensor_name_in_ckpt: str | None = None
    max_norm: float | None = None
    trainable: bool = True
    use_safe_embedding_lookup: bool = True

    @property
    def _default_name(self) -> str:
        return f"{self.categorical_column.name}_embedding"

    def create_state(self, state_manager: State) -> None:
        self.lookup().table(state_manager).create()

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | checkpoint_config(self)

    @classmethod
    def from_tensorflow(cls, **fields: Any) -> "EmbeddingColumn":
        return embedding_column(**fields)


def embedding_column(
    categorical_column: CategoricalColumn,
    dimension: int,
    combiner: str = "mean",
    initializer: Any = None,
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
