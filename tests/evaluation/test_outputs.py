"""What the outputs of a model mean, and how they meet labels and a baseline."""

import keras
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import tensorflow as tf
from keras import losses, ops

import tfext
from tests.evaluation.conftest import clicks, copying, table
from tfext import feature_column as fc

listed = fc.categorical_column_with_vocabulary_list
DATA = clicks()
DATA["logit"] = np.log(DATA["p"] / (1 - DATA["p"]))
DATA["logits"] = np.stack([np.full(600, 3, np.float32), DATA["logit"] + 3], 1)
DATA["word"] = np.array(["no", "yes"])[DATA["y"]]
ROWS = table(DATA)
slow = pytest.mark.slow


def core(report, prefix=""):
    metrics = report if isinstance(report, dict) else report.metrics
    return [metrics[prefix + name] for name in ("auc", "log_loss", "average_precision")]


@pytest.fixture(scope="module")
def expected(chance):
    return pytest.approx(core(tfext.evaluate(chance, ROWS, label="y")), rel=1e-5)


def ready(classes=None, slope=1.0, **options):
    """A ready model whose logit is the field "logit" times `slope`."""
    model = tfext.models.linear([fc.numeric_column("logit")], **options)
    for variable in model.wide.weights:
        variable.assign(np.broadcast_to(slope * (variable is not model.wide.bias), variable.shape))
    if classes:
        model.classes = classes
    return model


@pytest.mark.parametrize(
    ("key", "loss", "last"),
    [
        ("logit", losses.BinaryCrossentropy(from_logits=True), ops.copy),
        ("logit", losses.BinaryCrossentropy(from_logits=True), ops.sigmoid),
        ("logit", None, keras.layers.Activation("sigmoid")),
        pytest.param("logit", lambda y, p: ops.abs(y - p), ops.sigmoid, marks=slow),
        pytest.param("p", losses.binary_focal_crossentropy, ops.copy, marks=slow),
        ("logits", losses.SparseCategoricalCrossentropy(from_logits=True), ops.copy),
        pytest.param("logits", "categorical_crossentropy", keras.layers.Softmax(), marks=slow),
        ("logits", None, ops.softmax),
    ],
)
def test_logits_and_probabilities_in_one_column_or_two(expected, key, loss, last):
    model = copying(key, loss, 2 if key == "logits" else 1, last)
    assert core(tfext.evaluate(model, ROWS, label="y")) == expected


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (None, "Neither the loss nor the last activation"),
        pytest.param("hinge", "Neither the loss nor the last activation", marks=slow),
        ("binary_crossentropy", "takes probabilities, but its values, from -2.94 to 2.94"),
    ],
)
def test_an_unclear_output_is_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        tfext.evaluate(copying("logit", loss), ROWS, label="y")


def test_a_subclass_with_a_dict_of_outputs(expected):
    class Both(keras.Model):
        def __init__(self):
            super().__init__()
            self.features = tfext.layers.DenseFeatures([fc.numeric_column("logit")])

        def call(self, features):
            logit = self.features(features)
            return {"raw": logit[:, 0], "chance": tf.sigmoid(logit)[:, 0], "value": 2 * logit}

    model = Both()
    model({"logit": tf.ones([1, 1])})
    with pytest.raises(ValueError, match="has no output 'y'.* label={'"):
        tfext.evaluate(model, ROWS, label="y")
    assert core(tfext.evaluate(model, ROWS, label={"chance": "y"})) == expected
    model.compile(loss={"raw": losses.BinaryCrossentropy(from_logits=True)})
    assert core(tfext.evaluate(model, ROWS, label="y")) == expected


def test_a_list_of_outputs_goes_by_its_layers(expected):
    def two(x):
        return [keras.layers.Identity(name="z")(x), keras.layers.Identity(name="a")(x)]

    model = copying("logit", {"a": "mae", "z": losses.BinaryCrossentropy(True)}, then=two)
    report = tfext.evaluate(model, ROWS, label={"z": "y", "a": "logit"})
    assert (core(report, "z_"), report["a_rmse"]) == (expected, 0)
    assert "reads the label's field 'logit' as a feature" in str(report)


def test_each_of_several_numbers_is_judged_alone():
    rows = table({"p": DATA["logits"], "y": DATA["logits"] + np.float32([1, 2])})
    report = tfext.evaluate(copying("p", "huber", 2), rows, label="y")
    assert [report["y_0_mae"], report["y_1_bias"]] == pytest.approx([1, -2])


def test_labels_as_words_numbers_and_columns(chance, expected, tmp_path):
    model, rows = ready(["no", "yes"]), table(DATA | {"two": DATA["y"] + 1, "flag": DATA["y"] > 0})
    report = tfext.evaluate(model, rows, label="word")
    assert core(report) == expected and "positive class of 'word' is 'yes'" in str(report)
    pyarrow.csv.write_csv(rows.drop_columns("logits"), path := tmp_path / "rows.csv")
    model.classes = [1, 2]
    assert core(tfext.evaluate(model, path, label="two")) == expected
    with pytest.raises(ValueError, match="'y' has the value 0. It must be one of 1, 2"):
        tfext.evaluate(model, rows, label="y")
    words = listed("word", ["no", "yes"])
    for label in "flag", listed("two", [1, 2]), fc.indicator_column(words):
        assert core(tfext.evaluate(chance, path, label=label)) == expected
    for label, classes in ("two", r"\[1, 2\]"), ("word", r"\['no', 'yes'\]"):
        with pytest.raises(ValueError, match=f"vocabulary_list..{label}., {classes}"):
            tfext.evaluate(chance, rows, label=label, group="user")


