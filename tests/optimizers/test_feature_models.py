"""What any optimizer, ours or Keras's, does in a model that has a feature layer."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.optimizers.reference import ftrl
from tfext import feature_column as fc
from tfext import optimizers
from tfext.layers import DenseFeatures, LinearFeatures

pytestmark = pytest.mark.filterwarnings("ignore:.* has to visit all")

A, B = (fc.categorical_column_with_identity(key, 3) for key in "ab")
FEATURES = {"a": tf.constant([[0, 0], [1, -1]]), "b": tf.constant([[2], [2]])}


def step(layer, optimizer, scales, *, traced=False, features=FEATURES):
    """One step of a loop of the user's own, whose loss weighs each output by its scale."""

    def run():
        with tf.GradientTape() as tape:
            loss = optimizer.scale_loss(tf.reduce_sum(layer(features) * scales))
        optimizer.apply(tape.gradient(loss, layer.trainable_weights), layer.trainable_weights)

    (tf.function(run, autograph=False) if traced else run)()


def unit_adagrad(**options):
    """Adagrad whose accumulator is so large that it subtracts the gradient as it is."""
    return optimizers.Adagrad(1e6, initial_accumulator_value=1e12, **options)


def two_embeddings(fuse=True):
    columns = [fc.embedding_column(c, 1, "sum", keras.initializers.Zeros()) for c in (A, B)]
    return DenseFeatures(columns, fuse=fuse)


@pytest.mark.parametrize(
    ("option", "path"),
    [*itertools.product(["clipnorm", "global_clipnorm", "clipvalue"], ["eager", "plain"])]
    + [("clipnorm", "traced")]
    + [pytest.param(o, "traced", marks=pytest.mark.slow) for o in ("global_clipnorm", "clipvalue")],
)
@pytest.mark.parametrize("make", [unit_adagrad, lambda **o: keras.optimizers.SGD(1.0, **o)])
def test_each_column_is_clipped_as_a_variable_of_its_own(make, option, path):
    layer = two_embeddings(fuse=path != "plain")
    step(layer, make(**{option: 1.0}), [100.0, 0.25], traced=path == "traced")
    a, b = np.array([200, 100, 0]), np.array([0, 0, 0.5])
    expected = {
        "clipnorm": [a / np.linalg.norm(a), b],
        "global_clipnorm": [a, b] / np.linalg.norm([a, b]),
        "clipvalue": [np.minimum(a, 1), b],
    }
    assert_allclose([-t.ravel() for t in layer.get_tables().values()], expected[option], 1e-5)


@pytest.mark.versions
@pytest.mark.parametrize("make", [unit_adagrad, lambda **o: keras.optimizers.SGD(1.0, **o)])
def test_clipping_by_column_comes_after_loss_scaling_and_accumulation(make):
    layer = LinearFeatures([A, B, fc.numeric_column("x"), fc.numeric_column("y")])
    features = FEATURES | {"x": tf.constant([30.0, 0.0]), "y": tf.constant([1.0, 0.0])}
    inner = make(clipnorm=1.0, gradient_accumulation_steps=2)
    optimizer = keras.optimizers.LossScaleOptimizer(inner, initial_scale=8.0)
    for _ in range(2):
        step(layer, optimizer, 0.45, features=features)
    expected = [*np.array([2, 1, 0]) / 5**0.5, 0, 0, 0.9, 1, 0.45]
    assert_allclose(-np.concatenate(list(layer.get_tables().values())).ravel(), expected, 1e-5)


@pytest.mark.parametrize("fuse", [True, False])
def test_a_row_that_a_batch_repeats_gets_one_update_from_keras_too(fuse):
    layer = two_embeddings(fuse)
    step(layer, keras.optimizers.Adam(1.0), 1.0)
    tables = [table.ravel() for table in layer.get_tables().values()]
    assert_allclose(tables, [[-1, -1, 0], [0, 0, -1]], 1e-4)


@pytest.mark.parametrize(
    ("kind", "traced"),
    [
        (optimizers.Ftrl, False),
        pytest.param(optimizers.Ftrl, True, marks=pytest.mark.versions),
        (keras.optimizers.Ftrl, False),
    ],
)
def test_ftrl_goes_on_from_the_weights_that_it_finds(kind, traced):
    options = {"l1_regularization_strength": 0.3, "l2_regularization_strength": 0.2, "beta": 0.1}
    layer, optimizer = LinearFeatures([A]), kind(0.1, **options)
    states, expected = [{}, {}], [0.0, 0.0]
    for scale in 0.1, -1.0, 2.0:  # From zeros it is the published algorithm.
        step(layer, optimizer, scale, traced=traced)
        for row, count in enumerate([2, 1]):
            expected[row] = ftrl(expected[row], scale * count, states[row], 0.1, 0, **options)
        assert_allclose(layer.get_table("a")[:2, 0], expected, atol=1e-6)

    learned = [[3.0], [-2.0], [5.0]]
    for later in optimizer, kind(0.5, **options):
        layer.set_table("a", learned)
        later.learning_rate = 0.01
        step(layer, later, 0.0, traced=traced)
        assert_allclose(layer.get_table("a"), learned, 1e-6)


