"""Slices of each type of field, and the forms of the report."""

import datetime
import json
import pickle
import xml.etree.ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import tfext
from tests.evaluation.conftest import clicks, table

DAY = datetime.date(2024, 1, 2)


@pytest.mark.versions
def test_each_type_of_field(value):
    fields = {
        "text": (["b", "", None, "a"], {"a": 8, "b": 1, None: 3}),
        "whole": ([10, 9, 10, None], {"9": 2, "10": 2.5, None: 8}),
        "float": ([0.0, -0.0, np.nan, 1.5], {"0": 1.5, "1.5": 8, None: 4}),
        "flag": ([True, False, True, False], {"False": 5, "True": 2.5}),
        "day": ([DAY, DAY, DAY, None], {"2024-01-02": 7 / 3, None: 8}),
        "tags": ([["x", "y", "x"], ["y"], [], None], {"x": 1, "y": 1.5, None: 6}),
        "coded": (pa.array(["u", "u", "v", "v"]).dictionary_encode(), {"u": 1.5, "v": 6}),
        "bytes": ([b"\xff"] * 4, {"\\xff": 3.75}),
        "none": ([None] * 4, {None: 3.75}),
        "p": ([0.0] * 4, {"0": 3.75}),
        "y": ([1, 2, 4, 8], {"1": 1, "2": 2, "4": 4, "8": 8}),
    }
    rows = pa.table({key: cells for key, (cells, _) in fields.items()})
    found = tfext.evaluate(value, rows, label="y", slices=list(fields), group="coded").slices
    expected = [(key, *pair) for key, (_, maes) in fields.items() for pair in maes.items()]
    assert [(x["field"], x["value"], x["mae"]) for x in found.to_pylist()] == expected
    with pytest.raises(ValueError, match="`group` needs one value for a row, but 'tags'"):
        tfext.evaluate(value, rows, label="y", group="tags")


def test_ranges_that_pandas_has_cut(value):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"p": 0.0, "y": [1, 2, 4], "band": pd.cut([1, 2, 9], [0, 1, 5])})
    found = tfext.evaluate(value, frame, label="y", slices=["band"]).slices
    assert found["value"].to_pylist() == ["0 to 1", "1 to 5", None]


def test_numbers_as_a_spreadsheet_writes_them(value, tmp_path):
    cells = [*(f"{n},5" for n in range(30)), "NA", ""]
    (path := tmp_path / "rows.csv").write_text("p;y;size\n" + "".join(f"0;1;{x}\n" for x in cells))
    found = tfext.evaluate(value, path, label="y", slices=["size"]).slices
    assert found["rows"].to_pylist() == [3] * 10 + [2]
    assert found["value"].to_pylist()[::5] == ["below 3.5", "15.5 to below 18.5", None]


def test_fractions_are_cut_into_tenths_and_ids_are_not(chance, tmp_path):
    data = clicks(2000) | {"id": np.arange(2000) // 2}
    pyarrow.csv.write_csv(table(data), path := tmp_path / "rows.csv")
    report, from_file = (
        tfext.evaluate(chance, source, label="y", slices=["q", "id"])
        for source in (table(data), path)
    )
    assert report.slices.equals(from_file.slices)
    tenths, ids = report.slices[:10].to_pydict(), report.slices[10:].to_pydict()
    edges = [float(text.split()[0]) for text in tenths["value"][1:]]
    assert tenths["rows"] == np.bincount(np.digitize(data["q"], edges)).tolist()
    assert tenths["rows"] == pytest.approx([200] * 10, abs=10)
    assert ids["value"] == [str(number) for number in range(1000)]
    is_right = (data["p"] > 0.5) == data["y"]
    assert ids["accuracy"] == is_right.reshape(-1, 2).mean(1).tolist()
    assert len(str(report).splitlines()) < 60


def test_the_forms_of_the_report(chance, other_chance):
    data, name = clicks(), "<b>$x$</b>"
    data[name], data["a&b"] = np.where(data["user"] % 2, "<script>", "a\nb"), data["y"]
    options = {"label": "a&b", "group": "user", "slices": [name], "baseline": other_chance}
    report = tfext.evaluate(chance, table(data), **options)
    page = xml.etree.ElementTree.fromstring(report._repr_html_())
    assert {f"By {name}", "<script>", "a\\nb", "Calibration of a&b"} <= set(page.itertext())
    assert len(list(page.iter("circle"))) == len(report.calibration) + 2
    [auc] = [line for line in str(report).splitlines() if line.startswith("auc")]
    assert f"{report['auc']:.4f}" in auc and auc.endswith("better")
    as_json = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert as_json["metrics"] == report.metrics == pickle.loads(pickle.dumps(report)).metrics
    first = report.to_arrow().to_pylist()[0]
    assert (first["low"], first["high"]) == report.intervals[first["metric"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slices": ["cty"]}, "did you mean 'city'"),
        ({"group": ["user", "city"]}, "`group` is the name of one field"),
        ({"k": 0}, "`k` must be a whole number"),
        ({"label": np.zeros(600)}, "`label` is a field's name"),
        ({"slice": ["city"]}, "has no argument 'slice'"),
    ],
)
def test_wrong_arguments(chance, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tfext.evaluate(chance, table(clicks()), **{"label": "y"} | options)


@pytest.mark.versions
def test_the_missing_words_of_a_file_are_no_group_and_no_slice(chance, tmp_path):
    lines = ["p,y,user,size", "0.1,0,?,?", "0.9,1,?,10", "0.8,0,a,", "0.2,1,a,9"]
    (path := tmp_path / "rows.csv").write_text("\n".join(lines))
    options = {"group": "user", "slices": ["user", "size"], "format": tfext.data.Csv(missing=["?"])}
    report = tfext.evaluate(chance, path, label="y", **options)
    assert report["group_auc"] == 0
    found = [(each["value"], each["rows"]) for each in report.slices.to_pylist()]
    assert found == [("a", 2), (None, 2), ("9", 1), ("10", 1), (None, 2)]


@pytest.mark.parametrize("kind", [pa.large_string(), pa.binary()], ids=str)
def test_missing_words_count_in_every_type_of_text(chance, tmp_path, kind):
    sizes = pa.array(["?", "?", "10", "9"], kind)
    table = pa.table({"p": [0.1, 0.9, 0.8, 0.2], "y": [0, 1, 0, 1], "size": sizes})
    pyarrow.parquet.write_table(table, path := tmp_path / "rows.parquet")
    parquet = tfext.data.Parquet(missing=["?"])
    report = tfext.evaluate(chance, path, label="y", slices="size", format=parquet)
    assert report.slices["value"].to_pylist() == ["9", "10", None]
