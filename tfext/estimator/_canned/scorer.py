"""Evaluates and predicts with a canned Estimator, at any checkpoint."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import eager_mode, v2_behavior
from tfext._training import Loop, NamedCheckpoint, opened, score
from tfext.estimator._base import chosen_predictions
from tfext.estimator._canned.model import MakeNetwork
from tfext.estimator._canned.state import ModelState
from tfext.estimator._heads import BuiltInHead
from tfext.estimator._input import Features, Labels

_LOGITS_AT_ONCE = 256  # For each row of a batch: so many batches of one logit are measured at once.


class CheckpointScorer:
    """A model that is only read. Its traced graphs serve every call."""

    @v2_behavior()
    def __init__(self, make: MakeNetwork, head: BuiltInHead, seed: int | None) -> None:
        step = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.state = ModelState(make, head.logits_dimension, seed, step, trains=False)
        self._head = head
        self._model: keras.Model = self.state.network
        self._loaded: NamedCheckpoint | None = None
        self._loop = Loop(self._test_step, keeps_all_logs=True)
        self._predict = tf.function(self._predict_step, autograph=False)

    @v2_behavior()
    def load(self, checkpoint: NamedCheckpoint | None) -> None:
        if checkpoint is not None and checkpoint is not self._loaded:
            checkpoint.restore(self.state.restored, self.state.advice)
            self._loaded = checkpoint

    @v2_behavior()
    def evaluate(self, dataset: tf.data.Dataset, steps: int | None) -> dict[str, Any]:
        if steps is None and dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise ValueError("The input never ends. Give evaluate `steps`, or one epoch of data.")
        metrics, count, total = self._head.metrics(), 0, 0.0
        at_once = max(1, _LOGITS_AT_ONCE // self._head.logits_dimension)
        with opened(dataset) as batches:
            while wanted := int(min(at_once, (steps or math.inf) - count)):
                taken, logs = self._loop.run(batches, wanted)
                if taken:
                    losses, compared = logs
                    self._head._measure(metrics, compared)
                    count, total = count + taken, total + losses.numpy().sum(dtype=np.float64)
                if taken < wanted:
                    break
        if not count:
            raise ValueError("input_fn gave no batches to evaluate on.")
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
                if not (batch := batches.get_next_as_optional()).has_value():
                    return None
                self.load(checkpoint)  # Between two batches, another call may have loaded another.
                predictions = predict(batch)
                return {key: predictions[key].numpy() for key in keys}

        return (batch for batch in iter(advance, None))

    def _test_step(self, batch: tuple[Features, Labels]) -> tuple[tf.Tensor, object]:
        features, labels = batch
        compared = self._head._compare(features, labels, score(self._model, features))
        return self._head._reduce(compared), compared

    def _predict_step(self, batch: tf.experimental.Optional) -> dict[str, tf.Tensor]:
        return self._head.predictions(score(self._model, batch.get_value()))