@pytest.mark.versions
@pytest.mark.parametrize(
    "kind",
    [keras.optimizers.Lamb, lambda rate: keras.optimizers.Muon(rate, exclude_layers=["table"])],
)
def test_a_step_by_norms_treats_each_column_as_a_variable(kind):
    first = np.float32([[3, 1], [4, 1], [0, 2]]), np.zeros((3, 2), "float32")
    layer, fused = DenseFeatures([fc.embedding_column(c, 2, "sum") for c in (A, B)]), kind(0.1)
    own, plain = [keras.Variable(each, name="embedding") for each in first], kind(0.1)
    for column, values in zip(layer.feature_columns, first, strict=True):
        layer.set_table(column, values)
    for scale in 1.0, -3.0:
        step(layer, fused, [scale, 2.0, 0.5, scale], traced=scale < 0)
        plain.apply(
            [
                np.float32(each)
                for each in (np.outer([2, 1, 0], [scale, 2]), np.outer([0, 0, 2], [0.5, scale]))
            ],
            own,
        )
    assert_allclose(list(layer.get_tables().values()), [each.numpy() for each in own], 1e-4, 1e-6)


@pytest.mark.parametrize("make", [keras.optimizers.Adafactor, keras.optimizers.Muon])
def test_a_step_on_a_whole_matrix_is_refused_for_a_fused_table(make):
    with pytest.raises(ValueError, match="holds the tables of 2 columns.*fuse=False"):
        step(two_embeddings(), make(), 1.0)
    step(two_embeddings(fuse=False), make(), 1.0)


@pytest.mark.parametrize("traced", [False, True])
def test_a_dynamic_table_has_one_optimizer_at_a_time(traced):
    layer = LinearFeatures([fc.categorical_column_with_dynamic_vocabulary("k", 2)])
    layer.build(None)
    first, second, features = optimizers.Adagrad(), keras.optimizers.Adam(), {"k": ["a"]}
    for optimizer in first, second:
        step(layer, optimizer, 1.0, features=features)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Two optimizers take turns"):
        step(layer, first, 1.0, features=features, traced=traced)


def test_ftrl_keeps_the_other_layers_of_a_compiled_model():
    model = keras.Sequential([DenseFeatures([fc.indicator_column(A)]), keras.layers.Dense(1)])
    labels, before = model(FEATURES), model.get_weights()
    model.compile("ftrl", "mse")
    model.train_on_batch(FEATURES, labels)
    assert_allclose(model.get_weights()[0], before[0], 1e-5)


@pytest.mark.parametrize("kind", [optimizers.LazyAdam, keras.optimizers.SGD])
def test_moving_averages_start_at_the_weights_and_follow_new_ones(kind):
    layer, optimizer = LinearFeatures([A]), kind(0.0, use_ema=True)
    layer.set_table("a", [[1.0], [2.0], [3.0]])
    optimizer.iterations.assign(7)
    for expected in [[1], [2], [3]], [[4], [5], [6]]:
        step(layer, optimizer, 1.0)
        optimizer.finalize_variable_values(layer.trainable_weights)
        assert_allclose(layer.get_table("a"), expected, 1e-6)
        layer.weights[0].assign([[4], [5], [6]])
        optimizers.follow_weights(layer.weights)


def test_moving_averages_that_a_checkpoint_restores_late_are_kept(tmp_path):
    def make():
        layer = LinearFeatures([A])
        layer.build(None)
        return tf.train.Checkpoint(layer=layer, optimizer=unit_adagrad(use_ema=True))

    saved, loaded = make(), make()
    for _ in range(2):
        step(saved.layer, saved.optimizer, 1.0)
    loaded.read(saved.write(f"{tmp_path}/step"))
    for each in saved, loaded:
        step(each.layer, each.optimizer, 1.0)
        each.optimizer.finalize_variable_values(each.layer.trainable_weights)
    assert_array_equal(loaded.layer.get_table("a"), saved.layer.get_table("a"))


def test_an_optimizer_of_another_model_stays_as_keras_made_it():
    LinearFeatures([A]).build(None)
    optimizer = keras.optimizers.Ftrl()
    optimizer.build([keras.Variable([1.0])])
    assert not any(map(callable, [v for k, v in vars(optimizer).items() if "step" in k]))
