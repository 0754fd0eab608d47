"""Opens the steps of a Keras optimizer: those that would cost a whole table, and their count."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import keras
import tensorflow as tf

from tfext._compat.layers import creating_state
from tfext._compat.names import Patch, install, private, wrap
from tfext._compat.saving import Store, save_without_copies
from tfext._compat.variables import Variable

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices
# A stage of an optimizer's step, which gets the gradients and their variables.
Stage: TypeAlias = Callable[[Sequence[Gradient], Sequence[Variable]], Sequence[Gradient]]
_counting: weakref.WeakSet[keras.Optimizer] = weakref.WeakSet()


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


def position_in(optimizer: keras.Optimizer, variable: Variable) -> int | None:
    """Where the variable, or the one that it is a copy of, stood in the list given to `build`."""
    try:
        return private(optimizer, "_get_variable_index")(variable)
    except KeyError:
        return None


def set_stages(optimizer: keras.Optimizer, first: Stage, clip: Stage) -> None:
    """Makes one optimizer start each step with `first`, and clip with `clip` in place of its own.

    Keras does not say whose gradients it clips, so `clip` runs just after, where it does.
    """

    def apply(original: Callable[..., None], grads: Sequence[Gradient], variables: list) -> None:
        original(first(grads, variables), variables)

    def update(
        original: Callable[..., None], grads: Sequence[Gradient], variables: list, rate: tf.Tensor
    ) -> None:
        original(clip(grads, variables), variables, rate)

    wrap(optimizer, "_backend_apply_gradients", apply)
    wrap(optimizer, "_clip_gradients", lambda original, grads: grads)
    wrap(optimizer, "_backend_update_step", update)


def leave_out_sum_and_decay(optimizer: keras.Optimizer) -> None:
    """Makes one optimizer skip Keras's sum over replicas and its decay, which take whole tables."""
    wrap(optimizer, "_all_reduce_sum_gradients", lambda original, pairs: pairs)
    wrap(optimizer, "_apply_weight_decay", lambda original, variables: None)


def count_skipped_steps(optimizer: object) -> None:
    """Has a `LossScaleOptimizer` count the steps that it skips, in its unused step counter."""

    def skip(original: Callable[[], None]) -> None:
        original()
        private(optimizer, "_iterations").assign_add(1)

    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer) and optimizer not in _counting:
        _counting.add(optimizer)
        wrap(optimizer, "_stateful_handle_non_finite_grads", skip)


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
    count_skipped_steps(optimizer)  # For a model without feature layers, from its first run on.
    own = int(private(optimizer, "_iterations").numpy())
    is_scaling = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return own + steps_taken(optimizer.inner_optimizer) if is_scaling else own


class _DivisibleSlices(tf.IndexedSlices):
    """Keras removes `loss_scale_factor` with `/`, which `tf.IndexedSlices` lacks."""

    def __truediv__(self, scale: float) -> tf.IndexedSlices:
        return tf.IndexedSlices(self.values / scale, self.indices, self.dense_shape)


def _check_stored_values(
    check_finite: Callable[..., tf.Tensor],
    scaler: keras.optimizers.LossScaleOptimizer,
    grads: Sequence[Gradient | None],
) -> tf.Tensor:
    if not isinstance(scaler.inner_optimizer, TableOptimizer):
        return check_finite(scaler, grads)
    stored = [each.values if isinstance(each, tf.IndexedSlices) else each for each in grads]
    is_finite = check_finite(scaler, stored)
    replica = tf.distribute.get_replica_context()
    if replica is None or replica.num_replicas_in_sync == 1:
        return is_finite
    # Keras goes by one replica. Workers that disagree would wait for each other for ever.
    return tf.equal(replica.all_reduce("sum", tf.cast(~is_finite, tf.float32)), 0)


# `compile` makes a `LossScaleOptimizer` by itself, so a subclass of it would go unused.
SPARSE_FINITE_CHECK = Patch(
    keras.optimizers.LossScaleOptimizer, "check_finite", _check_stored_values
)


class TableOptimizer(keras.optimizers.Optimizer):
    """A Keras optimizer that copies no table to scale the loss or to save its state."""

    def build(self, variables: Sequence[Variable]) -> None:
        """Creates the state for these variables."""
        install([SPARSE_FINITE_CHECK])
        with creating_state():  # Before 3.16, Keras cannot make mirrored state in a traced step.
            super().build(variables)

    @tf.autograph.experimental.do_not_convert
    def apply(
        self,
        grads: Sequence[Gradient | None],
        trainable_variables: Sequence[Variable] | None = None,
    ) -> None:
        """Updates the variables, by default those given to `build`, from their gradients."""
        if self.loss_scale_factor is not None:
            grads = [
                _DivisibleSlices(each.values, each.indices, each.dense_shape)
                if isinstance(each, tf.IndexedSlices)
                else each
                for each in grads
            ]
        super().apply(grads, trainable_variables)

    def save_own_variables(self, store: Store) -> None:
        """Writes the optimizer's state, in Keras's format."""
        save_without_copies(self.variables, store)
