"""The weights of the new model and of the old one, with all that may tell which belong together."""

import collections
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import FeatureColumn, SharedTable
from tfext._compat import OBJECT_GRAPH, SavedObject, inner_layers, layers_before
from tfext._tables import WEIGHTS
from tfext._training import NamedCheckpoint, head_variables
from tfext.layers import FeatureLayer, LinearFeatures, feature_layers, plan_of
from tfext.migrate._checkpoints import open_checkpoint

# Lists that would reach a variable before its layer does, and what is no weight.
_SKIPPED = re.compile(r"keras_api|signatures|_?(all_|trainable_|non_trainable_)?variables")
_OPTIMIZER_STATE = {"_iterations", "iter"}
_NUMBERED = re.compile(r"layer(_with_weights)?-\d+")


@dataclasses.dataclass(eq=False)
class NewWeight:
    """A variable of the new model, or one column's rows of it."""

    layers: tuple[keras.Layer, ...]  # From the model down to the layer that owns it.
    steps: tuple[str, ...]  # The attributes and chosen names that lead to that layer.
    role: str
    shape: tuple[int, ...]
    assign: Callable[[np.ndarray], object]
    variable: tf.Variable
    endings: tuple[str, ...] = ()  # How the old stack's name for a column's variable ends.
    column: str | None = None  # The name of that column.

    @property
    def name(self) -> str:
        return "/".join([*(layer.name for layer in self.layers[1:] or self.layers), self.role])

    @property
    def scopes(self) -> tuple[str, ...]:
        """The names of the layers around it."""
        return tuple(layer.name for layer in self.layers[1:])

    def precedes(self, other: "NewWeight") -> bool:
        """Whether the model must run this weight's layer before the other's."""
        pairs = zip(self.layers, self.layers[1:], other.layers[1:], strict=False)
        for parent, ours, theirs in pairs:
            if ours is not theirs:
                is_chained = isinstance(parent, keras.Function) and ours in layers_before(theirs)
                return is_chained or isinstance(parent, keras.Sequential)
        return False


def new_weights(model: keras.layers.Layer) -> list[NewWeight]:
    """Every weight once, layer by layer."""
    found: dict[tuple[int, int], NewWeight] = {}
    of_heads = set(map(id, head_variables(model)))  # The old stack had nothing like them.
    for layers, steps in _walk_layers((model,), ()):
        layer = layers[-1]
        if isinstance(layer, FeatureLayer):
            for place, new in _of_columns(layer, layers, steps):
                found.setdefault(place, new)
        elif not isinstance(layer, SharedTable):
            inner = {id(weight) for each in inner_layers(layer) for weight in each.weights}
            for weight in layer.weights:
                if id(weight) not in inner and id(weight) not in of_heads:
                    new = NewWeight(
                        layers, steps, weight.name, tuple(weight.shape), weight.assign, weight.value
                    )
                    found.setdefault((id(weight.value), 0), new)
    return list(found.values())


def _walk_layers(
    layers: tuple[keras.Layer, ...], steps: tuple[str, ...]
) -> Iterator[tuple[tuple[keras.Layer, ...], tuple[str, ...]]]:
    """Each layer with those above it, and the attributes and chosen names that lead to it."""
    layer = layers[-1]
    yield layers, steps
    attributes: dict[int, tuple[str, ...]] = {}
    if not isinstance(layer, keras.Sequential | keras.Function):
        own = {key: value for key, value in vars(layer).items() if key != "_layers"}
        attributes = dict(_held(own, ()))
    for inner in inner_layers(layer):
        named = () if is_automatic(inner) else (inner.name,)
        yield from _walk_layers((*layers, inner), (*steps, *attributes.get(id(inner), ()), *named))


