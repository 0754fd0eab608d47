"""Values for `normalizer_fn` that are saved as plain numbers, and that `adapt` can complete."""

import collections
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfext._columns.protocol import not_adapted
from tfext._columns.serialization import Value
from tfext._core import Feature, flat_places

# One number, or one for each position of a column's shape, in row-major order.
Numbers: TypeAlias = Any
Float: TypeAlias = type[np.floating]


class Observed(Protocol):
    """What `adapt` has seen at one position."""

    @property
    def mean(self) -> float: ...
    @property
    def variance(self) -> float: ...
    def quantile(self, rank: float) -> float: ...
    def after(self, function: "Normalizer") -> Self: ...


_Seen = TypeVar("_Seen", bound=Observed)


class Normalizer(Value):
    """Maps each number on its own, keeping their order. NaN stays NaN until it is filled.

    Its methods are for this file's functions, and are private to stay out of the public API.
    """

    def __call__(self, values: Feature | np.ndarray | Sequence[float]) -> Feature:
        """Normalizes a dense or sparse batch. The result has a float type."""
        if if_unlearned(self):
            raise not_adapted("This normalizer", self)
        sparse = values if isinstance(values, tf.SparseTensor) else None
        given = _as_floats(tf.convert_to_tensor(values) if sparse is None else sparse.values)
        x = given
        for step in steps_of(self):
            constants = step._constants(x.dtype.as_numpy_dtype)
            x = step._apply(x, *(_lined_up(each, given, sparse) for each in constants))
        return tf.ensure_shape(x, given.shape) if sparse is None else sparse.with_values(x)

    def _constants(self, dtype: Float) -> list[np.ndarray]:
        """The numbers that `_apply` takes; by default the settings."""
        return [np.array(setting, dtype) for setting in vars(self).values()]

    def _apply(self, x: tf.Tensor, *constants: tf.Tensor) -> tf.Tensor:
        """The result of a single step, given constants that line up with `x`."""
        raise NotImplementedError

    @property
    def _is_unlearned(self) -> bool:
        return False

    def _learn(self, seen: Sequence[Observed]) -> Self:
        """A copy with nothing left to learn, given what arrives at each position."""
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


def _nonzero(scale: np.ndarray) -> np.ndarray:
    return np.where(scale > 0, scale, np.ones_like(scale))


def _as_floats(numbers: tf.Tensor) -> tf.Tensor:
    if numbers.dtype in (tf.float32, tf.float64):
        return numbers
    return tf.cast(numbers, tf.float64 if numbers.dtype.is_integer else tf.float32)


