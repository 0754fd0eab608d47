"""The values of the metrics. scikit-learn is the oracle."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfext
from tests.evaluation.conftest import clicks, copying, table
from tfext._evaluation import estimates

oracle = pytest.importorskip("sklearn.metrics")


def binary(y, p, w):
    return {
        "auc": oracle.roc_auc_score(y, p, sample_weight=w),
        "average_precision": oracle.average_precision_score(y, p, sample_weight=w),
        "log_loss": oracle.log_loss(y, p, sample_weight=w),
        "accuracy": oracle.accuracy_score(y, p > 0.5, sample_weight=w),
        "calibration": np.average(p, weights=w) / np.average(y, weights=w),
    }


def recall(y, p, k):
    """Rows that tie for the last places share them."""
    last = np.sort(p)[::-1][:k][-1]
    share = (min(k, len(p)) - (p > last).sum()) / (p == last).sum()
    return (y[p > last].sum() + share * y[p == last].sum()) / y.sum()


def by_group(y, p, w, users, k):
    groups = [(users == user) & (w > 0) for user in np.unique(users)]
    mixed = [g for g in groups if len(set(y[g])) > 1]
    ranked = [g for g in groups if g.sum() > 1 and y[g].any()]
    aucs = [oracle.roc_auc_score(y[g], p[g], sample_weight=w[g]) for g in mixed]
    return {
        "group_auc": np.average(aucs, weights=[w[g].sum() for g in mixed]),
        "mean_group_auc": np.mean(aucs),
        "ndcg": np.mean([oracle.ndcg_score([y[g]], [p[g]], k=k) for g in ranked]),
        "recall": np.mean([recall(y[g], p[g], k) for g in ranked]),
    }


def assert_has(found, expected):
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5, abs=1e-7)


@pytest.mark.versions
@pytest.mark.parametrize(("weight", "k"), [(None, 3), ("w", 10)])
def test_binary_metrics_for_all_rows_and_slices(chance, other_chance, weight, k, monkeypatch):
    monkeypatch.setattr(estimates, "_BLOCK_PLACES", 50)
    data = clicks()
    options = {"label": "y", "weight": weight, "group": "user", "k": k}
    report = tfext.evaluate(chance, table(data), slices=["city"], baseline=other_chance, **options)
    w = data["w"] if weight else np.ones(600)

    def expected(key, rows):
        y, p, users = (data[name][rows] for name in ("y", key, "user"))
        return binary(y, p, w[rows]) | by_group(y, p, w[rows], users, k)

    assert_has(report.metrics, expected("p", slice(None)))
    assert_has(report.baseline, expected("q", slice(None)))
    assert report.difference == {m: x - report.baseline[m] for m, x in report.metrics.items()}
    assert report.num_rows == np.count_nonzero(w)
    assert report.slices["value"].to_pylist() == ["Lima", "Oslo", "Pune"]
    for line in report.slices.to_pylist():
        rows = data["city"] == line["value"]
        assert line["rows"] == np.count_nonzero(w[rows])
        assert_has(line, expected("p", rows))
        assert_has(line, {f"{name}_baseline": x for name, x in expected("q", rows).items()})
    alone = tfext.evaluate(chance, table(data), where=pc.field("city") == "Pune", **options)
    assert_has(line, alone.metrics | {f"{m}_low": x[0] for m, x in alone.intervals.items()})


def test_the_order_of_the_rows_changes_nothing(chance):
    rows, options = table(clicks()), {"label": "y", "group": "user", "weight": "w"}
    first, second = (tfext.evaluate(chance, x, **options) for x in (rows, rows.sort_by("p")))
    assert_has(first.metrics, second.metrics)
    np.testing.assert_allclose([*first.intervals.values()], [*second.intervals.values()])


def test_a_rate_counts_as_the_rows_that_it_sums_up(chance):
    data = clicks()
    rate, w, p = np.random.default_rng(0).integers(0, 5, 600) / 4, data["w"], data["p"]
    report = tfext.evaluate(chance, table(data | {"y": rate}), label="y", weight="w")
    apart = np.repeat([1, 0], 600), np.tile(p, 2), np.append(w * rate, w * (1 - rate))
    assert_has(report.metrics, binary(*apart))


def test_calibration_by_tenths(chance):
    calibration = pytest.importorskip("sklearn.calibration")
    data = clicks()
    data["p"] = data["q"]
    report = tfext.evaluate(chance, table(data), label="y")
    observed, predicted = calibration.calibration_curve(
        data["y"], data["p"], n_bins=10, strategy="quantile"
    )
    np.testing.assert_allclose(report.calibration["observed"], observed)
    np.testing.assert_allclose(report.calibration["predicted"], predicted, 1e-6)
    assert report["calibration_error"] == pytest.approx(np.abs(observed - predicted).mean(), 1e-5)


def test_regression_and_grades(value, chance):
    data = clicks()
    y = data["y"] = data["y"] * 2 + data["user"] % 3
    p, w = data["p"], data["w"]
    options = {"label": "y", "weight": "w", "group": "user", "k": 5}
    groups = [(data["user"] == user) & (w > 0) for user in range(40)]
    ndcg = [oracle.ndcg_score([y[g]], [p[g]], k=5) for g in groups if g.sum() > 1 and y[g].any()]
    report = tfext.evaluate(value, table(data), **options)
    assert report.metrics == pytest.approx(
        {
            "rmse": oracle.mean_squared_error(y, p, sample_weight=w) ** 0.5,
            "mae": oracle.mean_absolute_error(y, p, sample_weight=w),
            "r2": oracle.r2_score(y, p, sample_weight=w),
            "bias": np.average(p - y, weights=w),
            "ndcg": np.mean(ndcg),
        },
        rel=1e-5,
    )
    assert report.undefined.keys() == {"group_auc", "mean_group_auc", "recall"}
    graded = tfext.evaluate(chance, table(data), slices="city", **options)
    assert graded.metrics == {"ndcg": report["ndcg"]}
    assert graded.undefined["log_loss"] == "needs labels from 0 to 1"


def test_several_classes():
    random = np.random.default_rng(0)
    p = random.integers(1, 5, (600, 4))
    p = np.float32(p / p.sum(1, keepdims=True))
    y, w = (p.cumsum(1) < random.random((600, 1))).sum(1), clicks()["w"]
    model = copying("p", "sparse_categorical_crossentropy", 4)
    report = tfext.evaluate(model, table(clicks() | {"p": p, "y": y}), label="y", weight="w")
    expected = {
        "accuracy": oracle.accuracy_score(y, p.argmax(1), sample_weight=w),
        "log_loss": oracle.log_loss(y, p, sample_weight=w),
        "auc": oracle.roc_auc_score(y, p, sample_weight=w, multi_class="ovr"),
    }
    assert_has(report.metrics, expected)
    with pytest.raises(ValueError, match="'y' has the value 4. It must be one of 0, 1, 2, 3"):
        tfext.evaluate(model, table({"p": p, "y": y + 1}), label="y")


def test_what_is_undefined_is_absent_with_a_reason(chance, value):
    rows = pa.table({"p": [0.1, 0.7, 0.3], "y": [0, 0, 0], "user": [1, 1, 2]})
    report = tfext.evaluate(chance, rows, label="y", group="user", slices=["user"])
    assert report.metrics.keys() == {"log_loss", "accuracy", "calibration_error"}
    assert report.undefined["auc"] == "needs rows of two classes"
    assert {"group_auc", "ndcg", "recall", "calibration"} < report.undefined.keys()
    assert "Absent: auc. It needs rows of two classes" in str(report)
    assert (
        report.slices["auc"].to_pylist() == report.slices["log_loss_low"].to_pylist() == [None] * 2
    )
    with pytest.raises(KeyError, match="needs rows of two classes"):
        report["auc"]
    rows = rows.set_column(1, "y", [[0.1] * 3])
    assert tfext.evaluate(value, rows, label="y").undefined == {"r2": "needs labels that differ"}
    assert not tfext.evaluate(chance, rows[:1], label="y").intervals


def test_missing_labels_weights_and_groups(chance):
    rows = pa.table(
        {
            "p": [0.9, 0.2, 0.6, 0.4, 0.8, 0.5],
            "y": [True, False, True, False, False, None],
            "w": [1, 1, 1, 1, 1, None],
            "user": ["a", "a", None, "", None, "a"],
        }
    )
    report = tfext.evaluate(chance, rows, label="y", weight="w", group="user")
    assert (report.num_rows, report["group_auc"], report["auc"]) == (5, 1, pytest.approx(5 / 6))
    assert "each a group of their own: 3" in str(report)
    for bad, message in [(None, "missing"), (-1, "-1"), (np.inf, "inf")]:
        wrong = rows.set_column(2, "w", [[1.0, bad, 1, 1, 1, 1]])
        with pytest.raises(ValueError, match=f"The weight 'w' is {message}"):
            tfext.evaluate(chance, wrong, label="y", weight="w")
    with pytest.raises(ValueError, match="nothing to evaluate"):
        tfext.evaluate(chance, rows[5:], label="y")
