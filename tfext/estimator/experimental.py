"""Hooks that evaluate during training or stop it early, and `call_logit_fn`."""

import os
import tempfile
from collections.abc import Callable, Iterable

import tensorflow as tf
from tensorflow.compat import v1

from tfext._core import suggest, whole_number
from tfext.estimator._config import RunConfig
from tfext.estimator._conventions import InputFn, Params, Tensors, call_with_accepted, look_up
from tfext.estimator._estimator import Estimator
from tfext.estimator._hooks import Hook, StopHook
from tfext.estimator._model_dir import read_scalars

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
    estimator: Estimator,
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
    if not isinstance(estimator, Estimator) or not callable(should_stop_fn):
        raise TypeError("Give a tfext Estimator, and a function that says whether to stop.")
    if bool(run_every_secs) == bool(run_every_steps):
        raise ValueError("Give run_every_secs, or run_every_steps with run_every_secs=None.")
    return StopHook(should_stop_fn, run_every_steps, run_every_secs)


def stop_if_higher_hook(
    estimator: Estimator,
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
        run_every_secs: The seconds between checks of the evaluations.
        run_every_steps: Or the steps between checks, with `run_every_secs=None`.

    >>> model = tfext.estimator.LinearClassifier([fc.numeric_column("x")], "run")
    >>> hook = tfext.estimator.experimental.stop_if_higher_hook(model, "auc", 0.9)
    """

    def should_stop() -> bool:
        values = _history(eval_dir or estimator.eval_dir(), metric_name, min_steps)
        return any(value > threshold for value in values.values())

    return make_early_stopping_hook(estimator, should_stop, run_every_secs, run_every_steps)


def stop_if_lower_hook(
    estimator: Estimator,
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
        run_every_secs: The seconds between checks of the evaluations.
        run_every_steps: Or the steps between checks, with `run_every_secs=None`.

    >>> model = tfext.estimator.LinearClassifier([fc.numeric_column("x")], "run")
    >>> hook = tfext.estimator.experimental.stop_if_lower_hook(model, "loss", 0.1)
    """

    def should_stop() -> bool:
        values = _history(eval_dir or estimator.eval_dir(), metric_name, min_steps)
        return any(value < threshold for value in values.values())

    return make_early_stopping_hook(estimator, should_stop, run_every_secs, run_every_steps)


def stop_if_no_increase_hook(
    estimator: Estimator,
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
        run_every_secs: The seconds between checks of the evaluations.
        run_every_steps: Or the steps between checks, with `run_every_secs=None`.

    >>> model = tfext.estimator.LinearClassifier([fc.numeric_column("x")], "run")
    >>> hook = tfext.estimator.experimental.stop_if_no_increase_hook(model, "auc", 1000)
    """

    def should_stop() -> bool:
        values = _history(eval_dir or estimator.eval_dir(), metric_name, min_steps)
        return _longest_wait(values, 1) >= max_steps_without_increase

    return make_early_stopping_hook(estimator, should_stop, run_every_secs, run_every_steps)


def stop_if_no_decrease_hook(
    estimator: Estimator,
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
        run_every_secs: The seconds between checks of the evaluations.
        run_every_steps: Or the steps between checks, with `run_every_secs=None`.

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


class InMemoryEvaluatorHook(Hook):
    """A hook that evaluates during `train`: at the start, every so many steps, and at the end.

    It adds no checkpoint to `model_dir`. The results go to `estimator.eval_dir(name)`.

    Args:
        estimator: The Estimator that will train with it.
        input_fn: The data to evaluate on.
        steps: The most batches to read.
        hooks: Hooks for each evaluation.
        name: As for `evaluate`.
        every_n_iter: The steps between evaluations.

    >>> model = tfext.estimator.LinearRegressor([fc.numeric_column("x")], "run")
    >>> input_fn = lambda: tf.data.Dataset.from_tensors(({"x": [1.0]}, [2.0]))
    >>> hook = tfext.estimator.experimental.InMemoryEvaluatorHook(model, input_fn)
    """

    def __init__(
        self,
        estimator: Estimator,
        input_fn: InputFn,
        steps: int | None = None,
        hooks: Iterable[Hook] | None = None,
        name: str | None = None,
        every_n_iter: int = 100,
    ) -> None:
        self._estimator, self._input_fn, self._steps = estimator, input_fn, steps
        self._hooks, self._name = list(hooks or ()), name
        self._period = whole_number("every_n_iter", every_n_iter)

    def after_create_session(self, session: v1.Session, coord: tf.train.Coordinator) -> None:
        self._steps_taken = 0
        self._evaluate(session)

    def after_run(self, run_context: v1.train.SessionRunContext, run_values: object) -> None:
        self._steps_taken += 1
        if self._steps_taken % self._period == 0:
            self._evaluate(run_context.session)

    def end(self, session: v1.Session) -> None:
        self._evaluate(session)

    def _evaluate(self, session: v1.Session) -> None:
        saver = v1.get_collection(v1.GraphKeys.SAVERS)[-1]
        with tempfile.TemporaryDirectory() as folder:
            prefix = os.path.join(folder, "model.ckpt")
            saver.save(session, prefix, write_meta_graph=False, write_state=False)
            self._estimator.evaluate(self._input_fn, self._steps, self._hooks, prefix, self._name)


def call_logit_fn(
    logit_fn: Callable[..., Tensors],
    features: Tensors,
    mode: str,
    params: Params,
    config: RunConfig,
) -> Tensors:
    """Calls a function that computes logits, with those of the arguments that it takes.

    Args:
        logit_fn: Takes `features`, and any of the other three.
        features: The features that a `model_fn` was given.
        mode: Its mode.
        params: Its params.
        config: Its `RunConfig`.

    >>> double = lambda features, params: params["scale"] * features["x"]
    >>> tfext.estimator.experimental.call_logit_fn(double, {"x": 3}, "eval", {"scale": 2}, None)
    6
    """
    return call_with_accepted(logit_fn, features=features, mode=mode, params=params, config=config)
