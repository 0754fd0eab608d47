"""CSV files as databases, pandas and Spark export them, and what is doubtful in a file."""

import json
import random
import re

import numpy as np
import pandas as pd
import pytest

from tests.data.files import collect, fault, integer, scalars, text
from tfext import feature_column as fc
from tfext._reading.formats import csv_header, csv_rows
from tfext.data import Csv, read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def load(tmp_path):
    def load(content, columns, label=None, **options):
        (tmp_path / "rows.csv").write_bytes(content.encode())
        return read(tmp_path / "rows.csv", columns, label=label, format=Csv(**options))

    return load


@pytest.mark.parametrize("position", range(3))
def test_a_row_that_holds_the_only_key_is_no_header(load, position):
    rows = ["shoes", "hats"]
    rows.insert(position, "query;slow")
    assert scalars(load("\n".join(["query", *rows, ""]), [text("query")])) == {"query": rows}


def test_where_two_lines_may_be_the_header_the_error_names_both(load):
    content = "query\nshoes\nquery;slow\nhats;red\n"
    with pytest.raises(ValueError, match=r"'query' or 'query;slow'.*skip_lines=2"):
        load(content, [text("query")])
    assert scalars(load(content, [text("query")], skip_lines=2)) == {"query": ["hats"]}
    assert len(scalars(load(content, [text("query")], separator=","))["query"]) == 3


def test_a_row_that_spells_a_key_which_the_header_lacks(load):
    for content in "id,town\n1,Ulm\n2,city\n", "id,town\n1,Ulm\n2,city\n3,Bonn\n":
        with pytest.raises(ValueError, match="'1,Ulm'.*skip_lines=2.*has no field 'city'"):
            load(content, [text("city")])


def test_one_field_with_decimal_commas(load):
    assert scalars(load("fare\n1,5\n", [fc.numeric_column("fare")], decimal=",")) == {"fare": [1.5]}


def test_a_vocabulary_with_spaces_names_trim(load):
    content = "age, sex\n39, Male\n50, Female\n"
    sex = fc.categorical_column_with_vocabulary_list("sex", [" Male", " Female"])
    age = fc.numeric_column("age")
    for columns, label in [([fc.indicator_column(sex)], None), ([age], sex)]:
        with pytest.raises(
            ValueError, match=r"rows.csv.*'sex'.*spells it ' Male'.*Csv\(trim=False\)"
        ):
            load(content, columns, label)
    [(_, labels)] = load(content, [age], sex, trim=False)
    assert labels.numpy().tolist() == [0, 1]


def postgres(words):
    def item(word):
        if word and not re.search(r'[\s,"\\{}]', word) and word != "NULL":
            return word
        return "NULL" if word is None else '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'

    return "{" + ",".join(map(item, words)) + "}"


PRINTERS = {
    "list": repr,
    "tuple": lambda words: repr(tuple(words)),
    "array": lambda words: str(np.array(words, object)),
    "scalars": lambda words: repr([word and np.str_(word) for word in words]),
    "bytes": lambda words: repr([word and word.encode() for word in words]),
    "json": json.dumps,
    "postgres": postgres,
}


@pytest.mark.parametrize("printer", PRINTERS)
@pytest.mark.parametrize(
    "pieces", [["a", "é"], [*"aé😀,'\"\\[]{}()|\n\t 1", "None", "NULL", "..."]]
)
def test_printed_lists(load, monkeypatch, printer, pieces):
    monkeypatch.setattr(csv_rows, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(csv_header, "_START_BYTES", 100)
    generator = random.Random(0)

    def word():
        return "".join(generator.choices(pieces, k=generator.randrange(4))) or None

    rows = [[word() for _ in range(generator.choice([0, 1, 2, 9]))] for _ in range(150)]
    content = pd.DataFrame({"tags": map(PRINTERS[printer], rows)}).to_csv()
    got = collect(load(content, [text("tags")], lists={"tags": ","}, trim=False))["tags"]
    assert got == [[word or "" for word in row] + [""] * (9 - len(row)) for row in rows]


@pytest.mark.parametrize(
    "cell",
    [
        [1.5, -2, 1e-05, 4],
        [[1.5, -2], [1e-05, 4]],
        np.array([[1.5, -2], [1e-05, 4]]),
        list(np.array([[1.5, -2], [1e-05, 4]], np.float32)),
        list(np.array([1.5, -2, 1e-05, 4])),
        "{{1.5,-2},{1e-05,4}}",
        "[1.5|-2|1e-05|4]",
    ],
)
def test_printed_numbers(load, cell):
    content = pd.DataFrame({"x": [cell, None]}).to_csv()
    got = collect(load(content, [fc.numeric_column("x", 4, [0] * 4)], lists={"x": "|"}))
    assert got == {"x": [np.float32([1.5, -2, 1e-05, 4]).tolist(), [0] * 4]}


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (np.arange(2000), "NumPy left values out"),
        ([[1], [2, 3]], "differ in length"),
        ("['a', 'b", "not a whole one"),
        ([{"id": 1}], "not a whole one"),
    ],
)
def test_a_printed_list_that_is_not_whole(load, cell, words):
    content = pd.DataFrame({"x": [cell]}).to_csv()
    assert words in fault(load(content, [text("x")], lists={"x": ","}))


def test_values_in_brackets_are_no_printed_list(load):
    def split(*cells):
        return collect(load("\n".join(["x", *cells]), [text("x")], lists={"x": " "}))["x"]

    assert split("[CLS] a [SEP]") == [["[CLS]", "a", "[SEP]"]]
    assert split("[UNK]", "a") == [["[UNK]"], ["a"]]
    assert split("(none)") == [["(none)"]]


