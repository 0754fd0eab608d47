"""What the canned Estimators share. Each call runs in the fast loop, unless it needs a Session."""

import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._compat import v2_behavior
from tfext._core import one_of
from tfext._training import NamedCheckpoint
from tfext.estimator._base import Predictions
from tfext.estimator._canned.model import MakeNetwork, MakeOptimizer, OptimizerChoice
from tfext.estimator._canned.scorer import CheckpointScorer
from tfext.estimator._canned.session import model_fn_for
from tfext.estimator._canned.state import ModelState, first_values
from tfext.estimator._canned.training import Progress, Trainer, is_stop, read_stops
from tfext.estimator._canned.updaters import check_optimizer
from tfext.estimator._config import Path, RunConfig, extremes, needs_session, strategy_of
from tfext.estimator._events import Events
from tfext.estimator._graph import Estimator
from tfext.estimator._heads import (
    BinaryClassHead,
    BuiltInHead,
    Head,
    MultiClassHead,
    RegressionHead,
    WeightColumn,
)
from tfext.estimator._hooks import Hook, Listener
from tfext.estimator._input import InputFn, ModeKeys, dataset_of, eagerly
from tfext.estimator._model_dir import WarmStartSettings, open_checkpoint


class CannedEstimator(Estimator):
    """An Estimator whose model is tfext's own.

    Training and scoring have a model each, so that either may interrupt the other.
    """

    # TensorFlow 2's choices, which the classes of `v1` replace.
    _binary_head, _multi_class_head = BinaryClassHead, MultiClassHead
    _regression_head = RegressionHead
    _head_scope = ""
    _dnn_rate: float | None = None  # None: the optimizer's default.
    _optimizers_by_name = {
        "Adagrad": keras.optimizers.Adagrad,
        "Adam": keras.optimizers.Adam,
        "Ftrl": keras.optimizers.Ftrl,
        "RMSProp": keras.optimizers.RMSprop,
        "SGD": keras.optimizers.SGD,
    }

    def __init__(
        self,
        make: MakeNetwork,
        head: Head,
        model_dir: Path | None,
        config: RunConfig | None,
        warm_start_from: Path | WarmStartSettings | None = None,
    ) -> None:
        if not isinstance(head, Head):
            raise TypeError(
                f"head must be a tfext.estimator.Head, such as MultiLabelHead: {head!r}"
            )
        if not isinstance(warm_start_from, WarmStartSettings | None):
            warm_start_from = WarmStartSettings(warm_start_from)
        self._own_model_fn = model_fn_for(make, head, warm_start_from, self._head_scope)
        super().__init__(self._own_model_fn, model_dir, config, None, warm_start_from)
        self._make, self._head = make, head
        self._trainer: Trainer | None = None
        self._scorer: CheckpointScorer | None = None

    def _class_head(
        self, count: int, weights: WeightColumn, names: Sequence[str] | None, reduction: str
    ) -> Head:
        if count == 2:
            return self._binary_head(weights, None, names, reduction)
        return self._multi_class_head(count, weights, names, reduction)

    def _optimizer(self, given: OptimizerChoice, rate: float | None) -> MakeOptimizer:
        """An `optimizer` argument as a function. `rate` goes with a name."""
        if isinstance(given, str):
            one_of("optimizer", given, list(self._optimizers_by_name))
            kind = self._optimizers_by_name[given]
            return functools.partial(kind, rate) if rate else kind
        if callable(given):
            return given
        check_optimizer(given)
        return lambda: given

    def _run_train(
        self, input_fn: InputFn, hooks: Sequence[Hook], listeners: Sequence[Listener]
    ) -> None:
        if self._needs_session([hook for hook in hooks if not is_stop(hook)]):
            super()._run_train(input_fn, hooks, listeners)
        else:
            with eagerly():
                self._train_in_loop(input_fn, hooks, listeners)

    def _run_evaluate(
        self, input_fn: InputFn, steps: int | None, hooks: Sequence[Hook], checkpoint: str | None
    ) -> dict[str, Any]:
        if self._needs_session(hooks) or self._model_fn is not self._own_model_fn:
            return super()._run_evaluate(input_fn, steps, hooks, checkpoint)
        with eagerly():
            scorer, _ = self._scorer_at(checkpoint)
            return scorer.evaluate(self._dataset(input_fn, ModeKeys.EVAL), steps)

    def _run_predict(
        self, input_fn: InputFn, keys: list[str], hooks: Sequence[Hook], checkpoint: str | None
    ) -> Iterator[Predictions]:
        if self._needs_session(hooks) or self._model_fn is not self._own_model_fn:
            return super()._run_predict(input_fn, keys, hooks, checkpoint)
        with eagerly():
            scorer, opened = self._scorer_at(checkpoint)
            return scorer.predict(self._dataset(input_fn, ModeKeys.PREDICT), opened, keys)

    def _warm_start_graph(self) -> None:
        """Does nothing: the `model_fn` has a scaffold for that."""

    def _needs_session(self, hooks: Sequence[Hook]) -> bool:
        """Replicas have no Session, and so take a `session_config` as a hint."""
        is_built_in = isinstance(self._head, BuiltInHead) and self._head._is_unchanged()
        is_alone = strategy_of(self.config) is None
        return bool(hooks) or not is_built_in or (is_alone and needs_session(self.config))

    def _train_in_loop(
        self, input_fn: InputFn, hooks: Sequence[Hook], listeners: Sequence[Listener]
    ) -> None:
        config, path = self.config, self.latest_checkpoint()
        strategy = strategy_of(config)
        checkpoint = open_checkpoint(path) if path else None
        step = int(checkpoint.read("global_step")) if checkpoint else 0
        if len(set(extremes(strategy, step if checkpoint else -1))) > 1:
            raise ValueError(
                f"This worker found {path or 'no checkpoint'} in {config.model_dir!r}, and others "
                "did not find the same. Give a model_dir that all of them share."
            )
        last_step, stops = read_stops(hooks, step)
        if last_step <= step:
            return
        if self._trainer is None or checkpoint is None:
            self._trainer = Trainer(self._make, self._head, config.tf_random_seed, strategy)
        trainer = self._trainer
        self._start(trainer.state, checkpoint)
        open_dataset = functools.partial(self._dataset, input_fn, ModeKeys.TRAIN)
        with Events(config.model_dir) as events:
            progress = Progress(trainer.save, config, step, last_step, stops, listeners, events)
            progress.begin(is_saved=checkpoint is not None)
            with trainer.batches(open_dataset) as batches:
                progress.show_graph(trainer.graph(batches))
                pace = trainer.loop.pace
                # All workers take as many steps as the chief wants.
                while limit := extremes(strategy, progress.steps_to_take(pace(batches)))[1]:
                    if not len(losses := trainer.run(batches, limit)):
                        break
                    progress.advance(losses)
            progress.end()
        extremes(strategy, 0)  # No worker goes on before the chief has saved.
        if progress.step == step:
            warnings.warn("input_fn gave no batches, so nothing was trained.", stacklevel=4)

    def _scorer_at(self, path: str | None) -> tuple[CheckpointScorer, NamedCheckpoint | None]:
        """A scorer with the checkpoint's weights. Without one it is new, and is not kept."""
        assert isinstance(self._head, BuiltInHead)  # Any other needs a Session.
        scorer = self._scorer if path else None
        scorer = scorer or CheckpointScorer(self._make, self._head, self.config.tf_random_seed)
        if path is None:
            self._start(scorer.state, None)
            return scorer, None
        self._scorer = scorer
        scorer.load(checkpoint := open_checkpoint(path))
        return scorer, checkpoint

    @v2_behavior()
    def _start(self, state: ModelState, checkpoint: NamedCheckpoint | None) -> None:
        if checkpoint:
            checkpoint.restore(state.restored, state.advice)
        elif self._warm_start_settings:
            for weight, values in first_values(self._warm_start_settings, state.weights):
                weight.write(values)

    def _dataset(
        self, input_fn: InputFn, mode: str, context: tf.distribute.InputContext | None = None
    ) -> tf.data.Dataset:
        call = functools.partial(self._call_input_fn, input_fn, mode, context)
        return dataset_of(call, mode, self.config.tf_random_seed)
