"""`adapt`: learns in one pass what columns leave open, and builds them anew."""

import collections
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import (
    Chain,
    Column,
    MinMax,
    NumericColumn,
    SharedTable,
    Standardize,
    Vocabulary,
    VocabularyListCategoricalColumn,
    adopt,
    as_list,
    as_words,
    convert,
    fields,
    id_source,
    if_unlearned,
    is_column,
    learn_steps,
    lineage,
    own,
    raw_key,
    shared_table_of,
    steps_of,
)
from tfext._core import Field
from tfext._learning import statistics
from tfext._learning.rows import (
    CellsByKey,
    categories,
    field_of,
    filled_numbers,
    in_windows,
    one_pass,
    rows_of,
)
from tfext._learning.statistics import Counts, Distribution, Numbers
from tfext._reading import Format, Selection

Columns: TypeAlias = Any  # A column, or lists, tuples and dicts of them.
Learner: TypeAlias = "VocabularyLearner | NumberLearner"
Changes = dict[Column, dict[str, object]]  # Each column's learned fields.
Group = tuple[Any, ...]  # Columns of one kind that learn together.
Read = Callable[[Mapping[str, Field]], Iterator[pa.RecordBatch]]  # One pass over some fields.


def adapt(
    columns: Columns,
    data: object,
    *,
    format: Format | None = None,
    progress: bool | None = None,
    extend: bool = False,
    **options: Any,
) -> Columns:
    """New columns, with every `Vocabulary`, `Quantiles` and normalizer learned in one pass.

    Columns with nothing to learn come back as they are, and if all do, `data` is not read.
    Missing and infinite numbers are left out, but a `default_value` counts. Columns that share a
    table learn one vocabulary together. The same rows in the same order give equal columns.

    Means, variances and extremes are exact in the first learned step of a `Chain`; later steps use
    the quantiles. Quantiles are exact up to 65,536 distinct numbers, and then come from a t-digest,
    which is tested to 0.2% in rank. Counts are exact up to 1,000,000 distinct values or 4 times
    `top_k`; beyond that, a warning gives their error, which without `top_k` must stay below
    `min_count`.

    With `extend`, a learned vocabulary gains those of the data's `top_k` values that occur
    `min_count` times. Listed vocabularies grow too, so leave out a label's. Adapt and extend
    `shared_embeddings` in one call; they get a new table.

    >>> age = fc.numeric_column("age", normalizer_fn=fc.MinMax())
    >>> fc.adapt(age, pa.table({"age": [20, 60, 30]})).normalizer_fn
    MinMax(low=20.0, high=60.0)

    Args:
        columns: A column, or lists, tuples and dicts of them. The result is laid out alike.
        data: What `tfext.data.read` takes; a dict of features; or a finite, batched
            `tf.data.Dataset` of features or of tuples that start with them.
        format: As for `tfext.data.read`.
        progress: Whether to show a progress bar; by default in terminals and notebooks.
        extend: Whether vocabularies that are already lists get the data's new values, after their
            own, so that no listed value's id moves. Boundaries and normalizers stay as they are.
        **options: Those of `read` that choose rows, such as `where`, `split` and `shard`. The rows
            that `sample` keeps count alike, without their weights.

    Raises:
        ValueError: The data cannot be read, or a column has no values to learn from.
    """
    selection = Selection.of("adapt", options)
    read = functools.partial(rows_of, data, format=format, selection=selection)
    return adapt_from(columns, read, progress, extend)


def adapt_from(
    columns: Columns, read: Read, progress: bool | None, extend: bool = False
) -> Columns:
    """`adapt`, over the rows that `read` gives for the fields that there is to learn from."""
    columns = map_columns(lambda column: column, columns)  # Iterators can be walked only once.
    changes = _learn(flatten(columns), read, progress, extend)
    return map_columns(_Rebuilder(changes), columns)


def flatten(columns: Columns) -> list[Column]:
    """The columns in nested containers, converted."""
    listed: list[Any] = []
    map_columns(listed.append, columns)
    return own(listed)


def is_adapted(column: Column) -> bool:
    return all(each.statistics().unlearned is None for each in lineage([adopt(column)]))


def map_columns(function: Callable[[Any], Any], columns: Columns) -> Columns:
    """Applies `function` to each column in nested containers."""
    if isinstance(columns, Mapping):
        return {key: map_columns(function, value) for key, value in columns.items()}
    if isinstance(columns, Iterable) and not (isinstance(columns, str) or is_column(columns)):
        mapped = [map_columns(function, column) for column in columns]
        return tuple(mapped) if isinstance(columns, tuple) else mapped
    return function(*as_list(columns))


