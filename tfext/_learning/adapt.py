"""Learns what columns leave to be learned, and builds them anew."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller
from typing import Any, TypeAlias

import pyarrow as pa

from tfext._columns import (
    Column,
    SharedTable,
    adopt,
    as_list,
    convert,
    fields,
    id_source,
    is_column,
    lineage,
    own,
    shared_table_of,
)
from tfext._core import Field
from tfext._learning.learners import NumberLearner, VocabularyLearner, boundaries
from tfext._learning.rows import in_windows, rows_of
from tfext._reading import Format, Selection

Columns: TypeAlias = Any  # A column, or lists, tuples and dicts of them.
Learner: TypeAlias = VocabularyLearner | NumberLearner
Changes = dict[Column, dict[str, object]]  # Each column's learned fields.
Group = tuple[Any, ...]  # Columns of one kind that learn together.
Read = Callable[[Mapping[str, Field]], Iterable[pa.RecordBatch]]  # One pass over some fields.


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

    def read(wanted: Mapping[str, Field]) -> Iterable[pa.RecordBatch]:
        return in_windows(rows_of(data, wanted, format, selection), "adapt", progress)

    return adapt_from(columns, read, extend)


def adapt_from(columns: Columns, read: Read, extend: bool = False) -> Columns:
    """`adapt`, over the rows that `read` gives for the fields that there is to learn from."""
    columns = map_columns(lambda column: column, columns)  # Iterators can be walked only once.
    return map_columns(_Rebuilder(_learn(flatten(columns), read, extend)), columns)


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


def _learn(columns: list[Column], read: Read, extend: bool) -> Changes:
    everything = lineage(columns)
    waiting = [
        column
        for column in everything
        if column.statistics().unlearned is not None or (extend and bool(column.statistics().words))
    ]
    if not waiting:
        return {}
    schema, groups = fields(columns), _groups(everything, waiting)
    words = {g: VocabularyLearner(g) for g in groups if g[0].statistics().kind == "categories"}
    buckets = [group for group in groups if group[0].statistics().kind == "buckets"]
    sources = dict.fromkeys(column.source_column for group in buckets for column in group)
    numeric = [*sources, *(column for column in waiting if column.statistics().kind == "numbers")]
    numbers = {c: NumberLearner(c, schema, c in sources) for c in dict.fromkeys(numeric)}

    learners: dict[Group | Column, Learner] = dict([*words.items(), *numbers.items()])
    batches = read({key: schema[key] for learner in learners.values() for key in learner.keys})
    learned = dict(zip(learners, _run(list(learners.values()), batches), strict=True))

    changes: Changes = {column: {"normalizer_fn": learned[column][0]} for column in numbers}
    for group in words:
        changes |= dict.fromkeys(group, learned[group])
    if extend:
        crosses = [column for column in everything if column.statistics().kind == "combinations"]
        changes |= {cross: cross.before_extending() for cross in crosses if cross.unknown_ids()}
    for group in buckets:
        seen = [each for column in group for each in learned[column.source_column][1]]
        normalized = any(column.source_column.normalizer_fn is not None for column in group)
        found = boundaries(seen, group[0].boundaries.num_buckets, normalized)
        changes |= dict.fromkeys(group, {"boundaries": found})
    return changes


def _run(learners: list[Learner], batches: Iterable[pa.RecordBatch]) -> list[Any]:
    """What each learner learns. They take a batch side by side, while the next one is read."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        running: Iterable[None] = ()
        for rows in batches:
            list(running)
            running = pool.map(methodcaller("add", rows), learners)
        list(running)
        return list(pool.map(methodcaller("learn"), learners))


def _groups(everything: list[Column], waiting: list[Column]) -> list[Group]:
    """The waiting columns, each with those that must give the same ids for a shared table."""
    places = {column: place for place, column in enumerate(waiting)}
    readers: dict[SharedTable, list[Column]] = {}
    for column in everything:
        if (table := shared_table_of(column)) and id_source(column) in places:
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
