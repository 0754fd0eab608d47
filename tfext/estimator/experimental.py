"""Hooks that stop training early, by the evaluations that `train_and_evaluate` has written."""

from collections.abc import Callable

from tfext._core import suggest
from tfext.estimator._base import BaseEstimator
from tfext.estimator._events import read_scalars
from tfext.estimator._graph import InMemoryEvaluatorHook, call_logit_fn
from tfext.estimator._hooks import StopHook
from tfext.estimator._missing import look_up

__all__ = [
    "InMemoryEvaluatorHook",
    "call_logit_fn",
    "make_early_stopping_hook",
    "stop_if_higher_hook",
    "stop_if_lower_hook",
    "stop_if_no_decrease_hook",
    "stop_if_no_increase_hook",
]
__getattr__ = look_up(__name__)


def make_early_stopping_hook(
    estimator: BaseEstimator,
    should_stop_fn: Callable[[], bool],
    run_every_secs: float | None = 60,
    run_every_steps: int | None = None,
) -> StopHook:
    """A hook that stops training when a function says so. Only the chief calls it.

    Args:
        estimator: The Estimator that will train with it.
        should_stop_fn: Takes no arguments. It is first called after one step.
        run_every_secs: The seconds between calls.
        run_every_steps: Or the steps between them, with `run_every_secs=None`.

    >>> model = tfext.estimator.LinearClassifier([fc.numeric_column("x")], "run")
    >>> is_asked = lambda: tf.io.gfile.exists("run/STOP")
    >>> hook = tfext.estimator.experimental.make_early_stopping_hook(model, is_asked)
    """
    if not isinstance(estimator, BaseEstimator) or not callable(should_stop_fn):
        raise TypeError("Give a tfext Estimator, and a function that says whether to stop.")
    if bool(run_every_secs) == bool(run_every_steps):
        raise ValueError("Give run_every_secs, or run_every_steps with run_every_secs=None.")
    return StopHook(should_stop_fn, run_every_steps, run_every_secs)


def stop_if_higher_hook(
    estimator: BaseEstimator,
    metric_name: str,
    threshold: float,
    eval_dir: str | None = None,
    min_steps: int = 0,
    run_every_secs: float | None = 60,
    run_every_steps: int | None = None,
) -> StopHook:
    """A hook that stops training once a metric has been above a threshold.

    Args:
        estimator: The Estimator that will train with it.
        metric_name: A key of `evaluate`'s results.
        threshold: The value to exceed.
        eval_dir: Where the evaluations are; by default `estimator.eval_dir()`.
        min_steps: Evaluations before this step do not count.
        run_every_secs: The seconds between looks at them.
        run_every_steps: Or the steps between looks, with `run_every_secs=None`.

    >>> model = tfext.estimator.LinearClassifier([fc.numeric_column("x")], "run")
    >>> hook = tfext.estimator.experimental.stop_if_higher_hook(model, "auc", 0.9)
    """

    def should_stop() -> bool:
        values = _history(eval_dir or estimator.eval_dir(), metric_name, min_steps)
        return any(value > threshold for value in values.values())

    return make_early_stopping_hook(estimator, should_stop, run_every_secs, run_every_steps)


def stop_if_lower_hook(
    estimator: BaseEstimator,
    metric_name: str,
    threshold: float,
    eval_dir: str | None = None,
    min_steps: int = 0,
    run_every_secs: float | None = 60,
    run_every_steps: int | None = None,
) -> StopHook:
    """A hook that stops training once a metric has been below a threshold.

    Args:
        estimator: The Estimator that will train with it.
        metric_name: A key of `evaluate`'s results.
        threshold: The value to get under.
        eval_dir: Where the evaluations are; by default `estimator.eval_dir()`.
        min_steps: Evaluations before this step do not count.
        run_every_secs: The seconds between looks at them.
        run_every_steps: Or the steps between looks, with `run_every_secs=None`.

    >>> model = tfext.estimator.LinearClassifier([fc.numeric_column("x")], "run")
    >>> hook = tfext.estimator.experimental.stop_if_lower_hook(model, "loss", 0.1)
    """

    def should_stop() -> bool:
        values = _history(eval_dir or estimator.eval_dir(), metric_name, min_steps)
        return any(value < threshold for value in values.values())

    return make_early_stopping_hook(estimator, should_stop, run_every_secs, run_every_steps)


def stop_if_no_increase_hook(
    estimator: BaseEstimator,
    metric_name: str,
    max_steps_without_increase: int,
    eval_dir: str | None = None,
    min_steps: int = 0,
    run_every_secs: float | None = 60,
    run_every_steps: int | None = None,
) -> StopHook:
    """A hook that stops training once a metric has stopped rising.

    Args:
        estimator: The Estimator that will train with it.
        metric_name: A key of `evaluate`'s results.
        max_steps_without_increase: How many steps may pass after its highest value.
        eval_dir: Where the evaluations are; by default `estimator.eval_dir()`.
        min_steps: Evaluations before this step do not count.
        run_every_secs: The seconds between looks at them.
        run_every_steps: Or the steps between looks, with `run_every_secs=None`.

    >>> model = tfext.estimator.LinearClassifier([fc.numeric_column("x")], "run")
    >>> hook = tfext.estimator.experimental.stop_if_no_increase_hook(model, "auc", 1000)
    """

    def should_stop() -> bool:
        values = _history(eval_dir or estimator.eval_dir(), metric_name, min_steps)
        return _longest_wait(values, 1) >= max_steps_without_increase

    return make_early_stopping_hook(estimator, should_stop, run_every_secs, run_every_steps)


def stop_if_no_decrease_hook(
    estimator: BaseEstimator,
    metric_name: str,
    max_steps_without_decrease: int,
    eval_dir: str | None = None,
    min_steps: int = 0,
    run_every_secs: float | None = 60,
    run_every_steps: int | None = None,
) -> StopHook:
    """A hook that stops training once a metric has stopped falling.

    Args:
        estimator: The Estimator that will train with it.
        metric_name: A key of `evaluate`'s results.
        max_steps_without_decrease: How many steps may pass after its lowest value.
        eval_dir: Where the evaluations are; by default `estimator.eval_dir()`.
        min_steps: Evaluations before this step do not count.
        run_every_secs: The seconds between looks at them.
        run_every_steps: Or the steps between looks, with `run_every_secs=None`.

    >>> model = tfext.estimator.LinearClassifier([fc.numeric_column("x")], "run")
    >>> hook = tfext.estimator.experimental.stop_if_no_decrease_hook(model, "loss", 1000)
    """

    def should_stop() -> bool:
        values = _history(eval_dir or estimator.eval_dir(), metric_name, min_steps)
        return _longest_wait(values, -1) >= max_steps_without_decrease

    return make_early_stopping_hook(estimator, should_stop, run_every_secs, run_every_steps)


def _history(folder: str, metric: str, min_steps: int) -> dict[int, float]:
    results = read_scalars(folder, "events.out.tfevents.*")
    for each in results.values():
        if metric not in each:
            raise ValueError(f"There is no metric {metric!r}. {suggest(metric, each, 'metrics')}")
    return {step: each[metric] for step, each in results.items() if step >= min_steps}


def _longest_wait(values: dict[int, float], sign: int) -> int:
    """The most steps that have passed without a new best value; -1 before any evaluation."""
    longest, best = -1, None
    for step, value in values.items():
        if best is None or sign * value > sign * values[best]:
            best = step
        longest = max(longest, step - best)
    return longest
