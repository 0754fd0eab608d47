"""The Estimators that read no feature, and so show what any model has to beat."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._training import NamedTensor
from tfext.estimator._base import Path
from tfext.estimator._canned.estimator import CannedEstimator
from tfext.estimator._canned.model import MakeOptimizer, Tower
from tfext.estimator._config import RunConfig
from tfext.estimator._heads import Head, WeightColumn
from tfext.estimator._input import Features


class _Baseline(CannedEstimator):
    def __init__(
        self, head: Head, model_dir: Path | None, optimizer: Any, config: RunConfig | None
    ) -> None:
        make = functools.partial(_BiasOnly, self._optimizer(optimizer, 0.3))
        super().__init__(make, head, model_dir, config)


class BaselineClassifier(_Baseline):
    """Learns only how common each class is. `Estimator` has its methods.

    Args:
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
        n_classes: The number of classes. Labels are 0 to `n_classes - 1`.
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        label_vocabulary: The classes' names, if labels are strings.
        optimizer: An optimizer, a function that makes one, or a name (rate 0.3).
        config: A `RunConfig`.
        loss_reduction: "sum_over_batch_size" or "sum".

    >>> model = tfext.estimator.BaselineClassifier("run", n_classes=3)
    """

    def __init__(
        self,
        model_dir: Path | None = None,
        n_classes: int = 2,
        weight_column: WeightColumn = None,
        label_vocabulary: Sequence[str] | None = None,
        optimizer: Any = "Ftrl",
        config: RunConfig | None = None,
        loss_reduction: str = "sum_over_batch_size",
    ) -> None:
        head = self._class_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        super().__init__(head, model_dir, optimizer, config)


class BaselineRegressor(_Baseline):
    """Learns only the label's mean. `Estimator` has its methods.

    Args:
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
        label_dimension: How many numbers each label has.
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        optimizer: An optimizer, a function that makes one, or a name (rate 0.3).
        config: A `RunConfig`.
        loss_reduction: "sum_over_batch_size" or "sum".

    >>> model = tfext.estimator.BaselineRegressor("run")
    """

    def __init__(
        self,
        model_dir: Path | None = None,
        label_dimension: int = 1,
        weight_column: WeightColumn = None,
        optimizer: Any = "Ftrl",
        config: RunConfig | None = None,
        loss_reduction: str = "sum_over_batch_size",
    ) -> None:
        head = self._regression_head(label_dimension, weight_column, loss_reduction)
        super().__init__(head, model_dir, optimizer, config)


class BaselineEstimator(_Baseline):
    """Learns one set of logits for all rows, with any head. `Estimator` has its methods.

    Args:
        head: A `Head`.
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
        optimizer: An optimizer, a function that makes one, or a name (rate 0.3).
        config: A `RunConfig`.

    >>> model = tfext.estimator.BaselineEstimator(tfext.estimator.MultiLabelHead(3), "run")
    """

    def __init__(
        self,
        head: Head,
        model_dir: Path | None = None,
        optimizer: Any = "Ftrl",
        config: RunConfig | None = None,
    ) -> None:
        super().__init__(head, model_dir, optimizer, config)


class _BiasOnly(keras.Model):
    def __init__(self, optimizer: MakeOptimizer, units: int, step: tf.Variable) -> None:
        super().__init__(name="baseline", dtype="float32", autocast=False)
        self.bias = self.add_weight((units,), "zeros", name="bias")
        named = NamedTensor("baseline/bias", self.bias.value)
        vars(self)["towers"] = [Tower(optimizer, [named], [self.bias], set())]
        self.built = True

    def call(self, features: Features, training: bool | None = None) -> tf.Tensor:
        first = next(iter(features.values()))
        rows = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]
        return tf.tile(self.bias.value[None], [rows, 1])