def test_printed_lists_without_the_option(load):
    with pytest.raises(ValueError, match=r"Csv\(lists=\{'x': ','\}\)"):
        load(pd.DataFrame({"x": [["a"]]}).to_csv(), [text("x")])
    assert "lists=" in fault(load("x\n[1]\n", [integer("x")]))


def test_a_frame_and_its_csv_give_one_category_for_an_instant(load):
    for cells in ["2024-01-02", "2024-01-03"], ["2024-01-02 03:04:05", None]:
        frame = pd.DataFrame({"at": pd.to_datetime(cells)})
        expected = {"at": [cell or "" for cell in cells]}
        assert scalars(load(frame.to_csv(), [text("at")])) == expected
        for unit in "s", "ms", "us", "ns":
            assert scalars(read(frame.astype(f"datetime64[{unit}]"), [text("at")])) == expected


@pytest.mark.parametrize(
    "options", [{"freq": "h"}, {"freq": "250ms"}, {"freq": "h", "tz": "Asia/Kolkata"}]
)
def test_where_their_texts_differ_the_error_names_the_option(load, options):
    frame = pd.DataFrame({"at": pd.date_range("2024-01-02", periods=30, **options)})
    with pytest.raises(ValueError, match=r"Csv\(times=\['at'\]\)"):
        load(frame.to_csv(), [text("at")])
    as_written = scalars(load(frame.to_csv(), [text("at")], times=[]))
    assert as_written == {"at": frame["at"].astype(str).tolist()}
    respelled = scalars(load(frame.to_csv(), [text("at")], times=["at"]))
    assert respelled == scalars(read(frame, [text("at")]))


def test_spellings_of_one_instant(load):
    cells = ["2024-01-02T03:04Z", "2024-01-02 04:04:00.000+01", "2024-01-01 22:04:00 -0500", "NA"]
    got = scalars(load("\n".join(["at", *cells]), [text("at")], times=["at"], missing=["NA"]))
    assert got == {"at": [*["2024-01-02 03:04:00"] * 3, ""]}
    for cell in "1/2/2024", "2024-02-30":
        assert cell in fault(load(f"at\n{cell}\n", [text("at")], times=["at"]))


@pytest.mark.parametrize("cell", [r'"12\" single"', r'"12\""', r'"a\", b"'])
def test_an_escaped_quote_names_the_option(load, cell):
    content = f"title,n\n{cell},1\n"
    assert r"Csv(escape='\\')" in fault(load(content, [text("title")]))
    assert scalars(load(content, [text("title")], escape="\\")) == {"title": [json.loads(cell)]}


@pytest.mark.parametrize("seed", range(3))
def test_any_escaped_cells_survive_any_chunking(load, monkeypatch, seed):
    generator = random.Random(seed)
    monkeypatch.setattr(csv_rows, "_CHUNK_BYTES", generator.randint(1, 40))
    monkeypatch.setattr(csv_header, "_START_BYTES", 1)
    monkeypatch.setattr(csv_header, "MAX_TITLE_LINES", 0)
    cells = ["".join(generator.choices('a,"\\\n', k=generator.randrange(5))) for _ in range(99)]

    def spark(cell):
        return '"' + re.sub(r'(["\\])', r"\\\1", cell) + '"' if set(cell) & set(',"\n') else cell

    content = "x,n\n" + "".join(f"{spark(cell)},1\n" for cell in cells)
    assert scalars(load(content, [text("x")], escape="\\")) == {"x": cells}


def test_booleans_of_postgres_and_r(load):
    content = "n,x\n1,t\n2,f\n3,\n4,TRUE\n5,F\n"
    assert scalars(load(content, [fc.numeric_column("x", 1, 9)])) == {"x": [1, 0, 9, 1, 0]}
    assert "Csv(missing=['-'])" in fault(load("x\n-\n", [fc.numeric_column("x")]))
    assert "categorical column" in fault(load("x\nyes\n", [fc.numeric_column("x")]))


@pytest.mark.parametrize(
    ("row", "cause", "names"),
    [("701,14,0", "index", ["index", "hour", "click"]), ("14,0,", "spare", ["hour", "click", ""])],
)
def test_rows_with_a_cell_that_the_header_does_not_name(load, row, cause, names):
    content, columns = f"Clicks\nhour,click\n{row}\n{row}\n", [integer("hour"), integer("click")]
    message = fault(load(content, columns))
    assert cause in message
    assert f"Csv(names={names}, skip_lines=2)" in message
    got = scalars(load(content, columns, names=names, skip_lines=2))
    assert got == {"hour": [14, 14], "click": [0, 0]}


@pytest.mark.parametrize("cell", ["1,234.5", "1.234,5", "1\xa0234,5", "1'234.5", "1234,5"])
def test_the_advice_for_a_number_reads_it(load, cell):
    content, columns = f"x|y\n{cell}|1\n", [fc.numeric_column("x")]
    [options] = re.findall(r"format=Csv(\(.*\))", fault(load(content, columns)))
    assert scalars(load(content, columns, **eval(f"dict{options}"))) == {"x": [1234.5]}


@pytest.mark.parametrize("unit", ["kg", "%", "$", "€"])
def test_a_row_of_units_is_named_as_such_and_the_advice_works(load, unit):
    content, columns = f"n,mass\n-,{unit}\n1,2.5\n", [fc.numeric_column("n")]
    message = fault(load(content, columns))
    assert "Csv(names=['n', 'mass'], skip_lines=2)" in message and "missing=" not in message
    assert scalars(load(content, columns, names=["n", "mass"], skip_lines=2)) == {"n": [1]}
    assert "Csv(missing=['-'])" in fault(load("n,mass\n-,NA\n1,2.5\n", columns))
