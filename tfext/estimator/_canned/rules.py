"""The updates of Keras 2's legacy optimizers and of TensorFlow 1's, as row optimizers.

Keras 3's differ from them in where epsilon goes, and in what happens to rows that a batch does not
use. Where TensorFlow has one kernel for an update on every device, that is called.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfext._compat import Gradient, eager_mode, private
from tfext.estimator._heads import Optimizer
from tfext.optimizers import RowOptimizer, Slot

_Pairs: TypeAlias = Iterable[tuple[Gradient, tf.Variable]]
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

    def compute_gradients(self, *args: object, **kwargs: object) -> _Pairs:
        return self.optimizer.compute_gradients(*args, **kwargs)

    def apply_gradients(
        self,
        grads_and_vars: _Pairs,
        global_step: tf.Variable | None = None,
        name: str | None = None,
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

    def __init__(self, optimizer: Optimizer) -> None:
        self._values: dict[str, Any] = {}
        if isinstance(optimizer, ClippingOptimizer):
            self._values["global_clipnorm"] = optimizer.clip_norm
            optimizer = optimizer.optimizer
        self.optimizer = optimizer
        self.is_tf1 = isinstance(optimizer, tf.compat.v1.train.Optimizer)
        self.hyperparameters = dict(vars(optimizer).get("_hyper", {}))  # Keras 2's name for some.
        self._values |= vars(optimizer) | self.hyperparameters
        self.rate = self.get("learning_rate")
        if not self.is_tf1 and not tf.executing_eagerly():
            variable = self.rate.value if isinstance(self.rate, keras.Variable) else self.rate
            if isinstance(variable, tf.Variable):
                self.rate = _first_value(variable)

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
        rate = tf.identity(tf.cast(rate() if callable(rate) else rate, tf.float32))  # No variable.
        return rate / (1 + self._decay * tf.cast(step, tf.float32)) if self._decay else rate


class OldOptimizer(RowOptimizer):
    """An old update rule, with the settings of the optimizer that the user gave.

    Args:
        settings: That optimizer's.
        name: What checkpoints call the rule.
        slots: The first value of each slot, in the order in which TensorFlow 1 numbered them.
    """

    recorded: tuple[str, ...] = ()  # The settings that a checkpoint shows.
    moves_all_rows = False  # Whether the rows that a batch does not use take part in the step.

    def __init__(self, settings: Settings, name: str, **slots: float) -> None:
        norms = {key: settings.get(key) for key in ["clipnorm", "global_clipnorm"]}
        super().__init__(OldRate(settings), name=name, **norms)
        self.settings, self.first_values = settings, slots
        # Keras 2 could clip by value before a norm, which Keras 3 refuses.
        self.clipvalue = settings.get("clipvalue")

    def _slots_for(self, shape: Sequence[int]) -> list[Slot]:
        return [Slot(name, shape, float(first)) for name, first in self.first_values.items()]

    def update_step(
        self, gradient: Gradient, variable: tf.Variable, learning_rate: tf.Tensor
    ) -> None:
        if self.moves_all_rows and isinstance(gradient, tf.IndexedSlices):
            rows = variable.shape[0]
            gradient = tf.math.unsorted_segment_sum(gradient.values, gradient.indices, rows)
        super().update_step(gradient, variable, learning_rate)


class _ByKernel(OldOptimizer):
    """A rule that TensorFlow has as a pair of ops: ResourceApply* and ResourceSparseApply*.

    Attributes:
        op: How the names of the two end.
        slot_inputs: What they call the slots.
    """

    op: str
    slot_inputs: tuple[str, ...]

    def _inputs(self, rate: tf.Tensor) -> dict[str, object]:
        """The op's inputs beside the weights, the slots, the gradient and the learning rate."""
        raise NotImplementedError

    def _update_whole(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Variable, *slots: tf.Variable
    ) -> None:
        self._update(gradient, rate, weights, slots)

    def _update_rows(
        self,
        gradient: tf.IndexedSlices,
        rate: tf.Tensor,
        decay: tf.Tensor | None,
        table: tf.Variable,
        *slots: tf.Variable,
    ) -> None:
        self._update(gradient, rate, table, slots)

    def _update(
        self,
        gradient: Gradient,
        rate: tf.Tensor,
        weights: tf.Variable,
        slots: Sequence[tf.Variable],
    ) -> None:
        inputs = {name: slot.handle for name, slot in zip(self.slot_inputs, slots, strict=True)}
        inputs |= {"var": weights.handle, "lr": rate, **self._inputs(rate)}
        if isinstance(gradient, tf.IndexedSlices):
            op = getattr(tf.raw_ops, f"ResourceSparseApply{self.op}")
            op(grad=gradient.values, indices=gradient.indices, **inputs)
        else:
            getattr(tf.raw_ops, f"ResourceApply{self.op}")(grad=gradient, **inputs)


