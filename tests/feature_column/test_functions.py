"""`input_layer` and `linear_model` against TensorFlow 1's, in a graph with a session."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.random_columns import Scenario
from tfext import feature_column as fc

v1 = tf.compat.v1
pytestmark = pytest.mark.filterwarnings("ignore:.layer")


def as_values(features):
    """What a session's user feeds."""

    def value(x):
        if isinstance(x, tf.SparseTensor):
            return v1.SparseTensorValue(x.indices.numpy(), x.values.numpy(), x.dense_shape.numpy())
        return x.numpy()

    return {key: value(x) for key, x in features.items()}


def run(build, module):
    """Names, collections, outputs and the weights after a step, from weights seeded by name."""
    with tf.Graph().as_default(), v1.Session() as session:
        by_column = {}
        output = build(module, by_column)
        variables = sorted(v1.global_variables(), key=lambda v: v.name)
        trained = v1.trainable_variables()
        step = trained and v1.train.GradientDescentOptimizer(0.1).minimize(tf.sin(output))
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        for variable in variables:
            variable.load(
                np.random.default_rng([*variable.name.encode()]).normal(size=variable.shape)
            )
        values = session.run(output)
        session.run(step)
        groups = {
            key: v1.get_collection(key) for key in ["trainable_variables", "model_variables", "own"]
        }
        groups |= {getattr(column, "name", column): found for column, found in by_column.items()}
        names = {key: sorted(v.name for v in found) for key, found in groups.items()}
        return names, [values, *session.run(variables)]


def compare(build, modules=(fc,)):
    names, values = run(build, v1.feature_column)
    for module in modules:
        our_names, our_values = run(build, module)
        assert our_names == names
        for ours, theirs in zip(our_values, values, strict=True):
            assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.versions), 1, 2])
@pytest.mark.parametrize("function", ["input_layer", "linear_model"])
def test_random_columns(function, seed):
    scenario = Scenario(seed, ["padded", "sparse", "mixed"][seed])
    recipes = [scenario.dense() for _ in range(3)]
    options = {"weight_collections": ["own"]}
    if function == "linear_model":
        recipes += [scenario.categorical(), scenario.keyed(weighted=True)]
        options |= {"units": 2, "sparse_combiner": scenario.pick("sum", "mean", "sqrtn")}
    features = as_values(scenario.features)

    def build(module, by_column):
        columns = [recipe(module) for recipe in recipes]
        return getattr(module, function)(features, columns, cols_to_vars=by_column, **options)

    compare(build)


class StockColumns:
    """TensorFlow's columns in our functions."""

    input_layer, linear_model = staticmethod(fc.input_layer), staticmethod(fc.linear_model)

    def __getattr__(self, name):
        return getattr(v1.feature_column, name)


@pytest.mark.parametrize("partitioner", [None, v1.fixed_size_partitioner(2)])
@pytest.mark.slow
def test_shared_columns_scopes_reuse_and_partitions(partitioner):
    features = {"a": [[0, 3], [1, -1]], "b": [2, 2]}

    def build(module, by_column):
        ids = [module.categorical_column_with_identity(key, 4) for key in "ab"]
        a, b = module.shared_embedding_columns(ids, 2)
        own, outputs = module.embedding_column(ids[0], 3), []
        for reuse in False, True:
            with v1.variable_scope("tower", reuse=reuse, partitioner=partitioner):
                outputs.append(module.input_layer(features, [a, own]))
        outputs.append(module.input_layer(features, [b, own], trainable=False))
        outputs.append(module.linear_model(features, [a, b, ids[1]]))
        return tf.concat(outputs, 1)

    compare(build, [fc, StockColumns()])


