"""A layer remembers how training fed it, so that a record scores the same by every route."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures

BUCKETS = 1009
CITY = fc.categorical_column_with_vocabulary_list("city", ["Oslo", "Lima"], num_oov_buckets=1)
CROSS = fc.crossed_column(["os", CITY, "app"], BUCKETS)
RECORDS = {
    "os": [7, 3, None, 0],
    "city": ["Oslo", "Lima", "Oslo", "Ulm"],
    "app": ["a", None, "c", "d"],
}
KINDS = {"integer": (int, -1), "text": (str, ""), "float": (float, np.nan)}


def batch(layout, kind):
    """The records, with "os" as that kind of value."""
    features = {}
    for key, values in RECORDS.items():
        make, padding = KINDS[kind if key == "os" else "text"]
        if layout == "dense":
            features[key] = tf.constant([[padding if v is None else make(v)] for v in values])
        else:
            lists = tf.ragged.constant([[] if v is None else [make(v)] for v in values])
            features[key] = lists if layout == "ragged" else lists.to_sparse()
    return features


def numbered(column=CROSS):
    """A layer that gives the sum of each row's ids, counted from 1."""
    layer = LinearFeatures([column])
    layer.set_table(column, np.arange(column.num_buckets)[:, None] + 1)
    return layer


def tensorflows(features):
    """What `numbered` is to give, from the op behind TensorFlow's own cross."""
    city = tf.sparse.SparseTensor([[row, 0] for row in range(4)], np.array([0, 1, 0, 2]), [4, 1])
    raw = [x.to_sparse() if isinstance(x, tf.RaggedTensor) else x for x in features.values()]
    ids = tf.sparse.cross_hashed([raw[0], city, raw[2]], BUCKETS)
    return tf.sparse.reduce_sum(ids.with_values(ids.values + 1), 1, keepdims=True)


FORMS = [(layout, kind) for layout in ("dense", "sparse", "ragged") for kind in ("integer", "text")]


@pytest.mark.parametrize("trained", FORMS[:4])
def test_a_cross_gives_the_ids_of_training_in_every_form(trained):
    layer, expected = numbered(), tensorflows(batch(*trained))
    assert_array_equal(layer(batch(*trained), training=True), expected)
    for form in [*FORMS, ("dense", "float")]:
        assert_array_equal(layer(batch(*form)), expected)
        assert_array_equal(layer(batch(*form), training=True), expected)
    assert_array_equal(layer(RECORDS), expected)
    assert_array_equal(layer(next(iter(tfext.data.read(RECORDS, [CROSS])))), expected)


def test_minus_one_is_the_value_that_it_was_in_the_frame_of_training():
    layer, records = numbered(), RECORDS | {"os": [7, 3, -1, 0]}
    train = tf.function(lambda features: layer(features, training=True))
    expected = train(next(iter(tfext.data.read(records, [CROSS]))))
    assert expected[2, 0] > 0
    assert_array_equal(layer(batch("dense", "integer")), expected)


def test_a_layer_that_has_not_trained_takes_each_form_as_tensorflow_does():
    layer = numbered()
    for form in FORMS:
        assert_array_equal(layer(batch(*form)), tensorflows(batch(*form)))


def test_a_gradient_tape_counts_as_training():
    layer = numbered()
    with tf.GradientTape():
        expected = layer(batch("sparse", "text"))
    assert_array_equal(layer(batch("dense", "integer")), expected)


def test_training_the_second_stage_of_a_split_counts():
    to_ids, to_vectors = numbered().split()
    expected = to_vectors(to_ids(batch("sparse", "text")), training=True)
    assert_array_equal(to_vectors(to_ids(batch("dense", "integer"))), expected)


@pytest.mark.parametrize("values", [[True, False], [7.0, -2.0]])
def test_a_cross_that_trained_on_booleans_or_floats_takes_them_from_a_file(values):
    cross = fc.crossed_column(["a", "b"], BUCKETS)
    layer, records = numbered(cross), {"a": values, "b": ["x", "y"]}
    expected = layer({key: tf.constant(each) for key, each in records.items()}, training=True)
    assert_array_equal(layer(next(iter(tfext.data.read(records, [cross])))), expected)


