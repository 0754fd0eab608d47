"""A network with its optimizers, and the loops that step it: alone or on `tfext.distribute`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from tfext import distribute
from tfext.estimator._heads import Head
from tfext.estimator._loop import Loop, opened
from tfext.estimator._network import Network, Side
from tfext.estimator._updaters import Updater, updater_for

Open = Callable[[tf.distribute.InputContext | None], tf.data.Dataset]


class Watcher(Protocol):
    def steps_until_due(self) -> int:
        """How many steps may pass before it has to be told."""

    def advance(self, losses: np.ndarray) -> bool:
        """Takes the losses of the steps since the last call, and says whether to stop."""

    def show_graph(self, graph: tf.Graph) -> None: ...


class Trainer:
    def __init__(
        self,
        sides: Sequence[Side],
        head: Head,
        seed: int | None,
        strategy: tf.distribute.Strategy | None,
    ) -> None:
        self._head, self._updaters = head, list[Updater]()
        with (strategy or tf.distribute.get_strategy()).scope():
            self.network = Network(sides, head.units, seed)
            for side, tower in zip(sides, self.network.towers, strict=True):
                settings = side.optimizer.settings(self.network.step)
                taken = [updater.scope for updater in self._updaters]
                self._updaters.append(updater_for(tower, settings, taken))
            self._model = None if strategy is None else _Replicated(self._step)
        self._loop = Loop(lambda batch: [self._step(batch)[None]])
        self.parts = self.network.parts + [part for each in self._updaters for part in each.state]

    def recorded(self, step: int) -> dict[str, Any]:
        """What only the old Estimators read. They kept a second count for a second optimizer."""
        found = {f"{updater.scope}/iter": np.int64(step) for updater in self._updaters[1:]}
        return found | {k: v for updater in self._updaters for k, v in updater.recorded().items()}

    def run(self, open_dataset: Open, watcher: Watcher) -> None:
        """Trains until the watcher says to stop, or the data ends."""
        for updater in self._updaters:
            updater.resume(int(self.network.step.numpy()))
        if self._model is not None:
            relay = _Relay(watcher)
            distribute.fit(
                self._model, open_dataset, steps_per_epoch=sys.maxsize, callbacks=[relay], verbose=0
            )
            return
        with opened(open_dataset(None)) as batches:
            watcher.show_graph(self._loop.traced(batches).graph)
            while True:
                [losses] = self._loop.run(batches, watcher.steps_until_due())
                if not len(losses) or watcher.advance(losses):
                    break

    def _step(self, batch: tuple[dict[str, Any], Any]) -> tf.Tensor:
        features, labels = batch
        step = tf.identity(self.network.step)
        with tf.GradientTape() as tape:
            logits = self.network(features, training=True)
            loss = self._head.loss(self._head.terms(features, labels, logits))
        gradients = tape.gradient(loss, [updater.variables for updater in self._updaters])
        for updater, own in zip(self._updaters, gradients, strict=True):
            updater.apply(own, step)
        with tf.control_dependencies([loss]):
            # Each replica counts for itself.
            tf.raw_ops.AssignVariableOp(resource=self.network.step.handle, value=step + 1)
        return loss


class _Replicated(keras.Model):
    """The form in which `distribute.fit` takes a training step."""

    def __init__(self, step: Callable[[Any], tf.Tensor]) -> None:
        super().__init__()
        self._step, self.built = step, True
        self.compile("sgd", jit_compile=False)  # The step has optimizers of its own.

    def call(self, features: Any) -> None:
        raise NotImplementedError

    def train_step(self, batch: Any) -> dict[str, tf.Tensor]:
        # fit reports the mean of the replicas' values, and each has a share of the loss.
        return {"loss": self._step(batch) * self.distribute_strategy.num_replicas_in_sync}


class _Relay(keras.callbacks.Callback):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.model.stop_training = self._watcher.advance(np.array([logs["loss"]]))
