"""The layers tell our optimizers when a gradient repeats no row. They must never be wrong."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfext import feature_column as fc
from tfext.layers import DenseFeatures
from tfext.optimizers import Adagrad

SIZE = 50
IDS = [fc.categorical_column_with_identity(key, SIZE) for key in "abc"]


@pytest.mark.parametrize(
    ("shared", "calls", "rows", "sums_again"),
    [(False, 1, 8, False), (True, 1, 8, True), (False, 2, 8, True)],
)
def test_lists_train_as_with_a_dense_gradient(shared, calls, rows, sums_again, kernels_off):
    columns = fc.shared_embeddings(IDS, 2) if shared else [fc.embedding_column(c, 2) for c in IDS]
    layer, rng = DenseFeatures(columns), np.random.default_rng(0)
    layer.build(None)
    features = {
        key: tf.constant(rng.integers(-1, 5 * rows, (rows, width)))
        for key, width in zip("abc", [5, 5, 1], strict=True)
    }
    [table] = layer.weights
    optimizer, reference = Adagrad(0.5), keras.optimizers.Adagrad(0.5)
    expected = keras.Variable(table.numpy())

    @tf.function(autograph=False)
    def step(features):
        with tf.GradientTape() as tape:
            loss = sum(tf.reduce_sum(tf.sin(layer(features))) for _ in range(calls))
        gradient = tape.gradient(loss, table)
        reference.apply([tf.convert_to_tensor(gradient)], [expected])
        optimizer.apply([gradient], [table])

    step(features)
    assert_allclose(table, expected, atol=1e-6)
    ops = step.get_concrete_function(features).graph.get_operations()
    assert any(op.type == "Unique" and "adagrad" in op.name for op in ops) == sums_again