def test_a_dense_width_is_kept_whatever_the_batch():
    layer = numbered(fc.crossed_column(["a", "b"], BUCKETS))
    padded = {"a": [["x", "y"], ["x", ""]], "b": [[1], [2]]}
    expected = layer({key: tf.constant(value) for key, value in padded.items()}, training=True)
    lists = {"a": tf.ragged.constant([["x", "y"], ["x"]]), "b": tf.ragged.constant([[1], [2]])}
    assert_array_equal(layer(lists), expected)
    assert_array_equal(layer({key: value[1:] for key, value in lists.items()}), expected[1:])
    assert_array_equal(layer({"a": [["x"]], "b": [[2, -1, -1]]}), expected[1:])


def test_training_on_several_dense_widths_keeps_tensorflows_ids_for_each():
    layer = numbered(fc.crossed_column(["a", "b"], BUCKETS))
    for row, training in (["x"], True), (["x", ""], True), (["x", "", ""], False):
        features = {"a": tf.constant([row]), "b": tf.constant([[1]], tf.int64)}
        ids = tf.sparse.cross_hashed(list(features.values()), BUCKETS).values
        assert_array_equal(layer(features, training=training), [[tf.reduce_sum(ids + 1)]])


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        ([7], ["seven"], "'a' as numbers.*'seven'"),
        (["7"], [7.5], "'a' as text.*'7.5"),
        (["7"], [True], "booleans"),
    ],
)
def test_a_value_that_has_no_equal_in_training_is_refused(trained, given, message):
    layer = numbered(fc.crossed_column(["a", "b"], BUCKETS))
    layer({"a": tf.constant(trained), "b": ["x"]}, training=True)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        layer({"a": tf.constant(given), "b": ["x"]})


@pytest.mark.parametrize(("value", "blank"), [("a", ""), (7, -1)])
def test_after_dense_training_a_blank_has_no_id_in_a_sparse_batch_either(value, blank):
    layer = numbered(fc.categorical_column_with_hash_bucket("k", BUCKETS, tf.constant(value).dtype))
    expected = layer({"k": tf.constant([[value, blank], [blank, blank]])}, training=True)
    lists = tf.ragged.constant([[value, blank], [blank]])
    for given in lists, lists.to_sparse():
        assert_array_equal(layer({"k": given}), expected)


@pytest.mark.parametrize("fuse", [True, False])
def test_after_dense_training_minus_one_is_a_number_and_no_category_in_any_layout(fuse):
    hashed = fc.categorical_column_with_hash_bucket("k", 1, tf.int64)
    layer = DenseFeatures([fc.numeric_column("k"), fc.indicator_column(hashed)], fuse=fuse)
    lists = tf.ragged.constant([[7], [-1]], tf.int64)
    assert_array_equal(layer({"k": lists.to_tensor()}, training=True), [[7, 1], [-1, 0]])
    for given in lists, lists.to_sparse():
        assert_array_equal(layer({"k": given}), [[7, 1], [-1, 0]])


@pytest.mark.parametrize(("others", "is_value"), [([["a"]], True), ([[]], False)])
def test_a_blank_that_training_met_as_a_value_is_one_in_a_dense_batch(others, is_value):
    """Unless training also met rows without any, for which a dense blank stands."""
    layer = numbered(fc.categorical_column_with_hash_bucket("k", BUCKETS))
    train = tf.function(lambda lists: layer({"k": lists}, training=True))
    blank = train(tf.ragged.constant([[""], *others]))[0]
    assert_array_equal(blank, tf.strings.to_hash_bucket_fast([""], BUCKETS) + 1)
    assert layer.plan.inputs.specs["k"].has_blanks
    assert_array_equal(layer({"k": tf.constant([["", ""]])})[0], blank * is_value)


