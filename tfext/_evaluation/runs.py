"""Sums and ranks within many stretches of an array at once, with no loop in Python."""

import functools
from typing import Self

import numpy as np


class Runs:
    """Cuts `length` places into consecutive runs, none empty, which begin at `starts`."""

    def __init__(self, starts: np.ndarray, length: int) -> None:
        self.starts, self.length = starts, length

    @classmethod
    def of(cls, *keys: np.ndarray) -> Self:
        """A run ends wherever one of the keys changes."""
        is_start = np.arange(len(keys[0])) == 0
        for key in keys:
            is_start[1:] |= key[1:] != key[:-1]
        return cls(np.flatnonzero(is_start), len(is_start))

    def __len__(self) -> int:
        return len(self.starts)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts, append=self.length)

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The float64 sum of each run."""
        return np.add.reduceat(values, self.starts, dtype=np.float64)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """For each place, the value of its run."""
        if len(self) == 1:
            return np.broadcast_to(values, self.length)
        return np.repeat(values, self.sizes)

    def numbers(self) -> np.ndarray:
        """For each place, which run it is in."""
        return self.spread(np.arange(len(self), dtype=np.uint32))

    def running(self, values: np.ndarray) -> np.ndarray:
        """For each place, the sum of its run's values up to and including its own."""
        sums = np.cumsum(values, dtype=np.float64)
        sums -= self.spread(sums[self.starts] - values[self.starts])
        return sums


class Ranking:
    """The rows of each run as a list, from the highest score to the lowest.

    Attributes:
        order: The row at each place of the lists.
        ties: The runs of places that share a list and a score.
        lists: The runs of ties that share a list.
    """

    def __init__(self, runs: Runs, scores: np.ndarray) -> None:
        self.order = stable_order(_falling(scores))
        numbers = runs.numbers()
        if len(runs) > 1:
            self.order = self.order[stable_order(numbers[self.order])]
        self.ties = Runs.of(scores[self.order], numbers)
        self.lists = Runs(np.searchsorted(self.ties.starts, runs.starts), len(self.ties))
        self._runs = runs

    def in_ties(self, values: np.ndarray) -> np.ndarray:
        """The sum of the rows' values in each tie."""
        return self.ties.sum(values[self.order])

    def above(self, weights: np.ndarray) -> np.ndarray:
        """For each tie, the weight of the earlier ties of its list, and half of its own."""
        sums = self.lists.running(weights)
        sums -= weights / 2
        return sums

    def to_rows(self, values: np.ndarray) -> np.ndarray:
        """For each row, the value of its tie."""
        rows = np.empty(len(self.order), values.dtype)
        rows[self.order] = self.ties.spread(values)
        return rows

    def gain(self, gains: np.ndarray, discounts: np.ndarray) -> np.ndarray:
        """Each list's sum of its first rows' gains times `discounts`. Tied rows share theirs."""
        first = self.ties.starts - self.lists.spread(self._runs.starts)
        sums = np.append(0, np.cumsum(discounts))
        shared = sums.take(first + self.ties.sizes, mode="clip") - sums.take(first, mode="clip")
        return self.lists.sum(self.in_ties(gains) * shared / self.ties.sizes)


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable `argsort` of whole numbers below 2**32. NumPy's `sort` is several times as fast."""
    packed = keys.astype(np.uint64)
    packed <<= np.uint64(32)
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= np.uint64(2**32 - 1)
    return packed.view(np.int64)


def _falling(scores: np.ndarray) -> np.ndarray:
    """Whole numbers that rise as float32 scores fall."""
    bits = scores.astype(np.float32, copy=False).view(np.int32)
    return np.where(bits < 0, bits, bits ^ np.int32(2**31 - 1)).view(np.uint32)
