"""What the optimizers share: one rule, applied to a whole variable or to some of its rows."""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import keras
import tensorflow as tf

from tfext import _native
from tfext._compat import (
    Gradient,
    Patch,
    Store,
    Variable,
    backing,
    compiling_with_xla,
    creating_state,
    install,
    private,
    save_without_copies,
    shard_of,
    shard_scope,
    wrap,
)
from tfext._core import require_tensorflow
from tfext.optimizers._gradients import prepare_and_clip, sum_over_replicas, sum_repeated_rows
from tfext.optimizers._state import (
    KeepsSlots,
    State,
    position_in,
    reset_evicted_rows,
    start_averages,
    watch_state,
)


class _DivisibleSlices(tf.IndexedSlices):
    """Keras removes `loss_scale_factor` with `/`, which `tf.IndexedSlices` lacks."""

    def __truediv__(self, scale: float) -> tf.IndexedSlices:
        return tf.IndexedSlices(self.values / scale, self.indices, self.dense_shape)


def _divisible(gradient: Gradient | None) -> Gradient | None:
    if isinstance(gradient, tf.IndexedSlices):
        return _DivisibleSlices(gradient.values, gradient.indices, gradient.dense_shape)
    return gradient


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
            grads = [_divisible(each) for each in grads]
        super().apply(grads, trainable_variables)

    def save_own_variables(self, store: Store) -> None:
        """Writes the optimizer's state, in Keras's format."""
        save_without_copies(self.variables, store)


class Slot(NamedTuple):
    """State that an optimizer keeps beside a variable, with as many rows as the variable."""

    name: str
    shape: Sequence[int]
    initial_value: float = 0.0


class Kernel(NamedTuple):
    """An optimizer's rule, by its name and its members in `_native/cc/rules.h`."""

    name: str
    settings: Sequence[float | tf.Tensor]