def test_a_clone_that_is_given_the_weights_scores_as_its_original():
    model = keras.Sequential([numbered()])
    expected = model(batch("sparse", "text"), training=True)
    clone = keras.models.clone_model(model)
    clone(batch("dense", "integer"))
    clone.set_weights(model.get_weights())
    assert_array_equal(clone(batch("dense", "integer")), expected)


def functional():
    inputs = fc.make_inputs([CROSS])
    return keras.Model(inputs, numbered()(inputs))


@pytest.mark.versions
def test_training_on_a_frame_holds_for_earlier_traces_files_and_exports(tmp_path):
    model, dense = functional(), batch("dense", "text")
    model.compile(keras.optimizers.SGD(0.0), "mse")
    earlier = tf.function(model)
    before = model.predict_on_batch(dense), earlier(dense)
    model.fit(tfext.data.read(RECORDS | {"y": [0.0] * 4}, [CROSS], label="y"), verbose=0)
    expected = tensorflows(batch("sparse", "text"))
    assert_array_equal(*before)
    assert not np.array_equal(before[0], expected)
    assert_array_equal(model.predict_on_batch(dense), expected)
    with pytest.raises(tf.errors.InvalidArgumentError, match="traced before.*'app'"):
        earlier(dense)

    model.save(tmp_path / "m.keras")
    assert_array_equal(keras.models.load_model(tmp_path / "m.keras")(dense), expected)
    model.save_weights(tmp_path / "m.weights.h5")
    other = functional()
    other.predict_on_batch(dense)
    other.load_weights(tmp_path / "m.weights.h5")
    assert_array_equal(other.predict_on_batch(dense), expected)

    model.export(tmp_path / "keras", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "keras")
    assert_array_equal(loaded.serve(dense), expected)
    module = tf.Module()
    module.model, module.score = model, tf.function(model)
    module.score(dense)
    tf.saved_model.save(module, tmp_path / "own")
    loaded = tf.saved_model.load(tmp_path / "own")
    assert_array_equal(loaded.score(dense), expected)


@pytest.mark.versions
def test_a_functional_model_takes_an_integer_key_for_its_text_input():
    model, expected = functional(), tensorflows(batch("sparse", "text"))
    model(batch("sparse", "text"), training=True)
    dense = batch("dense", "integer")
    assert_array_equal(model.predict_on_batch(dense), expected)
    assert_array_equal(model(batch("sparse", "integer")), expected)


IDS = fc.indicator_column(fc.categorical_column_with_identity("k", 3))
SPARSE = tf.sparse.SparseTensor([[0, 0], [0, 1], [1, 0]], np.array([1, 2, 0]), [3, 2])


@pytest.mark.versions
@pytest.mark.parametrize("nested", [False, True])
def test_sparse_ids_through_a_plain_input_have_no_id_in_their_gaps(nested):
    inputs, layer = {"k": keras.Input((2,), dtype="int64")}, DenseFeatures([IDS])
    model = keras.Model(inputs, (keras.Sequential([layer]) if nested else layer)(inputs))
    assert_array_equal(model({"k": SPARSE}), [[0, 1, 1], [1, 0, 0], [0, 0, 0]])


def test_sparse_numbers_through_a_plain_input_take_their_default():
    inputs = {"k": keras.Input((2,))}
    model = keras.Model(inputs, DenseFeatures([fc.numeric_column("k", 2, 9)])(inputs))
    assert_allclose(model({"k": tf.cast(SPARSE, tf.float32)}), [[1, 2], [0, 9], [9, 9]])


@pytest.mark.parametrize("between", [False, True])
def test_sparse_ids_that_another_layer_needs_dense_are_refused(between):
    ids = keras.Input((2,), dtype="int64", name="k")
    other = keras.layers.Reshape((2,))(ids)
    model = keras.Model(ids, [DenseFeatures([IDS])({"k": other if between else ids}), other])
    with pytest.raises(ValueError, match="'k' gets sparse ids.*sparse=True"):
        model(SPARSE)
