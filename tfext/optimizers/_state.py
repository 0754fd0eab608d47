"""The parts of an optimizer, ours or Keras's, and the state that each keeps for a row."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfext._compat import (
    Gradient,
    Variable,
    backing,
    copies,
    layout_of,
    private,
    without_copy,
    wrap,
)

# The optimizers that keep a copy of the weights, such as a moving average.
_followers: weakref.WeakSet[keras.Optimizer] = weakref.WeakSet()
# Each optimizer's number, which tells a dynamic table the later of two.
_numbers = weakref.WeakKeyDictionary[keras.Optimizer, int]()
_next_number = itertools.count()


class State(NamedTuple):
    """One kind of state for one variable."""

    variable: keras.Variable
    initial_value: float | None  # None: it starts as a copy of the weights.


class KeepsSlots:
    """An optimizer that tells what state it keeps, which for Keras's own has to be looked for."""

    def _state_at(self, position: int) -> dict[str, State]:
        raise NotImplementedError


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


def parts_of(optimizer: object) -> list[keras.Optimizer]:
    """The optimizer and those that it wraps."""
    if not isinstance(optimizer, keras.Optimizer):
        return []
    return [part for _, part in optimizer_tree(optimizer, "")]


def position_in(optimizer: keras.Optimizer, variable: Variable) -> int | None:
    """Where the variable, or the one that it is a copy of, stood in the list given to `build`."""
    try:
        return private(optimizer, "_get_variable_index")(variable)
    except KeyError:
        return None


def state_of(optimizer: keras.Optimizer, variable: Variable) -> dict[str, State]:
    """An optimizer's state for a variable, by name. It is empty if it does not train that one."""
    if (position := position_in(optimizer, variable)) is None:
        return {}
    found = optimizer._state_at(position) if isinstance(optimizer, KeepsSlots) else {}
    # Keras's keep a list for each kind of state, in the order of their variables.
    count = len(private(optimizer, "_trainable_variables"))
    for name, held in vars(optimizer).items():
        is_state = isinstance(held, list) and len(held) == count and not name.endswith("_variables")
        if is_state and isinstance(held[position], keras.Variable):
            found[name] = State(held[position], _initial_value(optimizer, name))
    return found


def _initial_value(optimizer: keras.Optimizer, name: str) -> float | None:
    if "moving_average" in name or (name == "_momentums" and _is_schedule_free(optimizer)):
        return None
    return optimizer.initial_accumulator_value if name == "_accumulators" else 0.0


def _is_schedule_free(optimizer: keras.Optimizer) -> bool:
    """Whether it is the optimizer, new in Keras 3.14, whose "momentum" is a copy of the weights."""
    return any(kind.__name__ == "ScheduleFreeAdamW" for kind in type(optimizer).__mro__)


def watch_state(optimizer: keras.Optimizer) -> None:
    """Keeps one optimizer's state true to the weights at loads, and at the end of `fit`."""

    def finalize(original: Callable[..., None], variables: Sequence[Variable]) -> None:
        # Loss scaling may have skipped the last steps, and a lazy step puts some resets off.
        start_averages(optimizer, variables)
        on_each_copy = private(optimizer, "_distribution_strategy").extended.update
        if optimizer.built:
            for table in filter(layout_of, variables):
                on_each_copy(backing(table), functools.partial(reset_evicted_rows, optimizer))
        original(variables)

    wrap(optimizer, "finalize_variable_values", finalize)
    if optimizer.use_ema or _is_schedule_free(optimizer):
        _followers.add(optimizer)


def start_averages(optimizer: keras.Optimizer, variables: Sequence[Variable]) -> None:
    """Sets moving averages that are still zero to the weights. Keras does so in step 0 only."""
    if not optimizer.use_ema:
        return
    for variable, average in _copies_of_weights(optimizer, variables):
        average.assign(tf.where(tf.equal(average.value, 0), backing(variable), average.value))


def follow_weights(variables: Iterable[Variable]) -> None:
    """Tells the optimizers that these variables were given new values, without state to match.

    A moving average would otherwise bring the earlier values back at the end of `fit`.
    """
    variables = list(variables)
    for optimizer in list(_followers):
        for variable, follower in _copies_of_weights(optimizer, variables):
            for copy in copies(follower.value):
                copy.assign(without_copy(backing(variable)))


def _copies_of_weights(
    optimizer: keras.Optimizer, variables: Sequence[Variable]
) -> Iterator[tuple[Variable, keras.Variable]]:
    """Each of the variables that the optimizer keeps a copy of, with that copy."""
    for variable in variables:
        for state, initial_value in state_of(optimizer, variable).values():
            if initial_value is None:
                yield variable, state


def reset_evicted_rows(
    optimizer: keras.Optimizer, variable: Variable, gradient: Gradient | None = None
) -> None:
    """Forgets the rows that a dynamic vocabulary has given to other values since the last update.

    With a sparse `gradient` only its rows are looked at, so no others may change in this step.
    """
    layout = layout_of(variable)
    if layout is None or layout.evicted is None:
        return
    among = gradient.indices if isinstance(gradient, tf.IndexedSlices) else None
    rows = layout.evicted.end_step(_numbers.setdefault(optimizer, next(_next_number)), among)
    for state, value in state_of(optimizer, variable).values():
        if state.shape[:1] == tuple(variable.shape[:1]):
            if value is None:
                handle = backing(variable).handle  # Which is this replica's.
                updates = tf.raw_ops.ResourceGather(
                    resource=handle, indices=rows, dtype=state.dtype
                )
            else:
                updates = tf.constant(value, state.dtype)
            tf.raw_ops.ResourceScatterUpdate(
                resource=state.value.handle, indices=rows, updates=updates
            )
