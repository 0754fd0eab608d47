"""What people pass to `fit`, `evaluate` and `predict`: it works, or fails in two lines."""

import pickle

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc
from tfext import models

COLUMNS = [fc.numeric_column("a"), fc.numeric_column("b")]
TASKS = {"churn": "binary", "price": "regression"}
_rng = np.random.default_rng(0)
ROWS = pd.DataFrame({key: _rng.integers(-8, 8, 20) / 4 for key in "ab"})
IDS = (ROWS.a > 0.5).to_numpy().astype(int)
ROWS = ROWS.assign(
    y=IDS,
    w=_rng.integers(1, 4, 20),
    churn=np.array(["No", "Yes"])[IDS],
    price=_rng.normal(size=20),
    size=[*"SML" * 6, "S", "S"],
)
X = ROWS[["a", "b"]].to_numpy("float32")
TENSORS = {key: tf.constant(X[:, [at]]) for at, key in enumerate("ab")}
BALANCED = (20 / (2 * np.bincount(IDS)))[IDS]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ROWS.to_csv("rows.csv", index=False)


def linear(columns=COLUMNS, **options):
    """With plain SGD from zero, one step has a closed form."""
    model = models.linear(columns, **options)
    model.compile(keras.optimizers.SGD(1.0), run_eagerly=True, metrics={} if options else [])
    return model


def assert_one_step(model, weights=1):
    """The weights are those after one step of logistic regression over all rows."""
    found = [model.wide.get_table(column)[:, 0] for column in model.feature_columns]
    np.testing.assert_allclose(np.ravel(found), X.T @ (weights * (IDS - 0.5)) / 20, rtol=1e-5)


def saved(frame, path):
    frame.to_csv(path) if path.endswith("csv") else frame.to_parquet(path)
    return path


ROUTES = {
    "frame": lambda rows: (rows, "y"),
    "table": lambda rows: (pa.table(rows), rows.y.tolist()),
    "glob": lambda rows: (saved(rows, "part-0.csv").replace("0", "*"), "y"),
    "parquet": lambda rows: ([saved(rows, "rows.parquet")], "y"),
    "read": lambda rows: (tfext.data.read(saved(rows, "a.csv"), COLUMNS, label="y"),),
    "dataset": lambda rows: (tf.data.Dataset.from_tensors((TENSORS, rows.y.tolist())),),
    "generator": lambda rows: ((batch for batch in [(TENSORS, tf.constant(rows.y.tolist()))]),),
    "tensors": lambda rows: (TENSORS, rows.y),
    "records": lambda rows: (rows.to_dict("records"), "y"),
}


@pytest.mark.parametrize(
    ("route", "classes"),
    [
        ("frame", (1, 2)),
        pytest.param("table", ("2", "10"), marks=pytest.mark.slow),
        ("glob", (False, True)),
        ("parquet", ("No", "Yes")),
        ("read", (-1, 1)),
        pytest.param("dataset", ("No", "Yes"), marks=pytest.mark.versions),
        ("generator", (1, 2)),
        ("tensors", ("No", "Yes")),
        pytest.param("records", (-1, 1), marks=pytest.mark.slow),
    ],
)
def test_any_two_labels_train_as_their_ids_by_every_route(route, classes):
    model, data = linear(), ROUTES[route](ROWS.assign(y=[classes[at] for at in IDS]))
    model.fit(*data, class_weight="balanced", verbose=0)
    assert repr(model.classes) == repr(classes)
    assert_one_step(model, BALANCED)


@pytest.mark.versions
def test_numbers_as_classes_stay_through_saving_and_in_a_traced_step(tmp_path):
    rows, model = ROWS.assign(y=IDS + 1), models.linear(COLUMNS)
    logs = model.fit(rows, "y", validation_data=saved(rows, "held.csv"), verbose=0).history
    scores = model.predict("rows.csv", verbose=0)[:, 0]
    expected = -np.log(np.where(IDS, scores, 1 - scores)).mean()
    assert logs["val_loss"] == [pytest.approx(expected, rel=1e-5)]
    model.save("model.keras")
    tf.train.Checkpoint(model=model).write("objects")
    found = [keras.saving.load_model("model.keras"), *map(models.linear, [COLUMNS] * 2)]
    tf.train.Checkpoint(model=found[1]).read("objects").expect_partial()
    tfext.warm_start(found[2], model)
    assert [repr(each.classes) for each in found] == ["(1, 2)"] * 3

    data = tfext.data.read("rows.csv", COLUMNS, label="y")
    with pytest.raises(ValueError, match="^The classes .* are 1, 2, but a label is 0$") as error:
        model.evaluate(data, verbose=0)
    assert isinstance(pickle.loads(pickle.dumps(error.value)), tf.errors.InvalidArgumentError)
    model.classes = np.array([1, 0])  # The step that was traced knew the others.
    flipped = -np.log(np.where(IDS, 1 - scores, scores)).mean()
    assert model.evaluate(data, verbose=0)[0] == pytest.approx(flipped, rel=1e-5)


