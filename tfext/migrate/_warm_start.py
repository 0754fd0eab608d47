"""Starts a model from an earlier one whose columns may differ."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfext._columns.protocol import FeatureColumn
from tfext._compat.layers import own_variables
from tfext._compat.models import all_layers
from tfext._core.report import Report
from tfext._core.spelling import suggest
from tfext.layers import FeatureLayer
from tfext.migrate._new import is_automatic
from tfext.migrate._warm_columns import Change, Move, Plan, dropped, plan_layer
from tfext.migrate._warm_probe import acts_by_position, markers, probe, sources_of
from tfext.optimizers import parts_of, state_of

_Layer = TypeVar("_Layer", bound=keras.Layer)
# The axis of each kind's first weight along which its inputs lie.
_INPUT_AXES = {
    keras.layers.Dense: 0,
    keras.layers.EinsumDense: 0,
    keras.layers.RNN: 0,
    keras.layers.Conv1D: 1,
}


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
        source: A model, or the path of a `.keras` file. It is not changed.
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

    plan, outputs = Plan(), {}
    pairs, gone = _paired(_feature_layers(model), _feature_layers(source))
    for new, old in pairs:
        if old is not None and getattr(new, "units", 1) != getattr(old, "units", 1):
            raise _refusal(new, f"it has {new.units} units, and had {old.units}")
        outputs[new] = plan_layer(plan, new, old)
    plan.changes += [change for old in gone for change in dropped(old.name, old._columns.own)]
    _plan_others(plan, model, source, pairs, gone, outputs)
    if optimizer:
        _plan_optimizer(plan, model, source)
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


def _refusal(layer: keras.Layer, reason: str) -> ValueError:
    return ValueError(
        f"Layer {layer.name!r} cannot be warm-started: {reason}. No weight was changed. Keep that "
        "part of the model as it was, or move rows by hand with get_table and set_table."
    )


def _feature_layers(model: keras.Model) -> list[FeatureLayer]:
    found = [layer for layer in all_layers(model) if isinstance(layer, FeatureLayer)]
    with model.distribute_strategy.scope():
        for layer in found:
            layer._ensure_built()
    return found


def _weighted_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers with weights of their own. A recurrent one counts as one with its cell."""
    whole = [x for x in all_layers(model) if isinstance(x, FeatureLayer | keras.layers.RNN)]
    inner = {id(each) for layer in whole for each in all_layers(layer)[1:]}
    layers = (
        x for x in all_layers(model) if id(x) not in inner and not isinstance(x, FeatureLayer)
    )
    return [layer for layer in layers if _weights(layer)]


def _weights(layer: keras.Layer) -> list[keras.Variable]:
    return layer.weights if isinstance(layer, keras.layers.RNN) else own_variables(layer)


def _paired(
    new: list[_Layer], old: list[_Layer]
) -> tuple[list[tuple[_Layer, _Layer | None]], list[_Layer]]:
    """Layers of one class pair by the names that they were given, and the others in order."""
    left, twins = list(old), {}
    for by_name in True, False:
        for layer in new:
            fitting = [x for x in left if type(x).__name__ == type(layer).__name__]
            fitting = [
                x for x in fitting if not by_name or (x.name == layer.name and not is_automatic(x))
            ]
            if fitting and id(layer) not in twins:
                twins[id(layer)] = fitting[0]
                left.remove(fitting[0])
    return [(layer, twins.get(id(layer))) for layer in new], left


