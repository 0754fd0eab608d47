"""What each column takes over in a warm start, from the column of its name.

It is all collected in a `Transfer` before anything changes.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import (
    Column,
    Unmovable,
    as_given,
    changed_settings,
    id_source,
    is_built_in,
    is_categorical,
    lineage,
    pools_rows,
    raw_keys,
    settings_of,
    width_of,
)
from tfext._tables import Rows, copies, fetch, rows_at_once, shard_of, write_rows
from tfext.layers import FeatureLayer, LinearFeatures

Step: TypeAlias = Callable[[], object]


class Move(NamedTuple):
    """Entries of one variable that go to another: all, or `sources` to `places` along some axes."""

    new: keras.Variable
    old: keras.Variable
    places: np.ndarray | None = None
    sources: np.ndarray | None = None
    axes: tuple[int, ...] = (0,)
    clears: bool = False  # Whether the entries that get nothing become zero.

    def run(self) -> None:
        if self.places is None:
            self.new.assign(self.old.numpy())
            return
        if self.clears:
            self.new.assign(tf.zeros(self.new.shape, self.new.dtype))
        if self.axes == (0,):
            new, old = self.new.value, self.old.value
            read = functools.partial(fetch, old) if shard_of(old) else copies(old)[0].sparse_read
            self.by_pieces(read, functools.partial(write_rows, new))
        else:
            values = self.new.numpy()
            to, of = (
                np.ix_(
                    *(at if n in self.axes else range(size) for n, size in enumerate(values.shape))
                )
                for at in (self.places, self.sources)
            )
            values[to] = self.old.numpy()[of]
            self.new.assign(values)

    def by_pieces(
        self,
        read: Callable[[tf.Tensor], tf.Tensor],
        write: Callable[[tf.Tensor, tf.Tensor], None],
    ) -> None:
        """Moves rows without a copy of a whole table. A worker reads only those it is to hold."""
        places, sources = np.asarray(self.places), np.asarray(self.sources)
        step = rows_at_once(self.new.shape)
        for start in range(0, len(places), step):
            to, of = (tf.constant(each[start : start + step]) for each in (places, sources))
            if shard := shard_of(self.new):
                to, of = (tf.boolean_mask(each, shard.owns(to)) for each in (to, of))
            write(to, read(of))

    def of_state(self, new: keras.Variable, old: keras.Variable) -> "Move":
        """The same move between two variables of optimizers, which may lack a moved axis."""
        axes = tuple(n for n in self.axes if new.shape[n : n + 1] == self.new.shape[n : n + 1])
        return self._replace(new=new, old=old, axes=axes, clears=False) if axes else Move(new, old)


@dataclasses.dataclass(frozen=True)
class Change:
    """How many of a column's rows, or without any its outputs, were kept, are new or are gone."""

    layer: str
    column: str
    kept: int
    new: int
    dropped: int
    note: str = ""


@dataclasses.dataclass
class Transfer:
    """The steps that give a model its weights, and what is to be reported of them."""

    steps: list[Step] = dataclasses.field(default_factory=list)
    moves: list[Move] = dataclasses.field(default_factory=list)  # For the optimizer to follow.
    changes: list[Change] = dataclasses.field(default_factory=list)
    # The old row of each new one, by variable and first row, since columns may share a table.
    row_maps: dict[tuple[int, int], np.ndarray] = dataclasses.field(default_factory=dict)

    def add(self, move: Move, step: Step | None = None) -> None:
        """Adds a move, which `step` makes if its own `run` cannot."""
        self.steps.append(step or move.run)
        self.moves.append(move)


def plan_layer(transfer: Transfer, new: FeatureLayer, old: FeatureLayer | None) -> np.ndarray:
    """Adds a layer's steps. Returns the old place of each of its dense outputs, or -1."""
    if old is None:
        for column in new.plan.columns:
            transfer.changes.append(
                Change(new.name, column.name, 0, _size(column), 0, "new column")
            )
        return np.full(sum(new.plan.widths.values()), -1)
    return _LayerPair(transfer, new, old).plan()


def removed(layer: str, columns: list[Column]) -> list[Change]:
    return [Change(layer, column.name, 0, 0, _size(column), "removed") for column in columns]


def _size(column: Column) -> int:
    source = id_source(column)
    return int(source.num_buckets) if is_categorical(source) else width_of(column)