def test_a_word_may_be_typed_in_any_case_and_a_sorted_file_shows_its_classes_late(monkeypatch):
    monkeypatch.setattr("tfext._training.labels.counts._FIRST_ROWS", 1)
    rows = ROWS.assign(churn=ROWS.churn.where(ROWS.w > 1, ROWS.churn.str.upper() + " "))
    paths = [saved(rows[at == IDS], f"{at}.csv") for at in (0, 1)]
    model = linear()
    model.fit(paths, "churn", shuffle=False, verbose=0)
    assert model.classes == ("No", "Yes")
    assert_one_step(model)


def test_classes_that_spell_numbers_are_never_taken_for_ids():
    model = linear(task="multiclass", num_outputs=3)
    model.classes = "01", "02", "03"
    model.wide.bias.assign([2.0, 1, 0])
    path = saved(ROWS.assign(y="01"), "codes.csv")
    assert model.evaluate(path, "y", verbose=0) == pytest.approx(np.log(np.exp([0, -1, -2]).sum()))
    with pytest.raises(ValueError, match="classes are the texts '01'"):
        model.evaluate(tfext.data.read(path, COLUMNS, label="y"))
    model.classes = 1, 2, 3
    with pytest.raises(ValueError, match="would give it their ids"):
        model.evaluate(path, fc.categorical_column_with_vocabulary_list("y", [1, 2, 3]))


def test_classes_that_are_set_keep_their_order_and_weights_multiply():
    model = linear()
    model.classes = ["Yes", "No"]
    rows = ROWS.assign(churn=np.array(["Yes", "No"])[IDS])
    model.fit(rows, "churn", class_weight=pd.Series({"No": 3}), sample_weight="w", verbose=0)
    assert_one_step(model, ROWS.w * (1 + 2 * IDS))


def test_weights_for_one_of_several_tasks_and_a_label_that_some_rows_lack():
    ROWS.assign(churn=ROWS.churn.where(ROWS.w > 1)).rename(columns={"price": "$"}).to_csv(
        "gaps.csv", na_rep="NA"
    )
    model, has_label = linear(task=TASKS), (ROWS.w > 1).to_numpy()
    options = {"class_weight": {"churn": "balanced"}, "sample_weight": {"price": "w"}}
    logs = model.fit("gaps.csv", ["$", "churn"], verbose=0, **options).history
    balanced = has_label.sum() / (2 * np.bincount(IDS[has_label]))
    assert_one_step(model, has_label * balanced[IDS])
    errors = (ROWS.price - np.average(ROWS.price, weights=ROWS.w)) ** 2
    assert logs["price_loss"] == [pytest.approx((errors * ROWS.w).mean(), rel=1e-5)]


@pytest.mark.slow
def test_a_split_of_files_is_that_of_read_and_steps_never_run_out():
    model = linear()
    options = {"validation_split": 0.4, "steps_per_epoch": 2, "epochs": 2, "verbose": 0}
    logs = model.fit("rows.csv", "y", **options).history
    held_out = tfext.data.read("rows.csv", COLUMNS, label="y", split=(0.6, 1))
    assert logs["val_loss"][-1] == pytest.approx(model.evaluate(held_out, verbose=0))
    assert model.optimizer.iterations.numpy() == 4


@pytest.mark.parametrize("keys", [{"x": 2}, {"0": 1, "1": 1}])
def test_an_array_serves_one_field_or_fields_named_by_position(keys):
    model = linear([fc.numeric_column(key, width) for key, width in keys.items()])
    model.fit(X, IDS, verbose=0)
    assert_one_step(model)


def test_a_loss_of_another_kind_gets_numbers_as_they_are():
    model, seen = linear(), []
    model.compile(loss=lambda y, p: seen.extend(np.ravel(y) if tf.is_tensor(y) else []) or p)
    model.run_eagerly = True
    model.fit(ROWS, 2 * IDS - 1, verbose=0)
    assert model.classes is None and {-1, 1} <= set(seen)


