"""Decides which columns run together, owns their tables, and runs them."""

import collections
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfext._columns.embedding import TABLE, EmbeddingColumn, LookupColumn, first_values
from tfext._columns.numeric import BucketizedColumn
from tfext._columns.pooled import IndicatorColumn
from tfext._columns.protocol import lineage
from tfext._columns.shared import SharedEmbeddingColumn
from tfext._columns.state import StateManager
from tfext.layers import _ids, _lookup
from tfext.layers._ids import Input, Source
from tfext.layers._lookup import Piece, Pooling


class Rows(NamedTuple):
    """One column's part of a variable."""

    variable: keras.Variable
    start: int
    size: int


class Group(NamedTuple):
    """Columns that read one table and pool alike."""

    table: keras.Variable
    pooling: Pooling
    sources: list[Source]
    strict: bool = True  # Whether an id that is too large is an error, or is skipped.

    def inputs(self, read: Callable[..., Input]) -> list[Input]:
        return [read(source, strict=self.strict) for source in self.sources]

    def embed(self, read: Callable[..., Input], state: StateManager) -> list[Piece]:
        return _lookup.embed(_ids.encode(self.inputs(read), state), self.table.value, self.pooling)


class Prepared(NamedTuple):
    """A batch on its way: how to read the groups' inputs, and the outputs that are done."""

    read: Any
    pieces: list[Piece]
    lengths: tf.Tensor | None = None  # For sequences, whose pieces have a row for each step.
    steps: tf.Tensor | None = None


class Plan:
    """The fused form of a list of dense or sequence columns.

    `tables` names the embedding columns of each fused table in row order. It decides the
    variables and their order, so it is saved, and its default is part of the saved format.
    """

    def __init__(self, columns: Sequence[Any], fuse: bool, tables: list[list[str]] | None) -> None:
        self.columns = {column.name: column for column in columns}
        self.tables = _default_tables(columns, fuse) if tables is None else tables
        self.shared = [c for c in columns if fuse and type(c) is SharedEmbeddingColumn]
        counted = [c for c in columns if fuse and type(c) in (IndicatorColumn, BucketizedColumn)]
        self.counted = end_to_end((c.name, getattr(c, "categorical_column", c)) for c in counted)
        fused = {*itertools.chain(*self.tables), *(c.name for c in self.shared + counted)}
        self.plain = [column for column in columns if column.name not in fused]
        self.groups: list[Group] = []
        self.rows: dict[str, Rows] = {}

    def create_state(self, state: StateManager, others: Sequence[Any] = ()) -> None:
        """Creates the fused tables, then whatever these columns and `others` ask for."""
        for number, names in enumerate(self.tables):
            self._create_table(f"table_{number}", [self.columns[name] for name in names], state)
        fused = [self.columns[name] for name in self.rows]
        for column in lineage([*self.columns.values(), *others]):
            # A custom column may have created its parent's variables, as the old stack required.
            if column not in fused and not state._variables[column]:
                column.create_state(state)
        for name, column in self.columns.items():
            if isinstance(column, LookupColumn) and name not in self.rows:
                is_shared = isinstance(column, SharedEmbeddingColumn)
                table = (
                    column.table.variable() if is_shared else state._variables[column].get(TABLE)
                )
                if table is not None:
                    self.rows[name] = Rows(table, 0, table.shape[0])
        self.groups = self._group([*fused, *self.shared])

    def _create_table(self, name: str, columns: Sequence[Any], state: StateManager) -> None:
        sources = end_to_end((column.name, column.categorical_column) for column in columns)
        width = columns[0].dimension

        def initialize(shape: Any, dtype: Any) -> tf.Tensor:
            shapes = [(source.column.num_buckets, width) for source in sources]
            pairs = zip(columns, shapes, strict=True)
            return tf.concat([first_values(c.name, c)(shape) for c, shape in pairs], 0)

        height = sum(source.column.num_buckets for source in sources)
        table = state._add_weight(name, (height, width), initialize, columns[0].trainable)
        self.rows |= {s.name: Rows(table, s.offset, s.column.num_buckets) for s in sources}

    def _group(self, columns: Sequence[Any]) -> list[Group]:
        groups: dict[Any, Group] = {}
        for column in columns:
            table, start, _ = self.rows[column.name]
            pooling = Pooling(column.combiner, column.max_norm, column._is_safe)
            group = groups.setdefault((id(table), pooling), Group(table, pooling, []))
            group.sources.append(Source(column.name, column.categorical_column, start))
        return list(groups.values())

    def count(self, read: Callable[..., Input], state: StateManager) -> list[Piece]:
        """The outputs of the fused indicator and bucketized columns."""
        inputs = [read(source, strict=False) for source in self.counted]
        return [_lookup.count_ids(_ids.encode(inputs, state), self.counted)] if inputs else []

    def slices(self) -> dict[str, slice]:
        """Where each column lies in the concatenated output."""
        slices, start = {}, 0
        for name, column in self.columns.items():
            slices[name] = slice(start, start := start + width_of(column))
        return slices

    def in_order(self, pieces: Iterable[Piece], *, apart: bool = False) -> list[tf.Tensor]:
        """The pieces in output order, cut only where that needs it, or `apart` at every column."""
        place = {name: number for number, name in enumerate(self.columns)}
        runs: dict[int, tf.Tensor] = {}
        for names, values in pieces:
            widths: dict[int, int] = {}
            for before, name in zip([None, *names], names, strict=False):
                if apart or before is None or place[name] != place[before] + 1:
                    start = place[name]
                widths[start] = widths.get(start, 0) + width_of(self.columns[name])
            parts = tf.split(values, list(widths.values()), 1) if len(widths) > 1 else [values]
            runs |= dict(zip(widths, parts, strict=True))
        return [runs[start] for start in sorted(runs)]


def width_of(column: Any) -> int:
    return tf.TensorShape(column.variable_shape).num_elements()


def end_to_end(named_columns: Iterable[tuple[str, Any]]) -> list[Source]:
    """Sources whose ids follow one another without overlap."""
    sources, offset = [], 0
    for name, column in named_columns:
        sources.append(Source(name, column, offset))
        offset += column.num_buckets
    return sources


def _default_tables(columns: Sequence[Any], fuse: bool) -> list[list[str]]:
    """One table for each dimension and trainability, its columns in output order."""
    # A column that a custom one reads needs a variable of its own.
    parents = {parent for column in lineage(columns) for parent in column.parents or ()}
    tables = collections.defaultdict(list)
    for column in columns:
        if fuse and type(column) is EmbeddingColumn and column not in parents:
            tables[column.dimension, column.trainable].append(column.name)
    return list(tables.values())
