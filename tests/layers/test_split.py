import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tests.feature_column.test_custom import Scaled
from tests.layers.test_dense import identity, mixed_policy, toy_problem  # noqa: F401
from tests.layers.test_parity import output_and_gradients
from tests.random_columns import Scenario
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures
from tfext.optimizers import Adagrad, LazyAdam


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        (DenseFeatures, "single"),
        (DenseFeatures, "mixed"),
        (LinearFeatures, "mixed"),
        (SequenceFeatures, "sparse"),
    ],
)
@pytest.mark.slow
def test_two_stages_under_xla_equal_the_whole_layer(kind, layout, seed):
    scenario = Scenario(seed, layout)
    make = scenario.sequence if kind is SequenceFeatures else scenario.dense
    layer = kind([make()(fc) for _ in range(8)])
    to_ids, to_vectors = layer.split()
    for weight in layer.weights:
        weight.assign(scenario.rng.normal(0, 0.3, weight.shape))
    ids = next(iter(tf.data.Dataset.from_tensors(scenario.features).map(to_ids)))

    def run(layer, inputs):
        output, gradients = output_and_gradients(layer, inputs, layer.trainable_weights)
        return tf.nest.flatten([output, [tf.convert_to_tensor(each) for each in gradients]])

    compiled = tf.function(lambda ids: run(to_vectors, ids), jit_compile=True, autograph=False)
    for actual, expected in zip(compiled(ids), run(layer, scenario.features), strict=True):
        assert_allclose(actual, expected, atol=2e-6)


@pytest.mark.parametrize("optimizer", [LazyAdam, pytest.param(Adagrad, marks=pytest.mark.versions)])
def test_training_with_jit_compile_equals_training_without(optimizer, tmp_path):
    columns, features, label = toy_problem(48)
    dataset = tf.data.Dataset.from_tensor_slices((features, label)).batch(16)
    whole = keras.Sequential([DenseFeatures(columns), keras.layers.Dense(1)])
    layer = DenseFeatures(columns)
    to_ids, to_vectors = layer.split()
    staged = keras.Sequential([to_vectors, keras.layers.Dense(1)])
    ids = dataset.map(lambda x, y: (to_ids(x), y))
    whole(features), staged(to_ids(features))
    staged.set_weights(whole.get_weights())
    for model, data in [(whole, dataset), (staged, ids)]:
        model.compile(optimizer(0.1), "mse", jit_compile=model is staged)
        model.fit(data, epochs=2, verbose=0)

    assert staged.jit_compile
    assert_allclose(layer(features), whole.layers[0](features), atol=1e-5)
    staged.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    assert_array_equal(loaded(loaded.layers[0].split()[0](features)), staged(to_ids(features)))


def test_the_first_stage_checks_ids():
    to_ids, _ = DenseFeatures([identity("a", 4)]).split()
    with pytest.raises(tf.errors.InvalidArgumentError, match="Column 'a': id 4"):
        next(iter(tf.data.Dataset.from_tensors({"a": [4]}).map(to_ids)))


def test_lists_of_many_lengths_give_few_shapes():
    to_ids, _ = DenseFeatures([identity("a")], name="x").split()
    widths = {to_ids({"a": [[1] * length, []]})["x.ids_0"].shape[1] for length in range(20)}
    assert widths == {1, 2, 4, 8, 16, 32}


def test_a_mixed_policy_does_not_halve_what_passes_between_stages(mixed_policy):  # noqa: F811
    to_ids, to_vectors = LinearFeatures([fc.numeric_column("x")]).split()
    to_vectors.set_table("x", [[1e-3]])
    assert_array_equal(keras.Sequential([to_vectors])(to_ids({"x": [70000.0]})), [[70]])


def test_what_cannot_be_split_or_fed_says_why():
    with pytest.raises(ValueError, match="column 'x_scaled' would run in the input pipeline"):
        DenseFeatures([Scaled(fc.numeric_column("x"))]).split()
    with pytest.raises(ValueError, match="fuse=False"):
        DenseFeatures([identity("a")], fuse=False).split()
    with pytest.raises(ValueError, match="second stage of a split"):
        DenseFeatures([identity("a")]).split()[1]({"a": np.array([1])})


@pytest.mark.parametrize("functional", [False, True])
def test_export_joins_the_stages_again(functional, tmp_path):
    columns, features, _ = toy_problem(4)
    features = {key: tf.constant(value) for key, value in features.items()}
    to_ids, to_vectors = DenseFeatures(columns).split()
    ids, model = to_ids(features), keras.Sequential([to_vectors, keras.layers.Dense(1)])
    if functional:
        inputs = {k: keras.Input(v.shape[1:], dtype=v.dtype, name=k) for k, v in ids.items()}
        model = keras.Model(inputs, model(inputs))
    expected = model(ids)
    tfext.export_saved_model(model, tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served").signatures["serving_default"]
    assert_allclose(served(**features)["output_0"], expected, atol=1e-6)


def test_a_renamed_layer_is_split_under_its_new_name():
    user = fc.embedding_column(fc.categorical_column_with_hash_bucket("user", 9), 2)
    layer, features = DenseFeatures([user], name="before"), {"user": ["ann", "bob"]}
    layer.name = "after"
    to_ids, to_vectors = layer.split()
    assert_array_equal(to_vectors(to_ids(features)), layer(features))
