"""Learns what columns leave open, and builds them anew."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfext._columns.numeric import BucketizedColumn
from tfext._columns.protocol import as_list, convert, lineage, open_part
from tfext._columns.schema import Field, fields
from tfext._columns.shared import SharedEmbeddingColumn, SharedTable, id_source
from tfext._columns.vocabulary import VocabularyListCategoricalColumn
from tfext._compat import columns as stock
from tfext._learning.learners import NumberLearner, VocabularyLearner, boundaries
from tfext._learning.scan import scan_rows
from tfext._reading.pipeline.selection import Selection

Changes = dict[Any, dict[str, Any]]  # For each open column, its learned fields.


def adapt(
    columns: Any,
    data: Any,
    *,
    format: Any = None,
    where: pc.Expression | None = None,
    split: tuple[float, float] | None = None,
    split_by: str | Sequence[str] | None = None,
    legacy_split: bool = False,
    sample: Mapping[Any, Any] | None = None,
    label: Any = None,
    seed: int | None = None,
    shard: tuple[int, int] | None = None,
    skip_bad_rows: bool = False,
    progress: bool | None = None,
) -> Any:
    """New columns, with every `Vocabulary`, `Quantiles` and open normalizer learned in one pass.

    Columns with nothing open come back as they are, and if all do, `data` is not read. Missing
    and infinite numbers are left out, but a `default_value` counts. Columns that share a table
    learn one vocabulary together. The same rows in the same order give equal columns.

    Args:
        columns: A column, or lists, tuples and dicts of them. The result is laid out alike.
        data: What `tfext.data.read` takes; a dict of features; or a finite, batched
            `tf.data.Dataset` of features or of tuples that start with them.
        format: As for `tfext.data.read`.
        where: As for `read`.
        split: As for `read`, so that `(0, 0.8)` learns from the rows that train.
        split_by: As for `read`.
        legacy_split: As for `read`.
        sample: As for `read`. The rows that it keeps count alike, without their weights.
        label: As for `read`, for `sample`.
        seed: As for `read`, for `sample`.
        shard: As for `read`. Workers that are to train one model need the same columns.
        skip_bad_rows: As for `read`. Only the fields to learn from are looked at.
        progress: Whether to show a progress bar; by default in terminals and notebooks.

    Raises:
        ValueError: The data cannot be read, or a column has no values to learn from.
    """
    selection = Selection(
        where=where,
        split=split,
        split_by=split_by,
        legacy_split=legacy_split,
        sample=sample,
        label=label,
        seed=seed,
        shard=shard,
        skip_bad_rows=skip_bad_rows,
    )

    def read(wanted: Mapping[str, Field]) -> Iterable[pa.RecordBatch]:
        return scan_rows(data, wanted, format, selection, progress, "adapt")

    columns = map_columns(lambda column: column, columns)  # Iterators can be walked only once.
    return map_columns(_Rebuilder(_learn(flatten(columns), read)), columns)


def flatten(columns: Any) -> list[Any]:
    """The columns in nested containers, converted."""
    listed: list[Any] = []
    map_columns(listed.append, columns)
    return list(map(convert, listed))


def map_columns(function: Callable[[Any], Any], columns: Any) -> Any:
    """Applies `function` to each column in nested containers."""
    if isinstance(columns, Mapping):
        return {key: map_columns(function, value) for key, value in columns.items()}
    if isinstance(columns, Iterable) and not isinstance(columns, stock.FeatureColumn | str):
        mapped = [map_columns(function, column) for column in columns]
        return tuple(mapped) if isinstance(columns, tuple) else mapped
    return function(*as_list(columns))


def _learn(columns: list[Any], read: Callable[..., Iterable[pa.RecordBatch]]) -> Changes:
    everything = lineage(columns)
    opened = [column for column in everything if open_part(column) is not None]
    if not opened:
        return {}
    schema, groups = fields(columns), _groups(everything, opened)
    words = {
        group: VocabularyLearner(group)
        for group in groups
        if isinstance(group[0], VocabularyListCategoricalColumn)
    }
    buckets = [group for group in groups if isinstance(group[0], BucketizedColumn)]
    sources = [column.source_column for group in buckets for column in group]
    numeric = [*sources, *(column for column in opened if hasattr(column, "normalizer_fn"))]
    numbers = {c: NumberLearner(c, schema, c in sources) for c in dict.fromkeys(numeric)}

    learners: dict[Any, Any] = {**words, **numbers}
    batches = read({key: schema[key] for learner in learners.values() for key in learner.keys})
    learned = dict(zip(learners, _run(list(learners.values()), batches), strict=True))

    changes: Changes = {column: {"normalizer_fn": learned[column][0]} for column in numbers}
    for group in words:
        changes |= dict.fromkeys(group, {"vocabulary_list": learned[group]})
    for group in buckets:
        seen = [each for column in group for each in learned[column.source_column][1]]
        normalized = any(column.source_column.normalizer_fn is not None for column in group)
        found = boundaries(seen, group[0].boundaries.num_buckets, normalized)
        changes |= dict.fromkeys(group, {"boundaries": found})
    return changes


def _run(learners: list[Any], batches: Iterable[pa.RecordBatch]) -> list[Any]:
    """What each learner learns. They take a batch side by side, while the next one is read."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        running: Iterable[None] = ()
        for rows in batches:
            list(running)
            running = pool.map(methodcaller("add", rows), learners)
        list(running)
        return list(pool.map(methodcaller("learn"), learners))


