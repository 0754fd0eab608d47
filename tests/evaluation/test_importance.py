import xml.etree.ElementTree

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import tfext
from tests.evaluation.conftest import clicks, table
from tfext import feature_column as fc
from tfext._evaluation import shuffling


@pytest.fixture(scope="module")
def weighted_sum():
    class Sum(keras.Model):
        def __init__(self):
            super().__init__()
            self.features = tfext.layers.DenseFeatures([fc.numeric_column(k) for k in "abc"])
            self.calls = []

        def call(self, features):
            self.calls.append(1)
            return self.features(features) @ tf.constant([[1.0], [3.0], [0.0]])

    model = Sum()
    model({key: tf.ones([1, 1]) for key in "abc"})
    model.compile(loss="mse")
    return model


def sums(rows, seed=0):
    """Sorted by `b`. Shuffling a field of variance 1 adds twice the square of its factor."""
    a, b, c, noise = np.random.default_rng(seed).normal(size=(4, rows))
    return pa.table({"a": a, "b": b, "c": c, "y": a + 3 * b + noise}).sort_by("b")


@pytest.mark.versions
def test_fields_are_shuffled_across_a_sorted_source(weighted_sum):
    report = tfext.importance(weighted_sum, sums(150_000), label="y", max_rows=20_000)
    assert list(report) == ["b", "a", "c"]
    assert dict(report) == pytest.approx({"a": 2, "b": 18, "c": 0}, rel=0.05)
    assert (report.num_rows, report.loss) == (20_000, pytest.approx(1, rel=0.05))
    assert report.to_arrow()["low"].to_pylist() == [report.intervals[key][0] for key in report]
    assert len(list(xml.etree.ElementTree.fromstring(report._repr_html_()).iter("rect"))) == 3
    assert len(weighted_sum.calls) <= 3  # To build it, to call it, and one trace.


@pytest.mark.slow
def test_intervals_cover_and_a_seed_repeats(weighted_sum):
    reports = [tfext.importance(weighted_sum, sums(400, n), label="y", seed=n) for n in range(60)]
    for key, truth in ("a", 2), ("b", 18):
        low, high = np.transpose([each.intervals[key] for each in reports])
        assert np.mean((low < truth) & (truth < high)) >= 0.88
        spread = np.std([each[key] for each in reports])
        assert np.mean(high - low) == pytest.approx(4 * spread, rel=0.25)
    again, other = (tfext.importance(weighted_sum, sums(400), label="y", seed=n) for n in (0, 1))
    assert dict(again) == dict(reports[0]) != dict(other)


def test_a_field_that_was_drawn_with_the_same_seed_is_shuffled(weighted_sum):
    a = np.random.default_rng(0).random(2000)
    report = tfext.importance(
        weighted_sum, pa.table({"a": a, "b": 0 * a, "c": a, "y": a}), label="y"
    )
    assert report["a"] == pytest.approx(2 / 12, rel=0.1)


def test_weights_missing_labels_and_fields_together(weighted_sum):
    rows = sums(6000)
    rows = rows.append_column("w", [np.arange(6000) % 2])
    labels = np.where(rows["w"], rows["y"], 1e6)
    rows = rows.set_column(3, "y", pa.array(labels, mask=np.arange(6000) % 3 == 0))
    report = tfext.importance(weighted_sum, rows, label="y", weight="w", together=[["a", "b"]])
    assert report.num_rows == 2000 and "a, b" in str(report)
    assert dict(report) == pytest.approx({"a": 20, "b": 20, "c": 0}, rel=0.1)
    with pytest.raises(ValueError, match="`together` names 'z'"):
        tfext.importance(weighted_sum, rows, label="y", together=[["a", "z"]])
    with pytest.raises(ValueError, match="needs two rows with a label"):
        tfext.importance(weighted_sum, rows[:2], label="y")
    assert not tfext.importance(weighted_sum, rows[:3], label="y").intervals


def test_the_sample_is_bounded_in_bytes(weighted_sum, monkeypatch):
    monkeypatch.setattr(shuffling, "_MAX_BYTES", 16 * 3000)
    report = tfext.importance(weighted_sum, sums(100_000), label="y")
    assert 1500 <= report.num_rows <= 3000  # A row has 16 bytes of values, and its position.
    assert report["b"] == pytest.approx(18, rel=0.1)


def test_a_binary_model_has_the_log_loss(chance):
    data = clicks(4000)
    report = tfext.importance(chance, table(data), label="y")
    rate, p = data["y"].mean(), data["p"]
    shuffled = -rate * np.log(p).mean() - (1 - rate) * np.log(1 - p).mean()
    assert report.loss == pytest.approx(tfext.evaluate(chance, table(data), label="y")["log_loss"])
    assert report.loss + report["p"] == pytest.approx(shuffled, rel=0.02)


def test_lists_weights_sequences_crosses_and_derived_features():
    random, count = np.random.default_rng(0), 300
    ids = fc.categorical_column_with_identity
    flat = [
        fc.indicator_column(fc.weighted_categorical_column(ids("tags", 5), "amounts")),
        fc.indicator_column(fc.crossed_column(["left", "right"], 20)),
        fc.indicator_column(fc.categorical_column_with_hash_bucket(fc.tokens("text"), 9)),
    ]
    steps = [
        fc.indicator_column(fc.sequence_categorical_column_with_identity("seen", 5)),
        fc.sequence_numeric_column("stars", (2,)),
    ]
    inputs = fc.make_inputs(flat + steps)
    sequence = keras.ops.sum(tfext.layers.SequenceFeatures(steps)(inputs)[0], 1)
    vector = keras.ops.concatenate([tfext.layers.DenseFeatures(flat)(inputs), sequence], 1)
    model = keras.Model(
        inputs,
        keras.layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(seed=0))(vector),
    )
    model.compile(loss="mse")
    tags, seen = ([random.integers(0, 5, n) for n in random.integers(0, 4, count)] for _ in "ab")
    words = {key: random.choice(["a b", "c", "d e f"], count) for key in ("left", "right", "text")}
    rows = {"tags": tags, "amounts": [random.random(len(x)) for x in tags], "seen": seen}
    rows = pa.table(rows | words | {"stars": [random.random((len(x), 2)).tolist() for x in seen]})
    rows = rows.append_column("y", tfext.predict(model, rows)["score"])
    report = tfext.importance(model, rows, label="y")
    assert {line[0] for line in report.rows} == {"amounts, tags", "seen, stars", *words}
    assert report.loss == pytest.approx(0, abs=1e-9) and min(report.values()) > 1e-4
