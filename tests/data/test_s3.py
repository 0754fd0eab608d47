"""A real S3 server on loopback, through Arrow's file system and through tensorflow-io's."""

import gzip
import importlib.util
import os
import sys

import boto3
import pyarrow.compute as pc
import pytest
import tensorflow as tf
from moto.server import ThreadedMotoServer

import tfext
from tests.data.files import WRITERS, ids, integer, scalars, text, write
from tests.estimator import small
from tfext import feature_column as fc
from tfext.data import read

pytestmark = pytest.mark.versions
ID = [integer("id")]
ODD = "odd keys/100% a:b+c&é"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Yields a client. Every S3 library is pointed at this server, and looks for no real keys."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {
        **dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "S3_ENDPOINT"], url),
        **dict.fromkeys(["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "dummy"),
        **dict.fromkeys(["AWS_REGION", "AWS_DEFAULT_REGION"], "us-east-1"),
        **dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull),
        **dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1"),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "S3_"))]:
            patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(name, value)
        client = boto3.client("s3", endpoint_url=url)
        client.create_bucket(Bucket="lake")
        folder = tmp_path_factory.mktemp("uploads")
        objects = {"t/": b"", "t/_SUCCESS": b"", "t/day=1_$folder$": b"", "t/day=2/": b""}
        for day, extension in zip([1, 2, 10], WRITERS, strict=True):
            data = write(folder, extension, {"id": [day, day + 100]}).read_bytes()
            objects[f"t/day={day}/part-0.{extension}"] = data
            objects[f"t/_temporary/0/part-0.{extension}"] = data
            objects[f"{ODD}/at=1%3A2/{day:02} %20.{extension}"] = data
        objects |= {"whole.tfrecord.gz": gzip.compress(data), "cut.tfrecord": data[:-25]}
        for key, body in objects.items():
            client.put_object(Bucket="lake", Key=key, Body=body)
        yield client
    server.stop()


@pytest.fixture(autouse=True)
def through_arrow(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_io", None)
    monkeypatch.setattr(tf.io.gfile, "get_registered_schemes", list)


def test_folders_globs_and_partitions():
    everything = [1, 101, 10, 110, 2, 102]
    assert ids(read("s3://lake/t", ID)) == ids(read("s3://lake/t/**/*", ID)) == everything
    assert ids(read(["s3://lake/t/**/*.parquet", "s3://lake/t/day=1?/"], ID)) == [2, 102, 10, 110]
    dataset = read("s3://lake/t/", ID, where=pc.field("day") > 1, split=(0, 0.999), shuffle=True)
    assert sorted(ids(dataset)) == [2, 10, 102, 110]
    with pytest.raises(ValueError, match="matches no file"):
        read("s3://lake/nothing/*.csv", ID)


def test_odd_keys():
    expected = {"id": [1, 101, 2, 102, 10, 110], "at": ["1:2"] * 6}
    assert scalars(read(f"s3://lake/{ODD}", [*ID, text("at")])) == expected
    assert ids(read("s3://lake/odd */100%*/*/*%20.csv", ID)) == [1, 101]
    assert ids(read(f"s3://lake/{ODD}/at=1%3A2/10 %20.tfrecord", ID)) == [10, 110]


def test_tfrecord_files():
    assert ids(read("s3://lake/whole.tfrecord.gz", ID)) == [10, 110]
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="cut.tfrecord.*cut off"):
        ids(read("s3://lake/cut.tfrecord", ID))


@pytest.fixture(scope="module")
def many(server):
    for number in range(1005):  # A page has 1,000.
        server.put_object(Bucket="lake", Key=f"many/{number:04}.csv", Body=f"id\n{number}\n")


@pytest.mark.slow
@pytest.mark.usefixtures("many")
def test_a_listing_of_several_pages():
    assert ids(read("s3://lake/many", ID, shard=(4, 200))) == [4, 204, 404, 604, 804, 1004]
    assert ids(read("s3://lake/many/100?.csv", ID)) == [1000, 1001, 1002, 1003, 1004]


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow_io"), reason="It is not installed.")
@pytest.mark.parametrize("paged", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_same_through_tensorflow_io(run_python, request, paged):
    """In a process of its own, since tensorflow-io's S3 client aborts when Python exits."""
    names = ["folders_globs_and_partitions", "odd_keys", "tfrecord_files"]
    if paged:
        request.getfixturevalue("many")
        names = ["a_listing_of_several_pages"]
    script = f"""
import os, tensorflow as tf
from tests.data import test_s3
for name in {names}:
    getattr(test_s3, "test_" + name)()
print("s3" in tf.io.gfile.get_registered_schemes(), flush=True)
os._exit(0)
"""
    assert run_python(script) == "True\n"


def test_predict_replaces_its_file_and_leaves_no_other(server):
    model, to = tfext.models.linear([fc.numeric_column("id")]), "s3://lake/scores/all.csv"
    for value in 1, 2:
        tfext.predict(model, {"id": [value]}, keep="id", to=to)
    with pytest.raises(ValueError, match="row 1"):
        tfext.predict(model, {"id": [None]}, to=to)
    assert ids(read(to, ID)) == [2]
    listed = server.list_objects_v2(Bucket="lake", Prefix="scores/")["Contents"]
    assert {each["Key"] for each in listed} - {"scores/"} == {"scores/all.csv"}


def test_vocabulary_files(server, tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "words"), "GZIP") as writer:
        writer.write(b"S")
        writer.write(b"M")
    for name, body in ("w.txt", b"S\nM\n"), ("w.tfrecord.gz", (tmp_path / "words").read_bytes()):
        server.put_object(Bucket="lake", Key=f"words/{name}", Body=body)
        column = fc.categorical_column_with_vocabulary_file("k", f"s3://lake/words/{name}")
        assert column.vocabulary_list == ("S", "M")
    with pytest.raises(ValueError, match="does not exist"):
        fc.categorical_column_with_vocabulary_file("k", "s3://lake/words/none.txt")


@pytest.mark.slow
def test_an_estimators_model_dir(server):
    def keys(prefix):
        listed = server.list_objects_v2(Bucket="lake", Prefix=prefix)["Contents"]
        return [each["Key"].removeprefix(prefix) for each in listed if each["Size"]]

    estimator, folder = tfext.estimator, "s3://lake/run"
    model = small.line(folder, save_checkpoints_steps=2, keep_checkpoint_max=1)
    model.train(small.points, [estimator.SessionRunHook()], steps=1)
    receiver_fn = estimator.export.build_raw_serving_input_receiver_fn({"x": tf.zeros([1])})
    exporter = estimator.LatestExporter("last", receiver_fn, exports_to_keep=1)
    stop = estimator.experimental.stop_if_higher_hook(model, "label/mean", 0, None, 0, None, 1)
    _, [export] = estimator.train_and_evaluate(
        model,
        estimator.TrainSpec(small.endless, 9, [stop]),
        estimator.EvalSpec(small.points, exporters=exporter, throttle_secs=0),
    )
    batches = list(small.XS.reshape(4, 2))
    assert small.fitted(model) == pytest.approx(small.descent(batches[:1] + batches[:2]))
    assert model.latest_checkpoint() == f"{folder}/model.ckpt-3"
    model.train(small.points, steps=1)
    export = exporter.export(model, f"{folder}/export/last", None, {}, True)
    assert {key.partition("/")[0] for key in keys("run/export/last/")} == {export[-10:].decode()}
    assert [key for key in keys("run/") if key.endswith("-4.index")] == ["model.ckpt-4.index"]
    assert len(keys("run/events.")) == 3 and not any("ckpt-3" in key for key in keys("run/"))
    warm = small.line("s3://lake/warm", warm_start_from=export)
    assert warm.evaluate(small.points)["loss"] == model.evaluate(small.points)["loss"]
