"""A last row of totals is no data, and a category that is named like one is."""

import random

import pandas as pd
import pytest

from tfext._reading.formats import csv_rows, decode, discover
from tfext.data import Csv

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
