"""Starts a model from an earlier one whose columns may differ.

Each column takes over from the column of its name. All is planned before anything changes.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import keras
import numpy as np

from tfext._columns import (
    Column,
    FeatureColumn,
    Unmovable,
    as_given,
    changed_settings,
    id_source,
    is_built_in,
    is_categorical,
    lineage,
    name_of,
    pools_rows,
    raw_keys,
    settings_of,
    width_of,
)
from tfext._core import TextTable, suggest
from tfext._tables import Rows, collective_scope, has_shards, workers_of
from tfext._training import copy_head
from tfext.layers import FeatureLayer, LinearFeatures, all_or_nothing, feature_layers, plan_of
from tfext.migrate._moves import Move, OutputMap, moves_after_columns, paired, refusal
from tfext.optimizers import follow_weights, parts_of, state_of

Step: TypeAlias = Callable[[], object]


@dataclasses.dataclass(frozen=True)
class Change:
    """How many of a column's rows, or without any its outputs, were kept, are new or are gone."""

    layer: str
    column: str
    kept: int
    new: int
    dropped: int
    note: str = ""


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class WarmStart(TextTable):
    """The report of `warm_start`, which gives each column's `Change`."""

    changes: Sequence[Change]

    def __getitem__(self, column: FeatureColumn | str) -> Change:
        name, by_name = name_of(column), {change.column: change for change in self.changes[::-1]}
        if name not in by_name:
            hint = suggest(name, by_name, "columns")
            raise KeyError(f"The report has no column {name!r}. {hint}")
        return by_name[name]


def warm_start(
    model: keras.Model, source: keras.Model | str | os.PathLike[str], *, optimizer: bool = True
) -> WarmStart:
    """Gives a model the weights of an earlier one, each row by the value that it stands for.

    Columns pair by name. Vocabularies may be reordered, grown or shrunk, and columns added or
    removed; the next layer's weights follow, and start at zero for what is new. A column with
    another bucket count, dimension or normalizer starts anew, and the report says so.

    - A new value starts as initialized in an embedding, and at zero in an indicator or a linear
      layer. Unknown values' buckets start anew if their number changes. A new column of `deep_fm`
      changes its scores at once, through the pairwise term.
    - A cross is kept if its vocabularies only grew at the end. Unless `adapt` extended them, its
      combinations with unknown values then fall on other rows.
    - A dynamic vocabulary that shrinks keeps the values that it would evict last.
    - Changed columns may feed `Dense`, `Conv1D` and recurrent layers, through concatenations,
      activations and normalizations.
    - The learning rate stays the new model's. A ready model also takes the classes and label scale.

    >>> def model(*items):
    ...     item = fc.categorical_column_with_vocabulary_list("item", items)
    ...     return tfext.models.dnn([fc.embedding_column(item, 4)])
    >>> report = tfext.warm_start(model("r", "q", "p"), model("p", "q"))
    >>> report["item_embedding"].kept, report["item_embedding"].new
    (2, 1)

    Args:
        model: The new model, whose other layers are those of `source`.
        source: A model, or the path of a `.keras` file. It is not changed. If either model has
            sharded tables, every worker makes the same call.
        optimizer: Whether to move the optimizer's state and step count too. Compile `model` first.

    Returns:
        A report to print or to show in a notebook. `report[column]` has the numbers of rows that
        are `kept`, `new` and `dropped`, and a `note`.

    Raises:
        ValueError: The other layers differ, or cannot follow the columns. No weight has changed.
    """
    if isinstance(source, str | os.PathLike):
        source = keras.models.load_model(source)
    for name, given in ("model", model), ("source", source):
        if not isinstance(given, keras.Model):
            raise TypeError(f"`{name}` must be a Keras 3 model, but got a {type(given).__name__}.")
    if not source.built:
        raise ValueError(
            f"The source, {source.name!r}, has no weights yet. Train or load it first."
        )

    sharded = [each for each in (model, source) if has_shards(each)]
    if sharded and (workers := workers_of(sharded[0].distribute_strategy)):
        workers.barrier("warm_start")

    transfer = _planned(model, source)
    state_moves, notes = _plan_optimizer(model, source, transfer.moves) if optimizer else ([], [])
    with collective_scope(), all_or_nothing(model):
        for step in transfer.steps:
            step()
        copy_head(model, source)
        follow_weights(model.weights)
        for move in state_moves:
            move.run()

    headers = ["Layer", "Column", "Kept", "New", "Dropped", "Note"]
    rows = [
        [c.layer, c.column, f"{c.kept:,}", f"{c.new:,}", f"{c.dropped:,}", c.note]
        for c in transfer.changes
    ]
    title = f"Warm start from {source.name!r}"
    return WarmStart(title, headers, rows, notes, changes=transfer.changes)


