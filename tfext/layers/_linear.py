"""A weighted sum of features: the wide part of a model."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.pooled import IndicatorColumn, checked_combiner, pool
from tfext._columns.sequence import check_layer
from tfext._compat import columns as stock
from tfext.layers._base import FeatureLayer
from tfext.layers._ids import Source
from tfext.layers._lookup import Piece, Pooling
from tfext.layers._plan import Group, Prepared, Rows, end_to_end, width_of


@keras.saving.register_keras_serializable("tfext")
class LinearFeatures(FeatureLayer):
    """Turns a dict of features into `[batch, units]`: a weighted sum of them, plus `bias`.

    Categorical, bucketized and indicator columns gather their weights by id, so that they cost
    their weights and no more. Other dense columns multiply theirs. All start at zero.
    `get_table` gives a column's weights; an embedding column's own table is under its name
    followed by "/embedding_weights".

    Args:
        feature_columns: Categorical or dense columns, ours or TensorFlow's.
        units: The number of outputs.
        sparse_combiner: How a categorical column combines a row's ids: "sum", "mean" or "sqrtn".
        trainable: Whether the layer's variables train.
        name: The layer's name.
        fuse: Whether like columns share one gather.
    """

    def __init__(
        self,
        feature_columns: Any,
        units: int = 1,
        sparse_combiner: str = "sum",
        trainable: bool = True,
        name: str | None = None,
        fuse: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(feature_columns, trainable, name, fuse, **kwargs)
        self.units = checks.count(self.name, "units", units)
        self.sparse_combiner = checked_combiner("sparse_combiner", sparse_combiner)

    def _planned(self, columns: list[Any]) -> list[Any]:
        for column in columns:
            check_layer(column, sequence=False)
            if not isinstance(column, stock.DenseColumn | stock.CategoricalColumn):
                raise ValueError(
                    f"LinearFeatures takes dense or categorical columns, not {column}."
                )
        return [column for column in columns if _id_column(column) is None]

    def _sources(self) -> list[Source]:
        """The columns that gather, in the row order of their one table."""
        named = [(column.name, _id_column(column)) for column in self._columns.converted]
        return end_to_end((name, column) for name, column in named if column is not None)

    def build(self, input_shape: Any = None) -> None:
        """Creates the weights, which do not depend on the input."""
        super().build(input_shape)
        heights = {
            "table": sum(source.column.num_buckets for source in self._sources()),
            "kernel": sum(map(width_of, self._plan.columns.values())),
        }
        for name, height in heights.items():
            if height:
                self._state._add_weight(name, (height, self.units), tf.zeros, trainable=True)
        self._state._add_weight("bias", (self.units,), tf.zeros, trainable=True)

    def _weight(self, name: str) -> keras.Variable:
        return self._state._weights[name]

    @property
    def bias(self) -> keras.Variable:
        """The `[units]` variable that is added to the sums, once the layer is built."""
        return self._weight("bias")

    def _gathers(self) -> list[Group]:
        """Indicators are apart, because they always sum, and skip ids that are too large."""
        names = {c.name for c in self._columns.converted if type(c) is IndicatorColumn}
        kinds = [(Pooling(self.sparse_combiner), True), (Pooling("sum"), False)]
        return [
            Group(self._weight("table"), pooling, sources, strict)
            for pooling, strict in kinds
            if (sources := [s for s in self._sources() if (s.name in names) != strict])
        ]

    def _groups(self) -> list[Group]:
        return super()._groups() + (self._gathers() if self._fuse else [])

    def _dense_pieces(self, cache: Any, read: Callable[..., Any], training: Any) -> list[Piece]:
        pieces = super()._dense_pieces(cache, read, training)
        for table, pooling, sources, strict in [] if self._fuse else self._gathers():
            for name, column, offset in sources:
                ids, weights = column.get_sparse_tensors(cache, self._state)
                if not strict:
                    ids = ids.with_values(tf.where(ids.values < column.num_buckets, ids.values, -1))
                term = pool(column, (ids, weights), table.value, pooling.combiner, offset=offset)
                pieces.append(Piece([name], term))
        return pieces

    def _finish(self, prepared: Prepared, **options: Any) -> Any:
        terms, dense = [], []
        for piece in prepared.pieces:
            if piece.names[0] in self._plan.columns:
                dense.append(piece)
            else:
                by_column = tf.reshape(piece.values, [-1, len(piece.names), self.units])
                terms.append(tf.reduce_sum(by_column, 1))
        if dense:
            terms.append(tf.concat(self._plan.in_order(dense), 1) @ self._weight("kernel").value)
        return tf.cast(tf.add_n(terms) + self.bias.value, self.compute_dtype)

    def _tables(self) -> dict[str, Rows]:
        tables = {f"{name}/embedding_weights": rows for name, rows in super()._tables().items()}
        for name, column, offset in self._sources():
            tables[name] = Rows(self._weight("table"), offset, column.num_buckets)
        for name, place in self._plan.slices().items():
            tables[name] = Rows(self._weight("kernel"), place.start, place.stop - place.start)
        return tables

    def _output_like(self, make: Callable[..., Any], **options: Any) -> Any:
        return make((self.units,), self.compute_dtype)

    def _config(self, columns: list[Any]) -> dict[str, Any]:
        return super()._config(columns) | {
            "units": self.units,
            "sparse_combiner": self.sparse_combiner,
        }


def _id_column(column: Any) -> Any:
    """The categorical column whose ids select this column's weights, if there is one."""
    if type(column) is IndicatorColumn:
        return column.categorical_column
    return column if isinstance(column, stock.CategoricalColumn) else None
