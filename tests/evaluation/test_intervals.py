"""Intervals cover the true value 95 times in 100. Each slice is one draw of an experiment."""

import numpy as np
import pyarrow as pa
import pytest

import tfext
from tests.evaluation.conftest import clicks, copying, table

DRAWS = 400


def experiment(users, most_rows, rate, is_binary):
    """A user's rows share an error that neither model knows of."""
    random = np.random.default_rng(0)
    user = np.repeat(np.arange(DRAWS * users), random.integers(1, most_rows + 1, DRAWS * users))
    signal = random.normal(size=len(user)) + np.log(rate / (1 - rate))
    y = signal + random.normal(size=DRAWS * users)[user]
    p, q = (signal + random.normal(size=len(user)) * noise for noise in (0.3, 0.8))
    if is_binary:
        y, p, q = (1 / (1 + np.exp(-each)) for each in (y, p, q))
        y = np.float32(random.random(len(user)) < y)
    w = random.uniform(0.5, 2, len(user))
    return pa.table({"y": y, "p": p, "q": q, "w": w, "user": user, "draw": user // users})


def coverage(report):
    found = {}
    truths = report.metrics | {f"{name}_difference": x for name, x in report.difference.items()}
    for name, truth in truths.items():
        low, high = (
            report.slices[f"{name}_{end}"].drop_null().to_numpy() for end in ("low", "high")
        )
        found[name] = np.mean((low <= truth) & (truth <= high))
    return found


@pytest.mark.parametrize(
    ("users", "most_rows", "rate", "is_binary"),
    [
        (40, 24, 0.4, True),
        (300, 1, 0.2, True),
        (60, 8, 0.5, False),
        pytest.param(12, 60, 0.4, True, marks=pytest.mark.slow),
        pytest.param(2000, 1, 0.005, True, marks=pytest.mark.slow),
    ],
)
def test_intervals_cover(chance, other_chance, value, users, most_rows, rate, is_binary):
    model, baseline = (chance, other_chance) if is_binary else (value, copying("q", "mse"))
    report = tfext.evaluate(
        model,
        experiment(users, most_rows, rate, is_binary),
        label="y",
        weight="w",
        group="user" if most_rows > 1 else None,
        slices=["draw"],
        baseline=baseline,
        k=3,
    )
    found = coverage(report)
    if rate < 0.01:  # Both models call nearly every row negative.
        del found["accuracy_difference"]
    for name, share in found.items():
        assert (
            (0.915 if users > 30 else 0.88) <= share <= (1 if "calibration_error" in name else 0.99)
        ), name


@pytest.mark.slow
def test_an_interval_is_that_of_resampling_the_groups(chance):
    oracle = pytest.importorskip("sklearn.metrics")
    data, random = clicks(2000), np.random.default_rng(1)
    data["user"] = np.argsort(np.argsort(data["y"] + random.normal(size=2000))) // 5
    report = tfext.evaluate(chance, table(data), label="y", group="user")
    counts = random.multinomial(400, np.full(400, 1 / 400), 200)[:, data["user"]]
    for name, score in (
        ("auc", oracle.roc_auc_score),
        ("average_precision", oracle.average_precision_score),
    ):
        spread = np.std([score(data["y"], data["p"], sample_weight=each) for each in counts])
        assert np.ptp(report.intervals[name]) == pytest.approx(2 * 1.96 * spread, rel=0.12)


def test_many_rows_without_a_group_have_the_binomial_interval(chance):
    first, second = (tfext.evaluate(chance, table(clicks(100_000)), label="y") for _ in range(2))
    error = np.sqrt(first["accuracy"] * (1 - first["accuracy"]) / 100_000)
    assert np.ptp(first.intervals["accuracy"]) == pytest.approx(2 * 1.96 * error, rel=0.01)
    assert first.intervals == second.intervals


def test_a_perfect_score_on_few_rows_is_no_certainty(chance):
    rows = pa.table({"p": [0.1, 0.9] * 5, "y": [0, 1] * 5})
    report = tfext.evaluate(chance, rows, label="y", baseline=chance)
    for name in "accuracy", "auc":
        assert report.intervals[name][0] < 0.75 and report.intervals[name][1] == 1
        assert report.difference_intervals[name] == (0, 0)


def test_a_few_rows_do_not_decide_between_two_models(chance, other_chance):
    rows = pa.table({"p": [0.1, 0.9] * 50, "q": [0.9, 0.1] * 50, "y": [0, 1] * 50})
    few, many = (
        tfext.evaluate(chance, x, label="y", baseline=other_chance) for x in (rows[:4], rows)
    )
    for name in "accuracy", "auc":
        assert few.difference_intervals[name][0] < 0 < many.difference_intervals[name][0] < 1