def _lined_up(constant: np.ndarray, x: tf.Tensor, sparse: tf.SparseTensor | None) -> tf.Tensor:
    """A constant for each position as one for each number of `x`, which may be sparse values."""
    if constant.ndim == 0:
        return tf.constant(constant)
    if sparse is not None:
        return tf.gather(constant, flat_places(sparse.indices, sparse.dense_shape) % len(constant))
    rows = tf.shape(tf.reshape(x, [-1, len(constant)]))
    return tf.reshape(tf.broadcast_to(constant, rows), tf.shape(x))


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Standardize(Normalizer):
    """`(x - mean) / sqrt(variance)`. Each setting is one number, or one for each position.

    >>> fc.Standardize(mean=10, variance=4)([14.0]).numpy()
    array([2.], dtype=float32)

    Args:
        mean: If left out, `adapt` learns it.
        variance: If left out, `adapt` learns it. A variance of 0 only shifts.
    """

    mean: Numbers = None
    variance: Numbers = None

    def __post_init__(self) -> None:
        self._check_numbers("mean", "variance")
        if self.variance is not None and np.min(self.variance) < 0:
            raise ValueError(f"Standardize: variance cannot be negative, but got {self.variance}.")

    @property
    def _is_unlearned(self) -> bool:
        return self.mean is None or self.variance is None

    def _learn(self, seen: Sequence[Observed]) -> Self:
        return type(self)(
            mean=_given_or(self.mean, [each.mean for each in seen]),
            variance=_given_or(self.variance, [each.variance for each in seen]),
        )

    def _constants(self, dtype: Float) -> list[np.ndarray]:
        return [np.array(self.mean, dtype), _nonzero(np.array(np.sqrt(self.variance), dtype))]

    def _apply(self, x: tf.Tensor, *constants: tf.Tensor) -> tf.Tensor:
        mean, deviation = constants
        return (x - mean) / deviation


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class MinMax(Normalizer):
    """Maps a range to 0 to 1, without clipping. If its ends are equal, it only shifts.

    >>> fc.MinMax(10, 20)([15.0]).numpy()
    array([0.5], dtype=float32)

    Args:
        low: What becomes 0. If left out, `adapt` learns the minimum.
        high: What becomes 1. If left out, `adapt` learns the maximum.
    """

    low: Numbers = None
    high: Numbers = None

    def __post_init__(self) -> None:
        self._check_numbers("low", "high")
        self._check_order(self.low, self.high)

    @property
    def _is_unlearned(self) -> bool:
        return self.low is None or self.high is None

    def _learn(self, seen: Sequence[Observed]) -> Self:
        return type(self)(
            _given_or(self.low, [each.quantile(0) for each in seen]),
            _given_or(self.high, [each.quantile(1) for each in seen]),
        )

    def _constants(self, dtype: Float) -> list[np.ndarray]:
        low, high = super()._constants(dtype)
        return [low, _nonzero(high - low)]

    def _apply(self, x: tf.Tensor, *constants: tf.Tensor) -> tf.Tensor:
        low, width = constants
        return (x - low) / width


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class Log1p(Normalizer):
    """`log(1 + x)`, and `-log(1 - x)` below zero, so that every number has a result.

    >>> fc.Log1p()([1 - np.e, 0.0]).numpy().round(3)
    array([-1., 0.], dtype=float32)
    """

    def _apply(self, x: tf.Tensor, *constants: tf.Tensor) -> tf.Tensor:
        sign = tf.where(x < 0, tf.constant(-1, x.dtype), tf.constant(1, x.dtype))
        return sign * tf.math.log1p(sign * x)


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class Clip(Normalizer):
    """Limits numbers to a range.

    >>> fc.Clip(0, 5)([-1.0, 9.0]).numpy()
    array([0., 5.], dtype=float32)

    Args:
        low: The least result, if there is one.
        high: The greatest.
        quantiles: In their place, the ranks at which `adapt` learns both, such as `(0.01, 0.99)`.
    """

    low: Numbers = None
    high: Numbers = None
    quantiles: Numbers = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._check_numbers("low", "high", "quantiles")
        self._check_order(self.low, self.high)
        ranks = self.quantiles
        if (self.low is None and self.high is None) == (ranks is None):
            raise ValueError(f"Clip takes either low and high or quantiles, but got {self!r}.")
        if self._is_unlearned and not (np.shape(ranks) == (2,) and 0 <= ranks[0] < ranks[1] <= 1):
            raise ValueError(
                f"Clip: quantiles must be two rising fractions, such as (0.01, 0.99), not {ranks}."
            )

    @property
    def _is_unlearned(self) -> bool:
        return self.quantiles is not None

    def _learn(self, seen: Sequence[Observed]) -> Self:
        return type(self)(*([each.quantile(rank) for each in seen] for rank in self.quantiles))

    def _constants(self, dtype: Float) -> list[np.ndarray]:
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        return [np.array(low, dtype), np.array(high, dtype)]

    def _apply(self, x: tf.Tensor, *constants: tf.Tensor) -> tf.Tensor:
        low, high = constants
        return tf.where(x < low, low, tf.where(x > high, high, x))


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class FillMissing(Normalizer):
    """Replaces NaN. A `numeric_column` with this step gets every missing value as NaN.

    >>> fc.FillMissing(7)([np.nan]).numpy()
    array([7.], dtype=float32)

    Args:
        value: A number, or "mean" or "median" for `adapt` to learn.
    """

    value: Numbers = 0.0

    def __post_init__(self) -> None:
        if self.value is None or (self._is_unlearned and self.value not in ("mean", "median")):
            raise ValueError(
                f'FillMissing: value must be a number, "mean" or "median", not {self.value!r}.'
            )
        if not self._is_unlearned:
            self._check_numbers("value")

    @property
    def _is_unlearned(self) -> bool:
        return isinstance(self.value, str)

    def _learn(self, seen: Sequence[Observed]) -> Self:
        return type(self)([d.mean if self.value == "mean" else d.quantile(0.5) for d in seen])

    def _apply(self, x: tf.Tensor, *constants: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.math.is_nan(x), constants[0], x)


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class Chain(Normalizer):
    """Applies tfext's normalizers in order.

    >>> fc.Chain([fc.FillMissing(8), fc.MinMax(0, 16)])([np.nan]).numpy()
    array([0.5], dtype=float32)

    Args:
        steps: A list of them. `adapt` learns each from what those before it give, in one pass.
    """

    steps: Sequence[Normalizer]

    def __post_init__(self) -> None:
        steps = self.steps
        if not isinstance(steps, list | tuple) or not all(isinstance(s, Normalizer) for s in steps):
            raise TypeError(
                "Chain takes a list of tfext's normalizers, such as [Log1p(), Standardize()], "
                f"but got {steps!r}."
            )
        self._set("steps", tuple(inner for step in steps for inner in steps_of(step)))


