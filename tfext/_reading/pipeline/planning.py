"""`ReadPlan`: which fragments an epoch reads side by side, so that shuffling mixes all rows.

A shuffle buffer mixes only the rows that it holds. So large files are cut into pieces, where their
format allows it. Only so many can be open, so they form groups of neighbours, which tend to be
alike. A group reads its fragments one after another, and all groups take turns in proportion to
their rows, so each lasts the whole epoch.

That fails if the fragments are sorted by the label, and none starts beyond where another ends: the
epoch then runs through the labels in their order. So the plan first looks at some labels.

Seeded orders follow from every number here, and so none may change.
"""

import bisect
import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tfext._reading.formats import Bounds, Fragment
from tfext._reading.formats.arrays import is_list
from tfext._reading.pipeline.reader import Reader
from tfext._reading.pipeline.scan import Scan
from tfext._reading.pipeline.targets import Target
from tfext._reading.threads import stop_if_unwanted

MAX_OPEN = 16
MAX_WINDOW_BYTES = 512 << 20
_CELL_BYTES = 8

_PIECES_PER_BUFFER = 4
_MIN_PIECES, _MAX_PIECES = 32, 256
_LARGE_SHARE = 0.2

_MEMORY = 320 << 20
_ASKED_FOR_MEMORY = 32
_ASKED_FOR_ROWS = 8

_LEAST_ROWS = 50  # Fewer rows of a label may lie at one end by chance, or be mere strays.
_MAX_CHANGES = 4
_TURNS = 4
_Label: TypeAlias = Any  # A number or bytes; all of one label can be compared.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Order:
    """The arguments of `read` by these names. `seed` is None unless it shuffles."""

    batch_size: int
    drop_remainder: bool
    seed: int | None
    shuffle_buffer: int
    cycle_length: int | None
    block_length: int | None
    epochs: int | None
    start_step: int

    def steps(self, rows: int) -> int:
        """How many batches so many rows give."""
        return rows // self.batch_size if self.drop_remainder else -(-rows // self.batch_size)

    def whole_batches(self, rows: int) -> int:
        """`rows`, rounded up to a multiple of the batch size."""
        return rows + -rows % self.batch_size


class FragmentGroup(NamedTuple):
    """Fragments that are read one after another, and about how many rows they have."""

    fragments: Sequence[Fragment]
    rows: float


class ReadPlan:
    """How the rows of a reader are put in order. Raises if shuffling would leave them sorted.

    Attributes:
        order: As it was asked for, or with a shuffle buffer that holds all of a small source.
        fragments: The scan's fragments, with large files in pieces if they are shuffled.
    """

    def __init__(self, reader: Reader, order: Order) -> None:
        self.reader, self.order, self.fragments = reader, order, reader.scan.fragments
        if order.seed is not None and reader.scan.first.is_file and self.fragments:
            self.fragments, self.order = _prepare_shuffling(reader, order)

    @functools.cached_property
    def groups(self) -> list[FragmentGroup]:
        """The groups of fragments that shuffling reads side by side."""
        # So that a rare class at the end of a sorted file is spread over the whole epoch.
        alone: set[int] = set()
        if any(fragment.piece for fragment in self.fragments):
            for label in self.reader.spec.labels.values():
                alone |= _find_changes(self.reader.scan, self.fragments, label)
        return _make_groups(self.fragments, self.order.cycle_length, alone)

    def steps_per_epoch(self) -> int | None:
        """The number of batches in an epoch, where the files' metadata tells it."""
        rows = self.reader.scan.num_rows()
        return None if rows is None else self.order.steps(rows)


def _prepare_shuffling(reader: Reader, order: Order) -> tuple[list[Fragment], Order]:
    """The fragments and the order with which shuffling mixes the labels."""
    files = reader.scan.fragments
    largest_buffer = MAX_WINDOW_BYTES // (_CELL_BYTES * len(reader.fields))
    buffer = order.whole_batches(min(order.shuffle_buffer, largest_buffer))
    rows = _bytes(files) * _rows_per_byte(files)
    if 0 < rows < buffer / 2:
        return files, order

    pieces = _cut(files, rows / buffer, at_any_cost=False)
    found = _find_sorted(reader, pieces, buffer)
    if found and not found.fragment.piece:
        finer = _cut(files, rows / buffer, at_any_cost=True)
        if len(finer) > len(pieces):
            pieces, found = finer, _find_sorted(reader, finer, buffer)
    if not found:
        return pieces, order

    needed = 1000 * math.ceil(1.1 * max(rows, found.rows) / 1000)
    if found.fragment.piece and needed <= largest_buffer:  # A class lies within one piece.
        return files, dataclasses.replace(order, shuffle_buffer=needed)
    fix = f"Pass shuffle_buffer={needed:_}, or store" if needed <= largest_buffer else "Store"
    raise ValueError(
        f"{found.fragment.name} is sorted by the label {found.key!r}, and shuffling cannot mix "
        f"rows that lie so far apart in it. {fix} the rows in a random order."
    )


