"""What a row becomes, in every format."""

import datetime
import decimal
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

from tests.data.files import WRITERS, collect, fault, integer, rows_of, scalars, text, write
from tfext import feature_column as fc
from tfext._columns import fields
from tfext._reading import scan
from tfext.data import Csv, read
from tfext.layers import DenseFeatures

ROWS = {
    "zip": ["007", None, "NA"],
    "user": [2**53 + 1, None, -(2**63)],
    "price": [1.5, None, 0.0],
    "point": [[1.0, 2.0, 3.0, 4.0], None, [5.0, 6.0, 7.0, 8.0]],
    "tags": [["a", "é"], [], ["c"]],
    "scores": [[0.5, 2.0], [], [4.0]],
    "from": ["x", None, "y"],
    "to": [["p"], ["q", "r"], None],
    "history": [[0, 5, 0], [7], []],
    "spent": [[0.0, 1.0], [], [0.0]],
    "unused": ["?", "?", "?"],
}
LISTS = dict.fromkeys(["point", "tags", "scores", "to", "history", "spent"], "|")


def columns_from(fc):
    return [
        fc.categorical_column_with_hash_bucket("zip", 10),
        fc.categorical_column_with_hash_bucket("user", 10, tf.int64),
        fc.numeric_column("price", default_value=9.0),
        fc.numeric_column("point", (2, 2), default_value=[[-1.0, -2.0], [-3.0, -4.0]]),
        fc.weighted_categorical_column(fc.categorical_column_with_hash_bucket("tags", 9), "scores"),
        fc.crossed_column(["from", "to"], 10),
        fc.sequence_categorical_column_with_identity("history", 10),
        fc.sequence_numeric_column("spent"),
    ]


@pytest.fixture(params=[*WRITERS, "DataFrame", "Table"])
def stored(request, tmp_path):
    """Stores columns in one kind of source, and returns the arguments that read them."""

    def store(columns):
        if request.param == "DataFrame":
            return {"source": pd.DataFrame(columns, dtype=object)}
        if request.param == "Table":
            return {"source": pa.table(columns)}
        lists = {key: "|" for key in LISTS if key in columns}
        format = Csv(lists=lists) if request.param == "csv" else None
        return {"source": write(tmp_path, request.param, columns), "format": format}

    return store


@pytest.mark.versions
def test_every_format_gives_the_same_tensors(stored):
    dataset = read(columns=columns_from(fc), batch_size=2, **stored(ROWS))
    assert collect(dataset) == {
        "zip": [["007"], [""], ["NA"]],
        "user": [[2**53 + 1], [-1], [-(2**63)]],
        "price": [[1.5], [9.0], [0.0]],
        "point": [[[1, 2], [3, 4]], [[-1, -2], [-3, -4]], [[5, 6], [7, 8]]],
        "tags": [["a", "é"], ["", ""], ["c"]],
        "scores": [[0.5, 2.0], [0, 0], [4.0]],
        "from": [["x"], [], ["y"]],
        "to": [["p"], ["q", "r"], []],
        "history": [[0, 5, 0], [7, -1, -1], [-1]],
        "spent": [[0.0, 1.0], [], [0.0]],
    }
    sparse = [
        k for k, spec in dataset.element_spec.items() if isinstance(spec, tf.SparseTensorSpec)
    ]
    assert sorted(sparse) == ["from", "spent", "to"]


def test_the_layer_gives_what_it_gives_for_parsed_examples(stored, tmp_path):
    *_, weighted, cross, _, _ = columns = columns_from(fc)
    hashed = [fc.embedding_column(column, 3) for column in [*columns[:2], weighted, cross]]
    columns = [*hashed, *columns[2:4]]
    layer = DenseFeatures(columns)
    [records] = tf.data.TFRecordDataset(write(tmp_path, "tfrecord", ROWS, "oracle")).batch(9)
    expected = layer(tf.io.parse_example(records, fc.make_parse_example_spec(columns)))
    [features] = read(columns=columns, **stored(ROWS))
    np.testing.assert_allclose(layer(features), expected, atol=1e-6)


def test_stock_columns_read_the_same():
    table = pa.table(ROWS)
    assert collect(read(table, columns_from(tf.feature_column))) == collect(
        read(table, columns_from(fc))
    )


def test_static_shapes():
    spec = read(pa.table(ROWS), columns_from(fc)).element_spec
    shapes = [spec[key].shape.as_list() for key in ["zip", "price", "point", "tags", "to"]]
    assert shapes == [[None, 1], [None, 1], [None, 2, 2], [None, None], [None, None]]


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_lists_stay_with_their_rows(seed):
    random = np.random.default_rng(seed)
    ids = [random.integers(99, size=random.integers(5)).tolist() for _ in range(200)]
    words = [["x" * number + "." for number in row] for row in ids]
    table = pa.table({"row": range(200), "ids": ids, "words": words}).slice(3)
    options = {"shuffle": True, "seed": seed, "batch_size": 7, "shuffle_buffer": 50}
    got = collect(read(table, [integer("row"), integer("ids"), text("words")], **options))
    assert sorted(got["row"]) == [[row] for row in range(3, 200)]
    for [row], got_ids, got_words in zip(got["row"], got["ids"], got["words"], strict=True):
        padding = len(got_ids) - len(ids[row])
        assert (got_ids, got_words) == (ids[row] + [-1] * padding, words[row] + [""] * padding)


