"""What tensorflow-io adds. All but the first tests need it, and so TensorFlow 2.16."""

import sys

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

from tests.data.files import integer, scalars, write
from tfext import feature_column as fc
from tfext._compat import tensorflow_io
from tfext.data import interleave, mix, read
from tfext.layers import DenseFeatures

pytestmark = pytest.mark.versions


def test_without_it_the_error_names_versions_that_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_io", None)
    with pytest.raises(ImportError, match=r"TensorFlow 2\.16.*pip install .\.\[io\]"):
        tensorflow_io.load()
    assert scalars(read(pa.table({"id": [1]}), [integer("id")])) == {"id": [1]}


def test_where_it_cannot_load_the_error_is_the_same(tmp_path, monkeypatch):
    (tmp_path / "tensorflow_io.py").write_text("raise NotImplementedError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorflow_io", raising=False)
    with pytest.raises(ImportError, match=r"cannot load.*TensorFlow 2\.16"):
        tensorflow_io.load()


@pytest.fixture
def tfio():
    return pytest.importorskip("tensorflow_io")


@pytest.fixture
def write_avro(tfio, tmp_path):
    import fastavro

    def write(types, rows, name="rows", codec="null"):
        fields = [{"name": key, "type": kind} for key, kind in types.items()]
        schema = {"type": "record", "name": "Row", "fields": fields}
        with open(tmp_path / f"{name}.avro", "wb") as file:
            fastavro.writer(file, schema, rows, codec, sync_interval=200)
        return tmp_path / f"{name}.avro"

    return write


def test_its_datasets_interleave_and_mix(tfio, write_avro):
    # Avro writes 1 as the byte 2, 2 as 4, and so on.
    paths = [str(write_avro({"id": "long"}, [{"id": id}] * 2, f"part-{id}")) for id in (1, 2)]
    records = tfio.experimental.columnar.AvroRecordDataset
    woven = interleave(tf.data.Dataset.from_tensor_slices(paths), records, 2, 1, 2)
    mixed = mix(map(records, paths))
    assert list(woven.as_numpy_iterator()) == list(mixed.as_numpy_iterator()) == [b"\2", b"\4"] * 2


def test_its_file_systems_are_loaded_on_demand(tfio, tmp_path, run_python):
    (tmp_path / "rows.csv").write_text("id\n7\n8\n")
    script = """
import subprocess, sys
from tfext import data, feature_column as fc
assert "tensorflow_io" not in sys.modules
command = [sys.executable, "-u", "-m", "http.server", "0", "--bind", "127.0.0.1"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        url = server.stdout.readline().split("(")[1].split(")")[0]
        [batch] = data.read(url + "rows.csv", [fc.numeric_column("id")])
        print(batch["id"].numpy().tolist())
    finally:
        server.terminate()
"""
    assert run_python(script, no_proxy="127.0.0.1") == "[[7.0], [8.0]]\n"


def test_its_datasets_feed_dense_features_through_interleave(tfio, tmp_path):
    cities, paths = ["Ulm", "Bonn", "Kiel"], []
    for number, city in enumerate(cities):
        rows = {"city": [city] * 2, "fare": [number, number + 0.5]}
        paths.append(str(write(tmp_path, "parquet", rows, city)))
    spec = {"city": tf.string, "fare": tf.float64}
    files = tf.data.Dataset.from_tensor_slices(paths)
    rows = interleave(files, lambda path: tfio.IODataset.from_parquet(path, spec), cycle_length=3)
    city = fc.categorical_column_with_vocabulary_list("city", cities)
    layer = DenseFeatures([fc.indicator_column(city), fc.numeric_column("fare")])
    [batch] = rows.batch(6)
    expected = [[*np.eye(3)[file], file + half] for half in (0, 0.5) for file in range(3)]
    assert layer(dict(batch)).numpy().tolist() == expected