class _LayerPair:
    """A feature layer, and the earlier one whose weights it takes."""

    def __init__(self, transfer: Transfer, new: FeatureLayer, old: FeatureLayer) -> None:
        self._transfer, self._new, self._old = transfer, new, old
        self._states = new.plan.state, old.plan.state
        self._embeddings = new.plan.embeddings, old.plan.embeddings
        self._tables = new.plan.tables, old.plan.tables
        self._variables = {id(v.value): v for layer in (new, old) for v in layer.weights}

    def plan(self) -> np.ndarray:
        new, old, transfer = self._new, self._old, self._transfer
        earlier = {column.name: column for column in old.plan.columns}
        slices, old_slices = new.plan.slices, old.plan.slices
        sources, kept = np.full(sum(new.plan.widths.values()), -1), []
        for column in new.plan.columns:
            name, before = column.name, earlier.pop(column.name, None)
            if before is None:
                transfer.changes.append(Change(new.name, name, 0, _size(column), 0, "new column"))
                continue
            try:
                rows, outputs = self._plan_column(column, before)
            except Unmovable as reason:
                counts, note = (0, _size(column), _size(before)), f"starts anew: {reason}"
            else:
                if name in slices:
                    sources[slices[name]] = np.where(
                        outputs < 0, -1, outputs + old_slices[name].start
                    )
                count = int(np.count_nonzero(rows >= 0))
                counts = count, len(rows) - count, _size(before) - count
                note = self._note(column, before)
                kept.append(column)
            transfer.changes.append(Change(new.name, name, *counts, note))
        transfer.changes += removed(new.name, list(earlier.values()))
        transfer.steps.append(functools.partial(new.saved_state.copy_held, old.saved_state))
        transfer.steps.append(functools.partial(self._copy_inputs, kept))
        if isinstance(new, LinearFeatures) and isinstance(old, LinearFeatures):
            transfer.add(Move(new.bias, old.bias))
        return sources

    def _note(self, column: Column, before: Column) -> str:
        """Says why a column that keeps its rows may still give some records other numbers."""
        now = settings_of(column) | self._new.saved_state.settings
        then = settings_of(before) | self._old.saved_state.settings
        changes = [f"its {name} was {then[name]!r:.40}" for name in changed_settings(then, now)]
        return f"some scores change: {', '.join(changes)}" if changes else ""

    def _copy_inputs(self, kept: list[Column]) -> None:
        """The kept rows were trained on the features in the forms that the old layer remembers."""
        state = self._old.plan.inputs.get_state()
        keys = {key for column in lineage(kept) for key in raw_keys(column)}
        specs = {key: spec for key, spec in state["specs"].items() if key in keys}
        if state["trained"]:
            self._new.plan.inputs.set_state(state | {"specs": specs})

    def _plan_column(self, column: Column, before: Column) -> tuple[np.ndarray, np.ndarray]:
        """Returns the old place of each of the column's rows, and of each of its outputs."""
        rows = outputs = column.row_map(before, *self._states)
        ours, theirs = (embeddings.get(column.name) for embeddings in self._embeddings)
        if ours and theirs:
            if ours.table.dimension != theirs.table.dimension:
                raise Unmovable(f"its dimension was {theirs.table.dimension}")
            self._plan_rows(column.name, ours, theirs, rows)
            outputs = np.arange(width_of(column))
        if isinstance(self._new, LinearFeatures):
            ours, theirs = (tables[column.name] for tables in self._tables)
            self._plan_rows(column.name, ours, theirs, outputs)
        for pair in zip(lineage([column]), lineage([before]), strict=False):
            self._plan_state(*pair)
        return rows, outputs

    def _plan_state(self, column: Column, before: Column) -> None:
        """What a column keeps beside a table: a dynamic vocabulary, or variables of its own."""
        state, old_state = self._states
        if (ours := column.encoder().vocabulary) and (theirs := before.encoder().vocabulary):
            self._transfer.steps.append(functools.partial(ours(state).take_over, theirs(old_state)))
        elif not is_built_in(column) and not pools_rows(column):
            earlier = old_state.variables[as_given(before)]
            for name, variable in state.variables[as_given(column)].items():
                if name in earlier and earlier[name].shape == variable.shape:
                    self._transfer.add(Move(variable, earlier[name]))

    def _plan_rows(self, name: str, new: Rows, old: Rows, rows: np.ndarray) -> None:
        known = self._transfer.row_maps.setdefault((id(new.table.variable()), new.start), rows)
        if known is not rows:
            if not np.array_equal(known, rows):
                raise ValueError(
                    f"Column {name!r} shares its table with a column whose vocabulary changed in "
                    "another way. Give them one vocabulary. No weight was changed."
                )
            return
        ours, theirs = (self._variables[id(each.table.variable())] for each in (new, old))
        move = Move(
            ours, theirs, np.flatnonzero(rows >= 0) + new.start, rows[rows >= 0] + old.start
        )
        self._transfer.add(move, lambda: move.by_pieces(old.table.gather, new.table.write))
