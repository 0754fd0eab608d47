import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfext import feature_column as fc
from tfext.layers import LinearFeatures
from tfext.optimizers import Ftrl


@pytest.mark.parametrize("wrap", [lambda column: column, fc.indicator_column])
def test_a_huge_cross_costs_only_its_weights(wrap):
    layer = LinearFeatures([wrap(fc.crossed_column(["a", "b"], 10_000_000))])
    words = tf.as_string(tf.range(20_000))  # One-hot, this batch would take 800 GB.
    with tf.GradientTape() as tape:
        output = layer({"a": words, "b": words})
    assert layer.count_params() == 10_000_001
    assert tape.gradient(output, layer.weights[0]).values.shape[0] <= 20_000


def test_it_learns_a_linear_rule():
    rng = np.random.default_rng(0)
    features = {"id": rng.integers(0, 3, (64, 1)), "x": rng.normal(size=(64, 1))}
    label = np.array([1.0, -2, 0.5])[features["id"]] + 3 * features["x"]
    layer = LinearFeatures([fc.categorical_column_with_identity("id", 3), fc.numeric_column("x")])
    model = keras.Sequential([layer])
    model.compile(Ftrl(1.0), "mse")
    model.fit(tf.data.Dataset.from_tensors((features, label)).repeat(200), verbose=0)
    assert_allclose(layer.get_table("x"), [[3]], atol=0.01)
    assert_allclose(layer.get_table("id") + layer.bias.numpy(), [[1], [-2], [0.5]], atol=0.01)


def test_bad_arguments():
    with pytest.raises(ValueError, match="sparse_combiner must be one of .* 'max'"):
        LinearFeatures([fc.numeric_column("x")], sparse_combiner="max")
    with pytest.raises(ValueError, match="units must be a whole number of at least 1"):
        LinearFeatures([fc.numeric_column("x")], units=0)
