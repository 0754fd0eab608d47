"""Every stored type, at its extremes and with nulls, gives the right value or names the cause."""

import contextlib
import math
import uuid
import warnings
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf

from tests.data.files import collect, fault, integer, scalars, text, write
from tfext import feature_column as fc
from tfext._core.fields import Field
from tfext._reading import Selection, scan
from tfext.data import read

BAD = object()  # A value that its column must refuse.


def integers(kind):
    limits = np.iinfo(str(kind))
    values = [int(limits.min), int(limits.max), 7]
    return pa.array(values, kind), [(value, str(value)) for value in values]


def floats(dtype):
    limits = np.finfo(dtype)
    edge = 2 ** (limits.nmant + 1)
    values = np.array(
        [limits.min, limits.tiny, 0.5, math.inf, edge, edge - 1, -0.0, math.nan], dtype
    )
    texts = [*[BAD] * 5, str(edge - 1), "0", None]
    return pa.array(values), list(zip([*map(float, values[:-1]), None], texts, strict=True))


def decimals(kind, *texts):
    values = [Decimal(each) for each in texts]
    return pa.array(values, kind), list(zip(values, texts, strict=True))


def words(kind):
    cells = {"-12": -12, "0x10": BAD, "0xFFFFFFFFFFFFFFFF": BAD, "010": 10, "1e999": 10**999}
    cells |= {"18446744073709551615": 2**64 - 1, "2.50": 2.5, " 8.0": 8, "t": 1, "é": BAD, "": None}
    return pa.array(cells, kind), [(number, cell or None) for cell, number in cells.items()]


def times(kind, cells):
    stored = pa.array(cells, pa.int32() if kind.bit_width == 32 else pa.int64())
    return stored.view(kind), [(TypeError, each) for each in cells.values()]


def instants(unit, second, zone=None):
    cells = {0: "1970-01-01", -second: "1969-12-31 23:59:59", 600 * second: "1970-01-01 00:10:00"}
    if second > 1:
        cells |= {-second // 2: "1969-12-31 23:59:59.5"}
        cells |= {1: f"1970-01-01 00:00:0{Decimal(1) / second:f}"}
        cells |= {2**63 - 1: "2262-04-11 23:47:16.854775807" if unit == "ns" else BAD}
    if unit != "ns":
        cells |= {-62_135_596_800 * second: "0001-01-01"}
    return times(pa.timestamp(unit, zone), cells)


UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
TEXTS = [pa.string(), pa.large_string(), pa.string_view()]
TEXTS += [pa.binary(), pa.large_binary(), pa.binary_view()]
# Each is an array, and the number and the text that each of its values stands for.
CASES = [
    *[integers(pa.type_for_alias(f"{u}int{bits}")) for u in ("", "u") for bits in (8, 16, 32, 64)],
    *map(floats, [np.float16, np.float32, np.float64]),
    decimals(pa.decimal128(38, 10), "7", "0", "-0.0000000001", "9007199254740993", "100", "9" * 28),
    decimals(pa.decimal128(4, 2), "-99.99", "1.5"),
    decimals(pa.decimal128(20, 0), "18446744073709551615", "-10"),
    decimals(pa.decimal128(5, -2), "-1200", "0"),
    decimals(pa.decimal256(76, 30), "9" * 46, "0." + "0" * 29 + "1", "10"),
    *[decimals(pa.decimal32(9, 3), "-0.5", "20") for _ in range(hasattr(pa, "decimal32"))],
    *map(words, TEXTS),
    (pa.array([b"12", b"\xff\0"], pa.binary(2)), [(12, "12"), (BAD, b"\xff\0")]),
    (pa.array([True, False]), [(1, "True"), (0, "False")]),
    (pa.nulls(1), [(None, None)]),
    *[instants(unit, second) for unit, second in UNITS.items()],
    instants("us", 10**6, "Asia/Tokyo"),
    times(pa.date32(), {-719_162: "0001-01-01", 2_932_896: "9999-12-31", 2**31 - 1: BAD}),
    times(pa.date64(), {-86_400_000: "1969-12-31"}),
    *[
        times(pa.time32(unit) if second < 10**6 else pa.time64(unit), cells)
        for unit, second in UNITS.items()
        for cells in [{0: "00:00:00", 86_390 * second: "23:59:50"}]
    ],
    *[times(pa.duration(u), {0: "0", -600 * second: "-600"}) for u, second in UNITS.items()],
    times(pa.duration("ns"), {-(2**63): "-9223372036.854775808", 1: "0.000000001"}),
    (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), [(TypeError, TypeError)]),
]
DTYPES = [tf.string, tf.int64, tf.int8, tf.uint64, tf.float16, tf.float32, tf.float64]


