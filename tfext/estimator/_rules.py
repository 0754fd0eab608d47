"""Reads an optimizer of Keras 3, Keras 2 or TensorFlow 1, to find the old update that it means."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfext._compat.names import private
from tfext._core.arguments import one_of
from tfext.estimator import _kernels
from tfext.estimator._kernels import Update, kernel

_BY_NAME = ["Adagrad", "Adam", "Ftrl", "RMSProp", "SGD"]
_ONLY_IN_KERAS_3 = ["weight_decay", "loss_scale_factor", "gradient_accumulation_steps", "use_ema"]
_TF1_NAMES = {
    "learning_rate": "lr",
    "beta_1": "beta1",
    "beta_2": "beta2",
    "rho": "decay",
    "nesterov": "use_nesterov",
}


class Settings:
    """An optimizer's arguments as attributes, under Keras's names."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        self.is_tf1 = isinstance(optimizer, tf.compat.v1.train.Optimizer)
        self._values = getattr(optimizer, "__dict__", {}) | dict(getattr(optimizer, "_hyper", {}))

    def get(self, name: str, default: Any = None) -> Any:
        keys = [name, f"_{name}", f"_{_TF1_NAMES.get(name)}"]
        return next((self._values[key] for key in keys if key in self._values), default)

    def __getattr__(self, name: str) -> Any:
        value = self.get(name)
        return private(self.optimizer, name) if value is None else value

    def rate(self, step: tf.Tensor) -> tf.Tensor:
        rate = self.learning_rate
        if any(kind.__name__ == "LearningRateSchedule" for kind in type(rate).__mro__):
            rate = rate(step)
        rate = tf.cast(rate() if callable(rate) else rate, tf.float32)
        decay = self.get("initial_decay")
        return rate / (1 + decay * tf.cast(step, tf.float32)) if decay else rate


class Rule(NamedTuple):
    """An old optimizer. Its slots are in the order in which TensorFlow 1 numbered them."""

    name: str
    slots: dict[str, float]  # The first value of each.
    update: Update
    recorded: tuple[str, ...] = ()  # The settings that a checkpoint shows.


def _adagrad(s: Settings) -> Rule:
    update = kernel("AdagradV2", ["accum"], epsilon=s.get("epsilon", 0.0))
    return Rule("Adagrad", {"accumulator": s.initial_accumulator_value}, update)


def _ftrl(s: Settings) -> Rule:
    l1, l2 = s.l1_regularization_strength, s.l2_regularization_strength
    shrinkage = s.l2_shrinkage_regularization_strength
    return Rule(
        "Ftrl",
        {"accumulator": s.initial_accumulator_value, "linear": 0},
        _kernels.ftrl(l1, l2, shrinkage, s.learning_rate_power, s.beta),
        ("beta", "l1_regularization_strength", "l2_regularization_strength", "learning_rate_power"),
    )


def _adam(s: Settings) -> Rule:
    amsgrad = s.get("amsgrad", False)
    slots = dict.fromkeys(["m", "v", "vhat"] if amsgrad else ["m", "v"], 0.0)
    update = _kernels.adam(s.beta_1, s.beta_2, s.epsilon, amsgrad)
    return Rule("Adam", slots, update, ("beta_1", "beta_2"))


def _rmsprop(s: Settings) -> Rule:
    slots = {"rms": float(s.is_tf1)} | ({"mg": 0.0} if s.centered else {})
    update = _kernels.plain_rmsprop(s.rho, s.epsilon)
    if s.is_tf1 or s.momentum:
        slots["momentum"] = 0
        named = (
            ("CenteredRMSProp", ["ms", "mg", "mom"]) if s.centered else ("RMSProp", ["ms", "mom"])
        )
        update = kernel(*named, rho=s.rho, momentum=s.momentum, epsilon=s.epsilon)
    return Rule("RMSprop", slots, update, ("momentum", "rho"))


def _sgd(s: Settings) -> Rule:
    if not s.get("momentum"):
        return Rule("SGD", {}, _kernels.descend, ("momentum",))
    name, kind = ("Momentum", "Momentum") if s.is_tf1 else ("SGD", "KerasMomentum")
    update = kernel(kind, ["accum"], momentum=s.momentum, use_nesterov=s.nesterov)
    return Rule(name, {"momentum": 0}, update, ("momentum",))


def _adadelta(s: Settings) -> Rule:
    update = kernel("Adadelta", ["accum", "accum_update"], rho=s.rho, epsilon=s.epsilon)
    return Rule("Adadelta", {"accum_grad": 0, "accum_var": 0}, update, ("rho",))


def _proximal(s: Settings) -> Rule:
    strengths = {"l1": s.l1_regularization_strength, "l2": s.l2_regularization_strength}
    if (start := s.get("initial_accumulator_value")) is None:
        return Rule("Proximal", {}, kernel("ProximalGradientDescent", [], "alpha", **strengths))
    update = kernel("ProximalAdagrad", ["accum"], **strengths)
    return Rule("ProximalAdagrad", {"accumulator": start}, update)


_RULES: dict[str, Callable[[Settings], Rule]] = {
    "Adadelta": _adadelta,
    "Adagrad": _adagrad,
    "Adam": _adam,
    "Ftrl": _ftrl,
    "GradientDescent": _sgd,
    "Momentum": _sgd,
    "ProximalAdagrad": _proximal,
    "ProximalGradientDescent": _proximal,
    "RMSProp": _rmsprop,
    "RMSprop": _rmsprop,
    "SGD": _sgd,
}


def old_rule(settings: Settings) -> Rule | None:
    """The rule of a stock optimizer, or None for one of Keras 3 that is to run as it is."""
    kind = type(settings.optimizer)
    make = _RULES.get(kind.__name__.removesuffix("Optimizer"))
    is_stock = kind.__module__.partition(".")[0] in ("keras", "tf_keras", "tensorflow")
    news = [name for name in [*_ONLY_IN_KERAS_3, "gradient_transformers"] if settings.get(name)]
    if make and is_stock and not news:
        return make(settings)
    if isinstance(settings.optimizer, keras.optimizers.Optimizer) and "use_ema" not in news:
        return None
    raise ValueError(
        f"An Estimator cannot train with a {kind.__module__}.{kind.__name__}"
        f"{f' that has {news[-1]}' if news else ''}. Give one of the names {_BY_NAME}, or an "
        "optimizer of keras.optimizers or tfext.optimizers, without use_ema."
    )


class Choice:
    """An `optimizer` argument. `rate` goes with a name; None leaves the optimizer's default."""

    def __init__(self, given: Any, rate: float | None) -> None:
        self._make = given
        if isinstance(given, str):
            one_of("optimizer", given, _BY_NAME)
            kind = getattr(keras.optimizers, given.replace("Prop", "prop"))
            self._make = functools.partial(kind, rate) if rate else kind
        elif not callable(given):
            old_rule(Settings(given))
            self._make = lambda: given

    def settings(self, step: tf.Variable) -> Settings:
        """A function may ask TensorFlow 1 for the global step, to decay its rate by it."""
        key = tf.compat.v1.GraphKeys.GLOBAL_STEP
        known = tf.compat.v1.get_collection_ref(key)
        earlier, known[:] = list(known), [step]
        try:
            made = self._make()
        finally:
            known[:] = earlier
        return Settings(made)
