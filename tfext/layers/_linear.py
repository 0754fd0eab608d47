"""A weighted sum of features: the wide part of a model."""

import collections
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from tfext._columns import (
    Column,
    Config,
    FeatureColumn,
    check_layer,
    is_categorical,
    is_dense,
    own_ids,
    pool_lists,
)
from tfext._core import Ids, whole_number
from tfext._tables import (
    WEIGHTS,
    Pooling,
    Rows,
    Table,
    TableSpec,
    checked_combiner,
)
from tfext.layers._base import FeatureLayer, OutputSpec
from tfext.layers._batch import Group, IdSource, LayerBatch, OutputPiece
from tfext.layers._patches import install_patches
from tfext.layers._plan import ColumnOutputs, NamedWeight, Plan, counted_ids

_TOTAL = ""  # Names a piece that is the whole output. No column has this name.


class LinearPlan(Plan):
    """Gathers `units` weights for each id, and multiplies other columns' outputs by a kernel."""

    concatenates = False

    def __init__(self, *arguments: Any, units: int, combiner: str, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._units, self._combiner = units, combiner
        self.settings = {"sparse_combiner": combiner}
        self._unfused: list[Group] = []  # The gathers, if each column is to run alone.

    def _dense_columns(self, columns: list[Column]) -> list[Column]:
        for column in columns:
            if not is_categorical(column):  # Whose ids count alike in any order.
                check_layer(column, sequence=False)
                if not is_dense(column):
                    raise ValueError(
                        f"LinearFeatures takes dense or categorical columns, not {column}."
                    )
        return [column for column in columns if _ids_of(column) is None]

    def _create_variables(self) -> None:
        super()._create_variables()
        self.tables = {f"{name}/{WEIGHTS}": rows for name, rows in self.embeddings.items()}
        gathers: list[Group] = []
        for table in self._weight_tables():
            table.create()
            self.tables |= table.rows()
            gathers += self._gathers(table)
        self.state.create_variable(None, "bias", (self._units,), initializer="zeros")
        if self.fuse:
            self.groups += gathers
        else:
            self._unfused = gathers

    def _weight_tables(self) -> list[Table]:
        """The tables of the columns that gather, one of each kind, and then the others' kernel."""
        specs = collections.defaultdict(list)
        for column in self.columns:
            if ids := _ids_of(column):
                kind = ids.encoder().table_kind
                name = "table" if kind is Table else f"table_{kind.__name__}"
                specs[name].append(TableSpec(column.name, int(ids.num_buckets), self._units, kind))
        tables = [self.state.table(None, name, each) for name, each in specs.items()]
        # It is multiplied as a whole, and so is never of another kind.
        kernel = [TableSpec(name, n, self._units, Table) for name, n in self.widths.items()]
        return tables + ([Table(self.state, None, "kernel", kernel)] if kernel else [])

    def _gathers(self, table: Table) -> Iterator[Group]:
        """Indicators are apart, because they always sum, and skip ids that are too large."""
        sources = [
            IdSource(c.name, ids, table.starts[c.name], strict=is_categorical(c), pools_all=True)
            for c in self.columns
            if c.name in table.starts and (ids := _ids_of(c))
        ]
        if categorical := [source for source in sources if source.strict]:
            yield Group(table, Pooling(self._combiner), categorical)
        if indicators := [source for source in sources if not source.strict]:
            yield Group(table, Pooling("sum"), indicators)

    def tables_of(self, column: Column) -> dict[str, Rows]:
        return super().tables_of(column) | {"weights": self.tables[column.name]}

    def named_weights(self) -> list[NamedWeight]:
        bias = NamedWeight(None, "bias_weights", self.state.get_variable(None, "bias"))
        return [*super().named_weights(), bias]

    def _finished_outputs(self, batch: LayerBatch) -> ColumnOutputs:
        terms = [
            gathered(group._replace(table=self.state.stand_in(group.table)), source, batch)
            for group in self._unfused
            for source in group.sources
        ]
        return ColumnOutputs(super()._finished_outputs(batch).pieces + terms)

    def subset(self, columns: Sequence[Column]) -> Self | None:
        return super().subset(columns) if self.fuse else None

    def outputs_from(self, values: tf.Tensor) -> ColumnOutputs:
        """The same sums in any model: each unit means what it did, whatever the columns."""
        marks = tf.random.stateless_uniform([len(values), self._units], [0, 0], 1, 9, tf.int32)
        return ColumnOutputs([OutputPiece([_TOTAL], tf.cast(marks, tf.float32))])

    def total(self, outputs: ColumnOutputs) -> tf.Tensor:
        """`[B, units]`: the sum of all columns' terms, and of the bias."""
        terms, dense = [], []
        for piece in outputs.pieces:
            if piece.names[0] == _TOTAL:
                return piece.values
            if piece.names[0] in self.dense:
                dense.append(piece)
            else:
                by_column = tf.reshape(piece.values, [-1, len(piece.names), self._units])
                terms.append(tf.reduce_sum(by_column, 1))
        if dense:
            kernel = self.state.get_variable(None, "kernel")
            terms.append(tf.concat(self.in_order(dense), 1) @ kernel)
        return tf.add_n(terms) + self.state.get_variable(None, "bias")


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
        feature_columns: Categorical or dense columns, tfext's or TensorFlow's.
        units: The number of outputs.
        sparse_combiner: How a categorical column combines a row's ids: "sum", "mean" or "sqrtn".
        trainable: Whether the layer's variables train.
        name: The layer's name.
        fuse: Whether the categorical columns are looked up together.
        shard_tables: Whether each worker of a `MultiWorkerMirroredStrategy` holds only a part of
            each large table. Train with `tfext.distribute.fit`.
        **kwargs: Those of every Keras layer, such as `dtype`.
    """

    plan: LinearPlan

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
        units = whole_number("units", units, minimum=1, owner=name or "LinearFeatures")
        combiner = checked_combiner("sparse_combiner", sparse_combiner)
        plan = functools.partial(LinearPlan, units=units, combiner=combiner)
        super().__init__(
            plan, feature_columns, trainable, name, fuse, shard_tables=shard_tables, **kwargs
        )
        self.units, self.sparse_combiner = units, combiner
        install_patches(self)

    @property
    def bias(self) -> keras.Variable:
        """The `[units]` variable that is added to the sums, once the layer is built."""
        return self.plan.state.variables[None]["bias"]

    def _finish(self, outputs: ColumnOutputs, **options: str | None) -> tf.Tensor:
        return tf.cast(self.plan.total(outputs), self.compute_dtype)

    def _output_spec(self, **options: str | None) -> OutputSpec:
        return tf.TensorSpec([None, self.units], self.compute_dtype)

    def _config(self, columns: list[FeatureColumn] | list[Config]) -> Config:
        return super()._config(columns) | {
            "units": self.units,
            "sparse_combiner": self.sparse_combiner,
        }


def _ids_of(column: Column) -> Column | None:
    """The categorical column whose ids select this column's weights, if there is one."""
    return column if is_categorical(column) else counted_ids(column)


def gathered(group: Group, source: IdSource, batch: LayerBatch) -> OutputPiece:
    """The term of one column that runs alone."""
    found = own_ids(source.column, batch.cache, batch.state, strict=source.strict)
    ids = found.feature
    by_row = tf.SparseTensor(
        ids.indices[:, :2], ids.values, tf.ensure_shape(ids.dense_shape[:2], [2])
    )

    def pool(ids: Ids) -> tf.Tensor:
        return group.table.lookup(ids._replace(values=ids.values + source.start), group.pooling)

    return OutputPiece([source.name], pool_lists(found._replace(feature=by_row), batch.state, pool))
