import dataclasses
import inspect
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from numpy.testing import assert_allclose, assert_array_equal

from tests.random_columns import Scenario
from tfext import feature_column as fc
from tfext.layers import DenseFeatures

TENSORFLOWS_FUNCTIONS = [name for name in dir(tf.feature_column) if not name.startswith("_")]
IDS = fc.categorical_column_with_identity("k", 3)


def ids_of(column, features):
    cache = fc.FeatureTransformationCache(features)
    return column.get_sparse_tensors(cache, fc.StateManager()).id_tensor.values.numpy().tolist()


@pytest.mark.versions
@pytest.mark.parametrize("name", TENSORFLOWS_FUNCTIONS)
def test_arguments_and_defaults_are_tensorflows(name):
    def arguments(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind != p.KEYWORD_ONLY]

    assert arguments(fc) == arguments(tf.feature_column)


@pytest.mark.parametrize("seed", range(10))
def test_columns_are_values_that_survive_their_config(seed):
    scenario = Scenario(seed, "padded")
    for recipe in [scenario.dense(), scenario.categorical(), scenario.sequence()]:
        column = recipe(fc)
        assert column == recipe(fc) == type(column).from_config(column.get_config())
        assert len({column, recipe(fc)}) == 1
        with pytest.raises(dataclasses.FrozenInstanceError):
            column.key = "other"


def test_a_config_is_json_even_for_bytes_that_are_not_text():
    column = fc.categorical_column_with_vocabulary_list("k", [b"\xff", "é".encode(), b"a"])
    restored = type(column).from_config(json.loads(json.dumps(column.get_config())))
    assert ids_of(restored, {"k": tf.constant([b"a", b"\xff", "é".encode()])}) == [2, 0, 1]


def test_a_repr_stays_short():
    column = fc.embedding_column(fc.categorical_column_with_vocabulary_list("k", range(9999)), 8)
    assert "key='k', vocabulary_list=(0, 1, 2, 3, 4, 5, ...)" in repr(column)
    assert repr(column).endswith("dimension=8)")


@pytest.mark.parametrize(
    "options", [{}, {"vocabulary_size": 2}, {"num_oov_buckets": 3}, {"default_value": 1}]
)
@pytest.mark.parametrize("kind", ["text", "integers", "records"])
def test_vocabulary_files_give_the_old_ids(kind, options, tmp_path):
    path = str(tmp_path / ("v.tfrecord.gz" if kind == "records" else "v.txt"))
    words = [7, -3, 2**40] if kind == "integers" else ["a b", " é", "c\td"]
    if kind == "records":
        with tf.io.TFRecordWriter(path, "GZIP") as writer:
            for word in words:
                writer.write(word.encode())
    else:
        with open(path, "w", encoding="utf-8") as file:
            file.write("".join(f"{word}\n" for word in words))
    dtype = tf.int64 if kind == "integers" else tf.string
    features = {"k": tf.constant([*words[::-1], words[0] * 2, words[1] * 2], dtype)}
    old = tf.feature_column.categorical_column_with_vocabulary_file(
        "k", path, dtype=dtype, **options
    )
    new = fc.categorical_column_with_vocabulary_file("k", path, dtype=dtype, **options)
    assert ids_of(new, features) == ids_of(old, features)
    converted = DenseFeatures([tf.feature_column.indicator_column(old)])
    assert_array_equal(converted(features), DenseFeatures([fc.indicator_column(new)])(features))


@pytest.mark.parametrize("saved", [b"\xef\xbb\xbfa\r\nb\r\n", b"a\n\nb", b"\na\rb\r\r"])
def test_a_vocabulary_file_as_editors_save_it(saved, tmp_path):
    (tmp_path / "v").write_bytes(saved)
    column = fc.categorical_column_with_vocabulary_file("k", tmp_path / "v")
    assert column.vocabulary_list == ("a", "b")


