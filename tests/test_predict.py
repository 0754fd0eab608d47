import collections
import csv
import datetime
import gzip
import itertools
import json

import keras
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc
from tfext._training import ScoredSource, scorer_of

X = fc.numeric_column("x")
TAGS = fc.embedding_column(fc.categorical_column_with_hash_bucket("tags", 20), 2)


@pytest.fixture(scope="module")
def double():
    model = tfext.models.linear([X], task="regression")
    model.wide.set_table("x", [[2]])
    return model


def make_table(rows=11):
    tags = [list("abc"[: n % 4]) for n in range(rows)]
    return pa.table({"x": np.arange(rows) / 2, "tags": tags, "z": np.arange(rows) % 3})


def sequential():
    return keras.Sequential([tfext.layers.DenseFeatures([X, TAGS]), keras.layers.Dense(2)])


def functional():
    """With an input that no column reads, a cross and a dict of outputs."""
    columns = [
        TAGS,
        fc.embedding_column(fc.crossed_column(["tags", fc.bucketized_column(X, [2])], 9), 1),
    ]
    inputs = fc.make_inputs(columns) | {"z": keras.Input((1,))}
    vector = tfext.layers.DenseFeatures(columns)(inputs)
    return keras.Model(inputs, {"a": keras.layers.Dense(1)(vector), "b": inputs["z"] * 2})


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        steps = fc.sequence_categorical_column_with_hash_bucket("tags", 20)
        self.steps = tfext.layers.SequenceFeatures([fc.embedding_column(steps, 1)])

    def call(self, features):
        return [tf.reduce_sum(self.steps(features)[0], [1, 2]), features["z"]]


@pytest.mark.versions
@pytest.mark.parametrize(
    ("make", "names"),
    [
        (sequential, ["score_0", "score_1"]),
        (functional, ["a", "b"]),
        (Subclassed, ["output_0", "output_1"]),
    ],
)
def test_gives_what_keras_does_for_every_kind_of_model(make, names):
    model, table, z = make(), make_table(), fc.numeric_column("z")
    columns = [c for each in model.layers for c in getattr(each, "feature_columns", [])]
    expected = model(next(iter(tfext.data.read(table, [*columns, z]))))
    more = [z] * (make is Subclassed)
    found = tfext.predict(model, table, keep=["tags", "x"], batch_size=4, columns=more)
    assert found.column_names == ["tags", "x", *names]
    assert found.select(["tags", "x"]).to_pydict() == table.select(["tags", "x"]).to_pydict()
    scores = np.column_stack(found.columns[2:])
    np.testing.assert_allclose(scores, np.column_stack(keras.tree.flatten(expected)), atol=1e-6)
    if more:
        with pytest.raises(ValueError, match="Give `columns`"):
            tfext.predict(model, table)


def test_inputs_in_an_ordered_dict_keep_their_keys():
    inputs = collections.OrderedDict((key, keras.Input([1], name=key)) for key in "xa")
    model = keras.Model(inputs, tfext.layers.DenseFeatures([X])(inputs) * 10 + inputs["a"])
    assert tfext.predict(model, pa.table({"a": [2.0], "x": [1.0]})).to_pydict() == {"score": [12]}


def test_a_model_that_takes_ids_from_the_pipeline():
    layer = tfext.layers.DenseFeatures([TAGS])
    to_ids, to_vectors = layer.split()
    model, features = (
        keras.Sequential([to_vectors]),
        next(iter(tfext.data.read(make_table(), [TAGS]))),
    )
    model(to_ids(features))
    scores = np.column_stack(tfext.predict(model, make_table()).columns)
    np.testing.assert_allclose(scores, layer(features), atol=1e-6)


