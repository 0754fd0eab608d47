"""The metrics of each kind of task, from labels, weights and scores."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

import numpy as np

from tfext._evaluation.estimates import (
    Bounds,
    Columns,
    Estimate,
    Partition,
    Runs,
    clipped_interval,
    explained_interval,
    plain_interval,
    positive_interval,
    share_difference_interval,
    share_interval,
)
from tfext._evaluation.ranking import TENTHS, Curves, rank_groups

# Each metric's name, with its estimate or with the reason why the task has none.
Found: TypeAlias = Iterator[tuple[str, Estimate | str]]

_MAX_RANKED_CLASSES = 100
_CALIBRATION_POOLS = 4096  # Groups that are joined into so many give nearly the same intervals.
_LEAST_PROBABILITY = float(np.finfo(np.float32).eps)
_OF_GROUPS = "group_auc", "mean_group_auc", "ndcg", "recall"


class Metric(NamedTuple):
    """What is known of a metric by its name."""

    interval: Callable[[Estimate], Bounds]
    better: int  # 1 if higher is better, -1 if lower is, and 0 if neither.
    needs: str = "rows"  # What it is undefined without.

    def difference_interval(self, difference: Estimate) -> Bounds:
        is_share = self.interval is share_interval
        return (share_difference_interval if is_share else plain_interval)(difference)


METRICS = {
    "auc": Metric(share_interval, 1, "rows of two classes"),
    "average_precision": Metric(share_interval, 1, "a positive row"),
    "log_loss": Metric(positive_interval, -1),
    "accuracy": Metric(share_interval, 1),
    "rmse": Metric(positive_interval, -1),
    "mae": Metric(positive_interval, -1),
    "r2": Metric(explained_interval, 1, "labels that differ"),
    "bias": Metric(plain_interval, 0),
    "calibration": Metric(positive_interval, 0, "a positive row"),
    "calibration_error": Metric(clipped_interval, -1),
    "group_auc": Metric(share_interval, 1, "a group with rows of both classes"),
    "mean_group_auc": Metric(share_interval, 1, "a group with rows of both classes"),
    "ndcg": Metric(share_interval, 1, "a group of several rows with a label above 0"),
    "recall": Metric(share_interval, 1, "a group of several rows with a label above 0"),
    "group_recall": Metric(share_interval, 1),
    "mrr": Metric(share_interval, 1),
}
AT_K = "ndcg", "recall", "group_recall", "mrr"


@dataclasses.dataclass(frozen=True)
class Calibration:
    """For each row of a partition: what was predicted and observed, and its tenth by the former."""

    partition: Partition
    weights: np.ndarray
    predicted: np.ndarray
    observed: np.ndarray
    tenths: np.ndarray

    def error(self) -> Estimate:
        """The mean gap between predicted and observed over the tenths."""
        cells = self.partition.part_rows.numbers() * np.int64(TENTHS) + self.tenths
        gaps = self.weights * (self.observed - self.predicted)
        gaps *= np.sign(np.bincount(cells, gaps)).astype(np.int8)[cells]
        units = self.partition.units
        error = self.partition.ratio(units.sum(gaps), units.sum(self.weights))
        # Noise alone leaves a gap in each tenth, of 0.8 of its standard error on average.
        return dataclasses.replace(error, bias=(0.8 * TENTHS**0.5, 0))

    def by_tenth(self, interval: Callable[[Estimate], Bounds]) -> Columns:
        """For each tenth, the mean prediction, and the mean observation with its `interval`."""
        pools = (self.partition.units.numbers() % _CALIBRATION_POOLS).astype(np.intp)
        cells = pools * TENTHS + self.tenths
        totals = np.bincount(cells, self.weights)
        filled = np.flatnonzero(totals)
        parts = Partition(filled, filled % TENTHS, filled // TENTHS)

        def mean(values: np.ndarray) -> Estimate:
            sums = np.bincount(cells, self.weights * values)
            return parts.ratio(sums[parts.rows], totals[parts.rows])

        observed = mean(self.observed)
        low, high = interval(observed)
        means = {"predicted": mean(self.predicted).values, "observed": observed.values}
        return {"rows": np.bincount(self.tenths)[parts.part_ids], **means, "low": low, "high": high}


class Predictions(abc.ABC):
    """One model's scores for a partition's rows. Each kind of task is a subclass.

    Args:
        partition: The rows, all of which have a label and a weight above 0.
        labels: For all rows of the data, as are `weights` and `scores`.
        k: How many of a list's first rows count.
    """

    headline: tuple[str, ...]  # The metrics to show for each slice. The first is plotted.
    loss: str

    def __init__(
        self,
        partition: Partition,
        labels: np.ndarray,
        weights: np.ndarray,
        scores: np.ndarray,
        k: int,
    ) -> None:
        self.partition, self.k = partition, k
        self.labels, self.weights = labels[partition.rows], weights[partition.rows]
        self.scores = scores[partition.rows]
        self._unit_weights = partition.units.sum(self.weights)

    @classmethod
    def losses(cls, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The `loss` of each row."""
        raise NotImplementedError

    def metrics(self, by_group: bool) -> Found:
        """Yields the metrics one at a time, since an estimate may be as large as the data."""

        def of_groups() -> list[tuple[str, Estimate | str]]:
            with np.errstate(all="ignore"):  # Each thread has its own.
                return list(self.of_groups()) if by_group else []

        with ThreadPoolExecutor(1) as beside:  # NumPy lets another thread run.
            ranked = beside.submit(of_groups)
            yield from self.of_rows()
            yield from ranked.result()

    @abc.abstractmethod
    def of_rows(self) -> Found:
        """The metrics over all rows of each part."""

    def of_groups(self) -> Found:
        """The metrics of how each group's rows are ranked. `group_auc` alone weighs the groups."""
        if (self.labels < 0).any():
            yield from dict.fromkeys(_OF_GROUPS, "needs labels of at least 0").items()
            return
        rank = functools.partial(rank_groups, self.k)
        found = self.partition.by_unit(rank, self.labels, self.weights, self.scores)
        is_graded = (self.labels > 1).any()
        for name in _OF_GROUPS:
            if is_graded and name != "ndcg":
                yield name, "needs labels from 0 to 1"
            elif name == "group_auc":
                yield name, self.partition.mean_of_units(found["mean_group_auc"], found["weight"])
            else:
                yield name, self.partition.mean_of_units(found[name])

    def calibration(self) -> Calibration | None:
        """What the task predicts and observes, if those can be compared."""
        return None

    def _curves(self, labels: np.ndarray, scores: np.ndarray) -> Curves:
        return Curves(self.partition, labels, self.weights, scores)

    def _sums(self, terms: Callable[..., Columns], *more: np.ndarray) -> Columns:
        """Each unit's weighted sums of what `terms(labels, scores, *more)` gives for each row."""

        def add_up(units: Runs, weights: np.ndarray, *arrays: np.ndarray) -> Columns:
            found = terms(*(each.astype(np.float64) for each in arrays))
            return {name: units.sum(weights * values) for name, values in found.items()}

        return self.partition.by_unit(add_up, self.weights, self.labels, self.scores, *more)

    def _mean(self, sums: np.ndarray) -> Estimate:
        return self.partition.ratio(sums, self._unit_weights)


