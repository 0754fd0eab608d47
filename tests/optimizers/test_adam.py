"""`Adam` updates a large table in place, and gives what Keras's does."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfext import feature_column as fc
from tfext.layers import DenseFeatures
from tfext.optimizers import Adam
from tfext.optimizers._adam import WEIGHTS_WORTH_COMPILING

BUCKETS = WEIGHTS_WORTH_COMPILING // 8


def large_layer():
    columns = [fc.categorical_column_with_identity(key, BUCKETS) for key in "ab"]
    layer = DenseFeatures([fc.embedding_column(column, 4) for column in columns])
    layer.build()
    return layer


def is_compiled(step):
    library = step.graph.as_graph_def().library
    return any(function.attr["_XlaMustCompile"].b for function in library.function)


@pytest.mark.versions
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beta_1": 0.0, "beta_2": 0.9, "epsilon": 0.01, "weight_decay": 0.3},
        {"amsgrad": True, "beta_2": 0.5, "clipnorm": 1.0},
    ],
)
def test_equals_keras_adam_on_a_variable_of_keras(options):
    start = np.random.default_rng(1).normal(size=(2 * BUCKETS, 4)).astype("float32")
    table, plain = keras.Variable(start), keras.Variable(start)
    signature = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, 4])

    def trace(kind, variable):
        optimizer = kind(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5), **options)
        optimizer.build([variable])

        def step(ids, rows):
            gradient = tf.IndexedSlices(rows, ids, tf.constant([2 * BUCKETS, 4]))
            optimizer.apply([gradient], [variable])

        return optimizer, tf.function(step).get_concrete_function(*signature)

    (ours, our_step), (theirs, keras_step) = trace(Adam, table), trace(keras.optimizers.Adam, plain)
    assert (is_compiled(our_step), is_compiled(keras_step)) == (True, False)
    rng = np.random.default_rng(0)
    for count in 60, 0, 7, 60:
        ids = tf.constant(rng.integers(30, size=count), tf.int32)
        rows = tf.constant(rng.normal(size=(count, 4)), tf.float32)
        our_step(ids, rows)
        keras_step(ids, rows)
    for got, expected in zip([table, *ours.variables], [plain, *theirs.variables], strict=True):
        np.testing.assert_allclose(got.numpy(), expected.numpy(), rtol=1e-5, atol=1e-6)


@pytest.mark.versions
@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_only_the_optimizer_of_a_feature_model_updates_in_place(name):
    def in_place(first, batch):
        model = keras.Sequential([first])
        model(batch)
        model.compile(name, "mse")
        model.optimizer.build(model.trainable_variables)
        step = tf.function(lambda: model.train_step((batch, tf.zeros([1, 1]))), autograph=False)
        return is_compiled(step.get_concrete_function())

    ids = tf.constant([1])
    assert in_place(large_layer(), {"a": ids, "b": ids})
    assert not in_place(keras.layers.Embedding(2 * BUCKETS, 4), ids)


def test_fit_learns_and_a_bad_batch_changes_no_moment():
    ids = np.arange(64)[:, None] % 8
    model = keras.Sequential([large_layer(), keras.layers.Dense(1)])
    model.compile(Adam(0.05), "mse")
    features, labels = {"a": ids, "b": ids}, ids % 2
    assert model.fit(features, labels, epochs=30, verbose=0).history["loss"][-1] < 0.01

    moments = [each for each in model.optimizer.variables if each.shape[:1] == (2 * BUCKETS,)]
    before = [moment.numpy() for moment in moments]
    with pytest.raises(tf.errors.InvalidArgumentError, match="is outside"):
        model.fit(features | {"a": ids + BUCKETS}, labels, verbose=0)
    assert len(moments) == 2
    for moment, expected in zip(moments, before, strict=True):
        np.testing.assert_array_equal(moment.numpy(), expected)
