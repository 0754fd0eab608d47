"""Finds a source that is sorted by its label in a way that shuffling cannot undo.

Shuffling reads its fragments side by side, each from start to end. If they are sorted, and none
starts beyond where another ends, then an epoch runs through the labels in their order.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfext._reading.formats import Fragment
from tfext._reading.formats.arrays import is_list
from tfext._reading.pipeline.lanes import MAX_OPEN
from tfext._reading.pipeline.scan import Scan
from tfext._reading.pipeline.targets import Target

_LEAST_ROWS = 50  # Fewer rows of a label may lie at one end by chance, or be mere strays.
_MOST = 0.4
_TURNS = 4

Label = float | bytes


class Sorted(NamedTuple):
    """A fragment whose labels never return to an earlier one."""

    fragment: Fragment
    first: Label
    last: Label
    rows: int


def find_sorted(
    scan: Scan, fragments: Sequence[Fragment], label: Target, buffer_rows: int
) -> Sorted | None:
    """The longest sorted fragment, if shuffling `buffer_rows` at a time would leave the order.

    Only the label is read, and of most sources only the first chunk.
    """
    if len(label.inputs) != 1:
        return None
    examined: list[Sorted] = []
    with contextlib.suppress(ValueError):  # Reported when reading reaches the fault.
        for fragment in _representatives(fragments):
            if (found := _examine(scan, fragment, label)) is None:
                return None
            examined += [found] if found.rows else []
            if not _follow_one_way(examined):
                return None
        return _harmful(examined, fragments, buffer_rows)
    return None


def _representatives(fragments: Sequence[Fragment]) -> list[Fragment]:
    """Some of the large fragments, evenly spread, with the last one second."""
    largest = max(each.size for each in fragments)
    large = [each for each in fragments if each.size * MAX_OPEN >= largest]
    first, *others = np.unique(np.linspace(0, len(large) - 1, MAX_OPEN, dtype=int))
    return [large[at] for at in [first, *reversed(others)]]


def _follow_one_way(examined: Sequence[Sorted]) -> bool:
    firsts, lasts = [each.first for each in examined], [each.last for each in examined]
    return not examined or max(firsts) <= min(lasts) or min(firsts) >= max(lasts)


def _harmful(
    examined: Sequence[Sorted], fragments: Sequence[Fragment], buffer_rows: int
) -> Sorted | None:
    """The longest fragment whose label changes too slowly for the buffer, if such ones matter."""
    total = sum(each.rows for each in examined)
    are_all_open = len(fragments) <= MAX_OPEN
    if total <= buffer_rows * (1 if are_all_open else _TURNS):
        return None
    changing = [each for each in examined if each.first != each.last]
    # Pieces, and files that wait for their turn, come in a random order. Then a few do no harm.
    is_random = not are_all_open or any(each.piece for each in fragments)
    if is_random and sum(each.rows for each in changing) < _MOST * total:
        return None
    return max(changing, key=lambda each: each.rows, default=None)


def _examine(scan: Scan, fragment: Fragment, label: Target) -> Sorted | None:
    """Reads a fragment's labels for as long as they are in order, or each lie in one run."""
    first = last = math.nan
    rows = first_run = last_run = 0
    has_risen = has_fallen = False
    classes: set[Label] | None = set()
    for labels in _labels(scan, fragment, label):
        if not rows:
            first = last = labels[0]
        before = np.concatenate([np.array([last], labels.dtype), labels[:-1]])
        changes = np.flatnonzero(labels != before)
        rising = labels[changes] > before[changes]
        has_risen, has_fallen = has_risen or rising.any(), has_fallen or not rising.all()
        classes = _add_classes(classes, labels[changes], first, len(labels))
        if has_risen and has_fallen and classes is None:
            return None
        if len(changes):
            first_run, last_run = first_run or rows + changes[0], -changes[-1]
        last, rows, last_run = labels[-1], rows + len(labels), last_run + len(labels)
    if first != last and rows and rows - max(first_run, last_run) < _LEAST_ROWS:
        return None
    return Sorted(fragment, first, last, rows)


def _add_classes(
    classes: set[Label] | None, started: np.ndarray, first: Label, rows: int
) -> set[Label] | None:
    """The labels whose runs have started, or None once one recurs or they are no classes."""
    is_measure = started.dtype.kind == "f" and (started % 1).any()
    if classes is None or is_measure or len(started) > max(rows // _LEAST_ROWS, 1):
        return None
    more = classes | {first, *started}
    return more if len(more) == max(len(classes), 1) + len(started) else None


def _labels(scan: Scan, fragment: Fragment, label: Target) -> Iterator[np.ndarray]:
    for batch in scan.peek(fragment, label.inputs):
        column: pa.Array = batch[0].flatten() if is_list(batch[0].type) else batch[0]
        if column.null_count < len(column):
            yield column.drop_null().to_numpy(zero_copy_only=False)