def test_one_hot_labels_go_with_their_loss():
    model = models.linear(COLUMNS, task="multiclass", num_outputs=3)
    model.compile(loss="categorical_crossentropy", run_eagerly=True)
    logs = model.evaluate(ROWS, pd.get_dummies(ROWS["size"]), verbose=0)
    assert logs == pytest.approx([np.log(3), (ROWS["size"] == "L").mean()])


def read(**options):
    return tfext.data.read(ROWS, COLUMNS, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.fit(ROWS, "price"), "'price' has 20 values .*\n.*task=\"regression\""),
        (lambda m: m.fit(read(label="price")), 'task="regression"'),
        (lambda m: m.fit("rows.csv", "size"), 'task="multiclass", num_outputs=3'),
        (lambda m: m.fit(ROWS, ["No"] * 20), "only the value 'No'.*\n.*model.classes"),
        (lambda m: m.fit(ROWS, IDS + 2**30), "float32.*\n.*as text"),
        (lambda m: m.fit(ROWS, ROWS.y.where(ROWS.w > 1)), "row .*'y' is missing"),
        (lambda m: m.fit(ROWS, ROWS[["y", "w"]]), "takes 1 number.* gets 2"),
        (lambda m: m.fit(None), "`x` is None"),
        (lambda m: m.fit(ROWS.to_dict("records")), "where the labels of `x` are"),
        (lambda m: m.fit("rows.csv"), "where the labels of `x` are"),
        (lambda m: m.fit("rows.csv", label="y"), "no argument 'label'. Did you mean 'y'"),
        (lambda m: m.fit("rows.csv", IDS), "name of one of their fields"),
        (lambda m: m.fit("rows.csv", "a"), "also the feature 'a'"),
        (lambda m: m.fit(X, IDS), r"shape \(20, 2\).*'a', 'b'"),
        (lambda m: m.fit(TENSORS, "y"), "names the field 'y'"),
        (lambda m: m.fit(read()), "no labels"),
        (lambda m: m.fit(read(label="y"), IDS), "holds its own labels"),
        (lambda m: m.fit(read(label="y").unbatch()), "single rows"),
        (lambda m: m.fit(tf.data.Dataset.from_tensors((X, IDS))), "have no names"),
        (lambda m: m.fit(read(label="y"), validation_split=0.2), "cannot cut a dataset"),
        (lambda m: m.fit(ROWS, "y", validation_split=20), "such as 0.2"),
        (lambda m: m.fit(ROWS, IDS, validation_data=ROWS), r"validation_data=\(x, y\)"),
        (lambda m: m.fit(ROWS, "churn", validation_data=(ROWS, "size")), "'L'.*'No', 'Yes'"),
        (lambda m: m.fit(ROWS, IDS + 1, class_weight={0: 2}), "names 0.*classes are 1, 2"),
        (lambda m: m.fit(ROWS, "y", class_weight="auto"), '"balanced", a dict'),
        (lambda m: m.fit(ROWS, "y", class_weight={1: -1}), "at least 0"),
        (lambda m: m.evaluate(ROWS, "churn"), "order is unknown"),
        (lambda m: setattr(m, "classes", ["a", "a"]), "2 different"),
    ],
)
def test_refuses_in_two_lines_and_learns_nothing(call, message):
    model = linear()
    with pytest.raises((ValueError, TypeError), match=message) as error:
        call(model)
    assert len(str(error.value).splitlines()) <= 2 and model.classes is None


def test_a_regression_refuses_words_and_class_weights():
    model = linear(task="regression", num_outputs=1)
    with pytest.raises(ValueError, match='task="binary"'):
        model.fit("rows.csv", "churn")
    with pytest.raises(ValueError, match="no classes for `class_weight`"):
        model.fit(ROWS, "price", class_weight="balanced")


def test_read_advises_a_vocabulary_for_words():
    with pytest.raises(ValueError, match=r"vocabulary_list\('churn', \['No', 'Yes'\]\)"):
        tfext.data.read("rows.csv", COLUMNS, label="churn")


def test_a_learning_rate_outlasts_compile_and_saving():
    def rates(model):
        parts = model.optimizer.wide, model.optimizer.deep
        return pytest.approx([float(part.learning_rate) for part in parts])

    schedule = keras.optimizers.schedules.ExponentialDecay(0.5, 10, 0.1)
    assert rates(models.wide_and_deep(COLUMNS, COLUMNS, learning_rate=0.5)) == [0.3, 0.5]
    model = models.wide_and_deep(COLUMNS, COLUMNS, learning_rate={"wide": 2, "deep": schedule})
    model.save("model.keras")
    for each in model, keras.saving.load_model("model.keras"):
        each.compile(metrics=["precision"])
        assert rates(each) == [2, 0.5]
    config = tfext.Config({"learning_rate": 7})
    assert models.linear(COLUMNS, learning_rate=2, config=config).optimizer.learning_rate == 2
    with pytest.raises(ValueError, match=r"keys \['deep'\]"):
        models.dnn(COLUMNS, learning_rate={"wide": 1})
    with pytest.raises(TypeError, match="Did you mean 'learning_rate'"):
        models.dnn(COLUMNS, learningrate=1)


