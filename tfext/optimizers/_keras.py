"""Makes Keras's own optimizers train a feature layer as they would a variable for each column."""

import functools
import weakref
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from tfext._compat import Gradient, Variable, backing, set_stages, shard_of, table_of
from tfext.optimizers._adam import update_in_place
from tfext.optimizers._base import RowOptimizer
from tfext.optimizers._ftrl import keep_weights
from tfext.optimizers._gradients import clip, sum_repeated_rows
from tfext.optimizers._state import parts_of, reset_evicted_rows, start_averages, watch_state

_adopted: weakref.WeakSet[keras.Optimizer] = weakref.WeakSet()


def adopt(optimizer: object) -> None:
    """Changes one optimizer, and those that it wraps, for a model that has a feature layer."""
    for part in parts_of(optimizer):
        if part in _adopted or _only_wraps(part):
            continue
        _adopted.add(part)
        if isinstance(part, keras.optimizers.Ftrl):
            keep_weights(part)
        if not isinstance(part, RowOptimizer):
            set_stages(part, functools.partial(_prepare, part), functools.partial(clip, part))
            watch_state(part)
            update_in_place(part)


def build_adopted(
    original: Callable[..., None], optimizer: keras.Optimizer, variables: Sequence[Variable]
) -> None:
    """Wraps `Optimizer.build`, to adopt any optimizer that is built for one of tfext's tables."""
    if not _only_wraps(optimizer) and any(map(table_of, variables)):
        for table in filter(shard_of, variables):
            _check_trains_shards(optimizer, table)
        adopt(optimizer)
    original(optimizer, variables)


def _only_wraps(optimizer: keras.Optimizer) -> bool:
    return type(optimizer).update_step is keras.Optimizer.update_step


def _prepare(
    optimizer: keras.Optimizer, gradients: Sequence[Gradient], variables: Sequence[Variable]
) -> list[Gradient]:
    """The start of a step. Keras would square and clip each mention of a row alone."""
    start_averages(optimizer, variables)
    prepared = []
    for gradient, variable in zip(gradients, variables, strict=True):
        reset_evicted_rows(optimizer, variable)
        if isinstance(gradient, tf.IndexedSlices) and table_of(variable):
            gradient = sum_repeated_rows(gradient, backing(variable))
        prepared.append(gradient)
    return prepared


def _check_trains_shards(optimizer: keras.Optimizer, table: Variable) -> None:
    """Keras's optimizers would add up the gradients of different workers' rows."""
    start = f"{type(optimizer).__name__} cannot train the sharded table {table.name!r}"
    if not isinstance(optimizer, RowOptimizer):
        raise ValueError(
            f"{start}. Compile the model with LazyAdam, Adagrad, RowwiseAdagrad or Ftrl from "
            "tfext.optimizers, or leave shard_tables out."
        )
    options = {
        "use_ema": optimizer.use_ema,
        "gradient_accumulation_steps": optimizer.gradient_accumulation_steps,
    }
    for option, value in options.items():
        if value:
            raise ValueError(f"{start} with {option}, which visits every row. Leave it out.")