def test_strings_of_any_length():
    cells = ["\0" * length for length in [0, 1, 127, 128, 129, 16_383, 16_384, 3_000_000, 5]]
    assert scalars(read(pa.table({"x": cells}), [text("x")], batch_size=3)) == {"x": cells}


def test_a_null_inside_a_list_keeps_its_place():
    table = pa.table({"tags": [["a", None, "c"]], "scores": [[1, None, 3]], "x": [[None, 1.0]]})
    columns = [
        fc.weighted_categorical_column(text("tags"), "scores"),
        fc.sequence_numeric_column("x"),
    ]
    expected = {"tags": [["a", "", "c"]], "scores": [[1, 0, 3]], "x": [[None, 1]]}
    assert collect(read(table, columns)) == expected


def test_scan_shows_nulls_before_defaults(stored):
    arguments = stored(ROWS)
    wanted = fields(columns_from(fc))
    batches = scan(arguments["source"], list(wanted), arguments.get("format")).values(wanted)
    table = pa.Table.from_batches(batches)
    assert table["price"].type == pa.float32()
    assert table["price"].to_pylist() == [1.5, None, 0.0]
    assert table["tags"].to_pylist() == [[b"a", "é".encode()], None, [b"c"]]
    assert table["zip"].null_count == 1


@pytest.mark.versions
@pytest.mark.parametrize(
    ("cells", "column", "expected"),
    [
        (["8.0", "9007199254740993.0", None], integer("x"), [8, 2**53 + 1, -1]),
        (["+3", "1e3", "1.50E+1", " 4 ", "True"], integer("x"), [3, 1000, 15, 4, 1]),
        ([8.0, math.nan], integer("x"), [8, -1]),
        ([8.0, None, 1e12], text("x"), ["8", "", "1000000000000"]),
        ([7, None], text("x"), ["7", ""]),
        ([True, False], fc.numeric_column("x"), [1, 0]),
        ([2**40 + 1], fc.numeric_column("x"), [2**40]),
        ([math.nan, math.inf], fc.numeric_column("x", default_value=3), [3, math.inf]),
        ([None, None], fc.numeric_column("x", default_value=3), [3, 3]),
        ([decimal.Decimal("1.25")], fc.numeric_column("x"), [1.25]),
        ([datetime.date(2024, 1, 2)], text("x"), ["2024-01-02"]),
        (pa.array(["b", None, "a"]).dictionary_encode(), text("x"), ["b", "", "a"]),
        (pa.array(["b", ""], pa.large_string()), text("x"), ["b", ""]),
        ([[2.0], []], fc.numeric_column("x", default_value=3), [2, 3]),
        *[
            ([3, None], fc.numeric_column("x", default_value=4, dtype=dtype), [3, 4])
            for dtype in [tf.float16, tf.float64, tf.int8, tf.int32, tf.uint8, tf.uint64]
        ],
    ],
)
def test_conversions(cells, column, expected):
    dataset = read(pa.table({"x": cells}), [column])
    assert dataset.element_spec["x"].dtype == column.dtype
    assert scalars(dataset) == {"x": expected}


@pytest.mark.parametrize(
    ("cells", "column", "words"),
    [
        (["8", "8.5"], integer("x"), ["8.5", "not an integer"]),
        ([8.0, 8.5], integer("x"), ["8.5", "not an integer"]),
        ([1.0, 2.0**60], integer("x"), ["lost the last digits"]),
        (pa.array([2.0**24 - 1, 2.0**24], pa.float32()), integer("x"), ["lost the last digits"]),
        (["1", "9" * 20], integer("x"), ["9" * 20, "out of range for int64"]),
        ([1.0, 1e40], fc.numeric_column("x"), ["1e+40", "too large"]),
        (["1", "1_0"], fc.numeric_column("x"), ["1_0", "not a number"]),
        ([1.0, 2.5], text("x"), ["2.5", "Store it as text"]),
        ([1.0, None], fc.numeric_column("x"), ["missing", "default_value"]),
        ([[1, 2], [1, 2, 3]], fc.numeric_column("x", 2), ["3 values", "needs 2"]),
        ([[[1.0, 2.0]], [[1.0], [2.0, 3.0]]], fc.sequence_numeric_column("x", 2), ["lengths"]),
    ],
)
def test_bad_cells_are_named_or_skipped(cells, column, words):
    table = pa.table({"x": cells})
    message = fault(read(table, [column]))
    assert all(word in message for word in ["row 2", "'x'", *words]), message
    with pytest.warns(UserWarning, match="Skipped 1 bad row of the Table"):
        assert len(collect(read(table, [column], skip_bad_rows=True))["x"]) == 1


