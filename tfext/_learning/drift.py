"""How far each field has moved since an earlier profile, on one scale for all kinds of field.

The distance is the total variation: the share of the values that would have to change for the two
distributions to agree. Counted plainly, it would be near 1 for any two samples of a field with many
rare values. So each value is judged by the other rows alone, as in leave-one-out validation, which
makes the distance of two samples of one distribution 0 on average.
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tfext._core import Interval, TextTable, atomic_write, exists, file_system, significant
from tfext._learning.statistics import Distribution, percent

HASHES = 2**53  # So many that none collide, and so few that float64 holds each.
_BINS = 40
_STANDARD_ERRORS = 4  # A distance within so many of 0 is taken for noise.
_MANY_UNKNOWN = 0.05
_SCHEMA = pa.schema(
    dict.fromkeys(["field", "view", "kind"], pa.string())
    | dict.fromkeys(["values", "counts"], pa.list_(pa.float64()))
    | dict.fromkeys(["rows", "missing", "limit"], pa.float64())
)


class Tally(NamedTuple):
    """The distribution of a field, or of what is derived from it.

    Attributes:
        field: The raw field's key.
        view: That again, or the derived feature's name.
        kind: "numbers", "categories", or "lengths" of lists.
        values: In rising order. Those of categories are their hashes.
        counts: How often each occurs. A category counts once in a row.
        rows: How many rows there are.
        missing: The share of those without a value.
        limit: Of very many categories, only those with a hash below this are there.
    """

    field: str
    view: str
    kind: str
    values: np.ndarray
    counts: np.ndarray
    rows: float
    missing: float
    limit: float = np.inf

    @property
    def subject(self) -> tuple[str, str, str]:
        """What it counts. Tallies of one subject can be compared."""
        return self.field, self.view, self.kind


@dataclasses.dataclass(frozen=True)
class Shift:
    """What has changed in one tally.

    Attributes:
        unknown: For categories, the share of the values that the baseline lacks.
        chance: How many would be unknown if nothing had changed: the baseline's share of values
            that occur once (Good and Turing).
    """

    today: Tally
    before: Tally
    distance: float
    unknown: float | None = None
    chance: float = 0


class Drift(NamedTuple):
    """Each field's distance, the largest first; its share of unknown values; and both as text."""

    distances: dict[str, float]
    unknown: dict[str, float]
    table: TextTable


def as_table(tallies: Iterable[Tally]) -> pa.Table:
    """The form in which a profile keeps its tallies, each once, and writes them."""
    distinct = {tally.subject: tally._asdict() for tally in tallies}
    return pa.Table.from_pylist(list(distinct.values()), _SCHEMA)


def save(tallies: pa.Table, path: str | os.PathLike[str]) -> None:
    """Writes a Parquet file, which replaces no file but an earlier such one."""
    if exists(os.fsdecode(path)):
        load(path, "is in the way. Name a new file, or that of an earlier profile.")
    with atomic_write(path) as draft:
        pyarrow.parquet.write_table(tallies, draft)


def load(path: str | os.PathLike[str], otherwise: str) -> pa.Table:
    """What `save` wrote. The error for any other file ends in `otherwise`."""
    path = os.fsdecode(path)
    with contextlib.suppress(pa.ArrowInvalid), file_system(path).open(path) as opened:
        file = pyarrow.parquet.ParquetFile(opened)
        if file.schema_arrow.names == _SCHEMA.names:
            return file.read()
    raise ValueError(f"{path} is no saved profile, and {otherwise}")


def compare(today: pa.Table, baseline: pa.Table) -> Drift:
    """A field's distance is the largest of its tallies'."""
    earlier = {tally.subject: tally for tally in _tallies(baseline)}
    shifts: dict[str, list[Shift]] = {}
    for tally in _tallies(today):
        if tally.subject in earlier:
            shifts.setdefault(tally.field, []).append(_shift(tally, earlier[tally.subject]))
    for each in shifts.values():
        each.sort(key=lambda shift: -shift.distance)

    distances, unknown, lines, notes = {}, {}, [], []
    for key in sorted(shifts, key=lambda key: -shifts[key][0].distance):
        largest = shifts[key][0]
        distances[key] = largest.distance
        newest = max(shifts[key], key=lambda shift: -1 if shift.unknown is None else shift.unknown)
        if newest.unknown is not None:
            unknown[key] = newest.unknown
            if newest.distance and newest.unknown > newest.chance + _MANY_UNKNOWN:
                notes.append(_unknown_note(newest, newest.unknown))
        bar = Interval(largest.distance, np.nan, np.nan, 0, 1, is_bar=True)
        share = percent(unknown[key]) if key in unknown else ""
        lines.append([key, f"{largest.distance:.3f}", bar, share, "; ".join(_changes(largest))])
    if lacking := sorted(set(today["field"].to_pylist()) - shifts.keys()):
        notes.append(f"Not compared, as the baseline did not read them so: {', '.join(lacking)}.")
    title = f"Drift from a baseline of {baseline['rows'][0].as_py():,.0f} rows"
    table = TextTable(title, ["Field", "Drift", "", "Unknown", "Change"], lines, notes)
    return Drift(distances, unknown, table)