@pytest.mark.parametrize(
    ("saved", "options", "message"),
    [
        (None, {}, "does not exist"),
        (b"", {}, "must list some values"),
        (b"a\nb\na\n", {}, "has a duplicate, 'a'"),
        ("a\n".encode("utf-16"), {}, "Save it as UTF-8 text"),
        (b"1\nx\n", {"dtype": tf.int64}, "'x'.*one integer per entry"),
        (b"a\n", {"vocabulary_size": 2}, "vocabulary_size is 2, but .* has 1"),
        (b"a\n", {"file_format": "tfrecord_gzip"}, "Save it as gzip TFRecord"),
    ],
)
def test_bad_vocabulary_files(saved, options, message, tmp_path):
    if saved is not None:
        (tmp_path / "words").write_bytes(saved)
    with pytest.raises(ValueError, match=f"(?s)Column 'k'(?=.*words).*{message}"):
        fc.categorical_column_with_vocabulary_file("k", tmp_path / "words", **options)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: fc.numeric_column(("k",)), ValueError, "a string"),
        (lambda: fc.numeric_column("k", shape=[0]), ValueError, "at least 1, but got 0"),
        (lambda: fc.numeric_column("k", shape=[1.5]), TypeError, "must hold integers"),
        (lambda: fc.numeric_column("k", 2, [1, 2, 3]), ValueError, r"have shape \(2,\)"),
        (lambda: fc.numeric_column("k", 1, 0.5, tf.int32), TypeError, "does not fit int32"),
        (lambda: fc.numeric_column("k", dtype=tf.string), ValueError, "integer or float"),
        (lambda: fc.numeric_column("k", normalizer_fn="log"), TypeError, "must be callable"),
        (lambda: fc.bucketized_column(IDS, [1]), ValueError, "one-dimensional numeric"),
        (lambda: fc.bucketized_column(fc.numeric_column("k"), [1, 1]), ValueError, "sorted"),
        (lambda: fc.bucketized_column(fc.numeric_column("k"), []), ValueError, "sorted"),
        (lambda: fc.categorical_column_with_hash_bucket("k", None), ValueError, "whole number"),
        (lambda: fc.categorical_column_with_hash_bucket("k", 2, tf.float32), ValueError, "string"),
        (lambda: fc.categorical_column_with_identity("k", 3, 3), ValueError, r"in \[0, 3\)"),
        (lambda: fc.categorical_column_with_vocabulary_list("k", [1, "a"]), ValueError, "'a'"),
        (lambda: fc.categorical_column_with_vocabulary_list("k", [1.5]), ValueError, "1.5"),
        (
            lambda: fc.categorical_column_with_vocabulary_list("k", [1], tf.string),
            ValueError,
            "agree",
        ),
        (
            lambda: fc.categorical_column_with_vocabulary_list("k", [1], None, 0, 1),
            ValueError,
            "both",
        ),
        (lambda: fc.crossed_column(["k"], 3), ValueError, "at least two"),
        (lambda: fc.crossed_column(["k", fc.numeric_column("x")], 3), ValueError, "categorical"),
        (
            lambda: fc.crossed_column(["k", fc.categorical_column_with_hash_bucket("h", 2)], 3),
            ValueError,
            "feature's name, 'h', instead",
        ),
        (lambda: fc.embedding_column(IDS, 0), ValueError, "dimension"),
        (lambda: fc.embedding_column(IDS, 2, "max"), ValueError, "combiner .* 'max'"),
        (lambda: fc.embedding_column(IDS, 2, ckpt_to_load_from="x"), ValueError, "or neither"),
        (lambda: fc.indicator_column("k"), ValueError, "takes a categorical column"),
        (
            lambda: fc.shared_embeddings([IDS, fc.categorical_column_with_identity("j", 4)], 2),
            ValueError,
            "cannot share",
        ),
        (
            lambda: fc.shared_embeddings([IDS, fc.categorical_column_with_hash_bucket("j", 3)], 2),
            ValueError,
            "cannot share",
        ),
        (
            lambda: fc.make_parse_example_spec([IDS, fc.numeric_column("k")]),
            ValueError,
            "two different parse specs",
        ),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("default", [None, 3, 0.5, [[1, 2]], np.array([[1.5, 2]])])
def test_numeric_defaults_give_the_old_parse_spec(default):
    specs = [
        module.make_parse_example_spec([module.numeric_column("k", (1, 2), default)])
        for module in (fc, tf.feature_column)
    ]
    assert specs[0] == specs[1]


def test_the_default_initializer_is_the_old_truncated_normal():
    layer = DenseFeatures(
        [fc.embedding_column(fc.categorical_column_with_identity(k, 5000), 16) for k in "ab"]
    )
    a, b = layer.get_tables().values()
    assert abs(a).max() <= 2 / 4
    assert a.std() == pytest.approx(0.8796 / 4, rel=0.02)  # What truncation leaves of 1.
    assert not np.array_equal(a, b)


@pytest.mark.versions
@pytest.mark.parametrize("fuse", [True, False])
def test_a_table_starts_from_a_checkpoint(fuse, tmp_path):
    values = np.arange(6, dtype=np.float32).reshape(3, 2)
    tf.compat.v1.train.Saver({"old/table": tf.Variable(values)}).save(None, f"{tmp_path}/model")

    def layer(dimension, tensor):
        source = {"ckpt_to_load_from": tmp_path, "tensor_name_in_ckpt": tensor}
        return DenseFeatures([fc.embedding_column(IDS, dimension, **source)], fuse=fuse)

    assert_array_equal(layer(2, "old/table")({"k": [2, 0]}), values[[2, 0]])
    with pytest.raises(ValueError, match=r"'table' .* is missing.*\['old/table'\]"):
        layer(2, "table").build(None)
    with pytest.raises(ValueError, match=r"shape \[3, 5\], but .* has shape \[3, 2\]"):
        layer(5, "old/table").build(None)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("safe", [True, False])
