"""A second `predict` reuses the first one's trace while that gives the model's numbers."""

import copy
import gc
import pickle
import weakref

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc

ROWS = pa.table({"x": [1.0, 2.0], "w": ["a", "b"], "y": [0.0, 1.0]})
X = fc.numeric_column("x")
WORD = fc.categorical_column_with_hash_bucket("w", 9)


def scores(model, rows=ROWS):
    return tfext.predict(model, rows)["score"].to_pylist()


def called(model, rows=ROWS):
    """What the model gives with no trace."""
    columns = [c for layer in tfext.layers.feature_layers(model) for c in layer.feature_columns]
    return pytest.approx(np.ravel(model(next(iter(tfext.data.read(rows, columns))))).tolist())


class Counting(keras.Model):
    def __init__(self, column=X):
        super().__init__()
        self.linear, self.factor, self.options = tfext.layers.LinearFeatures([column]), 1, {"b": 0}
        self.linear.build(None)
        self.built, self.traces = True, set()

    def call(self, features):
        if tf.inside_function():
            self.traces.add(len(self.traces))
        return self.linear(features) * self.factor + self.options["b"]


@pytest.mark.versions
def test_new_weights_need_no_trace_and_any_other_change_is_followed(tmp_path):
    model = Counting()
    assert scores(model) == [0, 0]
    model.linear.set_table("x", [[2]])
    model.save_weights(tmp_path / "two.weights.h5")
    assert scores(model) == [2, 4]
    model.set_weights([3 * np.ones_like(each) for each in model.get_weights()])
    assert scores(model, {"x": [3], "other": ["a"]}) == [12]
    model.load_weights(tmp_path / "two.weights.h5")
    assert (scores(model), len(model.traces)) == ([2, 4], 1)

    model.compile("sgd", "mse")
    assert (scores(model), scores(model), len(model.traces)) == ([2, 4], [2, 4], 2)
    model.factor = 10
    assert scores(model) == [20, 40]
    model.options["b"] = 1
    assert scores(model) == [21, 41]
    model.predict_step = lambda data: -model(data)
    assert scores(model) == [-21, -41]
    del model.predict_step
    model.run_eagerly, traces = True, len(model.traces)
    assert (scores(model), len(model.traces)) == ([21, 41], traces)


def test_a_new_layer_or_activation_is_followed():
    model = keras.Sequential([tfext.layers.DenseFeatures([X]), last := keras.layers.Dense(1)])
    assert called(model) == scores(model)
    last.activation = keras.activations.sigmoid
    assert scores(model) == called(model)
    model.add(keras.layers.Rescaling(3))
    assert called(model) == scores(model)


def test_each_form_of_a_source_has_its_own_trace():
    model = Counting(WORD)
    model.linear.set_table("w", np.arange(9.0)[:, None])
    lists = pa.table({"w": [["a", "b"], []]})
    for rows in ROWS, lists, ROWS, lists:
        assert scores(model, rows) == called(model, rows)
    assert len(model.traces) == 2


def test_a_vocabulary_that_grows_and_a_cross_that_learns_its_form_are_followed():
    """Training on integers makes the cross hash those, where `read` gives it text."""
    grown = fc.categorical_column_with_dynamic_vocabulary("w", 8)
    layer = tfext.layers.LinearFeatures([grown, fc.crossed_column(["n", "m"], 50)])
    model, rows = keras.Sequential([layer]), pa.table({"w": ["a", "b"], "n": [1, 2], "m": [3, 4]})
    called(model, rows)
    assert scores(model, rows) == [0, 0]
    fed = {key: tf.constant(rows[key].to_pylist())[:, None] for key in rows.column_names}
    model(fed, training=True)
    for name, table in layer.get_tables().items():
        layer.set_table(name, np.random.default_rng(0).normal(size=table.shape))
    assert scores(model, rows) == pytest.approx(np.ravel(model(fed)).tolist())
    later = rows.set_column(0, "w", [["c", "d"]])
    unknown = scores(model, later)
    model(fed | {"w": tf.constant([["c"], ["d"]])}, training=True)
    layer.set_table("w", np.arange(len(layer.get_table("w")), dtype=float)[:, None])
    assert unknown != scores(model, later) == called(model, later)


def test_a_model_that_has_scored_is_warm_started_copied_and_saved(tmp_path):
    model, earlier = (tfext.models.linear([X], task="regression") for _ in range(2))
    earlier.wide.set_table("x", [[2]])
    assert scores(model) == [0, 0]
    tfext.warm_start(model, earlier)
    assert scores(model) == [2, 4]
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    tf.train.Checkpoint(model=model).write(tmp_path / "checkpoint")
    model.wide.set_table("x", [[3]])
    assert [scores(each) for each in (model, *copies)] == [[3, 6], [2, 4], [2, 4]]


@pytest.mark.versions
def test_a_trace_keeps_neither_its_model_nor_a_replaced_optimizer_alive():
    class CallingPython(Counting):
        def call(self, features):
            factor = tf.numpy_function(lambda: np.float32(self.factor), [], tf.float32)
            return super().call(features) * tf.ensure_shape(factor, [])

    # Before TensorFlow 2.22, any trace with a Python function in it is never freed.
    model = (
        CallingPython() if tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 22) else Counting()
    )
    model.compile(keras.optimizers.SGD(), "mse")
    scores(model)
    held = weakref.ref(model.optimizer), weakref.ref(model)
    model.compile("adam", "mse")
    gc.collect()
    assert held[0]() is None
    del model
    gc.collect()
    assert held[1]() is None
