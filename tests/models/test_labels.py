"""Labels in their own units: the scale, a label among the features, rates, and earlier files."""

import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfext
from tests.fixtures import write_trained
from tfext import feature_column as fc
from tfext import models

X = fc.numeric_column("x")
ROWS = np.random.default_rng(0).normal(size=(3, 256)).astype("float32")
FEATURES = {"x": tf.constant(ROWS[0][:, None])}
PRICES = 340_000 + 80_000 * ROWS[0]


def batches(labels=PRICES, *weights):
    return tf.data.Dataset.from_tensor_slices((FEATURES, labels, *weights)).batch(16)


def regression(**options):
    return models.linear([X], **{"task": "regression"} | options)


def moments(model, task=None):
    return model.head.tasks[task].label_scale.moments.numpy()


def assert_moments(model, labels, weights=None):
    centre = np.average(labels, weights=weights)
    scale = np.average((labels - centre) ** 2, weights=weights) ** 0.5
    np.testing.assert_allclose(moments(model)[:, 0], [centre, scale], rtol=1e-5)


@pytest.fixture(scope="module")
def priced():
    keras.utils.set_random_seed(0)
    model = models.dnn([X], hidden_units=[8], task="regression")
    model.fit({"x": ROWS[0]}, PRICES, batch_size=16, steps_per_epoch=256, verbose=0)
    return model


def test_prices_are_learned_and_reported_in_their_units(priced):
    errors = priced(FEATURES).numpy()[:, 0] - PRICES
    logs = priced.evaluate(batches(), return_dict=True, verbose=0)
    assert logs == pytest.approx({"mae": abs(errors).mean(), "loss": (errors**2).mean()}, rel=1e-4)
    assert logs["mae"] < 8000
    assert_moments(priced, PRICES)


def test_every_unit_trains_alike_whatever_the_loss_and_beside_other_tasks():
    """Each pair of tasks has one label in two units, so plain SGD must give it one weight."""
    units = {"plain": (0, 1), "tiny": (0, 1e-24), "huge": (3e24, 1e24), "cents": (5e6, 1e5)}
    labels = {name: np.float32(c + s * np.float64(ROWS[0])) for name, (c, s) in units.items()}
    labels |= {f"{name}_mae": labels[name] for name in units}
    labels["both"] = np.stack([labels["plain"], labels["cents"]], 1)
    labels["gaps"] = np.where(ROWS[1] > 0, labels["cents"], np.nan)
    task = dict.fromkeys(labels, "regression") | {"click": "binary"}
    model = regression(task=task, num_outputs={"both": 2})
    model.compile(keras.optimizers.SGD(0.02), loss={f"{name}_mae": "mae" for name in units})
    model.fit(batches(labels | {"click": ROWS[0] > 0}), shuffle=False, verbose=0)

    weights = model.head.split(model.wide.get_table("x"))
    assert 0.2 < weights["plain"] < 1 and 0.05 < weights["click"] < 1
    for name in units:
        np.testing.assert_allclose(weights[name], weights["plain"], rtol=1e-3)
        np.testing.assert_allclose(weights[f"{name}_mae"], weights["plain_mae"], rtol=1e-3)
    np.testing.assert_allclose(weights["both"][0, 0], weights["both"][0, 1], rtol=1e-3)
    assert moments(model, "gaps")[0] == pytest.approx(np.nanmean(labels["gaps"]))


@pytest.mark.parametrize(
    "route",
    [
        pytest.param("once", marks=pytest.mark.versions),
        "generator",
        "endless",
        "shuffled",
        "workers",
    ],
)
def test_looking_at_the_labels_costs_no_row_and_no_order(route, monkeypatch):
    monkeypatch.setattr("tfext._training.labels.first_batches._MOST_BATCHES", 5)
    seen, weights = [], abs(ROWS[1])

    def note(labels, outputs):
        noted = tf.numpy_function(lambda each: seen.extend(each.ravel()), [labels], [])
        with tf.control_dependencies([noted]):
            return tf.identity(outputs[:, 0])

    def data():
        rows = batches(PRICES, weights)
        if route in ("once", "workers"):
            stream = iter(rows)
            return tf.data.Dataset.from_generator(
                lambda: stream, output_signature=rows.element_spec
            )
        if route == "generator":
            return (batch for batch in rows)
        return rows.repeat() if route == "endless" else rows.shuffle(16, seed=1)

    model, given = regression(), data()
    model.compile(weighted_metrics=[keras.metrics.MeanMetricWrapper(note, name="note")])
    if route == "workers":
        tfext.distribute.fit(model, lambda _: given, verbose=0)
    else:
        options = {"endless": {"steps_per_epoch": 20}, "shuffled": {"epochs": 2}}.get(route, {})
        model.fit(given, shuffle=False, verbose=0, **options)
    again = data()
    passes = [again.take(20)] if route == "endless" else [again] * (1 + (route == "shuffled"))
    _, labels, weights = zip(*(batch for each in passes for batch in each), strict=True)
    labels, weights = np.concatenate(labels), np.concatenate(weights)
    np.testing.assert_array_equal(seen, labels)
    assert_moments(model, labels[:80], weights[:80])


