"""Batches without rows, which a replica gets when the last batch is smaller than their number."""

import pytest
import tensorflow as tf

from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures


def every_kind_of_layer(fuse=True):
    words, number = fc.categorical_column_with_hash_bucket("text", 5), fc.numeric_column("x")
    listed = fc.categorical_column_with_vocabulary_list("text", ["a"], num_oov_buckets=1, name="v")
    hour = fc.time_part("id", "hour", dtype=tf.int64)
    categorical = [
        words,
        listed,
        fc.crossed_column(["text", "id"], 7),
        fc.crossed_column([listed, fc.bucketized_column(number, [1])], 7),
        fc.categorical_column_with_identity("id", 9),
        fc.categorical_column_with_identity(hour, 24),
        fc.categorical_column_with_hash_bucket(fc.tokens("text"), 5),
        fc.categorical_column_with_dynamic_vocabulary("text", 4, name="growing"),
        fc.weighted_categorical_column(words, "x"),
    ]
    dense = [number, fc.indicator_column(words), *(fc.embedding_column(c, 2) for c in categorical)]
    steps = fc.sequence_categorical_column_with_hash_bucket("text", 5)
    sequences = [
        fc.embedding_column(steps, 2),
        fc.indicator_column(steps),
        fc.sequence_numeric_column("x"),
    ]
    return [
        DenseFeatures(dense, fuse=fuse),
        LinearFeatures([number, *categorical], fuse=fuse),
        SequenceFeatures(sequences, fuse=fuse),
    ]


@pytest.mark.parametrize("fuse", [True, False])
def test_every_kind_of_column_takes_a_batch_without_rows(fuse):
    dtypes = {"text": tf.string, "id": tf.int64, "x": tf.float32}
    for layer in every_kind_of_layer(fuse):
        for width, is_sparse in (1, False), (0, False), (0, True):
            features = {key: tf.zeros([0, width], dtype) for key, dtype in dtypes.items()}
            if is_sparse:
                features = {key: tf.sparse.from_dense(value) for key, value in features.items()}
            with tf.GradientTape() as tape:
                output = tf.nest.flatten(layer(features, training=True))[0]
            assert output.shape[0] == 0
            assert any(g is not None for g in tape.gradient(output, layer.trainable_weights))


@pytest.mark.versions
@pytest.mark.slow
def test_a_last_batch_of_one_row_trains_on_two_replicas_as_on_one(run_python):
    script = """
import keras, numpy as np, tensorflow as tf, tfext
from tfext import feature_column as fc

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
columns = [fc.crossed_column(["os", "city"], 7)]
rows = {"os": [1, 2, 3, 4, 5], "city": list("abcab"), "y": [1.0, 2, 3, 4, 5]}
data = tfext.data.read(rows, columns, label="y", batch_size=4)
scores = []
for strategy in tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]):
    with strategy.scope():
        model = keras.Sequential([tfext.layers.LinearFeatures(columns)])
        model.compile("sgd", keras.losses.MeanSquaredError(reduction="sum"))
    model.fit(data, verbose=0)
    scores.append(model.predict(data, verbose=0))
np.testing.assert_allclose(*scores, rtol=1e-5)
print(len(scores[1]), bool(scores[1].all()))
"""
    assert run_python(script) == "5 True\n"
