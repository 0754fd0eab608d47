"""`tfext.fit` against scikit-learn's boosted trees, each with its defaults, on a dozen tasks.

python -m benchmarks.infer [FOLDER] [--only adult flights ...] [--seeds 3] [--validate]

FOLDER holds `adult/` (UCI), `chicago-taxi/csv/` (TFX's sample), `criteo/` and `movielens/`. Both
start from the same DataFrame. A time is that of training, with tfext's `infer` and tracing, and is
the median over the seeds. tfext is level if it has at most 2% more error: 1 - AUC, 1 - accuracy or
RMSE. Choose defaults with --validate, which never reads a test row's label.
"""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble, metrics

import tfext
from examples.adult import FIELDS
from tfext.demo import find_flights

AFTER_DEPARTURE = ["dep_time", "dep_delay", "arr_time", "arr_delay", "air_time"]
LEVEL = 1.02
Frames = list[pd.DataFrame]  # Training and test rows, with a field "label".
Scorer = Callable[[pd.DataFrame], np.ndarray]  # A number a row, or a probability for each class.


def split(frame: pd.DataFrame) -> Frames:
    is_held_out = np.random.default_rng(0).random(len(frame)) < 0.2
    return [frame[~is_held_out], frame[is_held_out]]


def census(folder: Path) -> Frames:
    options = {"names": FIELDS, "skipinitialspace": True, "na_values": "?", "comment": "|"}
    frames = [pd.read_csv(folder / "adult" / n, **options) for n in ("adult.data", "adult.test")]
    return [frame.assign(income=frame.income.str.startswith(">")) for frame in frames]


def adult(folder: Path) -> Frames:
    """Whether a person earns over $50,000."""
    return [frame.rename(columns={"income": "label"}) for frame in census(folder)]


def adult_300(folder: Path) -> Frames:
    train, test = adult(folder)
    return [train.sample(300, random_state=0), test]


