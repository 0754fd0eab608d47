"""Values for `normalizer_fn` that are saved as plain numbers, and that `adapt` can complete."""

import abc
import dataclasses
import math
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import checks
from tfext._columns.placeholders import Value
from tfext._columns.protocol import not_adapted
from tfext._learning.statistics import Distribution

# One number, or one for each position of a column's shape, in row-major order.
Numbers = Any


class Normalizer(Value, abc.ABC):
    """Maps each number on its own, keeping their order. NaN stays NaN until it is filled."""

    def __call__(self, values: Any) -> Any:
        """Normalizes a dense or sparse batch. The result has a float type."""
        if self._is_open:
            raise not_adapted("This normalizer", self)
        is_sparse = isinstance(values, tf.SparseTensor)
        numbers = values.values if is_sparse else tf.convert_to_tensor(values)
        if numbers.dtype not in (tf.float32, tf.float64):
            numbers = tf.cast(numbers, tf.float64 if numbers.dtype.is_integer else tf.float32)

        def spread(setting: Numbers) -> tf.Tensor:
            constant = tf.constant(setting, numbers.dtype)
            if not isinstance(setting, tuple):
                return constant
            if is_sparse:
                strides = tf.math.cumprod(values.dense_shape, exclusive=True, reverse=True)
                return tf.gather(
                    constant, tf.reduce_sum(values.indices * strides, 1) % len(setting)
                )
            rows = tf.shape(tf.reshape(numbers, [-1, len(setting)]))
            return tf.reshape(tf.broadcast_to(constant, rows), tf.shape(numbers))

        result = self._apply(numbers, spread)
        return values.with_values(result) if is_sparse else tf.ensure_shape(result, numbers.shape)

    @abc.abstractmethod
    def _apply(self, x: tf.Tensor, spread: Any) -> tf.Tensor:
        """`spread` turns a setting into a tensor that lines up with `x`."""

    @property
    def _is_open(self) -> bool:
        return False

    @property
    def _steps(self) -> tuple["Normalizer", ...]:
        return (self,)

    def _learn(self, seen: list[Distribution]) -> Self:
        """A copy with nothing left open, given what arrives at each position."""
        return self

    def _at(self, position: int) -> Self:
        """The normalizer of one position."""
        settings = vars(self).items()
        return type(self)(**{k: v[position] if isinstance(v, tuple) else v for k, v in settings})

    def _check_numbers(self, *names: str) -> None:
        for name in names:
            given = getattr(self, name)
            if given is None:
                continue
            array = np.asarray(given)
            if array.dtype.kind not in "iuf" or not array.size or not np.isfinite(array).all():
                raise ValueError(
                    f"{type(self).__name__}: {name} must be a finite number, or one for each "
                    f"position of the column's shape, but got {given!r}."
                )
            listed = array.astype(float).ravel().tolist()
            self._set(name, tuple(listed) if len(listed) > 1 else listed[0])

    def _check_order(self, low: Numbers, high: Numbers) -> None:
        if low is not None and high is not None and np.any(np.greater(low, high)):
            raise ValueError(f"{self!r} has its lower end above its upper end. Swap them.")


def _given_or(given: Numbers, learned: list[float]) -> Numbers:
    return learned if given is None else given


