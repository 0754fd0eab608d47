import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

import tfext
from tests.fixtures import write_classes
from tfext import feature_column as fc
from tfext import models

COLUMNS = [
    fc.categorical_column_with_vocabulary_list("city", ["Oslo", "Lima"]),
    fc.categorical_column_with_hash_bucket("tags", 9),
    fc.categorical_column_with_identity("day", 7),
    fc.numeric_column("km", default_value=1),
]
TASK = {"tip": "binary", "fare": "regression"}


def make_frame(rows=50):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "city": rng.choice(np.array(["Oslo", "Lima", None]), rows),
            "tags": [list("abc"[: n % 4]) for n in range(rows)],
            "day": rng.choice([1, 5, np.nan], rows),
            "km": rng.choice([0.5, 2, np.nan], rows),
            "tip": rng.integers(2, size=rows),
            "fare": rng.choice([1, 2, np.nan], rows),
            "w": rng.random(rows),
        }
    )
    return frame.set_index(rng.permutation(rows))  # Rows match by position.


def weights(model):
    return np.concatenate([each.ravel() for each in model.get_weights()])


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_numbers_are_those_through_read():
    frame, ours, theirs = make_frame(), models.linear(COLUMNS), models.linear(COLUMNS)

    def read(rows):
        return tfext.data.read(rows, COLUMNS, label="tip", weight="w", batch_size=8)

    options = {"epochs": 2, "shuffle": False, "verbose": 0}
    expected = theirs.fit(read(frame[:40]), validation_data=read(frame[40:]), **options).history
    x = frame.drop(columns=["tip", "w"])
    found = ours.fit(x, frame.tip, 8, sample_weight=frame.w, validation_split=0.2, **options)
    assert found.history == expected
    np.testing.assert_array_equal(weights(ours), weights(theirs))

    scores, logs = ours.predict(read(frame), verbose=0), ours.evaluate(read(frame), verbose=0)
    table = pa.table(frame)
    for x, y, w in [
        (frame, "tip", "w"),
        (table, table["tip"], table.select(["w"])),
        (
            {key: frame[key].to_numpy() for key in frame},
            frame[["tip"]],
            frame.w.to_numpy()[:, None],
        ),
        (frame.to_dict("list"), (frame.tip == 1).tolist(), frame.w.tolist()),
    ]:
        assert ours.evaluate(x, y, 8, 0, w) == logs
        np.testing.assert_array_equal(ours.predict(x, 8, 0), scores)
    held_out = frame[40:], frame.tip[40:], frame.w[40:]
    last = ours.fit(read(frame), validation_data=held_out, **options).history["val_loss"][-1]
    assert last == pytest.approx(ours.evaluate(read(frame[40:]), verbose=0)[0])


def test_shuffles_all_rows_anew_and_follows_the_seed():
    class Spy(models.FeatureModel):
        def compute_loss(self, x, y, *args, **kwargs):
            seen.extend(y.numpy().tolist() if tf.executing_eagerly() else [])
            return super().compute_loss(x, y, *args, **kwargs)

    orders = []
    for _ in range(2):
        keras.utils.set_random_seed(3)
        model, seen = Spy(wide=tfext.layers.LinearFeatures(COLUMNS[:1]), task="regression"), []
        model.compile(run_eagerly=True)
        model.fit(make_frame(20), np.arange(20), epochs=2, verbose=0)
        orders.append(seen)
    first, second = orders[0][:20], orders[0][20:]
    assert orders[0] == orders[1] and sorted(first) == sorted(second) == list(range(20))
    assert sorted(first) != first != second


@pytest.mark.slow
def test_several_tasks_with_gaps_and_weights_of_their_own():
    frame, model = make_frame(), models.linear(COLUMNS, task=TASK)
    frame["tip"] = frame.tip.map({0: "no", 1: "yes"})
    model.fit(frame, frame[["fare", "tip"]], verbose=0)
    errors = (model.predict(frame, verbose=0)["fare"][:, 0] - frame.fare).abs()
    y = {"tip": frame.tip.mask(frame.w < 0.3), "fare": "fare"}
    logs = model.evaluate(frame, y, sample_weight={"fare": frame.w}, return_dict=True, verbose=0)
    assert logs["fare_mae"] == pytest.approx(
        (errors * frame.w).sum() / frame.w[errors.notna()].sum()
    )
    right = (model.predict(frame, verbose=0)["tip"][:, 0] > 0.5) == (frame.tip == "yes")
    assert logs["tip_accuracy"] == pytest.approx(right[frame.w >= 0.3].mean())


def test_several_targets_and_a_label_with_the_name_of_a_feature():
    model = models.linear([fc.numeric_column("y", 2)], task="regression", num_outputs=2)
    model.wide.set_table("y", np.eye(2))
    x = np.arange(6.0).reshape(3, 2)
    assert model.evaluate({"y": x}, x + [1, 3], return_dict=True, verbose=0)["mae"] == 2


