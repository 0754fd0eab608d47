"""What follows from the order of the scores: AUC, average precision, tenths, NDCG and recall."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tfext._evaluation.estimates import Columns, Estimate, Partition, Runs, stable_order

TENTHS = 10


def _rank(lists: Runs, scores: np.ndarray) -> tuple[np.ndarray, Runs]:
    """The rows of each list from the highest score down, and the runs of ties in that order."""
    numbers = lists.numbers()
    bits = scores.astype(np.float32, copy=False).view(np.int32)
    # Whole numbers that rise as the scores fall.
    falling = (bits ^ (~(bits >> 31) & np.int32(2**31 - 1))).view(np.uint32)
    order = stable_order(numbers, falling)
    return order, Runs.of(scores[order], numbers)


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
        order, all_ties = _rank(partition.part_rows, scores)
        parts, owners = partition.part_rows.numbers(), units.numbers()
        for places, ties in all_ties.blocks():
            rows = order[places]
            self.tenths[rows] = self._sweep(
                ties,
                parts[places][ties.starts],
                labels[rows],
                weights[rows].astype(np.float64),
                owners[rows].astype(np.intp),
            )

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
        all_positives = parts.spread(parts.sum(self._positives))
        all_negatives = parts.spread(parts.sum(self._negatives))
        auc = partition.ratio(self._sums[0] / all_positives, self._negatives)
        rest = partition.ratio(self._sums[1] / all_negatives, self._positives)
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


def rank_groups(
    k: int, groups: Runs, labels: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> Columns:
    """The weight, the AUC, and the NDCG and recall at `k` of each group, with NaN for none."""
    ranking = _GroupRanking(groups, scores)
    ties_by_group = ranking.ties_by_group
    positives = ranking.in_ties(weights * labels)
    negatives = ranking.in_ties(weights * (1 - labels))
    in_order = ties_by_group.sum(negatives * (ties_by_group.running(positives) - positives / 2))
    pairs = ties_by_group.sum(positives) * ties_by_group.sum(negatives)

    discounts = 1 / np.log2(np.arange(min(k, groups.sizes.max())) + 2)
    gain, hits = ranking.gains(labels, discounts, np.ones_like(discounts))
    [ideal] = _GroupRanking(groups, labels).gains(labels, discounts)
    has_order = groups.sizes > 1
    return {
        "weight": groups.sum(weights),
        "mean_group_auc": np.where(pairs > 0, in_order / pairs, np.nan),
        "ndcg": np.where(has_order, gain / ideal, np.nan),
        "recall": np.where(has_order, hits / groups.sum(labels), np.nan),
    }


class _GroupRanking:
    """The rows of each group as a list, from the highest score to the lowest."""

    def __init__(self, groups: Runs, scores: np.ndarray) -> None:
        self._groups = groups
        self._order, self._ties = _rank(groups, scores)
        first_ties = np.searchsorted(self._ties.starts, groups.starts)
        self.ties_by_group = Runs(first_ties, len(self._ties))

    def in_ties(self, values: np.ndarray) -> np.ndarray:
        """The sum of the rows' values in each tie."""
        return self._ties.sum(values[self._order])

    def gains(self, values: np.ndarray, *discounts: np.ndarray) -> Iterator[np.ndarray]:
        """Each list's sum of its first rows' values times discounts. Tied rows share theirs."""
        first = self._ties.starts - self.ties_by_group.spread(self._groups.starts)
        last = first + self._ties.sizes
        means = self.in_ties(values) / self._ties.sizes
        for each in discounts:
            sums = np.append(0, np.cumsum(each))
            shared = sums.take(last, mode="clip") - sums.take(first, mode="clip")
            yield self.ties_by_group.sum(means * shared)
