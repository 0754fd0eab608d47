"""Frames, Series, lists and Arrow streams give a layer what they give a reader."""

import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tfext
from tfext import feature_column as fc
from tfext.layers import DenseFeatures

pytestmark = pytest.mark.versions
ID = "01234567-89ab-cdef-0123-456789abcdef"


class Stream:
    """Stands for a frame or a Series of another library."""

    def __init__(self, data):
        self.data = data

    def __arrow_c_stream__(self, requested_schema=None):
        return self.data.__arrow_c_stream__(requested_schema)


def words(*listed):
    return fc.indicator_column(fc.categorical_column_with_vocabulary_list("x", listed))


NUMBER = fc.numeric_column("x", default_value=9)
FIRST_TWO = [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("cells", "column", "expected"),
    [
        ([True, False, None], NUMBER, [[1], [0], [9]]),
        ([True, False, None], words(1, 0), FIRST_TWO),
        ([True, False, None], words("True", "False"), FIRST_TWO),
        ([decimal.Decimal("1.50"), None], NUMBER, [[1.5], [9]]),
        ([decimal.Decimal("1.50"), decimal.Decimal(7), None], words("1.5", "7"), FIRST_TWO),
        ([uuid.UUID(ID), None], words(ID), [[1], [0]]),
        (
            [datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 3), None],
            words("2024-01-02", "2024-01-02 03:00:00"),
            FIRST_TWO,
        ),
    ],
)
def test_a_layer_takes_what_a_reader_takes(cells, column, expected):
    layer, frame = DenseFeatures([column]), pd.DataFrame({"x": cells})
    [batch] = tfext.data.read(frame, [column])
    for features in batch, frame, {"x": cells}, {"x": np.array(cells)[:, None]}:
        assert_array_equal(layer(features), expected)


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["a", "b", None], pa.string_view()),
        pa.DictionaryArray.from_arrays([0, 1, None], pa.array(["a", "b"], pa.string_view())),
        pa.array([["a"], ["b"], None], pa.large_list(pa.large_string())),
    ],
    ids=["view", "dictionary", "list"],
)
def test_any_arrow_stream_is_a_table_or_a_series(values):
    table, column = pa.table({"x": values}), words("a", "b")
    layer, series = DenseFeatures([column]), {"x": Stream(table["x"])}
    for source in Stream(table), table.to_reader(), series:
        dataset = tfext.data.read(source, [column])
        for _ in range(2):
            assert_array_equal(tf.concat(list(map(layer, dataset)), 0), FIRST_TWO)
    assert_array_equal(layer(series), FIRST_TWO)


def test_a_frames_whole_numbers_are_the_digits_of_a_string_column():
    layer = DenseFeatures([words("7", "12")])
    for cells in [7, 12, None], pd.Categorical([7, 12, None]), [[7], [12], []]:
        assert_array_equal(layer(pd.DataFrame({"x": cells})), FIRST_TWO)
    for number in 7.5, 2.0**60:
        with pytest.raises(ValueError, match="'x' cannot become a tensor"):
            layer(pd.DataFrame({"x": [number]}))


@pytest.mark.versions
def test_a_slice_of_a_table_gives_its_own_text():
    words = ["a long first word", "b", "", "dd", "NA", "ffff"] * 20
    table = pa.table({"word": words, "n": [str(n) for n in range(120)]}).slice(13)
    columns = [fc.categorical_column_with_hash_bucket("word", 9), fc.numeric_column("n")]
    [(features, labels)] = tfext.data.read(table, columns, label="n")
    assert [word.decode() for word in features["word"].numpy().ravel()] == words[13:]
    assert labels.numpy().tolist() == list(range(13, 120))