@pytest.mark.versions
def test_words_are_classes_in_sorted_order_and_are_saved(tmp_path):
    frame, model = make_frame(), models.linear(COLUMNS, task="multiclass", num_outputs=3)
    labels = frame.city.fillna("Bern").astype("category")
    model.fit(frame, labels, steps_per_epoch=40, batch_size=5, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.classes == ("Bern", "Lima", "Oslo")
    scores = tfext.predict(loaded, frame).to_pandas()
    assert scores.idxmax(axis=1).tolist() == [f"score_{city}" for city in labels]
    is_oslo = (labels == "Oslo").to_numpy()
    assert loaded.evaluate(frame[is_oslo], labels[is_oslo], verbose=0)[1] == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"'Oslo\.'"):
        loaded.evaluate(frame[:1], ["Oslo."], verbose=0)


def test_a_vocabulary_as_the_label_gives_the_classes_their_order():
    frame, model = pd.DataFrame({"km": [-1, 1], "y": ["spam", "ham"]}), models.linear(COLUMNS[3:])
    model.compile(run_eagerly=True)

    def read(*words):
        label = fc.categorical_column_with_vocabulary_list("y", words)
        return tfext.data.read(frame, COLUMNS[3:], label=label)

    model.fit(frame, [0, 1], verbose=0)
    for method in model.evaluate, model.fit:
        with pytest.raises(ValueError, match="'ham'.*order is unknown.\\n.*vocabulary column"):
            method(frame, "y", verbose=0)
    model.fit(read("spam", "ham"), shuffle=False, verbose=0)
    assert model.classes == ("spam", "ham")
    assert model.evaluate(frame, "y", return_dict=True, verbose=0)["accuracy"] == 1
    for method in model.evaluate, model.fit:
        with pytest.raises(ValueError, match="classes 'ham', 'spam'.*trained on 'spam', 'ham'"):
            method(read("ham", "spam"), verbose=0)


def test_a_refused_fit_fixes_no_classes_and_class_weights_may_be_words():
    frame, model = pd.DataFrame({"km": [0, 0]}), models.linear(COLUMNS[3:])
    model.compile(run_eagerly=True)
    with pytest.raises(ValueError, match="Did you mean 'noo'"):
        model.fit(frame, ["yes", "noo"], class_weight={"no": 1})
    assert model.classes is None
    logs = model.fit(frame, ["yes", "no"], class_weight={"no": 1, "yes": 5}, verbose=0).history
    assert logs["loss"] == [pytest.approx(3 * np.log(2))]
    assert model.predict(frame, verbose=0).min() > 0.5


def test_a_saved_model_with_tasks_and_classes_still_loads():
    model = keras.saving.load_model(write_classes.PATH)
    assert model.classes == {"tip": ("no", "yes")}
    scores = tfext.predict(model, {"km": [1.0]}).to_pydict()
    chance = [pytest.approx(1 / (1 + np.exp(-3)))]
    assert scores == {"fare": [2.0], "tip": chance, "tip_yes": chance}


def test_tensors_and_a_subclass_s_own_numbers_go_to_keras_as_before():
    class Shifted(models.FeatureModel):
        def call(self, features, training=None):
            return super().call(features) + features["shift"]

    model = Shifted(wide=tfext.layers.LinearFeatures(COLUMNS[3:]), task="regression")
    for form in np.array, tf.constant:
        x = {"km": form([[1.0]]), "shift": form([[4.0]])}
        assert model.predict(x, verbose=0).tolist() == [[4]]


@pytest.mark.parametrize(
    ("task", "y", "options", "message"),
    [
        ("binary", [0, 1], {}, "has 2.* has 50|has 50.* has 2"),
        ("binary", "tpi", {}, "did you mean 'tip'"),
        ("binary", ["a", "b", "c", "d", "e"] * 10, {}, "num_outputs=5"),
        ("binary", {"tip": "tip"}, {}, "has one task"),
        ("binary", "tip", {"validation_split": 0.999}, "leaves 0 of 50"),
        ("regression", "fare", {}, "row .*'fare' is missing"),
        (TASK, "tip", {}, "tasks .'tip', 'fare'."),
    ],
)
def test_refuses(task, y, options, message):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        models.linear(COLUMNS[3:], task=task).fit(make_frame(), y, verbose=0, **options)


def test_a_last_row_of_totals_is_scored_but_not_learned_from():
    sales = pd.DataFrame({"x": [1.0, 2, 4, 8], "price": [10.0, 30, 50, 70]}, index=list("abcd"))
    sales.loc["Total"] = sales.sum()
    model = models.linear([fc.numeric_column("x")], task="regression")
    model.compile(run_eagerly=True)
    assert model.evaluate(sales, "price", return_dict=True, verbose=0)["mae"] == 40
    assert len(model.predict(sales, verbose=0)) == len(tfext.predict(model, sales)) == 5