def _cut(fragments: Sequence[Fragment], buffers: float, at_any_cost: bool) -> list[Fragment]:
    """Cuts the files of a source that fills so many shuffle `buffers`.

    A file that does not know its length has to be read to be cut, so it must be a large part.
    """
    if buffers <= 1:
        return list(fragments)
    count = np.clip(_PIECES_PER_BUFFER * buffers, _MIN_PIECES, _MAX_PIECES)
    total = _bytes(fragments)

    def pieces(fragment: Fragment) -> list[Fragment]:
        share = fragment.size / total
        if (own_count := round(count * share)) > 1:
            with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
                if at_any_cost or share > _LARGE_SHARE or fragment.num_rows() is not None:
                    return fragment.split(own_count)
        return [fragment]

    return [piece for fragment in fragments for piece in pieces(fragment)]


def _make_groups(
    fragments: Sequence[Fragment], count: int | None, alone: Collection[int]
) -> list[FragmentGroup]:
    """At most `count` groups, by default as many as memory allows.

    The fragments with the numbers in `alone` each get a group, so that none reaches across them.
    """
    count = min(count or _affordable(fragments), len(fragments))
    edges = sorted({0, len(fragments), *alone, *(number + 1 for number in alone)})
    runs = [fragments[start:stop] for start, stop in itertools.pairwise(edges)]
    if len(runs) > count:
        runs = [fragments]
    while len(runs) < count:
        at = max(range(len(runs)), key=lambda at: (len(runs[at]) > 1, _bytes(runs[at])))
        runs[at : at + 1] = _halves(runs[at])
    if len(runs) == 1:
        return [FragmentGroup(fragments, 1)]
    densities = list(map(_rows_per_byte, runs))
    usual = max(filter(None, densities), default=0.01)
    return [
        FragmentGroup(run, _bytes(run) * (density or usual))
        for run, density in zip(runs, densities, strict=True)
    ]


def _halves(fragments: Sequence[Fragment]) -> list[Sequence[Fragment]]:
    """Cuts where neighbours' names differ soonest, and of such places at the most even one."""
    before = [0, *itertools.accumulate(fragment.size for fragment in fragments)]
    total = _bytes(fragments)

    def cost(at: int) -> tuple[int, int]:
        shared = os.path.commonprefix([fragments[at - 1].name, fragments[at].name])
        return len(shared), abs(2 * before[at] - total)

    at = min(range(1, len(fragments)), key=cost)
    return [fragments[:at], fragments[at:]]


