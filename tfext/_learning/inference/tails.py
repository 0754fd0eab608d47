"""What keeps a few large numbers from drowning all others."""

import math

import numpy as np

from tfext._columns import Clip, Log1p, Normalizer
from tfext._learning.statistics import Distribution, Numbers

_SKEW = 2.0  # That of an exponential distribution.
_TAIL = 0.005


def taming(numbers: Numbers) -> dict[str, Normalizer]:
    """The steps before standardizing, each under its reason."""
    seen, steps = numbers.distribution(), dict[str, Normalizer]()
    logs = seen.after(Log1p())
    if _skew(seen) > max(_SKEW, 1.1 * _skew(logs)):
        seen, steps["skewed"] = logs, Log1p()
    low, high = _fences(seen)
    if (low, high) != (seen.values[0], seen.values[-1]) or numbers.infinite:
        steps["outliers"] = Clip(float(f"{low:.7g}"), float(f"{high:.7g}"))
    return steps


def _fences(seen: Distribution) -> tuple[float, float]:
    """As far beyond the bulk of the numbers as that is wide. Outliers cannot move these."""
    low, high = seen.quantile(_TAIL), seen.quantile(1 - _TAIL)
    width = high - low or math.inf
    return max(seen.values[0], low - width), min(seen.values[-1], high + width)


def _skew(seen: Distribution) -> float:
    """Without the outliers, and whichever way it leans."""
    inner = seen.after(lambda values: np.clip(values, *_fences(seen)))
    deviations = (inner.values - inner.mean) / math.sqrt(inner.variance or 1)
    return abs(float(np.average(deviations**3, weights=inner.weights)))
