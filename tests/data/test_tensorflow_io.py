"""What tensorflow-io adds. All but the first tests need it, and so TensorFlow 2.16."""

import random
import sys

import pyarrow as pa
import pytest
import tensorflow as tf

from tests.data.files import collect, fault, integer, scalars, text
from tfext import feature_column as fc
from tfext._compat import tensorflow_io
from tfext.data import interleave, mix, read

pytestmark = pytest.mark.versions


def test_without_it_the_error_names_versions_that_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_io", None)
    (tmp_path / "rows.avro").write_bytes(b"Obj\x01")
    with pytest.raises(ImportError, match=r"TensorFlow 2\.16.*pip install .\.\[io\]"):
        read(tmp_path, [integer("id")])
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


def array(items):
    return {"type": "array", "items": items}


TYPES = {
    "extras": {"type": "map", "values": ["null", "string", "double"]},
    "id": ["null", "long"],
    "parent": [
        "null",
        {"type": "record", "name": "Node", "fields": [{"name": "next", "type": ["null", "Node"]}]},
    ],
    "city": ["string", "null"],
    "size": {"type": "enum", "name": "Size", "symbols": ["S", "M"]},
    "old_size": "Size",
    "code": {"type": "fixed", "name": "Code", "size": 2},
    "tags": ["null", array(["null", "string"])],
    "grid": array(array("float")),
    "paid": "boolean",
    "fare": ["null", "double"],
}


def random_row(generator):
    pick = generator.choice
    return {
        "extras": pick([{}, {"a": None, "b": "x", "c": 1.5}]),
        "id": pick([None, 0, -2, 64, 2**53 + 1, -(2**63), 2**63 - 1]),
        "parent": pick([None, {"next": {"next": None}}]),
        "city": pick([None, "", "Köln", "x" * 200]),
        "size": pick("SM"),
        "old_size": pick("SM"),
        "code": pick([b"ab", b"cd"]),
        "tags": pick([None, generator.choices(["a", "bb", None], k=generator.randrange(4))]),
        "grid": [[pick([0.5, 2.0]), 1.0], [3.0, pick([0.0, -1.0])]],
        "paid": pick([True, False]),
        "fare": pick([None, generator.random()]),
    }


@pytest.mark.parametrize("codec", ["null", "deflate"])
def test_avro_shards_equal_the_same_rows_in_a_table(write_avro, tmp_path, codec):
    generator = random.Random(0)
    rows = [random_row(generator) for _ in range(300)]
    for number, part in enumerate([rows[:100], [], rows[100:]]):
        write_avro(TYPES, part, f"part-{number}", codec)
    columns = [integer("id"), *map(text, ["city", "size", "old_size", "code", "tags"])]
    columns += [fc.numeric_column("grid", (2, 2)), fc.numeric_column("paid")]
    columns += [fc.numeric_column("fare", default_value=-1)]
    table = pa.table({column.key: [row[column.key] for row in rows] for column in columns})
    assert collect(read(tmp_path, columns)) == collect(read(table, columns))


def test_avro_faults_name_the_file(write_avro):
    path = write_avro(TYPES, [random_row(random.Random(seed)) for seed in range(50)])
    with pytest.raises(ValueError, match="rows.avro.*'cty' .did you mean 'city'"):
        read(path, [text("cty")])
    with pytest.raises(ValueError, match="'extras'.*Avro map"):
        read(path, [text("extras")])
    path.write_bytes(path.read_bytes()[:-30])
    assert "rows.avro: cannot be read" in fault(read(path, [integer("id")]))
    with pytest.raises(ValueError, match="compressed with bzip2"):
        read(write_avro({"id": "long"}, [{"id": 1}], codec="bzip2"), [integer("id")])


def test_avro_nesting_has_a_limit(write_avro):
    deep = "long"
    for _ in range(40):
        deep = array(deep)
    with pytest.raises(ValueError, match="limit of 32"):
        read(write_avro({"id": "long", "deep": deep}, [{"id": 1, "deep": []}]), [integer("id")])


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
