"""Trains a canned Estimator in `_training`'s loop, and saves, logs and stops between its steps."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfext._compat import private, v2_behavior
from tfext._training import Loop, WorkerInput, check_workers_agree, opened, save_named
from tfext.estimator._canned.model import MakeNetwork
from tfext.estimator._canned.state import ModelState
from tfext.estimator._config import RunConfig
from tfext.estimator._events import Events
from tfext.estimator._heads import Head
from tfext.estimator._hooks import Hook, Listener, StopHook, Timer
from tfext.estimator._input import Features, Labels
from tfext.estimator._model_dir import ModelDir

OpenDataset = Callable[[tf.distribute.InputContext | None], tf.data.Dataset]


class Trainer:
    """A model with its optimizers. Its traced graphs serve every call of `train`."""

    def __init__(
        self,
        make: MakeNetwork,
        head: Head,
        seed: int | None,
        strategy: tf.distribute.Strategy | None,
    ) -> None:
        self._head, self._strategy = head, strategy
        with v2_behavior(), (strategy or tf.distribute.get_strategy()).scope():
            step = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.state = ModelState(make, head.logits_dimension, seed, step, trains=True)
        self.loop = Loop(self._train_step, strategy, keeps_all_logs=True)

    @contextlib.contextmanager
    def batches(self, open_dataset: OpenDataset) -> Iterator[Any]:
        """An iterator for `run`."""
        if self._strategy is None:
            with opened(open_dataset(None)) as batches:
                yield batches
        else:
            check_workers_agree(self.state.network, "train")
            yield WorkerInput(self._strategy, open_dataset).batches()

    @v2_behavior()
    def graph(self, batches: tf.data.Iterator) -> tf.Graph:
        return self.loop.graph(batches)

    @v2_behavior()
    def run(self, batches: tf.data.Iterator, limit: int) -> np.ndarray:
        """Takes `limit` steps, or as many as are left, and returns their losses."""
        taken, logs = self.loop.run(batches, limit)
        return logs["loss"].numpy() if taken else np.zeros(0)

    @v2_behavior()
    def save(self, prefix: str) -> None:
        save_named(prefix, self.state.saved, self.state.recorded())

    def _train_step(self, batch: tuple[Features, Labels]) -> dict[str, tf.Tensor]:
        (features, labels), state = batch, self.state
        with tf.GradientTape() as tape:
            loss = self._head.loss(labels, state.network(features, training=True), features)
        state.apply(tape.gradient(loss, state.variables))
        with tf.control_dependencies([loss]):
            # Each replica counts for itself.
            tf.raw_ops.AssignVariableOp(resource=state.step.handle, value=state.step + 1)
        # The loop gives the mean of the replicas' values, and each has a share of the loss.
        return {"loss": loss * tf.distribute.get_strategy().num_replicas_in_sync}


Stop: TypeAlias = tuple[Timer, Callable[[], bool]]  # When to ask, and what.


def is_stop(hook: Hook) -> bool:
    """Whether all that a hook does is to end training, which needs no Session."""
    return type(hook) in (tf.compat.v1.train.StopAtStepHook, StopHook)


def read_stops(hooks: Sequence[Hook], step: int) -> tuple[float, list[Stop]]:
    """The step to stop at, for training that starts at `step`, and what else to ask when."""
    last, stops = math.inf, []
    for hook in hooks:
        if isinstance(hook, StopHook):
            stops.append((Timer(hook.every_steps, hook.every_secs), hook.should_stop))
        else:
            last = min(last, private(hook, "_last_step") or step + private(hook, "_num_steps"))
    return last, stops


class _NoSession:
    def __getattr__(self, name: str) -> Any:
        raise NotImplementedError(
            f"A listener used session.{name}, but a canned Estimator trains in a Session only for "
            "a hook. Pass hooks=[SessionRunHook()], or read the weights with get_variable_value."
        )


_NO_SESSION = _NoSession()


class Progress:
    """Follows one call of `train`. Only the chief writes, calls the listeners, and decides."""

    def __init__(
        self,
        write: Callable[[str], None],
        config: RunConfig,
        step: int,
        last_step: float,
        stops: Sequence[Stop],
        listeners: Sequence[Listener],
        events: Events,
    ) -> None:
        self._write, self._config, self._last_step = write, config, last_step
        self.step = self._saved_step = step
        self._stops, self._listeners = stops, listeners if config.is_chief else []
        self._saves = Timer(config.save_checkpoints_steps, config.save_checkpoints_secs)
        self._summaries = Timer(config.save_summary_steps)
        self._logs = Timer(config.log_step_count_steps)
        self._events, self._loss = events, math.nan

    def begin(self, is_saved: bool) -> None:
        """`is_saved` says whether the first step's weights are in model_dir already."""
        if not self._config.is_chief:
            return
        config = self._config
        self._model_dir = ModelDir(
            config.model_dir, config.keep_checkpoint_max, config.keep_checkpoint_every_n_hours
        )
        # Makes TensorBoard drop what a killed run logged after its last checkpoint.
        self._events.write(self.step + 1, session_log={"status": "START"})
        for listener in self._listeners:
            listener.begin()
        self._saves.start(self.step)
        self._save(write=not is_saved)

    def show_graph(self, graph: tf.Graph) -> None:
        if self._config.is_chief and self._config.checkpoint_save_graph_def:
            self._events.write(self.step, graph_def=graph.as_graph_def().SerializeToString())

    def steps_to_take(self, pace: int) -> int:
        """How many steps may pass before something is due. It is 0 at the end, and on a worker."""
        if not self._config.is_chief:
            return 0
        timers = [self._saves, self._summaries, self._logs, *(timer for timer, _ in self._stops)]
        waits = [timer.steps_left(self.step) for timer in timers]
        return int(min(pace, self._last_step - self.step, *waits))

    def advance(self, losses: np.ndarray) -> None:
        """Takes the losses of the steps since the last call."""
        if np.isnan(losses).any():
            raise tf.compat.v1.train.NanLossDuringTrainingError
        self.step, self._loss = self.step + len(losses), losses[-1]
        if self._config.is_chief and self._attend():
            self._last_step = self.step

    def _attend(self) -> bool:
        """Does what is due, and returns whether a hook or a listener asks to stop."""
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
            listener.before_save(_NO_SESSION, self.step)
        if write:
            path = self._model_dir.save(self.step, self._write)
            self._events.upload()
            tf.get_logger().info("Saved the checkpoint %s.", path)
        self._saved_step = self.step
        wishes = [listener.after_save(_NO_SESSION, self.step) for listener in self._listeners]
        return any(wishes)

    def end(self) -> None:
        if self._config.is_chief and self._saved_step != self.step:
            self._save()
            tf.get_logger().info("Loss for final step: %g.", self._loss)
        for listener in self._listeners:
            listener.end(_NO_SESSION, self.step)
