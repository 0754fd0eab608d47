"""A load is right or changes nothing, by every route, and training goes on from what it loaded."""

import contextlib
import dataclasses
import warnings

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tests.fixtures.write_weights_2 import FOLDER as FORMAT_2
from tests.layers.test_fingerprints import Remembered
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures

FEATURES = {"a": tf.constant([[1], [2]], tf.int64), "x": tf.constant([[3.0], [5.0]])}
LABELS = tf.constant([[0.0], [1.0]])
ROUTES = ["weights.h5", "keras", "h5", "checkpoint"]
IDS = fc.categorical_column_with_identity("a", 3)


def built(*layers, units=1):
    model = keras.Sequential([*layers, keras.layers.Dense(units)])
    model(FEATURES)
    return model


def saved(model, route, folder):
    """A function that loads the model's weights into another."""
    path = folder / f"m.{route}"
    if route == "checkpoint":
        tf.train.Checkpoint(model=model).write(path)
        return lambda other: tf.train.Checkpoint(model=other).read(str(path)).expect_partial()
    if route == "set_weights":
        weights = model.get_weights()
        return lambda other: other.set_weights(weights)
    (model.save_weights if route == "weights.h5" else model.save)(path)
    return lambda other: other.load_weights(path)


@contextlib.contextmanager
def refused(model, words):
    variables = model.variables + (model.optimizer.variables if model.compiled else [])
    before, scores = [variable.numpy() for variable in variables], model(FEATURES)
    with pytest.raises(ValueError, match=words):
        yield
    for variable, value in zip(variables, before, strict=True):
        assert_array_equal(variable.numpy(), value)
    assert_array_equal(model(FEATURES), scores)


def number(normalizer=None, **options):
    return fc.numeric_column("x", normalizer_fn=normalizer, **options)


def adapted(values):
    return fc.adapt(number(fc.Chain([fc.Log1p(), fc.Standardize()])), {"x": values})


def shifted(shift):
    return number(lambda x: x - shift)


@dataclasses.dataclass(frozen=True)
class Times(fc.DenseColumn):
    factor: float
    name, variable_shape = "times", tf.TensorShape([1])
    parse_example_spec = {"x": tf.io.FixedLenFeature([1], tf.float32)}

    def transform_feature(self, transformation_cache, state_manager):
        return self.factor * transformation_cache.get("x", state_manager)


def bucketized(source):
    return fc.indicator_column(fc.bucketized_column(source, [0.5]))


def listed(**options):
    return fc.indicator_column(fc.categorical_column_with_vocabulary_list("a", [1, 2], **options))


# Each makes a column from a flag, and names the setting that the flag changes.
SETTINGS = {
    "adapted": (lambda flag: adapted([1.0, 2.0 + flag]), "normalizer_fn.steps.1.mean"),
    "normalized": (lambda flag: number(fc.Log1p() if flag else None), "normalizer_fn"),
    "function": (shifted, "normalizer_fn"),
    "beneath": (lambda flag: bucketized(number(fc.MinMax(0, 1 + flag))), "source_column.norm"),
    "combiner": (lambda flag: fc.embedding_column(IDS, 2, ["mean", "sum"][flag]), "combiner"),
    "max_norm": (lambda flag: fc.embedding_column(IDS, 2, max_norm=flag or None), "max_norm"),
    "default": (lambda flag: number(default_value=flag), "default_value"),
    "unknown": (lambda flag: listed(default_value=flag), "default_value"),
    "key": (lambda flag: fc.numeric_column("xa"[flag], name="n"), "key"),
    "custom": (lambda flag: Times(2.0 + flag), "factor"),
}


@pytest.mark.parametrize(
    ("change", "route"),
    [
        *((change, "weights.h5") for change in SETTINGS),
        *(pytest.param("adapted", route, marks=pytest.mark.versions) for route in ROUTES[1:]),
        ("function", "checkpoint"),
    ],
)
def test_another_setting_is_refused_by_name(change, route, tmp_path):
    make, setting = SETTINGS[change]
    model, same, other = (built(DenseFeatures([make(flag)])) for flag in (0, 0, 1))
    load = saved(model, route, tmp_path)
    load(same)
    assert_array_equal(same(FEATURES), model(FEATURES))
    with refused(other, f"Column {make(0).name!r}.*{setting}"):
        load(other)


