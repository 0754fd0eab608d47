"""Figures with 95% intervals, for all slices of a field at once.

Rows of one group may resemble each other, so it is groups that count as independent. An interval
is the one that resampling them would give, worked out from each group's influence: how far the
figure moves when that group is added (the infinitesimal jackknife). That takes one pass and no
random numbers, and the influences of two models subtract to give those of their difference.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Self, TypeAlias

import numpy as np

from tfext._evaluation.runs import Runs, stable_order

Bounds: TypeAlias = tuple[np.ndarray, np.ndarray]
Columns: TypeAlias = Mapping[str, np.ndarray]

_POOLS = 1 << 16  # Rows that are joined at random into so many give the same variance.
# The 97.5% points of Student's t, by degrees of freedom.
_T = {np.inf: 1.96, 30: 2.042, 10: 2.228, 5: 2.571, 4: 2.776, 3: 3.182, 2: 4.303, 1: 12.706}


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
    """For a figure that can be any number."""
    (error, span), (raised, lowered) = estimate.error(), estimate.bias
    return estimate.values - (span + raised) * error, estimate.values + (span + lowered) * error


def share_difference_interval(estimate: Estimate) -> Bounds:
    """That a few units all differ by the same amount does not show that all others would."""
    (error, span), values = estimate.error(), estimate.values
    is_uniform = (error < 1e-12) & (values != 0)
    half = np.where(is_uniform, 2 * span**2 / (estimate.counts + span**2), span * error)
    return np.maximum(values - half, -1), np.minimum(values + half, 1)


def clipped_interval(estimate: Estimate) -> Bounds:
    """For a figure that may well be 0, and is never less."""
    low, high = plain_interval(estimate)
    return np.maximum(low, 0), high


def positive_interval(estimate: Estimate) -> Bounds:
    """For a loss or a ratio, whose error grows with it. Around 0 there is none."""
    error, span = estimate.error()
    factor = np.exp(span * error / estimate.values)
    return estimate.values / factor, estimate.values * factor


def explained_interval(estimate: Estimate) -> Bounds:
    """For 1 minus a ratio."""
    low, high = positive_interval(estimate.mapped(1 - estimate.values, -1))
    return 1 - high, 1 - low


def share_interval(estimate: Estimate) -> Bounds:
    """For a figure from 0 to 1: Wilson's interval, which has a width at 0 and at 1 too."""
    (error, span), share = estimate.error(), estimate.values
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

    def sums(
        self, terms: Callable[..., Columns], weights: np.ndarray, *arrays: np.ndarray
    ) -> Columns:
        """Each unit's weighted sums of `terms(*arrays)`, which has values for each row."""

        def add_up(units: Runs, weights: np.ndarray, *arrays: np.ndarray) -> Columns:
            found = terms(*(each.astype(np.float64) for each in arrays))
            return {name: units.sum(weights * values) for name, values in found.items()}

        return self.by_unit(add_up, weights, *arrays)

    def means(
        self, terms: Callable[..., Columns], weights: np.ndarray, *arrays: np.ndarray
    ) -> Iterator[tuple[str, Estimate]]:
        """Each part's weighted means of the same."""
        totals = self.units.sum(weights)
        for name, sums in self.sums(terms, weights, *arrays).items():
            yield name, self.ratio(sums, totals)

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


def independent(rows: int) -> np.ndarray:
    """Groups for rows that have none. Very many rows are pooled at random."""
    if rows <= _POOLS:
        return np.arange(rows, dtype=np.uint32)
    return generator(0).integers(_POOLS, size=rows, dtype=np.uint32)


def generator(seed: int) -> np.random.Generator:
    """Random numbers that are unrelated to those of `default_rng(seed)`, which data may hold."""
    return np.random.default_rng([seed, *b"evaluate"])