@pytest.mark.versions
def test_rows_keep_their_order_and_kept_fields_their_types(double, tmp_path, capsys):
    rows = np.arange(70_000)
    table = pa.table(
        {
            "id": pa.array(2**62 + rows, mask=rows % 7 == 0),
            "at": pa.array(rows, pa.timestamp("ms", "UTC")),
            "score": pa.array(["a", "=b"] * 35_000).dictionary_encode(),
            "user": pa.StructArray.from_arrays([rows.astype(np.int32)], ["n"]),
            "x": rows,
        }
    )
    for number, start in enumerate(range(0, 70_000, 30_000)):
        pq.write_table(table.slice(start, 30_000), tmp_path / f"{number}.parquet")
    to, keep = tmp_path / "out/scores.parquet", ["id", "at", "score", "user.n"]
    assert tfext.predict(double, tmp_path / "*.parquet", keep=keep, to=to, progress=True) is None
    assert "70.0k rows" in capsys.readouterr().err
    expected = {key: table.flatten()[key] for key in keep} | {"score_score": np.float32(2 * rows)}
    assert pq.read_table(to) == pa.table(expected | {"score": table["score"].cast(pa.string())})
    chosen = tfext.predict(double, table, keep={"x": pa.int8()}, where=pc.field("x") < 2)
    assert chosen == pa.table({"x": np.int8([0, 1]), "score": np.float32([0, 2])})


def test_keeps_fields_of_text_files_and_records(double, tmp_path):
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=1/a.csv").write_text("id,x\n007,1\n,2\n8,oops\n9,3\n")
    with pytest.warns(UserWarning, match="Skipped 1"):
        found = tfext.predict(double, tmp_path, keep=["id", "day"], skip_bad_rows=True)
    assert found.to_pydict() == {"id": ["007", None, "9"], "day": ["1"] * 3, "score": [2, 4, 6]}
    for name, ids in ("a", [b"u"]), ("b", []), ("c", [b"v", b"w"]):
        with tf.io.TFRecordWriter(str(tmp_path / f"{name}.tfrecord")) as writer:
            features = (example := tf.train.Example()).features.feature
            features["id"].bytes_list.value.extend(ids)
            features["x"].float_list.value.append(1)
            writer.write(example.SerializeToString())
    assert tfext.predict(double, tmp_path / "[ab].*", keep="id")["id"].to_pylist() == ["u", None]
    with pytest.raises(ValueError, match="c.tfrecord.*several values"):
        tfext.predict(double, tmp_path / "*.tfrecord", keep="id")
    found = tfext.predict(double, tmp_path / "*.tfrecord", keep={"id": pa.list_(pa.string())})
    assert found["id"].to_pylist() == [["u"], None, ["v", "w"]]


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(
        path, "rt", encoding="utf-8", newline=""
    ) as file:
        return list(csv.reader(file))


@pytest.mark.versions
def test_text_in_csv_changes_or_is_a_formula_only_if_asked(double, tmp_path):
    formulas = ["-tJYN-eG1zk", "=1+1", "+A1", "@SUM(A1)", "\t=1", " =1", '=a,"b"\nc']
    plain = ["a=1", "-5", "-", "é", ""]
    ids, to = [*formulas, "'-tJYN-eG1zk", *plain], tmp_path / "scores.csv.gz"
    others = {"x": -1, "tags": ["=a", "b"], "day": datetime.date(2024, 1, 31)}
    table = pa.Table.from_pylist([{"=id": each} | others for each in ids])
    tfext.predict(double, table, keep=table.column_names, to=to, formulas="escape")
    header, *rows = rows_of(to)
    assert header == ["'=id", "x", "tags", "day", "score"]
    assert [row[0] for row in rows] == [f"'{text}" for text in ids[:8]] + plain
    assert rows[0][1:] == ["-1", json.dumps(["=a", "b"]), "2024-01-31", "-2"]
    tfext.predict(double, table, keep="=id", to=to, formulas="keep")
    assert [row[0] for row in rows_of(to)] == ["=id", *ids]
    table = table.rename_columns(["id", *others])
    tfext.predict(double, table[7:], keep="id", to=to)
    assert [row[0] for row in rows_of(to)] == ["id", *ids[7:]]

    # The formula of the last file is found before the bad row of the first is scored.
    (tmp_path / "a.csv").write_text("id,x\nu,oops\n")
    for number, formula in enumerate(formulas):
        pq.write_table(table[number : number + 1], last := tmp_path / "b.parquet")
        with pytest.raises(
            ValueError, match=r"'id' holds.*\.parquet.*\"keep\".*\"escape\""
        ) as error:
            tfext.predict(double, [tmp_path / "a.csv", last], keep="id", to=to)
        assert repr(formula) in str(error.value)


