import importlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tfext import feature_column as fc
from tfext.layers import DenseFeatures, SequenceFeatures

CLICKS = fc.sequence_categorical_column_with_identity("clicks", 3)
PRICES = fc.sequence_numeric_column("prices", default_value=-9)


def ragged(rows, dtype=None):
    return tf.ragged.constant(rows, dtype, ragged_rank=1)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    "features",
    [
        {"clicks": ragged([[0, 2], [], [1]]), "prices": ragged([[5.0, 0], [], [0]])},
        {"clicks": [[0, 2], [], [1]], "prices": ragged([[5.0, 0], [], [0]]).to_sparse()},
        {"clicks": [[0, 2], [-1, -1], [1, -1]], "prices": [[5, 0], [0, 0], [0, 0]]},
        {"clicks": [[0, 2], [-1, -1], [1, -1]], "prices": [[5, 0], [None, None], [0, np.nan]]},
    ],
)
def test_sparse_ragged_and_padded_input_keep_real_zeros(features, fuse):
    layer = SequenceFeatures([fc.embedding_column(CLICKS, 1), PRICES], fuse=fuse)
    layer.set_table("clicks_embedding", [[10], [11], [12]])
    values, lengths = layer(features)
    assert_array_equal(values, [[[10, 5], [12, 0]], [[0, -9], [0, -9]], [[11, 0], [0, -9]]])
    assert_array_equal(lengths, np.array([2, 0, 1]), strict=True)


def test_steps_of_several_numbers():
    layer = SequenceFeatures([fc.sequence_numeric_column("xy", 2)])
    flat, nested = [[1, 2, 0, 0], [5, 6]], [[[1, 2], [0, 0]], [[5, 6]]]
    for feature in (flat, nested):
        values, lengths = layer({"xy": feature})
        assert_array_equal(values, [[[1, 2], [0, 0]], [[5, 6], [0, 0]]])
        assert_array_equal(lengths, [2, 1])


@pytest.mark.parametrize("fuse", [True, False])
def test_a_batch_without_any_step(fuse):
    columns = [fc.embedding_column(CLICKS, 2), fc.indicator_column(CLICKS), PRICES]
    values, lengths = SequenceFeatures(columns, fuse=fuse)({"clicks": [[], []], "prices": [[], []]})
    assert (values.shape, lengths.numpy().tolist()) == ((2, 1, 6), [0, 0])


@pytest.mark.parametrize("fuse", [True, False])
def test_weighted_sequences_and_steps_of_several_ids(fuse):
    weighted = fc.weighted_categorical_column(CLICKS, "dwell")
    columns = [fc.embedding_column(weighted, 1, "sum"), fc.indicator_column(weighted)]
    layer = SequenceFeatures(columns, fuse=fuse)
    layer.set_table(columns[0], [[10], [11], [12]])
    values, lengths = layer({"clicks": [[0, 2], [1]], "dwell": [[2, 0], [-1]]})
    assert_array_equal(values, [[[20, 2, 0, 0], [0] * 4], [[-11, 0, -1, 0], [0] * 4]])
    assert_array_equal(lengths, [2, 1])
    values, _ = layer({"clicks": [[[0, 2], [1]]], "dwell": [[[1, 2], [3]]]})
    assert_array_equal(values, [[[34, 1, 0, 2], [33, 0, 3, 0]]])


def test_columns_of_different_lengths_are_named():
    layer = SequenceFeatures([fc.indicator_column(CLICKS), PRICES])
    message = "Row 1 has 1 steps in column 'clicks_indicator' and 2 in 'prices'"
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        layer({"clicks": [[0, 1], [2]], "prices": ragged([[1.0, 2], [3, 4]])})


@pytest.mark.versions
@pytest.mark.parametrize("reader", ["lstm", "attention"])
def test_padding_is_masked_in_a_functional_model(reader, tmp_path):
    candidate = fc.categorical_column_with_identity("candidate", 3)
    history, item = fc.shared_embeddings([CLICKS, candidate], 4)
    inputs = fc.make_inputs([history, item])
    values, _ = SequenceFeatures([history])(inputs)
    query = DenseFeatures([item], output_mode="stack")(inputs)
    if reader == "lstm":
        read = keras.layers.LSTM(4, bias_initializer="ones")(values)
    else:
        read = keras.layers.MultiHeadAttention(1, 4)(query, values, values)[:, 0]
    model = keras.Model(inputs, keras.layers.Dense(1)(read * query[:, 0]))
    model.compile("sgd", "mse")
    short = {"clicks": tf.constant([[0, 2]]), "candidate": tf.constant([[1]])}
    padded = short | {"clicks": tf.constant([[0, 2, -1, -1]])}
    model.train_on_batch(padded, tf.ones([1, 1]))
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")

    assert sum(tuple(weight.shape) == (3, 4) for weight in loaded.weights) == 1
    assert_allclose(loaded.predict_on_batch(padded), model(short), atol=1e-6)
    assert_allclose(loaded(short | {"clicks": ragged([[0, 2]])}), model(short), atol=1e-6)


def test_plain_columns_are_refused():
    plain = fc.categorical_column_with_identity("a", 2)
    with pytest.raises(ValueError, match="'a_embedding' is not a sequence"):
        SequenceFeatures([fc.embedding_column(plain, 2)])
    with pytest.raises(ValueError, match="takes a SequenceDenseColumn"):
        SequenceFeatures([fc.numeric_column("a")])


HISTORY = [fc.embedding_column(fc.sequence_categorical_column_with_identity("k", 4), 2)]


def recurrent_model(*layers):
    inputs = fc.make_inputs(HISTORY)
    values, _ = SequenceFeatures(HISTORY)(inputs)
    for layer in layers:
        values = layer(values)
    return keras.Model(inputs, values)


@pytest.mark.versions
def test_stacked_recurrent_layers_score_a_row_the_same_beside_a_longer_one():
    model = recurrent_model(
        keras.layers.LSTM(3, return_sequences=True),
        keras.layers.Bidirectional(keras.layers.GRU(2, return_sequences=True)),
        keras.layers.TimeDistributed(keras.layers.Dense(2)),
        keras.layers.LSTM(3, bias_initializer="ones"),
    )
    alone = model({"k": tf.constant([[1]])})
    assert_allclose(model({"k": tf.constant([[1, -1, -1], [2, 3, 0]])})[:1], alone, atol=1e-6)


@pytest.mark.versions
def test_an_empty_history_is_kept_from_cudnn(monkeypatch):
    model = recurrent_model(keras.layers.GRU(2, return_sequences=True), keras.layers.LSTM(2))
    features = {"k": tf.constant([[-1, -1], [2, 3]])}
    expected = model(features)
    backend = importlib.import_module("keras.src.backend.tensorflow.rnn")
    monkeypatch.setattr(backend, "_is_gpu_available", lambda: True)
    assert_allclose(model.predict_on_batch(features), expected, atol=1e-6)
    assert_allclose(model(features), expected, atol=1e-6)

    other = tf.function(lambda x: keras.layers.LSTM.call(model.layers[-1], x, mask=x[..., 0] > 0))
    graph = other.get_concrete_function(tf.ones([1, 1, 2])).graph
    assert "CudnnRNNV3" in {op.type for op in graph.get_operations()}
