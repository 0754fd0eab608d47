"""Sums and ranks within many stretches of an array at once, with no loop in Python."""

import functools
import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np

_BLOCK_PLACES = 1 << 15  # So that the steps of a formula stay in the processor's cache.


class Runs:
    """Cuts `length` places into consecutive runs, none empty, which begin at `starts`."""

    def __init__(self, starts: np.ndarray, length: int) -> None:
        self.starts, self.length = starts, length

    @classmethod
    def of(cls, *keys: np.ndarray) -> Self:
        """A run ends wherever one of the keys changes."""
        is_start = np.zeros(len(keys[0]), bool)
        is_start[0] = True
        for key in keys:
            is_start[1:] |= key[1:] != key[:-1]
        return cls(np.flatnonzero(is_start), len(is_start))

    def __len__(self) -> int:
        return len(self.starts)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts, append=self.length)

    @functools.cached_property
    def _owners(self) -> np.ndarray | None:
        """Each place's run, if the runs are so short that going by places is faster."""
        if len(self) * 4 < self.length:
            return None
        return np.cumsum(np.bincount(self.starts[1:], minlength=self.length))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The float64 sum of each run."""
        if self._owners is not None:
            return np.bincount(self._owners, values)
        return np.add.reduceat(values, self.starts, dtype=np.float64)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """For each place, the value of its run."""
        if len(self) == 1:
            return np.broadcast_to(values, self.length)
        return np.repeat(values, self.sizes) if self._owners is None else values[self._owners]

    def numbers(self) -> np.ndarray:
        """For each place, which run it is in."""
        return self.spread(np.arange(len(self), dtype=np.uint32))

    def running(self, values: np.ndarray, before: np.ndarray | float = 0) -> np.ndarray:
        """For each place, what its run has `before`, plus the run's values up to its own."""
        sums = np.cumsum(values, dtype=np.float64)
        sums += self.spread(before + values[self.starts] - sums[self.starts])
        return sums

    def blocks(self) -> Iterator[tuple[slice, "Runs"]]:
        """Stretches of whole runs, each with those runs counted from its own start."""
        cuts = np.searchsorted(self.starts, [*range(0, self.length, _BLOCK_PLACES), self.length])
        for first, last in itertools.pairwise(np.unique(cuts)):
            start, stop = self.starts[first], self.starts[last] if last < len(self) else self.length
            yield slice(start, stop), Runs(self.starts[first:last] - start, stop - start)


class Ranking:
    """The rows of each run as a list, from the highest score to the lowest.

    Attributes:
        order: The row at each place of the lists.
        ties: The runs of places that share a list and a score.
    """

    def __init__(self, runs: Runs, scores: np.ndarray) -> None:
        numbers = runs.numbers()
        self.order = stable_order(numbers, _falling(scores))
        self.ties = Runs.of(scores[self.order], numbers)
        self._runs = runs

    @functools.cached_property
    def lists(self) -> Runs:
        """The runs of ties that share a list."""
        return Runs(np.searchsorted(self.ties.starts, self._runs.starts), len(self.ties))

    def in_ties(self, values: np.ndarray) -> np.ndarray:
        """The sum of the rows' values in each tie."""
        return self.ties.sum(values[self.order])

    def gains(self, values: np.ndarray, *discounts: np.ndarray) -> Iterator[np.ndarray]:
        """Each list's sum of its first rows' values times discounts. Tied rows share theirs."""
        first = self.ties.starts - self.lists.spread(self._runs.starts)
        means, last = self.in_ties(values) / self.ties.sizes, first + self.ties.sizes
        for each in discounts:
            sums = np.append(0, np.cumsum(each))
            shared = sums.take(last, mode="clip") - sums.take(first, mode="clip")
            yield self.lists.sum(means * shared)


def stable_order(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """Sorts places by two keys of up to 32 bits, several times as fast as NumPy's `lexsort`.

    It puts the keys and the place into one number, or takes two turns where those do not fit.
    """
    place_bits, major_bits, minor_bits = (
        int(largest).bit_length() for largest in (len(minor) - 1, major.max(), minor.max())
    )
    if place_bits + major_bits + minor_bits > 64:
        none = np.broadcast_to(np.uint8(0), len(minor))
        order = stable_order(none, minor)
        return order[stable_order(none, major[order])]
    packed = minor.astype(np.uint64)
    if major_bits:
        packed |= major.astype(np.uint64) << np.uint64(minor_bits)
    packed <<= np.uint64(place_bits)
    packed |= np.arange(len(minor), dtype=np.uint32)
    packed.sort()
    packed &= np.uint64(2**place_bits - 1)
    return packed.view(np.int64)


def _falling(scores: np.ndarray) -> np.ndarray:
    """Whole numbers that rise as float32 scores fall."""
    bits = scores.astype(np.float32, copy=False).view(np.int32)
    return (bits ^ (~(bits >> 31) & np.int32(2**31 - 1))).view(np.uint32)