def test_a_baseline_with_its_classes_in_another_order(chance, expected, tmp_path):
    model, flipped = ready(["no", "yes"]), ready(["Yes", "No"], -1.0)
    flipped.save(path := tmp_path / "yesterday.keras")
    assert core(tfext.evaluate(model, ROWS, label="word", baseline=path).baseline) == expected
    with pytest.raises(ValueError, match="classes 'no', 'yes', but the baseline has 0, 1"):
        tfext.evaluate(model, ROWS, label="word", baseline=chance)
    report = tfext.evaluate(flipped, ROWS, label=listed("word", ["no", "yes"]), baseline=chance)
    assert core(report) == expected and core(report.baseline) == expected


@slow
def test_an_export_as_the_baseline(expected, tmp_path):
    tfext.export_saved_model(ready(["yes", "no"], -1.0), path := tmp_path / "served")
    report = tfext.evaluate(ready(["no", "yes"], 0.5), ROWS, label="word", baseline=path)
    assert core(report.baseline) == expected


@slow
def test_three_classes_in_another_order():
    options = {"task": "multiclass", "num_outputs": 3}
    model = ready(["Lima", "Oslo", "Pune"], np.array([1.0, 0, -2]), **options)
    other = ready(["Pune", "Lima", "Oslo"], np.array([-2.0, 1, 0]), **options)
    report = tfext.evaluate(model, ROWS, label="city", group="user", baseline=other)
    assert report.baseline == pytest.approx(report.metrics)
    assert report.undefined["ndcg"] == "needs a model with one score for a row"


def test_several_tasks_have_their_own_rows(chance, value, expected):
    model = ready(task={"y": "binary", "spend": "regression"})
    spend = pa.array(DATA["logit"] + 2, mask=DATA["city"] != "Oslo")
    rows = ROWS.append_column("euros", spend)
    report = tfext.evaluate(model, rows, label={"y": "y", "spend": "euros"}, slices=["city"])
    assert (core(report, "y_"), report["spend_mae"]) == (expected, pytest.approx(2))
    assert report.slices["spend_rows"].to_pylist() == [0, len(spend.drop_null()), 0]
    assert report.slices["spend_mae"].to_pylist() == [None, pytest.approx(2), None]
    unlabelled = tfext.evaluate(
        model, rows.filter(spend.is_null()), label={"y": "y", "spend": "euros"}
    )
    assert unlabelled.undefined["spend_rmse"] == "needs a row with this label"
    assert core(tfext.evaluate(model, rows, label="y", baseline=chance).baseline) == expected
    assert core(tfext.evaluate(chance, rows, label="y", baseline=model).baseline) == expected
    with pytest.raises(ValueError, match="Compare models of the same task"):
        tfext.evaluate(chance, rows, label="y", baseline=value)


def test_a_score_that_is_no_number_is_refused():
    with pytest.raises(ValueError, match="The output 'score' is nan for some rows"):
        tfext.evaluate(copying("logit", "mse", then=ops.sqrt), ROWS, label="y")


@pytest.mark.parametrize("as_ids", [lambda x: x, tf.as_string])
def test_an_index_is_judged_by_the_place_of_each_item(as_ids, tmp_path):
    class Next(keras.Model):
        def __init__(self):
            super().__init__()
            self.features = tfext.layers.DenseFeatures([fc.numeric_column("last")])

        def call(self, features):
            ids = tf.cast(self.features(features), tf.int64) + tf.range(2**60, 2**60 + 4)
            return {"id": as_ids(ids), "score": tf.ones_like(ids, tf.float32)}

    index = Next()
    index({"last": tf.ones([1, 1])})
    items = [2**60 + 5, 2**60 + 7, 2**60 + 8, 7, None]
    rows = pa.table({"last": [5] * 5, "item": items, "user": [1, 2, 2, 2, 2]})
    report = tfext.evaluate(index, rows, label="item", group="user", k=3)
    assert report.metrics == pytest.approx(
        {"recall": 2 / 4, "ndcg": 1.5 / 4, "mrr": 1 / 3, "group_recall": 2 / 3}
    )
    assert "recall@4  0.7500" in str(tfext.evaluate(index, rows, label="item"))
    (path := tmp_path / "rows.csv").write_text(f"last,item\n0,{2**60}\n0,?\n")
    format = tfext.data.Csv(missing=["?"])
    assert tfext.evaluate(index, path, label="item", format=format)["recall"] == 1


def test_an_item_that_is_no_id_is_refused_only_in_a_row_that_counts():
    class Same(keras.Model):
        def call(self, features):
            return {"id": tf.cast(features["last"], tf.int64), "score": features["last"]}

    index = Same()
    index({"last": tf.ones([1, 1])})
    rows = {"last": [1.0] * 5, "item": ["1", "x", "y", "2", "NA"], "weight": [1, 0, 0, 1, 1]}
    options = {"label": "item", "columns": [fc.numeric_column("last")]}
    report = tfext.evaluate(index, rows, weight="weight", **options)
    assert (report.num_rows, report["recall"]) == (2, 0.5)
    with pytest.raises(ValueError, match="'item' has the value 'x'.*an item's id"):
        tfext.evaluate(index, rows, **options)