@pytest.mark.versions
def test_ids_keep_their_digits_and_their_spelling(double, tmp_path):
    floats, to = [123456789012345.0, None, -1e22, 0.25, 7.0], tmp_path / "scores.csv"
    table = pa.table({"id": floats, "big": np.full(5, 2**64 - 1, np.uint64), "x": [1] * 5})
    digits = ["123456789012345", "", "-1" + "0" * 22, "0.25", "7"]
    tfext.predict(double, table, keep=["id", "big"], to=to)
    assert rows_of(to)[1:] == [[each, str(2**64 - 1), "2"] for each in digits]
    found = tfext.predict(double, table, keep={"id": pa.string()})["id"].fill_null("")
    assert found.to_pylist() == digits

    (text := tmp_path / "text.csv").write_text("id,n,x\n007,NA,1\nNA,3,1\n")
    options = {"keep": {"id": None, "n": pa.int64()}, "format": tfext.data.Csv(missing=["NA"])}
    found = tfext.predict(double, text, **options).to_pydict()
    assert (found["id"], found["n"]) == (["007", "NA"], [None, 3])
    for first, second in ([1], ["007"]), (np.float32([1]), [2.0**24 + 1]):
        paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
        for path, ids in zip(paths, (first, second), strict=True):
            pq.write_table(pa.table({"id": ids, "x": [1]}), path)
        with pytest.raises(ValueError, match="b.parquet.*values would change.*pyarrow.string"):
            tfext.predict(double, paths, keep="id")


def test_a_few_long_lists_do_not_widen_the_other_rows():
    class Summing(Subclassed):
        def call(self, features):
            cells = tf.reduce_prod(tf.shape(features["tags"]))
            lengths = self.steps(features)[1]
            return {"length": lengths, "cells": tf.fill(tf.shape(lengths), cells)}

    lengths = np.arange(8192) % 4
    lengths[[100, 5000, 8000]] = 5000, 700, 5000
    table, model = pa.table({"tags": [["a"] * n for n in lengths], "n": lengths}), Summing()
    model({"tags": tf.constant([["a"]])})
    found = tfext.predict(model, table, keep="n")
    assert found["length"].to_pylist() == found["n"].to_pylist() == lengths.tolist()
    assert max(found["cells"].to_pylist()) < 300_000  # Padded to the longest: 20 million.


def test_every_row_comes_once_and_in_its_place(tmp_path):
    model = tfext.models.linear([fc.numeric_column("x", default_value=-1)], task="regression")
    model.wide.set_table("x", [[1]])
    months = {"jan": "x,y\n1,a\n,\n3,c\n", "feb": "x,y\n4,d\n,\n", "mar": "x,y\n6,f\n"}
    for name, text in months.items():
        (tmp_path / f"{name}.csv").write_text(text)
    found = tfext.predict(model, [tmp_path / f"{name}.csv" for name in months], keep="y")
    assert found.to_pydict() == {
        "y": ["a", None, "c", "d", None, "f"],
        "score": [1, -1, 3, 4, -1, 6],
    }
    once = pa.RecordBatchReader.from_stream(pa.table({"x": [2, 1], "y": ["b", "a"]}))
    tfext.predict(model, once, keep="y", to=tmp_path / "scores.csv")
    assert rows_of(tmp_path / "scores.csv")[1:] == [["b", "2"], ["a", "1"]]


@pytest.mark.parametrize("name", ["scores.parquet", "scores.tsv"])
def test_a_failure_leaves_no_file_and_keeps_an_earlier_one(double, tmp_path, name):
    good, to = pa.table({"x": np.ones(40_000)}), tmp_path / name
    bad = pa.concat_tables([good, pa.table({"x": [np.nan]})])
    for expected in [], [to]:
        before = [path.read_bytes() for path in expected]
        with pytest.raises(ValueError, match="row 40001"):
            tfext.predict(double, bad, to=to)
        assert list(tmp_path.iterdir()) == expected
        assert [path.read_bytes() for path in expected] == before
        tfext.predict(double, good, keep={"x": pa.float32()}, to=to)
    with pytest.raises(ValueError, match="one of the files to score"):
        tfext.predict(double, tmp_path, to=to)
    assert tfext.predict(double, to)["score"].to_pylist() == [2] * 40_000


@pytest.mark.parametrize("spelling", ["file://{}/in.csv", "~/in.csv", "{}/./in.csv"])
def test_never_writes_over_its_source(double, tmp_path, monkeypatch, spelling):
    monkeypatch.setenv("HOME", str(tmp_path))
    (path := tmp_path / "in.csv").write_text("x\n1\n")
    for source, to in itertools.permutations([path, spelling.format(tmp_path)]):
        with pytest.raises(ValueError, match="one of the files to score"):
            tfext.predict(double, source, to=to)
    assert path.read_text() == "x\n1\n"


