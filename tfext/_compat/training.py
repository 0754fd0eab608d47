"""Builds a model, its loss, metrics and optimizer under a strategy, without running any data."""

import functools
from typing import Any

import keras

from tfext._compat.models import all_layers


def build_for(model: keras.Model, batch: Any) -> None:
    """Creates all that is still missing. Only the shapes and dtypes in `batch` are read."""
    with model.distribute_strategy.scope():
        model._symbolic_build(data_batch=batch)


def build_from_one_replica(kinds: tuple[type, ...]) -> None:
    """Lets models that hold a layer of these kinds `fit` and `evaluate` under MirroredStrategy.

    To learn the shapes of a batch, Keras averages it over the replicas, which strings and sparse
    tensors do not survive. That happens before any layer is called, so there is no method of ours
    to override. Other models are not affected.
    """
    build = getattr(keras.Model, "_maybe_symbolic_build", None)
    if build is None:  # Keras is on another backend, which the layers report.
        return

    @functools.wraps(build)
    def build_unaveraged(self: keras.Model, iterator: Any = None, data_batch: Any = None) -> None:
        strategy = self.distribute_strategy
        if (
            iterator is not None
            and strategy.num_replicas_in_sync > 1
            and any(isinstance(layer, kinds) for layer in all_layers(self))
        ):
            *_, batches = next(iter(iterator))
            iterator, data_batch = None, strategy.experimental_local_results(next(batches))[0]
        build(self, iterator=iterator, data_batch=data_batch)

    keras.Model._maybe_symbolic_build = build_unaveraged