def _learn(columns: list[Column], read: Read, progress: bool | None, extend: bool) -> Changes:
    everything = lineage(columns)
    waiting = [
        column
        for column in everything
        if column.statistics().unlearned is not None or (extend and bool(column.statistics().words))
    ]
    if not waiting:
        return {}
    schema = fields(columns)
    groups = collections.defaultdict(list)
    for group in _groups(everything, waiting):
        groups[group[0].statistics().kind].append(group)
    bucketized = dict.fromkeys(c.source_column for group in groups["buckets"] for c in group)
    numeric = bucketized | dict.fromkeys(c for group in groups["numbers"] for c in group)
    numbers = {column: NumberLearner(column, schema, column in bucketized) for column in numeric}
    learners: list[Learner] = [*map(VocabularyLearner, groups["categories"]), *numbers.values()]

    changes = _run(learners, read, schema, progress)
    for group in groups["buckets"]:
        seen = [each for column in group for each in numbers[column.source_column].outputs]
        normalized = any(column.source_column.normalizer_fn is not None for column in group)
        found = _boundaries(seen, group[0].boundaries.num_buckets, normalized)
        changes |= dict.fromkeys(group, {"boundaries": found})
    if extend:
        crosses = [column for column in everything if column.statistics().kind == "combinations"]
        changes |= {cross: cross.before_extending() for cross in crosses if cross.unknown_ids()}
    return changes


def _run(
    learners: Sequence[Learner],
    read: Read,
    schema: Mapping[str, Field],
    progress: bool | None,
) -> Changes:
    teams = collections.defaultdict(list)  # The learners of one field share its parsing.
    for learner in learners:
        teams[tuple(learner.keys)].append(learner.add)
    batches = read({key: schema[key] for learner in learners for key in learner.keys})
    one_pass(in_windows(batches), list(teams.values()), "adapt", progress)
    changes: Changes = {}
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for learned in pool.map(lambda learner: learner.learn(), learners):
            changes |= learned
    return changes


def _groups(everything: list[Column], waiting: list[Column]) -> list[Group]:
    """The waiting columns, each with those that must give the same ids for a shared table."""
    places = {column: place for place, column in enumerate(waiting)}
    readers: dict[SharedTable, list[Column]] = {}
    for column in everything:
        table = shared_table_of(column)
        if table and id_source(column) in places:
            readers.setdefault(table, []).append(column)
    groups = {column: {column} for column in waiting}
    for table, shared in readers.items():
        if absent := sorted(table.sharers - {c.categorical_column.name for c in shared}):
            raise ValueError(
                f"Column {shared[0].name!r} shares its table with {absent}. Adapt them in one "
                "call, such as adapt([first_list, second_list], data)."
            )
        joined = set().union(*(groups[id_source(column)] for column in shared))
        groups |= dict.fromkeys(joined, joined)
    return list(dict.fromkeys(tuple(sorted(g, key=places.__getitem__)) for g in groups.values()))


