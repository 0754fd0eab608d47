"""Reads the arguments of an optimizer of Keras 3, Keras 2 or TensorFlow 1."""

from typing import Any

import keras
import tensorflow as tf

from tfext._compat import eager_mode, private

_TF1_NAMES = {
    "learning_rate": "lr",
    "beta_1": "beta1",
    "beta_2": "beta2",
    "rho": "decay",
    "nesterov": "use_nesterov",
}


class ClippingOptimizer(tf.compat.v1.train.Optimizer):
    """An optimizer of TensorFlow 1 whose gradients are first scaled down to a joint norm."""

    def __init__(self, optimizer: tf.compat.v1.train.Optimizer, clip_norm: float) -> None:
        super().__init__(use_locking=False, name=optimizer.get_name())
        self.optimizer, self.clip_norm = optimizer, clip_norm

    def compute_gradients(self, *args: Any, **kwargs: Any) -> list[tuple[Any, tf.Variable]]:
        return self.optimizer.compute_gradients(*args, **kwargs)

    def apply_gradients(
        self, grads_and_vars: Any, global_step: tf.Variable | None = None, name: str | None = None
    ) -> tf.Operation:
        gradients, variables = zip(*grads_and_vars, strict=True)
        clipped, _ = tf.clip_by_global_norm(gradients, self.clip_norm)
        pairs = list(zip(clipped, variables, strict=True))
        return self.optimizer.apply_gradients(pairs, global_step, name)

    def get_slot(self, var: tf.Variable, name: str) -> tf.Variable | None:
        return self.optimizer.get_slot(var, name)

    def get_slot_names(self) -> list[str]:
        return self.optimizer.get_slot_names()

    def variables(self) -> list[tf.Variable]:
        return self.optimizer.variables()


class Settings:
    """An optimizer's arguments, by Keras's names. The old ones keep theirs only in private."""

    def __init__(self, optimizer: Any) -> None:
        self._values: dict[str, Any] = {}
        if isinstance(optimizer, ClippingOptimizer):
            self._values["global_clipnorm"], optimizer = optimizer.clip_norm, optimizer.optimizer
        self.optimizer = optimizer
        self.is_tf1 = isinstance(optimizer, tf.compat.v1.train.Optimizer)
        self.hyperparameters = dict(vars(optimizer).get("_hyper", {}))  # Keras 2's name for some.
        self._values |= vars(optimizer) | self.hyperparameters
        self.rate = self.get("learning_rate")
        if isinstance(self.rate, keras.Variable) and not tf.executing_eagerly():
            self.rate = _first_value(self.rate.value)

    def get(self, name: str, default: Any = None) -> Any:
        keys = [name, f"_{name}", f"_{_TF1_NAMES.get(name)}"]
        return next((self._values[key] for key in keys if key in self._values), default)

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        return private(self.optimizer, name) if value is None else value


def _first_value(variable: tf.Variable) -> float:
    """A variable's value, for a graph that cannot read it or has not initialized it yet."""
    if tf.is_symbolic_tensor(variable.handle):
        return float(tf.get_static_value(variable.initial_value))
    with eager_mode():
        return float(variable.numpy())


class OldRate(keras.optimizers.schedules.LearningRateSchedule):
    """Any learning rate: a number, a function, a schedule of either Keras, or Keras 2's `decay`."""

    def __init__(self, settings: Settings) -> None:
        self._rate, self._decay = settings.rate, settings.get("initial_decay")

    def __call__(self, step: tf.Tensor) -> tf.Tensor:
        rate = self._rate
        if any(kind.__name__ == "LearningRateSchedule" for kind in type(rate).__mro__):
            rate = rate(step)
        rate = tf.cast(rate() if callable(rate) else rate, tf.float32)
        return rate / (1 + self._decay * tf.cast(step, tf.float32)) if self._decay else rate
