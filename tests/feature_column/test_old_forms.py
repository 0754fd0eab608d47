"""Every form of an argument or a feature that worked with the old columns gives the same here."""

import re

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tf_keras
from numpy.testing import assert_allclose

import tfext
from tests.conftest import ROOT
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

v1 = tf.compat.v1
pytestmark = pytest.mark.filterwarnings("ignore:In Keras")
ONES = tf.ones_initializer()


def words(fc, listed=("a", "b"), **options):
    return fc.categorical_column_with_vocabulary_list("k", listed, **options)


def ids(fc, size=3):
    return fc.categorical_column_with_identity("k", size)


def counted(make):
    return lambda fc: fc.indicator_column(make(fc))


def embedded(initializer):
    return lambda fc: fc.embedding_column(ids(fc), 2, initializer=initializer)


def numeric(**options):
    return lambda fc: fc.numeric_column("k", **options)


CROSS = counted(lambda fc: fc.crossed_column(["k", "town"], 11))
HASHED = counted(lambda fc: fc.categorical_column_with_hash_bucket("k", np.int64(5), tf.int32))
WORDS = [["b", "a", "x"], ["", "b", ""]]
CASES = [
    *((CROSS, k) for k in ([1.0, 2.7], [True, False], np.float64([1, -3]), np.uint8([1, 255]))),
    (CROSS, tf.SparseTensor([[1, 0]], [2.5], [2, 1])),
    (counted(lambda fc: fc.crossed_column(("k", "town"), 11, hash_key=0)), ["a", "b"]),
    *((HASHED, np.array([[1, 7], [3, 0]], kind)) for kind in ("i1", "u1", "i2", "i4", "i8")),
    *((counted(ids), k) for k in ((0, 2), range(2), pd.Series([0, 2]), tf.Variable([0, 2]))),
    (counted(ids), [tf.constant(0), tf.constant(2)]),
    (counted(ids), [[tf.constant(0), 1], [1, 1]]),
    (counted(ids), [np.array([0, 1]), np.array([2, -1])]),
    (counted(ids), v1.SparseTensorValue(np.array([[1, 1]]), np.array([2]), np.array([2, 2]))),
    (counted(ids), tf.SparseTensor([[1]], [2], [2])),
    (counted(ids), [[[0, 1]], [[2, 2]]]),
    *((counted(words), k) for k in (np.array(WORDS), np.array(WORDS, "S"), np.array(WORDS, "O"))),
    *(
        (counted(lambda fc, listed=listed: words(fc, listed, num_oov_buckets=np.int32(2))), WORDS)
        for listed in (np.array(["a", "b"]), pd.Index(["a", "b"]), [b"a", b"b"], {"a": 0}.keys())
    ),
    (counted(lambda fc: words(fc, range(1, 4), dtype=tf.int32, num_oov_buckets=2)), [1, 9]),
    (counted(lambda fc: words(fc, np.int32([4, 2]), default_value=0)), [2, 9]),
    (counted(lambda fc: fc.weighted_categorical_column(ids(fc), "n", tf.int32)), [0, 2]),
    *(
        (embedded(initializer), [0, 2])
        for initializer in (
            tf.ones_initializer,
            v1.ones_initializer,
            v1.constant_initializer([1, 2, 3, 4, 5, 6]),
            tf_keras.initializers.Ones,
            tf_keras.initializers.Identity(),
            keras.initializers.Ones,
            lambda shape, dtype: np.full(shape, 2.0),
            lambda shape, dtype, partition_info=None: tf.ones(shape, dtype),
        )
    ),
    *((numeric(), k) for k in ([True, False], [1, 2], np.float64([[1], [2]]), np.uint8([1, 2]))),
    (numeric(normalizer_fn=tf.strings.to_number), ["1.5", "2"]),
    (numeric(normalizer_fn=lambda x: tf.reduce_sum(x, 1)), [[1.0, 2], [3, 4]]),
    (
        numeric(shape=2, normalizer_fn=lambda x: tf.concat([x, -x], 1), default_value=[1, 2]),
        [1.0, 2],
    ),
    *((numeric(shape=shape), [1.0, 2.0]) for shape in ((), [], 1, [1, 1])),
    (numeric(shape=(2, 2)), np.arange(8.0).reshape(2, 4)),
    (numeric(shape=4, dtype=tf.int32, default_value=True), np.arange(8).reshape(2, 2, 2)),
    *(
        (
            lambda fc, shape=shape: fc.bucketized_column(
                numeric(shape=shape)(fc), (np.float32(1), 2)
            ),
            [1, 3],
        )
        for shape in ((), 1)
    ),
]


@pytest.mark.parametrize(("recipe", "feature"), CASES, ids=map(str, range(len(CASES))))
def test_dense_features(recipe, feature):
    features = {"k": feature, "town": ["Oslo", "Lima"], "n": np.int32([2, 3])}
    old = recipe(tf.feature_column)
    old.create_state(state := tf_keras.layers.DenseFeatures([old])._state_manager)
    cache = tf.__internal__.feature_column.FeatureTransformationCache(features)
    expected = tf.reshape(old.get_dense_tensor(cache, state), [2, -1])
    for column, fuse in (recipe(fc), True), (old, False):
        assert_allclose(DenseFeatures([column], fuse=fuse)(features), expected)


