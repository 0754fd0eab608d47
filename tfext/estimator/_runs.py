"""Starts each call from the right weights, and keeps the traced graphs between calls."""

import functools
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from tfext.estimator import _checkpoints, _cluster
from tfext.estimator._checkpoints import Checkpoint
from tfext.estimator._config import RunConfig
from tfext.estimator._events import Events
from tfext.estimator._heads import Head
from tfext.estimator._hooks import read_hooks
from tfext.estimator._input import ModeKeys, dataset_of
from tfext.estimator._network import Network, Side
from tfext.estimator._progress import Progress
from tfext.estimator._scorer import Scorer
from tfext.estimator._trainer import Trainer
from tfext.estimator._warm_start import WarmStartSettings, warm_start


class Runs:
    """Training and scoring have a network each, so that either may interrupt the other."""

    def __init__(
        self,
        sides: Sequence[Side],
        head: Head,
        config: RunConfig,
        warm_start: WarmStartSettings | None,
    ) -> None:
        self._sides, self.head, self._config, self.warm_start = sides, head, config, warm_start
        self._trainer: Trainer | None = None
        self._scorer: Scorer | None = None

    def train(
        self, input_fn: Callable[..., Any], hooks: Sequence[Any], listeners: list[Any]
    ) -> None:
        config = self._config
        if config.task_type == "evaluator":
            raise ValueError(
                "An evaluator task cannot train. Call train_and_evaluate on all tasks."
            )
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
            self._trainer = Trainer(self._sides, self.head, config.tf_random_seed, strategy)
        trainer = self._trainer
        if checkpoint:
            checkpoint.restore(
                trainer.parts,
                "To go on, give the columns, sizes and kind of optimizer that wrote it. To change "
                "them, give a new model_dir, and this one as warm_start_from.",
            )
        elif self.warm_start:
            warm_start(self.warm_start, trainer.network.weights)
        with Events(config.model_dir) as events:
            progress = Progress(trainer, config, last_step, stops, listeners, events)
            progress.begin(is_saved=checkpoint is not None)
            trainer.run(functools.partial(dataset_of, input_fn, ModeKeys.TRAIN, config), progress)
            progress.end()
        _cluster.extremes(strategy, 0)  # No worker goes on before the chief has saved.
        if progress.step == step:
            warnings.warn("input_fn gave no batches, so nothing was trained.", stacklevel=4)

    def scorer(
        self, path: str | bytes | os.PathLike[str] | None
    ) -> tuple[Scorer, Checkpoint | None]:
        """A scorer with the weights of the checkpoint, the latest one, or else the first ones."""
        if not (path := path or _checkpoints.latest(self._config.model_dir)):
            scorer = self._new_scorer()
            if self.warm_start:
                warm_start(self.warm_start, scorer.network.weights)
            else:
                message = f"{self._config.model_dir!r} has no checkpoint: the model is untrained."
                warnings.warn(message, stacklevel=4)
            return scorer, None
        self._scorer = self._scorer or self._new_scorer()
        self._scorer.load(checkpoint := Checkpoint(path))
        return self._scorer, checkpoint

    def _new_scorer(self) -> Scorer:
        return Scorer(Network(self._sides, self.head.units, self._config.tf_random_seed), self.head)
