"""`input_layer` and `linear_model`, whose variables live in TensorFlow 1's variable scopes."""

import contextlib
import re
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._columns import (
    Column,
    FeatureColumn,
    Features,
    LayerState,
    SharedTable,
    as_given,
    is_categorical,
    lineage,
    shared_table_of,
    width_of,
    with_graph_seed,
)
from tfext._compat import v2_behavior
from tfext._core import whole_number
from tfext._tables import WEIGHTS, Pooling, Table, TableSpec, checked_combiner, make_table
from tfext.layers._batch import Group, IdSource, LayerBatch
from tfext.layers._linear import LinearPlan, gathered
from tfext.layers._plan import Plan, dense_output

v1 = tf.compat.v1


class _ScopedState(LayerState):
    """Gets each variable from `get_variable`, so that scopes name, reuse and partition it."""

    def __init__(self, collections: Iterable[str] | None, trainable: bool) -> None:
        super().__init__(trainable=trainable)
        usual = v1.GraphKeys.GLOBAL_VARIABLES, v1.GraphKeys.MODEL_VARIABLES
        self._collections = list(dict.fromkeys([*(collections or ()), *usual]))
        self._done: set[Column] = set()
        self.made: list[tf.Variable] = []  # In the current scope.

    def create_variable(  # type: ignore[override]
        self,
        owner: FeatureColumn | SharedTable | None,
        name: str,
        shape: Sequence[int],
        dtype: Any = None,
        trainable: bool = True,
        **options: Any,
    ) -> tf.Variable:
        given, dtype = options.get("initializer"), tf.as_dtype(dtype or tf.float32)
        make = given if callable(given) else keras.initializers.get(given or "glorot_uniform")

        def initialize(part: Sequence[int], dtype: tf.DType, partition_info: Any = None) -> Any:
            whole = tf.cast(with_graph_seed(make)(tuple(shape), dtype=dtype), dtype)
            return tf.slice(whole, partition_info.var_offset, part) if partition_info else whole

        trains = trainable and self._trainable
        with tf.control_dependencies(None):  # Initializing it must not need the features.
            variable = v1.get_variable(
                name, shape, dtype, initialize, None, trains, self._collections
            )
        self.variables[owner][name] = types.SimpleNamespace(value=variable)
        self.made += [variable] if isinstance(variable, tf.Variable) else list(variable)
        return variable

    def shared_table(self, shared: SharedTable) -> Table:
        """A graph has one variable for it, in the collection of its name."""
        if tf.executing_eagerly():
            return shared.view()
        table = make_table(self, shared, WEIGHTS, [shared.spec])
        if not v1.get_collection(shared.table_name):
            table.create()
            v1.add_to_collection(shared.table_name, table.variable())
        [variable] = v1.get_collection(shared.table_name)
        self.variables[shared][WEIGHTS] = types.SimpleNamespace(value=variable)
        return table

    @contextlib.contextmanager
    def scope_of(self, column: Column) -> Iterator[list[tf.Variable]]:
        """The column's scope, with its state created. Gives the variables that are made in it."""
        shared = shared_table_of(column)
        name = re.sub(r"[^A-Za-z0-9_.\-/]", "_", shared.table_name if shared else column.name)
        with v1.variable_scope(None, default_name=name):
            self.made = []
            for each in lineage([column]):
                if each not in self._done and not self.variables[as_given(each)]:
                    each.create_state(self)
                self._done.add(each)
            yield self.made


@contextlib.contextmanager
def _batch(name: str, features: Features, plan: Plan) -> Iterator[LayerBatch]:
    plan.inputs.remembers = False  # The plan is for one call, and the variables are not.
    for column in plan.lineage:
        if column.encoder().vocabulary:
            raise ValueError(
                f"Column {column.name!r} admits ids in training, which {name} cannot tell from "
                "serving. Use DenseFeatures or LinearFeatures."
            )
    with (
        v1.variable_scope(None, default_name=name),
        plan.batch(plan.raw.select(features), None) as batch,
    ):
        yield batch