def adult_rare(folder: Path) -> Frames:
    """With 1% positives among the training rows."""
    train, test = adult(folder)
    return [train.drop(train[train.label].index[(~train.label).sum() // 99 :]), test]


def occupation(folder: Path) -> Frames:
    """One of 14 occupations."""
    frames = [frame.rename(columns={"occupation": "label"}) for frame in census(folder)]
    return [frame.dropna(subset="label") for frame in frames]


def trips(folder: Path) -> Frames:
    return [pd.read_csv(folder / "chicago-taxi/csv" / n) for n in ("data.csv", "data2.csv")]


def taxi_tip(folder: Path) -> Frames:
    """Whether the tip is over a fifth of the fare, as in TFX's example."""
    return [f.assign(label=f.tips > 0.2 * f.fare).drop(columns="tips") for f in trips(folder)]


def taxi_fare(folder: Path) -> Frames:
    """A skewed amount, with a few wild values."""
    return [f.rename(columns={"fare": "label"}).drop(columns="tips") for f in trips(folder)]


def flights(folder: Path) -> Frames:
    """Whether a flight arrives over 15 minutes late, from what is known before it leaves."""
    frame = pd.read_csv(find_flights(), parse_dates=["time_hour"]).dropna(subset="arr_delay")
    return split(frame.assign(label=frame.arr_delay > 15).drop(columns=AFTER_DEPARTURE))


def criteo(folder: Path) -> Frames:
    """Clicks, from few rows and many ids."""
    frame = pd.read_csv(folder / "criteo/train.tiny.csv")
    return split(frame.rename(columns={"Label": "label"}))


def ratings(folder: Path) -> Frames:
    """Stars, from the ids of a user and a film."""
    return split(pd.read_csv(folder / "movielens/ratings.csv").rename(columns={"rating": "label"}))


def bundled(load: Callable, folder: Path) -> Frames:
    return split(load(as_frame=True).frame.rename(columns={"target": "label"}))


class Problem(NamedTuple):
    load: Callable[[Path], Frames]
    metric: str


PROBLEMS = {
    "adult": Problem(adult, "AUC"),
    "adult_300": Problem(adult_300, "AUC"),
    "adult_rare": Problem(adult_rare, "AUC"),
    "occupation": Problem(occupation, "accuracy"),
    "taxi_tip": Problem(taxi_tip, "AUC"),
    "taxi_fare": Problem(taxi_fare, "RMSE"),
    "flights": Problem(flights, "AUC"),
    "criteo": Problem(criteo, "AUC"),
    "ratings": Problem(ratings, "RMSE"),
    "digits": Problem(functools.partial(bundled, datasets.load_digits), "accuracy"),
    "cancer": Problem(functools.partial(bundled, datasets.load_breast_cancer), "AUC"),
    "diabetes": Problem(functools.partial(bundled, datasets.load_diabetes), "RMSE"),
}


def with_tfext(train: pd.DataFrame, metric: str, seed: int) -> Scorer:
    model = tfext.fit(train, label="label", seed=seed, progress=False)
    return lambda test: model.predict(test, verbose=0)


def with_trees(train: pd.DataFrame, metric: str, seed: int) -> Scorer:
    """With what their user does by hand: no empty fields, times as numbers, text as categories."""
    features = train.drop(columns="label").dropna(axis=1, how="all")
    times = list(features.select_dtypes("datetimetz"))
    texts = features.drop(columns=times).select_dtypes(exclude=["number", "bool"])
    common = {key: texts[key].value_counts().index[:255] for key in texts}  # They take no more.

    def plain(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame[features.columns].copy()
        for key in times:
            frame[key] = (frame[key] - features[key].min()).dt.total_seconds()
        for key, values in common.items():
            frame[key] = pd.Categorical(frame[key].where(frame[key].isin(values)), values)
        return frame

    if metric == "RMSE":
        model = ensemble.HistGradientBoostingRegressor(random_state=seed)
    else:
        model = ensemble.HistGradientBoostingClassifier(random_state=seed)
    model.fit(plain(train), train.label)
    return lambda test: (model.predict if metric == "RMSE" else model.predict_proba)(plain(test))


def scores(metric: str, train: pd.DataFrame, test: pd.DataFrame, found: np.ndarray) -> list[float]:
    """The task's metric, and beside it the MAE or the log loss."""
    if metric == "RMSE":
        errors = found.ravel() - test.label.to_numpy()
        return [np.sqrt(np.mean(errors**2)), np.mean(np.abs(errors))]
    if metric == "AUC":
        return [
            each(test.label, found[:, -1]) for each in (metrics.roc_auc_score, metrics.log_loss)
        ]
    classes = np.unique(train.label)
    accuracy = metrics.accuracy_score(test.label, classes[found.argmax(1)])
    return [accuracy, metrics.log_loss(test.label, found, labels=classes)]


def measure(way: Callable, metric: str, frames: Frames, seeds: int) -> tuple[np.ndarray, float]:
    """The mean scores, and the median seconds of training."""
    train, test = frames
    found, seconds = [], []
    for seed in range(seeds):
        start = time.perf_counter()
        scorer = way(train, metric, seed)
        seconds.append(time.perf_counter() - start)
        found.append(scores(metric, train, test, scorer(test.drop(columns="label"))))
    return np.mean(found, 0), float(np.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/data"))
    parser.add_argument("--only", nargs="+", choices=list(PROBLEMS), default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument(
        "--validate", action="store_true", help="score a fifth of the training rows"
    )
    options = parser.parse_args()
    print("| Task | Rows | Metric | tfext | Trees | Error | MAE or log loss | Seconds | Time |")
    print("|---|--:|---|--:|--:|--:|--:|--:|--:|")
    level = 0
    for name in options.only:
        load, metric = PROBLEMS[name]
        frames = load(options.folder)
        frames = split(frames[0]) if options.validate else frames
        (ours, our_time), (theirs, their_time) = (
            measure(way, metric, frames, options.seeds) for way in (with_tfext, with_trees)
        )
        ratio = ours[0] / theirs[0] if metric == "RMSE" else (1 - ours[0]) / (1 - theirs[0])
        level += ratio <= LEVEL
        print(
            f"| {name} | {len(frames[0]):,} | {metric} | {ours[0]:.4f} | {theirs[0]:.4f} "
            f"| {ratio - 1:+.0%} | {ours[1]:.3f} / {theirs[1]:.3f} "
            f"| {our_time:.1f} / {their_time:.1f} | {our_time / their_time:.1f}x |",
            flush=True,
        )
    print(f"\nLevel or better on {level} of {len(options.only)} tasks.")


if __name__ == "__main__":
    main()
