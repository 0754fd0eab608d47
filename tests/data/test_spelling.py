"""A declared column gives a frame and the files that pandas writes of it one id, or an error."""

import dataclasses
import datetime
from decimal import Decimal

import pandas as pd
import pytest
import tensorflow as tf

from tests.data.files import collect, fault, integer, scalars, text, write
from tfext import feature_column as fc
from tfext.data import Csv, read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
HOURS = pd.date_range("2024-01-02", periods=2, freq="h")


def listed(words, **options):
    return fc.categorical_column_with_vocabulary_list("k", words, **options)


def as_csv(frame, folder):
    frame.to_csv(folder / "rows.csv", index=False)
    return folder / "rows.csv"


@pytest.mark.parametrize(
    ("cells", "column", "options", "advice"),
    [
        ([7, None, 12], integer("k"), {}, "dtype=tf.int64"),
        ([" a", " b"], text("k"), {"trim": False}, "trim=True"),
        (["a", "b\xa0"], text("k"), {"verbatim": ["k"]}, "verbatim"),
        (["7.0", "8.0"], text("k"), {"verbatim": ["k"]}, "verbatim"),
        (HOURS, text("k"), {"times": ["k"]}, "times="),
        (HOURS.tz_localize("Asia/Tokyo"), text("k"), {"times": ["k"]}, "times="),
        ([[" a", "b"], []], text("k"), {"lists": {"k": ","}}, "lists="),
        ([[1, 2], [3]], text("k"), {"lists": {"k": ","}}, "lists="),
        ([{"a"}, {"b"}], text("k"), {"lists": {"k": ","}}, "lists="),
        (pd.to_timedelta(["1s", "2h"]), None, {}, "duration"),
        ([Decimal("1.25"), Decimal("7.00")], None, {}, "decimal"),
        ([datetime.time(3), datetime.time(3, 4, 5, 500_000)], None, {}, "time of day"),
    ],
)
def test_what_a_csv_leaves_open_is_an_error_with_a_fix(tmp_path, cells, column, options, advice):
    frame = pd.DataFrame({"n": 1, "k": cells})
    path = as_csv(frame, tmp_path)
    for hashed in text("k"), fc.crossed_column(["k", "n"], 9), listed(["x"], num_oov_buckets=2):
        with pytest.raises(ValueError, match=f"rows.csv: 'k' .*{advice}"):
            read(path, [hashed])
    if column:
        found = collect(read(path, [column], format=Csv(**options)))
        assert found == collect(read(frame, [column]))


@pytest.mark.parametrize(
    "cells", [[7, None, 12], ["7.0", "12.0"], [" a", "b ", "a"], HOURS, HOURS.astype(str)]
)
@pytest.mark.versions
def test_a_vocabulary_settles_it(tmp_path, cells):
    frame = pd.DataFrame({"n": 1, "k": cells})
    column = fc.adapt(listed(fc.Vocabulary()), frame)
    assert scalars(read(as_csv(frame, tmp_path), [column])) == scalars(read(frame, [column]))


@pytest.mark.parametrize("cells", [[True, False], HOURS, [7, 12], [" a", "b "]])
@pytest.mark.versions
def test_partition_folders(tmp_path, cells):
    frame = pd.DataFrame({"n": [0, 1], "k": cells})
    frame.to_parquet(tmp_path, partition_cols=["k"])

    def values(source, column):
        found = scalars(read(source, [integer("n"), column]))
        return dict(zip(found["n"], found["k"], strict=True))

    column = fc.adapt(listed(fc.Vocabulary()), frame)
    assert values(tmp_path, column) == values(frame, column)
    if frame.k.dtype.kind in "bM":
        with pytest.raises(ValueError, match="'k' has the value.*may be a"):
            read(tmp_path, [text("k")])
    else:
        assert values(tmp_path, text("k")) == values(frame, text("k"))


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("39, Male, \n50, Female, x\n", ["age", "k", "more"]),
        ("age, k\nx, Male\ny, Female\n", None),
        ("k,age\nMale, 39\nFemale, 50", None),
        ('k    | age\r\nMale | 39\r\n"Female" | 50\r\n', None),
    ],
)
def test_spaces_after_every_separator_need_no_option(tmp_path, content, names):
    (tmp_path / "rows.csv").write_bytes(content.encode())
    dataset = read(tmp_path / "rows.csv", [text("k")], format=Csv(names=names))
    assert scalars(dataset) == {"k": ["Male", "Female"]}