def _nonzero(scale: tf.Tensor) -> tf.Tensor:
    return tf.where(scale > 0, scale, tf.ones_like(scale))


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Standardize(Normalizer):
    """`(x - mean) / sqrt(variance)`. `adapt` learns what is left out; variance 0 only shifts."""

    mean: Numbers = None
    variance: Numbers = None

    def __post_init__(self) -> None:
        self._check_numbers("mean", "variance")
        if self.variance is not None and np.min(self.variance) < 0:
            raise ValueError(f"Standardize: variance cannot be negative, but got {self.variance}.")

    @property
    def _is_open(self) -> bool:
        return self.mean is None or self.variance is None

    def _learn(self, seen: list[Distribution]) -> Self:
        return type(self)(
            mean=_given_or(self.mean, [each.mean for each in seen]),
            variance=_given_or(self.variance, [each.variance for each in seen]),
        )

    def _apply(self, x: tf.Tensor, spread: Any) -> tf.Tensor:
        deviation = np.sqrt(self.variance).tolist()
        deviation = tuple(deviation) if isinstance(deviation, list) else deviation
        return (x - spread(self.mean)) / _nonzero(spread(deviation))


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class MinMax(Normalizer):
    """Maps `low` to 0 and `high` to 1, without clipping. `adapt` learns what is left out.

    If the two are equal, it only shifts.
    """

    low: Numbers = None
    high: Numbers = None

    def __post_init__(self) -> None:
        self._check_numbers("low", "high")
        self._check_order(self.low, self.high)

    @property
    def _is_open(self) -> bool:
        return self.low is None or self.high is None

    def _learn(self, seen: list[Distribution]) -> Self:
        return type(self)(
            _given_or(self.low, [each.values[0] for each in seen]),
            _given_or(self.high, [each.values[-1] for each in seen]),
        )

    def _apply(self, x: tf.Tensor, spread: Any) -> tf.Tensor:
        low = spread(self.low)
        return (x - low) / _nonzero(spread(self.high) - low)


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class Log1p(Normalizer):
    """`log(1 + x)`, and `-log(1 - x)` below zero, so that every number has a result."""

    def _apply(self, x: tf.Tensor, spread: Any) -> tf.Tensor:
        sign = tf.where(x < 0, -tf.ones_like(x), tf.ones_like(x))
        return sign * tf.math.log1p(sign * x)


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class Clip(Normalizer):
    """Limits numbers to `[low, high]`. An end that is left out has no limit.

    With `quantiles`, such as `(0.01, 0.99)`, in their place, `adapt` learns both ends.
    """

    low: Numbers = None
    high: Numbers = None
    quantiles: Any = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._check_numbers("low", "high", "quantiles")
        self._check_order(self.low, self.high)
        ranks = self.quantiles
        if (self.low is None and self.high is None) == (ranks is None):
            raise ValueError(f"Clip takes either low and high or quantiles, but got {self!r}.")
        if self._is_open and not (np.shape(ranks) == (2,) and 0 <= ranks[0] < ranks[1] <= 1):
            raise ValueError(
                f"Clip: quantiles must be two rising fractions, such as (0.01, 0.99), not {ranks}."
            )

    @property
    def _is_open(self) -> bool:
        return self.quantiles is not None

    def _learn(self, seen: list[Distribution]) -> Self:
        return type(self)(*([each.quantile(rank) for each in seen] for rank in self.quantiles))

    def _apply(self, x: tf.Tensor, spread: Any) -> tf.Tensor:
        low = spread(-math.inf if self.low is None else self.low)
        high = spread(math.inf if self.high is None else self.high)
        return tf.where(x < low, low, tf.where(x > high, high, x))


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class FillMissing(Normalizer):
    """Replaces NaN by `value`: a number, or "mean" or "median" for `adapt` to learn.

    A `numeric_column` that has this step takes missing values from files, `tf.Example` and
    sparse features as NaN, and so needs no `default_value`.
    """

    value: Numbers = 0.0

    def __post_init__(self) -> None:
        if self.value is None or (self._is_open and self.value not in ("mean", "median")):
            raise ValueError(
                f'FillMissing: value must be a number, "mean" or "median", not {self.value!r}.'
            )
        if not self._is_open:
            self._check_numbers("value")

    @property
    def _is_open(self) -> bool:
        return isinstance(self.value, str)

    def _learn(self, seen: list[Distribution]) -> Self:
        return type(self)([d.mean if self.value == "mean" else d.quantile(0.5) for d in seen])

    def _apply(self, x: tf.Tensor, spread: Any) -> tf.Tensor:
        return tf.where(tf.math.is_nan(x), spread(self.value), x)


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class Chain(Normalizer):
    """Applies a list of tfext's normalizers in order.

    `adapt` learns each step from what the steps before it give, all in one pass.
    """

    steps: Any

    def __post_init__(self) -> None:
        steps = self.steps
        if not isinstance(steps, list | tuple) or not all(isinstance(s, Normalizer) for s in steps):
            raise TypeError(
                "Chain takes a list of tfext's normalizers, such as [Log1p(), Standardize()], "
                f"but got {steps!r}."
            )
        self._set("steps", tuple(inner for step in steps for inner in step._steps))

    @property
    def _is_open(self) -> bool:
        return any(step._is_open for step in self.steps)

    @property
    def _steps(self) -> tuple[Normalizer, ...]:
        return self.steps

    def _apply(self, x: tf.Tensor, spread: Any) -> tf.Tensor:
        for step in self.steps:
            x = step._apply(x, spread)
        return x


def steps_of(normalizer_fn: Any) -> tuple[Normalizer, ...]:
    """The steps of one of our normalizers; none for anything else."""
    return normalizer_fn._steps if isinstance(normalizer_fn, Normalizer) else ()


def if_open(normalizer_fn: Any) -> Any:
    return normalizer_fn if any(step._is_open for step in steps_of(normalizer_fn)) else None


def fills(normalizer_fn: Any) -> bool:
    return any(isinstance(step, FillMissing) for step in steps_of(normalizer_fn))


def check_normalizer(key: str, normalizer_fn: Any, shape: tuple[int, ...]) -> None:
    if isinstance(normalizer_fn, list | tuple):
        raise TypeError(f"Column {key!r}: normalizer_fn must be callable. Wrap the list in Chain.")
    if isinstance(normalizer_fn, type) and issubclass(normalizer_fn, Normalizer):
        name = normalizer_fn.__name__
        raise TypeError(f"Column {key!r}: normalizer_fn is the class {name}. Write {name}().")
    checks.function(key, "normalizer_fn", normalizer_fn, TypeError)
    for step in steps_of(normalizer_fn):
        for name, setting in vars(step).items():
            if name != "quantiles" and np.size(setting) not in (1, math.prod(shape)):
                raise ValueError(
                    f"Column {key!r} has shape {shape}, but its {type(step).__name__} has "
                    f"{len(setting)} numbers for {name}. Give one, or one for each position."
                )
