"""Decides which columns run together, creates their tables, and runs them."""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfext._columns import (
    Column,
    StateManager,
    as_given,
    as_rows,
    call_with_training,
    is_built_in,
    lineage,
    parent_columns,
    pools_rows,
    width_of,
)
from tfext._core import Ids, multi_hot
from tfext._tables.pooling import Pooling
from tfext._tables.table import Rows, Table, make_table
from tfext.layers._batch import Batch, Source


class Piece(NamedTuple):
    """`[B, total width]` values: the outputs of the named columns, side by side."""

    names: Sequence[str]
    values: tf.Tensor


class Prepared(NamedTuple):
    """The outputs that are done. For sequences they have a row for each step."""

    pieces: list[Piece]
    lengths: tf.Tensor | None = None
    steps: tf.Tensor | None = None


class Group(NamedTuple):
    """Columns that read one table and pool alike."""

    table: Table
    pooling: Pooling
    sources: list[Source]

    def piece(self, names: Sequence[str], vectors: tf.Tensor) -> Piece:
        return Piece(names, tf.reshape(vectors, [-1, len(names) * self.table.dimension]))

    def blocks(self, batch: Batch, *, natively: bool = False) -> list[Ids]:
        blocks = batch.encode(self.sources, natively=natively)
        if len(blocks) > 1:  # Then the table's whole gradient names each row once.
            blocks = [block.with_cells() for block in blocks]
        return blocks

    def embed(self, blocks: Sequence[Ids]) -> list[Piece]:
        pairs = zip(blocks, self.table.pool_all(blocks, self.pooling), strict=True)
        return [self.piece(block.names, vectors) for block, vectors in pairs]


class Plan:
    """The fused form of a list of dense or sequence columns.

    `tables` names the embedding columns of each fused table in row order. It decides the
    variables and their order, so it is saved, and its default is part of the saved format.
    """

    def __init__(self, columns: list[Column], fuse: bool, tables: list[list[str]] | None):
        self.columns = {column.name: column for column in columns}
        fusable = [c for c in columns if fuse and is_built_in(c)]
        self._rules = {c.name: c.lookup() for c in fusable if pools_rows(c)}
        self._parts = {name: rule.part for name, rule in self._rules.items() if rule.part}
        self.tables = self._default_tables() if tables is None else tables
        self._shared = [name for name in self._rules if name not in self._parts]
        self.counted: list[Source] = []
        self._width = 0
        for column in columns:
            if fuse and (ids := counted_ids(column)):
                self.counted.append(Source(column.name, ids, self._width, strict=False))
                self._width += ids.num_buckets
        fused = {*itertools.chain(*self.tables, self._shared), *(s.name for s in self.counted)}
        self.plain = [column for column in columns if column.name not in fused]
        self.groups: list[Group] = []
        self._fused_rows: dict[str, Rows] = {}

    def _default_tables(self) -> list[list[str]]:
        """One table for each kind, dimension and trainability, its columns in output order."""
        # A column that a custom one reads needs a variable of its own.
        parents = {p for column in lineage(self.columns.values()) for p in parent_columns(column)}
        tables = collections.defaultdict(list)
        for name, part in self._parts.items():
            if self.columns[name] not in parents:
                tables[part.layout].append(name)
        return list(tables.values())

    def create_state(self, state: StateManager, others: Sequence[Column]) -> None:
        """Creates the fused tables, then whatever these columns and `others` ask for."""
        for number, names in enumerate(self.tables):
            table = make_table(state, None, f"table_{number}", [self._parts[n] for n in names])
            table.create()
            self._fused_rows |= table.rows()
        fused = [self.columns[name] for name in self._fused_rows]
        for column in lineage([*self.columns.values(), *others]):
            # A custom column may have created its parent's variables, as the old stack required.
            if column not in fused and not state._variables[as_given(column)]:
                column.create_state(state)
        groups: dict[object, Group] = {}
        rows = self.rows(state)
        for name in [*self._fused_rows, *self._shared]:
            (table, start, _), lookup = rows[name], self._rules[name]
            ids, pooling = lookup.ids, lookup.pooling
            group = groups.setdefault((id(table.variable()), pooling), Group(table, pooling, []))
            group.sources.append(Source(name, ids, start))
        self.groups = list(groups.values())

    def rows(self, state: StateManager) -> dict[str, Rows]:
        """Where each column that has a table keeps its rows."""
        rows = dict(self._fused_rows)
        for name, column in self.columns.items():
            if name not in rows and pools_rows(column):
                table = column.lookup().table(state)
                with contextlib.suppress(ValueError):  # A subclass may have variables of its own.
                    table.variable()
                    rows[name] = Rows(table, 0, table.height)
        return rows

    def count(self, batch: Batch) -> list[Piece]:
        """The outputs of the fused indicator and bucketized columns."""
        if not self.counted:
            return []
        names = [source.name for source in self.counted]
        return [Piece(names, multi_hot(batch.encode(self.counted), self._width))]

    def dense_pieces(self, batch: Batch) -> list[Piece]:
        """The outputs of all but the fused lookups."""
        counted = [self.columns[source.name] for source in self.counted]
        supplied = any(column in batch.keys for column in counted)
        pieces = [] if supplied else self.count(batch)
        alone = self.plain + (counted if supplied else [])
        return pieces + [Piece([column.name], dense_output(column, batch)) for column in alone]

    def widths(self) -> dict[str, int]:
        return {name: width_of(column) for name, column in self.columns.items()}

    def slices(self) -> dict[str, slice]:
        """Where each column lies in the concatenated output."""
        edges = itertools.pairwise(itertools.accumulate(self.widths().values(), initial=0))
        return {name: slice(*edge) for name, edge in zip(self.columns, edges, strict=True)}

    def in_order(self, pieces: Iterable[Piece], *, apart: bool = False) -> list[tf.Tensor]:
        return list(self.runs(pieces, apart=apart).values())

    def runs(self, pieces: Iterable[Piece], *, apart: bool = False) -> dict[str, tf.Tensor]:
        """The pieces in output order, by their first columns.

        They are cut only where that order needs it, or `apart` at every column.
        """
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
        return {name: runs[start] for name, start in place.items() if start in runs}


def counted_ids(column: Column) -> Column | None:
    """The ids whose multi-hot is the column's output, if it is built in."""
    lookup = column.lookup() if is_built_in(column) else None
    return None if lookup is None or lookup.pooling else lookup.ids


def dense_output(column: Column, batch: Batch) -> tf.Tensor:
    """What a column gives when it runs alone, as `[B, width]`."""
    dense = call_with_training(
        as_given(column).get_dense_tensor, batch.cache, batch.state, training=batch.training
    )
    return as_rows(column.name, tf.cast(dense, tf.float32), width_of(column))
