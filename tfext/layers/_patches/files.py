"""The patches of Keras's saving, loading and export.

Keras empties a file before it writes, assigns each layer's weights before it looks at the next,
and gives an optimizer any saved state that has the right number of variables.
"""

import contextlib
import math
import os
import posixpath
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import (
    LaterLayer,
    Original,
    ResumingModel,
    Store,
    all_layers,
    has_shards,
    overriding,
    private,
    refuse_files,
    save_text,
    without_gpu_ops,
)
from tfext._core import atomic_write
from tfext.layers._base import FeatureLayer, feature_layers, has_feature_layer
from tfext.layers._loading import all_or_nothing, check_earlier_columns, finish_load
from tfext.optimizers import TableOptimizer, follow_weights, optimizer_tree, optimizers_in

_LEGACY_NOTES = "tfext_notes"  # A group beside those of the layers.
_KINDS = "optimizer_kinds"
# Among the objects to skip, it tells `load_weights` from `load_model`, which read in the same way.
_INTO_A_GIVEN_MODEL = object()
_MOST_BUFFERED = 2**27  # Numbers: as float32, the 512 MiB that Keras allows without psutil.


def export_for_any_server(
    export: Original, model: keras.Model, *args: object, **kwargs: object
) -> object:
    """Where Keras sees a GPU, it would export cuDNN's recurrent layers, which no CPU can run."""
    with without_gpu_ops(model) if has_feature_layer(model) else contextlib.nullcontext():
        return export(model, *args, **kwargs)


def save_whole(
    save: Original,
    model: keras.Model,
    filepath: str | os.PathLike[str],
    *args: object,
    **kwargs: object,
) -> None:
    is_folder = not kwargs.get("zipped", True)
    if not (has_feature_layer(model) and _is_replaceable(filepath, is_folder)):
        save(model, filepath, *args, **kwargs)
        return
    if is_folder:
        with atomic_write(os.path.join(filepath, "config.json"), last=".json") as draft:
            save(model, os.path.dirname(draft), *args, **kwargs)
        return
    with atomic_write(filepath, last=".json") as draft:  # That lists sharded weights.
        save(model, draft, *args, **kwargs)


def may_buffer(has_room: Original, model: keras.Model) -> bool:
    """Where psutil is installed, Keras would hold a whole file of large tables in memory."""
    is_large = sum(math.prod(each.shape) for each in model.variables) > _MOST_BUFFERED
    return has_room(model) and not (is_large and has_feature_layer(model))


def _is_replaceable(filepath: object, is_folder: bool) -> bool:
    """Not so a file object, a pipe, or a place that is read-only or missing."""
    if not isinstance(filepath, str | os.PathLike):
        return False
    if "://" in str(filepath):
        return str(filepath).endswith((".keras", ".weights.h5"))
    path = Path(filepath).resolve()
    if is_folder:
        return path.is_dir() and path.suffix != ".keras"
    is_writable = not os.path.exists(path) or (path.is_file() and os.access(path, os.W_OK))
    return is_writable and os.access(path.parent, os.W_OK)


def load_whole(
    load: Original,
    model: keras.Model,
    filepath: str | os.PathLike[str],
    skip_mismatch: bool = False,
    objects_to_skip: list[object] | None = None,
) -> None:
    if not (has_feature_layer(model) and model.built):
        load(model, filepath, skip_mismatch, objects_to_skip)
        return
    with all_or_nothing(model):
        load(model, filepath, skip_mismatch, [*(objects_to_skip or ()), _INTO_A_GIVEN_MODEL])
        if str(filepath).endswith(".keras"):
            with tf.io.gfile.GFile(filepath, "rb") as file, zipfile.ZipFile(file) as archive:
                check_earlier_columns(archive.read("config.json"), model)


def set_all_weights(assign: Original, layer: keras.Layer, weights: Sequence[np.ndarray]) -> None:
    if not has_feature_layer(layer):
        assign(layer, weights)
        return
    for variable, value in zip(layer.weights, weights, strict=False):
        if len(weights) == len(layer.weights) and variable.shape != value.shape:
            raise ValueError(
                f"The weight {variable.path!r} has the shape {variable.shape}, which is not "
                f"compatible with the given {value.shape}. No weight was changed."
            )
    assign(layer, weights)
    finish_load(layer)
    follow_weights(layer.weights)


