"""Every change that tfext makes to Keras's classes and functions.

Each mends something that happens outside any layer, where there is no method of ours to override.
They are installed with the first feature layer, and act only on models that hold one.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import keras

from tfext._compat.models import all_layers
from tfext._compat.names import private, wrap

Original: TypeAlias = Callable[..., Any]
Writer: TypeAlias = Callable[[Any], contextlib.AbstractContextManager[str]]


@functools.cache
def install(kind: type, on_compile: Callable[[keras.Model], None], write: Writer) -> None:
    """Patches Keras for the models that hold such a layer. `on_compile` gets each of them."""

    def compile(
        kind: type, original: Original, model: keras.Model, *args: Any, **kwargs: Any
    ) -> None:
        original(model, *args, **kwargs)
        if _holds(model, kind):
            on_compile(model)

    save_whole = functools.partial(_save_whole, write)
    patches: list[tuple[Any, str, Original]] = [
        (keras.Sequential, "_trackable_children", _track_sequential_layers),
        # Where it is defined, or Keras would take it for overridden and load no model compiled.
        (next(c for c in keras.Model.__mro__ if "compile" in vars(c)), "compile", compile),
        (keras.Model, "_maybe_symbolic_build", _build_from_one_replica),
        ("keras.src.saving.saving_lib", "save_model", save_whole),
        ("keras.src.saving.saving_lib", "save_weights_only", save_whole),
        ("keras.src.legacy.saving.legacy_h5_format", "save_model_to_hdf5", save_whole),
    ]
    if tuple(map(int, keras.version().split(".")[:2])) < (3, 16):
        functional = private("keras.src.models.functional", "Functional")
        patches.append((functional, "_standardize_inputs", _ignore_extra_keys))
        patches.append((keras.Function, "__init__", _allow_unread_inputs))
    for owner, attribute, patch in patches:
        wrap(owner, attribute, functools.partial(patch, kind))


def _holds(model: Any, kind: type) -> bool:
    # A functional model that is still being made knows its layers only as operations.
    parts = [model, *getattr(model, "operations", ())]
    layers = (part for part in parts if isinstance(part, keras.layers.Layer))
    return any(isinstance(inner, kind) for layer in layers for inner in all_layers(layer))


def _track_sequential_layers(
    kind: type, children: Original, model: Any, save_type: str = "checkpoint", **kwargs: Any
) -> dict[str, Any]:
    """Puts the layers of a Sequential model over a dict into a `tf.train.Checkpoint`.

    A checkpoint reaches them only through the functional model inside, which Keras does not make
    for a dict of inputs. It would then hold none of the weights, in silence.
    """
    found = children(model, save_type, **kwargs)
    if save_type == "checkpoint" and _holds(model, kind) and private(model, "_functional") is None:
        # These names are part of the saved format.
        found |= {f"layer-{number}": layer for number, layer in enumerate(model.layers)}
    return found


def _build_from_one_replica(
    kind: type, build: Original, model: keras.Model, iterator: Any = None, data_batch: Any = None
) -> None:
    """Lets a model `fit` and `evaluate` under MirroredStrategy.

    To learn the shapes of a batch, Keras averages it over the replicas, which strings and sparse
    tensors do not survive.
    """
    strategy = model.distribute_strategy
    if iterator is not None and strategy.num_replicas_in_sync > 1 and _holds(model, kind):
        *_, batches = next(iter(iterator))
        iterator, data_batch = None, strategy.experimental_local_results(next(batches))[0]
    build(model, iterator=iterator, data_batch=data_batch)


def _save_whole(
    write: Writer, kind: type, save: Original, model: Any, filepath: Any, *args: Any, **kwargs: Any
) -> None:
    """Saves through a draft. Keras empties the file first, and may then fail."""
    if not (_holds(model, kind) and _is_replaceable(filepath)):
        save(model, filepath, *args, **kwargs)
        return
    with write(filepath) as draft:
        save(model, draft, *args, **kwargs)


def _is_replaceable(filepath: Any) -> bool:
    """Not so a file object, a remote path, a pipe, or a place that is read-only or missing."""
    if not isinstance(filepath, str | os.PathLike):
        return False
    path = Path(filepath).resolve()
    is_writable = not os.path.exists(path) or (path.is_file() and os.access(path, os.W_OK))
    return is_writable and os.access(path.parent, os.W_OK)


def _ignore_extra_keys(kind: type, standardize: Original, model: Any, inputs: Any) -> Any:
    """Lets a functional model have features to spare, as Keras 3.16 does.

    Earlier versions pair a dict's values with the inputs by position, so that one extra key feeds
    every later feature to its neighbour (keras-team/keras 23258).
    """
    declared = private(model, "_inputs_struct")
    are_dicts = isinstance(inputs, dict) and isinstance(declared, dict)
    if are_dicts and inputs.keys() > declared.keys() and _holds(model, kind):
        inputs = {key: inputs[key] for key in declared}
    return standardize(model, inputs)


def _allow_unread_inputs(
    kind: type, connect: Original, model: Any, *args: Any, **kwargs: Any
) -> None:
    """Lets a functional model have an input that no column reads, as Keras 3.16 does."""
    try:
        connect(model, *args, **kwargs)
    except ValueError as error:  # This check comes last, so the model is complete.
        if str(error) != "`inputs` not connected to `outputs`" or not _holds(model, kind):
            raise
