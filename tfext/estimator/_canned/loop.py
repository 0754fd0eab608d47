"""Runs a canned Estimator without a Session, in `_training`'s loop of many steps a call."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import eager_mode, private, v2_behavior
from tfext._training import (
    Loop,
    NamedCheckpoint,
    WorkerInput,
    check_workers_agree,
    opened,
    save_named,
    score,
)
from tfext.estimator._canned.model import MakeNetwork
from tfext.estimator._canned.state import CannedState
from tfext.estimator._config import strategy_of
from tfext.estimator._conventions import Features, Labels, Predictions, Results
from tfext.estimator._heads import BuiltInHead, Outcome
from tfext.estimator._hooks import Hook, Listener, StopHook, Timer
from tfext.estimator._input import Call, eagerly
from tfext.estimator._model_dir import Events, ModelDir
from tfext.estimator._spec import chosen_predictions

_LOGITS_AT_ONCE = 256  # For each row of a batch: so many batches of one logit are measured at once.


def only_stops(hook: Hook) -> bool:
    """Whether all that a hook does is to end training. The loop takes no other hooks."""
    return type(hook) in (tf.compat.v1.train.StopAtStepHook, StopHook)


class LoopRunner:
    """The `Runner` of a canned Estimator. Its traced graphs serve every call.

    Training and scoring have a model each, so that either may interrupt the other.
    """

    def __init__(self, make: MakeNetwork, head: BuiltInHead) -> None:
        self._make, self._head = make, head
        self._trainer: _Trainer | None = None
        self._scorer: _CheckpointScorer | None = None

    def unused_copy(self) -> "LoopRunner":
        """A runner of the same model that shares no variables with this one."""
        return LoopRunner(self._make, self._head)

    @eagerly()
    def train(self, call: Call, listeners: Sequence[Listener]) -> bool:
        config, checkpoint = call.config, call.checkpoint
        strategy = strategy_of(config)
        step = int(checkpoint.read("global_step")) if checkpoint else 0
        least, greatest = _extremes(strategy, step if checkpoint else -1)
        if least != greatest:
            found = checkpoint.path if checkpoint else "no checkpoint"
            raise ValueError(
                f"This worker found {found} in {config.model_dir!r}, and others did not find the "
                "same. Give a model_dir that all of them share."
            )
        if _last_step(call.hooks, step) <= step:
            return True
        if self._trainer is None or checkpoint is None:
            self._trainer = _Trainer(self._make, self._head, config.tf_random_seed, strategy)
        trainer = self._trainer
        trainer.state.start(checkpoint, call.warm_start)
        with Events(config.model_dir) as events:
            progress = _Progress(call, step, listeners, trainer.save, events)
            progress.begin()
            with trainer.batches(call) as batches:
                progress.show_graph(trainer.graph(batches))
                while True:
                    wanted = progress.steps_to_take(trainer.loop.pace(batches))
                    _, limit = _extremes(strategy, wanted)  # All take as many as the chief wants.
                    losses = trainer.run(batches, limit) if limit else np.zeros(0)
                    if not len(losses):
                        break
                    progress.advance(losses)
            progress.end()
        _extremes(strategy, 0)  # No worker goes on before the chief has saved.
        return progress.step > step

    @eagerly()
    def evaluate(self, call: Call, steps: int | None) -> Results | None:
        return self._scorer_for(call).evaluate(call.dataset(), steps)

    @eagerly()
    def predict(self, call: Call, keys: Sequence[str]) -> Iterator[Predictions]:
        return self._scorer_for(call).predict(call.dataset(), call.checkpoint, keys)

    def _scorer_for(self, call: Call) -> "_CheckpointScorer":
        """A scorer with the checkpoint's weights. Without one it is new, and is not kept."""
        scorer, checkpoint = self._scorer, call.checkpoint
        if scorer is None or checkpoint is None:
            scorer = _CheckpointScorer(self._make, self._head, call.config.tf_random_seed)
        if checkpoint is None:
            scorer.state.start(None, call.warm_start)
        else:
            self._scorer = scorer
            scorer.load(checkpoint)
        return scorer


class _Trainer:
    """A model with its optimizers."""

    def __init__(
        self,
        make: MakeNetwork,
        head: BuiltInHead,
        seed: int | None,
        strategy: tf.distribute.Strategy | None,
    ) -> None:
        self._head, self._strategy = head, strategy
        with v2_behavior(), (strategy or tf.distribute.get_strategy()).scope():
            step = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.state = CannedState(make, head.logits_dimension, seed, step, trains=True)
        self.loop = Loop(self._train_step, strategy, keeps_all_logs=True)

    @contextlib.contextmanager
    def batches(self, call: Call) -> Iterator[tf.data.Iterator]:
        """An iterator for `run`."""
        if self._strategy is None:
            with opened(call.dataset()) as batches:
                yield batches
        else:
            check_workers_agree(self.state.network, "train")
            yield WorkerInput(self._strategy, call.dataset).batches()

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
        features, labels = batch
        state = self.state
        with tf.GradientTape() as tape:
            loss = self._head.loss(labels, state.network(features, training=True), features)
        state.apply(tape.gradient(loss, state.variables))
        with tf.control_dependencies([loss]):
            # Each replica counts for itself.
            tf.raw_ops.AssignVariableOp(resource=state.step.handle, value=state.step + 1)
        # The loop gives the mean of the replicas' values, and each has a share of the loss.
        return {"loss": loss * tf.distribute.get_strategy().num_replicas_in_sync}


class _NoSession:
    """What a listener gets in the place of a Session."""

    def __getattr__(self, name: str) -> NoReturn:
        raise NotImplementedError(
            f"A listener used session.{name}, but a canned Estimator trains in a Session only for "
            "a hook. Pass hooks=[SessionRunHook()], or read the weights with get_variable_value."
        )


