"""CSV files as people save them."""

import bz2
import csv
import gzip
import io
import lzma
import random
import zipfile

import pyarrow as pa
import pytest

from tests.data.files import collect, fault, integer, scalars, text
from tfext import feature_column as fc
from tfext._reading.formats import csv_header, csv_rows
from tfext.data import Csv, read

COLUMNS = [text("city"), fc.numeric_column("fare")]
CLEAN = "id,city,fare\n1,Köln,1.5\n2,,2000\n"
EXPECTED = {"city": ["Köln", ""], "fare": [1.5, 2000]}


@pytest.fixture
def load(tmp_path):
    def load(content, columns=COLUMNS, name="trips.csv", skip_bad_rows=False, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        format = Csv(**options) if options else None
        return read(path, columns, format=format, skip_bad_rows=skip_bad_rows)

    return load


SAVED = {
    "bom": "\ufeffcity,fare\nKöln,1.5\n,2000",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "only separators": CLEAN.replace("\n", '\n,,\n , , \n,,,,\n"","",""\n'),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": 'id, "city", fare\n "1,0" , "Köln" , 1.5\n2, "", "2000"\n',
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces but before quotes": 'id, city, fare\n"1,0", Köln,"1.5"\n2, , 2000\n',
    "case and order": "FARE,Id,City\n1.5,1,Köln\n2000,2,\n",
    "title": 'Trips by city, 2024\nsource: "meter\n,,\n' + CLEAN,
    "quoted newlines": '"i\nd",city,fare\n"1\n,,\n",Köln,1.5\n5" x,,2000\n',
    "repeated header": CLEAN.replace("2,,", "id,city,fare\n2,,"),
    **{repr(separator): CLEAN.replace(",", separator) for separator in ";\t|"},
}


@pytest.mark.versions
@pytest.mark.parametrize("form", SAVED)
def test_untidy_files_equal_the_clean_one(load, form):
    assert scalars(load(SAVED[form])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.partition("\n")[2], {"names": ["id", "city", "fare"]}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.replace(",", "\t").replace(".", ","), {"decimal": ","}),
        (CLEAN.replace("2000", '"2,000"'), {"thousands": ","}),
        (CLEAN.replace(",", ":"), {"separator": ":"}),
        (CLEAN.replace("\n1", '\n"1'), {"quote": None}),
    ],
)
def test_without_the_option_the_error_names_it(load, content, options):
    assert scalars(load(content, **options)) == EXPECTED
    with pytest.raises(Exception, match=f"trips.csv.*{next(iter(options))}"):
        list(load(content))


def test_a_point_is_not_a_decimal_mark_beside_decimal_commas(load):
    content = "city;fare\nKöln;1,5\n;2.000\n"
    assert "'2.000'" in fault(load(content, decimal=","))
    assert scalars(load(content, decimal=",", thousands=".")) == EXPECTED
    assert "'1,5'" in fault(load(content, thousands=","))


def test_na_is_a_value_unless_declared_missing(load):
    columns = [text("city"), fc.numeric_column("fare", default_value=7)]
    assert scalars(load("city,fare\nNA,1\n", columns))["city"] == ["NA"]
    assert "Csv(missing=['?'])" in fault(load("city,fare\nNA,?\n", columns))
    got = scalars(load("city,fare\nNA, NA\n", columns, missing=["NA"]))
    assert got == {"city": [""], "fare": [7]}


def test_rows_that_are_empty_or_like_the_header(load):
    assert scalars(load("id,city\n1,\n,\n2,city\n", [text("city")])) == {"city": ["", "", "city"]}
    assert scalars(load("0,1\n0,1\n5,6\n", [fc.numeric_column("0")])) == {"0": [0, 5]}
    assert scalars(load('city\na\n""\n\ncity\n', [text("city")])) == {"city": ["a", "", "city"]}


def test_a_title_that_spells_the_only_key(load):
    content = "City\nid;city\n1;a,b\n"
    with pytest.raises(ValueError, match=r"'City' or 'id;city'.*skip_lines=1"):
        load(content, [text("city")])
    assert scalars(load(content, [text("city")], skip_lines=1)) == {"city": ["a,b"]}


def test_a_title_above_a_headerless_file(load):
    content, names = "Trips\n" + CLEAN.partition("\n")[2], ["id", "city", "fare"]
    assert "skip_lines" in fault(load(content, names=names))
    assert scalars(load(content, names=names, skip_lines=1)) == EXPECTED


def test_short_rows_can_be_padded(load):
    content = 'fare,city,note\n1\n\n2,a,x\n,\n3,"b\n",\n4,"c\nd"\n9,9,9,9\n5\n'
    assert "pad_short_rows=True" in fault(load(content))
    with pytest.warns(UserWarning, match="Skipped 1 bad row "):
        got = scalars(load(content, pad_short_rows=True, skip_bad_rows=True))
    assert got == {"fare": [1, 2, 3, 4, 5], "city": ["", "a", "b\n", "c\nd", ""]}


def test_a_quoted_tab_is_trimmed_whatever_the_other_rows_hold(load):
    assert scalars(load('city\tfare\n"\tUlm"\t1\n', trim=True))["city"] == ["Ulm"]


