"""Columns whose state is not simply a table of their own."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from tests.estimator.small import variables
from tfext import estimator
from tfext import feature_column as fc

pytestmark = pytest.mark.slow


@dataclasses.dataclass(frozen=True)
class Scaled(fc.DenseColumn):
    key: str
    evict: bool = False  # A dynamic vocabulary has a field of this name too.
    name = property(lambda self: f"{self.key}_scaled")
    parse_example_spec = property(lambda self: {self.key: tf.io.FixedLenFeature([1], tf.float32)})
    variable_shape = tf.TensorShape([1])

    def create_state(self, state_manager):
        state_manager.create_variable(self, "scale", (1,), initializer=tf.ones)

    def transform_feature(self, cache, state_manager):
        return cache.get(self.key, state_manager) * state_manager.get_variable(self, "scale")


def input_fn():
    """Constants, sparse ones among them, as the first wide and deep programs gave."""
    seen = tf.SparseTensor([[0, 0], [0, 1], [1, 0]], ["a", "b", "c"], [2, 2])
    return {"seen": seen, "next": tf.constant(["c", "a"]), "x": [[1.0], [2.0]]}, [1.0, -1.0]


def in_a_graph(share):
    def shared(*args, **kwargs):
        with tf.Graph().as_default():
            return share(*args, **kwargs)

    return shared


@pytest.mark.parametrize(
    "share",
    [
        fc.shared_embeddings,
        in_a_graph(tf.feature_column.shared_embeddings),
        in_a_graph(tf.compat.v1.feature_column.shared_embedding_columns),
    ],
    ids=["ours", "TensorFlow 2's", "TensorFlow 1's"],
)
def test_each_estimator_trains_and_exports_its_own_shared_table(share, tmp_path):
    ids = [
        tf.feature_column.categorical_column_with_hash_bucket(key, 5) for key in ["seen", "next"]
    ]
    shared = share(ids, 2, initializer=lambda shape, dtype=None, **unused: tf.fill(shape, 0.5))

    def train(name):
        config = estimator.RunConfig(tmp_path / name, tf_random_seed=1)
        return estimator.DNNLinearCombinedRegressor(
            None, shared, "SGD", [*shared, Scaled("x")], "SGD", [3], None, config=config
        ).train(input_fn, steps=3)

    model = train("first")
    first, second = variables(model), variables(train("second"))
    np.testing.assert_equal(first, second)
    [table] = [value for value in first.values() if value.shape == (5, 2)]
    assert 0 < np.abs(table - 0.5).max() < 0.1
    assert first["dnn/input_from_feature_columns/input_layer/x_scaled/scale"] != 1

    row = {"seen": tf.constant([["a", "b"]]), "next": tf.constant(["c"]), "x": tf.ones([1, 1])}
    receiver_fn = estimator.export.build_raw_serving_input_receiver_fn(row)
    served = tf.saved_model.load(model.export_saved_model(tmp_path / "served", receiver_fn))
    expected = next(model.predict(input_fn))["predictions"]
    np.testing.assert_allclose(
        served.signatures["predict"](**row)["predictions"][0], expected, 1e-5
    )


@pytest.mark.filterwarnings("error:.* is a Keras 3 layer")
def test_an_old_program_is_not_warned_of_the_estimators_own_layers(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")  # As the launcher does.
    columns = [fc.numeric_column("x")]
    model = estimator.DNNLinearCombinedRegressor(
        tmp_path, columns, dnn_feature_columns=columns, dnn_hidden_units=[1]
    )
    model.train(lambda: tf.data.Dataset.from_tensors(({"x": [1.0]}, [1.0])))
    assert model.get_variable_value("global_step") == 1
