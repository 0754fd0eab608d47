"""`tfext.fit` on ordinary files, and what can be done with its model."""

import contextlib
import io
import itertools
import json
import random
import re
import types

import keras
import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

import tfext
from tfext import feature_column as fc
from tfext._auto import blocks, training
from tfext._auto.labels import find_labels
from tfext._auto.sources import Source
from tfext.config import ScopedSettings

slow = pytest.mark.slow


def shops(rows, seed=0):
    """`sold` and `price` follow from `size` and `city`, with noise."""
    rng = np.random.default_rng(seed)
    size, city = rng.normal(size=rows), rng.choice(["Oslo", "Lima", "Pune"], rows)
    logit = 3 * size + 2 * (city == "Lima")
    sold = np.where(logit + rng.logistic(size=rows) > 0, "Yes", "No")
    price = 500 + 100 * np.abs(size) + 50 * (city == "Oslo") + rng.normal(0, 5, rows)
    return pd.DataFrame({"size": size, "city": city, "sold": sold, "price": price})


def fit(source, *settings, **options):
    """The model, and what `fit` printed."""
    options = {"seed": 0, "config": tfext.Config(overrides=settings)} | options
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return tfext.fit(source, **options), printed.getvalue()


def shown(report, metric):
    """The model's and the constant's."""
    return [float(each) for each in re.search(rf"{metric} +(\S+) +(\S+)", report).groups()]


def tensors(frame):
    return {key: tf.constant(frame[key].tolist()) for key in frame}


def predict(model, frame):
    return np.asarray(model(tensors(frame[["size", "city"]])))


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    """A file sorted by its label, which has gaps and two spellings, beside fields of no use."""
    folder, frame = tmp_path_factory.mktemp("fit"), shops(600).sort_values("sold")
    frame = frame.assign(id=range(600), country="all")
    frame.loc[frame.index[-40::4], "sold"] = "yes "
    frame.loc[frame.index[::50], "sold"] = ["", "NA"] * 6
    frame.to_csv(folder / "train.csv", index=False)
    held_out = shops(300, 1)
    unseen = pd.DataFrame({"size": [0.0], "city": ["Bonn"], "sold": ["Maybe"]})
    options = {"label": "sold", "exclude": "price", "config": tfext.Config()}
    options["validation"] = pd.concat([held_out, unseen])
    states = random.getstate(), np.random.get_state()[1].tolist()
    model, report = fit(folder / "train.csv", **options)
    keeps_states = states == (random.getstate(), np.random.get_state()[1].tolist())
    return types.SimpleNamespace(**locals())


def test_it_finds_the_classes_and_the_columns_and_says_so(messy):
    assert messy.model.classes == ("No", "Yes")
    assert fc.make_inputs(messy.model.feature_columns).keys() == {"size", "city"}
    assert (
        "'sold' is 'No' or 'Yes' (scores are for 'Yes') in 588 rows, and missing in 12"
        in messy.report
    )
    assert "'id' (a row id), 'country' (constant)" in messy.report
    assert "300 held-out rows" in messy.report and "no training row has: 1" in messy.report


def test_the_model_has_the_best_weights_and_the_scores_that_were_printed(messy):
    scores, truth = predict(messy.model, messy.held_out), messy.held_out.sold == "Yes"
    losses = messy.model.history.history["val_loss"]
    assert min(losses[2:]) == pytest.approx(metrics.log_loss(truth, scores), rel=1e-4)
    assert losses[-1] > min(losses) * 0.99 and len(losses) < 50
    assert shown(messy.report, "auc") == pytest.approx(
        [metrics.roc_auc_score(truth, scores), 0.5], abs=1e-3
    )
    rate = (messy.frame.sold.str.strip().str.lower() == "yes").sum() / 588
    expected = [metrics.log_loss(truth, each) for each in (scores, [rate] * 300)]
    assert shown(messy.report, "log_loss") == pytest.approx(expected, abs=1e-3)
    assert metrics.roc_auc_score(truth, scores) > 0.88
    assert predict(messy.model, shops(1).assign(city="Bonn")) == predict(
        messy.model, shops(1).assign(city="")
    )