def expected(number, word, stored, dtype):
    if dtype == tf.string:
        return word.encode() if isinstance(word, str) else word
    if number is None or number is BAD or number is TypeError:
        return number
    if number == math.inf:
        return number if dtype.is_floating else BAD
    if dtype.is_floating:
        with np.errstate(over="ignore"):
            if abs(number) >= 2**1024 or np.isinf(dtype.as_numpy_dtype(float(number))):
                return BAD
        return float(number) if dtype == tf.float64 else float(np.float32(float(number)))
    is_whole = Fraction(number).denominator == 1 and int(dtype.min) <= number <= int(dtype.max)
    return int(number) if is_whole and not (pa.types.is_floating(stored) and word is BAD) else BAD


def one_each(values):
    return np.arange(len(values) + 1, dtype=np.int32)


LAYOUTS = {
    "plain": lambda values: values,
    "dictionary": lambda values: pa.DictionaryArray.from_arrays(one_each(values)[:-1], values),
    "runs": lambda values: pa.RunEndEncodedArray.from_arrays(one_each(values)[1:], values),
    "list": lambda values: pa.ListArray.from_arrays(one_each(values), values),
    "large list": lambda values: pa.LargeListArray.from_arrays(one_each(values), values),
    "fixed list": lambda values: pa.FixedSizeListArray.from_arrays(values, 1),
    "list view": lambda v: pa.ListViewArray.from_arrays(one_each(v)[:-1], [1] * len(v), v),
    "struct": lambda values: pa.StructArray.from_arrays([values], ["y"]),
}


def scanned(source, key, dtype, **options):
    """The one value of each row, by the row's number."""
    wanted = {"row": Field("row", tf.int64, None), "x": Field(key, dtype, None)}
    found = scan(source, ["row", key], None, Selection(**options)).values(wanted)
    rows = [row for batch in found for row in batch.to_pylist()]
    return {row["row"]: row["x"][0] if isinstance(row["x"], list) else row["x"] for row in rows}


def check(source, key, stored, meanings, dtypes):
    for dtype in dtypes:
        right = {n: expected(*meaning, stored, dtype) for n, meaning in enumerate(meanings)}
        if TypeError in right.values():
            with pytest.raises(ValueError, match=f"'{key}' has the type"):
                scanned(source, key, dtype)
            continue
        if bad := [row for row, value in right.items() if value is BAD]:
            with pytest.raises(ValueError, match=f"row {bad[0] + 1}: '{key}' has the value"):
                scanned(source, key, dtype)
        got = {}
        with warnings.catch_warnings(action="ignore"):
            for shard in (0, 2), (1, 2):
                got |= scanned(source, key, dtype, shard=shard, skip_bad_rows=True)
        assert got == {row: value for row, value in right.items() if value is not BAD}, dtype


@pytest.mark.parametrize(
    "names",
    [["plain"], pytest.param([*LAYOUTS][1:], marks=pytest.mark.slow)],
    ids=["plain", "others"],
)
@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[0].type))
def test_each_type_in_each_layout_and_dtype(case, names, tmp_path):
    values = pa.concat_arrays([case[0], case[0], pa.nulls(1, case[0].type)])[len(case[0]) :]
    meanings = [*case[1], (None, None)]
    for name in names:
        key, dtypes = "x.y" if name == "struct" else "x", DTYPES[: None if name == "plain" else 2]
        table = pa.table({"row": range(len(values)), "x": LAYOUTS[name](values)})
        check(table, key, values.type, meanings, dtypes)
        try:
            pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
        except (pa.ArrowException, OSError):  # Parquet has no such type.
            continue
        check(tmp_path / "rows.parquet", key, values.type, meanings, dtypes)


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.versions
def test_each_layout_of_a_slice(name):
    values, meanings = words(pa.string_view())
    table = pa.table({"row": range(-1, len(values) - 1), "x": LAYOUTS[name](values)})[1:]
    check(table, "x.y" if name == "struct" else "x", values.type, meanings[1:], DTYPES[:2])


@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[0].type))
@pytest.mark.slow
def test_a_value_alone_is_read_as_among_others(case):
    for row, meaning in enumerate(case[1]):
        table = pa.table({"row": [0], "x": case[0][row : row + 1]})
        check(table, "x", case[0].type, [meaning], DTYPES)