@pytest.mark.parametrize(
    ("cells", "words"),
    [([[[1]]], "nested 2 deep"), ([{"a": 1}], "is a struct"), ([datetime.date.min], "date32")],
)
def test_other_types_are_refused_at_the_call(cells, words):
    with pytest.raises(ValueError, match=f"'x'.*{words}"):
        read(pa.table({"x": cells}), [integer("x")])


@pytest.mark.versions
def test_a_dataframe_with_an_index_and_awkward_columns():
    frame = pd.DataFrame(
        {"City": pd.Categorical(["a", None]), "n": pd.array([None, 2], "Int64"), "mixed": [1, "a"]},
        index=pd.Index([10, 20], name="id"),
    )
    got = scalars(read(frame, [text("city"), integer("n")], keep=["id"]))
    assert got == {"city": ["a", ""], "n": [-1, 2], "id": [10, 20]}
    with pytest.raises(ValueError, match="'mixed' are not of one type"):
        read(frame, [text("mixed")])


def test_label_and_weight_by_name(stored):
    source = stored({"x": [1, 2], "y": [0, 1], "w": [0.5, 2.0]})
    [(features, label, weight)] = read(columns=[integer("x")], label="y", weight="w", **source)
    assert list(features) == ["x"]
    assert label.dtype == weight.dtype == tf.float32
    assert (rows_of(label), rows_of(weight)) == ([0, 1], [0.5, 2])


@pytest.mark.parametrize("module", [fc, tf.feature_column])
def test_label_and_weight_as_columns(module):
    table = pa.table({"x": [1, 2], "y": ["yes", "no"], "w": [None, 2.0]})
    answer = module.categorical_column_with_vocabulary_list("y", ["no", "yes", "maybe"])
    weight = module.numeric_column("w", default_value=1, normalizer_fn=lambda w: w * 10)
    [(_, labels, weights)] = read(table, [integer("x")], label=answer, weight=weight)
    assert (labels.dtype, rows_of(labels), rows_of(weights)) == (tf.int64, [1, 0], [10, 20])
    [(_, labels)] = read(table, [integer("x")], label=module.indicator_column(answer))
    assert rows_of(labels) == [[0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize("wrap", [lambda column: column, fc.indicator_column])
@pytest.mark.parametrize(
    ("cell", "words"), [("Yes", "'Yes', which is not in"), (None, "is missing")]
)
def test_a_bad_label_is_named_with_its_file(tmp_path, wrap, cell, words):
    path = write(tmp_path, "csv", {"x": [1, 2], "y": ["no", cell]})
    label = wrap(fc.categorical_column_with_vocabulary_list("y", ["no", "yes"]))
    message = fault(read(path, [integer("x")], label=label))
    assert "rows.csv, row 2: the label 'y'" in message
    assert words in message


def test_a_missing_label_is_an_error_even_if_the_feature_has_a_default():
    columns = [fc.numeric_column("y", default_value=0)]
    assert "the label 'y' is missing" in fault(read(pa.table({"y": [1, None]}), columns, label="y"))


@pytest.mark.versions
def test_keep_passes_fields_through(tmp_path):
    rows = {"x": [1, 2], "id": [2**60 + 1, 7], "fare": [0.1, None]}
    got = scalars(read(pa.table(rows), [integer("x")], keep=["id", "fare", "x"]))
    np.testing.assert_equal(got, {**rows, "fare": [0.1, math.nan]})
    path = write(tmp_path, "csv", rows)
    assert scalars(read(path, [], keep=["id"])) == {"id": [str(2**60 + 1), "7"]}
    assert scalars(read(path, [], keep={"id": tf.int64})) == {"id": rows["id"]}


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_a_label_of_words_needs_its_classes_listed(tmp_path, extension):
    path = write(tmp_path, extension, {"x": [1, 2, 3], "Churn": ["Yes", "No", "No"]})
    with pytest.raises(ValueError, match=r"vocabulary_list\('Churn', \['No', 'Yes'\]\)") as error:
        read(path, [fc.numeric_column("x")], label="Churn", skip_bad_rows=True)
    assert "missing" not in str(error.value)


def test_fields_that_are_converted_together_keep_their_own_cells_and_errors(tmp_path):
    cells = {f"x{at}": [at, None, -at / 4] for at in range(6)}
    columns = [fc.numeric_column(key, default_value=at) for at, key in enumerate(cells)]
    found = scalars(read(write(tmp_path, "csv", {"n": [1, 2, 3], **cells}), columns))
    assert found == {f"x{at}": [at, at, -at / 4] for at in range(6)}

    path = write(tmp_path, "csv", {"n": [1, 2, 3], **cells, "x4": ["1", "2", "many"]})
    assert "row 3: 'x4' has the value 'many'" in fault(read(path, columns))


def test_an_unknown_label_is_shown_beside_the_known_ones():
    label = fc.categorical_column_with_vocabulary_list("y", ["no", "yes"])
    rows = {"x": [1.0], "y": ["yes."]}
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=r"'yes\.'.* \('no', 'yes'\)\. Correct"
    ):
        list(read(rows, [fc.numeric_column("x")], label=label))
