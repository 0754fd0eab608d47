"""Opens the steps of a Keras optimizer that would otherwise cost a whole table."""

import functools
from collections.abc import Callable, MutableMapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfext._compat.names import private, wrap
from tfext._compat.shards import refuse_files, shard_of, shard_scope
from tfext._compat.variables import Variable, without_copy

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices
# A stage of an optimizer's step, which gets the gradients and their variables.
Stage: TypeAlias = Callable[[Sequence[Gradient], Sequence[Variable]], Sequence[Gradient]]


def compiling_with_xla() -> bool:
    """Whether the code being traced is part of a `jit_compile=True` function."""
    return private("tensorflow:__internal__", "get_enclosing_xla_context")() is not None


def save_without_copies(
    variables: Sequence[keras.Variable], store: MutableMapping[str, np.ndarray]
) -> None:
    """Does what `save_own_variables` does, which holds two copies of each table as it writes."""
    is_one_file = type(store) is private("keras.src.saving.saving_lib", "H5IOStore")
    for position, variable in enumerate(variables):
        key = str(position)
        if shard_of(variable):
            refuse_files()
        if is_one_file and variable.dtype == "float32" and variable.ndim:
            store[key] = np.zeros(0)  # The store makes its HDF5 group on the first write.
            del store[key]
            view = memoryview(without_copy(variable.value))
            private(store, "_h5_entry_group")[key] = np.asarray(view)
        else:
            store[key] = variable.numpy()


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


class _DivisibleSlices(tf.IndexedSlices):
    """Keras removes `loss_scale_factor` with `/`, which `tf.IndexedSlices` lacks."""

    def __truediv__(self, scale: float) -> tf.IndexedSlices:
        return tf.IndexedSlices(self.values / scale, self.indices, self.dense_shape)


@functools.cache
def _keep_finite_check_sparse() -> None:
    """`compile` makes a `LossScaleOptimizer` by itself, so a subclass of it would go unused."""
    wrap(keras.optimizers.LossScaleOptimizer, "check_finite", _check_stored_values)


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


class TableOptimizer(keras.optimizers.Optimizer):
    """A Keras optimizer that copies no table to scale the loss or to save its state."""

    def build(self, variables: Sequence[Variable]) -> None:
        """Creates the state for these variables."""
        _keep_finite_check_sparse()
        with tf.init_scope():  # Before 3.16, Keras cannot make mirrored state in a traced step.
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

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        """Writes the optimizer's state, in Keras's format."""
        save_without_copies(self.variables, store)


class OpenOptimizer(TableOptimizer):
    """A Keras optimizer that leaves its state, summing and weight decay to its subclass.

    Keras still filters missing gradients, accumulates, averages, applies constraints and calls
    `update_step` once for each replica's copy of each variable.
    """

    def _build_without_slots(self, variables: Sequence[Variable]) -> None:
        for step in "_all_reduce_sum_gradients", "_apply_weight_decay":
            private(keras.optimizers.Optimizer, step)  # Renamed, Keras would take it a second time.
        _keep_finite_check_sparse()
        with tf.init_scope():
            keras.optimizers.Optimizer.build(self, variables)

    def _placed_beside(self, variable: tf.Variable) -> AbstractContextManager[None]:
        """A scope in which new variables go on the same devices as this one."""
        if shard := shard_of(variable):
            return shard_scope(variable.distribute_strategy, shard)
        return private(self, "_distribution_strategy").extended.colocate_vars_with(variable)

    def _decays(self, variable: Variable) -> bool:
        """Whether `update_step` has to apply weight decay to the variable."""
        return bool(self.weight_decay) and private(self, "_use_weight_decay")(variable)

    def _all_reduce_sum_gradients(self, grads_and_vars: list) -> list:
        return grads_and_vars

    def _apply_weight_decay(self, variables: Sequence[Variable]) -> None:
        pass