class Binary(Predictions):
    """Probabilities of the second class. A label of 0.3 is 0.3 of a positive, 0.7 of a negative."""

    headline, loss = ("auc", "log_loss", "calibration"), "log loss"

    @staticmethod
    def probabilities(scores: np.ndarray) -> np.ndarray:
        """What the scores stand for."""
        return scores

    @classmethod
    def losses(cls, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        chances = cls.probabilities(scores).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return -labels * np.log(chances) - (1 - labels) * np.log1p(-chances)

    def of_rows(self) -> Found:
        yield "auc", self._sweep.auc()
        yield "average_precision", self._sweep.average_precision()
        sums = self._sums(self._terms)
        yield "log_loss", self._mean(sums["log_loss"])
        yield "accuracy", self._mean(sums["accuracy"])
        yield "calibration", self.partition.ratio(sums["predicted"], sums["observed"])
        yield "calibration_error", self.calibration().error()

    @functools.cached_property
    def _sweep(self) -> Curves:
        return self._curves(self.labels, self.scores)

    def _terms(self, labels: np.ndarray, scores: np.ndarray) -> Columns:
        chances = self.probabilities(scores)
        return {
            "log_loss": self.losses(labels, scores),
            "accuracy": np.abs((chances <= 0.5) - labels),
            "predicted": chances,
            "observed": labels,
        }

    def calibration(self) -> Calibration:
        chances = self.probabilities(self.scores)
        return Calibration(self.partition, self.weights, chances, self.labels, self._sweep.tenths)


class BinaryLogits(Binary):
    """Logits, which rank rows that probabilities would round to a tie."""

    @staticmethod
    def probabilities(scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-scores))