def test_csv_gives_durations_in_seconds(double, tmp_path):
    rows = {"x": [1], "wait": [datetime.timedelta(minutes=1.5)]}
    tfext.predict(double, rows, keep="wait", to=tmp_path / "scores.csv")
    assert (tmp_path / "scores.csv").read_text().split()[1] == '"90",2'


@pytest.mark.parametrize("values", [{0: 5.0, 1: 3.0}, {5.0, 3.0}])
def test_a_field_must_have_its_values_in_order(double, values):
    with pytest.raises(ValueError, match=r"'x' is \{.*to_dict\('list'\)"):
        tfext.predict(double, {"x": values})


def test_writes_to_tensorflow_s_file_systems(double):
    for x in 1, 2:
        tfext.predict(double, {"x": [x]}, keep="x", to="ram://predict/scores.parquet")
    assert tfext.predict(double, "ram://predict/scores.parquet")["score"].to_pylist() == [4]
    assert tf.io.gfile.listdir("ram://predict") == ["scores.parquet"]


def test_no_rows_give_the_columns(double):
    found = tfext.predict(double, make_table().slice(0, 0), keep=["z"])
    assert found == pa.schema({"z": pa.int64(), "score": pa.float32()}).empty_table()


def test_refuses(double, tmp_path):
    table, mean = make_table(), keras.layers.Lambda(lambda x: x[:1])
    pooled = keras.Sequential([tfext.layers.DenseFeatures([X]), mean])
    pooled({"x": tf.ones([2, 1])})
    for model, options, message in [
        (double, {"to": tmp_path / "scores.xlsx"}, "must end in"),
        (double, {"keep": ["tag"]}, "did you mean 'tags'"),
        (double, {"keep": {"x": pa.int8()}}, "cannot be kept as int8"),
        (double, {"keep": {"x": tf.int64}}, "Arrow type"),
        (sequential(), {}, "not built"),
        (keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), {}, "no feature layer"),
        (pooled, {}, "1 rows for 11"),
    ]:
        with pytest.raises(ValueError, match=message):
            tfext.predict(model, table, **options)


def test_a_scored_source_gives_labels_and_scores_given_rows_again(double):
    table = make_table()
    scoring = ScoredSource(scorer_of(double), table, label={"a": "z"}, keep="tags", batch_size=4)
    for [each] in scoring, scoring:
        np.testing.assert_array_equal(each.outputs["score"], np.arange(11)[:, None])
        np.testing.assert_array_equal(scoring.reader.labels_of(each.rows)["a"], table["z"])
        assert each.kept["tags"].to_pylist() == table["tags"].to_pylist()
    assert scoring.score(each.rows.take([7, 2]))["score"].tolist() == [[7], [2]]
    assert scoring.activations == {"score": None}


def classifier(classes):
    """Gives -1, 0 and 1 the first class, a tie, and the last class."""
    size = len(classes) if len(classes) > 2 else 1
    column = fc.numeric_column("x", default_value=np.nan)
    model = tfext.models.linear([column], task=["binary", "multiclass"][size > 1], num_outputs=size)
    model.wide.set_table("x", [np.arange(size) + (size == 1)])
    model.classes = classes
    return model


@pytest.mark.parametrize(
    ("classes", "names"),
    [
        (["no", "yes"], ["score", "score_yes"]),
        ([-1, 1], ["score", "score_1"]),
        ([False, True], ["score"]),
        ([1, 2, 5], ["score_1", "score_2", "score_5"]),
    ],
)
def test_scores_name_their_class_and_the_likeliest_has_the_label_s_type(classes, names):
    model, rows = classifier(classes), {"x": [-1, 0, 1, None]}
    assert tfext.predict(model, rows).column_names == names
    found = tfext.predict(model, rows, predicted_class=True)
    assert found.column_names == [*names, "predicted_class"]
    assert found["predicted_class"].combine_chunks() == pa.array(
        [*classes[:1] * 2, classes[-1], None]
    )
    weights = np.exp(np.arange(len(classes)))
    assert found[names[-1]][2].as_py() == pytest.approx(weights[-1] / weights.sum())
    assert tfext.predict(model, {"x": pa.array([], pa.int8())}, predicted_class=True) == found[:0]


