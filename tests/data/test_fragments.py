"""The stages `discover` and `decode`: a file in pieces, row numbers, and rows that are empty."""

import csv
import dataclasses
import io
import random

import pandas as pd
import pytest

from tests.data.files import write
from tfext._reading.formats import EmptyRows, csv_rows, decode, discover
from tfext._reading.formats import csv as csv_decoder
from tfext.data import Csv


def numbered(fragment, empty_rows=EmptyRows.DROP):
    """Each row's number in its file, with its cells or else its problem."""
    return [
        (int(number), chunk.problems.get(at) and "bad" or tuple(row.values()))
        for chunk in decode(fragment, {}, empty_rows=empty_rows)
        for at, (number, row) in enumerate(zip(chunk.rows, chunk.batch.to_pylist(), strict=True))
    ]


def in_pieces(fragment, count, empty_rows=EmptyRows.DROP):
    """Reads the last piece first, since no piece may depend on another."""
    pieces = fragment.split(count)
    assert 1 < len(pieces) <= count
    return sum(reversed([numbered(piece, empty_rows) for piece in reversed(pieces)]), [])


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(csv_decoder, "_MIN_PIECE_BYTES", 16)
    monkeypatch.setattr(csv_rows, "_CHUNK_BYTES", 50)


@pytest.mark.versions
@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_pieces_of_a_csv_file_give_its_rows_and_their_numbers(tmp_path, ending):
    generator, file, expected = random.Random(0), io.StringIO(), []
    file.write(f"\ufeffA title{ending}{ending}id,note{ending}")
    writer = csv.writer(file, lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC)
    for number in range(200):
        note = "".join(generator.choices(["a", "é", "\n", '"', ",", "\n7,b\n"], k=4)) + "z"
        row = generator.choices([[number, note], ["", ""], [number, 1, 2]], [8, 1, 1])[0]
        writer.writerow(row)
        file.write(generator.choices(["", ending, f"id,note{ending}"], [8, 1, 1])[0])
        if row[0] != "":
            expected.append((number, "bad" if row[2:] else (str(number), note)))
    (path := tmp_path / "rows.csv").write_bytes(file.getvalue().encode())
    [fragment] = discover(path, ["id", "note"])
    assert numbered(fragment) == in_pieces(fragment, 3) == in_pieces(fragment, 40) == expected


@pytest.mark.usefixtures("small_pieces")
def test_all_pieces_read_lists_as_the_first_rows_tell(tmp_path):
    (path := tmp_path / "rows.csv").write_text("n,x\n" + "1,a b\n" * 30 + "1,[UNK]\n" * 60)
    [fragment] = discover(path, ["x"], Csv(lists={"x": " "}))
    assert [cells for _, [cells] in in_pieces(fragment, 9)] == [["a", "b"]] * 30 + [["[UNK]"]] * 60
    wider = dataclasses.replace(fragment.split(9)[-1], keys=["n", "x"])
    assert numbered(wider)[-1] == (89, ("1", ["[UNK]"]))


@pytest.mark.parametrize("other", ["['a']", "['a' 'b']"])
def test_an_empty_list_is_null_whatever_the_other_rows_hold(tmp_path, other):
    (path := tmp_path / "rows.csv").write_text(f"n,x\n1,[]\n2,{other}\n")
    [fragment] = discover(path, ["x"], Csv(lists={"x": " "}))
    assert numbered(fragment)[0] == (0, (None,))


@pytest.mark.versions
def test_the_pieces_of_a_parquet_file(tmp_path):
    (tmp_path / "day=3").mkdir()
    path = write(tmp_path / "day=3", "parquet", {"id": range(30)})
    [fragment] = discover(path, ["id", "day"])
    assert in_pieces(fragment, 4) == [(n, (n, "3")) for n in range(30)]
    assert sum(piece.num_rows() for piece in fragment.split(99)) == 30


def test_a_piece_of_a_file_that_was_replaced_is_an_error(tmp_path):
    [fragment] = discover(write(tmp_path, "parquet", {"id": range(30)}), ["id"])
    last = fragment.split(2)[-1]
    write(tmp_path, "parquet", {"id": range(40)})
    with pytest.raises(ValueError, match="rows.parquet: was changed"):
        numbered(last)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("width", [1, 2])
def test_empty_rows_count_and_are_kept_on_request(tmp_path, width):
    cells = ["a", None, "b", *[None] * 40, *"c" * 30, *[None] * 40]
    pd.DataFrame(dict.fromkeys("xy"[:width], cells)).to_csv(tmp_path / "rows.csv", index=False)
    [fragment] = discover(tmp_path, ["x"])
    everything = [(number, (cell,)) for number, cell in enumerate(cells)]
    assert (
        numbered(fragment, EmptyRows.KEEP) == in_pieces(fragment, 5, EmptyRows.KEEP) == everything
    )
    assert numbered(fragment, EmptyRows.KEEP_INNER) == everything[:73]
    assert numbered(fragment) == [row for row in everything if row[1] != (None,)]


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
def test_a_blank_line_is_the_missing_value_of_a_lone_field(tmp_path, ending):
    cells = ["a", "", "", "b", ""] * 30 + ["c"]
    (tmp_path / "rows.csv").write_bytes(ending.join(["x", *cells, "", ""]).encode())
    [fragment] = discover(tmp_path, ["x"])
    expected = [(number, (cell or None,)) for number, cell in enumerate(cells)]
    assert numbered(fragment, EmptyRows.KEEP) == in_pieces(fragment, 9, EmptyRows.KEEP) == expected
