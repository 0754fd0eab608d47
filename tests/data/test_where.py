"""`where` gives the same rows in every format, pruned or not, against plain Python."""

import datetime
import math
import operator
import random

import fastavro
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest

from tests.data.files import write
from tfext._reading import Selection, scan
from tfext._reading.formats.arrays import as_list
from tfext.data import Csv

pytestmark = pytest.mark.filterwarnings("ignore:`where` matches no folder")
field = pc.field
CELLS = {
    "day": [1, 2, 10, None],
    "rate": [0.1, 3.0, -0.0, 7.5, math.nan, None],
    "word": ["a", "bb", "é", "", None],
}
CONSTANTS = {"day": [1, 2, 2.5, 10], "rate": [0, 0.1, 3, 7.5], "word": ["a", "b", "bb", "é"]}
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def chosen(source, where, format=None):
    chunks = scan(source, ["id"], format, Selection(where=where))
    cells = (cell for chunk in chunks for cell in as_list(chunk.batch["id"]).flatten().to_pylist())
    return sorted(map(int, cells))


def value(row, key):
    return None if row[key] == "" or row[key] != row[key] else row[key]


def condition(generator, depth=2):
    """An expression, and a function that gives its value for a row: true, false or None."""
    kind = generator.choice(["compare", "compare", "null", "among", *["not", "and", "or"] * depth])
    key = generator.choice(list(CELLS))
    if kind == "compare":
        compare, other = generator.choice(COMPARISONS), generator.choice(CONSTANTS[key])
        return compare(
            field(key), other
        ), lambda row: None if value(row, key) is None else compare(value(row, key), other)
    if kind == "null":
        return field(key).is_null(), lambda row: value(row, key) is None
    if kind == "among":
        others = generator.sample([each for each in CONSTANTS[key] if each], 2)
        return field(key).isin(others), lambda row: value(row, key) in others
    (first, is_first), (second, is_second) = (condition(generator, depth - 1) for _ in range(2))
    if kind == "not":
        return ~first, lambda row: None if is_first(row) is None else not is_first(row)
    decisive = kind == "or"

    def both(row):
        parts = [is_first(row), is_second(row)]
        return decisive if decisive in parts else None if None in parts else not decisive

    return first | second if decisive else first & second, both