def test_the_summary_shows_the_classes_the_columns_and_the_layers_as_text(capsys):
    model = models.dnn([fc.numeric_column("<b>$[red]", 3)], hidden_units=[4])
    model.classes = "<i>", "yes"
    model.summary()
    shown, page = capsys.readouterr().out, model._repr_html_()
    for part in "'<i>', 'yes'", "<b>$[red]", "Dense(4, relu)", f"{3 * 4 + 4 + 4 + 1} weights":
        assert part in shown
    assert "&lt;b&gt;$[red]" in page and "<i>" not in page and "Dense(4, relu)" in page
    model.summary(line_length=80)
    assert "Total params" in capsys.readouterr().out


@pytest.mark.parametrize("classes", [("1", "2", "3+"), ("A", "T", "F"), (" no", " yes", " ?!")])
def test_rows_that_lack_a_class_are_not_taken_for_ids(classes):
    model = models.linear(COLUMNS, task="multiclass", num_outputs=3)
    model.compile(run_eagerly=True)
    model.wide.set_table("a", [[1, 2, 3]])
    model.classes = classes
    rows = ROWS.assign(y=[classes[1], classes[1].strip().lower()] * 10)
    expected = -np.log(model(TENSORS)[:, 1]).mean()
    for source in rows, saved(rows, "rows.csv"):
        assert model.evaluate(source, "y", verbose=0)[0] == pytest.approx(expected, rel=1e-5)
    if classes[1] == "2":
        with pytest.raises(ValueError, match="classes are the texts"):
            model.evaluate(tfext.data.read(rows, COLUMNS, label="y"))


def test_a_task_goes_by_the_field_that_it_is_named_after():
    rows = ROWS.assign(**{"Is Late": IDS, "Is Paid": 1})
    model = models.linear(COLUMNS, task={"Is_Late": "binary", "Is_Paid": "binary"})
    model.compile(run_eagerly=True)
    names = ["Is Paid", "Is Late"]
    for y in names, rows[names]:
        logs = model.evaluate(rows, y, verbose=0, return_dict=True)
        assert (logs["Is_Late_accuracy"], logs["Is_Paid_accuracy"]) == pytest.approx(
            (1 - IDS.mean(), 0)
        )
    report = tfext.evaluate(model, rows, label=names)
    assert report["Is Late_accuracy"] == pytest.approx(1 - IDS.mean())


def test_a_frame_is_evaluated_in_batches_of_the_size_that_keras_takes():
    """Keras gives a last batch of one row as much weight in a task's loss as any other."""
    rows, model = pd.concat([ROWS] * 2), models.linear(COLUMNS, task=TASKS)
    model.classes = {"churn": ["No", "Yes"]}
    found, expected = (
        model.evaluate(rows, list(TASKS), verbose=0, **size) for size in ({}, {"batch_size": 32})
    )
    assert found == expected


@pytest.mark.filterwarnings("ignore:.*kipped")
def test_skipped_rows_and_an_ignored_class_are_no_classes():
    rows, model = ROWS.assign(y=IDS + 1), linear()
    bad = pd.DataFrame({"a": ["oops", 1], "b": [1, 1], "y": [7, "oops"]})
    path = saved(pd.concat([rows, bad]), "bad.csv")
    model.fit(tfext.data.read(path, COLUMNS, label="y", skip_bad_rows=2), verbose=0)
    assert model.classes == (1, 2)
    assert_one_step(model)

    model = models.linear(COLUMNS, task="multiclass", num_outputs=3)
    loss = keras.losses.SparseCategoricalCrossentropy(ignore_class=-1)
    model.compile(loss=loss, run_eagerly=True)
    model.fit(ROWS, [-1, 0, 1, 1] * 5, verbose=0)
    assert model.classes is None


def test_a_vocabulary_in_another_letter_case_must_keep_the_order():
    model = linear()
    model.classes = ["No", "Yes"]
    label = fc.categorical_column_with_vocabulary_list("churn", ["yes", "no"])
    with pytest.raises(ValueError, match="in that order"):
        model.evaluate(ROWS.assign(churn=ROWS.churn.str.lower()), label)