def test_its_record_repeats_the_run_and_global_seeds_stay(messy):
    record = messy.options["config"].record().to_json()
    assert {"fit/batch_size", "fit/seed", "fit/sold/task", "infer/city/kind"} <= json.loads(
        record
    ).keys()
    options = messy.options | {"seed": None, "config": tfext.Config(overrides=record)}
    again, report = fit(messy.folder / "train.csv", progress=False, **options)
    assert report == "" and messy.keeps_states
    for ours, theirs in zip(again.get_weights(), messy.model.get_weights(), strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.versions
def test_it_saves_exports_warm_starts_and_trains_on(messy, tmp_path):
    model, new = messy.model, messy.held_out
    expected = predict(model, new)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.classes == ("No", "Yes")
    assert_array_equal(predict(loaded, new), expected)

    tfext.export_saved_model(model, tmp_path / "export")
    serve = tf.saved_model.load(tmp_path / "export").signatures["serving_default"]
    served = serve(size=np.float32(new[["size"]]), city=tf.constant(new[["city"]].to_numpy(str)))
    assert_allclose(served["output_0"], expected, atol=1e-5)

    widths = [layer.units for layer in model.hidden.layers]
    wider = tfext.models.dnn(
        [*model.feature_columns, fc.numeric_column("price")], hidden_units=widths
    )
    tfext.warm_start(wider, model)
    assert_allclose(wider(tensors(new)), expected, atol=1e-5)

    loaded.fit(shops(600, 2), "sold", verbose=0)
    before, after = (metrics.log_loss(new.sold, each) for each in (expected, predict(loaded, new)))
    assert before != after < 1.1 * before


def test_several_labels_with_gaps_and_weights():
    frame = shops(900).rename(columns={"price": "list price"})
    frame["stars"] = np.digitize(frame["size"] + np.sin(frame.index), [-0.5, 0.5]) * 2 + 1
    frame.loc[::3, "list price"], frame.loc[1::3, "stars"] = np.nan, np.nan
    wrong = frame.assign(sold=frame.sold.map({"Yes": "No", "No": "Yes"}), weight=1e-3)
    frame = pd.concat([frame.assign(weight=50.0), wrong])
    model, report = fit(frame, label=["stars", "sold", "list price"], weight="weight")
    assert model.task == {"stars": "multiclass", "sold": "binary", "list_price": "regression"}
    assert model.classes == {"stars": (1, 3, 5), "sold": ("No", "Yes")}
    assert 'give task="regression"' in report and "on all rows" in report
    new = shops(300, 1)
    found = model(tensors(new))
    assert metrics.roc_auc_score(new.sold, found["sold"]) > 0.88
    assert metrics.mean_absolute_error(new.price, found["list_price"]) < 12
    assert (np.argmax(found["stars"], 1)[new["size"] > 1.5] == 2).all()


@slow
def test_thirty_rows_with_a_class_of_one_row_that_is_held_out():
    frame = shops(30).drop(columns="price")
    [held_out] = tfext.data.read(frame.reset_index(), [fc.numeric_column("index")], split=(0.8, 1))
    frame.loc[int(held_out["index"][0, 0]), ["sold", "city"]] = "Maybe", "Bonn"
    model, _ = fit(frame, label="sold")
    assert model.classes == ("Maybe", "No", "Yes")
    assert "Bonn" not in repr(model.feature_columns)
    new = shops(300, 1)
    assert metrics.roc_auc_score(new.sold, predict(model, new)[:, 2]) > 0.8


def test_a_source_beyond_the_cache_is_read_again_and_ctrl_c_keeps_the_best(tmp_path, monkeypatch):
    frame, reads, checks = shops(2000).drop(columns="sold"), [], []
    frame.sort_values("price").to_parquet(tmp_path / "train.parquet")
    encode, loss_of = blocks.Encoding.block, training.EnsembleTrainer._loss_of

    def counted(self, raw, training=False):
        reads.append(len(raw.targets) * training)
        return encode(self, raw, training)

    def interrupted(*arguments):
        checks.append(loss_of(*arguments))
        if len(checks) == 6:
            raise KeyboardInterrupt
        return checks[-1]

    monkeypatch.setattr(blocks, "_BLOCK_ROWS", 700)
    monkeypatch.setattr(blocks.Encoding, "block", counted)
    monkeypatch.setattr(training.EnsembleTrainer, "_loss_of", interrupted)
    new, settings = shops(200, 1), ["fit/cache_megabytes=0", "fit/members=1", "fit/hidden_units=[]"]
    with pytest.warns(UserWarning, match="interrupted"):
        model, report = fit(tmp_path / "train.parquet", *settings, label="price", validation=new)
    assert max(reads) == 700 and sum(reads) > 2 * 2000
    error = metrics.mean_absolute_error(new.price, predict(model, new))
    ours, constant = shown(report, "mae")
    assert ours == pytest.approx(error, abs=0.01) and ours < 0.8 * constant


@pytest.mark.parametrize(
    "options, message",
    [
        ({"label": "sodl"}, "did you mean 'sold'"),
        ({"label": np.zeros(40)}, "name of the field"),
        ({"label": "sold", "task": "classification"}, "multiclass"),
        ({"label": "sold", "task": "regression"}, "'sold' has 2 values"),
        ({"label": "sold", "where": pc.field("size") > 1}, "at least"),
        ({"label": "sold", "validation": 1.5}, "above 0 and below 1"),
        ({"label": "sold", "validation": shops(9), "split_by": "city"}, "Give one"),
        ({"label": "sold", "split_by": "one"}, "too few different values"),
        ({"label": "price", "columns": [fc.numeric_column("price")]}, "also the feature"),
        ({"label": "time"}, "float32.*Subtract"),
        ({"label": "price", "weight": "size"}, "weights of at least 0"),
        ({"label": "price", "config": tfext.Config({"batch_size": 0})}, "fit/batch_size"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        tfext.fit(shops(40).assign(one="a", time=1_700_000_000 + 7 * np.arange(40)), **options)


@slow
def test_a_validation_source_that_spells_the_classes_otherwise_is_refused():
    held_out = shops(40, 1)
    with pytest.raises(ValueError, match="'No', 'Yes', but 'No.', 'Yes.' in `validation`"):
        fit(shops(40), label="sold", validation=held_out.assign(sold=held_out.sold + "."))


@slow
def test_held_out_rows_of_one_class_do_not_reward_certainty():
    frame = shops(60)[["size", "city"]]
    [first] = tfext.data.read(frame.reset_index(), [fc.numeric_column("index")], split=(0, 0.8))
    model, report = fit(frame.assign(fraud=frame.index == int(first["index"][0, 0])), label="fraud")
    assert "cannot tell when to stop" in report and "auc" not in report
    assert model.history.history["steps"][-1] == 30


@slow
def test_a_file_sorted_by_its_label_that_cannot_be_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_BLOCK_ROWS", 500)
    shops(12_000).sort_values("sold").to_csv(tmp_path / "train.csv.gz", index=False)
    settings = "fit/members=1", "fit/max_steps=50", "fit/refit=False"
    _, report = fit(tmp_path / "train.csv.gz", *settings, label="sold", exclude="price")
    assert shown(report, "auc")[0] > 0.9


@pytest.mark.parametrize("pattern", ["class {}", "C{}", "Class_{}", "type-{}"])
def test_numbered_classes_are_not_taken_for_written_amounts(pattern):
    table = {"kind": [pattern.format(number % 30) for number in range(300)]}
    [label] = find_labels(Source(table, None, None), "kind", None, ScopedSettings(None, "fit"))
    assert label.task[:2] == ("multiclass", 30)


@slow
def test_split_by_holds_out_whole_groups_however_few():
    frame = shops(300).drop(columns="price")
    model, report = fit(frame, "fit/refit=False", label="sold", split_by="city")
    sizes = frame.city.value_counts()
    assert int(re.search(r"on (\d+) held-out", report)[1]) in {*sizes, *(300 - sizes)}
    assert list(fc.make_inputs(model.feature_columns)) == ["size"]


@slow
def test_given_columns_are_adapted_and_counts_can_be_amounts():
    frame = shops(800)
    frame["visits"] = np.random.default_rng(0).poisson(np.exp(frame["size"].clip(-1, 1)))
    cities = fc.categorical_column_with_vocabulary_list("city", fc.Vocabulary())
    columns = [
        fc.numeric_column("size", normalizer_fn=fc.Standardize()),
        fc.embedding_column(cities, 2),
    ]
    model, _ = fit(frame, label="visits", task="regression", columns=columns)
    assert [column.name for column in model.feature_columns] == ["city_embedding", "size"]
    assert np.abs(predict(model, frame)[:, 0] - np.exp(frame["size"].clip(-1, 1))).mean() < 0.2


@slow
def test_a_column_that_learns_its_ids_in_training_is_refused_with_the_fix():
    ids = fc.categorical_column_with_dynamic_vocabulary("city", 8)
    with pytest.raises(ValueError, match="(?s)column 'city' admits ids.*models.dnn"):
        fit(shops(40), label="sold", columns=[fc.embedding_column(ids, 2)])


@slow
def test_a_skewed_amount_with_zeros_and_refunds_keeps_its_mean():
    rng, frame = np.random.default_rng(0), shops(6000)[["size", "city"]]
    claims = (rng.random(6000) < 0.1 + 0.2 * (frame["size"] > 0)) * rng.lognormal(6, 1, 6000)
    model, _ = fit(frame.assign(claim=claims - 20 * (frame.city == "Pune")), label="claim")
    scores = predict(model, frame)[:, 0]
    assert scores.mean() == pytest.approx(claims.mean() - 20 / 3, rel=0.07)
    assert scores[frame["size"] > 0.3].mean() > 2 * scores[frame["size"] < -0.3].mean()


@slow
def test_a_label_that_is_written_for_people_is_a_number():
    frame = shops(600).drop(columns="sold")
    written = [f"${3 * each:,.0f}" if at % 9 else "" for at, each in enumerate(frame.price)]
    model, _ = fit(frame.assign(price=written), label="price")
    assert metrics.mean_absolute_error(3 * frame.price, predict(model, frame)) < 30


@slow
def test_dates_text_lists_and_rows_that_occur_twice(monkeypatch):
    rng, rows = np.random.default_rng(0), 1500
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 360, rows), "D")
    words = [rng.choice(300, 5 + 40 * (at == 7)) for at in range(rows)]
    is_good = rng.random(rows) < 0.5
    notes = [
        " ".join(f"w{n}" for n in each) + [" bad", " good"][int(g)]
        for each, g in zip(words, is_good, strict=True)
    ]
    tags = ["|".join(rng.choice(list("abcdef"), 2, replace=False)) for _ in range(rows)]
    takings = 10 * is_good + 10 * (days.weekday > 4) + [10 * ("a" in each) for each in tags]
    frame = pd.DataFrame({"day": days.strftime("%d %b %Y"), "note": notes, "tags": tags})
    frame["takings"] = takings + rng.normal(size=rows)
    monkeypatch.setattr(blocks, "_BLOCK_ROWS", 1100)  # Whose longest texts differ.
    model, _ = fit(pd.concat([frame[:1200]] * 2), label="takings")
    assert tfext.evaluate(model, frame[1200:], label="takings").metrics["rmse"] < 2.5


@slow
def test_adult_is_level_with_boosted_trees(real_data):
    from benchmarks.infer import adult

    train, test = adult(real_data)
    model, _ = fit(train, label="label")
    assert tfext.evaluate(model, test, label="label").metrics["auc"] > 0.924


def test_a_seed_repeats_a_columns_dropout():
    city = fc.categorical_column_with_vocabulary_list(
        "city", ["Oslo", "Lima"], num_oov_buckets=1, dropout=0.5
    )
    options = {"label": "sold", "columns": [fc.indicator_column(city)], "progress": False}
    first, second = (fit(shops(60), "fit/max_steps=1", **options)[0] for _ in range(2))
    assert first.history.history == second.history.history


def test_many_steps_between_checks_take_no_more_memory(monkeypatch):
    monkeypatch.setattr(blocks, "_DEALT_BYTES", 1000)
    numbers = tf.range(10.0)
    block = blocks.EncodedBlock({"x": tf.ones([10, 8])}, numbers[:, None], numbers)  # 400 bytes.
    dealer, dealt = blocks.BatchDealer(itertools.repeat(block), 5, seed=0), []
    while len(dealt) < 22:
        batches = [each.weights for each in dealer.deal(22 - len(dealt))]
        assert 1 <= len(batches) <= 5
        dealt += batches
    rng = np.random.default_rng(0)
    assert_array_equal(np.reshape(dealt, [11, 10]), [rng.permutation(10) for _ in range(11)])
