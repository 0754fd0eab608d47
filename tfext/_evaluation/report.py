"""What `evaluate` returns: its figures as dicts and Arrow tables, and as text and plots."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfext._core import Interval, Plot, TextTable, significant
from tfext._evaluation.estimates import Columns
from tfext._evaluation.keys import Slices
from tfext._evaluation.metrics import AT_K, METRICS, Predictions, Retrieval

_SHOWN_SLICES = 12
_SHOWN_ORDERED = 24
_POINT = "predicted", "observed", "low", "high"


@dataclasses.dataclass
class Figures:
    """The metrics of some parts of the rows: of the slices of a field, or of one part with all.

    Attributes:
        ids: The number of each part that has rows.
        rows: How many it has.
        units: How many groups all parts have.
        metrics: Each metric's "value", "low" and "high", with NaN for what is undefined. With a
            baseline, also "baseline", "difference", "difference_low" and "difference_high".
        counts: For each metric and part, how many groups it rests on.
        undefined: The reason for each metric that the task does not have.
    """

    ids: np.ndarray
    rows: np.ndarray
    units: int
    metrics: dict[str, Columns] = dataclasses.field(default_factory=dict)
    counts: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    undefined: dict[str, str] = dataclasses.field(default_factory=dict)

    def at(self, place: int) -> dict[str, dict[str, float]]:
        """The figures that one part has."""
        found = {
            name: {key: float(x[place]) for key, x in columns.items() if np.isfinite(x[place])}
            for name, columns in self.metrics.items()
        }
        return {name: figures for name, figures in found.items() if "value" in figures}


@dataclasses.dataclass
class Judgement:
    """All that was found for one task. It has no figures if no row has its label."""

    name: str
    prefix: str  # Of its metrics' names.
    kind: type[Predictions]
    k: int
    positive: str | None  # The second of two classes.
    overall: Figures | None = None
    slices: dict[str, Figures] = dataclasses.field(default_factory=dict)
    calibration: Columns = dataclasses.field(default_factory=dict)

    def title(self, metric: str) -> str:
        return f"{self.prefix}{metric}@{self.k}" if metric in AT_K else self.prefix + metric

    def figures(self) -> dict[str, dict[str, float]]:
        return self.overall.at(0) if self.overall else {}

    def undefined(self) -> dict[str, str]:
        if self.overall is None:
            return dict.fromkeys(self.kind.headline, "needs a row with this label")
        absent = [name for name in self.overall.metrics if name not in self.figures()]
        return self.overall.undefined | {name: f"needs {METRICS[name].needs}" for name in absent}


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation(TextTable):
    """The report of `evaluate`, which describes its members."""

    num_rows: int
    undefined: dict[str, str]
    slices: pa.Table
    calibration: pa.Table
    _figures: dict[str, dict[str, float]]

    @property
    def metrics(self) -> dict[str, float]:
        return self._column("value")

    @property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return self._bounds("low", "high")

    @property
    def baseline(self) -> dict[str, float]:
        return self._column("baseline")

    @property
    def difference(self) -> dict[str, float]:
        return self._column("difference")

    @property
    def difference_intervals(self) -> dict[str, tuple[float, float]]:
        return self._bounds("difference_low", "difference_high")

    def __getitem__(self, metric: str) -> float:
        if metric not in self._figures:
            reason = self.undefined.get(metric, f"is none of {list(self._figures)}")
            raise KeyError(f"The metric {metric!r} {reason}.")
        return self._figures[metric]["value"]

    def to_dict(self) -> dict[str, Any]:
        """Everything, as values that JSON can hold."""
        return {
            "num_rows": self.num_rows,
            "metrics": self.metrics,
            "intervals": self.intervals,
            "undefined": dict(self.undefined),
            "baseline": self.baseline,
            "difference": self.difference,
            "difference_intervals": self.difference_intervals,
            "slices": self.slices.to_pylist(),
            "calibration": self.calibration.to_pylist(),
            "notes": list(self.notes),
        }

    def to_arrow(self) -> pa.Table:
        """A row for each metric, with its `value`, `low` and `high`, and those of a baseline."""
        keys = ["value", "low", "high"]
        if self.baseline:
            keys += ["baseline", "difference", "difference_low", "difference_high"]
        rows = [{"metric": name, **figures} for name, figures in self._figures.items()]
        schema = pa.schema({"metric": pa.string()} | dict.fromkeys(keys, pa.float64()))
        return pa.Table.from_pylist(rows, schema)

    def _column(self, key: str) -> dict[str, float]:
        return {name: each[key] for name, each in self._figures.items() if key in each}

    def _bounds(self, low: str, high: str) -> dict[str, tuple[float, float]]:
        lows, highs = self._column(low), self._column(high)
        return {name: (lows[name], highs[name]) for name in lows if name in highs}


def report(
    judged: list[Judgement],
    slices: Mapping[str, Slices],
    num_rows: int,
    group: str | None,
    notes: Sequence[str],
) -> Evaluation:
    """Puts together what was found for each task."""
    figures, lines = {}, []
    undefined: dict[str, str] = {}
    for each in judged:
        for metric, found in each.figures().items():
            figures[each.prefix + metric] = found
            lines.append(_line(each.title(metric), metric, found))
        undefined |= {each.prefix + metric: why for metric, why in each.undefined().items()}
    sections: list[TextTable | Plot] = [_plot(each) for each in judged if each.calibration]
    for key, values in slices.items():
        sections += [_slice_table(key, values, each) for each in judged if each.figures()]
    return Evaluation(
        "Evaluation of 1 row" if num_rows == 1 else f"Evaluation of {num_rows:,} rows",
        *_headers_and_rows(lines),
        [*(note for each in judged for note in _notes(each, group)), *notes],
        sections=sections,
        num_rows=num_rows,
        undefined=undefined,
        slices=_slices(judged, slices),
        calibration=_calibration(judged),
        _figures=figures,
    )


def _notes(judged: Judgement, group: str | None) -> Iterator[str]:
    if judged.positive not in (None, "1", "True"):
        yield f"The positive class of {judged.name!r} is {judged.positive}."
    if group and judged.overall:
        counts, figures = judged.overall.counts, judged.figures()
        names = [x for x in ("group_auc", "ndcg") if x in figures and judged.kind is not Retrieval]
        have = "".join(f"; {counts[name][0]:,.0f} have {judged.prefix}{name}" for name in names)
        yield f"Intervals are over {judged.overall.units:,} groups by {group!r}{have}."
    undefined = judged.undefined()
    for reason in dict.fromkeys(undefined.values()):
        absent = [judged.title(name) for name in undefined if undefined[name] == reason]
        yield f"Absent: {', '.join(absent)}. {'Each' if absent[1:] else 'It'} {reason}."


def _line(title: str, metric: str, figures: Mapping[str, float]) -> dict[str, object]:
    line: dict[str, object] = {"Metric": title, "Value": significant(figures["value"])}
    line["95% interval"] = _interval(figures, "")
    if "baseline" in figures:
        line["Baseline"] = significant(figures["baseline"])
    return line | _comparison(metric, figures)


def _comparison(metric: str, figures: Mapping[str, float]) -> dict[str, object]:
    if "difference" not in figures:
        return {}
    return {
        "Difference": significant(figures["difference"], figures["value"], "+"),
        "Its interval": _interval(figures, "difference_"),
        "The model is": _verdict(METRICS[metric].better, figures),
    }


def _verdict(better: int, figures: Mapping[str, float]) -> str:
    if not better:
        return ""
    is_higher = figures.get("difference_low", 0) > 0
    is_lower = figures.get("difference_high", 0) < 0
    if is_higher == is_lower:
        return "unclear"
    return "better" if is_higher == (better > 0) else "worse"


def _interval(figures: Mapping[str, float], prefix: str) -> str:
    keys, sign = [f"{prefix}low", f"{prefix}high"], "+" if prefix else ""
    if not figures.keys() >= set(keys):
        return ""
    return " to ".join(significant(figures[key], figures["value"], sign) for key in keys)


def _headers_and_rows(lines: list[dict[str, object]]) -> tuple[list[str], list[list[object]]]:
    headers = [*max(lines, key=len, default={"Metric": ""})]
    return headers, [[line.get(header, "") for header in headers] for line in lines]


def _slice_table(key: str, slices: Slices, judged: Judgement) -> TextTable:
    """The main metrics of the largest slices."""
    figures = judged.slices[key]
    limit = _SHOWN_ORDERED if slices.is_ordered else _SHOWN_SLICES
    places = np.argsort(-figures.rows, kind="stable")[:limit]
    places = np.sort(places) if slices.is_ordered else places
    wanted = dict.fromkeys([*judged.kind.headline, "group_auc"])
    names = [name for name in wanted if name in judged.figures()] or [*judged.figures()]
    main = names[0]
    shown = [figures.at(place) for place in places]
    of_main = [found.get(main, {}) for found in shown]
    axis = [each[end] for each in of_main for end in ("value", "low", "high") if end in each]

    lines = []
    for place, found, own in zip(places, shown, of_main, strict=True):
        value = slices.values[figures.ids[place]].as_py()
        bounds = own.get("low", math.nan), own.get("high", math.nan)
        line: dict[str, object] = {
            "Value": "(missing)" if value is None else _short(value),
            "Rows": f"{figures.rows[place]:,}",
            judged.title(main): significant(own["value"]) if own else "",
            "95% interval": _interval(own, ""),
            "": Interval(own["value"], *bounds, min(axis), max(axis)) if own else "",
            **_comparison(main, own),
        }
        for name in names[1:]:
            line[judged.title(name)] = significant(found[name]["value"]) if name in found else ""
        lines.append(line)
    notes = [
        f"{judged.title(name)} is absent for {absent:,} of them: it needs {METRICS[name].needs}."
        for name in names
        if (absent := np.count_nonzero(~np.isfinite(figures.metrics[name]["value"])))
    ]
    if more := len(figures.ids) - len(places):
        notes.insert(0, f"The report's `slices` has {more:,} more values.")
    return TextTable(f"By {key}", *_headers_and_rows(lines), notes)


def _short(value: str) -> str:
    return value if len(value) <= 40 else f"{value[:37]}..."


def _plot(judged: Judgement) -> Plot:
    points = zip(*(judged.calibration[key].tolist() for key in _POINT), strict=True)
    return Plot(f"Calibration of {judged.name}", "predicted", "observed", list(points))


def _numbers(values: np.ndarray) -> pa.Array:
    return pa.array(values, pa.float64(), mask=~np.isfinite(values))


def _calibration(judged: list[Judgement]) -> pa.Table:
    schema = {"task": pa.string(), "rows": pa.int64()} | dict.fromkeys(_POINT, pa.float64())
    tables = [pa.schema(schema).empty_table()]
    for each in judged:
        if found := each.calibration:
            columns = {"task": [each.name] * len(found["rows"]), "rows": found["rows"]}
            tables.append(pa.table(columns | {key: _numbers(found[key]) for key in _POINT}))
    return pa.concat_tables(tables)


def _slices(judged: list[Judgement], slices: Mapping[str, Slices]) -> pa.Table:
    """A row for each value of each field."""
    tables = []
    for key, each in slices.items():
        size = len(each.values)
        rows = np.bincount(each.codes, minlength=size)
        columns = {"field": pa.repeat(key, size), "value": each.values, "rows": rows}
        for task in judged:
            if (figures := task.slices.get(key)) is None:
                continue
            columns[f"{task.prefix}rows"] = np.bincount(figures.ids, figures.rows, size).astype(int)
            for name, found in figures.metrics.items():
                for suffix, values in found.items():
                    filled = np.full(size, np.nan)
                    filled[figures.ids] = values
                    title = task.prefix + name + ("" if suffix == "value" else f"_{suffix}")
                    columns[title] = _numbers(filled)
        tables.append(pa.table(columns).filter(rows > 0))
    empty = pa.schema({"field": pa.string(), "value": pa.string(), "rows": pa.int64()})
    return pa.concat_tables(tables) if tables else empty.empty_table()
