"""The patches of `tf.train.Checkpoint`.

TensorFlow assigns variable after variable until one does not fit, and gives an optimizer whatever
state was saved in the same positions.
"""

import collections
import contextlib
import os
import posixpath

import keras
import tensorflow as tf

from tfext._compat import (
    OBJECT_GRAPH,
    Original,
    SavedObject,
    all_layers,
    inner_layers,
    overriding,
    private,
)
from tfext.layers._base import has_feature_layer
from tfext.layers._loading import all_or_nothing, finish_load
from tfext.layers._patches.files import reset_later_layers, warn_of_other_state
from tfext.optimizers import follow_weights, optimizer_tree, optimizers_in


def track_sequential_layers(
    children: Original, model: keras.Sequential, save_type: str = "checkpoint", **kwargs: object
) -> dict[str, object]:
    """Puts the layers of a Sequential model over a dict into a `tf.train.Checkpoint`.

    A checkpoint reaches them only through the functional model inside, which Keras does not make
    for a dict of inputs. It would then hold none of the weights, in silence.
    """
    found = children(model, save_type, **kwargs)
    if (
        save_type == "checkpoint"
        and has_feature_layer(model)
        and private(model, "_functional") is None
    ):
        # These names are part of the saved format.
        found |= {f"layer-{number}": layer for number, layer in enumerate(model.layers)}
    return found


def read_whole(
    read: Original,
    checkpoint: tf.train.Checkpoint,
    save_path: str,
    options: tf.train.CheckpointOptions | None = None,
) -> object:
    """Restores all of a model or none of it, and an optimizer only from state of its kind."""
    found = _keras_objects(checkpoint) if save_path and tf.executing_eagerly() else {}
    models = {path: each for path, each in found.items() if has_feature_layer(each)}
    reader = tf.compat.v1.train.NewCheckpointReader(os.fspath(save_path)) if models else None
    if reader is None or not reader.has_tensor(OBJECT_GRAPH):
        return read(checkpoint, save_path, options)
    root = SavedObject.root(reader.get_tensor(OBJECT_GRAPH))
    models = {path: model for path, model in models.items() if root.at(path)}
    has_state = False
    with contextlib.ExitStack() as stack:
        for model in models.values():
            stack.enter_context(all_or_nothing(model))
            _check_can_wait(model)
            reset_later_layers(model)
        for path, optimizer in found.items():
            if isinstance(optimizer, keras.Optimizer) and (state := _saved_state(root.at(path))):
                if state == _state_of(optimizer):
                    has_state = True
                else:
                    warn_of_other_state(optimizer)
                    stack.enter_context(overriding(optimizer, "_lookup_dependency", _nothing))
        try:
            status = read(checkpoint, save_path, options)
            for model in models.values():
                finish_load(model)
        except BaseException:
            _forget_deferred(list(found.values()))
            raise
    if not has_state:
        follow_weights([weight for model in models.values() for weight in model.weights])
    return status


def _keras_objects(checkpoint: tf.train.Checkpoint) -> dict[str, keras.Layer | keras.Optimizer]:
    """The outermost layers and optimizers in a checkpoint, by the attributes that lead to them."""
    view = private(private(checkpoint, "_saver"), "_graph_view")
    attached = [(each.name, each.ref) for each in view.attached_dependencies or ()]
    pending, seen, found = collections.deque([("", view.root), *attached]), {}, {}
    while pending:
        path, each = pending.popleft()
        if id(each) in seen:
            continue
        seen[id(each)] = each
        if isinstance(each, keras.Layer | keras.Optimizer):
            found[path] = each
            children = optimizers_in(each) if isinstance(each, keras.Layer) else {}
        else:
            children = tf.train.TrackableView.children(each)
        pending += [(posixpath.join(path, name), child) for name, child in children.items()]
    return found


def _check_can_wait(model: keras.Layer) -> None:
    """TensorFlow fills weights that are made later, but not those that Keras makes by tracing."""
    is_default = private("keras.src.utils.python_utils", "is_default")
    for layer in all_layers(model):
        is_traced = not layer.built and is_default(layer.build)
        if is_traced and not all(inner.built for inner in inner_layers(layer)):
            raise ValueError(
                f"{layer.name!r} has no weights yet, and Keras would not fill them from the "
                "checkpoint when it makes them. Call the model on one batch before you restore."
            )


def _saved_state(optimizer: SavedObject | None, path: str = "") -> set[tuple[str, str]]:
    """The paths of the parts that were built, each with the last words of its variables' names."""
    children = optimizer.children() if optimizer else {}
    parts = {name: each for name, each in children.items() if "_iterations" in each.children()}
    if parts:
        return {x for name, part in parts.items() for x in _saved_state(part, f"{path}/{name}")}
    if "_trainable_variables" not in children or not children["_trainable_variables"].children():
        return set()
    variables = children["_variables"].children().values()
    return _last_words(path, [name for each in variables for name, _ in each.variables()])


def _state_of(optimizer: keras.Optimizer) -> set[tuple[str, str]]:
    """An optimizer's state, as in `_saved_state`. A copy shows what an unbuilt part will make."""
    found = set()
    for path, part in optimizer_tree(optimizer, ""):
        if optimizers_in(part):
            continue
        if not part.built:
            part = type(part).from_config(part.get_config())
            part.build([keras.Variable("zeros", (2, 2), name="sample")])
        found |= _last_words(path, [variable.name for variable in part.variables])
    return found


def _last_words(path: str, names: list[str]) -> set[tuple[str, str]]:
    """Such as "iteration" and "momentum". A schedule has no variable for the learning rate."""
    words = {name.replace("/", "_").rstrip("_0123456789").rpartition("_")[2] for name in names}
    return {(path, word) for word in words - {"rate"}}


def _nothing(name: str, *cached: object) -> object:
    """Stands in for each child of an object that is not to be restored."""
    return tf.__internal__.tracking.Trackable()


def _forget_deferred(objects: list[object]) -> None:
    """Keeps variables that are made later from being filled by a checkpoint that was refused."""
    for each in objects:
        for inner in tf.train.TrackableView(each).descendants():
            private(inner, "_deferred_dependencies").clear()