class OldAdagrad(_ByKernel):
    op, slot_inputs = "AdagradV2", ("accum",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "Adagrad", accumulator=settings["initial_accumulator_value"])

    def _inputs(self, rate: tf.Tensor) -> dict[str, object]:
        return {"epsilon": self.settings.get("epsilon", 0.0)}


class OldFtrl(_ByKernel):
    op, slot_inputs = "FtrlV2", ("accum", "linear")
    recorded = (
        "beta",
        "l1_regularization_strength",
        "l2_regularization_strength",
        "learning_rate_power",
    )

    def __init__(self, settings: Settings) -> None:
        start = settings["initial_accumulator_value"]
        super().__init__(settings, "Ftrl", accumulator=start, linear=0)

    def _inputs(self, rate: tf.Tensor) -> dict[str, object]:
        l1, l2 = _strengths(self.settings)
        beta = self.settings["beta"]
        return {
            "l1": l1,
            "l2": l2 + beta / (2 * rate) if beta else l2,
            "l2_shrinkage": self.settings["l2_shrinkage_regularization_strength"],
            "lr_power": self.settings["learning_rate_power"],
        }


class OldAdam(_ByKernel):
    recorded = ("beta_1", "beta_2")
    moves_all_rows = True

    def __init__(self, settings: Settings) -> None:
        op, slots = "Adam", ["m", "v"]
        if settings.get("amsgrad"):
            op, slots = "AdamWithAmsgrad", ["m", "v", "vhat"]
        super().__init__(settings, "Adam", **dict.fromkeys(slots, 0))
        self.op, self.slot_inputs = op, tuple(slots)

    def _inputs(self, rate: tf.Tensor) -> dict[str, object]:
        beta1, beta2 = self.settings["beta_1"], self.settings["beta_2"]
        count = tf.cast(self.iterations + 1, tf.float32)
        return {
            "beta1": beta1,
            "beta2": beta2,
            "beta1_power": tf.pow(beta1, count),
            "beta2_power": tf.pow(beta2, count),
            "epsilon": self.settings["epsilon"],
        }


class OldAdadelta(_ByKernel):
    op, slot_inputs = "Adadelta", ("accum", "accum_update")
    recorded = ("rho",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "Adadelta", accum_grad=0, accum_var=0)

    def _inputs(self, rate: tf.Tensor) -> dict[str, object]:
        return {"rho": self.settings["rho"], "epsilon": self.settings["epsilon"]}


class OldSGD(_ByKernel):
    """SGD with Keras's momentum, which adds up steps and not gradients."""

    op, slot_inputs = "KerasMomentum", ("accum",)
    recorded = ("momentum",)

    def __init__(self, settings: Settings) -> None:
        slots = {"momentum": 0} if settings.get("momentum") else {}
        super().__init__(settings, "SGD", **slots)

    def _inputs(self, rate: tf.Tensor) -> dict[str, object]:
        return {"momentum": self.settings["momentum"], "use_nesterov": self.settings["nesterov"]}

    def _update(
        self,
        gradient: Gradient,
        rate: tf.Tensor,
        weights: tf.Variable,
        slots: Sequence[tf.Variable],
    ) -> None:
        if slots:
            super()._update(gradient, rate, weights, slots)
        elif isinstance(gradient, tf.IndexedSlices):
            tf.raw_ops.ResourceScatterSub(
                resource=weights.handle, indices=gradient.indices, updates=gradient.values * rate
            )
        else:
            tf.raw_ops.ResourceApplyGradientDescent(var=weights.handle, alpha=rate, delta=gradient)


