"""Trains a canned Estimator in `_training`'s loop, on one device or on all replicas."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._compat import v2_behavior
from tfext._training import Loop, WorkerInput, check_workers_agree, opened, save_named
from tfext.estimator._canned.model import MakeNetwork
from tfext.estimator._canned.state import ModelState
from tfext.estimator._heads import Head
from tfext.estimator._input import Features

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
        self._loop = Loop(self._train_step, strategy)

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
    def graph(self, batches: Any) -> tf.Graph:
        return self._loop.traced(batches).graph

    @v2_behavior()
    def run(self, batches: Any, limit: int) -> np.ndarray:
        """Takes `limit` steps, or as many as are left, and returns their losses."""
        return self._loop.run(batches, limit)["loss"]

    @v2_behavior()
    def save(self, prefix: str) -> None:
        save_named(prefix, self.state.saved, self.state.recorded())

    def _train_step(self, batch: tuple[Features, Any]) -> dict[str, tf.Tensor]:
        (features, labels), state = batch, self.state
        with tf.GradientTape() as tape:
            loss = self._head.loss(labels, state.network(features, training=True), features)
        state.apply(tape.gradient(loss, state.variables))
        with tf.control_dependencies([loss]):
            # Each replica counts for itself.
            tf.raw_ops.AssignVariableOp(resource=state.step.handle, value=state.step + 1)
        # The loop gives the mean of the replicas' values, and each has a share of the loss.
        return {"loss": loss * tf.distribute.get_strategy().num_replicas_in_sync}