def _groups(everything: list[Any], opened: list[Any]) -> list[tuple[Any, ...]]:
    """The open columns, each with those that must give the same ids because of a shared table."""
    readers: dict[SharedTable, list[Any]] = {}
    for column in everything:
        if isinstance(column, SharedEmbeddingColumn) and column.table.awaited:
            readers.setdefault(column.table, []).append(column)
    groups = {column: {column} for column in opened}
    for table, shared in readers.items():
        if absent := sorted(table.awaited - {c.categorical_column.name for c in shared}):
            raise ValueError(
                f"Column {shared[0].name!r} shares its table with {absent}. Adapt them in one "
                "call, such as adapt([first_list, second_list], data)."
            )
        joined = set().union(*(groups[id_source(column)] for column in shared))
        groups |= dict.fromkeys(joined, joined)
    return list(dict.fromkeys(tuple(sorted(g, key=opened.index)) for g in groups.values()))


class _Rebuilder:
    """Gives a column with the changes made, in it and in all that it derives from."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._tables: dict[SharedTable, SharedTable] = {}

    def __call__(self, given: Any) -> Any:
        column = convert(given)
        if all(open_part(each) is None for each in lineage([column])):
            return given
        changes = dict(self._changes.get(column, {}))
        for field in dataclasses.fields(column) if dataclasses.is_dataclass(column) else ():
            value = getattr(column, field.name)
            if field.init and field.name not in changes:
                changes[field.name] = self._within(value)
        if isinstance(column, SharedEmbeddingColumn) and column.table.awaited:
            table = column.table.sized(changes["categorical_column"].num_buckets)
            changes["table"] = self._tables.setdefault(column.table, table)
        rebuilt = dataclasses.replace(column, **changes) if changes else column
        if any(open_part(each) is not None for each in lineage([rebuilt])):
            raise ValueError(
                f"Column {column.name!r} cannot be rebuilt over its adapted parents. Make "
                f"{type(column).__name__} a frozen dataclass that has them as fields, or make it "
                "from columns that are adapted already."
            )
        return rebuilt

    def _within(self, value: Any) -> Any:
        if isinstance(value, stock.FeatureColumn):
            return self(value)
        return type(value)(map(self._within, value)) if type(value) in (list, tuple) else value
