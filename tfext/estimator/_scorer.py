"""A network that is only read: it evaluates and predicts, with any checkpoint's weights."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.estimator._checkpoints import Checkpoint
from tfext.estimator._eager import eagerly
from tfext.estimator._heads import Head
from tfext.estimator._loop import Loop, opened
from tfext.estimator._metrics import Terms
from tfext.estimator._network import Network

_BATCHES_AT_ONCE = 256


class Scorer:
    def __init__(self, network: Network, head: Head) -> None:
        self.network, self._head = network, head
        self._loaded: Checkpoint | None = None
        self._loop = Loop(self._compare, outputs=1 + len(Terms._fields))
        self._predict = tf.function(self._predict_next, autograph=False)

    def load(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint is not None and checkpoint is not self._loaded:
            self._loaded = None
            advice = "Make it with the columns and sizes of the one that wrote the checkpoint."
            checkpoint.restore(self.network.parts, advice)
            self._loaded = checkpoint

    def evaluate(self, dataset: tf.data.Dataset, steps: int | None) -> dict[str, Any]:
        if steps is None and dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError("The input never ends. Give evaluate `steps`, or one epoch of data.")
        metrics, count = self._head.metrics(), 0
        with opened(dataset) as batches:
            while wanted := min(_BATCHES_AT_ONCE, (steps or math.inf) - count):
                losses, *terms = self._loop.run(batches, int(wanted))
                if len(losses):
                    metrics.add(losses, Terms(*terms))
                count += len(losses)
                if len(losses) < wanted:
                    break
        if not count:
            raise ValueError("input_fn gave no batches to evaluate on.")
        results = {name: np.float32(value) for name, value in sorted(metrics.result().items())}
        return results | {"global_step": self.network.step.numpy()}

    def _compare(self, batch: tuple[dict[str, Any], Any]) -> list[tf.Tensor]:
        features, labels = batch
        terms = self._head.terms(features, labels, self.network(features))
        return [tf.reshape(each, [-1]) for each in (self._head.loss(terms), *terms)]

    def predict(
        self, dataset: tf.data.Dataset, checkpoint: Checkpoint | None, keys: list[str]
    ) -> Iterator[dict[str, np.ndarray]]:
        batches = iter(dataset)
        predict = self._predict.get_concrete_function(tf.OptionalSpec(dataset.element_spec))

        @eagerly
        def advance() -> dict[str, np.ndarray] | None:
            if not (batch := batches.get_next_as_optional()).has_value():
                return None
            self.load(checkpoint)  # Between two batches, another call may have loaded another.
            predictions = predict(batch)
            return {key: predictions[key].numpy() for key in keys}

        return (batch for batch in iter(advance, None))

    def _predict_next(self, batch: tf.experimental.Optional) -> dict[str, tf.Tensor]:
        return self._head.predictions(self.network(batch.get_value()))
