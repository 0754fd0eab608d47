"""What `profile` finds for one column."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Findings:
    """The figures of one column. Those that do not apply to it are None or empty.

    Attributes:
        name: The column's name.
        kind: What sort of column it is, with its size.
        missing_rate: The share of rows without a value, before any default is filled in. For a
            numeric column of fixed shape, the share of its numbers.
        minimum: The least finite number or integer id, before any normalizer.
        maximum: The greatest.
        distinct: How many different values or combinations occur.
        approximate: Whether `distinct` and `collision_rate` are estimates.
        oov_rate: The share of values outside the vocabulary or the identity column's range.
        unknown: The ten commonest of those, each with its count.
        collision_rate: The share of distinct values that have another in their bucket.
        suggested_buckets: A bucket count at which at most a tenth would be expected to.
        histogram: Counts, for equal steps from `minimum` to `maximum`, for each bucket, or for the
            commonest categories.
        notes: What deserves attention.
    """

    name: str
    kind: str
    missing_rate: float
    minimum: float | None = None
    maximum: float | None = None
    distinct: int | None = None
    approximate: bool = False
    oov_rate: float | None = None
    unknown: tuple[tuple[str | int, int], ...] = ()
    collision_rate: float | None = None
    suggested_buckets: int | None = None
    histogram: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()


def percent(share: float) -> str:
    """Shows 0% and 100% only when they are exact."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"
