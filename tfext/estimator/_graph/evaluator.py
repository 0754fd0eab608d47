"""`InMemoryEvaluatorHook`."""

import os
import tempfile
from collections.abc import Iterable

import tensorflow as tf

from tfext._core import whole_number
from tfext.estimator._base import BaseEstimator
from tfext.estimator._hooks import Hook
from tfext.estimator._input import InputFn

_V1 = tf.compat.v1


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
        estimator: BaseEstimator,
        input_fn: InputFn,
        steps: int | None = None,
        hooks: Iterable[Hook] | None = None,
        name: str | None = None,
        every_n_iter: int = 100,
    ) -> None:
        self._estimator, self._input_fn, self._steps = estimator, input_fn, steps
        self._hooks, self._name = list(hooks or ()), name
        self._period = whole_number("every_n_iter", every_n_iter)

    def after_create_session(self, session: _V1.Session, coord: tf.train.Coordinator) -> None:
        self._steps_taken = 0
        self._evaluate(session)

    def after_run(self, run_context: _V1.train.SessionRunContext, run_values: object) -> None:
        self._steps_taken += 1
        if self._steps_taken % self._period == 0:
            self._evaluate(run_context.session)

    def end(self, session: _V1.Session) -> None:
        self._evaluate(session)

    def _evaluate(self, session: _V1.Session) -> None:
        saver = _V1.get_collection(_V1.GraphKeys.SAVERS)[-1]
        with tempfile.TemporaryDirectory() as folder:
            prefix = os.path.join(folder, "model.ckpt")
            saver.save(session, prefix, write_meta_graph=False, write_state=False)
            self._estimator.evaluate(self._input_fn, self._steps, self._hooks, prefix, self._name)
