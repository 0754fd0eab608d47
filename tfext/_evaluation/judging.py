"""`tfext.evaluate`: one pass for the scores, and then the metrics of all rows and of each slice."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfext._columns import FeatureColumn
from tfext._core import progress_bar, show, whole_number, words
from tfext._evaluation.candidate import Candidate, JudgedRows
from tfext._evaluation.curves import TENTHS
from tfext._evaluation.estimates import (
    Partition,
    independent,
    plain_interval,
    share_interval,
)
from tfext._evaluation.keys import Slices, groups_of, slices_of
from tfext._evaluation.labels import JudgedLabel, Label
from tfext._evaluation.metrics import METRICS, Graded, Predictions, Regression
from tfext._evaluation.report import Evaluation, Figures, Judgement, report
from tfext._reading import Format, TargetSource
from tfext._training import ModelOrPath

_CALIBRATION_POOLS = 4096  # Groups that are joined into so many give nearly the same intervals.


def evaluate(
    model: ModelOrPath,
    source: object,
    *,
    label: Label,
    weight: TargetSource | None = None,
    group: str | None = None,
    slices: Sequence[str] = (),
    k: int = 10,
    baseline: ModelOrPath | None = None,
    columns: Iterable[FeatureColumn] = (),
    format: Format | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Evaluation:
    """Scores `source`, and reports the metrics of the model's task, each with a 95% interval.

    Print the result, or end a notebook cell with it to see plots too. Memory holds the scores,
    labels, weights, groups and slice fields of all rows, and never their features.

    >>> model = tfext.models.linear([fc.numeric_column("km")])
    >>> trips = pa.table({"km": [2.5, 9.0, 4.0, 1.0], "late": [0, 1, 0, 0]})
    >>> report = tfext.evaluate(model, trips, label="late")
    >>> report.metrics["auc"], report.metrics["accuracy"]
    (0.5, 0.75)

    Args:
        model: As for `tfext.predict`. The head of a ready model tells its task. For a model of
            your own, its compiled loss and its last activation must tell it.
        source: As for `tfext.data.read`.
        label: A field's name or a column; for several outputs, a dict of those by output. Rows
            without a label are left out. For an index, it is the field with each row's item.
        weight: A field or a column. Rows of weight 0 are left out. Beyond that, weights do not
            enter a group's `ndcg` and `recall`.
        group: A field, such as the user, whose rows belong together, in any order. It adds the
            metrics of each group's ranking, and the intervals then take whole groups as their
            unit. A row without a value is a group of its own.
        slices: Fields to report on by value. A row counts for each value of a list, and a field
            of more than 20 numbers, not all whole, is cut into tenths.
        k: How many of the first rows of a group, or of the first items of an index, count.
        baseline: Another model for the same task, or the path of one. It scores the same rows,
            so that the difference has an interval of its own.
        columns: As for `tfext.predict`.
        format: As for `read`.
        progress: Whether to show a progress bar; by default in terminals and notebooks.
        **options: Those of `read` that choose rows, such as `where` and `split`.

    Returns:
        A report. With several labels, each metric's name starts with its task's: `click_auc`.

        - `metrics`: A dict of the values, and `intervals` one of pairs `(low, high)`.
        - `undefined`: The reason for each metric that is absent from those.
        - `baseline`, `difference` and `difference_intervals`: The baseline's metrics, and the
          model's minus those.
        - `slices`: An Arrow table with `field`, `value` as text, `rows`, and for each metric
          columns such as `auc`, `auc_low`, `auc_high`, `auc_baseline`, `auc_difference`,
          `auc_difference_low` and `auc_difference_high`. What is undefined is null.
        - `calibration`: An Arrow table with the mean `predicted` and `observed` of each tenth.
        - `num_rows`, `notes`, `to_dict()` and `to_arrow()`.

    Raises:
        ValueError: The meaning of an output is unclear, a label or a weight does not fit the
            task, a row cannot be read, or no row has a label.
    """
    k, slices = whole_number("k", k), [slices] if isinstance(slices, str) else slices
    words("slices", slices)
    if not isinstance(group, str | None):
        raise ValueError(f"`group` is the name of one field. Received: group={group!r:.100}")
    data = JudgedRows.of("evaluate", source, weight, columns, format, options)
    candidates = [Candidate.of(model, data, label, keep=[*slices, *filter(None, [group])])]
    if baseline is not None:
        candidates.append(candidates[0].rival(baseline))
    passes = [_score(each, progress) for each in candidates]
    rows = passes[0]
    if not all(map(rows.has_labels_of, passes[1:])):
        raise ValueError(
            "The model and the baseline were given different rows. Keep the source as it is "
            "meanwhile, and choose rows with `where` in place of `skip_bad_rows`."
        )
    notes = [note for each in candidates for note in each.notes()]
    if (counted := len(rows.weights)) < rows.total:
        notes.append(f"Rows without a label or of weight 0, left out: {rows.total - counted:,}.")
    groups, alone = groups_of(group, rows.kept[group]) if group else (independent(counted), 0)
    if alone:
        notes.append(f"Rows without a {group!r}, which are each a group of their own: {alone:,}.")
    with np.errstate(all="ignore"):  # What is undefined comes out as NaN.
        notation = candidates[0].scoring.reader.scan.first.notation
        sliced = {key: slices_of(key, rows.kept[key], notation(key)) for key in slices}
        rows.kept.clear()
        judged = [
            question.judge(groups, sliced, bool(group))
            for question in _questions(candidates, passes, bool(group), k)
        ]
    return report(judged, sliced, counted, group, notes)


class _Collected(NamedTuple):
    """All that is kept of the rows that count, out of `total`. Lists go by task."""

    total: int
    weights: np.ndarray
    labels: list[np.ndarray]
    scores: list[np.ndarray]
    kept: dict[str, pa.ChunkedArray]

    def has_labels_of(self, other: "_Collected") -> bool:
        pairs = zip(self.labels, other.labels, strict=True)
        return all(np.array_equal(ours, theirs, equal_nan=True) for ours, theirs in pairs)


def _score(candidate: Candidate, progress: bool | None) -> _Collected:
    count, arrays, kept = 0, [], []
    with progress_bar("evaluate", progress) as bar:
        for rows, outputs, cells in candidate.scoring:
            count += len(rows)
            bar.update(len(rows))
            labels = candidate.labels(rows)
            weights = candidate.weights(rows, labels)
            if not (counts := weights > 0).all():
                rows, weights = rows.filter(counts), weights[counts]
                labels = [values[counts] for values in labels]
                outputs = {name: values[counts] for name, values in outputs.items()}
                cells = {key: values.filter(counts) for key, values in cells.items()}
            if len(rows):
                arrays.append([weights, *labels, *candidate.scores(rows, outputs)])
                kept.append(cells)
    if not arrays:
        raise ValueError(
            f"There is nothing to evaluate: of {count:,} rows, none has a label and a weight."
        )
    weights, *joined = map(np.concatenate, zip(*arrays, strict=True))
    fields = {key: pa.chunked_array([each[key] for each in kept]) for key in kept[0]}
    return _Collected(count, weights, joined[: len(labels)], joined[len(labels) :], fields)


@dataclasses.dataclass(frozen=True)
class _Question:
    """One number of a label, with the model's scores for it and then the baseline's."""

    name: str
    task: JudgedLabel
    labels: np.ndarray
    weights: np.ndarray
    scores: list[tuple[type[Predictions], np.ndarray]]
    k: int

    def judge(self, groups: np.ndarray, slices: dict[str, Slices], by_group: bool) -> Judgement:
        has_label, (kind, _) = ~np.isnan(self.labels), self.scores[0]
        positive = show(self.task.classes[1]) if self.task.output.num_classes == 2 else None
        found = Judgement(self.name, kind, self.k, positive)
        if not has_label.any():
            return found
        rows = np.flatnonzero(has_label).astype(np.uint32)
        partition = Partition(rows, np.zeros(len(rows), np.uint8), groups[rows])
        found.overall, predictions = self._figures(partition, by_group)
        found.calibration = _calibration(predictions)
        del partition, predictions
        for key, each in slices.items():
            counts = has_label[each.rows]
            rows = each.rows[counts]
            partition = Partition(rows, each.codes[counts], groups[rows])
            found.slices[key] = self._figures(partition, by_group)[0]
        return found

    def _figures(self, partition: Partition, by_group: bool) -> tuple[Figures, Predictions]:
        models = [kind(partition, self.labels, self.weights, x, self.k) for kind, x in self.scores]
        figures = Figures(partition.part_ids, partition.part_rows.sizes, len(partition.units))
        for (name, ours), *others in zip(*(each.metrics(by_group) for each in models), strict=True):
            if isinstance(ours, str):
                figures.undefined[name] = ours
                continue
            low, high = METRICS[name].interval(ours)
            columns = figures.metrics[name] = {"value": ours.values, "low": low, "high": high}
            figures.counts[name] = ours.counts
            for _, theirs in others:
                difference = ours - theirs
                low, high = METRICS[name].difference_interval(difference)
                columns |= {"baseline": theirs.values, "difference": difference.values}
                columns |= {"difference_low": low, "difference_high": high}
        return figures, models[0]


def _questions(
    candidates: list[Candidate], passes: list[_Collected], by_group: bool, k: int
) -> Iterator[_Question]:
    for number, task in enumerate(candidates[0].tasks):
        outputs = [each.outputs[number] for each in candidates]
        depth = min([k, *(each.width for each in outputs if each.kind == "retrieval")])
        for place, labels in enumerate(passes[0].labels[number].T):
            kinds = [each.predictions for each in outputs]
            if task.has_grades(labels, may_have=by_group):
                kinds = [Graded] * len(kinds)
            scores = [each.scores[number][:, place] for each in passes]
            name = task.name if task.output.num_labels == 1 else f"{task.name}_{place}"
            pairs = list(zip(kinds, scores, strict=True))
            yield _Question(name, task, labels, passes[0].weights, pairs, depth)


def _calibration(predictions: Predictions) -> dict[str, np.ndarray]:
    """For each tenth of the rows, the mean prediction and the mean of what was observed."""
    if (found := predictions.calibration()) is None:
        return {}
    units, weights = predictions.partition.units, predictions.weights
    cells = (units.numbers() % _CALIBRATION_POOLS).astype(np.intp) * TENTHS + found.tenths
    totals = np.bincount(cells, weights)
    filled = np.flatnonzero(totals)
    partition = Partition(filled, filled % TENTHS, filled // TENTHS)
    predicted, observed = (
        partition.ratio(np.bincount(cells, weights * x)[partition.rows], totals[partition.rows])
        for x in (found.predicted, found.observed)
    )
    interval = plain_interval if isinstance(predictions, Regression) else share_interval
    (low, high), rows = interval(observed), np.bincount(found.tenths)[partition.part_ids]
    means = {"predicted": predicted.values, "observed": observed.values}
    return {"rows": rows, **means, "low": low, "high": high}
