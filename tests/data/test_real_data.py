"""Public data sets, read as they are and compared with another reader."""

import csv
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf

from tests.data.files import collect, decoded, integer, scalars, text
from tfext import feature_column as fc
from tfext.data import Csv, Parquet, read


def test_csv_spectrum(real_data):
    paths = sorted((real_data / "csv-spectrum" / "csvs").iterdir())
    assert len(paths) == 11
    for path in paths:
        rows = json.loads((path.parent.parent / "json" / f"{path.stem}.json").read_text("utf-8"))
        expected = {key: [row[key] for row in rows] for key in rows[0]}
        assert scalars(read(path, map(text, expected))) == expected, path.name


def test_parquet_testing(real_data):
    paths = sorted((real_data / "parquet-testing").glob("*.parquet"))
    assert len(paths) == 15
    for path in paths:
        table = pyarrow.parquet.read_table(path)
        expected = {}
        for key, kind in zip(table.column_names, table.schema.types, strict=True):
            inner = kind.value_type if pa.types.is_list(kind) else kind
            if pa.types.is_nested(inner):
                with pytest.raises(ValueError, match=f"{path.name}: '{key}' (is a struct|holds)"):
                    read(path, [text(key)])
                continue
            column = table[key]
            if pa.types.is_temporal(kind):
                texts = (f"{at:%F %T.%f}".rstrip("0").rstrip(".") for at in column.to_pylist())
                column = pa.array([each.removesuffix(" 00:00:00") for each in texts])
            is_number = pa.types.is_integer(inner) or pa.types.is_boolean(inner)
            rows = [[cell] if inner == kind else cell or [] for cell in column.to_pylist()]
            width, absent = max(1, *map(len, rows)), -1 if is_number else ""
            rows = [row + [None] * (width - len(row)) for row in rows]
            expected[key] = decoded([[absent if v is None else v for v in row] for row in rows])
        if expected:
            assert collect(read(path, [], keep=expected.keys(), batch_size=10_000)) == expected


TAXI = [
    text("company"),
    text("payment_type"),
    integer("dropoff_community_area"),
    integer("trip_start_timestamp"),
    fc.numeric_column("fare"),
    fc.numeric_column("trip_seconds", default_value=-1, dtype=tf.int64),
    fc.numeric_column("dropoff_latitude", default_value=0),
]


def test_taxi_formats_agree(real_data):
    taxi = real_data / "chicago-taxi"
    first = scalars(read(taxi / "csv" / "data.csv", TAXI))
    assert len(first["fare"]) == 10_000
    assert scalars(read(taxi / "parquet", TAXI, format=Parquet(missing=["nan"]))) == first


def test_taxi_records_equal_protobufs_reading(real_data):
    folder = real_data / "chicago-taxi" / "tfrecord"
    records = tf.data.TFRecordDataset(sorted(map(str, folder.iterdir())), "GZIP").batch(20_000)
    rows = [tf.train.Example.FromString(r).features.feature for r in next(iter(records)).numpy()]
    got = scalars(read(folder, TAXI))
    assert len(got["fare"]) == 15_000
    for column, absent in zip(TAXI, ["", "", -1, -1, -1, -1, 0], strict=True):
        cells = [row[column.key] for row in rows]
        lists = [[*c.bytes_list.value, *c.int64_list.value, *c.float_list.value] for c in cells]
        assert got[column.key] == decoded([(values or [absent])[0] for values in lists])


ADULT = [
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education_num",
    "marital_status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital_gain",
    "capital_loss",
    "hours_per_week",
    "native_country",
    "income",
]


@pytest.mark.parametrize(
    ("name", "title", "dot", "rows", "rich"),
    [("adult.data", 0, "", 32_561, 7_841), ("adult.test", 1, ".", 16_281, 3_846)],
)
def test_adult(real_data, name, title, dot, rows, rich):
    path = real_data / "adult" / name
    label = fc.categorical_column_with_vocabulary_list("income", [f"<=50K{dot}", f">50K{dot}"])
    format = Csv(names=ADULT, missing=["?"], skip_lines=title)
    columns = [fc.numeric_column("age"), text("workclass")]
    [(features, labels)] = read(path, columns, label=label, format=format, batch_size=rows)
    frame = pd.read_csv(path, names=ADULT, skiprows=title, skipinitialspace=True, na_values="?")
    assert (len(labels), labels.numpy().sum()) == (rows, rich)
    assert features["age"].numpy().ravel().tolist() == frame["age"].tolist()
    workclass = decoded(features["workclass"].numpy().ravel().tolist())
    assert workclass == frame["workclass"].fillna("").tolist()


def test_criteo(real_data):
    numbers, words = [f"I{i}" for i in range(1, 14)], [f"C{i}" for i in range(1, 27)]
    columns = [fc.numeric_column(key, default_value=np.nan) for key in numbers]
    columns += map(text, words)
    for name, names, rows in [
        ("train.tiny.csv", None, 1999),
        ("train_1k.tsv", ["y", *numbers, *words], 1000),
    ]:
        path = real_data / "criteo" / name
        got = scalars(read(path, columns, format=Csv(names=names, pad_short_rows=bool(names))))
        frame = pd.read_csv(path, names=names, sep="\t" if names else ",", dtype=str)
        assert len(frame) == rows
        np.testing.assert_equal([got[key] for key in numbers], frame[numbers].T.to_numpy("f4"))
        assert [got[key] for key in words] == frame[words].fillna("").T.to_numpy().tolist()


def test_movielens_genres(real_data):
    path = real_data / "movielens" / "movies.csv"
    got = collect(read(path, [text("title"), text("genres")], format=Csv(lists={"genres": "|"})))
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert got["title"] == [[row["title"]] for row in rows]
    assert ["|".join(filter(None, row)) for row in got["genres"]] == [row["genres"] for row in rows]
