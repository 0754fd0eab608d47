"""Makes Keras's own optimizers train a feature layer as they would a variable for each column."""

import functools
import weakref
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from tfext._compat import (
    Gradient,
    Original,
    Variable,
    backing,
    layout_of,
    private,
    shard_of,
    wrap,
)
from tfext.optimizers._adam import update_in_place
from tfext.optimizers._base import RowOptimizer
from tfext.optimizers._ftrl import keep_weights
from tfext.optimizers._gradients import (
    column_numbers,
    prepare_and_clip,
    squares_by_column,
    sum_repeated_rows,
)
from tfext.optimizers._state import (
    parts_of,
    reset_evicted_rows,
    start_averages,
    state_of,
    watch_state,
)

_adopted: weakref.WeakSet[keras.Optimizer] = weakref.WeakSet()
_counting: weakref.WeakSet[keras.Optimizer] = weakref.WeakSet()


def adopt(optimizer: object) -> None:
    """Changes one optimizer, and those that it wraps, for a model that has a feature layer."""
    _count_skipped_steps(optimizer)
    for part in parts_of(optimizer):
        if part in _adopted or isinstance(part, RowOptimizer) or _only_wraps(part):
            continue
        _adopted.add(part)
        prepare_and_clip(part, functools.partial(_prepare, part))
        watch_state(part)
        update_in_place(part)
        if isinstance(part, keras.optimizers.Ftrl):
            keep_weights(part)
        if isinstance(part, keras.optimizers.Lamb):
            wrap(part, "update_step", functools.partial(_lamb_by_column, part))


def build_adopted(
    original: Callable[..., None], optimizer: keras.Optimizer, variables: Sequence[Variable]
) -> None:
    """Wraps `Optimizer.build`, to adopt any optimizer that is built for one of tfext's tables."""
    if not _only_wraps(optimizer) and any(map(layout_of, variables)):
        for table in filter(shard_of, variables):
            _check_trains_shards(optimizer, table)
        adopt(optimizer)
    original(optimizer, variables)


def steps_taken(optimizer: keras.Optimizer) -> int:
    """How many batches the optimizer has been given, which is the `start_step` to resume at.

    Its `iterations` counts only the updates: not the steps whose gradients it accumulated, nor
    those that loss scaling skipped. The count is saved and loaded with the optimizer's state.

    Args:
        optimizer: A compiled model's `optimizer`, of Keras's or of tfext's.

    >>> optimizer = keras.optimizers.SGD(gradient_accumulation_steps=4)
    >>> optimizer.apply([tf.ones(1)], [keras.Variable([0.0])])
    >>> tfext.optimizers.steps_taken(optimizer)
    1
    """
    if not isinstance(optimizer, keras.Optimizer):
        raise TypeError(f"Expected model.optimizer, but got a {type(optimizer).__name__}.")
    _count_skipped_steps(optimizer)  # For a model without feature layers, from its first run on.
    own = int(private(optimizer, "_iterations").numpy())
    is_scaling = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return own + steps_taken(optimizer.inner_optimizer) if is_scaling else own


def _count_skipped_steps(optimizer: object) -> None:
    """Has a `LossScaleOptimizer` count the steps that it skips, in its unused step counter."""

    def skip(original: Callable[[], None]) -> None:
        original()
        private(optimizer, "_iterations").assign_add(1)

    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer) and optimizer not in _counting:
        _counting.add(optimizer)
        wrap(optimizer, "_stateful_handle_non_finite_grads", skip)


def _only_wraps(optimizer: keras.Optimizer) -> bool:
    return type(optimizer).update_step is keras.Optimizer.update_step


def _prepare(
    optimizer: keras.Optimizer, gradients: Sequence[Gradient], variables: Sequence[Variable]
) -> list[Gradient]:
    """The start of a step. Keras would square and clip each mention of a row alone."""
    start_averages(optimizer, variables)
    prepared = []
    for gradient, variable in zip(gradients, variables, strict=True):
        _check_trains_columns(optimizer, variable)
        reset_evicted_rows(optimizer, variable)
        if isinstance(gradient, tf.IndexedSlices) and layout_of(variable):
            gradient = sum_repeated_rows(gradient, backing(variable))
        prepared.append(gradient)
    return prepared


def _lamb_by_column(
    lamb: keras.optimizers.Lamb,
    original: Original,
    gradient: Gradient,
    variable: Variable,
    rate: tf.Tensor,
) -> None:
    """Lamb scales a step to the norm of its variable, for which each column has to stand."""
    layout = layout_of(variable)
    if layout is None or layout.num_columns == 1:
        original(gradient, variable, rate)
        return
    original(gradient, variable, tf.zeros_like(rate))  # Only the moments move.
    state, weights = state_of(lamb, variable), backing(variable)
    step = tf.cast(lamb.iterations + 1, weights.dtype)
    momentum = state["_momentums"].variable.value / (1 - lamb.beta_1**step)
    velocity = state["_velocities"].variable.value / (1 - lamb.beta_2**step)
    update = momentum / (tf.sqrt(velocity) + lamb.epsilon)
    columns = column_numbers(variable, tf.range(weights.shape[0]))
    weight_norms, update_norms = (
        tf.sqrt(squares_by_column(each, columns, layout.num_columns)) for each in (weights, update)
    )
    ratios = tf.where((weight_norms > 0) & (update_norms > 0), weight_norms / update_norms, 1)
    weights.assign_sub(tf.gather(ratios, columns)[:, None] * tf.cast(rate, weights.dtype) * update)


def _check_trains_columns(optimizer: keras.Optimizer, variable: Variable) -> None:
    """Refuses the optimizers whose step for one column would depend on the others in its table."""
    layout = layout_of(variable)
    if layout is None or layout.num_columns == 1:
        return
    is_muon = isinstance(optimizer, keras.optimizers.Muon)
    if is_muon and private(optimizer, "_should_use_adamw")(variable):
        return
    if is_muon or isinstance(optimizer, keras.optimizers.Adafactor):
        fix = f"Add {variable.name!r} to its exclude_layers" if is_muon else "Use another optimizer"
        raise ValueError(
            f"{type(optimizer).__name__} treats a variable as one matrix, but {variable.name!r} "
            f"holds the tables of {layout.num_columns} columns. {fix}, or give the feature layer "
            "fuse=False."
        )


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
