"""Avro files."""

import datetime
import random
import uuid
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest
import tensorflow as tf

from tests.data.files import collect, fault, integer, scalars, text
from tfext import feature_column as fc
from tfext._core.fields import Field
from tfext._reading import scan
from tfext._reading.formats import avro
from tfext.data import read


def record(name, /, **types):
    fields = [{"name": key, "type": kind} for key, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def array(items):
    return {"type": "array", "items": items}


def logical(name, kind="long", **more):
    return {"type": kind, "logicalType": name, **more}


@pytest.fixture
def write(tmp_path):
    def write(types, rows, name="rows", codec="null"):
        with open(tmp_path / f"{name}.avro", "wb") as file:
            fastavro.writer(file, record("Row", **types), rows, codec, sync_interval=200)
        return tmp_path / f"{name}.avro"

    return write


TYPES = {
    "extras": {"type": "map", "values": ["null", "string", "double"]},
    "id": ["null", "long"],
    "parent": ["null", record("Node", label="long", next=["null", "Node"])],
    "city": ["string", "null"],
    "size": {"type": "enum", "name": "Size", "symbols": ["S", "M"]},
    "old_size": "Size",
    "code": {"type": "fixed", "name": "Code", "size": 2},
    "tags": ["null", array(["null", "string"])],
    "grid": array(array("float")),
    "cart": array(record("Item", id="int", name="string")),
    "paid": "boolean",
    "fare": ["null", "double"],
}


def random_row(generator):
    pick = generator.choice
    return {
        "extras": pick([{}, {"a": None, "b": "x", "c": 1.5}]),
        "id": pick([None, 0, -2, 64, 2**53 + 1, -(2**63), 2**63 - 1]),
        "parent": pick([None, {"label": 1, "next": pick([None, {"label": 2, "next": None}])}]),
        "city": pick([None, "", "Köln", "x" * 200]),
        "size": pick("SM"),
        "old_size": pick("SM"),
        "code": pick([b"ab", b"cd"]),
        "tags": pick([None, generator.choices(["a", "bb", None], k=generator.randrange(4))]),
        "grid": [[pick([0.5, 2.0]), 1.0], [3.0, pick([0.0, -1.0])]],
        "cart": [{"id": pick([1, 2]), "name": "n"}] * generator.randrange(3),
        "paid": pick([True, False]),
        "fare": pick([None, generator.random()]),
    }


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_shards_equal_the_same_rows_in_a_table(write, tmp_path, monkeypatch, codec):
    monkeypatch.setattr(avro, "_BATCH_ROWS", 30)
    generator = random.Random(0)
    rows = [random_row(generator) for _ in range(150)]
    for number, part in enumerate([rows[:50], [], rows[50:]]):
        write(TYPES, part, f"part-{number}", codec)
    columns = [*map(integer, ["id", "parent.next.label", "cart.id"])]
    columns += map(text, ["city", "size", "old_size", "code", "tags"])
    columns += [fc.numeric_column("grid", (2, 2)), fc.numeric_column("paid")]
    columns += [fc.numeric_column("fare", default_value=-1)]
    table = pa.table({key: [row[key] for row in rows] for key in TYPES if key != "extras"})
    assert collect(read(tmp_path, columns)) == collect(read(table, columns))


def test_equal_names_in_two_namespaces(write):
    def sizes(namespace, *symbols):
        return {"type": "enum", "name": "Size", "namespace": namespace, "symbols": symbols}

    shoe = record("shoes.Shoe", size=sizes("shoes", "EU40", "EU41"), other="Size")
    types = {"hat": sizes("hats", "S", "M"), "shoe": shoe, "cap": "hats.Size"}
    path = write(types, [{"hat": "S", "shoe": {"size": "EU41", "other": "EU40"}, "cap": "M"}])
    got = scalars(read(path, map(text, ["hat", "shoe.size", "shoe.other", "cap"])))
    assert got == {"hat": ["S"], "shoe.size": ["EU41"], "shoe.other": ["EU40"], "cap": ["M"]}


def test_each_value_of_a_union_is_read_by_its_own_type(write):
    types = {
        "id": ["null", "int", "long", "double", "string"],
        "tags": ["null", "string", array(["long", "string"])],
        "event": ["null", record("Click", ad="long", at="int"), record("Buy", ad="string")],
    }
    columns = {
        "id": [2**53 + 1, 8.0, "007", None, 2.5],
        "tags": ["a", [1, "b"], None, [], "c"],
        "event": [("Buy", {"ad": "x"}), None, ("Click", {"ad": 5, "at": 1}), None, None],
    }
    path = write(types, [{key: columns[key][row] for key in types} for row in range(5)])
    assert "row 5: 'id' has the value 2.5" in fault(read(path, [text("id")]))
    with pytest.warns(UserWarning, match="Skipped 1 bad row"):
        got = scalars(read(path, [integer("id")], skip_bad_rows=True))
    assert got == {"id": [2**53 + 1, 8, 7, -1]}
    columns = [text("id"), text("tags"), text("event.ad"), integer("event.at")]
    with pytest.warns(UserWarning, match="Skipped 1 bad row"):
        got = collect(read(path, columns, shard=(0, 2), skip_bad_rows=True))
    assert got == {
        "id": [[str(2**53 + 1)], ["007"]],
        "tags": [["a"], [""]],
        "event.ad": [["x"], ["5"]],
        "event.at": [[-1], [1]],
    }
    assert collect(read(path, [text("tags")], shard=(1, 2))) == {"tags": [["1", "b"], ["", ""]]}


ID = uuid.UUID(int=2**127 + 5)
HALF = "1970-01-01 00:00:00.5"
LOGICAL = {
    "day": (logical("date", "int"), datetime.date(9999, 12, 31), "9999-12-31"),
    "clock": (logical("time-millis", "int"), 500, "00:00:00.5"),
    "fine_clock": (logical("time-micros"), 500_000, "00:00:00.5"),
    "millis": (logical("timestamp-millis"), 500, HALF),
    "micros": (["null", logical("local-timestamp-micros")], 500_000, HALF),
    "nanos": (logical("timestamp-nanos"), 500_000_000, HALF),
    "price": (logical("decimal", "bytes", precision=38, scale=10), Decimal("-7.50"), "-7.5"),
    "big": (logical("decimal", "fixed", size=16, precision=38), Decimal("9" * 38), "9" * 38),
    "uuid": (logical("uuid", "string"), ID, str(ID)),
    "packed": (logical("uuid", "fixed", size=16), ID.bytes, str(ID)),
    "custom": (logical("unheard-of"), 3, "3"),
}


def test_logical_types(write):
    types = {key: kind for key, (kind, _, _) in LOGICAL.items()}
    types |= {key: {**types[key], "name": key} for key in ["big", "packed"]}
    types["never"] = logical("timestamp-millis")
    path = write(types, [{key: row[1] for key, row in LOGICAL.items()} | {"never": 2**63 - 1}])
    assert scalars(read(path, map(text, LOGICAL))) == {k: [row[2]] for k, row in LOGICAL.items()}
    got = scalars(read(path, [integer("never"), fc.numeric_column("price")], keep=["millis"]))
    assert got == {"never": [2**63 - 1], "price": [-7.5], "millis": [500]}


def test_a_union_of_dates_and_numbers_is_refused_only_where_it_is_read(write):
    path = write({"id": "int", "at": [logical("date", "int"), "long"]}, [{"id": 1, "at": 5}])
    assert scalars(read(path, [integer("id")])) == {"id": [1]}
    with pytest.raises(ValueError, match="'at' is a union whose values do not tell"):
        read(path, [text("at")])


def test_such_a_union_does_not_hide_the_names_of_the_other_fields(write, tmp_path):
    (tmp_path / "day=3").mkdir()
    types = {"id": "int", "at": [logical("date", "int"), "long"]}
    write(types, [{"id": 1, "at": 5}, {"id": 2, "at": 6}], "day=3/rows")
    assert scalars(read(tmp_path, [integer("id"), integer("day")])) == {"id": [1, 2], "day": [3, 3]}


def test_times_as_numbers_must_keep_their_unit(write, tmp_path):
    write({"at": logical("timestamp-millis")}, [{"at": 500}], "a")
    write({"at": logical("timestamp-micros")}, [{"at": 500_000}], "b")
    assert scalars(read(tmp_path, [text("at")])) == {"at": [HALF, HALF]}
    message = fault(read(tmp_path, [fc.numeric_column("at")]))
    assert all(word in message for word in ["b.avro", "timestamp[us]", "timestamp[ms]"]), message


def test_text_that_is_not_utf8_and_a_default_of_the_wrong_type(write):
    path = write({"city": "string", "x" * 20: "int"}, [{"city": "Koln", "x" * 20: 1}])
    data = path.read_bytes().replace(b"Koln", b"K\xf6ln")
    path.write_bytes(data.replace(b'"' + b"x" * 20 + b'"', b'"xxxxx","default":null'))
    [batch] = read(path, [text("city")])
    assert batch["city"].numpy().tolist() == [[b"K\xf6ln"]]


def test_faults_name_the_file(write):
    path = write(TYPES, [random_row(random.Random(0))])
    with pytest.raises(ValueError, match="rows.avro.*'cty' .did you mean 'city'"):
        read(path, [text("cty")])
    with pytest.raises(ValueError, match="'extras.key', 'extras.value'"):
        read(path, [text("extras")])
    with pytest.raises(ValueError, match="'x' has the type dense_union"):
        read(write({"x": ["long", record("R", a="int")]}, []), [text("x")])
    path.write_text("id\n1\n")
    with pytest.raises(ValueError, match="rows.avro: is not an Avro container"):
        read(path, [text("id")])


@pytest.mark.parametrize("codec", ["null", "deflate"])
def test_a_file_cut_off_anywhere_but_between_blocks_is_an_error(write, codec):
    path = write({"id": "long"}, [{"id": 1}] * 300, codec=codec)
    data = path.read_bytes()
    for size in range(4, len(data)):
        if not data[:size].endswith(data[-16:]):
            path.write_bytes(data[:size])
            with pytest.raises(ValueError, match="rows.avro: cannot be read"):
                list(scan(path, ["id"]).values({"id": Field("id", tf.int64, None)}))


def test_infer_names_the_field_that_it_cannot_read(write):
    path = write({"n": "int", "next": ["null", "Row"]}, [{"n": 1, "next": None}])
    with pytest.raises(ValueError, match="'next.next[.a-z]*' is a struct"):
        fc.infer(path)
