"""A weighted sum of features: the wide part of a model."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfext._compat import columns as stock
from tfext.feature_column import _checks
from tfext.feature_column._pooled import IndicatorColumn, checked_combiner, pool
from tfext.feature_column._sequence import check_layer
from tfext.layers import _ids, _lookup
from tfext.layers._base import FeatureLayer
from tfext.layers._ids import Source
from tfext.layers._lookup import Pooling
from tfext.layers._plan import Rows, end_to_end, width_of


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
        fuse: Whether like columns share one hash and one gather.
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
        self.units = _checks.count(self.name, "units", units)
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

        def zeros(name: str, *rows: int) -> keras.Variable:
            return self._state._add_weight(name, (*rows, self.units), tf.zeros, trainable=True)

        if sources := self._sources():
            self.table = zeros("table", sum(source.column.num_buckets for source in sources))
        if self._plan.columns:
            self.kernel = zeros("kernel", sum(map(width_of, self._plan.columns.values())))
        self.bias = zeros("bias")

    def call(self, features: Any, training: Any = None) -> tf.Tensor:
        """The weighted sums."""
        if (stand_in := self._placeholders()) is not None:
            return stand_in
        cache, read = self._start(features)
        terms = self._gather_fused(read) if self._fuse else self._gather_plain(cache)
        if self._plan.columns:
            embedded, others = self._dense_pieces(cache, read, training)
            dense = tf.concat(self._plan.in_order(embedded + others), 1)
            terms.append(tf.matmul(dense, self.kernel.value))
        return tf.cast(tf.add_n(terms) + self.bias.value, self.compute_dtype)

    def _by_kind(self) -> list[tuple[bool, list[Source]]]:
        """Sources by whether they are indicators, which always sum and skip ids out of range."""
        names = {c.name for c in self._columns.converted if type(c) is IndicatorColumn}
        sources = self._sources()
        return [(kind, [s for s in sources if (s.name in names) == kind]) for kind in (False, True)]

    def _gather_fused(self, read: Callable[..., Any]) -> list[tf.Tensor]:
        terms = []
        for is_indicator, sources in self._by_kind():
            pooling = Pooling("sum" if is_indicator else self.sparse_combiner)
            inputs = [read(source, strict=not is_indicator) for source in sources]
            for block in _ids.encode(inputs, self._state):
                names, values = _lookup.embed(block, self.table.value, pooling)
                terms.append(tf.reduce_sum(tf.reshape(values, [-1, len(names), self.units]), 1))
        return terms

    def _gather_plain(self, cache: Any) -> list[tf.Tensor]:
        terms = []
        for is_indicator, sources in self._by_kind():
            for _, column, offset in sources:
                ids, weights = column.get_sparse_tensors(cache, self._state)
                if is_indicator:
                    ids = ids.with_values(tf.where(ids.values < column.num_buckets, ids.values, -1))
                combiner = "sum" if is_indicator else self.sparse_combiner
                terms.append(
                    pool(column, (ids, weights), self.table.value, combiner, offset=offset)
                )
        return terms

    def _tables(self) -> dict[str, Rows]:
        tables = {f"{name}/embedding_weights": rows for name, rows in super()._tables().items()}
        for name, column, offset in self._sources():
            tables[name] = Rows(self.table, offset, column.num_buckets)
        for name, place in self._plan.slices().items():
            tables[name] = Rows(self.kernel, place.start, place.stop - place.start)
        return tables

    def _output_like(self, make: Callable[..., Any], **options: Any) -> Any:
        return make((self.units,), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units, "sparse_combiner": self.sparse_combiner}


def _id_column(column: Any) -> Any:
    """The categorical column whose ids select this column's weights, if there is one."""
    if type(column) is IndicatorColumn:
        return column.categorical_column
    return column if isinstance(column, stock.CategoricalColumn) else None