class RowOptimizer(TableOptimizer, KeepsSlots):
    """Applies `_rule` to the rows that a sparse gradient names, or to all for a dense one.

    Keras's `apply` runs the step: `_sum_gradients`, then clipping, both hooked in by `build`, and
    then `update_step` for each replica's copy of each variable. Keras still filters missing
    gradients, accumulates, averages and applies constraints.

    A subclass lists this class first and then the Keras optimizer whose arguments it takes.
    """

    def _slots_for(self, shape: Sequence[int]) -> list[Slot]:
        """The state for a variable of this shape. Saved files depend on the order."""
        raise NotImplementedError

    def _rule(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Tensor, *slots: tf.Tensor
    ) -> Sequence[tf.Tensor]:
        """Returns the change of the weights, then the new slots. Rows must be independent.

        This is the definition. `_kernel` and `_update_whole` stand in for it where they can.
        """
        raise NotImplementedError

    def _kernel(self, rate: tf.Tensor) -> Kernel:
        """The compiled form of the `_rule` of the same class, if that has one."""
        raise NotImplementedError

    def build(self, variables: Sequence[Variable]) -> None:
        """Creates the state for these variables, which may be any part of a model's."""
        require_tensorflow(type(self).__name__)
        if self.built:
            return
        install([SPARSE_FINITE_CHECK])
        with creating_state():
            keras.Optimizer.build(self, variables)  # Its subclasses would add slots of their own.
        self._slots = [
            [self._add_slot(variable, slot) for slot in self._slots_for(tuple(variable.shape))]
            for variable in variables
        ]
        prepare_and_clip(self, self._sum_gradients)
        # `_sum_gradients` and `update_step` do these two, for the rows of a gradient only.
        wrap(self, "_all_reduce_sum_gradients", lambda original, pairs: pairs)
        wrap(self, "_apply_weight_decay", lambda original, variables: None)
        watch_state(self)

    def _state_at(self, position: int) -> dict[str, State]:
        slots = self._slots_for(tuple(self._trainable_variables[position].shape))
        pairs = zip(slots, self._slots[position], strict=True)
        return {slot.name: State(held, slot.initial_value) for slot, held in pairs}

    def _add_slot(self, variable: Variable, slot: Slot) -> keras.Variable:
        def fill(shape: Sequence[int], dtype: str) -> tf.Tensor:
            # Keras's constant initializer holds a second array of this size for a moment.
            return tf.fill(shape, tf.constant(slot.initial_value, dtype))

        name = re.sub("[/:]", "_", f"{_name(variable)}_{slot.name}")
        with creating_state(), self._placed_beside(backing(variable)):
            return self.add_variable(slot.shape, fill, variable.dtype, name=name)

    def _placed_beside(self, variable: tf.Variable) -> AbstractContextManager[None]:
        """A scope in which new variables go on the same devices as this one."""
        if shard := shard_of(variable):
            return shard_scope(variable.distribute_strategy, shard)
        return private(self, "_distribution_strategy").extended.colocate_vars_with(variable)

    def _sum_gradients(
        self, gradients: Sequence[Gradient], variables: Sequence[Variable]
    ) -> list[Gradient]:
        """Turns this replica's gradients into those of the whole batch, with no row named twice."""
        start_averages(self, variables)
        is_lazy = not (self.gradient_accumulation_steps or self.use_ema)
        combined = []
        for gradient, variable in zip(
            sum_over_replicas(gradients, variables), variables, strict=True
        ):
            reset_evicted_rows(self, variable, gradient if is_lazy else None)
            if isinstance(gradient, tf.IndexedSlices):
                self._warn_of_whole_table_work(variable)
                if not self.gradient_accumulation_steps:  # Which makes the gradient dense.
                    gradient = sum_repeated_rows(gradient, backing(variable))
            combined.append(gradient)
        return combined

    def _warn_of_whole_table_work(self, table: Variable) -> None:
        causes = {
            "gradient_accumulation_steps": self.gradient_accumulation_steps,
            "use_ema": self.use_ema,
            "its constraint": table.constraint,
        }
        for cause, setting in causes.items():
            if setting:
                warnings.warn(
                    f"{type(self).__name__} has to visit all {table.shape[0]:,} rows of "
                    f"{_name(table)!r} in every step because of {cause}. "
                    "Without it, a step costs only the rows that the batch touches.",
                    stacklevel=2,
                )

    def update_step(self, gradient: Gradient, variable: Variable, learning_rate: tf.Tensor) -> None:
        """Updates one variable from a gradient that `apply` has summed and clipped."""
        position = position_in(self, variable)
        assert position is not None
        slots = [slot.value for slot in self._slots[position]]
        weights = backing(variable)
        gradient = tf.cast(gradient, weights.dtype)
        rate = tf.cast(learning_rate, weights.dtype)
        decays = self.weight_decay and private(self, "_use_weight_decay")(variable)
        decay = rate * self.weight_decay if decays else None
        if not isinstance(gradient, tf.IndexedSlices):
            if decay is not None:
                weights.assign_sub(weights * decay)
            self._update_whole(gradient, rate, weights, *slots)
            return
        if self._has_kernel_for(weights):
            self._update_natively(gradient, rate, decay, weights, *slots)
        else:
            self._update_rows(gradient, rate, decay, weights, *slots)
        if not compiling_with_xla():
            # Keras's `Embedding` reads the whole table, which after access by rows makes a copy.
            tf.raw_ops.DisableCopyOnRead(resource=weights.handle)

    def _has_kernel_for(self, table: tf.Variable) -> bool:
        """A subclass with a rule of its own must not inherit the kernel of another."""
        newest = next(each for each in type(self).__mro__ if "_rule" in vars(each))
        has_kernel = newest is not RowOptimizer and "_kernel" in vars(newest)
        return has_kernel and _native.may_use(table) and _native.reaches_variables()

    def _update_natively(
        self,
        gradient: tf.IndexedSlices,
        rate: tf.Tensor,
        decay: tf.Tensor | None,
        table: tf.Variable,
        *slots: tf.Variable,
    ) -> None:
        """Finds the distinct rows, sums their gradients and updates them, in one pass."""
        name, settings = self._kernel(rate)
        numbers = [tf.cast(each, tf.float32) for each in [0 if decay is None else decay, *settings]]
        summands = _native.summands_of(gradient, table.shape.as_list())
        summands.update(name, [table, *slots], tf.stack(numbers))

    def _update_rows(
        self,
        gradient: tf.IndexedSlices,
        rate: tf.Tensor,
        decay: tf.Tensor | None,
        table: tf.Variable,
        *slots: tf.Variable,
    ) -> None:
        """Applies a sparse gradient with TensorFlow's own ops."""
        # Access by rows copies a table that the forward pass still reads whole, so wait for that.
        with tf.control_dependencies([gradient.values]):
            ids = tf.identity(gradient.indices)
        weights, *state = [tf.gather(variable, ids) for variable in (table, *slots)]
        if decay is not None:
            weights -= weights * decay
        change, *state = self._rule(gradient.values, rate, weights, *state)
        for variable, rows in zip((table, *slots), (weights + change, *state), strict=True):
            tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=ids, updates=rows)

    def _update_whole(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Variable, *slots: tf.Variable
    ) -> None:
        """Applies a dense gradient. A subclass may put one fused kernel in place of the rule."""
        change, *state = self._rule(gradient, rate, *map(tf.convert_to_tensor, (weights, *slots)))
        weights.assign_add(change)
        for slot, values in zip(slots, state, strict=True):
            slot.assign(values)


def _name(variable: Variable) -> str:
    return variable.path if isinstance(variable, keras.Variable) else variable.name
