"""What the optimizers share: one rule, applied to a whole variable or to some of its rows."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfext._compat.optimizers import Gradient, OpenOptimizer
from tfext.optimizers import _gradients


class Slot(NamedTuple):
    """State that an optimizer keeps beside a variable, with as many rows as the variable."""

    name: str
    shape: Sequence[int]
    initial_value: float = 0.0


class RowOptimizer(OpenOptimizer):
    """Applies `_rule` to the rows that a sparse gradient names, or to all for a dense one.

    A subclass lists this class first and then the Keras optimizer whose arguments it takes.
    """

    def _slots_for(self, shape: Sequence[int]) -> list[Slot]:
        """The state for a variable of this shape. Saved files depend on the order."""
        raise NotImplementedError

    def _rule(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Tensor, *slots: tf.Tensor
    ) -> Sequence[tf.Tensor]:
        """Returns the new weights and slots. No row of them may depend on another row."""
        raise NotImplementedError

    def build(self, variables: Sequence[Any]) -> None:
        """Creates the state for these variables, which may be any part of a model's."""
        if self.built:
            return
        keras.optimizers.Optimizer.build(self, variables)
        self._slots = [
            [self._add_slot(variable, slot) for slot in self._slots_for(tuple(variable.shape))]
            for variable in variables
        ]

    def _add_slot(self, variable: Any, slot: Slot) -> keras.Variable:
        def fill(shape: Sequence[int], dtype: str) -> tf.Tensor:
            # Keras's constant initializer holds a second array of this size for a moment.
            return tf.fill(shape, tf.constant(slot.initial_value, dtype))

        owner = getattr(variable, "path", variable.name).replace("/", "_").replace(":", "_")
        with (
            tf.init_scope(),
            tf.distribute.get_strategy().extended.colocate_vars_with(_backing(variable)),
        ):
            return self.add_variable(slot.shape, fill, variable.dtype, name=f"{owner}_{slot.name}")

    def _combine(self, gradients: Sequence[Gradient], variables: Sequence[Any]) -> list[Gradient]:
        combined = []
        for gradient, variable in zip(_gradients.sum_replicas(gradients), variables, strict=True):
            if isinstance(gradient, tf.IndexedSlices):
                self._warn_of_whole_table_work(variable)
                gradient = _gradients.sum_duplicates(gradient, variable.shape)
            combined.append(gradient)
        return combined

    def _warn_of_whole_table_work(self, table: Any) -> None:
        causes = {
            "gradient_accumulation_steps": self.gradient_accumulation_steps,
            "use_ema": self.use_ema,
            "its constraint": table.constraint,
        }
        for cause, setting in causes.items():
            if setting:
                warnings.warn(
                    f"{type(self).__name__} has to visit all {table.shape[0]:,} rows of "
                    f"{getattr(table, 'path', table.name)!r} in every step because of {cause}. "
                    "Without it, a step costs only the rows that the batch touches.",
                    stacklevel=2,
                )

    def _clip(self, gradients: Sequence[Gradient]) -> list[Gradient]:
        # TensorFlow's clipping keeps a sparse gradient sparse, and is right once no row repeats.
        if self.clipnorm and self.clipnorm > 0:
            return [tf.clip_by_norm(each, self.clipnorm) for each in gradients]
        if self.global_clipnorm and self.global_clipnorm > 0:
            return tf.clip_by_global_norm(list(gradients), self.global_clipnorm)[0]
        if self.clipvalue and self.clipvalue > 0:
            return [tf.clip_by_value(each, -self.clipvalue, self.clipvalue) for each in gradients]
        return list(gradients)

    def update_step(self, gradient: Gradient, variable: Any, learning_rate: Any) -> None:
        """Updates one variable. A sparse gradient must not repeat a row; `apply` sees to that."""
        slots = [slot.value for slot in self._slots[self._position(variable)]]
        weights = _backing(variable)
        gradient = tf.cast(gradient, weights.dtype)
        rate = tf.cast(learning_rate, weights.dtype)
        decay = rate * self.weight_decay if self._decays(variable) else None
        if isinstance(gradient, tf.IndexedSlices):
            self._update_rows(gradient, rate, decay, weights, *slots)
            return
        if decay is not None:
            weights.assign_sub(weights * decay)
        self._update_whole(gradient, rate, weights, *slots)

    def _update_rows(
        self,
        gradient: tf.IndexedSlices,
        rate: tf.Tensor,
        decay: tf.Tensor | None,
        *variables: tf.Variable,
    ) -> None:
        # Copying rows out and back is faster than TensorFlow's sparse kernels, and than its
        # scatters that add, all of which do their arithmetic one row at a time.
        weights, *slots = [tf.gather(variable, gradient.indices) for variable in variables]
        if decay is not None:
            weights -= weights * decay
        results = self._rule(gradient.values, rate, weights, *slots)
        for variable, rows in zip(variables, results, strict=True):
            tf.raw_ops.ResourceScatterUpdate(
                resource=variable.handle, indices=gradient.indices, updates=rows
            )

    def _update_whole(self, gradient: tf.Tensor, rate: tf.Tensor, *variables: tf.Variable) -> None:
        results = self._rule(gradient, rate, *map(tf.convert_to_tensor, variables))
        for variable, result in zip(variables, results, strict=True):
            variable.assign(result)


def _backing(variable: keras.Variable | tf.Variable) -> tf.Variable:
    return variable.value if isinstance(variable, keras.Variable) else variable
