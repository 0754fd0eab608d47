"""Starts a model from an earlier one whose columns may differ."""

import dataclasses
import os
from collections.abc import Sequence

import keras
import numpy as np

from tfext._columns import FeatureColumn, name_of
from tfext._core import TextTable, suggest
from tfext._tables import collective_scope, has_shards, workers_of
from tfext._training import copy_head
from tfext.layers import FeatureLayer, LinearFeatures, all_or_nothing, feature_layers, plan_of
from tfext.migrate._warm_columns import Change, Move, Transfer, plan_layer, removed
from tfext.migrate._warm_layers import OutputMap, moves_after_columns, paired, refusal
from tfext.optimizers import follow_weights, parts_of, state_of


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


def _planned(model: keras.Model, source: keras.Model) -> Transfer:
    """The steps for the feature layers, and then for the layers that read them."""
    transfer, maps = Transfer(), []
    pairs, gone = paired(_built_layers(model), _built_layers(source))
    for new, old in pairs:
        if isinstance(old, LinearFeatures) and new.units != old.units:
            raise refusal(new, f"it has {new.units} units, and had {old.units}")
        maps.append(OutputMap(new, old, plan_layer(transfer, new, old)))
    for old in gone:
        transfer.changes += removed(old.name, old.plan.columns)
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