@pytest.mark.parametrize(("shape", "size"), [((1, 2, 2), 1), ((1, 2, 4), 2), ((1, 1, 2, 2), 4)])
def test_sequence_numbers_are_laid_end_to_end(shape, size):
    paid = {
        "paid": tf.sparse.from_dense(np.arange(1.0, np.prod(shape) + 1, dtype="f").reshape(shape))
    }
    old = tf_keras.experimental.SequenceFeatures(
        [tf.feature_column.sequence_numeric_column("paid", size)]
    )
    new = SequenceFeatures([fc.sequence_numeric_column("paid", size)])
    for ours, theirs in zip(new(paid), old(paid), strict=True):
        assert_allclose(ours, theirs)


@pytest.mark.parametrize("fuse", [True, False])
def test_a_linear_layer_sums_over_a_sequence_as_linear_model_did(fuse):
    layer = LinearFeatures([fc.sequence_categorical_column_with_identity("k", 3)], fuse=fuse)
    layer.set_table("k", [[1], [10], [100]])
    assert_allclose(layer({"k": [[0, 2, 2], [1]]}), [[201], [10]])


def test_the_protocol_needs_no_state_manager_for_ids():
    found = []
    for module in fc, tf.feature_column:
        cache = tf.__internal__.feature_column.FeatureTransformationCache(
            {"k": WORDS, "t": ["x", "y"]}
        )
        for column in words(module), module.crossed_column([words(module), "t"], 9):
            found.append(
                tf.sparse.to_dense(column.get_sparse_tensors(cache, None).id_tensor)
                .numpy()
                .tolist()
            )
    assert found[:2] == found[2:]


@pytest.mark.parametrize("form", [str, tf.constant, tf.saved_model.Asset])
def test_a_vocabulary_file_in_latin_1_matches_latin_1(form, tmp_path):
    (tmp_path / "towns").write_bytes("Oslo\nTromsø\n".encode("latin-1"))
    towns = {"k": tf.constant(["Tromsø".encode("latin-1"), "Tromsø".encode(), b"Oslo"])}
    path = str(tmp_path / "towns")  # The old layer takes a tensor for it only in a TF1 graph.
    old = tf.feature_column.categorical_column_with_vocabulary_file("k", path, 2)
    with pytest.warns(UserWarning, match="not UTF-8, so its words match only"):
        new = fc.categorical_column_with_vocabulary_file("k", form(path), 2)
    expected = tf_keras.layers.DenseFeatures([tf.feature_column.indicator_column(old)])(towns)
    assert_allclose(expected, [[0, 1], [0, 0], [1, 0]])
    assert_allclose(DenseFeatures([fc.indicator_column(new)])(towns), expected)


def test_the_old_layers_other_arguments():
    layer, by_column = DenseFeatures([fc.numeric_column("k")], partitioner=None), {}
    assert layer({"k": [2.0]}, by_column, True) == by_column[fc.numeric_column("k")] == 2
    with pytest.raises(ValueError, match="Leave `partitioner` out"):
        DenseFeatures([fc.numeric_column("k")], partitioner=v1.fixed_size_partitioner(2))
    with pytest.raises(ValueError, match="dtype is 5. Pass the arguments by name"):
        fc.categorical_column_with_vocabulary_file("k", "words.txt", 10, 5)


def test_each_edit_for_keras_3_is_needed_and_works(tmp_path, monkeypatch):
    section = (ROOT / "docs/migration.md").read_text("utf-8").partition("## Edits for Keras 3")[2]
    edits = re.findall(r"^\| `(.*)` \| `(.*)` \|$", section.partition("\n## ")[0], re.MULTILINE)
    assert len(edits) > 15

    def names(library, layer):
        columns = [tf.feature_column.indicator_column(words(tf.feature_column))]
        inputs = {"k": library.Input((1,), dtype="string", name="k")}
        x = library.layers.Dense(1)(layer(columns)(inputs))
        model, batch = library.Model(inputs, x), {"k": tf.constant([["a"]])}
        serve = tf.function(lambda k: model({"k": k}), [tf.TensorSpec([None, 1], tf.string)])
        data = {
            "dataset": tf.data.Dataset.from_tensors(batch),
            "frame": pd.DataFrame({"k": ["a"]}, dtype="O"),
        }
        return (
            {"keras": library, "tf": tf, "tfext": tfext, "columns": columns}
            | data
            | {"x": x, "model": model, "serve": serve}
        )

    old, new = names(tf_keras, tf_keras.layers.DenseFeatures), names(keras, DenseFeatures)
    for folder in "old", "new":
        (tmp_path / folder).mkdir()
    for before, after in edits:
        monkeypatch.chdir(tmp_path / "old")
        eval(before, old)
        monkeypatch.chdir(tmp_path / "new")
        with pytest.raises((ValueError, TypeError, AttributeError, ImportError)):
            eval(before, new)
            print("Keras 3 takes", before)
        eval(after, new)
