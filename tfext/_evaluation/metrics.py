"""The metrics of each kind of task, from labels, weights and scores."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeAlias

import numpy as np

from tfext._evaluation.curves import TENTHS, Curves
from tfext._evaluation.estimates import (
    Bounds,
    Columns,
    Estimate,
    Partition,
    clipped_interval,
    explained_interval,
    plain_interval,
    positive_interval,
    share_difference_interval,
    share_interval,
)
from tfext._evaluation.runs import Ranking, Runs

# Each metric's name, with its estimate or with the reason why the task has none.
Found: TypeAlias = Iterator[tuple[str, Estimate | str]]

_MAX_RANKED_CLASSES = 100
_LEAST_PROBABILITY = float(np.finfo(np.float32).eps)
OF_GROUPS = "group_auc", "mean_group_auc", "ndcg", "recall"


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


class Calibration(NamedTuple):
    """For each row: what was predicted, what was observed, and its tenth by the former."""

    predicted: np.ndarray
    observed: np.ndarray
    tenths: np.ndarray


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

    @classmethod
    def losses(cls, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The `loss` of each row."""
        raise NotImplementedError

    def metrics(self, by_group: bool) -> Found:
        """One at a time, since an estimate may be as large as the data."""
        with ThreadPoolExecutor(1) as beside:  # NumPy lets another thread run.
            ranked = beside.submit(
                np.errstate(all="ignore")(list), self.of_groups() if by_group else []
            )
            yield from self.of_rows()
            yield from ranked.result()

    @abc.abstractmethod
    def of_rows(self) -> Found:
        """The metrics over all rows of each part."""

    def of_groups(self) -> Found:
        """The metrics of how each group's rows are ranked. `group_auc` alone weighs the groups."""
        if (self.labels < 0).any():
            yield from dict.fromkeys(OF_GROUPS, "needs labels of at least 0").items()
            return
        found = self.partition.by_unit(self._rank_groups, self.labels, self.weights, self.scores)
        is_graded = (self.labels > 1).any()
        for name in OF_GROUPS:
            if is_graded and name != "ndcg":
                yield name, "needs labels from 0 to 1"
            elif name == "group_auc":
                yield name, self.partition.mean_of_units(found["mean_group_auc"], found["weight"])
            else:
                yield name, self.partition.mean_of_units(found[name])

    def _rank_groups(
        self, groups: Runs, labels: np.ndarray, weights: np.ndarray, scores: np.ndarray
    ) -> Columns:
        ranking = Ranking(groups, scores)
        positives, negatives = (ranking.in_ties(weights * x) for x in (labels, 1 - labels))
        lists, discounts = (
            ranking.lists,
            1 / np.log2(np.arange(min(self.k, groups.sizes.max())) + 2),
        )
        in_order = lists.sum(negatives * (lists.running(positives) - positives / 2))
        pairs = lists.sum(positives) * lists.sum(negatives)
        gain, hits = ranking.gains(labels, discounts, np.ones_like(discounts))
        [ideal] = Ranking(groups, labels).gains(labels, discounts)
        has_order = np.where(groups.sizes > 1, 1, np.nan)
        return {
            "weight": groups.sum(weights),
            "mean_group_auc": np.where(pairs > 0, in_order / pairs, np.nan),
            "ndcg": has_order * gain / ideal,
            "recall": has_order * hits / groups.sum(labels),
        }

    def calibration(self) -> Calibration | None:
        """What the task predicts and observes, if those can be compared."""
        return None

    def _curves(self, labels: np.ndarray, scores: np.ndarray) -> Curves:
        return Curves(self.partition, labels, self.weights, scores)

    def _calibration_error(self, found: Calibration) -> Estimate:
        """The mean gap between predicted and observed over the tenths."""
        cells = self.partition.part_rows.numbers() * np.int64(TENTHS) + found.tenths
        gaps = self.weights * (found.observed - found.predicted)
        gaps *= np.sign(np.bincount(cells, gaps)).astype(np.int8)[cells]
        units = self.partition.units
        error = self.partition.ratio(units.sum(gaps), units.sum(self.weights))
        # Noise alone leaves a gap in each tenth, of 0.8 of its standard error on average.
        return dataclasses.replace(error, bias=(0.8 * TENTHS**0.5, 0))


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
        partition = self.partition
        yield "auc", self._sweep.auc()
        yield "average_precision", self._sweep.average_precision()
        sums = partition.sums(self._terms, self.weights, self.labels, self.scores)
        for name in "log_loss", "accuracy":
            yield name, partition.ratio(sums[name], sums["rows"])
        yield "calibration", partition.ratio(sums["predicted"], sums["observed"])
        yield "calibration_error", self._calibration_error(self.calibration())

    @functools.cached_property
    def _sweep(self) -> Curves:
        return self._curves(self.labels, self.scores)

    def _terms(self, labels: np.ndarray, scores: np.ndarray) -> Columns:
        chances = self.probabilities(scores)
        return {
            "rows": np.ones(1),
            "log_loss": self.losses(labels, scores),
            "accuracy": np.abs((chances <= 0.5) - labels),
            "predicted": chances,
            "observed": labels,
        }

    def calibration(self) -> Calibration:
        return Calibration(self.probabilities(self.scores), self.labels, self._sweep.tenths)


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
        yield from self.partition.means(self._terms, self.weights, self.labels, self.scores)
        if self.scores.shape[1] > _MAX_RANKED_CLASSES:
            yield "auc", f"is given for up to {_MAX_RANKED_CLASSES} classes"
        else:
            yield "auc", self._mean_auc()
        yield "calibration_error", self._calibration_error(self._calibration)

    def of_groups(self) -> Found:
        yield from dict.fromkeys(OF_GROUPS, "needs a model with one score for a row").items()

    def _terms(self, labels: np.ndarray, scores: np.ndarray) -> Columns:
        return {"accuracy": scores.argmax(1) == labels, "log_loss": self.losses(labels, scores)}

    def _mean_auc(self) -> Estimate:
        """Of each class against the others, over the classes that a part has."""
        parts = self.partition.parts
        values, classes = np.zeros(len(parts)), np.zeros(len(parts))
        influence = np.zeros(parts.length)
        for number, scores in enumerate(self.scores.T):
            auc = self._curves((self.labels == number).astype(np.float32), scores).auc()
            values, classes = values + np.nan_to_num(auc.values), classes + ~np.isnan(auc.values)
            influence += np.nan_to_num(auc.influence, posinf=0, neginf=0)
        return Estimate(parts, values / classes, influence / parts.spread(classes), parts.sizes)

    @functools.cached_property
    def _calibration(self) -> Calibration:
        """Of the likeliest class."""
        chances, is_right = self.scores.max(1), self.scores.argmax(1) == self.labels
        observed = is_right.astype(np.float32)
        return Calibration(chances, observed, self._curves(observed, chances).tenths)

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
        sums = partition.sums(self._terms, self.weights, self.labels, self.scores, shifted)
        squared = partition.ratio(sums["squared"], sums["rows"])
        yield "rmse", squared.mapped(np.sqrt(squared.values), 0.5 / np.sqrt(squared.values))
        yield "mae", partition.ratio(sums["absolute"], sums["rows"])
        unexplained = partition.ratio(sums["squared"], sums["spread"])
        yield "r2", unexplained.mapped(1 - unexplained.values, -1)
        yield "bias", partition.ratio(sums["error"], sums["rows"])

    def _terms(self, labels: np.ndarray, scores: np.ndarray, centred: np.ndarray) -> Columns:
        errors = scores - labels
        return {
            "rows": np.ones(1),
            "error": errors,
            "absolute": np.abs(errors),
            "squared": np.square(errors),
            "spread": np.square(centred),
        }

    def calibration(self) -> Calibration:
        return Calibration(self.scores, self.labels, self._curves(self.labels, self.scores).tenths)


class Retrieval(Predictions):
    """The place of each row's item among those that were retrieved: from 1, or else infinity."""

    headline, loss = ("recall", "ndcg", "mrr"), "share of misses"

    @classmethod
    def losses(cls, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.isinf(scores).astype(np.float64)

    def of_rows(self) -> Found:
        yield from self.partition.means(self._terms, self.weights, self.scores)

    def of_groups(self) -> Found:
        units = self.partition.units
        hits = units.sum(self.weights * (self.scores <= self.k))
        yield "group_recall", self.partition.mean_of_units(hits / units.sum(self.weights))

    def _terms(self, places: np.ndarray) -> Columns:
        hits = places <= self.k
        return {"recall": hits, "ndcg": hits / np.log2(places + 1), "mrr": hits / places}
