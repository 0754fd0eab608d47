"""The fused path, the plain path and the old stack agree in ids, outputs and gradients."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.conftest import grid
from tests.random_columns import Scenario
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

LAYOUTS = ["single", "padded", "sparse", "mixed"]


def close(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


def old_tables(layer, columns):
    return {
        column.name: layer._state_manager.get_variable(column, "embedding_weights")
        for column in columns
        if hasattr(column, "dimension")
    }


def output_and_gradients(layer, features, variables, graph=False):
    def run(features):
        with tf.GradientTape() as tape:
            output = layer(features)
            values = tf.nest.flatten(output)[0]
            mix = tf.sin(tf.cast(tf.range(tf.size(values)), tf.float32))
            loss = tf.reduce_sum(tf.reshape(values, [-1]) * mix)
        return output, tape.gradient(loss, variables)

    if graph:  # With every size left open but the width of single-valued features.
        specs = {key: open_spec(value) for key, value in features.items()}
        run = tf.function(run, input_signature=[specs])
    return run(features)


def open_spec(value):
    if isinstance(value, tf.SparseTensor):
        return tf.SparseTensorSpec([None, None], value.dtype)
    return tf.TensorSpec(
        [None, *(1 if size == 1 else None for size in value.shape[1:])], value.dtype
    )


def gradient_tables(layer, gradients):
    """Each column's gradient, read out of the layer's own arrangement of rows."""
    for weight in layer.weights:
        weight.assign(tf.zeros(weight.shape))
    for weight, gradient in zip(layer.trainable_weights, gradients, strict=True):
        weight.assign(tf.convert_to_tensor(gradient))
    return layer.get_tables()


def check_against_old_layer(old_class, new_class, recipes, features, seed):
    old_columns = [recipe(tf.feature_column) for recipe in recipes]
    old = old_class(old_columns)
    old.build(None)
    tables = old_tables(old, old_columns)
    trained = {name: table for name, table in tables.items() if table.trainable}
    expected, expected_gradients = output_and_gradients(old, features, trained)

    ours = [recipe(fc) for recipe in recipes]
    mixed = [pair[number % 2] for number, pair in enumerate(zip(ours, old_columns, strict=True))]
    for columns, fuse, graph in [(ours, False, False), (mixed, True, seed % 4 == 0)]:
        layer = new_class(columns, fuse=fuse)
        layer.build(None)
        for name, table in tables.items():
            layer.set_table(name, table)
        output, gradients = output_and_gradients(layer, features, layer.trainable_weights, graph)
        tf.nest.map_structure(close, output, expected)
        assert all(isinstance(gradient, tf.IndexedSlices) for gradient in gradients)
        for name, gradient in gradient_tables(layer, gradients).items():
            close(gradient, tf.convert_to_tensor(expected_gradients.get(name, 0 * tables[name])))


@grid(seed=range(12), layout=LAYOUTS, versions=len(LAYOUTS))
def test_dense_features(seed, layout):
    scenario = Scenario([seed, LAYOUTS.index(layout)], layout)
    recipes = [scenario.dense() for _ in range(scenario.pick(1, 4, 12))]
    old = tf_keras.layers.DenseFeatures
    check_against_old_layer(old, DenseFeatures, recipes, scenario.features, seed)


@grid(seed=range(8), layout=["padded", "sparse"])
def test_sequence_features(seed, layout):
    scenario = Scenario(seed, layout)
    recipes = [scenario.sequence() for _ in range(scenario.pick(1, 3, 6))]
    old = tf_keras.experimental.SequenceFeatures
    check_against_old_layer(old, SequenceFeatures, recipes, scenario.features, seed)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("seed", range(20))
def test_ids_and_weights_are_exactly_the_old_ones(seed, layout):
    scenario = Scenario([seed, LAYOUTS.index(layout)], layout)
    recipe = scenario.categorical()
    old_cache = tf.__internal__.feature_column.FeatureTransformationCache(scenario.features)
    expected = recipe(tf.feature_column).get_sparse_tensors(old_cache, None)
    column = recipe(fc)
    cache = fc.FeatureTransformationCache(scenario.features)
    actual = column.get_sparse_tensors(cache, fc.StateManager())

    assert isinstance(actual.id_tensor, tf.SparseTensor)
    assert (column.name, column.num_buckets, column.parse_example_spec) == (
        recipe(tf.feature_column).name,
        recipe(tf.feature_column).num_buckets,
        recipe(tf.feature_column).parse_example_spec,
    )
    parts = [tf.nest.flatten(pair, expand_composites=True) for pair in (actual, expected)]
    for ours, theirs in zip(*parts, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_empty_batch_gives_an_empty_output_and_zero_gradients(layout, fuse):
    scenario = Scenario(1, layout, batch=0)
    recipes = [scenario.dense() for _ in range(20)]
    layer = DenseFeatures([recipe(fc) for recipe in recipes], fuse=fuse)
    layer.build(None)
    output, gradients = output_and_gradients(layer, scenario.features, layer.trainable_weights)
    width = sum(recipe(tf.feature_column).variable_shape.num_elements() for recipe in recipes)
    assert output.shape == (0, width)
    assert not any(table.any() for table in gradient_tables(layer, gradients).values())


@grid(seed=range(6), combiner=["sum", "mean", "sqrtn"])
def test_linear_features(seed, combiner):
    scenario = Scenario([seed, len(combiner)], "mixed")
    recipes = [scenario.pick(scenario.categorical, scenario.dense)() for _ in range(6)]
    features, units = scenario.features, scenario.pick(1, 3)
    old_columns = [recipe(tf.feature_column) for recipe in recipes]
    variables = {}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        copied = tf.nest.map_structure(
            lambda tensor: tf.constant(tensor.numpy(), tensor.dtype),
            features,
            expand_composites=True,
        )
        output = tf.compat.v1.feature_column.linear_model(copied, old_columns, units, combiner)
        session.run(tf.compat.v1.tables_initializer())
        for variable in tf.compat.v1.global_variables():
            name = variable.op.name.removeprefix("linear_model/").removesuffix("/weights")
            variables[name] = scenario.rng.normal(0, 0.2, variable.shape).astype(np.float32)
            session.run(variable.assign(variables[name]))
        expected = session.run(output)

    bias = variables.pop("bias_weights")
    for fuse in (True, False):
        layer = LinearFeatures([recipe(fc) for recipe in recipes], units, combiner, fuse=fuse)
        assert layer.get_tables().keys() == variables.keys()
        for name, values in variables.items():
            layer.set_table(name, values)
        layer.bias.assign(bias)
        close(layer(features), expected)
