"""The changes that tfext makes to the classes and functions of Keras and TensorFlow.

Each mends something that happens outside any layer, where there is no method of ours to override.
They are installed with the first feature layer, and act only on models that hold one.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfext._compat import saving
from tfext._compat.checkpoints import read_whole
from tfext._compat.models import holds, without_gpu_ops
from tfext._compat.names import private, wrap
from tfext._compat.saving import Hooks, Original
from tfext._compat.steps import count_skipped_steps, fetch_before_stepping


@functools.cache
def install(hooks: Hooks, on_compile: Callable[[keras.Model], None]) -> None:
    """Patches Keras for the models that hold a `hooks.layer`. `on_compile` gets each of them."""

    def compile(
        kind: type, original: Original, model: keras.Model, *args: Any, **kwargs: Any
    ) -> None:
        original(model, *args, **kwargs)
        if holds(model, kind):
            fetch_before_stepping(model)
            count_skipped_steps(model.optimizer)
            on_compile(model)

    patches: list[tuple[Any, str, Original]] = [
        (keras.Sequential, "_trackable_children", _track_sequential_layers),
        # Where it is defined, or Keras would take it for overridden and load no model compiled.
        (next(c for c in keras.Model.__mro__ if "compile" in vars(c)), "compile", compile),
        (keras.Model, "_maybe_symbolic_build", _build_from_one_replica),
        (keras.Model, "export", _export_for_any_server),
    ]
    if tuple(map(int, keras.version().split(".")[:2])) < (3, 16):
        functional = private("keras.src.models.functional", "Functional")
        patches.append((functional, "_standardize_inputs", _ignore_extra_keys))
        patches.append((keras.Function, "__init__", _allow_unread_inputs))
    for owner, attribute, patch in patches:
        wrap(owner, attribute, functools.partial(patch, hooks.layer))
    for owner, attribute, patch in saving.patches(hooks):
        wrap(owner, attribute, patch)
    wrap(tf.train.Checkpoint, "read", functools.partial(read_whole, hooks))


def _track_sequential_layers(
    kind: type, children: Original, model: Any, save_type: str = "checkpoint", **kwargs: Any
) -> dict[str, Any]:
    """Puts the layers of a Sequential model over a dict into a `tf.train.Checkpoint`.

    A checkpoint reaches them only through the functional model inside, which Keras does not make
    for a dict of inputs. It would then hold none of the weights, in silence.
    """
    found = children(model, save_type, **kwargs)
    if save_type == "checkpoint" and holds(model, kind) and private(model, "_functional") is None:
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
    if iterator is not None and strategy.num_replicas_in_sync > 1 and holds(model, kind):
        *_, batches = next(iter(iterator))
        iterator, data_batch = None, strategy.experimental_local_results(next(batches))[0]
    build(model, iterator=iterator, data_batch=data_batch)


def _export_for_any_server(
    kind: type, export: Original, model: keras.Model, *args: Any, **kwargs: Any
) -> Any:
    """Where Keras sees a GPU, it would export cuDNN's recurrent layers, which no CPU can run."""
    with without_gpu_ops(model) if holds(model, kind) else contextlib.nullcontext():
        return export(model, *args, **kwargs)


def _ignore_extra_keys(kind: type, standardize: Original, model: Any, inputs: Any) -> Any:
    """Lets a functional model have features to spare, as Keras 3.16 does.

    Earlier versions pair a dict's values with the inputs by position, so that one extra key feeds
    every later feature to its neighbour (keras-team/keras 23258).
    """
    declared = private(model, "_inputs_struct")
    are_dicts = isinstance(inputs, dict) and isinstance(declared, dict)
    if are_dicts and inputs.keys() > declared.keys() and holds(model, kind):
        inputs = {key: inputs[key] for key in declared}
    return standardize(model, inputs)


def _allow_unread_inputs(
    kind: type, connect: Original, model: Any, *args: Any, **kwargs: Any
) -> None:
    """Lets a functional model have an input that no column reads, as Keras 3.16 does."""
    try:
        connect(model, *args, **kwargs)
    except ValueError as error:  # This check comes last, so the model is complete.
        if str(error) != "`inputs` not connected to `outputs`" or not holds(model, kind):
            raise
