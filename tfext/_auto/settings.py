"""The choices of `fit`, each with a default that follows from the number of rows."""

import dataclasses
import functools
import math
import random
from collections.abc import Sequence
from typing import Any, Self

from tfext._core import amount, layer_widths, one_of, whole_number
from tfext.config import ScopedSettings

_FEW_ROWS = 2000
_MANY_ROWS = 15_000
_RESTRAINED_ROWS = 30_000
_HELD_OUT_ROWS = 10_000
_count = functools.partial(whole_number, minimum=0)
_fraction = functools.partial(amount, below=1)


@dataclasses.dataclass(frozen=True)
class FitSettings:
    """The settings in the scope `fit`. docs/fit.md describes each."""

    seed: int
    held_out: float
    refit: bool
    check_copies: bool
    pieces: int
    min_buckets: int
    members: int
    hidden_units: Sequence[int]
    batch_size: int
    learning_rate: float
    table_learning_rate: float
    table_weight_decay: float
    sparsity: float
    huber_delta: float
    averaging: float
    steps_per_check: int
    min_steps: int
    max_steps: int
    patience: int
    min_gain: float
    cache_megabytes: int

    @classmethod
    def choose(
        cls, scoped: ScopedSettings, rows: int, seed: int | None, held_out: float | None
    ) -> Self:
        """The settings for so many labelled rows, given two that may be arguments of `fit`."""
        chosen: dict[str, Any] = {}

        def choose(key: str, default: Any, check: Any, given: Any = None) -> Any:
            value = default if given is None else given
            chosen[key] = scoped.get((), key, value, check, is_default=given is None)
            return chosen[key]

        is_small, is_large = rows < _FEW_ROWS, rows >= _MANY_ROWS
        choose("seed", random.getrandbits(31) if seed is None else seed, _count, seed)
        share = 0.2 if is_small else min(0.1, _rounded(_HELD_OUT_ROWS / rows))
        choose("held_out", share, functools.partial(_fraction, above_zero=True), held_out)
        choose("refit", not is_large, _flag)
        choose("check_copies", True, _flag)
        choose("pieces", 16 if is_large else _within(rows // 250, 2, 24), _count)
        choose("min_buckets", 17, _count)
        choose("members", 1 if is_large else 4, whole_number)
        choose("hidden_units", [128, 64], layer_widths)
        size = _within(2 ** round(math.log2((5 if is_large else 2.5) * math.sqrt(rows))), 32, 1024)
        size = choose("batch_size", size, whole_number)
        rate = choose("learning_rate", _rounded(0.006 * math.sqrt(size / 128)), amount)
        # Many rows need less restraint, and learn sooner without it.
        restraint = min(1, _RESTRAINED_ROWS / rows)
        choose("table_learning_rate", _rounded(rate * (1 - 0.7 * restraint)), amount)
        choose("table_weight_decay", _rounded(10 * restraint), amount)
        choose("sparsity", _rounded(3e-4 * restraint), amount)
        choose("huber_delta", 1.0, functools.partial(amount, above_zero=True))
        choose("averaging", 0.7, _fraction)
        epoch = rows // size
        steps = max(_within(epoch // 2, 10, 60), min(epoch // 8, 2000))
        steps = choose("steps_per_check", steps, whole_number)
        choose("min_steps", max(epoch, 30), _count)
        choose("max_steps", max(50 * steps, 6 * epoch), whole_number)
        is_slow = steps >= 60  # A check then comes after so many rows that few will do.
        choose("patience", 2 if is_slow else 4 if is_large else 10 if is_small else 6, whole_number)
        choose("min_gain", 0.025 if is_slow else 0.005, _fraction)
        choose("cache_megabytes", 512, _count)
        return cls(**chosen)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _within(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def _flag(name: str, value: bool) -> bool:
    one_of(name, value, [True, False])
    return bool(value)
