"""Summaries of a stream of values, in bounded memory. The same stream gives the same summary."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import datasketches
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tfext._reading import fraction, scramble

MAX_COUNTED_VALUES = 1_000_000
MAX_EXACT_NUMBERS = 65_536
_SAMPLED_VALUES = 4096
_DIGEST_SIZE = 5_000
_DIGEST_POINTS = 8_192
_HLL_BITS = 16  # A standard error of 0.4%.
_MIN_PENDING = 131_072


class Counts:
    """How often each value occurs: exact for up to `capacity` distinct values.

    Past that it keeps the commonest and lowers all counts alike (Misra and Gries), so that each
    is too low by at most `error`, which is at most `total / capacity`.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.total, self.error = capacity, 0, 0
        self._arrays: list[pa.Array] = []  # The distinct values so far, then those not yet counted.
        self._counts = np.zeros(0, np.int64)
        self._pending = 0

    def add(self, values: pa.Array) -> None:
        """Counts strings or integers, none of them null."""
        kind = pa.int64() if pa.types.is_integer(values.type) else pa.large_binary()
        self._arrays.append(values.cast(kind, safe=False))
        self.total += len(values)
        self._pending += len(values)
        if self._pending > max(len(self._counts), _MIN_PENDING):
            self._merge()

    def table(self) -> pa.Table:
        """The columns "value" and "count", in no particular order."""
        self._merge()
        values = self._arrays[0] if self._arrays else pa.array([], pa.large_binary())
        return pa.table({"value": values, "count": self._counts})

    def commonest(self, limit: int | None, min_count: int = 1) -> pa.Table:
        """The rows of `table` that may have `min_count`, commonest first and ties by value."""
        table = self.table()
        wanted = self._counts >= min_count - self.error
        if limit is not None and limit < wanted.sum():
            # Only the winners are sorted, since very many values may tie for the last places.
            last = np.partition(self._counts, -limit)[-limit]
            wanted, tied = self._counts > last, np.flatnonzero(self._counts == last)
            room = limit - int(wanted.sum())
            first = pc.partition_nth_indices(self._arrays[0].take(tied), pivot=room)[:room]
            wanted[tied[first.to_numpy()]] = True
        return table.filter(wanted).sort_by([("count", "descending"), ("value", "ascending")])

    def _merge(self) -> None:
        if not self._pending:
            self._arrays = self._arrays[:1]
            return
        encoded = pc.dictionary_encode(pa.concat_arrays(self._arrays))
        known, values = len(self._counts), encoded.dictionary
        # A dictionary lists values as they first occur, so the known ones keep their places.
        counts = np.bincount(encoded.indices.to_numpy()[known:], minlength=len(values))
        counts[:known] += self._counts
        if len(counts) > self.capacity:
            order = np.argsort(-counts, kind="stable")
            cut, kept = int(counts[order[self.capacity]]), order[: self.capacity]
            values, counts, self.error = values.take(kept), counts[kept] - cut, self.error + cut
        self._arrays, self._counts, self._pending = [values], counts, 0


class Distinct:
    """The distinct integers of a stream; past `MAX_COUNTED_VALUES`, a HyperLogLog of them."""

    def __init__(self) -> None:
        self._arrays, self._pending = [np.zeros(0, np.int64)], 0
        self._sketch: datasketches.hll_sketch | None = None

    def add(self, values: np.ndarray) -> None:
        self._arrays.append(pc.unique(pa.array(values)).to_numpy())
        self._pending += len(self._arrays[-1])
        if self._pending > max(len(self._arrays[0]), _MIN_PENDING):
            self.exact()

    def exact(self) -> np.ndarray | None:
        """The integers, unless there were too many to keep."""
        values = pc.unique(pa.chunked_array(self._arrays)).to_numpy()
        if self._sketch is None and len(values) > MAX_COUNTED_VALUES:
            self._sketch = datasketches.hll_sketch(_HLL_BITS)
        if self._sketch is not None:
            for value in values.tolist():
                self._sketch.update(value)
            values = np.zeros(0, np.int64)
        self._arrays, self._pending = [values], 0
        return values if self._sketch is None else None

    def count(self) -> int:
        self.exact()
        return len(self._arrays[0]) if self._sketch is None else round(self._sketch.get_estimate())


class _Sampled(NamedTuple):
    values: pa.Array
    counts: np.ndarray
    points: np.ndarray  # Each value's hash, from 0 to 1.


