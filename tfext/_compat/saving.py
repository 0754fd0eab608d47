"""The patches of Keras's saving and loading, for models that hold a feature layer.

Keras empties a file before it writes, assigns each layer's weights before it looks at the next,
and gives an optimizer any saved state that has the right number of variables.
"""

import contextlib
import functools
import math
import os
import posixpath
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np

from tfext._compat.models import all_layers, holds, overriding
from tfext._compat.names import private

Original: TypeAlias = Callable[..., Any]
Store: TypeAlias = Any  # One of Keras's stores of arrays, whose classes are private.

_FILES = "keras.src.saving.saving_lib"
_LEGACY_FILES = "keras.src.legacy.saving.legacy_h5_format"
_LEGACY_NOTES = "tfext_notes"  # A group beside those of the layers.
_KINDS = "optimizer_kinds"
# Among the objects to skip, it tells `load_weights` from `load_model`, which read in the same way.
_INTO_A_GIVEN_MODEL = object()


class Hooks(NamedTuple):
    """What the patches need from the packages above."""

    layer: type  # The base of the feature layers, whose `saved_state` can save and load.
    atomic_write: Callable[..., contextlib.AbstractContextManager[str]]
    all_or_nothing: Callable[[keras.Layer], contextlib.AbstractContextManager[None]]
    finish_load: Callable[[keras.Layer], None]
    follow_weights: Callable[[list[keras.Variable]], None]


class ResumingModel(keras.Model):
    """A model whose `load_weights` builds its optimizer, if the file has the state for that."""


class LaterLayer(keras.Layer):
    """A layer that files of earlier format versions lack. Loading one of those resets it."""

    def reset(self) -> None:
        """Makes the model compute as it did without this layer."""
        raise NotImplementedError


def save_text(store: Store, key: str, text: str) -> None:
    """Adds a note to a store. A user chooses `max_shard_size` for the weights, and not for this."""
    is_sharded = isinstance(store, private(_FILES, "ShardedH5IOStore"))
    with overriding(store, "max_shard_size", math.inf) if is_sharded else contextlib.nullcontext():
        store[key] = np.frombuffer(text.encode(), np.uint8)


def patches(hooks: Hooks) -> list[tuple[Any, str, Original]]:
    """The owner and name of each function to wrap, and its wrapper."""
    found: list[tuple[Any, str, Original]] = [
        (_FILES, "save_model", _save_whole),
        (_FILES, "save_weights_only", _save_whole),
        (_FILES, "_save_state", _save_kinds),
        (_FILES, "load_weights_only", _load_whole),
        (_FILES, "_load_state", _load_optimizers_last),
        (_LEGACY_FILES, "save_model_to_hdf5", _save_whole),
        (_LEGACY_FILES, "save_weights_to_hdf5_group", _save_legacy_notes),
        (_LEGACY_FILES, "load_weights_from_hdf5_group", functools.partial(_load_legacy, False)),
        (
            _LEGACY_FILES,
            "load_weights_from_hdf5_group_by_name",
            functools.partial(_load_legacy, True),
        ),
        (keras.Layer, "set_weights", _set_all_weights),
    ]
    return [(owner, name, functools.partial(patch, hooks)) for owner, name, patch in found]


def _save_whole(
    hooks: Hooks, save: Original, model: keras.Model, filepath: Any, *args: Any, **kwargs: Any
) -> None:
    is_folder = not kwargs.get("zipped", True)
    if not (holds(model, hooks.layer) and _is_replaceable(filepath, is_folder)):
        save(model, filepath, *args, **kwargs)
        return
    if is_folder:
        with hooks.atomic_write(os.path.join(filepath, "config.json"), last=".json") as draft:
            save(model, os.path.dirname(draft), *args, **kwargs)
        return
    with hooks.atomic_write(filepath, last=".json") as draft:  # That lists sharded weights.
        save(model, draft, *args, **kwargs)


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


def _load_whole(
    hooks: Hooks,
    load: Original,
    model: keras.Model,
    filepath: Any,
    skip_mismatch: bool = False,
    objects_to_skip: list[Any] | None = None,
) -> None:
    if not (holds(model, hooks.layer) and model.built):
        load(model, filepath, skip_mismatch, objects_to_skip)
        return
    with hooks.all_or_nothing(model):
        load(model, filepath, skip_mismatch, [*(objects_to_skip or ()), _INTO_A_GIVEN_MODEL])


def _set_all_weights(hooks: Hooks, assign: Original, layer: keras.Layer, weights: Any) -> None:
    if not holds(layer, hooks.layer):
        assign(layer, weights)
        return
    for variable, value in zip(layer.weights, weights, strict=False):
        if len(weights) == len(layer.weights) and variable.shape != value.shape:
            raise ValueError(
                f"The weight {variable.path!r} has the shape {variable.shape}, which is not "
                f"compatible with the given {value.shape}. No weight was changed."
            )
    assign(layer, weights)
    hooks.finish_load(layer)
    hooks.follow_weights(layer.weights)


# The legacy .h5 format, which asks no layer what it wants to save.


