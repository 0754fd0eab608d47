"""Starts a model from an earlier one whose columns may differ."""

import dataclasses
import os
from collections.abc import Sequence

import keras

from tfext._columns import FeatureColumn
from tfext._compat import has_shards
from tfext._compat.models import all_layers
from tfext._core.report import Report
from tfext._core.spelling import suggest
from tfext._tables import collective_scope, workers_of
from tfext.layers import FeatureLayer, plan_of
from tfext.migrate._warm_columns import Change, Move, Plan, dropped, plan_layer
from tfext.migrate._warm_layers import paired, plan_others, refusal
from tfext.optimizers import parts_of, state_of


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class WarmStart(Report):
    changes: Sequence[Change]

    def __getitem__(self, column: FeatureColumn | str) -> Change:
        name, by_name = getattr(column, "name", column), {c.column: c for c in self.changes[::-1]}
        if name not in by_name:
            raise KeyError(
                f"The report has no column {name!r}. {suggest(name, by_name, 'columns')}"
            )
        return by_name[name]


def warm_start(
    model: keras.Model, source: keras.Model | str | os.PathLike[str], *, optimizer: bool = True
) -> WarmStart:
    """Gives a model the weights of an earlier one, each row by the value that it stands for.

    Columns pair by name. Vocabularies may be reordered, grown or shrunk, and columns added or
    removed; the next layer's weights follow, and start at zero for what is new. A column with
    another bucket count, dimension or normalizer starts anew, and the report says so.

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
    plan, outputs = Plan(), {}
    pairs, gone = paired(_feature_layers(model), _feature_layers(source))
    for new, old in pairs:
        if old is not None and getattr(new, "units", 1) != getattr(old, "units", 1):
            raise refusal(new, f"it has {new.units} units, and had {old.units}")
        outputs[new] = plan_layer(plan, new, old)
    plan.changes += [change for old in gone for change in dropped(old.name, old.plan.columns)]
    plan_others(plan, model, source, pairs, gone, outputs)
    if optimizer:
        _plan_optimizer(plan, model, source)
    with collective_scope():
        for step in plan.steps:
            step()
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.finalize_state()  # It computes with copies of its weights.
    rows = [
        [c.layer, c.column, f"{c.kept:,}", f"{c.new:,}", f"{c.dropped:,}", c.note]
        for c in plan.changes
    ]
    headers = ["Layer", "Column", "Kept", "New", "Dropped", "Note"]
    return WarmStart(
        f"Warm start from {source.name!r}", headers, rows, plan.notes, changes=plan.changes
    )


def _feature_layers(model: keras.Model) -> list[FeatureLayer]:
    found = [layer for layer in all_layers(model) if isinstance(layer, FeatureLayer)]
    with model.distribute_strategy.scope():
        for layer in found:
            plan_of(layer)
    return found


def _plan_optimizer(plan: Plan, model: keras.Model, source: keras.Model) -> None:
    ours, theirs = (parts_of(getattr(each, "optimizer", None)) for each in (model, source))
    if not (theirs and theirs[0].built):
        return
    names = [
        " around ".join(type(part).__name__ for part in parts) or "none" for parts in (ours, theirs)
    ]
    if names[0] != names[1]:
        plan.notes.append(f"The optimizer starts anew: it is {names[0]}, and was {names[1]}.")
        return
    if not ours[0].built:
        with model.distribute_strategy.scope():
            ours[0].build(model.trainable_variables)
    for new, old in zip(ours, theirs, strict=True):
        # Its step counts and loss scale. The learning rate stays the one that it was given.
        scalars = [
            [v for v in x.variables if not v.ndim and v.name != "learning_rate"] for x in (new, old)
        ]
        plan.steps += [Move(a, b).run for a, b in zip(*scalars, strict=False) if a.name == b.name]
        for move in plan.moves:
            earlier = state_of(old, move.old)
            for name, (held, _) in state_of(new, move.new).items():
                if name in earlier and held.ndim == move.new.ndim:
                    is_spread = (
                        held.shape[move.axis : move.axis + 1]
                        == move.new.shape[move.axis : move.axis + 1]
                    )
                    whole = Move(held, earlier[name].variable)
                    plan.steps.append((move.between(*whole[:2]) if is_spread else whole).run)