class Values:
    """An even sample of a stream's distinct values, each with its exact count.

    It holds all while they fit `capacity`, and then those with the least hashes. So it does not
    depend on the order of the rows. By default, `distinct` has a standard error of 1.6%.

    Attributes:
        total: How many values there were.
    """

    def __init__(self, capacity: int = _SAMPLED_VALUES) -> None:
        self._capacity = capacity
        self._parts: list[_Sampled] = []  # The sample so far, then the values not yet in it.
        self._share = 1.0
        self.total = self._pending = 0

    def add(self, values: pa.Array) -> None:
        """Takes text or numbers of one type, none of them null."""
        distinct, counts = pc.value_counts(values).flatten()
        self.add_counted(distinct, counts.to_numpy())

    def add_counted(
        self, values: pa.Array, counts: np.ndarray, points: np.ndarray | None = None
    ) -> None:
        """Takes values with their counts. The `points` are their hashes from 0 to 1, if known."""
        if points is None:
            points = fraction(scramble(_bits(values), 0))
        self.total += int(counts.sum())
        self._parts.append(self._within_share(_Sampled(values, counts, points)))
        self._pending += len(self._parts[-1].values)
        if self._pending >= max(len(self._parts[0].values), min(self._capacity, _MIN_PENDING)):
            self._merged()

    @property
    def sample(self) -> pa.Array:
        """The distinct values that are held."""
        return self._merged().values

    @property
    def counts(self) -> np.ndarray:
        """How often each of those occurred."""
        return self._merged().counts

    @property
    def share(self) -> float:
        """The share of the range of hashes that is held."""
        self._merged()
        return self._share

    @property
    def distinct(self) -> int:
        if self.never_repeats:
            return self.total
        return min(round(len(self.sample) / self.share), self.total)

    @property
    def never_repeats(self) -> bool:
        """No sampled value occurs twice, and too few rows are left for another to be common."""
        return self.counts.max(initial=0) == 1 and len(self.sample) / self.share > 0.9 * self.total

    def share_matching(self, pattern: str) -> float:
        """The share of the distinct texts that match a pattern."""
        return pc.match_substring_regex(self.sample, pattern).true_count / max(len(self.sample), 1)

    def _merged(self) -> _Sampled:
        if not self._parts:
            return _Sampled(pa.array([], pa.binary()), np.zeros(0), np.zeros(0))
        if self._pending:
            coded = pa.concat_arrays([part.values for part in self._parts]).dictionary_encode()
            places = coded.indices.to_numpy()
            counts = np.bincount(places, np.concatenate([part.counts for part in self._parts]))
            points = np.zeros(len(counts))
            points[places] = np.concatenate([part.points for part in self._parts])
            if len(points) > self._capacity:
                self._share = np.partition(points, self._capacity)[self._capacity]
            self._parts = [self._within_share(_Sampled(coded.dictionary, counts, points))]
            self._pending = 0
        return self._parts[0]

    def _within_share(self, part: _Sampled) -> _Sampled:
        held = part.points < self._share
        return _Sampled(part.values.filter(held), part.counts[held], part.points[held])


def _bits(values: pa.Array) -> np.ndarray:
    array = values.to_numpy(zero_copy_only=False)
    if array.dtype == object:
        return np.fromiter(map(zlib.crc32, array), np.uint64, len(array))
    return array.view(np.uint64)


class Lengths:
    """How many of some `rows` have each number of values."""

    def __init__(self) -> None:
        self.rows = 0
        self._counts: np.ndarray = np.zeros(1, np.int64)

    def add(self, rows: int, lengths: np.ndarray) -> None:
        """Counts so many rows. Those that have no values need not be among the `lengths`."""
        self.rows += rows
        counts = np.bincount(lengths, minlength=len(self._counts))
        counts[: len(self._counts)] += self._counts
        self._counts = counts

    def counted(self) -> tuple[np.ndarray, np.ndarray]:
        """The lengths above 0 that occur, in rising order, and the rows of each."""
        lengths = np.flatnonzero(self._counts[1:]) + 1
        return lengths, self._counts[lengths]

    @property
    def filled(self) -> int:
        """How many rows have a value."""
        return int(self._counts[1:].sum())

    @property
    def missing_rate(self) -> float:
        return (self.rows - self.filled) / self.rows

    @property
    def longest(self) -> int:
        return len(self._counts) - 1

    @property
    def are_even(self) -> bool:
        """Whether there are values, and all rows with any have as many."""
        return np.count_nonzero(self._counts[1:]) == 1