_NO_SESSION = _NoSession()


class _Progress:
    """Follows one call of `train`. Only the chief writes, calls the listeners, and decides."""

    def __init__(
        self,
        call: Call,
        step: int,
        listeners: Sequence[Listener],
        write: Callable[[str], None],
        events: Events,
    ) -> None:
        self._config = config = call.config
        self._write, self._events = write, events
        self.step = step
        self._saved_step = step if call.checkpoint else None
        self._last_step = _last_step(call.hooks, step)
        self._stops = [hook for hook in call.hooks if isinstance(hook, StopHook)]
        self._listeners = listeners if config.is_chief else []
        self._saves = Timer(config.save_checkpoints_steps, config.save_checkpoints_secs)
        self._summaries = Timer(config.save_summary_steps)
        self._logs = Timer(config.log_step_count_steps)
        self._loss = math.nan

    def begin(self) -> None:
        if not self._config.is_chief:
            return
        self._model_dir = ModelDir(self._config)
        # Makes TensorBoard drop what a killed run logged after its last checkpoint.
        self._events.write(self.step + 1, session_log={"status": "START"})
        for stop in self._stops:
            stop.restart()
        for listener in self._listeners:
            listener.begin()
        self._saves.start(self.step)
        self._save()

    def show_graph(self, graph: tf.Graph) -> None:
        if self._config.is_chief and self._config.checkpoint_save_graph_def:
            self._events.write(self.step, graph_def=graph.as_graph_def().SerializeToString())

    def steps_to_take(self, pace: int) -> int:
        """How many steps may pass before something is due. It is 0 at the end, and on a worker."""
        if not self._config.is_chief:
            return 0
        timers = [self._saves, self._summaries, self._logs, *(stop.timer for stop in self._stops)]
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
        return any(wishes + [stop.wants_to_stop(self.step) for stop in self._stops])

    def _save(self) -> bool:
        """Returns whether a listener asks to stop."""
        for listener in self._listeners:
            listener.before_save(_NO_SESSION, self.step)
        if self._saved_step != self.step:  # Listeners hear of the checkpoint it resumes from too.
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


def _last_step(hooks: Sequence[Hook], step: int) -> float:
    """The step at which the `StopAtStepHook`s end training that starts at `step`."""
    ends = [
        private(hook, "_last_step") or step + private(hook, "_num_steps")
        for hook in hooks
        if not isinstance(hook, StopHook)
    ]
    return min(ends, default=math.inf)


def _extremes(strategy: tf.distribute.Strategy | None, number: int) -> tuple[int, int]:
    """The least and the greatest `number` of all workers. None returns before all have called."""
    if strategy is None:
        return number, number
    own = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant([number], tf.int64)
    )
    numbers = strategy.gather(own, axis=0).numpy()
    return int(numbers.min()), int(numbers.max())


class _CheckpointScorer:
    """A model that is only read, and so can take the weights of any checkpoint."""

    @v2_behavior()
    def __init__(self, make: MakeNetwork, head: BuiltInHead, seed: int | None) -> None:
        step = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.state = CannedState(make, head.logits_dimension, seed, step, trains=False)
        self._head = head
        self._model: keras.Model = self.state.network
        self._loaded: NamedCheckpoint | None = None
        self._loop = Loop(self._test_step, keeps_all_logs=True)
        self._predict = tf.function(self._predict_step, autograph=False)

    def load(self, checkpoint: NamedCheckpoint | None) -> None:
        if checkpoint is not None and checkpoint is not self._loaded:
            self.state.start(checkpoint, None)
            self._loaded = checkpoint

    @v2_behavior()
    def evaluate(self, dataset: tf.data.Dataset, steps: int | None) -> Results | None:
        if steps is None and dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError("The input never ends. Give evaluate `steps`, or one epoch of data.")
        metrics = self._head.metrics()
        count, total = 0, 0.0
        at_once = max(1, _LOGITS_AT_ONCE // self._head.logits_dimension)
        with opened(dataset) as batches:
            while wanted := int(min(at_once, (steps or math.inf) - count)):
                taken, compared = self._loop.run(batches, wanted)
                if taken:
                    self._head._measure(metrics, compared)
                    count += taken
                    total += compared.loss.numpy().sum(dtype=np.float64)
                if taken < wanted:
                    break
        if not count:
            return None
        results = {name: metric.result() for name, metric in metrics.items()}
        results["loss"] = total / count
        results = {name: np.float32(results[name]) for name in sorted(results)}
        return results | {"global_step": self.state.step.numpy()}

    @v2_behavior()
    def predict(
        self, dataset: tf.data.Dataset, checkpoint: NamedCheckpoint | None, keys: Sequence[str]
    ) -> Iterator[dict[str, np.ndarray]]:
        batches = iter(dataset)
        predict = self._predict.get_concrete_function(tf.OptionalSpec(dataset.element_spec))
        keys = list(chosen_predictions(predict.structured_outputs, keys))

        def advance() -> dict[str, np.ndarray] | None:
            with eager_mode():
                batch = batches.get_next_as_optional()
                if not batch.has_value():
                    return None
                self.load(checkpoint)  # Between two batches, another call may have loaded another.
                predictions = predict(batch)
                return {key: predictions[key].numpy() for key in keys}

        return (batch for batch in iter(advance, None))

    def _test_step(self, batch: tuple[Features, Labels]) -> Outcome:
        features, labels = batch
        return self._head._compare(features, labels, score(self._model, features))

    def _predict_step(self, batch: tf.experimental.Optional) -> dict[str, tf.Tensor]:
        return self._head.predictions(score(self._model, batch.get_value()))
