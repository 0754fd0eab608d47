"""Looks at a source's labels before it is shuffled, to learn whether and where they are sorted.

Shuffling reads fragments side by side, each from start to end. If they are sorted, and none starts
beyond where another ends, then an epoch runs through the labels in their order.
"""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tfext._reading.formats import Fragment
from tfext._reading.formats.arrays import is_list
from tfext._reading.pipeline.interleaving import MAX_OPEN
from tfext._reading.pipeline.scan import Scan
from tfext._reading.pipeline.targets import Target

_LEAST_ROWS = 50  # Fewer rows of a label may lie at one end by chance, or be mere strays.
_MAX_CHANGES = 4
_TURNS = 4

Label: TypeAlias = Any  # A number or bytes; all of one label can be compared.


class Sorted(NamedTuple):
    """A fragment whose labels never return to an earlier one."""

    fragment: Fragment
    key: str
    first: Label
    last: Label
    rows: int


def find_sorted(
    scan: Scan, fragments: Sequence[Fragment], labels: Iterable[Target], buffer_rows: int
) -> Sorted | None:
    """The longest sorted fragment, if shuffling `buffer_rows` at a time would leave the order.

    Only the labels are read, and of most sources only the first chunk.
    """
    for label in labels:
        with contextlib.suppress(ValueError):  # Reported when reading reaches the fault.
            if found := _harmful(_in_step(scan, fragments, label), fragments, buffer_rows):
                return found
    return None


def find_changes(scan: Scan, fragments: Sequence[Fragment], label: Target) -> set[int]:
    """The numbers of the fragments in or after which a label of a few sorted classes changes."""

    @functools.cache
    def start_of(number: int) -> np.ndarray:
        return next(_labels(scan, fragments[number], label))

    changes: set[int] = set()
    searched = [(0, len(fragments) - 1)]
    # Reading will report a fault, and a fragment without rows tells nothing.
    with contextlib.suppress(ValueError, StopIteration):
        if len(np.unique(start_of(len(fragments) // 2))) > 1:
            return changes
        while searched and len(changes) <= _MAX_CHANGES:
            low, high = searched.pop()
            if start_of(low)[0] == start_of(high)[0]:
                continue
            if high - low == 1:
                changes.add(low)
            else:
                searched += [(low, (low + high) // 2), ((low + high) // 2, high)]
    return changes if len(changes) <= _MAX_CHANGES else set()


def _in_step(scan: Scan, fragments: Sequence[Fragment], label: Target) -> list[Sorted]:
    """Some of the fragments if all those are sorted and run one way together, and else none."""
    examined: list[Sorted] = []
    for fragment in _representatives(fragments):
        if (found := _examine(scan, fragment, label)) is None:
            return []
        if found.rows:
            examined.append(found)
            firsts, lasts = [each.first for each in examined], [each.last for each in examined]
            if max(firsts) > min(lasts) and min(firsts) < max(lasts):
                return []
    return examined


def _representatives(fragments: Sequence[Fragment]) -> list[Fragment]:
    """Some of the large fragments, evenly spread, with the last one second."""
    largest = max(each.size for each in fragments)
    large = [each for each in fragments if each.size * MAX_OPEN >= largest]
    first, *others = np.unique(np.linspace(0, len(large) - 1, MAX_OPEN, dtype=int))
    return [large[at] for at in [first, *reversed(others)]]


def _harmful(
    examined: Sequence[Sorted], fragments: Sequence[Fragment], buffer_rows: int
) -> Sorted | None:
    """The longest fragment whose label changes, unless the buffer is large enough for that."""
    changing = [each for each in examined if each.first != each.last]
    if not changing:
        return None
    rows = sum(each.rows for each in examined)
    if len(fragments) > MAX_OPEN and len(changing) > 1:
        rows //= _TURNS  # Fragments that take turns fall out of step, unless each lasts long.
    elif len(fragments) > MAX_OPEN:
        rows = rows * len(fragments) // len(examined)
    return max(changing, key=lambda each: each.rows) if rows > buffer_rows else None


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
        has_risen |= bool(rising.any())
        has_fallen |= not rising.all()
        classes = _add_classes(classes, labels[changes], first, len(labels))
        if has_risen and has_fallen and classes is None:
            return None
        if len(changes):
            first_run, last_run = first_run or rows + changes[0], -changes[-1]
        last, rows, last_run = labels[-1], rows + len(labels), last_run + len(labels)
    if first != last and rows and rows - max(first_run, last_run) < _LEAST_ROWS:
        return None
    return Sorted(fragment, next(iter(label.inputs.values())).key, first, last, rows)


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
    """The values that a label is made from, a chunk at a time; none if it has several fields."""
    for batch in scan.peek(fragment, label.inputs) if len(label.inputs) == 1 else ():
        column: pa.Array = batch[0].flatten() if is_list(batch[0].type) else batch[0]
        if column.null_count < len(column):
            yield column.drop_null().to_numpy(zero_copy_only=False)