def test_a_linear_layer_s_combiner_and_the_names_of_numbers_count(tmp_path):
    load = saved(built(LinearFeatures([IDS])), "weights.h5", tmp_path)
    with refused(other := built(LinearFeatures([IDS], sparse_combiner="mean")), "sparse_combiner"):
        load(other)
    load = saved(built(DenseFeatures([number()])), "weights.h5", tmp_path)
    with refused(other := built(DenseFeatures([fc.numeric_column("a")])), "'x' is gone"):
        load(other)


def test_normalizers_with_weights_or_noise_are_no_other_setting(tmp_path):
    class Scaling(keras.Model):
        def __init__(self):
            super().__init__()
            self.scale = keras.layers.Normalization()
            self.scale.build((None, 1))
            noisy = fc.numeric_column("a", normalizer_fn=lambda a: a + tf.random.uniform([]))
            self.columns = DenseFeatures([noisy, number(lambda x: self.scale(x))])

        def call(self, features):
            return self.columns(features)[:, 1:]

    model = Scaling()
    model.scale.adapt(np.array([[2.0], [4.0]]))
    model(FEATURES)
    for route in "weights.h5", "checkpoint", "set_weights":
        (other := Scaling())(FEATURES)
        saved(model, route, tmp_path)(other)
        assert_allclose(other(FEATURES), [[0], [2]])


@pytest.mark.parametrize("route", ROUTES)
def test_every_column_is_checked(route, tmp_path):
    def make(*words):
        last = fc.categorical_column_with_vocabulary_list("a", words, name="z")
        return built(LinearFeatures([IDS, last]))

    with refused(other := make(2, 1), "Column 'z' gives its rows another meaning"):
        saved(make(1, 2), route, tmp_path)(other)


@pytest.mark.versions
@pytest.mark.parametrize("route", [*ROUTES, "set_weights"])
def test_a_later_layer_that_does_not_fit_leaves_the_earlier_ones(route, tmp_path):
    def make(units, remembered):
        columns = [Remembered("by the column"), fc.embedding_column(IDS, 2)]
        columns[0].own.insert(FEATURES["a"], tf.fill([2, 1], remembered))
        return built(DenseFeatures(columns), keras.layers.Dense(2), units=units)

    load = saved(model := make(1, 3.0), route, tmp_path)
    with refused(other := make(2, 4.0), "(?i)shape"):
        load(other)
    load(same := make(1, 3.0 if route == "set_weights" else 4.0))
    assert_array_equal(same(FEATURES), model(FEATURES))


def test_a_refused_file_gives_a_ready_model_no_optimizer_state(tmp_path):
    model, other = (tfext.models.wide_and_deep([shifted(n)], [number()]) for n in (0, 1))
    model.compile(run_eagerly=True)
    model.train_on_batch(FEATURES, LABELS)
    with refused(other, "normalizer_fn"):
        saved(model, "weights.h5", tmp_path)(other)
    assert not other.optimizer.built


@pytest.mark.parametrize("route", ROUTES)
def test_a_ready_model_s_classes_and_scale_come_along(route, tmp_path):
    tasks = {"fate": "binary", "price": "regression"}
    model, other = (tfext.models.linear([number()], task=tasks) for _ in range(2))
    model.compile(run_eagerly=True)
    table = pa.table({"x": [1.0, 2.0], "fate": ["stay", "churn"], "price": [3e5, 4e5]})
    model.fit(table, {name: name for name in tasks}, verbose=0)
    saved(model, route, tmp_path)(other)
    assert other.classes == {"fate": ("churn", "stay")}
    assert_array_equal(other(FEATURES)["price"], model(FEATURES)["price"])


@pytest.mark.parametrize("file", ["regression.h5", "regression"])
def test_weights_of_format_version_2_have_no_scale(file):
    model, path = tfext.models.linear([number()], task="regression"), FORMAT_2 / file
    model.weights[-1].assign([[3e5], [1e4]])
    if path.suffix:
        model.load_weights(path)
    else:
        tf.train.Checkpoint(model=model).read(str(path)).expect_partial()
    assert_array_equal(model(FEATURES), 2 * FEATURES["x"])


def test_a_keras_file_of_format_version_2_is_checked_by_its_config():
    def model(values, **options):
        return built(LinearFeatures([IDS, adapted(values)], **options))

    path, same = FORMAT_2 / "adapted.keras", model([1.0, 9.0])
    same.load_weights(path)
    assert_array_equal(same(FEATURES), keras.models.load_model(path)(FEATURES))
    with refused(other := model([1.0, 99.0]), "Column 'x' has normalizer_fn"):
        other.load_weights(path)
    with refused(other := model([1.0, 9.0], sparse_combiner="mean"), "combiner='mean'"):
        other.load_weights(path)


