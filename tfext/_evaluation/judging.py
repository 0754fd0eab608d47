"""`tfext.evaluate`: one pass for the scores, and then the metrics of all rows and of each slice."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfext._columns import FeatureColumn
from tfext._core import progress_bar, show, whole_number, words
from tfext._evaluation.candidate import Candidate, JudgedRows, JudgedTask, Label
from tfext._evaluation.estimates import Partition, independent, plain_interval, share_interval
from tfext._evaluation.keys import Slices, groups_of, slices_of
from tfext._evaluation.metrics import METRICS, Graded, Predictions, Regression
from tfext._evaluation.report import Evaluation, Figures, Judgement, report
from tfext._reading import Format, TargetSource
from tfext._training import ModelOrPath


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
    k = whole_number("k", k)
    slices = [slices] if isinstance(slices, str) else slices
    words("slices", slices)
    if not isinstance(group, str | None):
        raise ValueError(f"`group` is the name of one field. Received: group={group!r:.100}")
    data = JudgedRows.of("evaluate", source, label, weight, columns, format, options)
    candidate = Candidate(model, data, keep=[*slices, group] if group else slices)
    rivals = [] if baseline is None else [Candidate(baseline, data, baseline_of=candidate)]
    rows = _score(candidate, progress)
    rival_rows = [_score(each, progress) for each in rivals]
    if not all(map(rows.has_labels_of, rival_rows)):
        raise ValueError(
            "The model and the baseline were given different rows. Keep the source as it is "
            "meanwhile, and choose rows with `where` in place of `skip_bad_rows`."
        )

    notes = [note for each in [candidate, *rivals] for note in each.notes()]
    counted = len(rows.weights)
    if counted < rows.total:
        notes.append(f"Rows without a label or of weight 0, left out: {rows.total - counted:,}.")
    if group:
        groups, alone = groups_of(group, rows.kept[group], candidate.notation(group))
    else:
        groups, alone = independent(counted), 0
    if alone:
        notes.append(f"Rows without a {group!r}, which are each a group of their own: {alone:,}.")
    with np.errstate(all="ignore"):  # What is undefined comes out as NaN.
        sliced = {key: slices_of(key, rows.kept[key], candidate.notation(key)) for key in slices}
        rows.kept.clear()
        judge = _Judge(rows.weights, groups, bool(group), sliced, k, len(rows.tasks) > 1)
        by_task = zip(rows.tasks, *(each.tasks for each in rival_rows), strict=True)
        judged = list(map(judge.judgement, by_task))
    return report(judged, sliced, counted, group, notes)


class _ScoredTask(NamedTuple):
    task: JudgedTask
    labels: np.ndarray
    scores: np.ndarray


class _Collected(NamedTuple):
    """All that is kept of the rows that count, out of `total`."""

    total: int
    weights: np.ndarray
    tasks: list[_ScoredTask]
    kept: dict[str, pa.ChunkedArray]

    def has_labels_of(self, other: "_Collected") -> bool:
        pairs = zip(self.tasks, other.tasks, strict=True)
        return all(np.array_equal(a.labels, b.labels, equal_nan=True) for a, b in pairs)


def _score(candidate: Candidate, progress: bool | None) -> _Collected:
    total = 0
    weights, labels, scores, kept = [], [], [], []  # Each gets an entry for a window of rows.
    with progress_bar("evaluate", progress) as bar:
        for rows, outputs, cells in candidate.scoring:
            total += len(rows)
            bar.update(len(rows))
            own_labels, own_weights = candidate.labels_and_weights(rows)
            counts = own_weights > 0
            if not counts.any():
                continue
            if not counts.all():
                rows, own_weights = rows.filter(counts), own_weights[counts]
                own_labels = [values[counts] for values in own_labels]
                outputs = {name: values[counts] for name, values in outputs.items()}
                cells = {key: values.filter(counts) for key, values in cells.items()}
            weights.append(own_weights)
            labels.append(own_labels)
            scores.append(candidate.scores(rows, outputs))
            kept.append(cells)
    if not weights:
        raise ValueError(
            f"There is nothing to evaluate: of {total:,} rows, none has a label and a weight."
        )

    def joined(windows: list[list[np.ndarray]]) -> list[np.ndarray]:
        return [np.concatenate(of_task) for of_task in zip(*windows, strict=True)]

    tasks = list(map(_ScoredTask, candidate.tasks, joined(labels), joined(scores)))
    fields = {key: pa.chunked_array([each[key] for each in kept]) for key in kept[0]}
    return _Collected(total, np.concatenate(weights), tasks, fields)


@dataclasses.dataclass(frozen=True)
class _Judge:
    """What is the same for all tasks. Its arrays have an entry for each row."""

    weights: np.ndarray
    groups: np.ndarray
    by_group: bool  # Whether the groups are the user's.
    slices: dict[str, Slices]
    k: int
    has_several_tasks: bool

    def judgement(self, models: Sequence[_ScoredTask]) -> Judgement:
        """The figures of one task, from the model's scores and then, if any, the baseline's."""
        task, labels, _ = models[0]
        outputs = [each.task.output for each in models]
        k = min([self.k, *(output.width for output in outputs if output.kind == "retrieval")])
        are_grades = task.label.has_grades(labels, may_have=self.by_group)
        kinds = [Graded if are_grades else output.predictions for output in outputs]
        found = Judgement(
            name=task.name,
            prefix=f"{task.name}_" if self.has_several_tasks else "",
            kind=kinds[0],
            k=k,
            positive=show(task.label.classes[1]) if task.output.num_classes == 2 else None,
        )
        has_label = ~np.isnan(labels)
        if not has_label.any():
            return found

        def predictions(rows: np.ndarray, parts: np.ndarray) -> list[Predictions]:
            partition = Partition(rows, parts, self.groups[rows])
            return [
                kind(partition, labels, self.weights, each.scores, k)
                for kind, each in zip(kinds, models, strict=True)
            ]

        rows = np.flatnonzero(has_label).astype(np.uint32)
        overall = predictions(rows, np.zeros(len(rows), np.uint8))
        found.overall = self._figures(overall)
        if calibration := overall[0].calibration():
            is_share = found.kind is not Regression
            found.calibration = calibration.by_tenth(share_interval if is_share else plain_interval)
        del overall, calibration, rows  # As large as the data.
        for key, each in self.slices.items():
            counts = has_label[each.rows]
            found.slices[key] = self._figures(predictions(each.rows[counts], each.codes[counts]))
        return found

    def _figures(self, models: list[Predictions]) -> Figures:
        partition = models[0].partition
        figures = Figures(partition.part_ids, partition.part_rows.sizes, len(partition.units))
        side_by_side = zip(*(each.metrics(self.by_group) for each in models), strict=True)
        for (name, ours), *of_baseline in side_by_side:
            if isinstance(ours, str):
                figures.undefined[name] = ours
                continue
            low, high = METRICS[name].interval(ours)
            columns = {"value": ours.values, "low": low, "high": high}
            for _, theirs in of_baseline:
                difference = ours - theirs
                low, high = METRICS[name].difference_interval(difference)
                columns |= {"baseline": theirs.values, "difference": difference.values}
                columns |= {"difference_low": low, "difference_high": high}
            figures.metrics[name], figures.counts[name] = columns, ours.counts
        return figures
