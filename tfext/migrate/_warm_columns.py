"""What each column of a feature layer takes over from the column of its name."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import (
    FeatureColumn,
    Unmovable,
    as_given,
    id_source,
    is_built_in,
    is_categorical,
    lineage,
    pools_rows,
    width_of,
)
from tfext._compat import shard_of
from tfext._tables import Rows, copies, fetch, rows_at_once, write_rows
from tfext.layers import FeatureLayer, LinearFeatures, plan_of


class Move(NamedTuple):
    """Entries of one variable that go to another, with their optimizer state."""

    new: keras.Variable
    old: keras.Variable
    places: np.ndarray | slice = slice(None)
    sources: np.ndarray | slice = slice(None)
    axis: int = 0

    def between(self, new: keras.Variable, old: keras.Variable) -> "Move":
        return self._replace(new=new, old=old)

    def run(self) -> None:
        if isinstance(self.places, slice):
            self.new.assign(self.old.numpy())
        elif self.axis == 0:
            new, old = self.new.value, self.old.value
            read = functools.partial(fetch, old) if shard_of(old) else copies(old)[0].sparse_read
            self.by_pieces(read, functools.partial(write_rows, new))
        else:
            values = self.new.numpy()
            values.swapaxes(0, self.axis)[self.places] = self.old.numpy().swapaxes(0, self.axis)[
                self.sources
            ]
            self.new.assign(values)

    def by_pieces(self, read: Callable[..., tf.Tensor], write: Callable[..., None]) -> None:
        """Copies no whole table. A worker reads only the rows that it is to hold."""
        places, sources = np.asarray(self.places), np.asarray(self.sources)
        step = rows_at_once(self.new.shape)
        for start in range(0, len(places), step):
            to, of = (tf.constant(each[start : start + step]) for each in (places, sources))
            if share := shard_of(self.new):
                to, of = (tf.boolean_mask(each, share.owns(to)) for each in (to, of))
            write(to, read(of))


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
class Plan:
    """All that a warm start will do. Nothing happens until all of it is known to be possible."""

    steps: list[Callable[[], object]] = dataclasses.field(default_factory=list)
    moves: list[Move] = dataclasses.field(default_factory=list)  # For the optimizer to follow.
    changes: list[Change] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)
    shared: dict[tuple[int, int], np.ndarray] = dataclasses.field(default_factory=dict)

    def add(self, move: Move) -> None:
        self.steps.append(move.run)
        self.moves.append(move)


def plan_layer(plan: Plan, new: FeatureLayer, old: FeatureLayer | None) -> np.ndarray:
    """Returns, for each of the layer's dense outputs, the old one that it stands for, or -1."""
    earlier = {} if old is None else {column.name: column for column in old.plan.columns}
    outputs = [np.zeros(0, int)]
    for column in new.plan.columns:
        before, kept = earlier.pop(column.name, None), np.full(_width(new, column), -1)
        try:
            if old is None or before is None:
                raise Unmovable("")
            rows, within = _plan_column(plan, new, old, column, before)
            if len(kept):
                kept = np.where(within < 0, -1, within + old.plan.slices[column.name].start)
            count = int(np.count_nonzero(rows >= 0))
            counts, note = (count, len(rows) - count, _size(before) - count), ""
        except Unmovable as reason:
            counts = 0, _size(column), 0 if before is None else _size(before)
            note = "new column" if before is None else f"starts anew: {reason}"
        plan.changes.append(Change(new.name, column.name, *counts, note))
        outputs.append(kept)
    plan.changes += list(dropped(new.name, list(earlier.values())))
    if old is not None:
        plan.steps.append(functools.partial(new.saved_state.copy_held, old.saved_state))
        if isinstance(new, LinearFeatures):
            plan.add(Move(new.bias, old.bias))
    return np.concatenate(outputs)


def dropped(layer: str, columns: list[FeatureColumn]) -> Iterator[Change]:
    return (Change(layer, column.name, 0, 0, _size(column), "removed") for column in columns)


def _width(layer: FeatureLayer, column: FeatureColumn) -> int:
    return width_of(column) if column.name in layer.plan.dense else 0


def _size(column: FeatureColumn) -> int:
    source = id_source(column)
    return int(source.num_buckets) if is_categorical(source) else width_of(column)


def _plan_column(
    plan: Plan, new: FeatureLayer, old: FeatureLayer, column: FeatureColumn, before: FeatureColumn
) -> tuple[np.ndarray, np.ndarray]:
    """The old place of each of its rows, and of each of its outputs."""
    rows = column.row_map(before, new.plan.state, old.plan.state)
    tables = [layer.plan.embeddings.get(column.name) for layer in (new, old)]
    outputs = rows
    if tables[0] and tables[1]:
        if tables[0].table.dimension != tables[1].table.dimension:
            raise Unmovable(f"its dimension was {tables[1].table.dimension}")
        _plan_rows(plan, new, old, column.name, tables[0], tables[1], rows)
        outputs = np.arange(width_of(column))
    if isinstance(new, LinearFeatures):
        pair = plan_of(new).tables[column.name], plan_of(old).tables[column.name]
        _plan_rows(plan, new, old, column.name, *pair, outputs)
    for ours, theirs in zip(lineage([column]), lineage([before]), strict=False):
        if (growing := ours.encoder().vocabulary) and (grown := theirs.encoder().vocabulary):
            plan.steps.append(
                functools.partial(growing(new.plan.state).take_over, grown(old.plan.state))
            )
        elif not is_built_in(ours) and not pools_rows(ours):
            earlier = old.plan.state.variables[as_given(theirs)]
            for name, variable in new.plan.state.variables[as_given(ours)].items():
                if name in earlier and earlier[name].shape == variable.shape:
                    plan.add(Move(variable, earlier[name]))
    return rows, outputs


def _plan_rows(
    plan: Plan,
    layer: FeatureLayer,
    old_layer: FeatureLayer,
    name: str,
    new: Rows,
    old: Rows,
    rows: np.ndarray,
) -> None:
    places, sources = np.flatnonzero(rows >= 0) + new.start, rows[rows >= 0] + old.start
    known = plan.shared.setdefault((id(new.table.variable()), new.start), rows)
    if known is not rows:
        if not np.array_equal(known, rows):
            raise ValueError(
                f"Column {name!r} shares its table with a column whose vocabulary changed in "
                "another way. Give them one vocabulary. No weight was changed."
            )
        return
    variables = (
        next(weight for weight in owner.weights if weight.value is each.table.variable())
        for owner, each in ((layer, new), (old_layer, old))
    )
    move = Move(next(variables), next(variables), places, sources)
    plan.steps.append(lambda: move.by_pieces(old.table.gather, new.table.write))
    plan.moves.append(move)
