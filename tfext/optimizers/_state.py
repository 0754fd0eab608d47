"""The state that an optimizer, ours or Keras's, keeps for each row of a variable."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfext._compat.names import private, wrap
from tfext._compat.optimizers import Gradient, TableOptimizer


class State(NamedTuple):
    variable: keras.Variable
    initial_value: float | None  # None: it follows the weights.


def parts_of(optimizer: object) -> list[keras.optimizers.Optimizer]:
    """The optimizer and those that it wraps."""
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        return []
    return [
        optimizer,
        *(part for inner in list(vars(optimizer).values()) for part in parts_of(inner)),
    ]


def state_of(optimizer: keras.optimizers.Optimizer, variable: Any) -> dict[str, State]:
    """By name. It is empty if the optimizer does not train the variable."""
    try:
        position = private(optimizer, "_get_variable_index")(variable)
    except KeyError:
        return {}
    found = {}
    if hasattr(optimizer, "_slots_for"):
        slots = zip(
            optimizer._slots_for(tuple(variable.shape)), optimizer._slots[position], strict=True
        )
        found = {slot.name: State(held, slot.initial_value) for slot, held in slots}
    # Keras's keep a list for each kind of state, in the order of their variables.
    count = len(private(optimizer, "_trainable_variables"))
    for name, held in vars(optimizer).items():
        is_state = isinstance(held, list) and len(held) == count and not name.endswith("_variables")
        if is_state and isinstance(held[position], keras.Variable):
            start = optimizer.initial_accumulator_value if name == "_accumulators" else 0.0
            found[name] = State(held[position], None if "moving_average" in name else start)
    return found


def reset_rows(optimizer: keras.optimizers.Optimizer, gradient: Gradient, variable: Any) -> None:
    """Forgets the rows that a dynamic vocabulary has given to other keys since the last step."""
    flags = getattr(getattr(variable, "_value", variable), "tfext_reset", None)
    if flags is None:
        return
    is_sparse = isinstance(gradient, tf.IndexedSlices)
    rows = gradient.indices if is_sparse else tf.range(variable.shape[0])
    with tf.control_dependencies([gradient.values if is_sparse else gradient]):
        rows = rows[tf.gather(flags, rows)]
    for held, value in [*state_of(optimizer, variable).values(), (None, False)]:
        target = flags if held is None else held.value
        if value is not None and (held is None or held.shape[:1] == tuple(variable.shape[:1])):
            scalar = tf.constant(value, target.dtype)
            tf.raw_ops.ResourceScatterUpdate(resource=target.handle, indices=rows, updates=scalar)


def reset_rows_in(optimizer: keras.optimizers.Optimizer) -> None:
    """Makes this one object do that before each update, as ours do by themselves."""

    def update(stock: Any, gradient: Gradient, variable: Any, learning_rate: Any) -> None:
        reset_rows(optimizer, gradient, variable)
        stock(gradient, variable, learning_rate)

    if not isinstance(optimizer, TableOptimizer):
        wrap(optimizer, "update_step", update)


def follow_weights(optimizer: object) -> None:
    """Starts the optimizer's moving averages, if it has any, at the weights as they are now."""
    for part in parts_of(optimizer):
        if part.built and part.use_ema:
            weights = private(part, "_trainable_variables")
            averages = private(part, "_model_variables_moving_average")
            for weight, average in zip(weights, averages, strict=True):
                if average is not None:
                    average.assign(weight)