def test_classes_of_several_tasks_and_of_a_model_of_the_user_s(double):
    tasks = {"churn": "binary", "plan": "multiclass", "spend": "regression"}
    model = tfext.models.linear([X], task=tasks, num_outputs={"plan": 3})
    model.classes = {"churn": ["No", "Yes"]}
    found = tfext.predict(model, {"x": [1], "churn": ["?"]}, keep="churn", predicted_class=True)
    assert found.column_names == [
        *["churn", "churn_score", "churn_score_Yes", "churn_predicted_class"],
        *["plan_0", "plan_1", "plan_2", "plan_predicted_class", "spend"],
    ]
    last = keras.layers.Dense(
        3, "softmax", kernel_initializer=keras.initializers.Constant([[0, 1, -1]])
    )
    own = keras.Sequential([tfext.layers.DenseFeatures([X]), last])
    own({"x": tf.ones([1, 1])})
    found = tfext.predict(own, {"x": [1, -1]}, predicted_class=True)
    assert found["predicted_class"].to_pylist() == [1, 2]
    with pytest.raises(ValueError, match="needs a binary or multiclass"):
        tfext.predict(double, {"x": [1]}, predicted_class=True)


def test_an_output_of_words_is_text():
    class Naming(Subclassed):
        def call(self, features):
            return {"id": features["tags"], "bytes": features["tags"] + b"\xff"}

    model = Naming()
    model.built = True
    assert tfext.predict(model, {"tags": ["é"]}).to_pylist() == [
        {"bytes": "é".encode() + b"\xff", "id": "é"}
    ]


@pytest.mark.versions
def test_scores_go_back_to_their_rows_whatever_the_frame_s_index(double):
    pd = pytest.importorskip("pandas")
    days = pd.date_range("2024-03-29", periods=4, tz="Europe/Oslo")[[2, 0, 3, 1]]
    for index in [
        pd.RangeIndex(4),
        pd.RangeIndex(7, -1, -2, name="n"),
        pd.Index([2, 0, 3, 1]),
        pd.Index(["b", "a", None, "b"], name="score"),
        pd.Index([3.0, 1.0, 2.0, 0.0], name="x"),
        pd.CategoricalIndex(["b", "c", "a", "d"]),
        days,
        days.tz_localize(None).to_period("D"),
        pd.MultiIndex.from_arrays([[1, 0, 1, 0], ["a", "b", "b", "a"]], names=["shop", 7]),
    ]:
        frame = pd.DataFrame({"x": [5.0, 6.0, 7.0, 8.0]}, index)
        found = tfext.predict(double, frame, keep="x")
        assert list(found.to_pandas()) == ["x", "score"]
        assert found.to_pandas().index.names == [n and str(n) for n in index.names]
        frame["a"], frame["b"] = found["score"], found.to_pandas()["score"]
        assert frame["a"].tolist() == frame["b"].tolist() == [10, 12, 14, 16]
        if index.is_unique:
            frame["c"] = tfext.predict(double, frame, where=pc.field("x") > 6).to_pandas()["score"]
            assert frame["c"].fillna(0).tolist() == [0, 0, 14, 16]

    frame = pd.DataFrame({"x": [5.0, 6.0, 7.0]}, [1, 0, "all"])
    frame["a"] = (found := tfext.predict(double, frame))["score"]
    assert frame["a"].tolist() == [10, 12, 14]
    with pytest.raises(ValueError, match="reindex"):
        frame["b"] = found.to_pandas()["score"]
    frame = pd.DataFrame({"x": np.arange(40_000.0)}).sample(frac=1, random_state=0)
    found = tfext.predict(double, frame, split=(0, 0.9)).to_pandas()
    assert (found["score"] == 2 * found.index).all()
    assert tfext.predict(double, frame[:0]).to_pandas().shape == (0, 1)


def test_a_vector_s_columns_still_stack_into_a_matrix():
    pd = pytest.importorskip("pandas")
    model = keras.Sequential([tfext.layers.DenseFeatures([X, fc.numeric_column("y")])])
    frame = pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 4.0]}, [9, 3])
    model({"x": tf.ones([1, 1]), "y": tf.ones([1, 1])})
    np.testing.assert_array_equal(np.column_stack(tfext.predict(model, frame).columns), frame)
