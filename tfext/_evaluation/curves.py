"""What follows from lowering a threshold through the scores: AUC, average precision and tenths."""

import dataclasses

import numpy as np

from tfext._evaluation.estimates import Estimate, Partition
from tfext._evaluation.runs import Ranking, Runs

TENTHS = 10


class Curves:
    """One sweep over each part's rows, from the highest score down, a block at a time.

    A label of 0.3 is 0.3 of a positive and 0.7 of a negative.

    Attributes:
        tenths: Each row's tenth of its part by weight, from the lowest scores up. Ties stay whole.
    """

    def __init__(
        self, partition: Partition, labels: np.ndarray, weights: np.ndarray, scores: np.ndarray
    ) -> None:
        self._partition, units = partition, partition.units
        self._positives = units.sum(weights * labels)
        self._negatives = units.sum(weights * (1 - labels))
        self._weights = partition.part_rows.sum(weights)
        # For each part, the running sums so far, and for each unit, the sums over its rows.
        self._so_far, self._sums = np.zeros((4, len(partition.parts))), np.zeros((4, len(units)))
        self.tenths = np.empty(len(labels), np.uint8)
        ranking = Ranking(partition.part_rows, scores)
        parts, owners = partition.part_rows.numbers(), units.numbers()
        for places, ties in ranking.ties.blocks():
            rows = ranking.order[places]
            block = labels[rows], weights[rows].astype(np.float64), owners[rows].astype(np.intp)
            self.tenths[rows] = self._sweep(ties, parts[places][ties.starts], *block)

    def _sweep(
        self,
        ties: Runs,
        parts: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        units: np.ndarray,
    ) -> np.ndarray:
        """Adds rows whose `ties` lie in these `parts`, and returns their tenths."""
        lists = Runs.of(parts)
        ids = parts[lists.starts]

        def above(which: int, values: np.ndarray) -> np.ndarray:
            """For each tie, the sum of the earlier ones of its part."""
            sums = lists.running(values, self._so_far[which, ids])
            self._so_far[which, ids] = sums[lists.starts + lists.sizes - 1]
            return sums - values

        positives = weights * labels
        tied, tied_positives = ties.sum(weights), ties.sum(positives)
        passed, passed_positives = above(0, tied), above(1, tied_positives)
        # The rows of a tie each have half of it above them.
        middle, middle_positives = passed + tied / 2, passed_positives + tied_positives / 2
        precision = (passed_positives + tied_positives) / (passed + tied)
        # How fast the sum of all precisions changes with a row that is passed here or earlier.
        slope = tied_positives / (passed + tied)
        gain, loss = above(2, slope), above(3, slope * precision)
        terms = (
            ties.spread(middle_positives) * (weights - positives),
            ties.spread(middle - middle_positives) * positives,
            ties.spread(precision) * positives,
            ties.spread(gain) * positives - ties.spread(loss) * weights,
        )
        for sums, values in zip(self._sums, terms, strict=True):
            np.add.at(sums, units, values)
        from_top = (TENTHS * middle / lists.spread(self._weights[ids])).astype(np.uint8)
        return ties.spread(TENTHS - 1 - np.minimum(from_top, TENTHS - 1))

    def auc(self) -> Estimate:
        """The share of the positives above a negative, and of the negatives below a positive."""
        partition, parts = self._partition, self._partition.parts
        auc, rest = (
            partition.ratio(above / parts.spread(parts.sum(others)), own)
            for above, own, others in [
                (self._sums[0], self._negatives, self._positives),
                (self._sums[1], self._positives, self._negatives),
            ]
        )
        values = np.where(rest.counts > 0, auc.values.clip(0, 1), np.nan)
        counts = np.minimum(auc.counts, rest.counts)
        return Estimate(parts, values, auc.influence - rest.influence, counts)

    def average_precision(self) -> Estimate:
        """The mean, over the positives, of the precision among the rows that score as high."""
        parts, positives = self._partition.parts, self._positives
        mean = self._partition.ratio(self._sums[2], positives)
        # A row also changes the precision at each positive that scores no higher.
        gain, loss = map(parts.spread, self._so_far[2:])
        change = gain * positives - loss * (positives + self._negatives) - self._sums[3]
        influence = mean.influence + change / parts.spread(parts.sum(positives))
        return dataclasses.replace(mean, values=mean.values.clip(0, 1), influence=influence)
