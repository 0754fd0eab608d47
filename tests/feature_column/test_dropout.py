"""In training, a share of a vocabulary's values count as unknown."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

listed = fc.categorical_column_with_vocabulary_list
ITEM = listed("item", ["a", "b"], num_oov_buckets=1, dropout=0.25)
ROWS = {"item": tf.constant(["a", ""] * 2000)}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("word", ["a", 7])
@pytest.mark.parametrize("options", [{"num_oov_buckets": 5}, {"default_value": 1}])
def test_a_share_gets_the_id_that_it_would_have_if_unknown(options, word, fuse):
    keras.utils.set_random_seed(0)
    features, other = {"item": [word, None] * 2000}, word * 2
    ids = listed("item", [word, other], dropout=0.25, **options)
    one_hot = fc.embedding_column(ids, ids.num_buckets, initializer=keras.initializers.Identity())
    layer = DenseFeatures([fc.indicator_column(ids), one_hot], fuse=fuse)
    lacking = DenseFeatures([fc.indicator_column(listed("item", [word * 3, other], **options))])
    unknown, known = lacking(features)[0], np.eye(ids.num_buckets)[0]
    embedded, counted = np.split(layer(features, training=True).numpy(), 2, 1)
    assert_array_equal(embedded, counted)
    assert not counted[1::2].any()
    assert_allclose(counted[::2].mean(0), 0.75 * known + 0.25 * unknown, atol=0.04)
    for training in None, False:
        assert_array_equal(layer(features, training=training)[::2, 0], 1)


def test_sequences_keep_their_lengths():
    keras.utils.set_random_seed(0)
    ids = fc.sequence_categorical_column_with_vocabulary_list(
        fc.tokens("text"), ["a"], num_oov_buckets=1, dropout=0.5
    )
    layer = SequenceFeatures([fc.indicator_column(ids)])
    values, lengths = layer({"text": ["A a " * 500, "a"]}, training=True)
    assert_array_equal(lengths, [1000, 1])
    assert_allclose(np.mean(values[0], 0), 0.5, atol=0.06)


def fitted(seed, ids=ITEM):
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([LinearFeatures([ids])])
    model.compile("sgd", "mse")
    model.fit(tf.data.Dataset.from_tensors((ROWS, tf.ones(4000))).repeat(3), verbose=0)
    return model


@pytest.mark.versions
def test_fit_trains_the_unknown_row_repeatably_and_serving_drops_nothing(tmp_path):
    models = [
        fitted(0),
        fitted(0),
        fitted(1, ITEM),
        fitted(0, listed("item", ["a", "b"], None, -1, 1)),
    ]
    first, again, other, without = (model.layers[0].get_table("item") for model in models)
    assert_array_equal(first, again)
    assert 0 < first[2] != other[2] and without[2] == 0
    model = models[0]
    model.save(tmp_path / "m.keras")
    assert keras.models.load_model(tmp_path / "m.keras").layers[0].feature_columns == [ITEM]
    model.save_weights(tmp_path / "m.weights.h5")
    models[3].load_weights(tmp_path / "m.weights.h5")  # The rows mean the same.
    tfext.export_saved_model(model, tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    found = served.signatures["serving_default"](item=ROWS["item"][:, None])["output_0"]
    assert_allclose(found, models[3](ROWS))


def test_the_first_stage_of_a_split_must_be_told():
    keras.utils.set_random_seed(0)
    layer = LinearFeatures([ITEM])
    layer.set_table(ITEM, [[0], [0], [1]])
    to_ids, to_vectors = layer.split()
    with pytest.raises(ValueError, match="'item'.*training=True"):
        to_ids(ROWS)
    assert not np.any(to_vectors(to_ids(ROWS, training=False)))
    twice = tf.data.Dataset.from_tensors(ROWS).repeat(2).map(lambda x: to_ids(x, training=True))
    first, second = (to_vectors(ids).numpy() for ids in twice)
    assert_allclose(first[::2].mean(), 0.25, atol=0.04)
    assert (first != second).any()


def test_adapt_keeps_it_and_profile_ignores_it():
    ids = fc.adapt(listed("item", fc.Vocabulary(), num_oov_buckets=1, dropout=0.5), ROWS)
    assert ids.dropout == 0.5 and tfext.data.profile(ROWS, [ids])["item"].oov_rate == 0


def test_refusals():
    for default in -1, 1:
        with pytest.raises(ValueError, match="'item'.*num_oov_buckets=1"):
            listed("item", ["a"], default_value=default, dropout=0.1)
    for share in -0.1, 1, float("nan"), "0.1", None:
        with pytest.raises(ValueError, match=r"'item': dropout must be in \[0, 1\)"):
            listed("item", ["a"], num_oov_buckets=1, dropout=share)