class OldProximalAdagrad(_ByKernel):
    op, slot_inputs = "ProximalAdagrad", ("accum",)

    def __init__(self, settings: Settings) -> None:
        start = settings["initial_accumulator_value"]
        super().__init__(settings, "ProximalAdagrad", accumulator=start)

    def _inputs(self, rate: tf.Tensor) -> dict[str, object]:
        l1, l2 = _strengths(self.settings)
        return {"l1": l1, "l2": l2}


class OldProximal(OldOptimizer):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "Proximal")

    def _rule(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Tensor, *slots: tf.Tensor
    ) -> list[tf.Tensor]:
        l1, l2 = _strengths(self.settings)
        moved = weights - rate * gradient
        shrunk = tf.sign(moved) * tf.maximum(tf.abs(moved) - rate * l1, 0) / (1 + rate * l2)
        return [shrunk - weights]


class OldMomentum(OldOptimizer):
    """TensorFlow 1's, which adds up gradients."""

    recorded = ("momentum",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "Momentum", momentum=0)

    def _rule(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Tensor, *slots: tf.Tensor
    ) -> list[tf.Tensor]:
        momentum = self.settings["momentum"]
        total = slots[0] * momentum + gradient
        direction = gradient + total * momentum if self.settings["nesterov"] else total
        return [-rate * direction, total]


class OldRMSprop(OldOptimizer):
    """Keras 2's RMSprop. Without momentum it added epsilon after the root, and decayed all rows."""

    recorded = ("momentum", "rho")

    def __init__(self, settings: Settings) -> None:
        slots = {"rms": 1 if settings.is_tf1 else 0}
        if settings["centered"]:
            slots["mg"] = 0
        if settings.is_tf1 or settings["momentum"]:
            slots["momentum"] = 0
        super().__init__(settings, "RMSprop", **slots)
        self.moves_all_rows = "momentum" not in slots

    def _rule(
        self, gradient: tf.Tensor, rate: tf.Tensor, weights: tf.Tensor, *slots: tf.Tensor
    ) -> list[tf.Tensor]:
        kept, epsilon = tf.constant(self.settings["rho"], tf.float32), self.settings["epsilon"]
        state = dict(zip(self.first_values, slots, strict=True))
        state["rms"] = kept * state["rms"] + (1 - kept) * tf.square(gradient)
        spread = state["rms"]
        if "mg" in state:
            state["mg"] = kept * state["mg"] + (1 - kept) * gradient
            spread -= tf.square(state["mg"])
        if "momentum" not in state:
            return [-rate * gradient / (tf.sqrt(spread) + epsilon), *state.values()]
        step = rate * gradient * tf.math.rsqrt(spread + epsilon)
        state["momentum"] = state["momentum"] * self.settings["momentum"] + step
        return [-state["momentum"], *state.values()]


_BY_CLASS_NAME: dict[str, Callable[[Settings], OldOptimizer]] = {
    "Adadelta": OldAdadelta,
    "Adagrad": OldAdagrad,
    "Adam": OldAdam,
    "Ftrl": OldFtrl,
    "GradientDescent": OldSGD,
    "Momentum": OldMomentum,
    "ProximalAdagrad": OldProximalAdagrad,
    "ProximalGradientDescent": OldProximal,
    "RMSProp": OldRMSprop,
    "RMSprop": OldRMSprop,
    "SGD": OldSGD,
}
_BEYOND_THE_RULES = [
    "gradient_accumulation_steps",
    "gradient_transformers",
    "loss_scale_factor",
    "use_ema",
    "weight_decay",
]


def old_rule(settings: Settings) -> Callable[[Settings], OldOptimizer] | None:
    """The class for one of Keras's or TensorFlow's own optimizers, unless it does more."""
    kind = type(settings.optimizer)
    is_built_in = kind.__module__.partition(".")[0] in ("keras", "tf_keras", "tensorflow")
    if not is_built_in or any(map(settings.get, _BEYOND_THE_RULES)):
        return None
    name = kind.__name__.removesuffix("Optimizer")
    if name == "Momentum" and not settings["momentum"]:
        return OldSGD
    return _BY_CLASS_NAME.get(name)


def _strengths(settings: Settings) -> tuple[float, float]:
    return settings["l1_regularization_strength"], settings["l2_regularization_strength"]
