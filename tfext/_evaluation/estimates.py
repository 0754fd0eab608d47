"""Figures with 95% intervals, for all slices of a field at once.

Rows of one group may resemble each other, so it is groups that count as independent. An interval
is the one that resampling them would give, worked out from each group's influence: how far the
figure moves when that group is added (the infinitesimal jackknife). That takes one pass and no
random numbers, and the influences of two models subtract to give those of their difference.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Self, TypeAlias

import numpy as np

Bounds: TypeAlias = tuple[np.ndarray, np.ndarray]
Columns: TypeAlias = Mapping[str, np.ndarray]

_BLOCK_PLACES = 1 << 15  # So that the steps of a formula stay in the processor's cache.
_POOLS = 1 << 16  # Rows that are joined at random into so many give the same variance.
# The 97.5% points of Student's t, by degrees of freedom.
_T = {np.inf: 1.96, 30: 2.042, 10: 2.228, 5: 2.571, 4: 2.776, 3: 3.182, 2: 4.303, 1: 12.706}


class Runs:
    """Cuts `length` places into consecutive runs, none empty, which begin at `starts`.

    Its methods work on all runs at once, with no loop in Python.
    """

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


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A figure for each part of a `Partition`.

    Attributes:
        parts: The runs of units that make each part.
        values: Each part's figure, which is NaN where it is undefined.
        influence: For each unit, how far it moves the figure of its part.
        counts: For each part, how many units the figure rests on.
        bias: How far noise may have raised the figure, and lowered it, in standard errors.
    """

    parts: Runs
    values: np.ndarray
    influence: np.ndarray
    counts: np.ndarray
    bias: tuple[float, float] = (0, 0)

    def __sub__(self, other: Self) -> Self:
        """The paired difference."""
        return dataclasses.replace(
            self,
            values=self.values - other.values,
            influence=self.influence - other.influence,
            bias=(self.bias[0], other.bias[0]),
        )

    def mapped(self, values: np.ndarray, slopes: np.ndarray | float) -> Self:
        """A function of the figure, from its values and its slopes there."""
        slopes = np.broadcast_to(np.where(np.isinf(slopes), 0, slopes), values.shape)
        influence = self.influence * self.parts.spread(slopes)
        return dataclasses.replace(self, values=values, influence=influence)

    def error(self) -> tuple[np.ndarray, np.ndarray]:
        """The standard errors, and how many of them an interval spans to each side."""
        squares = np.square(self.influence)
        variance = self.parts.sum(squares)
        # A variance that comes from a few large units is itself uncertain (Satterthwaite).
        unevenness = self.parts.sum(np.square(squares)) / variance**2 - 1 / self.parts.sizes
        freedom = np.fmin(self.counts - 1, 2 / np.abs(unevenness))
        span = np.interp(1 / freedom, [1 / each for each in _T], list(_T.values()))
        return np.sqrt(variance), np.where((self.counts > 1) & np.isfinite(variance), span, np.nan)


def plain_interval(estimate: Estimate) -> Bounds:
    """The interval of a figure that can be any number."""
    error, span = estimate.error()
    raised, lowered = estimate.bias
    return estimate.values - (span + raised) * error, estimate.values + (span + lowered) * error


def share_difference_interval(estimate: Estimate) -> Bounds:
    """The interval of a difference of shares. It has a width even if all units differ alike."""
    error, span = estimate.error()
    values = estimate.values
    is_uniform = (error < 1e-12) & (values != 0)
    half = np.where(is_uniform, 2 * span**2 / (estimate.counts + span**2), span * error)
    return np.maximum(values - half, -1), np.minimum(values + half, 1)


def clipped_interval(estimate: Estimate) -> Bounds:
    """The interval of a figure that may well be 0, and is never less."""
    low, high = plain_interval(estimate)
    return np.maximum(low, 0), high


def positive_interval(estimate: Estimate) -> Bounds:
    """The interval of a loss or a ratio, whose error grows with it. Around 0 there is none."""
    error, span = estimate.error()
    factor = np.exp(span * error / estimate.values)
    return estimate.values / factor, estimate.values * factor


def explained_interval(estimate: Estimate) -> Bounds:
    """The interval of 1 minus a ratio."""
    low, high = positive_interval(estimate.mapped(1 - estimate.values, -1))
    return 1 - high, 1 - low


def share_interval(estimate: Estimate) -> Bounds:
    """Wilson's interval of a figure from 0 to 1, which has a width at 0 and at 1 too."""
    error, span = estimate.error()
    share = estimate.values
    variance = share * (1 - share)
    pull = span**2 * np.where(variance > 1e-12, error**2 / variance, 1 / estimate.counts)
    centre, half = share + pull / 2, np.sqrt(pull * variance + pull**2 / 4)
    low, high = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
    return low.clip(0, share), high.clip(share, 1)


class Partition:
    """Rows that are sorted into parts, such as slices, and within each part into units.

    A unit is the rows that one group has in one part.

    Args:
        rows: The numbers of the rows. One may be in several parts.
        parts: The part of each.
        groups: The group of each.

    Attributes:
        rows: Those numbers, in the partition's order, which all its arrays of rows follow.
        units: The runs of rows that make each unit.
        parts: The runs of units that make each part.
        part_rows: The runs of rows that make each part.
        part_ids: The number that each part was given.
    """

    def __init__(self, rows: np.ndarray, parts: np.ndarray, groups: np.ndarray) -> None:
        order = stable_order(parts, groups)
        parts = parts[order] if parts.any() else parts
        self.rows, self.units = rows[order], Runs.of(parts, groups[order])
        self.parts = Runs.of(parts[self.units.starts])
        self.part_rows = Runs(self.units.starts[self.parts.starts], len(rows))
        self.part_ids = parts[self.part_rows.starts]

    def by_unit(self, function: Callable[..., Columns], *arrays: np.ndarray) -> Columns:
        """Joins what `function(units, *arrays)` gives for a block of whole units at a time."""
        blocks = [function(units, *(x[at] for x in arrays)) for at, units in self.units.blocks()]
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def mean_of_units(self, values: np.ndarray, weights: np.ndarray | float = 1) -> Estimate:
        """The mean of a value for each unit, over those where it is not NaN."""
        is_defined = ~np.isnan(values)
        return self.ratio(np.where(is_defined, values * weights, 0), is_defined * weights)

    def ratio(self, tops: np.ndarray, bottoms: np.ndarray) -> Estimate:
        """The sum of the units' `tops` over that of their `bottoms`."""
        parts = self.parts
        totals = parts.sum(bottoms)
        values = np.where(totals > 0, parts.sum(tops) / totals, np.nan)
        # A large unit draws the figure to itself, and so seems nearer than it is.
        scale = np.sqrt(parts.spread(totals) * (parts.spread(totals) - bottoms))
        influence = (tops - parts.spread(values) * bottoms) / scale
        return Estimate(parts, values, influence, parts.sum(bottoms > 0))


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


def independent(rows: int) -> np.ndarray:
    """Groups for rows that have none. Very many rows are pooled at random."""
    if rows <= _POOLS:
        return np.arange(rows, dtype=np.uint32)
    return generator(0).integers(_POOLS, size=rows, dtype=np.uint32)


def generator(seed: int) -> np.random.Generator:
    """Random numbers that are unrelated to those of `default_rng(seed)`, which data may hold."""
    return np.random.default_rng([seed, *b"evaluate"])
