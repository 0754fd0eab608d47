"""The files that pandas, Polars, DuckDB and Spark wrote with tests/fixtures/write_lake.py."""

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.data.files import collect, fault, integer, text
from tfext import feature_column as fc
from tfext.data import Csv, read

pytestmark = pytest.mark.versions
LAKE = ROOT / "tests" / "fixtures" / "lake"


def number(key, shape=1):
    return fc.numeric_column(key, shape, default_value=[9] * shape)


def single(*values):
    return [[value] for value in values]


FLAT = {
    number("tiny"): single(-128, 127, 9),
    integer("big"): single(-(2**63), 2**63 - 1, -1),
    number("real"): single(-1.5, np.float32(3e38), 9),
    number("flag"): single(1, 0, 9),
    text("text"): single('12" single, \\ "b"', "C:\\Köln", ""),
    integer("money"): single(0, 2**53 + 1, -1),
    text("day"): single("0001-01-01", "9999-12-31", ""),
    text("moment"): single("1969-12-31 23:59:59.5", "2024-01-02", ""),
}
LISTS = {
    text("tags"): [["a", "it's, b", 'c "d"'], [""] * 3, [""] * 3],
    integer("ids"): [[2**53 + 1, -2], [7, -1], [-1, -1]],
}
STRUCTS = {
    number("user.age"): single(30, 9, 9),
    text("user.home.city"): single("Ulm", "", ""),
    integer("items.id"): [[1, 2], [-1, -1], [-1, -1]],
    fc.sequence_numeric_column("items.price"): [[0.5], [], []],
}


def check(name, expected, **options):
    got = collect(read(LAKE / name, [*expected], **options))
    assert got == {column.key: rows for column, rows in expected.items()}


@pytest.mark.parametrize("writer", ["pandas", "polars", "duckdb", "spark", "spark_legacy"])
def test_parquet_of_each_writer(writer):
    expected = FLAT | LISTS | STRUCTS | {text("money"): single("0", str(2**53 + 1), "")}
    del expected[integer("money")]
    check(f"{writer}.parquet", expected)


@pytest.mark.parametrize("writer", ["pandas", "polars", "duckdb", "spark"])
def test_csv_of_each_writer(writer):
    lists = LISTS if writer in ("pandas", "duckdb") else {}
    escape = "\\" if writer == "spark" else None
    csv = Csv(lists={column.key: "," for column in lists}, times=["moment"], escape=escape)
    check(f"{writer}.csv", FLAT | lists, format=csv)


def test_csv_of_numpy_arrays():
    check("numpy.csv", LISTS, format=Csv(lists={"tags": ",", "ids": ","}))


def test_all_writers_together_shuffled_and_sharded():
    paths = [LAKE / f"{writer}.parquet" for writer in ["pandas", "polars", "duckdb", "spark"]]
    expected = FLAT | {column: rows for column, rows in STRUCTS.items() if "user" in column.key}
    seen = []
    for index in 0, 1, 4:
        options = {"shuffle": True, "seed": 0, "shard": (index, 5)}
        got = collect(read(paths, [*expected], keep=["row"], **options))
        rows = [row for [row] in got.pop("row")]
        assert got == {c.key: [cells[row] for row in rows] for c, cells in expected.items()}
        seen += rows
    assert set(seen) == {0, 1, 2}


UNSIGNED = {text("unsigned"): single("0", str(2**64 - 1), "")}
CLOCK = {text("clock"): single("00:00:00", "23:59:59.5", "")}
WAIT = {text("wait"): single("1.5", "-86400", "")}
ZONED = {text("zoned"): single("2024-01-02 03:04:05", "2024-07-01", "")}
FAR = single("0001-01-01", "9999-12-31 23:59:59.999999", "")
ID = "01234567-89ab-cdef-0123-456789abcdef"
OWN = {
    "pandas": {
        **UNSIGNED,
        **WAIT,
        **ZONED,
        number("half"): single(0.5, 65504, 9),
        text("category"): single("b", "a", ""),
        number("band.right"): single(1, 2.5, 9),
    },
    "polars": {
        **UNSIGNED,
        **WAIT,
        **CLOCK,
        text("category"): single("b", "a", ""),
        text("choice"): single("b", "a", ""),
        number("pair", 2): [[1, 2], [3, 4], [5, 6]],
        number("nothing"): single(9, 9, 9),
    },
    "duckdb": {
        **UNSIGNED,
        **CLOCK,
        **ZONED,
        text("uuid"): single(ID, "ffffffff-ffff-ffff-ffff-ffffffffffff", ""),
        text("uuids"): single(ID, "", ""),
        text("choice"): single("b", "a", ""),
        text("json"): single('{"a":1}', "[]", ""),
        text("cents"): single("1.5", "-0.07", ""),
        text("map.key"): single("a", "", ""),
        integer("map.value"): single(1, -1, -1),
    },
    "spark": {
        number("vector", 3): [[1, 0, 2.5], [0, 4, 0], [9, 9, 9]],
        integer("vector.indices"): [[0, 1, 2], [1, -1, -1], [-1, -1, -1]],
        fc.sequence_numeric_column("vector.values"): [[1, 0, 2.5], [4], []],
        integer("vector.size"): single(3, 3, -1),
        fc.sequence_numeric_column("vectors", 3): [[1, 0, 2.5], [0, 4, 0], []],
        text("far"): FAR,
        text("at.far"): FAR,
    },
}


@pytest.mark.parametrize("writer", OWN)
def test_each_writers_own_types(writer):
    check(f"{writer}_own.parquet", OWN[writer])


@pytest.mark.parametrize(
    ("writer", "column", "words"),
    [
        ("pandas", integer("unsigned"), "18446744073709551615, which is out of range for int64"),
        ("duckdb", text("huge"), "lost the last digits"),
        ("duckdb", text("endless"), "out of range for timestamp"),
        ("spark", number("vector", 2), "has 3 values"),
    ],
)
def test_values_that_no_column_can_hold(writer, column, words):
    assert words in fault(read(LAKE / f"{writer}_own.parquet", [column]))


@pytest.mark.parametrize(
    ("writer", "column", "words"),
    [
        ("pandas", integer("month"), "pandas.period"),
        ("polars", number("wait"), r"duration\[ms\]"),
        ("duckdb", text("span"), "interval"),
        ("duckdb", text("map"), "'map.key', 'map.value'"),
    ],
)
def test_types_that_no_column_can_take(writer, column, words):
    with pytest.raises(ValueError, match=f"{writer}_own.parquet: '{column.key}'.*{words}"):
        read(LAKE / f"{writer}_own.parquet", [column])


@pytest.mark.parametrize("codec", ["snappy", "zstandard"])
def test_avro_of_the_java_library(codec):
    expected = {
        integer("shop.value"): single(1, 1, 1),
        text("user.value"): single("u", "u", "u"),
        integer("other_shop.value"): single(2, 2, 2),
        text("id"): single(str(2**53 + 1), "007", ""),
        text("moment"): single(*["1969-12-31 23:59:59.5"] * 3),
    }
    check(f"java_{codec}.avro", expected)