@v2_behavior()
def input_layer(
    features: Features,
    feature_columns: Iterable[FeatureColumn],
    weight_collections: Iterable[str] | None = None,
    trainable: bool = True,
    cols_to_vars: dict[FeatureColumn | str, list[tf.Variable]] | None = None,
    cols_to_output_tensors: dict[FeatureColumn, tf.Tensor] | None = None,
) -> tf.Tensor:
    """The columns' outputs side by side, sorted by name, for a TensorFlow 1 graph.

    Each call gets its variables from `tf.compat.v1.get_variable`, with names such as
    `input_layer/user_embedding/embedding_weights`. In a Keras model, use `DenseFeatures`.

    >>> fc.input_layer({"age": [31]}, [fc.numeric_column("age")]).numpy()
    array([[31.]], dtype=float32)

    Args:
        features: The batch, by key.
        feature_columns: Dense columns, tfext's or TensorFlow's.
        weight_collections: Further graph collections to add the variables to.
        trainable: Whether the variables train.
        cols_to_vars: A dict that gets the list of each column's variables.
        cols_to_output_tensors: A dict that gets each column's output.
    """
    state = _ScopedState(weight_collections, trainable)
    plan = Plan(feature_columns, state, fuse=False)
    made, outputs = {}, {}
    with _batch("input_layer", features, plan) as batch:
        for given, column in zip(plan.given, plan.columns, strict=True):
            with state.scope_of(column) as made[given]:
                outputs[given] = dense_output(column, batch)
        for wanted, found in (cols_to_vars, made), (cols_to_output_tensors, outputs):
            if wanted is not None:
                wanted.update(found)
        return tf.concat(list(outputs.values()), 1)


@v2_behavior()
def linear_model(
    features: Features,
    feature_columns: Iterable[FeatureColumn],
    units: int = 1,
    sparse_combiner: str = "sum",
    weight_collections: Iterable[str] | None = None,
    trainable: bool = True,
    cols_to_vars: dict[FeatureColumn | str, list[tf.Variable]] | None = None,
) -> tf.Tensor:
    """A weighted sum of the features plus a bias, for a TensorFlow 1 graph.

    Each call gets its variables from `tf.compat.v1.get_variable`, with names such as
    `linear_model/city/weights` and `linear_model/bias_weights`. They start at zero. In a Keras
    model, use `LinearFeatures`.

    >>> fc.linear_model({"day": [3]}, [fc.categorical_column_with_identity("day", 7)]).numpy()
    array([[0.]], dtype=float32)

    Args:
        features: The batch, by key.
        feature_columns: Categorical or dense columns, tfext's or TensorFlow's.
        units: The number of outputs.
        sparse_combiner: How a categorical column combines a row's ids: "sum", "mean" or "sqrtn".
        weight_collections: Further graph collections to add the variables to.
        trainable: Whether the variables train.
        cols_to_vars: A dict that gets the list of each column's variables, and the "bias".
    """
    state = _ScopedState(weight_collections, trainable)
    units = whole_number("units", units, minimum=1, owner="linear_model")
    pooling = Pooling(checked_combiner("sparse_combiner", sparse_combiner))
    plan = LinearPlan(feature_columns, state, fuse=False, units=units, combiner=pooling.combiner)
    made: dict[FeatureColumn | str, list[tf.Variable]] = {}
    terms = []
    with _batch("linear_model", features, plan) as batch:
        for given, column in zip(plan.given, plan.columns, strict=True):
            size = column.num_buckets if is_categorical(column) else width_of(column)
            table = Table(state, column, "weights", [TableSpec(column.name, size, units, Table)])
            with state.scope_of(column) as made[given]:
                table.create()
                if is_categorical(column):
                    source = IdSource(column.name, column, 0)
                    terms.append(gathered(Group(table, pooling, [source]), source, batch).values)
                else:
                    terms.append(
                        dense_output(column, batch) @ tf.convert_to_tensor(table.variable())
                    )
        made["bias"] = state.made = []
        bias = state.create_variable(None, "bias_weights", (units,), initializer="zeros")
        if cols_to_vars is not None:
            cols_to_vars.update(made)
        return tf.add_n(terms) + tf.convert_to_tensor(bias)