def steps_of(normalizer_fn: object) -> tuple[Normalizer, ...]:
    """The steps of one of our normalizers; none for anything else."""
    if isinstance(normalizer_fn, Chain):
        return tuple(normalizer_fn.steps)
    return (normalizer_fn,) if isinstance(normalizer_fn, Normalizer) else ()


def normalize_all(
    functions: Sequence[Callable[[tf.Tensor], tf.Tensor] | None], batches: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    """Each dense batch after its `normalizer_fn`. Ours share their ops if their steps are alike."""
    results, alike = list(batches), collections.defaultdict(list)
    for at, (function, x) in enumerate(zip(functions, batches, strict=True)):
        if (steps := steps_of(function)) and x.shape[1:] == [1] and not _has_positions(steps):
            alike[x.dtype, *map(type, steps)].append(at)
        elif function is not None:
            results[at] = function(x)
    for group in alike.values():
        x = _as_floats(tf.stack([batches[at] for at in group]))
        for same in zip(*(steps_of(functions[at]) for at in group), strict=True):
            by_column = np.array([step._constants(x.dtype.as_numpy_dtype) for step in same])
            x = same[0]._apply(x, *(tf.constant(each[:, None, None]) for each in by_column.T))
        for at, values in zip(group, tf.unstack(x, len(group)), strict=True):
            results[at] = values
    return results


def _has_positions(steps: Sequence[Normalizer]) -> bool:
    return any(isinstance(setting, tuple) for step in steps for setting in vars(step).values())


def if_unlearned(normalizer_fn: object) -> object:
    """The normalizer if `adapt` has yet to complete one of its steps, and else None."""
    return normalizer_fn if any(step._is_unlearned for step in steps_of(normalizer_fn)) else None


def learn_steps(
    steps: Sequence[Normalizer], seen: list[_Seen]
) -> tuple[list[Normalizer], list[_Seen]]:
    """The steps, each completed from what those before it give, and what the last one gives."""
    learned = []
    for step in steps:
        learned.append(step._learn(seen) if step._is_unlearned else step)
        seen = [each.after(learned[-1]._at(position)) for position, each in enumerate(seen)]
    return learned, seen


def fills(normalizer_fn: object) -> bool:
    """Whether it has a `FillMissing` step."""
    return any(isinstance(step, FillMissing) for step in steps_of(normalizer_fn))


def check_normalizer(key: str, normalizer_fn: object, shape: tuple[int, ...]) -> None:
    if isinstance(normalizer_fn, list | tuple):
        raise TypeError(f"Column {key!r}: normalizer_fn must be callable. Wrap the list in Chain.")
    if isinstance(normalizer_fn, type) and issubclass(normalizer_fn, Normalizer):
        name = normalizer_fn.__name__
        raise TypeError(f"Column {key!r}: normalizer_fn is the class {name}. Write {name}().")
    if normalizer_fn is not None and not callable(normalizer_fn):
        raise TypeError(
            f"Column {key!r}: normalizer_fn must be callable or None, but got {normalizer_fn!r}."
        )
    for step in steps_of(normalizer_fn):
        for name, setting in vars(step).items():
            if name != "quantiles" and np.size(setting) not in (1, math.prod(shape)):
                raise ValueError(
                    f"Column {key!r} has shape {shape}, but its {type(step).__name__} has "
                    f"{len(setting)} numbers for {name}. Give one, or one for each position."
                )
