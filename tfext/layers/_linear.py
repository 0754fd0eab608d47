"""A weighted sum of features: the wide part of a model."""

import collections
from collections.abc import Callable, Iterable
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import (
    CategoricalColumn,
    FeatureColumn,
    check_layer,
    checks,
    is_categorical,
    is_dense,
    own_ids,
    pool_lists,
)
from tfext._core import Ids
from tfext._tables.pooling import Pooling, checked_combiner
from tfext._tables.table import WEIGHTS, Part, Rows, Table, make_table
from tfext.layers._base import FeatureLayer
from tfext.layers._batch import Batch, Source
from tfext.layers._plan import Group, Piece, Prepared, counted_ids


@keras.saving.register_keras_serializable("tfext")
class LinearFeatures(FeatureLayer):
    """Turns a dict of features into `[batch, units]`: a weighted sum of them, plus `bias`.

    Categorical, bucketized and indicator columns gather their weights by id, so that they cost
    their weights and no more. Other dense columns multiply theirs. All start at zero.
    `get_table` gives a column's weights; an embedding column's own table is under its name
    followed by "/embedding_weights".

    >>> layer = tfext.layers.LinearFeatures([fc.crossed_column(["city", "day"], 1000)])
    >>> layer({"city": ["Oslo"], "day": ["Mon"]}).numpy()
    array([[0.]], dtype=float32)

    Args:
        feature_columns: Categorical or dense columns, ours or TensorFlow's.
        units: The number of outputs.
        sparse_combiner: How a categorical column combines a row's ids: "sum", "mean" or "sqrtn".
        trainable: Whether the layer's variables train.
        name: The layer's name.
        fuse: Whether the categorical columns are looked up together.
        shard_tables: Whether each worker of a `MultiWorkerMirroredStrategy` holds only a part of
            each large table. Train with `tfext.distribute.fit`.
        **kwargs: Those of every Keras layer, such as `dtype`.
    """

    def __init__(
        self,
        feature_columns: Iterable[FeatureColumn],
        units: int = 1,
        sparse_combiner: str = "sum",
        trainable: bool = True,
        name: str | None = None,
        fuse: bool = True,
        *,
        shard_tables: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            feature_columns, trainable, name, fuse, shard_tables=shard_tables, **kwargs
        )
        self.units = checks.count(self.name, "units", units)
        self.sparse_combiner = checked_combiner("sparse_combiner", sparse_combiner)

    def _planned(self, columns: list[FeatureColumn]) -> list[FeatureColumn]:
        return [column for column in map(check_linear, columns) if _ids_of(column) is None]

    def _weight_tables(self) -> list[Table]:
        """The tables of the columns that gather, one of each kind, and then the others' kernel."""
        parts = collections.defaultdict(list)
        for column in self._columns.own:
            if ids := _ids_of(column):
                kind = ids.encoder().table_kind
                name = "table" if kind is Table else f"table_{kind.__name__}"
                parts[name].append(Part(column.name, int(ids.num_buckets), self.units, kind))
        tables = [make_table(self._state, None, name, each) for name, each in parts.items()]
        # It is multiplied as a whole, and so is never of another kind.
        kernel = [Part(name, n, self.units, Table) for name, n in self._plan.widths().items()]
        return tables + ([Table(self._state, None, "kernel", kernel)] if kernel else [])

    def _create_state(self) -> None:
        super()._create_state()
        for table in self._weight_tables():
            table.create()
        self._state.create_variable(None, "bias", (self.units,), initializer="zeros")

    @property
    def bias(self) -> keras.Variable:
        """The `[units]` variable that is added to the sums, once the layer is built."""
        return self._state._variables[None]["bias"]

    def _gathers(self) -> list[Group]:
        """Indicators are apart, because they always sum, and skip ids that are too large."""
        groups = []
        for table in self._weight_tables():
            sources = [
                Source(c.name, ids, table.starts[c.name], strict=is_categorical(c), pools_all=True)
                for c in self._columns.own
                if c.name in table.starts and (ids := _ids_of(c))
            ]
            for combiner, strict in (self.sparse_combiner, True), ("sum", False):
                if alike := [source for source in sources if source.strict == strict]:
                    groups.append(Group(table, Pooling(combiner), alike))
        return groups

    @property
    def _runs_in_parts(self) -> bool:  # type: ignore[override]
        return self._fuse

    def _groups(self) -> list[Group]:
        return super()._groups() + (self._gathers() if self._fuse else [])

    def _prepare(self, batch: Batch) -> Prepared:
        groups = [] if self._fuse else self._gathers()
        terms = [alone(group, source, batch) for group in groups for source in group.sources]
        return Prepared(self._plan.dense_pieces(batch) + terms)

    def _finish(self, prepared: Prepared, **options: Any) -> Any:
        terms, dense = [], []
        for piece in prepared.pieces:
            if piece.names[0] in self._plan.columns:
                dense.append(piece)
            else:
                by_column = tf.reshape(piece.values, [-1, len(piece.names), self.units])
                terms.append(tf.reduce_sum(by_column, 1))
        if dense:
            kernel = self._state.get_variable(None, "kernel")
            terms.append(tf.concat(self._plan.in_order(dense), 1) @ kernel)
        return tf.cast(tf.add_n(terms) + self.bias.value, self.compute_dtype)

    def _tables_so_far(self) -> dict[str, Rows]:
        tables = {f"{name}/{WEIGHTS}": rows for name, rows in super()._tables_so_far().items()}
        return tables | {k: v for table in self._weight_tables() for k, v in table.rows().items()}

    def _given(self, values: tf.Tensor, **options: Any) -> Any:
        """Each unit means what it did, whatever the columns."""
        shape = [len(values), self.units]
        return tf.cast(
            tf.random.stateless_uniform(shape, [0, 0], 1, 9, tf.int32), self.compute_dtype
        )

    def _output_like(self, make: Callable[..., Any], **options: Any) -> Any:
        return make((self.units,), self.compute_dtype)

    def _config(self, columns: list[Any]) -> dict[str, Any]:
        return super()._config(columns) | {
            "units": self.units,
            "sparse_combiner": self.sparse_combiner,
        }


def check_linear(column: FeatureColumn) -> FeatureColumn:
    if not is_categorical(column):  # Whose ids count alike in any order.
        check_layer(column, sequence=False)
        if not is_dense(column):
            raise ValueError(f"LinearFeatures takes dense or categorical columns, not {column}.")
    return column


def _ids_of(column: FeatureColumn) -> CategoricalColumn | None:
    """The categorical column whose ids select this column's weights, if there is one."""
    return column if is_categorical(column) else counted_ids(column)


def alone(group: Group, source: Source, batch: Batch) -> Piece:
    found = own_ids(source.column, batch.cache, batch.state, strict=source.strict)
    ids = found.feature
    by_row = tf.SparseTensor(
        ids.indices[:, :2], ids.values, tf.ensure_shape(ids.dense_shape[:2], [2])
    )

    def pool(ids: Ids) -> tf.Tensor:
        return group.table.pool(ids._replace(values=ids.values + source.start), group.pooling)

    return Piece([source.name], pool_lists(found._replace(feature=by_row), batch.state, pool))