def _save_legacy_notes(hooks: Hooks, save: Original, group: Any, model: keras.Model) -> None:
    save(group, model)
    for number, (owner, layer) in enumerate(_feature_layers(hooks, model)):
        notes = group.create_group(f"{_LEGACY_NOTES}/{number}")
        notes.attrs["owner"] = owner
        layer.saved_state.save(notes)
    for number, ready in enumerate(_of_kind(model, ResumingModel)):
        ready.save_own_variables(group.create_group(f"{_LEGACY_NOTES}_of_model_{number}"))


def _load_legacy(
    by_name: bool,
    hooks: Hooks,
    load: Original,
    group: Any,
    model: keras.Model,
    *args: Any,
    **kwargs: Any,
) -> None:
    if not (layers := _feature_layers(hooks, model)):
        load(group, model, *args, **kwargs)
        return
    saved = group.get(_LEGACY_NOTES, {})
    waiting = [saved[number] for number in sorted(saved, key=int)]
    with hooks.all_or_nothing(model):
        for owner, layer in layers:
            fitting = [each for each in waiting if not by_name or each.attrs["owner"] == owner]
            if fitting:
                waiting.remove(fitting[0])
                layer.saved_state.load(fitting[0])
        for number, ready in enumerate(_of_kind(model, ResumingModel)):
            ready.load_own_variables(group.get(f"{_LEGACY_NOTES}_of_model_{number}", {}))
        with contextlib.nullcontext() if saved else _as_before_version_3(model):
            load(group, model, *args, **kwargs)
    hooks.follow_weights(model.weights)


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
    for layer in _of_kind(model, LaterLayer):
        layer.reset()


def _of_kind(model: keras.Layer, kind: type) -> list[Any]:
    return [layer for layer in all_layers(model) if isinstance(layer, kind)]


def _feature_layers(hooks: Hooks, model: keras.Model) -> list[tuple[str, Any]]:
    """Each with the name of the model's layer that holds it, under which its weights are saved."""
    return [(owner.name, x) for owner in model.layers for x in _of_kind(owner, hooks.layer)]


# An optimizer's state, which is loaded into an optimizer of the same kind and into no other.


def optimizers_in(owner: object) -> dict[str, keras.Optimizer]:
    """The optimizers that a model or an optimizer holds, each by the first of its attributes."""
    found: dict[str, keras.Optimizer] = {}
    for name, value in sorted(vars(owner).items(), key=lambda pair: (pair[0][0] == "_", pair[0])):
        if isinstance(value, keras.Optimizer) and value not in found.values():
            found[name] = value
    return found


def optimizer_tree(optimizer: keras.Optimizer, path: str) -> Iterator[tuple[str, keras.Optimizer]]:
    """An optimizer and those within it, by their paths in a file."""
    yield path, optimizer
    for name, inner in optimizers_in(optimizer).items():
        yield from optimizer_tree(inner, f"{path}/{name}")


def warn_of_other_state(optimizer: keras.Optimizer) -> None:
    warnings.warn(
        f"The file holds no state for this model's optimizer ({_kinds(optimizer)}) as it is now, "
        "so only the weights are loaded. To continue the saved training exactly, compile the "
        "model as the saved one was before you load"
        + ("." if optimizer.built else ", and build its optimizer."),
        stacklevel=2,
    )


def _save_kinds(
    hooks: Hooks,
    save: Original,
    saveable: Any,
    weights_store: Store,
    assets_store: Any,
    inner_path: str,
    visited_saveables: set[int],
) -> None:
    is_new = isinstance(saveable, keras.Model) and id(saveable) not in visited_saveables
    save(saveable, weights_store, assets_store, inner_path, visited_saveables)
    if is_new and weights_store and holds(saveable, hooks.layer):
        for name, optimizer in optimizers_in(saveable).items():
            entry = weights_store.make(posixpath.join(inner_path, _KINDS, name), {"name": name})
            save_text(entry, _KINDS, _kinds(optimizer))


def _load_optimizers_last(
    hooks: Hooks,
    load: Original,
    saveable: Any,
    weights_store: Store,
    assets_store: Any,
    inner_path: str,
    **progress: Any,
) -> None:
    """Loads a model's layers, and then those of its optimizers that the saved state is for."""
    visited = progress["visited_saveables"]
    is_model = isinstance(saveable, keras.Model) or not inner_path
    if not (is_model and id(saveable) not in visited and holds(saveable, hooks.layer)):
        load(saveable, weights_store, assets_store, inner_path, **progress)
        return
    optimizers = {n: each for n, each in optimizers_in(saveable).items() if id(each) not in visited}
    visited.update(map(id, optimizers.values()))
    load(saveable, weights_store, assets_store, inner_path, **progress)
    if progress["failed_saveables"] and not progress.get("skip_mismatch"):
        return  # Keras raises the error.
    is_given = id(_INTO_A_GIVEN_MODEL) in visited
    if is_given and not inner_path:
        hooks.finish_load(saveable)
        hooks.follow_weights(saveable.weights)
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
    return ", ".join([_kind(optimizer) + " with EMA" * optimizer.use_ema, *inner])


def _kind(optimizer: keras.Optimizer) -> str:
    """The class whose state it keeps: "Adam" also for `LazyAdam` and `AdamW`."""
    parents = type(optimizer).__mro__
    kinds = [each for each in parents if keras.Optimizer in each.__mro__[1:]]
    return [each for each in kinds if each.__module__ != "tfext._compat.optimizers"][-1].__name__