def _affordable(fragments: Sequence[Fragment]) -> int:
    """How many to keep open: fewer where each takes much memory, unless their values differ."""
    if len(fragments) <= 2:
        return MAX_OPEN
    sizes, bounds = [], []
    for at in np.unique(np.linspace(0, len(fragments) - 1, _ASKED_FOR_MEMORY, dtype=int)):
        stop_if_unwanted()
        with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
            size, first_bounds = fragments[at].footprint()
            sizes.append(size)
            bounds.append(first_bounds)
        if len(sizes) > 1 and max(sizes) * min(len(fragments), MAX_OPEN) <= _MEMORY:
            return MAX_OPEN
    in_folders = {tuple(each.folder_values(each.keys).items()) for each in fragments}
    if not any(sizes) or len(in_folders) > 1 or _lie_apart(bounds):
        return MAX_OPEN
    return int(np.clip(_MEMORY // np.mean(sizes), 2, MAX_OPEN))


def _lie_apart(bounds: Sequence[Mapping[str, Bounds]]) -> bool:
    """Whether some field has one value in a fragment and others elsewhere, or ranges apart."""
    for key in set().union(*bounds):
        known = [each[key] for each in bounds if key in each and each[key].least.is_valid]
        ranges = {(each.least.as_py(), each.greatest.as_py()) for each in known}
        with contextlib.suppress(TypeError):  # The files store it as different types.
            if len(ranges) > 1 and (
                any(least == greatest for least, greatest in ranges)
                or max(least for least, _ in ranges) >= min(greatest for _, greatest in ranges)
            ):
                return True
    return False


def _bytes(fragments: Sequence[Fragment]) -> int:
    return sum(fragment.size for fragment in fragments) or 1


def _rows_per_byte(fragments: Sequence[Fragment]) -> float:
    """From fragments spread evenly over the bytes, so that a large one counts for what it is."""
    asked = collections.Counter({at: each.size for at, each in enumerate(fragments)})
    if len(fragments) > _ASKED_FOR_ROWS and not all(each.piece for each in fragments):
        ends, total = [*itertools.accumulate(asked.values())], _bytes(fragments)
        marks = [(2 * n + 1) * total // (2 * _ASKED_FOR_ROWS) for n in range(_ASKED_FOR_ROWS)]
        asked = collections.Counter(min(bisect.bisect(ends, mark), len(ends) - 1) for mark in marks)
    rows = weight = 0.0
    for at, times in asked.items():
        stop_if_unwanted()
        fragment = fragments[at]
        with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
            if fragment.size and (estimate := fragment.estimate_rows()) is not None:
                rows, weight = rows + times * estimate / fragment.size, weight + times
    return rows / weight if weight else 0


class _Sorted(NamedTuple):
    """A fragment whose labels never return to an earlier one."""

    fragment: Fragment
    key: str
    first: _Label
    last: _Label
    rows: int


def _find_sorted(reader: Reader, fragments: Sequence[Fragment], buffer_rows: int) -> _Sorted | None:
    """The longest sorted fragment, if shuffling `buffer_rows` at a time would leave the order.

    Only the labels are read, and of most sources only the first chunk.
    """
    for label in reader.spec.labels.values():
        with contextlib.suppress(ValueError):  # Reported when reading reaches the fault.
            examined = _sorted_alike(reader.scan, fragments, label)
            if found := _too_long_to_mix(examined, fragments, buffer_rows):
                return found
    return None


def _sorted_alike(scan: Scan, fragments: Sequence[Fragment], label: Target) -> list[_Sorted]:
    """Some of the fragments if all those are sorted and run one way together, and else none."""
    examined: list[_Sorted] = []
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


def _too_long_to_mix(
    examined: Sequence[_Sorted], fragments: Sequence[Fragment], buffer_rows: int
) -> _Sorted | None:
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


def _examine(scan: Scan, fragment: Fragment, label: Target) -> _Sorted | None:
    """Reads a fragment's labels for as long as they are in order, or each lie in one run."""
    first = last = math.nan
    rows = first_change = last_change = 0
    has_risen = has_fallen = False
    classes: set[_Label] | None = set()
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
            first_change = first_change or rows + changes[0]
            last_change = rows + changes[-1]
        last = labels[-1]
        rows += len(labels)
    if first != last and rows and min(rows - first_change, last_change) < _LEAST_ROWS:
        return None
    return _Sorted(fragment, next(iter(label.inputs.values())).key, first, last, rows)


def _add_classes(
    classes: set[_Label] | None, started: np.ndarray, first: _Label, rows: int
) -> set[_Label] | None:
    """The labels whose runs have started, or None once one recurs or they are no classes."""
    is_measure = started.dtype.kind == "f" and (started % 1).any()
    if classes is None or is_measure or len(started) > max(rows // _LEAST_ROWS, 1):
        return None
    more = classes | {first, *started}
    return more if len(more) == max(len(classes), 1) + len(started) else None


def _find_changes(scan: Scan, fragments: Sequence[Fragment], label: Target) -> set[int]:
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


def _labels(scan: Scan, fragment: Fragment, label: Target) -> Iterator[np.ndarray]:
    """The values that a label is made from, a chunk at a time; none if it has several fields."""
    if len(label.inputs) != 1:
        return
    for batch in scan.peek(fragment, label.inputs):
        column: pa.Array = batch[0].flatten() if is_list(batch[0].type) else batch[0]
        if column.null_count < len(column):
            yield column.drop_null().to_numpy(zero_copy_only=False)
