"""Requests as a model server passes them on."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfext
from tests.export.cases import called, graph_of, merged
from tests.serving import batch, examples
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, SequenceFeatures

Invalid = tf.errors.InvalidArgumentError


def export(model, path, **options):
    tfext.export_saved_model(model, path, **options)
    return tf.saved_model.load(path)


def test_sizes_of_one_may_be_left_out_and_no_others(tmp_path):
    city = fc.indicator_column(fc.categorical_column_with_vocabulary_list("city", ["Oslo", "Rome"]))
    features = {"city": [["Oslo"], ["Rome"]], "km": [[2.5], [4.0]], "xy": [[1.0, 2.0], [3.0, 4.0]]}
    features = {key: tf.constant(value) for key, value in features.items()}
    columns = [city, fc.numeric_column("km"), fc.numeric_column("xy", 2)]
    served = export(called(features, DenseFeatures(columns)), tmp_path)
    serve, expected = served.signatures["serving_default"], [[1, 0, 2.5, 1, 2], [0, 1, 4, 3, 4]]
    flat = features | {"city": features["city"][:, 0], "km": features["km"][:, 0]}
    assert_allclose(serve(**flat)["output_0"], expected)
    assert_allclose(serve(city="Oslo", km=2.5, xy=[[1.0, 2.0]])["output_0"], expected[:1])
    for change, words in [
        ({"km": features["xy"]}, r"'km' has shape \[2, 2\], but needs \[any, 1\]"),
        ({"xy": features["xy"][0]}, r"'xy' has shape \[2\], but needs \[any, 2\]"),
        ({"km": features["km"][:1]}, "'km' has 1 rows, but '.*' has 2"),
        ({"km": tf.ones([2, 1, 2])}, "km_has_too_many_axes"),
    ]:
        with pytest.raises(Invalid, match=words):
            serve(**features | change)
    declared = graph_of(tmp_path).signature_def["serving_default"].inputs
    shapes = {key: [dim.size for dim in each.tensor_shape.dim] for key, each in declared.items()}
    assert shapes == {"city": [-1, -1], "km": [-1, 1], "xy": [-1, 2]}


@pytest.mark.parametrize("layout", ["dense", pytest.param("sparse", marks=pytest.mark.slow)])
def test_requests_that_a_server_pads_and_joins_keep_their_scores(layout, tmp_path):
    class Summing(keras.Model):
        def __init__(self):
            super().__init__()
            tags = fc.categorical_column_with_identity("tags", 3)
            self.pooled = DenseFeatures([fc.indicator_column(tags)])
            self.steps = SequenceFeatures([fc.sequence_numeric_column("paid", dtype=tf.int64)])

        def call(self, features):
            values, lengths = self.steps(features)
            totals = [tf.reduce_sum(values, 1), tf.cast(lengths[:, None], tf.float32)]
            return tf.concat([self.pooled(features), *totals], 1)

    rows = [
        {"tags": [2], "paid": [5, 7]},
        {"tags": [0, 1, 1], "paid": [4]},
        {"tags": [], "paid": []},
    ]
    expected = [[0, 0, 1, 12, 2], [1, 2, 0, 4, 1], [0, 0, 0, 0, 0]]
    model = Summing()
    model(batch(rows, layout))
    served = export(model, tmp_path)
    # The server refuses to pad an empty tensor.
    lists = [{key: tf.constant([v or [0]], tf.int64) for key, v in row.items()} for row in rows]
    lengths = [{f"{key}_length": tf.constant([len(v)]) for key, v in row.items()} for row in rows]
    assert served.signatures["serving_default"](**merged(lists))["output_0"][0, 2] == 3
    request = merged(lists) | merged(lengths)
    assert_allclose(served.signatures["serving_with_lengths"](**request)["output_0"], expected)
    assert_allclose(served.signatures["serving_examples"](examples(rows))["output_0"], expected)
    with pytest.raises(Invalid, match="'tags' is given a length of 4, but holds 3"):
        served.signatures["serving_with_lengths"](**request | {"tags_length": [1, 4, 0]})


def test_an_empty_history_scores_alone_as_in_a_batch(tmp_path):
    column = fc.embedding_column(fc.sequence_categorical_column_with_identity("seen", 4), 2)
    inputs = fc.make_inputs([column])
    state = keras.layers.LSTM(2, bias_initializer="ones")(SequenceFeatures([column])(inputs)[0])
    model = keras.Model(inputs, keras.layers.Dense(1, bias_initializer="ones")(state))
    expected = model(batch([{"seen": []}, {"seen": [1, 2]}], "dense"))[:1]
    nothing = {"seen": tf.zeros([1, 0], tf.int64)}
    served = export(model, tmp_path)
    assert_allclose(model(nothing), expected)
    assert_allclose(served.signatures["serving_default"](**nothing)["output_0"], expected)
    assert_allclose(served.signatures["serving_examples"](examples([{}]))["output_0"], expected)


class Scaling(keras.Model):
    def __init__(self):
        super().__init__()
        self.features = DenseFeatures([fc.numeric_column("n")])

    def call(self, features):
        features.pop("note")
        return self.features(features) * features["scale"]


ROWS = [{"n": [2.0], "scale": [3.0], "id": [2**53 + 1], "note": ["x"]}]


def test_only_what_the_model_reads_is_an_input(tmp_path):
    model, features = Scaling(), batch(ROWS, "dense")
    model(dict(features))
    served = export(model, tmp_path, like=features, example_dtypes={"id": tf.int64})
    assert set(graph_of(tmp_path).signature_def["serving_default"].inputs) == {"n", "scale"}
    request = examples([{"n": [2.0], "scale": [3.0]}])
    assert_allclose(served.signatures["serving_examples"](request)["output_0"], [[6]])


def test_kept_features_come_back_beside_the_scores(tmp_path):
    model, features = Scaling(), batch(ROWS, "dense")
    model(dict(features))
    served = export(model, tmp_path, like=features, keep=["id", "n"])
    del features["note"]
    for found in (
        served.signatures["serving_default"](**features),
        served.signatures["serving_examples"](examples(ROWS)),
    ):
        found = {key: value.numpy().tolist() for key, value in found.items()}
        assert found == {"output_0": [[6]], "id": [[2**53 + 1]], "n": [[2]]}
    without_id = examples([{"n": [2.0], "scale": [3.0]}])
    assert_allclose(served.signatures["regression"](without_id)["outputs"], [[6]])
    with pytest.raises(ValueError, match="keep names 'ib', which `like` lacks"):
        export(model, tmp_path, like=batch(ROWS, "dense"), keep=["ib"])


def test_inputs_can_be_made_like_a_batch():
    tags, words = (fc.categorical_column_with_hash_bucket(key, 9) for key in ("tags", "words"))
    columns = [tags, words, fc.numeric_column("xy", 2), fc.crossed_column(["a", "b"], 9)]
    rows = [{"tags": ["a", "b"], "words": ["a"], "xy": [1.0, 2.0], "a": ["x", "y"], "b": ["z"]}]
    features = batch(rows, "dense") | {"words": batch(rows, "sparse")["words"]}
    inputs = fc.make_inputs(columns, like=(features | {"xy": np.ones([1, 2])}, tf.ones([1])))
    assert {key: (each.shape[1:], each.dtype, each.sparse) for key, each in inputs.items()} == {
        "a": ((2,), "string", False),
        "b": ((1,), "string", False),
        "tags": ((None,), "string", False),
        "words": ((None,), "string", True),
        "xy": ((2,), "float64", False),
    }