class Graded(Predictions):
    """A binary model's scores beside grades, such as 0 to 4, of which only the order can tell."""

    headline = ("ndcg",)

    def of_rows(self) -> Found:
        names = "auc", "average_precision", "log_loss", "accuracy", "calibration"
        yield from dict.fromkeys(names, "needs labels from 0 to 1").items()


class Multiclass(Predictions):
    """A probability for each class, and class ids as labels."""

    headline, loss = ("accuracy", "log_loss", "auc"), "log loss"

    @classmethod
    def losses(cls, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        chances = scores[np.arange(len(labels)), labels.astype(int)]
        return -np.log(chances.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))

    def of_rows(self) -> Found:
        for name, sums in self._sums(self._terms).items():
            yield name, self._mean(sums)
        if self.scores.shape[1] > _MAX_RANKED_CLASSES:
            yield "auc", f"is given for up to {_MAX_RANKED_CLASSES} classes"
        else:
            yield "auc", self._mean_auc()
        yield "calibration_error", self._calibration.error()

    def of_groups(self) -> Found:
        yield from dict.fromkeys(_OF_GROUPS, "needs a model with one score for a row").items()

    def _terms(self, labels: np.ndarray, scores: np.ndarray) -> Columns:
        return {"accuracy": scores.argmax(1) == labels, "log_loss": self.losses(labels, scores)}

    def _mean_auc(self) -> Estimate:
        """The AUC of each class against the others, averaged over the classes that a part has."""
        parts = self.partition.parts
        values, classes = np.zeros(len(parts)), np.zeros(len(parts))
        influence = np.zeros(parts.length)
        for number, scores in enumerate(self.scores.T):
            auc = self._curves((self.labels == number).astype(np.float32), scores).auc()
            values += np.nan_to_num(auc.values)
            classes += ~np.isnan(auc.values)
            influence += np.nan_to_num(auc.influence, posinf=0, neginf=0)
        return Estimate(parts, values / classes, influence / parts.spread(classes), parts.sizes)

    @functools.cached_property
    def _calibration(self) -> Calibration:
        """The calibration of the likeliest class."""
        chances, is_right = self.scores.max(1), self.scores.argmax(1) == self.labels
        observed = is_right.astype(np.float32)
        tenths = self._curves(observed, chances).tenths
        return Calibration(self.partition, self.weights, chances, observed, tenths)

    def calibration(self) -> Calibration:
        return self._calibration


class Regression(Predictions):
    """Predicted values."""

    headline, loss = ("rmse", "mae", "bias"), "squared error"

    @classmethod
    def losses(cls, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.square(scores - labels)

    def of_rows(self) -> Found:
        partition, rows = self.partition, self.partition.part_rows
        # From a label of the part's own, so that labels that are all equal have no spread at all.
        shifted = self.labels - rows.spread(self.labels[rows.starts].astype(np.float64))
        shifted -= rows.spread(rows.sum(self.weights * shifted) / rows.sum(self.weights))
        sums = self._sums(self._terms, shifted)
        squared = self._mean(sums["squared"])
        yield "rmse", squared.mapped(np.sqrt(squared.values), 0.5 / np.sqrt(squared.values))
        yield "mae", self._mean(sums["absolute"])
        unexplained = partition.ratio(sums["squared"], sums["spread"])
        yield "r2", unexplained.mapped(1 - unexplained.values, -1)
        yield "bias", self._mean(sums["error"])

    def _terms(self, labels: np.ndarray, scores: np.ndarray, centred: np.ndarray) -> Columns:
        errors = scores - labels
        return {
            "error": errors,
            "absolute": np.abs(errors),
            "squared": np.square(errors),
            "spread": np.square(centred),
        }

    def calibration(self) -> Calibration:
        tenths = self._curves(self.labels, self.scores).tenths
        return Calibration(self.partition, self.weights, self.scores, self.labels, tenths)


class Retrieval(Predictions):
    """The place of each row's item among those that were retrieved: from 1, or else infinity."""

    headline, loss = ("recall", "ndcg", "mrr"), "share of misses"

    @classmethod
    def losses(cls, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.isinf(scores).astype(np.float64)

    def of_rows(self) -> Found:
        for name, sums in self._sums(self._terms).items():
            yield name, self._mean(sums)

    def of_groups(self) -> Found:
        hits = self.partition.units.sum(self.weights * (self.scores <= self.k))
        yield "group_recall", self.partition.mean_of_units(hits / self._unit_weights)

    def _terms(self, labels: np.ndarray, places: np.ndarray) -> Columns:
        hits = places <= self.k
        return {"recall": hits, "ndcg": hits / np.log2(places + 1), "mrr": hits / places}