def test_placeholders_of_any_shape_are_fed_after_initializing():
    with tf.Graph().as_default(), v1.Session() as session:
        ids, weights = v1.sparse_placeholder(tf.string), v1.sparse_placeholder(tf.float32)
        features = {"k": ids, "w": weights, "x": v1.placeholder(tf.float32, [None])}
        words = fc.categorical_column_with_vocabulary_list("k", ["a", "b"])
        weighted, by_column = fc.weighted_categorical_column(words, "w"), {}
        columns = [
            fc.embedding_column(weighted, 1, "sum", tf.ones_initializer),
            fc.numeric_column("x"),
        ]
        output = fc.input_layer(features, columns, cols_to_output_tensors=by_column)
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        feed = {ids: ([[1]], ["b"], [2]), weights: ([[1]], [3.0], [2]), features["x"]: [5, 6]}
        assert_allclose(session.run(output, feed), [[0, 5], [3, 6]])
        assert_allclose(session.run(by_column[columns[0]], feed), [[0], [3]])
        with pytest.raises(tf.errors.InvalidArgumentError, match="has . rows, but"):
            session.run(output, feed | {features["x"]: [5]})


def test_eager_calls_give_their_variables_to_a_tape():
    ids, made = [fc.categorical_column_with_identity(key, 3) for key in "ab"], {}
    with tf.GradientTape() as tape:
        output = fc.linear_model({"a": [2], "b": [2]}, ids[:1], cols_to_vars=made)
    [weights] = made[ids[0]]
    assert weights.name == "linear_model/a/weights:0"
    assert_allclose(tf.convert_to_tensor(tape.gradient(output, weights)), [[0], [0], [1]])
    shared = fc.input_layer({"a": [2], "b": [2]}, fc.shared_embedding_columns(ids, 2))
    assert_allclose(shared[:, :2], shared[:, 2:])


@pytest.fixture
def v1_behavior():
    """All that `disable_v2_behavior()` changes inside a graph."""
    switches = ["v2_tensorshape", "resource_variables", "control_flow_v2", "tensor_equality"]
    for name in switches:
        getattr(v1, f"disable_{name}")()
    yield
    for name in switches:
        getattr(v1, f"enable_{name}")()


@pytest.mark.versions
def test_tensorflow_1s_behaviour(v1_behavior):
    def outputs(module):
        with v1.Graph().as_default(), v1.Session() as session:
            features = {
                "k": v1.placeholder(v1.string, [None, 2]),
                "x": v1.placeholder(v1.float32, [None]),
            }
            words = module.categorical_column_with_vocabulary_list("k", ["a", "b"])
            number = module.numeric_column("x")
            band = module.bucketized_column(number, [1])
            cross = module.indicator_column(module.crossed_column([band, "k"], 5))
            vectors = module.embedding_column(words, 2, initializer=v1.ones_initializer())
            columns = [vectors, number, band, cross]
            found = [module.input_layer(features, columns) for _ in range(2)]
            found.append(module.linear_model(features, [words, *columns]))
            step = v1.train.GradientDescentOptimizer(0.1).minimize(
                v1.reduce_sum(v1.concat(found, 1))
            )
            session.run([v1.global_variables_initializer(), v1.tables_initializer()])
            feed = {features["k"]: [["a", ""], ["b", "a"]], features["x"]: [0.5, 2]}
            session.run(step, feed)
            return np.concatenate(session.run(found, feed), 1)

    assert_allclose(outputs(fc), outputs(v1.feature_column), atol=1e-6)


@pytest.mark.versions
def test_the_graphs_seed_gives_the_first_weights(v1_behavior):
    def outputs(seed):
        with v1.Graph().as_default(), v1.Session() as session:
            v1.set_random_seed(seed)
            vectors = fc.embedding_column(fc.categorical_column_with_identity("k", 2), 2)
            found = [fc.input_layer({"k": v1.constant([0, 1])}, [vectors]) for _ in range(2)]
            session.run(v1.global_variables_initializer())
            return session.run(found)

    first = outputs(1)
    assert np.array_equal(first, outputs(1))
    assert not np.array_equal(first, outputs(2))
    assert not np.array_equal(*first)  # Each table has values of its own.
