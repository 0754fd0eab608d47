"""Loads an optimizer's saved state into an optimizer of the same kind, and into no other.

Keras skips the state unless the optimizer is built, and then goes by the number of variables alone.
"""

import inspect
import posixpath
import re
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from tfext._compat.names import private, wrap

KINDS = "optimizer_kinds"  # A key among the model's own variables. Format version 1 lacks it.


def save_kinds(model: keras.Model, store: Any) -> None:
    """For a model's `save_own_variables`."""
    store[KINDS] = np.frombuffer(_kinds(model.optimizer).encode(), np.uint8)


def prepare_to_load(model: keras.Model, store: Any) -> None:
    """For the end of a model's `load_own_variables`, after which Keras loads the optimizer."""
    root = posixpath.join(private(store, "_h5_entry_path"), "optimizer")
    tree = dict(_tree(model.optimizer, root))
    # An optimizer of two parts saves just its step count.
    whole = {path: each for path, each in tree.items() if f"{path}/wide" not in tree}
    if KINDS in store:
        is_same = bytes(store[KINDS]).decode() == _kinds(model.optimizer)
    else:
        is_same = all(_is_named_as(each, store.get(path)) for path, each in whole.items())
    saved = [_shapes(store.get(path)) for path in whole]

    def fits() -> bool:
        return is_same and saved == [[v.shape for v in each.variables] for each in whole.values()]

    # `load_model` has built the saved optimizer already, unless it was told not to compile.
    load_model = private("keras.src.saving.saving_lib", "load_model").__code__
    callers = traceback.walk_stack(inspect.currentframe())
    is_asked = all(frame.f_code is not load_model for frame, _ in callers)
    if is_asked and is_same and not model.optimizer.built and not fits():
        with model.distribute_strategy.scope():
            model.optimizer.build(model.trainable_variables)
    if fits():
        return
    if is_asked:
        warnings.warn(
            f"The file holds no state for this model's optimizer ({_kinds(model.optimizer)}), "
            "so only the weights are loaded. To continue the saved training exactly, compile the "
            "model as the saved one was before you load.",
            stacklevel=2,
        )
    # This store serves one load. It now offers each optimizer the state that it has.
    own = {path: {str(i): v for i, v in enumerate(each.variables)} for path, each in tree.items()}
    wrap(store, "get", lambda get, path: own.get(path) or get(path))


def _tree(optimizer: keras.Optimizer, path: str = "") -> Iterator[tuple[str, keras.Optimizer]]:
    """The optimizer and those within it, by their paths in a file."""
    yield path, optimizer
    for name in "inner_optimizer", "wide", "deep":
        if hasattr(optimizer, name):
            yield from _tree(getattr(optimizer, name), f"{path}/{name}")


def _kinds(optimizer: keras.Optimizer) -> str:
    return ", ".join(_kind(each) + " with EMA" * each.use_ema for _, each in _tree(optimizer))


def _kind(optimizer: keras.Optimizer) -> str:
    """The class whose state it keeps: "Adam" also for `LazyAdam` and `AdamW`."""
    parents = type(optimizer).__mro__
    kinds = [each for each in parents if keras.Optimizer in each.__mro__[1:]]
    return [each for each in kinds if each.__module__ != "tfext._compat.optimizers"][-1].__name__


def _is_named_as(optimizer: keras.Optimizer, store: Any) -> bool:
    """Keras saves an optimizer's name, which by default tells its kind."""
    saved = getattr(private(store, "_h5_entry_group"), "attrs", {}).get("name", "")
    return re.sub(r"_\d+$", "", saved) == re.sub(r"_\d+$", "", optimizer.name)


def _shapes(store: Any) -> list[tuple[int, ...]]:
    keys = sorted(store.keys(), key=int)
    group = private(store, "_h5_entry_group")  # Which knows a shape without reading the array.
    return [(group if group and key in group else store)[key].shape for key in keys]
