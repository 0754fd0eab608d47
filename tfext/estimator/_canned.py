"""What the canned Estimators share. Their traced graphs are kept between calls."""

import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfext.estimator import _checkpoints, _cluster, _saved_model
from tfext.estimator._base import BaseEstimator, Path, Predictions, ReceiverFn
from tfext.estimator._checkpoints import Checkpoint
from tfext.estimator._config import RunConfig, needs_session
from tfext.estimator._eager import eagerly
from tfext.estimator._events import Events
from tfext.estimator._graph import Estimator
from tfext.estimator._heads import Head
from tfext.estimator._hooks import Hook, Listener, read_hooks, refuse_hooks
from tfext.estimator._input import InputFn, ModeKeys, dataset_of
from tfext.estimator._network import Network, Side
from tfext.estimator._progress import Progress
from tfext.estimator._scorer import Scorer
from tfext.estimator._trainer import Trainer
from tfext.estimator._warm_start import WarmStartSettings, warm_start


class CannedEstimator(Estimator):
    """Training and scoring have a network each, so that either may interrupt the other."""

    def __init__(
        self,
        sides: Sequence[Side],
        head: Head,
        model_dir: Path | None,
        config: RunConfig | None,
        warm_start_from: Path | WarmStartSettings | None,
    ) -> None:
        BaseEstimator.__init__(self, model_dir, config, None, warm_start_from)
        self._sides, self._head = sides, head
        self._trainer: Trainer | None = None
        self._scorer: Scorer | None = None

    @eagerly
    def _run_train(
        self, input_fn: InputFn, hooks: Sequence[Hook], listeners: Sequence[Listener]
    ) -> None:
        config = self._config
        if needs_session(config):
            raise NotImplementedError("A canned Estimator has no Session for this RunConfig.")
        strategy = _cluster.strategy_of(config)
        path = _checkpoints.latest(config.model_dir)
        checkpoint = Checkpoint(path) if path else None
        step = int(checkpoint.read("global_step")) if checkpoint else 0
        if len(set(_cluster.extremes(strategy, step if checkpoint else -1))) > 1:
            raise ValueError(
                f"This worker found {path or 'no checkpoint'} in {config.model_dir!r}, and others "
                "did not find the same. Give a model_dir that all of them share."
            )
        last_step, stops = read_hooks(hooks, step)
        if last_step <= step:
            return
        if self._trainer is None or checkpoint is None:
            self._trainer = Trainer(self._sides, self._head, config.tf_random_seed, strategy)
        trainer = self._trainer
        if checkpoint:
            checkpoint.restore(
                trainer.parts,
                "To go on, give the columns, sizes and kind of optimizer that wrote it. To change "
                "them, give a new model_dir, and this one as warm_start_from.",
            )
        elif self._warm_start_settings:
            warm_start(self._warm_start_settings, trainer.network.weights)
        with Events(config.model_dir) as events:
            progress = Progress(trainer, config, last_step, stops, listeners, events)
            progress.begin(is_saved=checkpoint is not None)
            trainer.run(functools.partial(self._dataset, input_fn, ModeKeys.TRAIN), progress)
            progress.end()
        _cluster.extremes(strategy, 0)  # No worker goes on before the chief has saved.
        if progress.step == step:
            warnings.warn("input_fn gave no batches, so nothing was trained.", stacklevel=4)

    @eagerly
    def _run_evaluate(
        self, input_fn: InputFn, steps: int | None, hooks: Sequence[Hook], checkpoint: str | None
    ) -> dict[str, Any]:
        refuse_hooks(hooks, "evaluate")
        scorer, _ = self._scorer_at(checkpoint)
        return scorer.evaluate(self._dataset(input_fn, ModeKeys.EVAL), steps)

    @eagerly
    def _run_predict(
        self, input_fn: InputFn, keys: list[str], hooks: Sequence[Hook], checkpoint: str | None
    ) -> Iterator[Predictions]:
        refuse_hooks(hooks, "predict")
        keys = self._head.chosen_keys(keys)
        scorer, opened = self._scorer_at(checkpoint)
        return scorer.predict(self._dataset(input_fn, ModeKeys.PREDICT), opened, keys)

    @eagerly
    def _run_export(
        self, folder: str, receiver_fn: ReceiverFn, as_text: bool, checkpoint: str | None
    ) -> None:
        scorer, _ = self._scorer_at(checkpoint)
        _saved_model.write(scorer.network, self._head, receiver_fn, folder, as_text)

    def _dataset(
        self, input_fn: InputFn, mode: str, context: tf.distribute.InputContext | None = None
    ) -> tf.data.Dataset:
        call = functools.partial(self._call_input_fn, input_fn, mode, context)
        return dataset_of(call, mode, self._config.tf_random_seed)

    def _scorer_at(self, path: str | None) -> tuple[Scorer, Checkpoint | None]:
        if path is None:
            scorer = self._new_scorer()
            if self._warm_start_settings:
                warm_start(self._warm_start_settings, scorer.network.weights)
            return scorer, None
        self._scorer = self._scorer or self._new_scorer()
        self._scorer.load(checkpoint := Checkpoint(path))
        return self._scorer, checkpoint

    def _new_scorer(self) -> Scorer:
        return Scorer(
            Network(self._sides, self._head.units, self._config.tf_random_seed), self._head
        )
