"""The one rule from a label's values to its task and its classes."""

import numpy as np
import pandas as pd
import pytest

import tfext
from tfext._reading import scan
from tfext._training import Task, count_labels


def counted(source):
    return count_labels(scan(source, ["y"]), "y")


def typed(task):
    """True equals 1, and 1 equals 1.0, so the types are compared too."""
    return task, [type(each) for each in task.classes or ()]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0, 1], Task("binary")),
        ([2, 1], Task("binary", 1, (1, 2))),
        ([1.0, -1.0, None], Task("binary", 1, (-1, 1))),
        ([0.5, 1.5], Task("binary", 1, (0.5, 1.5))),
        ([True, False], Task("binary", 1, (False, True))),
        (["Yes", "No", None], Task("binary", 1, ("No", "Yes"))),
        (["Yes", "Yes", "yes ", "NO", "No", "No"], Task("binary", 1, ("No", "Yes"))),
        (["+", "-"], Task("binary", 1, ("+", "-"))),
        (["M", "F"], Task("binary", 1, ("F", "M"))),
        (["t", "f"], Task("binary", 1, ("f", "t"))),
        (["AA", "Aa", "aa"], Task("multiclass", 3, ("AA", "Aa", "aa"))),
        (["None", "Mild", "Severe"], Task("multiclass", 3, ("Mild", "None", "Severe"))),
        ([2, 0, 1], Task("multiclass", 3)),
        ([10, 2, 3], Task("multiclass", 3, (2, 3, 10))),
        (list(range(1, 27)), Task("multiclass", 26, tuple(range(1, 27)))),
        (list(range(18, 80)), Task("regression")),
        ([0] * 20 + [1] * 9 + [2] * 4 + [3, 4, 5], Task("regression")),
        ([0] * 9 + [1] * 20 + [2] * 4 + [3, 4, 5], Task("multiclass", 6)),
        ([0.1, 0.2, 0.7], Task("regression")),
    ],
)
def test_a_frame_and_its_files_agree(values, expected, tmp_path):
    frame = pd.DataFrame({"x": 1, "y": values * 5})
    frame.to_csv(tmp_path / "a.csv", index=False, na_rep="NA")
    frame.to_parquet(tmp_path / "a.parquet")
    for source in frame, frame.astype("category"), tmp_path / "a.csv", tmp_path / "a.parquet":
        found = counted(source)
        assert typed(found.task()) == typed(expected)
        assert found.missing == frame.y.isna().sum()
        assert sum(found.counts.values()) == found.rows == frame.y.count()


def test_numerals_stay_text_where_the_source_has_types_and_sort_as_numbers():
    found = counted({"y": ["10", "2", "1"] * 5})
    assert found.task().classes == ("1", "2", "10")
    assert found.as_numbers().task().classes == (1, 2, 10)


def test_counting_many_values_stops_and_a_stray_word_makes_no_classes():
    found = counted({"y": np.arange(100_000) / 2})
    assert found.has_more and len(found.counts) < 30_000 and found.task().kind == "regression"
    assert counted({"y": [*map(str, range(50)), "?"]}).task().kind == "regression"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a", "a"], "only the value 'a'"),
        (["0", "1", "?"] * 9, r"If '\?' means no label"),
        ([f"${n},000" for n in range(30)] * 9, r"amount such as '\$0,000'"),
        (["No", "Yes", "Yes."] * 9, r"If 'Yes\.' means 'Yes'"),
        ([None, None], "no values"),
        ([f"text {n}" for n in range(30)], "30 values .* a number or one of a few classes"),
    ],
)
def test_refuses_what_is_no_label(values, message):
    with pytest.raises(ValueError, match=message):
        counted({"y": values}).task()


@pytest.mark.parametrize("values", [["None", "Mild", "mild"], [" no", " yes", "yes", "Yes"]])
def test_every_spelling_is_read_as_one_of_the_classes(values):
    rows = {"y": [*values, values[1]] * 5, "x": [0.0] * 5 * (len(values) + 1)}
    kind, size, classes = counted(rows).task()
    model = tfext.models.linear(
        [tfext.feature_column.numeric_column("x")], task=kind, num_outputs=size
    )
    model.classes = classes
    assert tfext.evaluate(model, rows, label="y").num_rows == len(rows["y"])