def readable(dtype):
    """A table with a field of each type that `dtype` takes, and what each field then gives."""
    columns, right = {}, {}
    for number, (values, meanings) in enumerate(CASES):
        found = [expected(*meaning, values.type, dtype) for meaning in meanings]
        good = [row for row, value in enumerate(found) if value not in (BAD, TypeError, None)]
        if good:
            ends = [values[row : row + 1] for row in (good[0], good[-1])]
            columns[f"f{number}"] = pa.concat_arrays([*ends, pa.nulls(1, values.type)])
            right[f"f{number}"] = [found[good[0]], found[good[-1]], None]
    return columns, right


KINDS = {
    "numeric": (tf.float32, lambda key: fc.numeric_column(key, default_value=-7), -7),
    "whole": (tf.int64, lambda key: fc.numeric_column(key, 1, -7, tf.int64), -7),
    "sequence": (tf.float32, fc.sequence_numeric_column, 0),
    "id": (tf.int64, integer, -1),
    "word": (tf.string, text, b""),
    "words": (tf.string, lambda key: fc.sequence_categorical_column_with_hash_bucket(key, 9), b""),
    "cross": (tf.string, lambda key: fc.crossed_column([key, "row"], 9), b""),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.versions
def test_all_types_in_each_kind_of_column_shuffled(kind):
    dtype, make, absent = KINDS[kind]
    columns, right = readable(dtype)
    table = pa.table({"row": range(3), **columns})
    [batch] = read(table, [integer("row"), *map(make, columns)], shuffle=True, seed=1)
    got = {
        key: (tf.sparse.to_dense(t) if isinstance(t, tf.SparseTensor) else t)
        .numpy()
        .ravel()
        .tolist()
        for key, t in batch.items()
    }
    rows = got.pop("row")
    assert len(got) >= 20
    assert got == {
        k: [absent if v[row] is None else v[row] for row in rows] for k, v in right.items()
    }


@pytest.mark.versions
def test_keep_loses_nothing():
    columns = {str(values.type): values[:2] for values, _ in CASES[:11]}
    got = scalars(read(pa.table(columns), [], keep=columns.keys()))
    assert got == {
        str(values.type): [n for n, _ in meanings[:2]] for values, meanings in CASES[:11]
    }
    with pytest.raises(ValueError, match="'x' cannot be read as bool"):
        read(pa.table({"x": [2]}), [], keep={"x": tf.bool})


@pytest.mark.versions
def test_all_types_drift_into_one_shuffled_and_sharded_field(tmp_path):
    right = {}
    for number, (values, meanings) in enumerate(CASES[:-1]):
        rows = range(100 * number, 100 * number + len(values))
        with contextlib.suppress(pa.ArrowException, OSError):
            table, path = pa.table({"row": rows, "x": values}), tmp_path / "next.tmp"
            pyarrow.parquet.write_table(table, path)
            path.rename(tmp_path / f"{number:02}.parquet")
            found = (expected(*meaning, values.type, tf.string) for meaning in meanings)
            right |= {row: word or b"" for row, word in zip(rows, found, strict=True)}
    got = {}
    for shard in (0, 2), (1, 2):
        options = {"shuffle": True, "seed": 1, "shard": shard, "skip_bad_rows": True}
        with pytest.warns(UserWarning, match="Skipped"):
            for batch in read(tmp_path / "*.parquet", [integer("row"), text("x")], **options):
                got |= zip(batch["row"].numpy().ravel(), batch["x"].numpy().ravel(), strict=True)
    assert len(right) > 100
    assert got == {row: word for row, word in right.items() if word is not BAD}


@pytest.mark.parametrize(
    ("later", "words"),
    [([[1, 2]], "the first file has 1"), ([{"a": 1}], "is a struct"), ([0.5], "not an integer")],
)
def test_a_drift_that_changes_the_meaning_names_its_file(tmp_path, later, words):
    write(tmp_path, "parquet", {"x": [1]}, "a")
    write(tmp_path, "parquet", {"x": later}, "b")
    message = fault(read(tmp_path, [integer("x")]))
    assert "b.parquet" in message
    assert words in message


def test_a_kept_id_is_never_rounded_to_a_float(tmp_path):
    write(tmp_path, "parquet", {"id": pa.array([1, None], pa.float32())}, "a")
    write(tmp_path, "parquet", {"id": [2**25, 2**24 + 1]}, "b")
    message = fault(read(tmp_path, [], keep=["id"]))
    assert "b.parquet, row 2" in message
    assert "16777217, which float32 would round" in message
    assert scalars(read(tmp_path, [], keep={"id": tf.int64})) == {"id": [1, -1, 2**25, 2**24 + 1]}


@pytest.mark.parametrize("cell", ["1.23457E+11", "9.007199254740992e+16", "1e+16"])
def test_an_id_that_was_written_as_a_float_is_refused(cell):
    table = pa.table({"x": ["1.23456789012E+11", "0e20", cell]})
    assert scalars(read(table[:2], [integer("x")])) == {"x": [123_456_789_012, 0]}
    assert "lost the last digits" in fault(read(table, [integer("x")]))
    amounts = scalars(read(table, [fc.numeric_column("x", dtype=tf.int64)]))
    assert amounts["x"][2] == Decimal(cell)


@pytest.mark.parametrize(
    "cells",
    [
        ["0001-01-01", "9999-12-31 23:59:59.999999"],
        ["1969-12-31 23:59:59.000000001", "2024-01-02"],
    ],
)
@pytest.mark.versions
def test_int96_keeps_its_range_and_its_digits(tmp_path, cells):
    unit = "us" if cells[0] < "1" else "ns"
    stored = pa.array([*cells, None]).cast(pa.timestamp(unit))
    table = pa.table({"x": stored, "xs": pa.ListArray.from_arrays([0, 3, 3, 3], stored)})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet", **options)
    got = collect(read(tmp_path, [text("x"), text("xs")]))
    assert got["x"] == [[cell] for cell in [*cells, ""]]
    assert got["xs"][0] == [*cells, ""]


@pytest.mark.versions
def test_python_objects_in_a_frame():
    class Vector:
        def toArray(self):
            return np.array([1.0, 2.0])

    day, id = pd.Timestamp("2024-01-02 03:00"), "01234567-89ab-cdef-0123-456789abcdef"
    frame = pd.DataFrame(
        {
            "time": [day.date(), day.to_pydatetime()],
            "id": [uuid.UUID(id), None],
            "grid": [np.eye(2), np.ones((2, 2))],
            "vector": [Vector(), Vector()],
            "rare": pd.arrays.SparseArray([0, 3]),
            "month": pd.period_range("2024-01", periods=2, freq="M"),
        }
    )
    columns = [text("time"), text("id"), integer("rare"), fc.numeric_column("vector", 2)]
    assert collect(read(frame, [*columns, fc.numeric_column("grid", (2, 2))])) == {
        "time": [["2024-01-02"], ["2024-01-02 03:00:00"]],
        "id": [[id], [""]],
        "rare": [[0], [3]],
        "grid": [[[1, 0], [0, 1]], [[1, 1], [1, 1]]],
        "vector": [[1, 2], [1, 2]],
    }
    with pytest.raises(ValueError, match="'month' has the type pandas.period"):
        read(frame, [text("month")])


def test_many_fields_keep_their_own_values_and_names():
    numbers = np.arange(3000).reshape(100, 30)
    cells = {f"f{n}": [None, *map(str, row)] for n, row in enumerate(numbers)}
    makers = [text, integer, lambda key: fc.numeric_column(key, default_value=-len(key))]
    columns = [makers[n % 3](key) for n, key in enumerate(cells)]
    assert scalars(read(pa.table(cells), columns)) == {
        f"f{n}": [["", *map(str, row)], [-1, *row], [-len(f"f{n}"), *row]][n % 3]
        for n, row in enumerate(numbers)
    }
    cells["f50"][7] = "x"
    assert "row 8: 'f50' has the value 'x'" in fault(read(pa.table(cells), columns))


def test_steps_of_another_size_are_not_cut_anew():
    table = pa.table({"x": [[[1, 2]], [[1, 2, 3], [4, 5, 6]]]})
    message = fault(read(table, [fc.sequence_numeric_column("x", 2)]))
    assert "row 2: 'x' has a step of 3 values, but its shape needs 2" in message


@pytest.mark.versions
def test_times_as_python_objects_lose_nothing():
    cells = ["2024-01-02 03:04:05", "2024-01-02 00:00:00.000000001"]
    times = [
        pd.Timestamp(cells[0], tz="UTC").tz_convert("Asia/Tokyo"),
        pd.Timestamp(cells[1]),
        pd.NaT,
    ]
    assert scalars(read(pd.DataFrame({"x": times}, dtype=object), [text("x")])) == {
        "x": [*cells, ""]
    }
    with pytest.raises(ValueError, match="'x' are not of one type"):
        read(pd.DataFrame({"x": [times[0], 7]}), [text("x")])
