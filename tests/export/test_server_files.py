"""What a model server finds in an export: methods, warm-up requests, assets and ops."""

import os
import sys
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from numpy.testing import assert_allclose
from tensorflow.core.framework.tensor_pb2 import TensorProto

import tfext
from tests.export.cases import called, graph_of, nodes_of
from tests.serving import batch, examples
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

TABLE = pa.table({"n": [2.0, 5.0], "tags": [["a", "b"], []], "id": ["first", "second"]})
ROWS = [{"n": [2.0], "tags": ["a", "b"]}, {"n": [5.0]}]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A ready model of three tasks, its folder and its outputs."""
    tags = fc.categorical_column_with_hash_bucket("tags", 9)
    tasks = {"click": "binary", "shelf": "multiclass", "spend": "regression"}
    deep = [fc.numeric_column("n"), fc.embedding_column(tags, 2)]
    model = tfext.models.wide_and_deep([tags], deep, task=tasks, num_outputs={"shelf": 3})
    dataset, path = tfext.data.read(TABLE, model.feature_columns), tmp_path_factory.mktemp("served")
    tfext.export_saved_model(model, path, like=dataset)
    return model, path, model(next(iter(dataset)))


@pytest.mark.versions
def test_each_output_gets_the_methods_that_it_allows(exported):
    _, path, expected = exported
    methods = {k: s.method_name for k, s in graph_of(path).signature_def.items() if k[0] != "_"}
    assert {
        name: method.removeprefix("tensorflow/serving/") for name, method in methods.items()
    } == {
        **dict.fromkeys(["serving_default", "serving_examples", "serving_with_lengths"], "predict"),
        **dict.fromkeys(["click/classification", "shelf/classification"], "classify"),
        **dict.fromkeys(["click/regression", "spend/regression"], "regress"),
    }
    served = tf.saved_model.load(path)

    def call(name):
        return served.signatures[name](inputs=examples(ROWS))

    assert_allclose(call("spend/regression")["outputs"], expected["spend"], atol=1e-6)
    assert_allclose(call("shelf/classification")["scores"], expected["shelf"], atol=1e-6)
    click = call("click/classification")
    assert_allclose(click["scores"], np.c_[1 - expected["click"], expected["click"]], atol=1e-6)
    assert click["classes"].numpy().tolist() == [[b"0", b"1"]] * 2


def fields(message, number):
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [each.data for each in found if each.field_number == number]


def descend(message, *numbers):
    for number in numbers:
        [message] = fields(message, number)
    return message


def test_each_signature_has_a_warm_up_request_of_a_made_up_row(exported):
    """The numbers are those of TensorFlow Serving's prediction_log.proto and what it imports."""
    model, path, _ = exported
    made_up = {"n": [1.0], "tags": ["1"]}
    expected = model(batch([made_up], "dense"))
    served, seen = tf.saved_model.load(path), set()
    logs = {"classification": 2, "regression": 3}
    for record in tf.data.TFRecordDataset(f"{path}/assets.extra/tf_serving_warmup_requests"):
        [log] = [number for number in (2, 3, 6) if fields(record.numpy(), number)]
        request = descend(record.numpy(), log, 1)
        seen.add(name := descend(request, 1, 3).decode())
        assert log == logs.get(name.rpartition("/")[2], 6)
        if log != 6:
            first = tf.train.Example.FromString(examples([made_up])[0].numpy())
            assert tf.train.Example.FromString(descend(request, 2, 1, 1)) == first
            continue
        pairs = {descend(pair, 1).decode(): descend(pair, 2) for pair in fields(request, 2)}
        inputs = {
            k: tf.constant(tf.make_ndarray(TensorProto.FromString(x))) for k, x in pairs.items()
        }
        assert_allclose(
            served.signatures[name](**inputs)["spend"], expected["spend"][:1], atol=1e-6
        )
    assert seen == set(served.signatures)


def test_no_value_of_like_is_in_the_export(tmp_path):
    mail = fc.categorical_column_with_hash_bucket("mail", 9)
    steps = fc.sequence_numeric_column("xy", 2)
    columns = [mail, fc.numeric_column("pay"), fc.categorical_column_with_identity("id", 1)]
    columns.append(fc.categorical_column_with_identity(fc.time_part("at", "hour"), 24))
    row = {"mail": ["ann@example.org"], "pay": [54321.125], "id": [0], "xy": [1.0, 2.0]}
    like = batch([row | {"at": ["1987-06-05T04:03:02"], "note": ["top secret"]}], "dense")
    inputs = fc.make_inputs([*columns, steps], like)
    outputs = LinearFeatures(columns)(inputs), SequenceFeatures([steps])(inputs)[0]
    tfext.export_saved_model(keras.Model(inputs, outputs), tmp_path, like=like, keep=["note"])
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"tfext warm-up" in written
    for value in b"ann@example", b"top secret", b"1987-06", np.float32(54321.125).tobytes():
        assert value not in written