@dataclasses.dataclass(frozen=True)
class Distribution:
    """Distinct finite numbers in rising order, each standing for `weights` rows."""

    values: np.ndarray
    weights: np.ndarray
    missing: float
    mean: float
    variance: float

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray) -> Self:
        """From weighted numbers in any order, of which NaN are the missing ones."""
        missing, finite = weights[np.isnan(values)].sum(), np.isfinite(values)
        values, places = np.unique(values[finite].astype(np.float64), return_inverse=True)
        weights = np.bincount(places, weights[finite])
        mean = np.average(values, weights=weights)
        return cls(values, weights, missing, mean, np.average((values - mean) ** 2, None, weights))

    @classmethod
    def pooled(cls, parts: Sequence["Distribution"]) -> Self:
        values = np.concatenate([part.values for part in parts])
        return cls.of(values, np.concatenate([part.weights for part in parts]))

    def after(self, function: Callable[[np.ndarray], npt.ArrayLike]) -> Self:
        """The distribution of `function`'s results."""
        values, weights = self.values, self.weights
        if self.missing:
            values, weights = np.append(values, math.nan), np.append(weights, self.missing)
        return self.of(np.asarray(function(values)), weights)

    def quantile(self, rank: float) -> float:
        """The least value with at least this share of the rows at or below it."""
        below = np.cumsum(self.weights)
        return float(self.values[-1 if rank == 1 else np.searchsorted(below, rank * below[-1])])

    def cuts(self, buckets: int) -> np.ndarray:
        """The places in `values` where a new bucket starts, for buckets that are equally full."""
        if len(self.values) <= buckets:
            return np.arange(1, len(self.values))
        # The size of a bucket, once each value that would overflow one has taken just one.
        heaviest = np.sort(self.weights)[::-1][:buckets]
        left = self.weights.sum() - np.cumsum(heaviest) + heaviest
        size = (left / np.arange(buckets, 0, -1)).min()
        weights = np.minimum(self.weights, size)
        middles = np.cumsum(weights) - weights / 2
        cuts = np.searchsorted(middles, size * (np.arange(1, buckets) + 1e-9))
        return np.unique(cuts.clip(1, len(self.values) - 1))


class Numbers:
    """Exact moments and extremes of the finite numbers and, if `ranked`, their distribution.

    That is exact for up to `MAX_EXACT_NUMBERS` distinct numbers, and then comes from a t-digest,
    which unlike the library's other quantile sketches draws no random numbers.
    """

    def __init__(self, ranked: bool) -> None:
        self.count = self.missing = self.infinite = 0
        self._mean = self._squares = 0.0
        self.low, self.high = math.inf, -math.inf
        self._digest: datasketches.tdigest_double | None = None
        self._exact = (np.zeros(0), np.zeros(0)) if ranked else None  # Values, and their counts.

    def add(self, values: np.ndarray) -> None:
        finite = values.astype(float, copy=False)
        if not (is_finite := np.isfinite(values)).all():
            finite = finite[is_finite]
            self.missing += int(np.isnan(values).sum())
            self.infinite += int(np.isinf(values).sum())
        if not len(finite):
            return
        self.low, self.high = min(self.low, finite.min()), max(self.high, finite.max())
        mean, share = finite.mean(), len(finite) / (self.count + len(finite))
        shift = mean - self._mean
        self._squares += np.square(finite - mean).sum() + shift**2 * self.count * share
        self._mean += shift * share
        self.count += len(finite)
        if self._digest is not None:
            self._digest.update(np.array(finite))
        elif self._exact is not None:
            self._count_exactly(finite, *self._exact)

    def _count_exactly(self, finite: np.ndarray, values: np.ndarray, counts: np.ndarray) -> None:
        new_values, new_counts = np.unique(finite, return_counts=True)
        values, counts = np.append(values, new_values), np.append(counts, new_counts)
        order = np.argsort(values, kind="stable")  # Merges the two sorted runs in linear time.
        values = values[order]
        starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        values, counts = values[starts], np.add.reduceat(counts[order], starts)
        self._exact = values, counts
        if len(values) > MAX_EXACT_NUMBERS:
            self._exact, self._digest = None, datasketches.tdigest_double(_DIGEST_SIZE)
            ends = np.cumsum(counts)
            for start in range(0, self.count, _MIN_PENDING):
                rows = np.arange(start, min(start + _MIN_PENDING, self.count))
                self._digest.update(values[np.searchsorted(ends, rows, "right")])

    def distribution(self) -> Distribution:
        """Needs at least one number. Unless `ranked`, it holds only the extremes."""
        if self._exact is not None:
            values, weights = self._exact
        elif self._digest is None:
            values, weights = np.array([self.low, self.high]), np.ones(2)
        else:
            # Closer together in the tails, where a few rows can decide a variance.
            edges = (1 - np.cos(np.linspace(0, np.pi, _DIGEST_POINTS + 1))) / 2
            inner = [self._digest.get_quantile(rank) for rank in (edges[1:] + edges[:-1]) / 2]
            values = np.clip([self.low, *inner, self.high], self.low, self.high)
            weights = np.pad(np.diff(edges) * self.count, 1)
        is_constant = self.low == self.high  # Rounding must not leave a tiny variance.
        return dataclasses.replace(
            Distribution.of(values, weights),
            missing=self.missing,
            mean=self.low if is_constant else self._mean,
            variance=0.0 if is_constant else self._squares / self.count,
        )


def percent(share: float) -> str:
    """Shows 0% and 100% only when they are exact."""
    if share in (0, 1):
        return f"{share:.0%}"
    if share < 0.001:
        return "<0.1%"
    return ">99.9%" if share > 0.999 else f"{share:.1%}"