# The legacy .h5 format, which asks no layer what it wants to save.


def save_legacy_notes(save: Original, group: Store, model: keras.Model) -> None:
    if has_shards(model):
        refuse_files()
    save(group, model)
    for number, (owner, layer) in enumerate(_owned_layers(model)):
        notes = group.create_group(f"{_LEGACY_NOTES}/{number}")
        notes.attrs["owner"] = owner
        layer.saved_state.save(notes)
    for number, ready in enumerate(_ready_models(model)):
        ready.save_own_variables(group.create_group(f"{_LEGACY_NOTES}_of_model_{number}"))


def load_legacy(
    load: Original,
    group: Store,
    model: keras.Model,
    *args: object,
    **kwargs: object,
) -> None:
    if not (layers := _owned_layers(model)):
        load(group, model, *args, **kwargs)
        return
    saved, by_name = group.get(_LEGACY_NOTES, {}), load.__name__.endswith("_by_name")
    waiting = [saved[number] for number in sorted(saved, key=int)]
    with all_or_nothing(model):
        for owner, layer in layers:
            fitting = [each for each in waiting if not by_name or each.attrs["owner"] == owner]
            if fitting:
                waiting.remove(fitting[0])
                layer.saved_state.load(fitting[0])
        for number, ready in enumerate(_ready_models(model)):
            ready.load_own_variables(group.get(f"{_LEGACY_NOTES}_of_model_{number}", {}))
        with contextlib.nullcontext() if saved else _as_before_version_3(model):
            load(group, model, *args, **kwargs)
    follow_weights(model.weights)


@contextlib.contextmanager
def _as_before_version_3(model: keras.Model) -> Iterator[None]:
    """Hides the layers that a file without notes lacks, since this format counts them."""
    reset_later_layers(model)
    with contextlib.ExitStack() as stack:
        for owner in all_layers(model):
            earlier = [
                each for each in private(owner, "_layers") if not isinstance(each, LaterLayer)
            ]
            stack.enter_context(overriding(owner, "_layers", earlier))
        yield


def reset_later_layers(model: keras.Layer) -> None:
    for layer in all_layers(model):
        if isinstance(layer, LaterLayer):
            layer.reset()


def _ready_models(model: keras.Model) -> list[ResumingModel]:
    return [layer for layer in all_layers(model) if isinstance(layer, ResumingModel)]


def _owned_layers(model: keras.Model) -> list[tuple[str, FeatureLayer]]:
    """The feature layers, each with the name of the model's layer under which it is saved."""
    return [(owner.name, x) for owner in model.layers for x in feature_layers(owner)]


# An optimizer's state, which is loaded into an optimizer of the same kind and into no other.


def warn_of_other_state(optimizer: keras.Optimizer) -> None:
    warnings.warn(
        f"The file holds no state for this model's optimizer ({_kinds(optimizer)}) as it is now, "
        "so only the weights are loaded. To continue the saved training exactly, compile the "
        "model as the saved one was before you load"
        + ("." if optimizer.built else ", and build its optimizer."),
        stacklevel=2,
    )


def save_kinds(
    save: Original,
    saveable: keras.Layer,
    weights_store: Store,
    assets_store: Store,
    inner_path: str,
    visited_saveables: set[int],
) -> None:
    is_new = isinstance(saveable, keras.Model) and id(saveable) not in visited_saveables
    save(saveable, weights_store, assets_store, inner_path, visited_saveables)
    if is_new and weights_store and has_feature_layer(saveable):
        for name, optimizer in optimizers_in(saveable).items():
            entry = weights_store.make(posixpath.join(inner_path, _KINDS, name), {"name": name})
            save_text(entry, _KINDS, _kinds(optimizer))