def test_a_model_that_refuses_made_up_rows_gets_no_warm_up(tmp_path):
    column = fc.numeric_column(
        "n", normalizer_fn=lambda n: tf.debugging.check_numerics(tf.sqrt(n - 5), "n")
    )
    like = {"n": tf.constant([[9.0]])}
    with pytest.warns(UserWarning, match="no warm-up requests"):
        tfext.export_saved_model(called(like, DenseFeatures([column])), tmp_path, like=like)
    assert not (tmp_path / "assets.extra/tf_serving_warmup_requests").exists()


def test_classify_names_the_classes_and_regress_keeps_the_label_s_units(tmp_path):
    table = pa.table({"n": [2.0, 5.0, 1.0], "fate": ["stay", "churn", "stay"]})
    table = table.append_column("size", [["S", "M", "L"]]).append_column("price", [[3e5, 4e5, 5e5]])
    tasks = {"fate": "binary", "size": "multiclass", "price": "regression"}
    model = tfext.models.linear([fc.numeric_column("n")], task=tasks, num_outputs={"size": 3})
    model.compile(run_eagerly=True)
    model.fit(table, {name: name for name in tasks}, verbose=0)
    tfext.export_saved_model(model, tmp_path)
    served, request = tf.saved_model.load(tmp_path).signatures, examples([{"n": [2.0]}])
    expected = model({"n": tf.constant([[2.0]])})
    fate = served["fate/classification"](request)
    assert fate["classes"].numpy().tolist() == [[b"churn", b"stay"]]
    assert_allclose(fate["scores"][:, 1:], expected["fate"], atol=1e-6)
    assert served["size/classification"](request)["classes"].numpy().tolist() == [
        [b"L", b"M", b"S"]
    ]
    assert_allclose(served["price/regression"](request)["outputs"], expected["price"])
    assert expected["price"] > 2e5


@pytest.mark.versions
def test_an_export_beside_a_gpu_runs_without_one(tmp_path, monkeypatch):
    column, features = fc.numeric_column("n", 2), {"n": tf.constant([[1.0, 2.0]])}
    inputs = fc.make_inputs([column])
    steps = keras.layers.Reshape([2, 1])(DenseFeatures([column])(inputs))
    both_ways = keras.layers.Bidirectional(
        keras.layers.LSTM(1), backward_layer=keras.layers.GRU(1, go_backwards=True)
    )
    model = keras.Model(inputs, both_ways(steps))
    expected = model(features)
    monkeypatch.setattr(
        sys.modules["keras.src.backend.tensorflow.rnn"], "_is_gpu_available", lambda: True
    )
    tfext.export_saved_model(model, tmp_path / "ours")
    model.export(tmp_path / "keras", verbose=False)
    for name in "ours", "keras":
        assert not [node.op for node in nodes_of(tmp_path / name) if "Cudnn" in node.op]
    served = tf.saved_model.load(tmp_path / "ours").signatures["serving_default"]
    assert_allclose(served(**features)["output_0"], expected, atol=1e-6)

    plain = keras.layers.LSTM(1)
    plain.build((None, 1, 1))
    own = tf.function(lambda n: plain(n[:, None]))
    model = called({"n": tf.ones([1, 1])}, DenseFeatures([fc.numeric_column("n")]))
    model.predict_step = lambda data: own(model(data))
    with pytest.raises(ValueError, match="CudnnRNNV3.*only on a GPU"):
        tfext.export_saved_model(model, tmp_path / "refused")


def test_keras_s_export_of_a_ready_model_names_ours(exported, tmp_path):
    with pytest.raises(ValueError, match="tfext.export_saved_model"):
        exported[0].export(tmp_path)


def test_a_model_that_has_trained_exports_stock_ops_only(tmp_path):
    """`tf.raw_ops` lists the ops that TensorFlow was built with, and none that were loaded."""
    ids = [fc.categorical_column_with_hash_bucket(key, 9) for key in ("one", "many")]
    features = {"one": tf.constant([["a"]]), "many": tf.constant([["a", "b"]])}
    model = called(features, DenseFeatures([fc.embedding_column(each, 8) for each in ids]))
    model.compile(tfext.optimizers.Adagrad(), "mse")
    model.train_on_batch(features, tf.zeros([1, 16]))
    with tf.GradientTape():  # Under which a layer would choose the native kernels.
        tfext.export_saved_model(model, tmp_path / "served")
    assert sorted({node.op for node in nodes_of(tmp_path / "served")} - set(dir(tf.raw_ops))) == []


