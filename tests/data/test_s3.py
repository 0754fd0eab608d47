"""A real S3 server on loopback, through Arrow's file system and through tensorflow-io's."""

import gzip
import os
import sys

import boto3
import pyarrow.compute as pc
import pytest
import tensorflow as tf
from moto.server import ThreadedMotoServer

from tests.data.files import WRITERS, ids, integer, scalars, text, write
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


@pytest.fixture(params=["arrow", "tensorflow-io"], autouse=True)
def s3(request, server, monkeypatch):
    if request.param == "arrow":
        monkeypatch.setitem(sys.modules, "tensorflow_io", None)
        monkeypatch.setattr(tf.io.gfile, "get_registered_schemes", list)
    else:
        pytest.importorskip("tensorflow_io")
    return server


def test_folders_globs_and_partitions():
    everything = [1, 101, 10, 110, 2, 102]
    assert ids(read("s3://lake/t", ID)) == ids(read("s3://lake/t/**/*", ID)) == everything
    assert ids(read(["s3://lake/t/**/*.parquet", "s3://lake/t/day=1?/"], ID)) == [10, 110, 2, 102]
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


@pytest.mark.slow
def test_a_listing_of_several_pages(s3):
    for number in range(1005):
        s3.put_object(Bucket="lake", Key=f"many/{number:04}.csv", Body=f"id\n{number}\n".encode())
    assert ids(read("s3://lake/many", ID, shard=(4, 200))) == [4, 204, 404, 604, 804, 1004]
    assert ids(read("s3://lake/many/100?.csv", ID)) == [1000, 1001, 1002, 1003, 1004]
