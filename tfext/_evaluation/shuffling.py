"""`tfext.importance`: how much the loss grows when a field is shuffled."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfext._columns import FeatureColumn
from tfext._core import (
    Field,
    Interval,
    TextTable,
    progress_bar,
    significant,
    suggest,
    whole_number,
    words,
)
from tfext._evaluation.candidate import Candidate, JudgedRows, Label
from tfext._evaluation.estimates import Partition, generator, plain_interval
from tfext._reading import Format, TargetSource, concatenate, is_list, lengths_of
from tfext._training import ModelOrPath

_MAX_BYTES = 1 << 28
_SCORED_ROWS = 50_000  # A field is shuffled again until about so many rows have been scored.
_MAX_SHUFFLES = 4


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True, eq=False)
class Importance(TextTable, Mapping[str, float]):
    """The report of `importance`, which describes its members."""

    num_rows: int
    loss: float
    intervals: dict[str, tuple[float, float]]
    _growth: dict[str, float]

    def __getitem__(self, key: str) -> float:
        if key not in self._growth:
            raise KeyError(f"The model reads no field {key!r}. {suggest(key, self, 'fields')}")
        return self._growth[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._growth)

    def __len__(self) -> int:
        return len(self._growth)

    def to_dict(self) -> dict[str, float]:
        """The growth for each field."""
        return dict(self._growth)

    def to_arrow(self) -> pa.Table:
        """A row for each field, with its `growth`, `low` and `high`."""
        bounds = [self.intervals.get(key, (None, None)) for key in self]
        low, high = (pa.array(each, pa.float64()) for each in zip(*bounds, strict=True))
        return pa.table({"field": [*self], "growth": [*self.values()], "low": low, "high": high})


def importance(
    model: ModelOrPath,
    source: object,
    *,
    label: Label,
    weight: TargetSource | None = None,
    together: Iterable[Sequence[str]] = (),
    max_rows: int = 100_000,
    seed: int = 0,
    columns: Iterable[FeatureColumn] = (),
    format: Format | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Importance:
    """Reports how much the loss grows when each row gets a field's value from another row.

    A field is shuffled as it is stored, so every cross and derived feature of it changes too. The
    loss is the log loss or the squared error, summed over the labels; for an index it is the
    share of rows whose item it misses. Fields that say the same can stand in for each other, and
    so seem to matter less.

    >>> model = tfext.models.linear([fc.numeric_column("km")])
    >>> trips = pa.table({"km": [2.5, 9.0, 4.0, 1.0], "late": [0, 1, 0, 0]})
    >>> dict(tfext.importance(model, trips, label="late"))
    {'km': 0.0}

    Args:
        model: As for `tfext.evaluate`.
        source: As for `tfext.data.read`, in any order. Give rows that the model did not train on.
        label: As for `evaluate`.
        weight: As for `evaluate`.
        together: Lists of fields to shuffle as one, such as `[["lat", "lon"]]`. Ids and their
            weights always are, and so are sequences whose lengths agree from row to row.
        max_rows: Of more rows, so many are drawn at random from the whole source; and fewer where
            they would take over 256 MB. Memory holds at most about four times that sample.
        seed: Decides the sample and the shuffles.
        columns: As for `tfext.predict`.
        format: As for `read`.
        progress: Whether to show a progress bar; by default in terminals and notebooks.
        **options: Those of `read` that choose rows, such as `where` and `split`.

    Returns:
        A report that maps each field to the growth of the loss, the largest first, and shows them
        as bars. Fields that are shuffled as one have the same. It also has `intervals`, a dict of
        95% intervals, the unshuffled `loss`, `num_rows`, `to_dict()` and `to_arrow()`.

    Raises:
        ValueError: As for `evaluate`, or fewer than two rows have a label.
    """
    max_rows = whole_number("max_rows", max_rows, minimum=2)
    random = generator(whole_number("seed", seed, minimum=0))
    data = JudgedRows.of("importance", source, label, weight, columns, format, options)
    candidate = Candidate(model, data)
    features = candidate.scoring.features
    joined = _checked(together, features)
    growths = []
    with progress_bar("importance", progress) as bar, np.errstate(all="ignore"):
        rows, count = _draw(candidate, max_rows, random)
        shuffler = _Shuffler(candidate, rows)
        for keys in _field_sets(features, rows, joined):
            growths.append(shuffler.growth(keys))
            bar.update(len(rows))
    growths.sort(key=lambda growth: -growth.value)
    notes = list(candidate.notes())
    if count > len(rows):
        notes.append(f"The rows are drawn at random from {count:,}.")
    name = " plus ".join(dict.fromkeys(task.output.predictions.loss for task in candidate.tasks))
    return _report(growths, name, shuffler.loss, len(rows), notes)


class _Growth(NamedTuple):
    """The growth of the mean loss when some fields are shuffled. Its bounds may be NaN."""

    keys: tuple[str, ...]
    value: float
    low: float
    high: float


def _checked(together: Iterable[Sequence[str]], features: Mapping[str, Field]) -> list[set[str]]:
    sets = []
    for keys in together:
        words("together[...]", keys)
        for key in keys:
            if key not in features:
                hint = suggest(key, features, "fields")
                raise ValueError(f"`together` names {key!r}, which the model does not read. {hint}")
        sets.append(set(keys))
    return sets


def _draw(
    candidate: Candidate, limit: int, random: np.random.Generator
) -> tuple[pa.RecordBatch, int]:
    """A sample of the rows that count, in random order, and the number of all those.

    Each row draws a lot, and the lowest stay.
    """
    held: list[pa.RecordBatch] = []
    lots = np.zeros(0)
    highest, count = 1.0, 0
    for rows in candidate.scoring.rows():
        _, weights = candidate.labels_and_weights(rows)
        count += int(np.count_nonzero(weights))
        drawn = np.where(weights > 0, random.random(len(rows)), 1)
        held.append(rows.filter(drawn < highest))
        lots = np.append(lots, drawn[drawn < highest])
        if len(lots) > 1.5 * limit or sum(each.nbytes for each in held) > 1.5 * _MAX_BYTES:
            sample, lots = _lowest(concatenate(held), lots, limit)
            held, highest = [sample], lots[-1]
    if count < 2:
        raise ValueError(f"Shuffling needs two rows with a label, but the source has {count}.")
    return _lowest(concatenate(held), lots, limit)[0], count


def _lowest(
    rows: pa.RecordBatch, lots: np.ndarray, limit: int
) -> tuple[pa.RecordBatch, np.ndarray]:
    room = min(limit, max(2, len(rows) * _MAX_BYTES // max(rows.nbytes, 1)))
    order = np.argsort(lots)[:room]
    return rows.take(order), lots[order]


def _field_sets(
    features: Mapping[str, Field], rows: pa.RecordBatch, together: list[set[str]]
) -> list[tuple[str, ...]]:
    """The fields, with those that only make sense side by side in one set."""
    by_lengths: dict[bytes, set[str]] = {}
    for key, field in features.items():
        if field.sequence and is_list(rows[key].type):
            lengths = lengths_of(rows[key]) // field.step_size
            if lengths.min() < lengths.max():
                by_lengths.setdefault(lengths.astype(np.int64).tobytes(), set()).add(key)
    sets = {key: {key} for key in features}
    weighed = [{key, *field.weighs} for key, field in features.items()]
    for keys in [*together, *weighed, *by_lengths.values()]:
        joined = set().union(*(sets[key] for key in keys))
        sets |= dict.fromkeys(joined, joined)
    return list(dict.fromkeys(tuple(sorted(keys)) for keys in sets.values()))


class _Shuffler:
    """Passes values around within small circles of rows, which are in random order.

    So each row gets the value of a random other one, and the circles are independent, which the
    rows of one large shuffle would not be.
    """

    def __init__(self, candidate: Candidate, rows: pa.RecordBatch) -> None:
        self._candidate, self._rows = candidate, rows
        self._labels, weights = candidate.labels_and_weights(rows)
        self._weights = weights.astype(np.float64)
        for task, labels in zip(candidate.tasks, self._labels, strict=True):
            task.label.has_grades(labels, may_have=False)
        count = len(rows)
        self._shuffles = int(np.clip(min(_SCORED_ROWS // count, count // 20), 1, _MAX_SHUFFLES))
        numbers = np.arange(count)
        circles = numbers * (count // (self._shuffles + 1)) // count
        self._partition = Partition(numbers, np.zeros(count, np.uint8), circles)
        self._losses = self._losses_of(rows)
        self.loss = float(np.average(self._losses, weights=self._weights))

    def growth(self, keys: tuple[str, ...]) -> _Growth:
        """The growth of the mean loss when these fields come from other rows."""
        circles, growth = self._partition.units, np.zeros(len(self._rows))
        first, sizes = circles.spread(circles.starts), circles.spread(circles.sizes)
        for shift in range(1, self._shuffles + 1):
            donors = first + (np.arange(len(first)) - first + shift) % sizes
            columns = dict(zip(self._rows.schema.names, self._rows.columns, strict=True))
            columns |= {key: columns[key].take(donors) for key in keys}
            growth += (self._losses_of(pa.record_batch(columns)) - self._losses) / self._shuffles
        weights = self._weights
        mean = self._partition.ratio(circles.sum(weights * growth), circles.sum(weights))
        [low], [high] = plain_interval(mean)
        return _Growth(keys, float(mean.values[0]), float(low), float(high))

    def _losses_of(self, rows: pa.RecordBatch) -> np.ndarray:
        """Each row's share of the sum of the labels' mean losses, before its weight."""
        candidate, total = self._candidate, np.zeros(len(rows))
        scores = candidate.scores(rows, candidate.scoring.score(rows))
        for task, labels, own in zip(candidate.tasks, self._labels, scores, strict=True):
            has = ~np.isnan(labels)
            kind = task.output.predictions
            losses = kind.losses(labels[has].astype(float), own[has].astype(float))
            total[has] += losses * self._weights.sum() / self._weights[has].sum()
        return total


def _report(
    growths: list[_Growth], name: str, loss: float, rows: int, notes: list[str]
) -> Importance:
    ends = np.array([(each.value, each.low, each.high) for each in growths])
    axis = [0, *ends[np.isfinite(ends)].tolist()]
    lines = []
    intervals: dict[str, tuple[float, float]] = {}
    for keys, value, low, high in growths:
        texts = [significant(x, loss, "+") for x in (value, low, high) if np.isfinite(x)]
        bar = Interval(value, low, high, min(axis), max(axis), is_bar=True)
        lines.append([", ".join(keys), texts[0], " to ".join(texts[1:]), bar])
        if np.isfinite(low):
            intervals |= dict.fromkeys(keys, (low, high))
    return Importance(
        f"Growth of the {name}, from {significant(loss)}, with a field of {rows:,} rows shuffled",
        ["Field", "Growth", "95% interval", ""],
        lines,
        notes,
        num_rows=rows,
        loss=loss,
        intervals=intervals,
        _growth={key: each.value for each in growths for key in each.keys},
    )