def write_rows(folder, kind, rows, name):
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    if kind == "avro":
        types = {"id": "long", "day": "long", "rate": "float", "word": "string"}
        fields = [{"name": key, "type": ["null", types[key]]} for key in columns]
        with open(folder / f"{name}.avro", "wb") as file:
            fastavro.writer(file, {"type": "record", "name": "R", "fields": fields}, rows)
    elif kind == "parquet":
        types = {"id": pa.int64(), "day": pa.int32(), "rate": pa.float32(), "word": pa.string()}
        table = pa.table(columns, pa.schema((key, types[key]) for key in columns))
        pyarrow.parquet.write_table(table, folder / f"{name}.parquet", row_group_size=2)
    else:
        write(folder, kind, columns, name)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The same rows as a frame, a table and four lakes, where some files have a `day` too."""
    root, generator, rows = tmp_path_factory.mktemp("lakes"), random.Random(0), []
    for day in CELLS["day"]:
        for stores_day in False, True:
            part = []
            for _ in range(4):  # In pairs, so that row groups have narrow bounds.
                cells = {key: generator.choice(values) for key, values in CELLS.items()}
                changed = generator.choice(list(CELLS))
                part += [cells, cells | {changed: generator.choice(CELLS[changed])}]
            part = [row | {"id": len(rows) + at} for at, row in enumerate(part)]
            part = [row if stores_day else row | {"day": day} for row in part]
            rows += part
            stored = [{k: v for k, v in row.items() if stores_day or k != "day"} for row in part]
            for kind in "csv", "parquet", "avro", "tfrecord":
                folder = root / kind / f"day={day or '__HIVE_DEFAULT_PARTITION__'}"
                folder.mkdir(parents=True, exist_ok=True)
                write_rows(folder, kind, stored, f"part-{stores_day}")
    lakes = {folder.name: folder for folder in root.iterdir()}
    return rows, lakes | {"frame": pd.DataFrame(rows), "table": pa.Table.from_pylist(rows)}


@pytest.mark.parametrize(
    ("name", "count"),
    [
        # test_lake.py has `where` for the other formats on the older version sets.
        pytest.param("parquet", 80, marks=pytest.mark.versions),
        ("csv", 25),
        pytest.param("avro", 8, marks=pytest.mark.versions),
        ("tfrecord", 3),
        pytest.param("frame", 25, marks=pytest.mark.versions),
        ("table", 25),
    ],
)
def test_any_condition_gives_the_rows_that_meet_it(sources, name, count):
    rows, by_name = sources
    generator = random.Random(name)
    for _ in range(count):
        where, meets = condition(generator)
        assert chosen(by_name[name], where) == [row["id"] for row in rows if meets(row)], where


def test_nan_and_empty_text_are_asked_for_as_null():
    table = pa.table({"id": [0, 1, 2], "rate": [math.nan, 3, 4], "word": ["", "a", None]})
    assert chosen(table, field("rate") != 3) == [2]
    assert chosen(table, ~field("rate").is_nan() & (field("word") != "")) == [1]
    for where in field("rate").is_nan(), field("word") == "":
        with pytest.raises(ValueError, match=r"Ask with is_null\(\)"):
            chosen(table, where)


def test_a_word_for_missing_is_null_among_numbers_only(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id,x,land,y\n0,NA,NA,NA\n1,2.5,DE,NA\n")
    assert chosen(path, field("x").is_valid()) == [1]
    assert chosen(path, field("land").is_valid()) == [0, 1]
    with pytest.raises(ValueError, match=r"row 1: 'y' has only 'NA' here.*missing=\['NA'\]"):
        chosen(path, field("y").is_valid())
    assert chosen(path, field("y").is_null(), Csv(missing=["NA"])) == [0, 1]


def test_an_empty_list_and_none_are_alike(tmp_path):
    columns = {"id": [0, 1, 2], "tags": [["a", "b"], [], None]}
    files = [write(tmp_path, kind, columns) for kind in ("parquet", "tfrecord")]
    for source in [pa.table(columns), *files]:
        assert chosen(source, field("tags").is_null()) == [1, 2]
        assert chosen(source, pc.list_value_length(field("tags")) < 2) == [1, 2]


def test_dividing_text_says_whether_the_fraction_counts(tmp_path):
    path = write(tmp_path, "csv", {"id": [2, 3, 4]})
    assert chosen(path, field("id") / 2.0 > 1) == [3, 4]
    assert chosen(path, field("id").cast(pa.int64()) / 2 > 1) == [4]
    with pytest.raises(ValueError, match="`where` divides, and 'id' is text"):
        chosen(path, field("id") / 2 > 1)


def test_a_field_may_be_named_like_a_function(tmp_path):
    path = write(tmp_path, "csv", {"id": [0, 1], "dividend": [2**53, 2**53 + 1]})
    assert chosen(path, field("dividend") == 2**53 + 1) == [1]


@pytest.mark.versions
def test_fields_of_any_name_and_type_are_found():
    columns = {
        "a (b) in c": [1, 2],
        "Mixed Case": ["x", "y"],
        "user": [{"home (old)": {"zip": 1}}, {"home (old)": {"zip": 2}}],
        "clock": [datetime.time(1), datetime.time(2)],
        "wait": [datetime.timedelta(1), datetime.timedelta(2)],
        "long": ["1", str(2**64 - 1)],
    }
    where = (field("a (b) in c") > 1) & pc.starts_with(field("mixed case"), "y")
    where &= (field("user", "home (old)", "zip") == 2) & (field("clock") > datetime.time(1))
    where &= field("wait") > datetime.timedelta(1)
    where &= field("long") == pa.scalar(2**64 - 1, pa.uint64())
    assert chosen(pa.table({"id": [0, 1], **columns}), where) == [1]
    with pytest.raises(ValueError, match="by name"):
        chosen(pa.table({"id": [0]}), field(0) == 0)