def _plan_others(
    plan: Plan,
    model: keras.Model,
    source: keras.Model,
    features: list[tuple[FeatureLayer, FeatureLayer | None]],
    gone: list[FeatureLayer],
    outputs: dict[FeatureLayer, np.ndarray],
) -> None:
    runs = _marked_outputs(features, gone, outputs)
    if not model.built:
        with model.distribute_strategy.scope():
            probe(model, runs[0], [])
    pairs, spare = _paired(_weighted_layers(model), _weighted_layers(source))
    for layer in [*spare, *(new for new, old in pairs if old is None)]:
        raise _refusal(
            layer, f"the {'new' if layer in spare else 'earlier'} model has no such layer"
        )
    ours, theirs = ([pair[side] for pair in pairs] for side in (0, 1))
    arrivals = []
    if gone or any(
        old is None or not np.array_equal(outputs[new], np.arange(_width(old)))
        for new, old in features
    ):
        sides = [(model, ours)] * 2 + [(source, theirs)] * 2
        arrivals = [
            probe(each, run, watched) for (each, watched), run in zip(sides, runs, strict=True)
        ]
    for number, (new, old) in enumerate(zip(ours, theirs, strict=True)):
        calls = zip(*(each[number] for each in arrivals), strict=True)
        found = [(sources_of(call[:2], call[2:]), call[2].shape[-1]) for call in calls]
        if any(sources is None or not np.array_equal(sources, found[0][0]) for sources, _ in found):
            raise _refusal(new, "its input mixes the columns in a way that has changed with them")
        sources, width = found[0] if found else (None, 0)
        is_same = sources is None or np.array_equal(sources, np.arange(width))
        _plan_weights(plan, new, old, None if is_same else sources, width)
        holds_features = any(isinstance(inner, FeatureLayer) for inner in all_layers(new))
        widths = {_width(old) for _, old in features if old}
        if arrivals and holds_features and any(widths & set(w.shape) for w in _weights(old)):
            raise _refusal(new, "it may apply weights of its own to columns that have changed")


def _width(layer: FeatureLayer) -> int:
    return sum(layer._plan.widths().values())


def _marked_outputs(
    features: list[tuple[FeatureLayer, FeatureLayer | None]],
    gone: list[FeatureLayer],
    outputs: dict[FeatureLayer, np.ndarray],
) -> list[dict[FeatureLayer, np.ndarray]]:
    """For the new and then the old model: with what only it has as zeros, and then marked."""
    runs: list[dict[FeatureLayer, np.ndarray]] = [{}, {}, {}, {}]
    for number, (new, old) in enumerate([*features, *((None, layer) for layer in gone)]):
        marks = markers([0, number], 0 if old is None else _width(old))
        sources = np.zeros(0, int) if new is None else outputs[new]
        if old is not None:
            runs[2][old], runs[3][old] = marks * np.isin(np.arange(_width(old)), sources), marks
        if new is not None:
            runs[0][new] = np.pad(marks, [(0, 0), (0, 1)])[:, sources]
            runs[1][new] = np.where(sources < 0, markers([3, number], len(sources)), runs[0][new])
    return runs


def _plan_weights(
    plan: Plan, new: keras.Layer, old: keras.Layer, sources: np.ndarray | None, width: int
) -> None:
    """`sources` gives the old position of each of its inputs, if they have changed."""
    axis = next((axis for kind, axis in _INPUT_AXES.items() if isinstance(new, kind)), None)
    if sources is not None and axis is None and not acts_by_position(old, width):
        raise _refusal(new, f"its inputs have changed, and a {type(new).__name__} cannot follow")
    if len(_weights(new)) != len(_weights(old)):
        raise _refusal(new, f"it has {len(_weights(new))} weights, and had {len(_weights(old))}")
    for at, (ours, theirs) in enumerate(zip(_weights(new), _weights(old), strict=True)):
        move, shape = Move(ours, theirs), list(theirs.shape)
        if sources is not None and shape and (axis is None or at == 0):
            move = Move(
                ours, theirs, np.flatnonzero(sources >= 0), sources[sources >= 0], axis or 0
            )
            shape[move.axis] = len(sources)
            if axis is not None:
                plan.steps.append(functools.partial(ours.assign, tf.zeros(ours.shape, ours.dtype)))
        if list(ours.shape) != shape:
            raise _refusal(new, f"its {ours.name} has shape {ours.shape}, and had {theirs.shape}")
        plan.add(move)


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