def test_random_first_weights_are_no_sign_of_training():
    buckets = fc.bucketized_column(X, [0])
    model = models.linear([buckets, fc.embedding_column(buckets, 1)], task="regression")
    assert model.is_untrained
    model.wide.set_table(buckets, [[0], [1]])
    assert not model.is_untrained


@pytest.mark.parametrize("label", [0, 3e-9, 340_000])
def test_a_constant_label(label):
    model = models.dnn([X], hidden_units=[], task="regression")
    model.compile(run_eagerly=True)
    model.train_on_batch(FEATURES, np.full(256, label))
    assert abs(model(FEATURES) - label).numpy().max() < 6 * (min(label, 1) or 1)
    model.train_on_batch(FEATURES, PRICES)
    assert_moments(model, PRICES)


def test_batches_of_one_row_give_a_scale_as_soon_as_two_labels_differ():
    model = regression()
    model.compile(run_eagerly=True)
    for price in 300_000, 300_000, 380_000, 1:
        model.train_on_batch({"x": tf.ones([1, 1])}, np.float32([price]))
    assert moments(model).tolist() == [[380_000], [80_000]]


@pytest.mark.parametrize("on_workers", [False, True])
def test_a_sorted_file_that_starts_with_zeros(on_workers, tmp_path, monkeypatch):
    monkeypatch.setattr("tfext._training.labels.first_batches._MOST_BATCHES", 2)
    spent = np.sort(np.where(ROWS[0] > 0, PRICES, 0))
    pd.DataFrame({"x": ROWS[0], "spent": spent}).to_csv(path := tmp_path / "sorted.csv")
    model = regression()
    input_fn = tfext.data.make_input_fn(path, [X], label="spent", batch_size=16)
    if on_workers:
        tfext.distribute.fit(model, input_fn, verbose=0)
    else:
        model.fit(input_fn(), shuffle=False, verbose=0)
    assert_moments(model, spent)