def load_optimizers_last(
    load: Original,
    saveable: keras.Layer,
    weights_store: Store,
    assets_store: Store,
    inner_path: str,
    **progress: Any,
) -> None:
    """Loads a model's layers, and then those of its optimizers that the saved state is for."""
    visited = progress["visited_saveables"]
    is_model = isinstance(saveable, keras.Model) or not inner_path
    if not (is_model and id(saveable) not in visited and has_feature_layer(saveable)):
        load(saveable, weights_store, assets_store, inner_path, **progress)
        return
    optimizers = {n: each for n, each in optimizers_in(saveable).items() if id(each) not in visited}
    visited.update(map(id, optimizers.values()))
    load(saveable, weights_store, assets_store, inner_path, **progress)
    if progress["failed_saveables"] and not progress.get("skip_mismatch"):
        return  # Keras raises the error.
    is_given = id(_INTO_A_GIVEN_MODEL) in visited
    if is_given and not inner_path:
        finish_load(saveable)
        follow_weights(saveable.weights)
    for name, optimizer in optimizers.items():
        state = _SavedOptimizer(weights_store, inner_path, name)
        is_same_kind = state.is_of_kind(optimizer) and not progress["failed_saveables"]
        may_build = is_given and isinstance(saveable, ResumingModel) and not optimizer.built
        if is_same_kind and may_build and not state.has_shapes_of(optimizer):
            with saveable.distribute_strategy.scope():
                optimizer.build(saveable.trainable_variables)
        if is_same_kind and state.has_shapes_of(optimizer):
            visited.remove(id(optimizer))
            load(optimizer, weights_store, assets_store, state.path, **progress)
        elif is_given:
            warn_of_other_state(optimizer)


class _SavedOptimizer:
    """What a file holds for the optimizer under an attribute of a model."""

    def __init__(self, store: Store, model_path: str, attribute: str) -> None:
        self._store, self.path = store, posixpath.join(model_path, attribute)
        # Version 2 has the kinds among a ready model's own variables, and version 1 has none.
        self._places = [posixpath.join(model_path, _KINDS, attribute), model_path]

    def is_of_kind(self, optimizer: keras.Optimizer) -> bool:
        for place in self._places:
            if _KINDS in (entry := self._store.get(place)):
                return bytes(entry[_KINDS]).decode() == _kinds(optimizer)
        return all(self._is_named_as(path, part) for path, part in self._parts(optimizer))

    def has_shapes_of(self, optimizer: keras.Optimizer) -> bool:
        return all(
            self._shapes(path) == [variable.shape for variable in part.variables]
            for path, part in self._parts(optimizer)
        )

    def _parts(self, optimizer: keras.Optimizer) -> list[tuple[str, keras.Optimizer]]:
        """An optimizer of two parts saves just its step count, and is left out."""
        tree = optimizer_tree(optimizer, self.path)
        return [(path, part) for path, part in tree if len(optimizers_in(part)) < 2]

    def _is_named_as(self, path: str, optimizer: keras.Optimizer) -> bool:
        """Keras saves an optimizer's name, which by default tells its kind, as "lazy_adam" does."""
        group = private(self._store.get(path), "_h5_entry_group")
        saved = group.attrs.get("name", optimizer.name) if group else optimizer.name
        is_same = re.sub(r"_\d+$", "", saved) == re.sub(r"_\d+$", "", optimizer.name)
        return is_same or saved.rpartition("_")[2].removesuffix("w") == _kind(optimizer).lower()

    def _shapes(self, path: str) -> list[tuple[int, ...]]:
        entry = self._store.get(path)
        keys = sorted(entry.keys(), key=int)
        group = private(entry, "_h5_entry_group")  # Which knows a shape without reading the array.
        return [(group if group and key in group else entry)[key].shape for key in keys]


def _kinds(optimizer: keras.Optimizer) -> str:
    """Saved files hold this text, in which "wide" comes before "deep"."""
    inner = [_kinds(each) for each in reversed(optimizers_in(optimizer).values())]
    return ", ".join([_kind(optimizer) + (" with EMA" if optimizer.use_ema else ""), *inner])


def _kind(optimizer: keras.Optimizer) -> str:
    """The class whose state it keeps: "Adam" also for `LazyAdam` and `AdamW`."""
    parents = type(optimizer).__mro__
    kinds = [each for each in parents if keras.Optimizer in each.__mro__[1:]]
    return [each for each in kinds if each is not TableOptimizer][-1].__name__
