"""A last row of totals is no data, and a category that is named like one is."""

import random

import pandas as pd
import pyarrow as pa
import pytest

from tfext import feature_column as fc
from tfext._reading import scan
from tfext._reading.formats import csv_rows, decode, discover
from tfext.data import Csv, read

NUMBERS = [random.Random(seed).randint(10, 14) for seed in range(40)]
BODY = "".join(f"{'ABC'[at % 3]},{number}\n" for at, number in enumerate(NUMBERS))
SUM = sum(NUMBERS)


@pytest.fixture
def cells(tmp_path):
    def cells(content, key="n", pieces=1, **options):
        (tmp_path / "rows.csv").write_bytes(content.encode())
        [fragment] = discover(tmp_path, [key], Csv(**options))
        chunks = (chunk for piece in fragment.split(pieces) for chunk in decode(piece, {}))
        return [cell for chunk in chunks for cell in chunk.batch[key].to_pylist()]

    return cells


@pytest.mark.parametrize("chunk_bytes", [7, 1 << 20])
@pytest.mark.parametrize(
    "end",
    [
        f"Total,{SUM}",
        f"All,{SUM}.0\n",
        f'"Grand total:",{SUM}\r\n' + ",\r\n" * 30,
        f",\nTOTAL,${SUM}\nAverage,{SUM / 40}\nSource: the meter,\n",
        f"Total sales,{SUM}\n",
        f"Gesamt,{SUM}\n",
        f"合计,{SUM}\n",
        f",{SUM}\n",
        f"mean,{SUM / 40:.1f}\n",
        "Grand Total,7\n",
    ],
)
def test_totals_are_left_out(cells, monkeypatch, end, chunk_bytes):
    monkeypatch.setattr(csv_rows, "_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr("tfext._reading.formats.csv_header._START_BYTES", 8)
    monkeypatch.setattr("tfext._reading.formats.csv_header.MAX_TITLE_LINES", 0)
    assert cells(f"shop,n\n{BODY}{end}") == list(map(str, NUMBERS))
    assert cells(f"shop,n\n{BODY}{end}", "shop") == [line[0] for line in BODY.split()]


def test_totals_of_a_large_file_in_pieces(cells):
    content = f"shop,n\n{BODY * 1000}Total,{SUM * 1000}\n" + ",\n" * 60_000
    assert cells(content, pieces=8) == list(map(str, NUMBERS * 1000))


@pytest.mark.parametrize(
    ("content", "count"),
    [
        ("shop,n\nUlm,1\nBonn,2\nTotal,3\n", 2),
        ("shop;n\nUlm;1,25\nBonn;2,5\nSumme;3,75\n", 2),
        ('shop,n\nUlm,700\nBonn,800\nTotal,"1,500"\n', 2),
        (f"shop,n\nTotal,3\n{BODY}Total,{SUM + 3}\n", 41),
    ],
)
def test_short_tables_dressed_numbers_and_a_category_of_the_same_name(cells, content, count):
    assert len(cells(content)) == count


@pytest.mark.parametrize(
    "content",
    [
        f"{BODY}All,12\n",
        f"{BODY}Total,15\n",
        f"All,11\n{BODY}All,9000\n",
        f"{BODY},12\n",
        f"{BODY}All,15\nA,12\n",
        "Ulm,1\nBonn,2\nTotal Recall,3\n",
        "All,1\nMen,2\nAll,3\n",
        "Tide,3\nGain,5\nAll,4\n",
        "Men,0\nWomen,1\nAll,1\n",
        "Total,5\n",
    ],
)
def test_a_real_category_survives(cells, content):
    assert cells(f"shop,n\n{content}") == [line.split(",")[1] for line in content.splitlines()]


def test_the_margins_of_pandas(cells):
    frame = pd.DataFrame({"shop": list("aabbcc"), "day": list("xyxyxy"), "n": [1, 2, 4, 8, 3, 7]})
    for function in "sum", "mean", "count":
        for index in "shop", ["shop", "day"]:
            table = frame.pivot_table("n", index, aggfunc=function, margins=True)
            assert cells(table.to_csv(), "shop") == [each[0] for each in table.index[:-1]]
    table = frame[1:].pivot_table("n", "shop", margins=True) / 3
    with pytest.raises(ValueError, match="the row 'All, 1.*Csv.totals=True"):
        cells(table.to_csv())


@pytest.mark.parametrize("index", [True, False])
def test_the_sums_that_pandas_users_append(cells, index):
    frame = pd.DataFrame({"id": range(40), "at": "2024-01-02", "n": NUMBERS})
    frame.loc["Total"] = frame.sum(numeric_only=True)
    assert cells(frame.to_csv(index=index), "at", times=["at"]) == ["2024-01-02"] * 40
    frame.loc["Total"] = [40, None, 12]
    assert len(cells(frame.to_csv(index=False))) == 41


def test_a_total_that_does_not_add_up_is_an_error_until_the_option_decides(cells):
    content = f"shop,n\n{BODY}Total,12000\n"
    with pytest.raises(ValueError, match="rows.csv: the row 'Total, 12000'.*totals=False"):
        cells(content)
    assert cells(content, totals=True) == cells(content, totals=False)[:-1] == [*map(str, NUMBERS)]
    assert cells("shop,n\na,1\nb,2\nab,3\n", totals=True) == ["1", "2"]


def test_rows_of_numbers_below_the_totals_are_an_error(cells):
    content = f"shop,n\n{BODY}Total,{SUM}\nMedian,12\n"
    with pytest.raises(ValueError, match="other rows follow it.*totals=True"):
        cells(content)
    assert cells(content, totals=True) == list(map(str, NUMBERS))


def copies(path):
    """A CSV file in the other forms that users give it."""
    frame = pd.read_csv(path)
    frame.to_parquet(copy := path.with_suffix(".parquet"))
    indexed = pd.read_csv(path, index_col=0)
    indexed.to_parquet(with_index := path.with_suffix(".pq"))
    return [frame, copy, indexed, with_index, pa.table(frame), dict(frame), frame.to_dict("list")]


@pytest.mark.versions
@pytest.mark.parametrize(
    ("end", "more"),
    [(f"Total,{SUM}\nAverage,{SUM / 40}\n", []), (f",{SUM}\n", []), ("All,12\n", [12])],
)
def test_a_frame_and_a_parquet_copy_have_the_rows_of_the_file(tmp_path, end, more):
    (path := tmp_path / "rows.csv").write_text(f"shop,n\n{BODY}{end}")
    for source in path, *copies(path):
        rows = scan(source, ["n"])
        assert [float(n) for chunk in rows for n in chunk.batch["n"].to_pylist()] == NUMBERS + more
        assert rows.num_rows() in (None, len(NUMBERS + more))


def test_totals_in_doubt_are_an_error_in_every_form(tmp_path):
    (path := tmp_path / "rows.csv").write_text(f"shop,n\n{BODY}Total,12000\n")
    for source in copies(path):
        with pytest.raises(ValueError, match="the row 'Total, 12000'.*Delete it"):
            list(scan(source, ["n"]))


def test_the_totals_of_a_frame_are_not_trained_on_but_are_scored():
    frame = pd.DataFrame({"n": NUMBERS, "other": [object()] * 40})
    frame.loc["Total"] = [SUM, None]
    [(_, labels)] = read(frame, [], label="n")
    [features] = read(frame, [fc.numeric_column("n")])
    assert (labels.numpy().tolist(), len(features["n"])) == (NUMBERS, 41)