def test_a_checkpoint_of_format_version_2_checks_every_column():
    last = fc.categorical_column_with_vocabulary_list("a", [2, 1], name="z")
    with refused(model := built(LinearFeatures([IDS, last])), "Column 'z' gives its rows"):
        tf.train.Checkpoint(model=model).read(str(FORMAT_2 / "two_columns"))


def test_a_checkpoint_is_refused_by_a_model_that_would_forget_it(tmp_path):
    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.columns, self.head = DenseFeatures([number()]), keras.layers.Dense(1)

        def call(self, features):
            return self.head(self.columns(features))

    (model := Subclassed())(FEATURES)
    with pytest.raises(ValueError, match="Call the model on one batch before you restore"):
        saved(model, "checkpoint", tmp_path)(Subclassed())


def trained(optimizer, steps=2):
    model = built(DenseFeatures([fc.embedding_column(IDS, 2), number()]))
    model.compile(optimizer, "mse", run_eagerly=True)
    for _ in range(steps):
        model.train_on_batch(FEATURES, LABELS)
    return model


def scores_after_a_step_of_nothing(model):
    model.optimizer.learning_rate = 0.0
    model.train_on_batch(FEATURES, LABELS)
    model.optimizer.finalize_variable_values(model.trainable_weights)  # As `fit` ends.
    return model(FEATURES)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("route", [*ROUTES, "set_weights", "warm_start"])
@pytest.mark.parametrize("steps", [0, 1])
def test_moving_averages_start_at_the_loaded_weights(route, steps, tmp_path):
    """The saved optimizer has as many variables as the new one, in the same shapes."""
    model = trained(keras.optimizers.Adam(0.1, amsgrad=True))
    other = trained(tfext.optimizers.LazyAdam(0.1, use_ema=True), steps)
    if route == "warm_start":
        tfext.warm_start(other, model)
    else:
        saved(model, route, tmp_path)(other)
    assert_allclose(scores_after_a_step_of_nothing(other), model(FEATURES), atol=1e-5)


@pytest.mark.filterwarnings("ignore:LazyAdam has to visit")
@pytest.mark.parametrize("route", ["weights.h5", "keras", "checkpoint", "warm_start"])
def test_saved_moving_averages_come_along(route, tmp_path):
    model, other = (trained(tfext.optimizers.LazyAdam(0.1, use_ema=True), n) for n in (3, 1))
    with warnings.catch_warnings(action="error", category=UserWarning):
        if route == "warm_start":
            tfext.warm_start(other, model)
        else:
            saved(model, route, tmp_path)(other)
    raw = model(FEATURES)
    assert_allclose(*map(scores_after_a_step_of_nothing, (other, model)), atol=1e-6)
    assert np.abs(model(FEATURES) - raw).max() > 0.1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("route", [*ROUTES, "set_weights", "warm_start"])
def test_a_fresh_ftrl_keeps_what_was_loaded(route, tmp_path):
    def make(optimizer):
        model = keras.Sequential([LinearFeatures([IDS])])
        model(FEATURES)
        model.compile(optimizer, "mse", run_eagerly=True)
        return model

    model, other = make(keras.optimizers.Adam(0.0)), make(tfext.optimizers.Ftrl(0.01))
    model.layers[0].set_table(IDS, [[0], [-2], [3]])
    model.train_on_batch(FEATURES, LABELS)
    if route == "warm_start":
        tfext.warm_start(other, model)
    else:
        saved(model, route, tmp_path)(other)
    other.train_on_batch(FEATURES, LABELS)
    assert_allclose(other(FEATURES), [[-2], [3]], atol=0.05)


@pytest.mark.parametrize("route", [*ROUTES, "warm_start"])
def test_weights_carry_how_the_model_was_fed(route, tmp_path):
    def make():
        return built(DenseFeatures([fc.embedding_column(fc.crossed_column(["a", "x"], 999), 2)]))

    model, other = make(), make()
    as_text = {key: tf.as_string(tf.cast(value, tf.int64)) for key, value in FEATURES.items()}
    model(as_text, training=True)
    if route == "warm_start":
        tfext.warm_start(other, model)
    else:
        saved(model, route, tmp_path)(other)
    numbers = {key: tf.cast(value, tf.int64) for key, value in FEATURES.items()}
    assert_array_equal(other(numbers), model(as_text))