def _tallies(table: pa.Table) -> Iterator[Tally]:
    for cells in zip(*table.columns, strict=True):
        yield Tally(*(x.values.to_numpy() if x.type.num_fields else x.as_py() for x in cells))


def _shift(today: Tally, before: Tally) -> Shift:
    values = np.union1d(today.values, before.values)
    if today.kind == "lengths" and len(values) < 2:  # Single values.
        return Shift(today, before, 0.0)
    if today.kind == "categories":
        limit = min(today.limit, before.limit)
        ours, theirs = (_counts_from(values[values < limit], x, limit) for x in (today, before))
        unknown = float(ours[theirs == 0].sum() / ours.sum()) if ours.any() else None
        chance = np.count_nonzero(theirs == 1) / theirs.sum() if theirs.any() else 0
        return Shift(today, before, _distance(today, before, ours, theirs), unknown, chance)
    if len(values):
        shares = np.add(*(_counts_from(values, x) / (x.counts.sum() or 1) for x in (today, before)))
        # Few bins for few rows. An even number has an edge between two sides that do not meet.
        bins = 2 * int(np.clip(min(today.rows, before.rows) ** 0.5 / 3, 1, _BINS / 2))
        values = values[np.append(0, Distribution(values, shares, 0, 0, 0).cuts(bins))]
    ours, theirs = (_counts_from(values, each) for each in (today, before))
    return Shift(today, before, _distance(today, before, ours, theirs))


def _counts_from(edges: np.ndarray, tally: Tally, end: float = np.inf) -> np.ndarray:
    """The count of the values from each edge up to the next."""
    places = np.searchsorted(tally.values, np.append(edges, end))
    return np.diff(np.append(0, np.cumsum(tally.counts))[places])


def _distance(today: Tally, before: Tally, ours: np.ndarray, theirs: np.ndarray) -> float:
    """The share of the values that one side has too many of, as far as the counts can show it."""
    a, b = _with_missing(today, ours), _with_missing(before, theirs)
    # The values of one row are not independent, so the noise goes by the rows.
    a_rows, b_rows = min(today.rows, a.sum()), min(before.rows, b.sum())
    return max(_excess(a, b, a_rows, b_rows), _excess(b, a, b_rows, a_rows))


def _with_missing(tally: Tally, counts: np.ndarray) -> np.ndarray:
    """No value is one more value, with the share that it has of the rows."""
    if not counts.any():
        return np.append(counts, tally.rows)
    return np.append(counts, counts.sum() * tally.missing / (1 - tally.missing))


def _excess(a: np.ndarray, b: np.ndarray, a_rows: float, b_rows: float) -> float:
    """The share that `a` has of the values that seem commoner there, less the share of `b`."""
    m, n = a.sum(), b.sum()

    def is_commoner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """From 0 to 1, as the first count's lead grows to one standard error."""
        a, b = np.maximum(a, 0), np.maximum(b, 0)
        return np.clip((a / m - b / n) / np.sqrt(np.maximum(a + b, 1) / (m * n)), 0, 1)

    ours, theirs = is_commoner(a - 1, b), is_commoner(a, b - 1)
    shares = a @ ours / m, b @ theirs / n
    variance = max(share * (1 - share) for share in shares) * (1 / a_rows + 1 / b_rows)
    excess = float(shares[0] - shares[1])
    return excess if excess > _STANDARD_ERRORS * abs(variance) ** 0.5 else 0.0


def _changes(shift: Shift) -> Iterator[str]:
    """What can be said in words of a field that has drifted."""
    today, before, distance = shift.today, shift.before, shift.distance
    if not distance:
        return
    if today.view != today.field:
        yield f"in {today.view}"
    if abs(today.missing - before.missing) > distance / 10:
        yield f"missing {percent(before.missing)} → {percent(today.missing)}"
    if today.kind != "categories" and len(today.values) and len(before.values):
        old, new = (significant(np.average(x.values, weights=x.counts)) for x in (before, today))
        subject = "mean length" if today.kind == "lengths" else "mean"
        yield f"{subject} {old} → {new}"


def _unknown_note(shift: Shift, unknown: float) -> str:
    tally = shift.today
    is_single = tally.view == tally.field and tally.counts.sum() <= tally.rows
    subject = "the rows have a value" if is_single and not tally.missing else "its values are ones"
    return (
        f"{tally.field}: {percent(unknown)} of {subject} that the baseline lacks. Chance alone "
        f"would give {percent(shift.chance)}."
    )