@dataclasses.dataclass
class _Transfer:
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


def _planned(model: keras.Model, source: keras.Model) -> _Transfer:
    """The steps for the feature layers, and then for the layers that read them."""
    transfer, maps = _Transfer(), []
    pairs, gone = paired(_built_layers(model), _built_layers(source))
    for new, old in pairs:
        if isinstance(old, LinearFeatures) and new.units != old.units:
            raise refusal(new, f"it has {new.units} units, and had {old.units}")
        if old is None:
            transfer.changes += _unpaired(new.name, new.plan.columns, [])
            sources = np.full(sum(new.plan.widths.values()), -1)
        else:
            sources = _LayerPair(transfer, new, old).plan()
        maps.append(OutputMap(new, old, sources))
    for old in gone:
        transfer.changes += _unpaired(old.name, [], old.plan.columns)
        maps.append(OutputMap(None, old, np.zeros(0, int)))
    for move in moves_after_columns(model, source, maps):
        transfer.add(move)
    return transfer


def _built_layers(model: keras.Model) -> list[FeatureLayer]:
    layers = feature_layers(model)
    with model.distribute_strategy.scope():
        for layer in layers:
            plan_of(layer)
    return layers


def _unpaired(layer: str, new: Iterable[Column], removed: Iterable[Column]) -> list[Change]:
    """The changes of columns that only one of the two models has."""
    added = [Change(layer, column.name, 0, _size(column), 0, "new column") for column in new]
    return added + [
        Change(layer, column.name, 0, 0, _size(column), "removed") for column in removed
    ]


def _size(column: Column) -> int:
    source = id_source(column)
    return int(source.num_buckets) if is_categorical(source) else width_of(column)


class _LayerPair:
    """A feature layer, and the earlier one whose weights it takes."""

    def __init__(self, transfer: _Transfer, new: FeatureLayer, old: FeatureLayer) -> None:
        self._transfer, self._new, self._old = transfer, new, old
        self._states = new.plan.state, old.plan.state
        self._embeddings = new.plan.embeddings, old.plan.embeddings
        self._tables = new.plan.tables, old.plan.tables
        self._variables = {id(v.value): v for layer in (new, old) for v in layer.weights}

    def plan(self) -> np.ndarray:
        """Adds the layer's steps. Returns the old place of each of its dense outputs, or -1."""
        new, old, transfer = self._new, self._old, self._transfer
        earlier = {column.name: column for column in old.plan.columns}
        slices, old_slices = new.plan.slices, old.plan.slices
        sources, kept = np.full(sum(new.plan.widths.values()), -1), []
        for column in new.plan.columns:
            name, before = column.name, earlier.pop(column.name, None)
            if before is None:
                transfer.changes += _unpaired(new.name, [column], [])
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
        transfer.changes += _unpaired(new.name, [], earlier.values())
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


def _plan_optimizer(
    model: keras.Model, source: keras.Model, moves: list[Move]
) -> tuple[list[Move], list[str]]:
    """The moves of the optimizer's state, which follow those of the weights, and any notes."""
    ours, theirs = (parts_of(each.optimizer) if each.compiled else [] for each in (model, source))
    if not (theirs and theirs[0].built):
        return [], []
    now, before = (
        " around ".join(type(part).__name__ for part in parts) or "none" for parts in (ours, theirs)
    )
    if now != before:
        return [], [f"The optimizer starts anew: it is {now}, and was {before}."]
    if not ours[0].built:
        with model.distribute_strategy.scope():
            ours[0].build(model.trainable_variables)
    found = []
    for new, old in zip(ours, theirs, strict=True):
        found += [
            Move(a, b)
            for a, b in zip(_counters(new), _counters(old), strict=False)
            if a.name == b.name
        ]
        for move in moves:
            earlier = state_of(old, move.old)
            for name, state in state_of(new, move.new).items():
                if name in earlier and state.variable.ndim == move.new.ndim:
                    found.append(move.of_state(state.variable, earlier[name].variable))
    return found, []


def _counters(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """The step counts and the loss scale. The learning rate stays the one that was given."""
    return [each for each in optimizer.variables if not each.ndim and each.name != "learning_rate"]