class _Rebuilder:
    """Gives a column with the changes made, in it and in all that it derives from."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._tables: dict[SharedTable, SharedTable] = {}

    def __call__(self, given: Any) -> Any:
        column = convert(given)
        if self._changes.keys().isdisjoint(lineage([adopt(column)])):
            return given
        changes: dict[str, Any] = dict(self._changes.get(adopt(column), {}))
        for field in dataclasses.fields(column) if dataclasses.is_dataclass(column) else ():
            value = getattr(column, field.name)
            if field.init and field.name not in changes:
                changes[field.name] = self._within(value)
        if table := shared_table_of(adopt(column)):
            sized = table.sized(changes["categorical_column"].num_buckets)
            changes["table"] = self._tables.setdefault(table, sized)
        rebuilt = dataclasses.replace(column, **changes) if changes else column
        if not is_adapted(rebuilt) or (rebuilt is column and not dataclasses.is_dataclass(column)):
            raise ValueError(
                f"Column {column.name!r} cannot be rebuilt over its adapted parents. Make "
                f"{type(column).__name__} a frozen dataclass that has them as fields, or make it "
                "from columns that are adapted already."
            )
        return rebuilt

    def _within(self, value: Any) -> Any:
        if is_column(value):
            return self(value)
        return type(value)(map(self._within, value)) if type(value) in (list, tuple) else value


class VocabularyLearner:
    """Learns one vocabulary for all of `columns`."""

    def __init__(self, columns: Sequence[VocabularyListCategoricalColumn]) -> None:
        self._columns = columns
        self._sources = list(dict.fromkeys(column.key for column in columns))
        self.keys = [raw_key(key) for key in self._sources]
        first = columns[0]
        self._name, self._known = first.name, first.statistics().words
        self._first_size = first.extended_after or len(self._known)
        self._wanted = first.learned_by or Vocabulary()
        if isinstance(first.vocabulary_list, Vocabulary):
            self._wanted = first.vocabulary_list
        others = [column.name for column in columns if column.statistics().words != self._known]
        if others:
            raise ValueError(
                f"Columns {first.name!r} and {others[0]!r} share a table, but list other values, "
                "so they cannot be extended together. Give them one vocabulary."
            )
        self._counts = Counts(max(statistics.MAX_COUNTED_VALUES, 4 * (self._wanted.top_k or 0)))

    def add(self, cells: CellsByKey) -> None:
        for key in self._sources:
            self._counts.add(categories(cells[key])[0])
        self._check_size()

    def _check_size(self) -> None:
        if self._wanted.top_k is None and self._counts.error >= self._wanted.min_count:
            raise ValueError(
                f"Column {self._name!r} has more than {self._counts.capacity:,} distinct values. "
                "Give its Vocabulary a top_k, or use categorical_column_with_hash_bucket."
            )

    def learn(self) -> Changes:
        counts, wanted = self._counts, self._wanted
        commonest = counts.commonest(wanted.top_k, wanted.min_count)
        values = as_words(commonest["value"].to_numpy().tolist())
        self._check_size()
        if not (counts.total or self._known):
            raise _no_values(self._name)
        if not (values or self._known):
            raise ValueError(
                f"Column {self._name!r}: none of its {counts.total:,} values occurs "
                f"{wanted.min_count} times. Lower min_count."
            )
        if counts.error:
            warnings.warn(
                f"Column {self._name!r} has more than {counts.capacity:,} distinct values, so its "
                f"vocabulary rests on counts that may be off by up to {counts.error:,}.",
                stacklevel=1,  # It runs in a worker thread, far from the caller.
            )
        words = values if wanted.order == "count" else tuple(sorted(values))
        learned: dict[str, object] = {"vocabulary_list": words, "learned_by": wanted}
        if known := set(self._known):
            longer = (*self._known, *(word for word in words if word not in known))
            learned = {"vocabulary_list": longer, "extended_after": self._first_size}
        return dict.fromkeys(self._columns, learned)


class NumberLearner:
    """Learns a numeric column's normalizer and, if `bucketized`, the distribution of its output.

    It watches the numbers that reach the first step to learn. Later ones see that, mapped.

    Attributes:
        outputs: Once it has learned, the distribution of the column's output at each position.
    """

    def __init__(
        self, column: NumericColumn, fields: Mapping[str, Field], bucketized: bool
    ) -> None:
        self.keys = [raw_key(column.key)]
        self._column, self._field = column, field_of(column, fields)
        self._width = math.prod(column.shape)
        steps = steps_of(column.normalizer_fn)
        first = next((at for at, step in enumerate(steps) if if_unlearned(step)), len(steps))
        self._fixed, self._later = steps[:first], steps[first:]
        self._is_ours = bool(steps)  # The user's own function has no steps.
        self._before = column.normalizer_fn
        if self._is_ours:
            self._before = Chain(self._fixed) if self._fixed else None
        waiting = [type(step) for step in self._later if if_unlearned(step)]
        ranked = bucketized or waiting not in ([Standardize], [MinMax])
        self._numbers = [Numbers(ranked) for _ in range(self._width)]
        self.outputs: list[Distribution] = []

    def add(self, cells: CellsByKey) -> None:
        column = self._column
        values = filled_numbers(cells[column.key], column.name, self._width, self._field)
        if self._before is not None and len(values):
            dtype = column.dtype
            if not self._is_ours:  # A function may not expect NaN.
                values = values[~np.isnan(values).any(1)]
            elif dtype.is_integer:  # Our normalizers take integers as float64, which can hold NaN.
                dtype = tf.float64
            batch = tf.cast(values.reshape(-1, *column.shape), dtype)
            values = np.asarray(self._before(batch)).reshape(-1, self._width)
        for summary, position in zip(self._numbers, values.T, strict=True):
            summary.add(position)

    def learn(self) -> Changes:
        if not all(summary.count for summary in self._numbers):
            raise _no_values(self._column.name)
        seen = [summary.distribution() for summary in self._numbers]
        learned, self.outputs = learn_steps(self._later, seen)
        normalizer = self._column.normalizer_fn
        if learned:
            is_chain = isinstance(normalizer, Chain)
            normalizer = Chain([*self._fixed, *learned]) if is_chain else learned[0]
        return {self._column: {"normalizer_fn": normalizer}}


def _boundaries(seen: Sequence[Distribution], buckets: int, normalized: bool) -> tuple[float, ...]:
    """Boundaries for float32 numbers that follow all of `seen` together."""
    pooled = Distribution.pooled(seen).after(np.float32)
    cuts, values = pooled.cuts(buckets), pooled.values
    found = values[cuts] if len(cuts) else values[:1]
    if normalized and len(cuts):
        # A graph may round a normalizer's result otherwise, so no value may lie on a boundary.
        halfway = np.float32((values[cuts - 1] + found) / 2)
        found = np.where(halfway > values[cuts - 1], halfway, found)
    return tuple(float(str(np.float32(value))) for value in found)  # 0.1, not 0.10000000149.


def _no_values(name: str) -> ValueError:
    return ValueError(
        f"Column {name!r} has no values to learn from: the data has no rows, or all are missing. "
        "Check the data and `split`, or leave the column out."
    )