def test_safe_lookup_decides_about_negative_weights(safe, fuse):
    features = {"k": tf.constant([[0, 1]]), "w": tf.constant([[3.0, -1.0]])}

    def column(module):
        ids = module.categorical_column_with_identity("k", 2)
        return module.embedding_column(
            module.weighted_categorical_column(ids, "w"),
            1,
            initializer=tf.constant_initializer([[1], [5]]),
            use_safe_embedding_lookup=safe,
        )

    expected = tf_keras.layers.DenseFeatures([column(tf.feature_column)])(features)
    assert_allclose(DenseFeatures([column(fc)], fuse=fuse)(features), expected)


def test_sparse_weights_have_gradients_through_an_inner_function():
    ids = fc.weighted_categorical_column(fc.categorical_column_with_identity("id", 3), "w")
    layer = DenseFeatures([fc.embedding_column(ids, 1, combiner="sum")])
    features = {"id": tf.ragged.constant([[1, 2], [2]]), "w": tf.ragged.constant([[1, 2], [4.0]])}
    layer(features)
    with tf.GradientTape() as tape:
        outputs = tf.function(lambda x: layer(x))(features)
    [gradient] = tape.gradient(outputs, layer.trainable_weights)
    assert tf.convert_to_tensor(gradient).numpy().tolist() == [[0], [1], [6]]


def test_weights_pair_with_ids_by_position():
    layer = DenseFeatures([fc.indicator_column(fc.weighted_categorical_column(IDS, "w"))])
    assert_array_equal(layer({"k": [[0, 1, -1, 2]], "w": [[0, 2, 9, 3]]}), [[0, 2, 3]])
    for weights in ([[1], [2]], [[1], [2, 3]], [[1, 2], []]):
        with pytest.raises(tf.errors.InvalidArgumentError, match="'w' lacks a weight"):
            layer({"k": [[0, 1], [2]], "w": weights})


def test_a_cross_hashes_a_dense_key_last():
    features = {"word": ["a", "b", "c"], "k": [0, 1, 2]}
    ids = ids_of(fc.crossed_column(["word", IDS], 1000), features)
    fixed = fc.crossed_column([IDS, "word"], 1000)
    ragged = {"word": tf.ragged.constant([["a"], ["b"], ["c"]])}
    assert ids == ids_of(fixed, features) == ids_of(fixed, features | ragged)


@pytest.mark.versions
def test_tensorflows_shared_columns_become_one_table():
    with tf.Graph().as_default():
        ids = [tf.feature_column.categorical_column_with_identity(key, 3) for key in "ab"]
        a, b = tf.feature_column.shared_embeddings(ids, 2)
    first, second = DenseFeatures([a]), DenseFeatures([b])
    assert_array_equal(first({"a": [1]}), second({"b": [1]}))
    assert first.weights[0] is second.weights[0]


def test_inputs_follow_the_columns_or_a_dataset():
    columns = [fc.numeric_column("x y", (2, 3)), fc.indicator_column(IDS)]
    columns.append(fc.indicator_column(fc.crossed_column(["k", "w"], 5)))

    def described(inputs):
        return {key: (value.shape, value.dtype) for key, value in inputs.items()}

    assert described(fc.make_inputs(columns)) == {
        "k": ((None, None), "int64"),
        "w": ((None, None), "string"),
        "x y": ((None, 2, 3), "float32"),
    }
    rows = {"k": [1], "w": [["a", "b"]], "x y": np.zeros((1, 2, 3)), "extra": [0]}
    like = tf.data.Dataset.from_tensor_slices((rows, [1])).batch(1)
    assert described(fc.make_inputs(columns, like)) == {
        "k": ((None,), "int32"),
        "w": ((None, 2), "string"),
        "x y": ((None, 2, 3), "float64"),
    }


@pytest.mark.versions
def test_inputs_like_a_wrapper_of_a_dataset():
    class Wrapper:
        def __getattr__(self, name):
            return getattr(tf.data.Dataset.from_tensors({"k": [[1, 2]]}), name)

    assert fc.make_inputs([IDS], Wrapper())["k"].shape == (None, 2)


def test_a_functional_model_does_not_take_sparse_gaps_for_id_zero():
    column = fc.indicator_column(IDS)
    inputs = fc.make_inputs([column])
    model = keras.Model(inputs, DenseFeatures([column])(inputs))
    gaps = tf.SparseTensor([[0, 1]], tf.constant([2], tf.int64), [2, 2])
    assert_array_equal(model({"k": gaps}), [[0, 0, 1], [0, 0, 0]])