def test_a_stray_space_far_down_is_settled_or_found(tmp_path):
    cells = [*["a"] * 20_000, "b "]
    path = write(tmp_path, "csv", {"k": cells, "n": ["5 "] * len(cells)})
    found = scalars(read(path, [listed(["a", "b"]), integer("n")], batch_size=30_000))
    assert (found["k"][-1], found["n"][-1]) == ("b", 5)
    assert scalars(read(path, [text("k")], batch_size=30_000))["k"] == cells
    assert "spells it 'b'" in fault(read({"k": cells}, [listed(["a", "b"])], batch_size=30_000))


@pytest.mark.parametrize(
    ("extension", "cell", "word"),
    [
        ("csv", "TRUE", "True"),
        ("csv", "007", "7"),
        ("parquet", 7, "007"),
        ("parquet", 7, "7.0"),
        ("parquet", True, "true"),
        ("parquet", "Female\xa0", "Female"),
        ("parquet", [" b"], "b"),
        ("parquet", HOURS[0], "2024-01-02 01:00:00+01:00"),
        ("tfrecord", " Male", "Male"),
    ],
)
def test_a_word_in_another_spelling_is_an_error(tmp_path, extension, cell, word):
    path = write(tmp_path, extension, {"k": [cell]})
    with pytest.raises(ValueError, match="rows.*'k' has the value") as caught:
        read(path, [listed(["other", word])])
    assert f"spells it {word!r}" in str(caught.value)


def test_words_that_are_known_or_just_unknown_pass():
    cells = ["1", "1.0", " a", "B", "10", "1.5", "", None]
    [batch] = read({"k": cells}, [listed(["1", "1.0", " a", "a", "b", "15"])])
    assert len(batch["k"]) == len(cells)


@pytest.mark.parametrize("dtype", [tf.float32, tf.int64])
def test_the_usual_words_for_a_gap_among_numbers(tmp_path, dtype):
    cells = ["NA", "n/a", "NULL", " None ", "#N/A", "\\N", "3"]
    column = fc.numeric_column("k", default_value=9, dtype=dtype)
    assert scalars(read(write(tmp_path, "csv", {"k": cells}), [column])) == {"k": [*[9] * 6, 3]}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ('a;1,5\nb;"1.234,5"\nc;2.000\nd;1,234\ne;NA', [1.5, 1234.5, 2000, 1.234, 9]),
        ("1,2;1.5\nb;1.234", [1.5, 1.234]),
        ("a;1,234", None),
    ],
)
def test_a_file_of_semicolons_shows_its_decimal_mark(tmp_path, rows, expected):
    (tmp_path / "rows.csv").write_text(f"n;k\n{rows}\n")
    dataset = read(tmp_path / "rows.csv", [fc.numeric_column("k", default_value=9)])
    if expected is None:
        assert "Csv(thousands=',') or Csv(decimal=',')" in fault(dataset)
    else:
        assert scalars(dataset)["k"] == pytest.approx(expected)


def test_a_second_read_does_not_walk_the_vocabulary(tmp_path):
    looks = []

    class Word(str):
        def __hash__(self):
            looks.append(self)
            return super().__hash__()

    words = tuple(Word(f"w{number}") for number in range(500))
    column = dataclasses.replace(listed(["x"]), vocabulary_list=words)
    (path := tmp_path / "rows.csv").write_text("n,k\n1,w1\n1,w2 \n1,other\n")
    first = scalars(read(path, [column]))
    looks.clear()
    assert scalars(read(path, [column])) == first
    assert len(looks) < 20
    # One that differs only in the middle is another vocabulary.
    other = listed([*words[:2], "w2 ", *words[3:]])
    assert scalars(read(path, [other]))["k"][1] != first["k"][1]
