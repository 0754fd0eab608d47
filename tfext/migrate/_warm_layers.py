"""What the layers after the columns take over, when their inputs may have moved."""

import functools
from typing import TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfext._compat.layers import own_variables
from tfext._compat.models import all_layers
from tfext.layers import FeatureLayer
from tfext.migrate._new import is_automatic
from tfext.migrate._warm_columns import Move, Plan
from tfext.migrate._warm_probe import acts_by_position, markers, probe, sources_of

_Layer = TypeVar("_Layer", bound=keras.Layer)
# The axis of each kind's first weight along which its inputs lie.
_INPUT_AXES = {
    keras.layers.Dense: 0,
    keras.layers.EinsumDense: 0,
    keras.layers.RNN: 0,
    keras.layers.Conv1D: 1,
}


def refusal(layer: keras.Layer, reason: str) -> ValueError:
    return ValueError(
        f"Layer {layer.name!r} cannot be warm-started: {reason}. No weight was changed. Keep that "
        "part of the model as it was, or move rows by hand with get_table and set_table."
    )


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


def paired(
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


def plan_others(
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
    pairs, spare = paired(_weighted_layers(model), _weighted_layers(source))
    for layer in [*spare, *(new for new, old in pairs if old is None)]:
        raise refusal(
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
        distinct = {None if sources is None else sources.tobytes() for sources, _ in found}
        if None in distinct or len(distinct) > 1:
            raise refusal(new, "its input mixes the columns in a way that has changed with them")
        sources, width = found[0] if found else (None, 0)
        is_same = sources is None or np.array_equal(sources, np.arange(width))
        _plan_weights(plan, new, old, None if is_same else sources, width)
        holds_features = any(isinstance(inner, FeatureLayer) for inner in all_layers(new))
        widths = {_width(old) for _, old in features if old}
        if arrivals and holds_features and any(widths & set(w.shape) for w in _weights(old)):
            raise refusal(new, "it may apply weights of its own to columns that have changed")


def _width(layer: FeatureLayer) -> int:
    return sum(layer.plan.widths.values())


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
        raise refusal(new, f"its inputs have changed, and a {type(new).__name__} cannot follow")
    if len(_weights(new)) != len(_weights(old)):
        raise refusal(new, f"it has {len(_weights(new))} weights, and had {len(_weights(old))}")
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
            raise refusal(new, f"its {ours.name} has shape {ours.shape}, and had {theirs.shape}")
        plan.add(move)