def test_trimming_can_be_turned_off(load):
    assert scalars(load("city,fare\n a , 1 \n", trim=False)) == {"city": [" a "], "fare": [1]}


@pytest.mark.versions
def test_lists_in_cells(load):
    columns = [text("tags"), integer("ids")]
    dataset = load(
        'Tags,ids\n"a, ?, b",1 2.0\n,3\n', columns, lists={"tags": ",", "ids": " "}, missing=["?"]
    )
    assert collect(dataset) == {"tags": [["a", "", "b"], [""] * 3], "ids": [[1, 2], [3, -1]]}
    with pytest.raises(ValueError, match="no field 'tag' .did you mean 'Tags'"):
        load("Tags,ids\n", columns, lists={"tag": "|"})


@pytest.mark.parametrize("seed", range(6))
def test_any_cells_survive_any_chunking(load, monkeypatch, seed):
    generator = random.Random(seed)
    monkeypatch.setattr(csv_rows, "_CHUNK_BYTES", generator.randint(1, 40))
    monkeypatch.setattr(csv_header, "_START_BYTES", 1)
    monkeypatch.setattr(csv_header, "MAX_TITLE_LINES", 0)
    pieces = ["a", "é", ",", '"', '""', "\n", "\r\n", ', "', " ", ";", "\ufeff"]
    cells = ["".join(generator.choices(pieces, k=generator.randrange(5))) for _ in range(120)]
    rows = list(zip(cells[:60], map(str, range(60)), cells[60:], strict=True))
    file = io.StringIO()
    quoting = csv.QUOTE_ALL if seed % 2 else csv.QUOTE_MINIMAL
    csv.writer(file, quoting=quoting).writerows([("a", "b", "c"), *rows])
    trim = seed < 3
    got = scalars(load(file.getvalue(), map(text, "abc"), trim=trim))
    expected = [tuple(cell.strip(" ") if trim else cell for cell in row) for row in rows]
    assert list(zip(*got.values(), strict=True)) == expected


def zipped(data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("trips.csv", data)
        archive.writestr("__MACOSX/._trips.csv", "")
    return file.getvalue()


@pytest.mark.versions
@pytest.mark.parametrize(
    ("extension", "compress"),
    [
        ("gz", gzip.compress),
        ("GZ", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        ("zip", zipped),
    ],
)
def test_compressed_files_whole_and_cut_off(load, extension, compress):
    name, data = f"trips.csv.{extension}", compress(CLEAN.encode())
    assert scalars(load(data, name=name)) == EXPECTED
    with pytest.raises(ValueError, match=f"{name}.*cut off"):
        load(data[:-5], name=name)


def test_a_gzip_file_cut_off_far_from_its_header(load):
    rows = "".join(f"{number},a,1\n" for number in range(100_000))
    data = gzip.compress((CLEAN + rows).encode(), 1)
    assert "trips.csv.gz: cannot be read" in fault(load(data[:-100], name="trips.csv.gz"))


@pytest.mark.versions
@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("3,Bonn", "'3,Bonn' has 2 cells instead of 3"),
        ("3,Bonn,1,5", "'3,Bonn,1,5' has 4 cells instead of 3"),
        ("3,Bonn,12 €", "row 3: 'fare' has the value '12 €'"),
        ('3,"Bonn,1\n4,Ulm,2', "never closed"),
        ('3,"Bonn,1\n4,"Ulm",2', "text follows the closing quote"),
    ],
)
def test_a_late_fault_is_a_short_message(load, row, words):
    message = fault(load(f"{CLEAN}{row}\n"))
    assert "trips.csv" in message
    assert words in message
    assert "Traceback" not in message
    assert len([line for line in message.splitlines() if line]) <= 3


def test_skipping_bad_rows_reports_their_count(load):
    dataset = load(f"{CLEAN}3,Bonn\n4,Ulm,x\n5,Kiel,\n", skip_bad_rows=True)
    with pytest.warns(UserWarning, match="Skipped 3 bad rows of .*trips.csv"):
        assert scalars(dataset) == EXPECTED


def test_header_faults_are_raised_at_the_call(load):
    with pytest.raises(ValueError, match="trips.csv: has no field 'fare' .did you mean 'fares'"):
        load("Title\ncity,fares\n")
    with pytest.raises(ValueError, match="2 fields are named 'city'"):
        load("city,city,fare\n")
    assert scalars(load("City,city,fare\na,b,1\n"))["city"] == ["b"]


def test_a_row_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(csv_header, "MAX_ROW_BYTES", 1000)
    monkeypatch.setattr(csv_rows, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(csv_header, "_START_BYTES", 100)
    assert "limit of 1,000" in fault(load(CLEAN + '3,"' + "a\n" * 2000))
    with pytest.raises(ValueError, match="limit of 1,000"):
        load("a" * 2000)


@pytest.mark.parametrize(
    "options",
    [{"separator": "::"}, {"missing": "NA"}, {"lists": ["a"]}, {"encoding": "x"}, {"decimal": ";"}],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Csv(**options)
