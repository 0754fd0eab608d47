import importlib.util
import os

import pytest
import tensorflow as tf

import tfext
from tests.data.test_s3 import server, through_arrow  # noqa: F401
from tests.export.cases import called, doubling
from tfext import feature_column as fc
from tfext._core import FileSystem
from tfext.layers import DenseFeatures

ONE = {"n": tf.constant([[1.0]])}
WARM_UP = "assets.extra/tf_serving_warmup_requests"


def score(path):
    served = tf.saved_model.load(path)
    return served.signatures["serving_default"](**ONE)["output_0"].numpy().item()


def files(path):
    return {str(file.relative_to(path)) for file in path.rglob("*") if file.is_file()}


def test_what_is_not_an_earlier_export_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets/labels.txt").write_text("mine")
    tf.saved_model.save(tf.Module(), "foreign")
    model, before = doubling(), files(tmp_path)
    for path in "", "/":
        with pytest.raises(ValueError, match="path is empty"):
            tfext.export_saved_model(model, path)
    for path in ".", "foreign", "assets", "assets/labels.txt":
        with pytest.raises(ValueError, match="is not a SavedModel that export_saved_model wrote"):
            tfext.export_saved_model(model, path)
    assert files(tmp_path) == before


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    tfext.export_saved_model(tfext.models.linear([fc.numeric_column("x")]), "~/served")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert (tmp_path / "home/served/saved_model.pb").exists()


@pytest.mark.parametrize("from_inside", [False, True])
def test_only_our_files_are_replaced(from_inside, tmp_path, monkeypatch):
    path, words = tmp_path / "served", {"w": tf.constant([["7"]])}
    ids = fc.categorical_column_with_vocabulary_list("w", map(str, range(1001)))
    model = called(words, DenseFeatures([fc.indicator_column(ids)]))
    tfext.export_saved_model(model, path, like=words)
    added = {WARM_UP, "assets/lookup_0.keys", "assets/lookup_0.values"}
    assert added < (first := files(path))
    mine = {"assets/labels.txt", "assets/deep/er.txt", "variables/notes", "assets.extra/a", "b"}
    for name in mine:
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text(name)
    (path / "empty").mkdir()
    (path / "link").symlink_to(path / "assets/deep")

    monkeypatch.chdir(path if from_inside else tmp_path)
    tfext.export_saved_model(doubling(), "." if from_inside else "served/")
    assert files(path) - {"link/er.txt"} == first - added | mine
    assert all((path / name).read_text() == name for name in mine)
    assert (path / "empty").is_dir() and (path / "link").is_symlink()
    assert os.listdir(tmp_path) == ["served"] and os.path.exists(os.getcwd())
    assert score(path) == 2
    if from_inside:
        return

    (path / WARM_UP).write_text("mine")
    tfext.export_saved_model(doubling(3.0), path, like=ONE)
    (path / "assets/lookup_0.keys").write_text("mine")
    with pytest.raises(ValueError, match="your own 'assets/lookup_0.keys'"):
        tfext.export_saved_model(model, path)
    assert (path / WARM_UP).read_text() == (path / "assets/lookup_0.keys").read_text() == "mine"
    assert score(path) == 3


def download(client, prefix, folder):
    for found in client.list_objects_v2(Bucket="models", Prefix=prefix).get("Contents", []):
        if not found["Key"].endswith("/"):
            file = folder / found["Key"].removeprefix(prefix)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(client.get_object(Bucket="models", Key=found["Key"])["Body"].read())
    return folder


@pytest.mark.versions
def test_an_object_store_never_shows_a_graph_without_its_weights(server, tmp_path, monkeypatch):  # noqa: F811
    server.create_bucket(Bucket="models")
    uri, states, upload = "s3://models/shop/1", [], FileSystem.upload

    def watched(system, local, path):
        if path.endswith("variables.index") and breaks:
            raise OSError("the network is down")
        upload(system, local, path)
        states.append(files(download(server, "shop/1/", tmp_path / str(len(states)))))

    monkeypatch.setattr(FileSystem, "upload", watched)
    breaks = False
    tfext.export_saved_model(doubling(), uri, like=ONE)
    assert ["saved_model.pb" in each for each in states] == [False] * (len(states) - 1) + [True]
    assert WARM_UP in states[-1]

    server.put_object(Bucket="models", Key="shop/1/assets/labels.txt", Body=b"mine")
    breaks = True
    with pytest.raises(OSError, match="network is down"):
        tfext.export_saved_model(doubling(3.0), uri)
    assert "saved_model.pb" not in files(download(server, "shop/1/", tmp_path / "broken"))
    breaks = False
    tfext.export_saved_model(doubling(4.0), uri)
    tfext.export_saved_model(doubling(4.0), tmp_path / "local")
    last = download(server, "shop/1/", tmp_path / "last")
    assert files(last) == files(tmp_path / "local") | {"assets/labels.txt"}
    assert score(last) == 4
    with pytest.raises(ValueError, match="is not a SavedModel"):
        tfext.export_saved_model(doubling(), "s3://models/shop")


@pytest.mark.versions
@pytest.mark.skipif(not importlib.util.find_spec("tensorflow_io"), reason="It is not installed.")
def test_the_same_store_through_tensorflow_io(server, run_python, tmp_path):  # noqa: F811
    """In a process of its own, since tensorflow-io's S3 client aborts when Python exits."""
    server.create_bucket(Bucket="models")
    script = """
import os, tensorflow as tf, tfext
from tests.export.cases import doubling
for factor in 2.0, 3.0:
    tfext.export_saved_model(doubling(factor), "s3://models/io/1")
print("s3" in tf.io.gfile.get_registered_schemes(), flush=True)
os._exit(0)
"""
    assert run_python(script) == "True\n"
    assert score(download(server, "io/1/", tmp_path / "copy")) == 3
