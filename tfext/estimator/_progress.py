"""What happens between training steps: checkpoints, summaries, log lines and stopping."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.estimator import _cluster
from tfext.estimator._checkpoints import save_op
from tfext.estimator._config import RunConfig
from tfext.estimator._events import Events
from tfext.estimator._hooks import NO_SESSION, Timer
from tfext.estimator._model_dir import ModelDir
from tfext.estimator._trainer import Trainer

# The longest that the steps run without a look at the clock, or at an interrupt.
_SECONDS_UNWATCHED = 0.25


class Progress:
    """Follows one call of `train`. Only the chief writes, and calls the listeners."""

    def __init__(
        self,
        trainer: Trainer,
        config: RunConfig,
        last_step: float,
        stops: Sequence[tuple[Timer, Callable[[], bool]]],
        listeners: Sequence[Any],
        events: Events,
    ) -> None:
        self._trainer, self._config, self._last_step = trainer, config, last_step
        self.step = self._saved_step = int(trainer.network.step.numpy())
        self._stops, self._listeners = stops, listeners if config.is_chief else []
        self._must_agree = bool(stops or listeners) and config.num_worker_replicas > 1
        self._saves = Timer(config.save_checkpoints_steps, config.save_checkpoints_secs)
        self._summaries = Timer(config.save_summary_steps)
        self._logs = Timer(config.log_step_count_steps)
        self._events, self._loss = events, math.nan
        self._pace, self._asked_at, self._asked = 1, 0.0, 1

    def begin(self, is_saved: bool) -> None:
        """`is_saved` says whether the first step's weights are in model_dir already."""
        if not self._config.is_chief:
            return
        config = self._config
        self._shelf = ModelDir(
            config.model_dir, config.keep_checkpoint_max, config.keep_checkpoint_every_n_hours
        )
        # Makes TensorBoard drop what a killed run logged after its last checkpoint.
        self._events.write(self.step + 1, session_log={"status": "START"})
        for listener in self._listeners:
            listener.begin()
        self._saves.start(self.step)
        self._save(write=not is_saved)

    def show_graph(self, graph: tf.Graph) -> None:
        if self._config.checkpoint_save_graph_def:
            self._events.write(self.step, graph_def=graph.as_graph_def().SerializeToString())

    def steps_until_due(self) -> int:
        timers = [self._saves, self._summaries, self._logs, *(timer for timer, _ in self._stops)]
        waits = [timer.steps_left(self.step) for timer in timers]
        self._asked_at = time.monotonic()
        return int(min(self._pace, self._last_step - self.step, *waits))

    def advance(self, losses: np.ndarray) -> bool:
        if np.isnan(losses).any():
            raise tf.compat.v1.train.NanLossDuringTrainingError
        each = (time.monotonic() - self._asked_at) / len(losses)
        self._pace = max(1, min(10 * self._pace, int(_SECONDS_UNWATCHED / max(each, 1e-6))))
        self.step, self._loss = self.step + len(losses), losses[-1]
        wants_stop = self._config.is_chief and self._attend()
        if self._must_agree:
            wants_stop = _cluster.extremes(_cluster.strategy_of(self._config), wants_stop)[1] > 0
        return wants_stop or self.step >= self._last_step

    def _attend(self) -> bool:
        if self._summaries.is_due(self.step):
            self._events.summarize(self.step, {"loss": self._loss})
        earlier, then = self._logs.step, self._logs.time
        if self._logs.is_due(self.step):
            tf.get_logger().info("loss = %g, step = %d", self._loss, self.step)
            if earlier is not None:
                speed = (self.step - earlier) / (self._logs.time - then)
                tf.get_logger().info("global_step/sec: %g", speed)
                self._events.summarize(self.step, {"global_step/sec": speed})
        wishes = [self._saves.is_due(self.step) and self._save()]
        return any(wishes + [timer.is_due(self.step) and asks() for timer, asks in self._stops])

    def _save(self, write: bool = True) -> bool:
        """Returns whether a listener asks to stop."""
        for listener in self._listeners:
            listener.before_save(NO_SESSION, self.step)
        if write:
            trainer = self._trainer
            path = self._shelf.save(
                self.step,
                lambda prefix: save_op(prefix, trainer.parts, trainer.recorded(self.step)),
            )
            tf.get_logger().info("Saved the checkpoint %s.", path)
        self._saved_step = self.step
        return any([listener.after_save(NO_SESSION, self.step) for listener in self._listeners])  # noqa: C419

    def end(self) -> None:
        if self._config.is_chief and self._saved_step != self.step:
            self._save()
            tf.get_logger().info("Loss for final step: %g.", self._loss)
        for listener in self._listeners:
            listener.end(NO_SESSION, self.step)