@pytest.mark.versions
def test_large_vocabularies_are_assets(tmp_path):
    words = [b"line\nbreak", b"\xff\0", *(f"w{number}".encode() for number in range(5000))]
    ids = [
        fc.categorical_column_with_vocabulary_list("word", words, num_oov_buckets=1),
        fc.categorical_column_with_vocabulary_list("code", range(9000, 2000, -1)),
    ]
    features = {"word": tf.constant([[*words[:2], words[-1], b"new"]]), "code": [[2001, 9000, 5]]}
    features["code"] = tf.constant(features["code"], tf.int64)
    model = called(features, DenseFeatures([fc.embedding_column(each, 2) for each in ids]))
    tfext.export_saved_model(model, tmp_path / "first")
    path = (tmp_path / "first").rename(tmp_path / "moved")
    assert max(node.ByteSize() for node in nodes_of(path) if node.op == "Const") < 1000
    served = tf.saved_model.load(path)
    assert_allclose(served.signatures["serving_default"](**features)["output_0"], model(features))


@pytest.mark.versions
def test_an_export_converts_to_tflite(tmp_path):
    day = fc.embedding_column(fc.categorical_column_with_identity("day", 5), 3)
    features = {"n": tf.constant([[1.0], [2.0]]), "day": tf.constant([[1], [3]], tf.int64)}
    model = called(features, DenseFeatures([fc.numeric_column("n"), day]))
    tfext.export_saved_model(model, tmp_path)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path), ["serving_default"])
    converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
    converted = tf.lite.Interpreter(model_content=converter.convert())
    assert converted.get_signature_list()["serving_default"]["inputs"] == ["day", "n"]
    if tf.__version__.startswith("2.16."):  # Later releases cannot run TensorFlow's ops in TFLite.
        found = converted.get_signature_runner()(**features)["output_0"]
        assert_allclose(found, model(features))


@pytest.mark.versions
def test_many_small_vocabularies_are_one_table_with_the_same_ids(tmp_path):
    """The word "1:a" of column 1 is not the word "a" of column 11, nor one column's another's."""
    listed, rng = fc.categorical_column_with_vocabulary_list, np.random.default_rng(0)
    unknown = [{}, {"default_value": 1}, {"num_oov_buckets": 2}]
    values = {f"f{n:02}": ["a", "1:a", "é", "b"] if n % 4 else [7, -3, 2**40, 0] for n in range(33)}
    columns = [
        fc.indicator_column(listed(key, list(rng.permutation(words)[:3]), **unknown[n % 3]))
        for n, (key, words) in enumerate(values.items())
    ]
    singles, lists = (
        [{k: rng.choice(v, n).tolist() for k, v in values.items()} for n in lengths]
        for lengths in ([1] * 6, [3, 1, 2])
    )
    model = called(batch(singles, "dense"), DenseFeatures(columns))
    tfext.export_saved_model(model, tmp_path)
    assert sum(node.op == "HashTableV2" for node in graph_of(tmp_path).graph_def.node) == 1
    served = tf.saved_model.load(tmp_path)
    for rows in singles, lists:
        found = served.signatures["serving_examples"](examples=examples(rows))["output_0"]
        np.testing.assert_array_equal(found, model(batch(rows, "dense")))


@pytest.mark.versions
def test_an_estimator_s_large_vocabulary_is_an_asset_too(tmp_path):
    words = fc.categorical_column_with_vocabulary_list("w", [f"word\n{n}" for n in range(2000)])
    ranks = fc.embedding_column(
        words, 1, initializer=lambda shape, dtype: np.arange(2000.0)[:, None]
    )

    def model_fn(features, mode):
        return tfext.estimator.EstimatorSpec(mode, {"rank": fc.input_layer(features, [ranks])})

    receiver = tfext.estimator.export.build_raw_serving_input_receiver_fn({"w": tf.constant(["a"])})
    start = tf.train.Checkpoint().write(tmp_path / "start")
    settings = tfext.estimator.WarmStartSettings(start, "nothing")
    model = tfext.estimator.Estimator(model_fn, tmp_path / "run", warm_start_from=settings)
    folder = Path(os.fsdecode(model.export_saved_model(tmp_path / "served", receiver)))
    assert b"word\n1999" not in (folder / "saved_model.pb").read_bytes()
    served = tf.saved_model.load(folder.rename(tmp_path / "moved"))
    found = served.signatures["serving_default"](w=tf.constant(["word\n1999"]))
    assert found["rank"].numpy().tolist() == [[1999]]
