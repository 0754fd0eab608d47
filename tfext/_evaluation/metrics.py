"""The metrics of each kind of task, from labels, weights and scores."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from tfext._evaluation.estimates import (
    Bounds,
    Columns,
    Estimate,
    Partition,
    clipped_interval,
    explained_interval,
    plain_interval,
    positive_interval,
    share_interval,
)
from tfext._evaluation.runs import Ranking, Runs

# Each metric's name, with its estimate or with the reason why the task has none.
Found: TypeAlias = Iterator[tuple[str, Estimate | str]]

_BINS = 10
_MAX_RANKED_CLASSES = 100
_LEAST_PROBABILITY = float(np.finfo(np.float32).eps)
OF_GROUPS = "group_auc", "ndcg", "recall"


class Metric(NamedTuple):
    """What is known of a metric by its name."""

    interval: Callable[[Estimate], Bounds]
    better: int  # 1 if higher is better, -1 if lower is, and 0 if neither.
    needs: str = "rows"  # What it is undefined without.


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
    "ndcg": Metric(share_interval, 1, "a group of several rows with a label above 0"),
    "recall": Metric(share_interval, 1, "a group of several rows with a label above 0"),
    "group_recall": Metric(share_interval, 1),
    "mrr": Metric(share_interval, 1),
}
AT_K = "ndcg", "recall", "group_recall", "mrr"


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
    @abc.abstractmethod
    def losses(cls, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The loss of each row."""

    def metrics(self, by_group: bool) -> Found:
        """One at a time, since an estimate may be as large as the data."""
        yield from self.of_rows()
        if by_group:
            yield from self.of_groups()

    @abc.abstractmethod
    def of_rows(self) -> Found:
        """The metrics over all rows of each part."""

    def of_groups(self) -> Found:
        """The metrics of how each group's rows are ranked, where every group counts alike."""
        if (self.labels < 0).any():
            yield from dict.fromkeys(OF_GROUPS, "needs labels of at least 0").items()
            return
        found = self.partition.by_unit(self._rank_groups, self.labels, self.weights, self.scores)
        is_graded = (self.labels > 1).any()
        for name, values in found.items():
            if is_graded and name != "ndcg":
                yield name, "needs labels from 0 to 1"
            else:
                yield name, self.partition.mean_of_units(values)

    def _rank_groups(
        self, groups: Runs, labels: np.ndarray, weights: np.ndarray, scores: np.ndarray
    ) -> Columns:
        ranking, ideal = Ranking(groups, scores), Ranking(groups, labels)
        positives, negatives = map(ranking.in_ties, _by_class(labels, weights))
        pairs = ranking.lists.sum(positives) * ranking.lists.sum(negatives)
        in_order = ranking.lists.sum(negatives * ranking.above(positives))
        discounts = 1 / np.log2(np.arange(min(self.k, groups.sizes.max())) + 2)
        has_order = np.where(groups.sizes > 1, 1, np.nan)
        return {
            "group_auc": np.where(pairs > 0, in_order / pairs, np.nan),
            "ndcg": has_order * ranking.gain(labels, discounts) / ideal.gain(labels, discounts),
            "recall": has_order * ranking.gain(labels, discounts**0) / groups.sum(labels),
        }

    def calibration(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """For each row: what was predicted, what was observed, and its tenth by the former."""
        return None

    def _tenths(self, ranking: Ranking) -> np.ndarray:
        """Each row's tenth of its part by weight, from the lowest scores up. Ties stay whole."""
        weights = ranking.in_ties(self.weights)
        above = _BINS * ranking.above(weights) / ranking.lists.spread(ranking.lists.sum(weights))
        return ranking.to_rows(_BINS - 1 - above.clip(0, _BINS - 1).astype(np.uint8))

    def _calibration_error(
        self, predicted: np.ndarray, observed: np.ndarray, tenths: np.ndarray
    ) -> Estimate:
        """The mean gap between predicted and observed over the tenths."""
        cells = self.partition.part_rows.numbers() * np.int64(_BINS) + tenths
        gaps = observed - predicted
        gaps *= np.sign(np.bincount(cells, self.weights * gaps)).astype(np.int8)[cells]
        units = self.partition.units
        error = self.partition.ratio(units.sum(self.weights * gaps), units.sum(self.weights))
        # Noise alone leaves a gap in each tenth, of 0.8 of its standard error on average.
        return dataclasses.replace(error, bias=(0.8 * _BINS**0.5, 0))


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
        partition, ranking = self.partition, Ranking(self.partition.part_rows, self.scores)
        yield "auc", _auc(partition, ranking, self.labels, self.weights)
        yield "average_precision", _average_precision(partition, ranking, self.labels, self.weights)
        sums = partition.sums(self._terms, self.weights, self.labels, self.scores)
        for name in "log_loss", "accuracy":
            yield name, partition.ratio(sums[name], sums["rows"])
        yield "calibration", partition.ratio(sums["predicted"], sums["observed"])
        self._calibration = self.probabilities(self.scores), self.labels, self._tenths(ranking)
        del ranking
        yield "calibration_error", self._calibration_error(*self._calibration)

    def _terms(self, labels: np.ndarray, scores: np.ndarray) -> Columns:
        chances = self.probabilities(scores)
        return {
            "rows": np.ones(1),
            "log_loss": self.losses(labels, scores),
            "accuracy": np.where(chances > 0.5, labels, 1 - labels),
            "predicted": chances,
            "observed": labels,
        }

    def calibration(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._calibration


class BinaryLogits(Binary):
    """Logits, which rank rows that probabilities would round to a tie."""

    @staticmethod
    def probabilities(scores: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(-scores))


class Graded(Binary):
    """A binary model's scores beside grades, such as 0 to 4, of which only the order can tell."""

    headline = ("ndcg",)

    def of_rows(self) -> Found:
        names = "auc", "average_precision", "log_loss", "accuracy", "calibration"
        yield from dict.fromkeys(names, "needs labels from 0 to 1").items()

    def calibration(self) -> None:  # type: ignore[override]
        return None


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
        yield "calibration_error", self._calibration_error(*self._calibration)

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
            ranking = Ranking(self.partition.part_rows, scores)
            auc = _auc(self.partition, ranking, self.labels == number, self.weights)
            values, classes = values + np.nan_to_num(auc.values), classes + ~np.isnan(auc.values)
            influence += np.nan_to_num(auc.influence, posinf=0, neginf=0)
        return Estimate(parts, values / classes, influence / parts.spread(classes), parts.sizes)

    @functools.cached_property
    def _calibration(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the likeliest class."""
        chances, is_right = self.scores.max(1), self.scores.argmax(1) == self.labels
        tenths = self._tenths(Ranking(self.partition.part_rows, chances))
        return chances, is_right.astype(np.float32), tenths

    def calibration(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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

    def calibration(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return (
            self.scores,
            self.labels,
            self._tenths(Ranking(self.partition.part_rows, self.scores)),
        )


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


def _by_class(labels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much of a positive each row is, and how much of a negative."""
    positives = weights * labels
    return positives, weights - positives


def _auc(
    partition: Partition, ranking: Ranking, labels: np.ndarray, weights: np.ndarray
) -> Estimate:
    """The mean share of the positives above a negative, and of the negatives below a positive."""

    def share_above(own: np.ndarray, others: np.ndarray) -> Estimate:
        tied = ranking.in_ties(others)
        above = ranking.above(tied)
        above /= ranking.lists.spread(ranking.lists.sum(tied))
        return partition.ratio(
            partition.units.sum(ranking.to_rows(above) * own), partition.units.sum(own)
        )

    positives, negatives = _by_class(labels, weights)
    auc, rest = share_above(negatives, positives), share_above(positives, negatives)
    values = np.where(rest.counts > 0, auc.values.clip(0, 1), np.nan)
    counts = np.minimum(auc.counts, rest.counts)
    return Estimate(partition.parts, values, auc.influence - rest.influence, counts)


def _average_precision(
    partition: Partition, ranking: Ranking, labels: np.ndarray, weights: np.ndarray
) -> Estimate:
    """The mean, over the positives, of the precision among the rows that score at least as high."""
    lists, units, positives = ranking.lists, partition.units, weights * labels
    tied, passed = ranking.in_ties(positives), lists.running(ranking.in_ties(weights))
    precision = lists.running(tied) / passed
    mean = partition.ratio(units.sum(ranking.to_rows(precision) * positives), units.sum(positives))

    def from_here_on(terms: np.ndarray) -> np.ndarray:
        terms += lists.spread(lists.sum(terms)) - lists.running(terms)
        return ranking.to_rows(terms)

    # A row also changes the precision at each positive that scores no higher.
    tied /= passed
    precision *= tied
    change = units.sum(from_here_on(tied) * positives)
    change -= units.sum(from_here_on(precision) * weights)
    change /= partition.parts.spread(partition.part_rows.sum(positives))
    return dataclasses.replace(mean, influence=mean.influence + change)