def _held(value: object, path: tuple[str, ...]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """The identity of each layer within lists and dicts, and the way to it."""
    if isinstance(value, keras.layers.Layer):
        yield id(value), path
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _held(item, (*path, str(key)))


def is_automatic(layer: keras.layers.Layer) -> bool:
    """Names such as "dense_3" count the layers of a process, and so say nothing about a model."""
    return re.sub(r"_\d+$", "", layer.name).replace("_", "") == type(layer).__name__.lower()


def _of_columns(
    layer: FeatureLayer, layers: tuple[keras.Layer, ...], steps: tuple[str, ...]
) -> Iterator[tuple[tuple[int, int], NewWeight]]:
    """The weights of a feature layer, each with its place in memory."""
    plan = plan_of(layer)
    tables = {(id(rows.table.variable()), rows.start): rows for rows in plan.tables.values()}
    for column, name, variable, rows, shared in plan.named_weights():
        place = id(variable), rows.start if rows else 0
        ending = role = name if column is None else f"{column.name}/{name}"
        shape, assign = tuple(variable.shape), variable.assign
        if column is not None and place in tables:
            shape, assign = tables[place].shape, tables[place].write
            is_main = name == "weights" or not isinstance(layer, LinearFeatures)
            role = column.name if is_main else role  # As `get_table` knows it.
        endings = (shared, f"{shared}/{WEIGHTS}", ending) if shared else (ending,)
        owner = None if column is None else column.name
        yield place, NewWeight(layers, steps, role, shape, assign, variable, endings, owner)


@dataclasses.dataclass(eq=False)
class OldWeight:
    """A variable of the old model."""

    name: str
    steps: tuple[str, ...]  # The attributes or scopes that lead to it, its own last.
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]
    has_attributes: bool = True
    scopes: tuple[str, ...] = ()  # The names of the layers around it, as far as they are known.
    layer: Any = None  # The layer of a live functional model that holds it.

    def __post_init__(self) -> None:
        self.role = self.name.rpartition("/")[2]
        self.spellings = (self.name, "/".join(self.steps))
        self.scopes += tuple(self.name.split("/"))

    def precedes(self, other: "OldWeight") -> bool:
        """Whether the old model numbers the layers of the two, and this one first."""
        ours, theirs = next(p for p in zip(self.steps, other.steps, strict=False) if p[0] != p[1])
        if self.has_attributes:
            return bool(_NUMBERED.fullmatch(ours) and _NUMBERED.fullmatch(theirs))
        return re.sub(r"_\d+$", "", ours) == re.sub(r"_\d+$", "", theirs)


def old_weights(source: object) -> list[OldWeight]:
    """The weights of a live model or a path, layer by layer, without optimizer state."""
    if isinstance(source, str | os.PathLike):
        saved = open_checkpoint(source)
        found = _from_objects(saved) if OBJECT_GRAPH in saved.shapes else _from_names(saved)
    elif isinstance(source, tf.Module):
        found = _from_live(source)
    else:
        raise TypeError(
            "source must be a tf_keras model or layer, or the path of a checkpoint or SavedModel, "
            f"but got a {type(source).__module__}.{type(source).__name__}."
        )
    weights = list(found)
    counts = collections.Counter(weight.name for weight in weights)
    for weight in weights:
        if counts[weight.name] > 1:
            weight.name = weight.spellings[1]
    return weights


def columns_of(model: object) -> list[FeatureColumn]:
    """The columns in a live model or layer of either Keras. A file shows none."""
    if isinstance(model, keras.Layer):
        return [column for layer in feature_layers(model) for column in layer.feature_columns]
    modules = []
    if isinstance(model, tf.Module):
        walked = _walk(model, tf.train.TrackableView.children, {})
        modules = [each for _, each in walked if isinstance(each, tf.Module)]
    return [column for each in modules for column in vars(each).get("_feature_columns", ())]


def _from_names(saved: NamedCheckpoint) -> Iterator[OldWeight]:
    """An Estimator's checkpoint. The reader joins the parts of a partitioned variable."""
    shapes = saved.shapes

    def numerically(name: str) -> list[int | str]:
        return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]

    for name in sorted(shapes, key=numerically):
        steps = tuple(name.split("/"))
        is_slot = any("/".join(steps[:end]) in shapes for end in range(len(steps)))
        if not is_slot and steps[0] != "training":
            read = functools.partial(saved.read, name)
            yield OldWeight(name, steps, tuple(shapes[name]), read, has_attributes=False)


def _from_objects(saved: NamedCheckpoint) -> Iterator[OldWeight]:
    root = SavedObject.root(bytes(saved.read(OBJECT_GRAPH)))
    for steps, node in _walk(root, SavedObject.children, {}):
        for name, key in node.variables():
            read = functools.partial(saved.read, key)
            yield OldWeight(name or "/".join(steps), steps, tuple(saved.shapes[key]), read)


def _from_live(model: tf.Module) -> Iterator[OldWeight]:
    names: dict[tuple[str, ...], str] = {}
    is_functional = bool(vars(model).get("inputs"))
    layers = tf.train.TrackableView.children(model) if is_functional else {}
    for steps, node in _walk(model, tf.train.TrackableView.children, {}):
        if isinstance(node, tf.Variable):
            scopes = tuple(names[steps[:n]] for n in range(len(steps)) if steps[:n] in names)
            name = node.name.removesuffix(":0")
            layer = layers.get(steps[0]) if _NUMBERED.fullmatch(steps[0]) else None
            yield OldWeight(name, steps, tuple(node.shape), node.numpy, scopes=scopes, layer=layer)
        elif isinstance(node, tf.Module):
            names[steps] = node.name


def _walk(
    node: Any, children: Callable[[Any], Any], seen: dict[int, Any], steps: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each object once, depth first, with the attributes that lead to it."""
    if id(node) in seen:
        return
    seen[id(node)] = node
    yield steps, node
    named = {} if isinstance(node, tf.Variable) else children(node)
    if _OPTIMIZER_STATE.isdisjoint(named):
        for name, child in named.items():
            if not _SKIPPED.fullmatch(name):
                yield from _walk(child, children, seen, (*steps, name))