@pytest.mark.versions
def test_the_scale_stays_with_the_weights(priced, tmp_path):
    def fresh():
        return models.dnn([X], hidden_units=[8], task="regression")

    priced.save(tmp_path / "m.keras")
    priced.save_weights(tmp_path / "m.weights.h5")
    tf.train.Checkpoint(model=priced).write(str(tmp_path / "objects"))
    found = [keras.saving.load_model(tmp_path / "m.keras"), *(fresh() for _ in range(4))]
    found[1].load_weights(tmp_path / "m.weights.h5")
    found[2].set_weights(priced.get_weights())
    tf.train.Checkpoint(model=found[3]).read(str(tmp_path / "objects")).expect_partial()
    tfext.warm_start(found[4], priced)
    found[4].compile(keras.optimizers.SGD(0.0))
    data = batches(ROWS[1])
    tfext.distribute.fit(found[4], lambda _: data, checkpoint_dir=tmp_path / "run", verbose=0)
    found.append(tfext.distribute.load(fresh, tmp_path / "run"))
    for number, model in enumerate(found):
        np.testing.assert_array_equal(model(FEATURES), priced(FEATURES), str(number))
    tfext.export_saved_model(priced, tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served")).signatures["serving_default"]
    np.testing.assert_allclose(served(**FEATURES)["output_0"], priced(FEATURES), rtol=1e-6)


def test_weights_that_were_given_keep_their_meaning_and_a_refused_fit_fixes_no_scale():
    model = regression()
    with pytest.raises(ValueError, match="shape|dimension|Dimension"):
        model.fit(tf.data.Dataset.from_tensors(({"x": tf.ones([2, 3])}, [5.0, 9.0])), verbose=0)
    assert moments(model).tolist() == [[0], [1]]
    model.wide.set_table("x", [[80_000]])
    model.compile(keras.optimizers.SGD(0.0), run_eagerly=True)
    model.fit(batches().take(1), shuffle=False, verbose=0)
    np.testing.assert_array_equal(model(FEATURES), 80_000 * FEATURES["x"])


@pytest.mark.parametrize("version", [1, pytest.param(2, marks=pytest.mark.versions)])
def test_what_earlier_releases_saved_scores_and_trains_as_it_did(version, tmp_path):
    folder = write_trained.folder_of(version)
    expected = json.loads((folder / "scores.json").read_text())

    def scaled():
        model = write_trained.make_model(version)
        model.label_scale_0.moments.assign([[100], [50]])
        return model

    found = [scaled()]
    found[0].load_weights(folder / "model.keras")
    # Keras 3.15 wrote the file, and earlier releases cannot read its configs of initializers.
    if tuple(map(int, keras.version().split(".")[:2])) >= (3, 15):
        found.append(keras.saving.load_model(folder / "model.keras"))
    found.append(tfext.distribute.load(scaled, folder / "run"))
    found.append(write_trained.make_model(version))
    tf.train.Checkpoint(model=found[-1]).read(str(folder / "objects")).expect_partial()
    for model in found:
        np.testing.assert_allclose(write_trained.scores(model, version), expected["saved"], 1e-5)
    resumed = write_trained.make_model(version)
    write_trained.fit(resumed, version, 3, shutil.copytree(folder / "run", tmp_path / "run"))
    scores = write_trained.scores(resumed, version)
    np.testing.assert_allclose(scores, expected["two steps later"], 1e-4)


SALES = pd.DataFrame({"x": ROWS[0], "sold": (ROWS[1] > 0).astype(int)})


@pytest.mark.parametrize(
    ("rows", "y"),
    [
        (4, "sold"),
        (4, SALES.sold[:4]),
        (4, SALES[["sold"]][:4]),
        (4, fc.numeric_column("sold")),
        (256, SALES.sold.to_numpy("float32")),
        (256, (SALES.sold == 1).tolist()),
    ],
)
def test_a_label_among_the_features_is_refused(rows, y):
    buckets = fc.bucketized_column(fc.numeric_column("sold"), [1])
    model = models.linear([X, fc.crossed_column([buckets, fc.bucketized_column(X, [0])], 9)])
    with pytest.raises(ValueError, match=r"also the feature 'sold'.*exclude=\['sold'\]"):
        model.fit(SALES[:rows], y)


def test_a_label_among_the_features_of_files_is_refused(tmp_path):
    SALES.to_csv(path := tmp_path / "sales.csv")
    model = models.linear([X, fc.numeric_column("sold")], task={"a": "binary", "b": "regression"})
    input_fn = tfext.data.make_input_fn(path, model.feature_columns, label={"a": "sold", "b": "x"})
    with pytest.raises(ValueError, match="also the feature 'sold'"):
        model.fit(input_fn().cache().repeat().prefetch(1))
    with pytest.raises(ValueError, match="also the feature 'sold'"):
        tfext.distribute.fit(model, input_fn)


@pytest.mark.versions
def test_a_rate_counts_as_the_rows_that_it_sums_up():
    x, clicks, weights = np.float32([[-2], [-1], [1], [2]]), np.array([1, 3, 2, 4]), [1.0, 2, 1, 3]
    model = models.linear([X], task={"a": "binary", "b": "binary"})
    model.wide.set_table("x", [[1, 1]])
    model.compile(metrics={"b": ["accuracy", "precision", keras.metrics.Recall(name="recall")]})
    model.compile_from_config(model.get_compile_config())
    labels = dict.fromkeys("ab", tf.constant(clicks / 4, tf.float32))
    logs = model.test_on_batch({"x": x}, labels, np.float32(weights), return_dict=True)

    says_yes, yes, no = x[:, 0] > 0, weights * clicks, weights * (4 - clicks)
    order = (np.sign(x - x.T) + 1) / 2
    expected = {
        "a_auc": yes @ order @ no / yes.sum() / no.sum(),
        "a_accuracy": np.where(says_yes, yes, no).sum() / (yes + no).sum(),
        "b_accuracy": np.where(says_yes, clicks, 4 - clicks).sum() / 16,
        "b_precision": 6 / 8,
        "b_recall": 6 / 10,
    }
    assert {name: logs[name] for name in expected} == pytest.approx(expected, rel=1e-5)
