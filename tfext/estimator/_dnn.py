"""The Estimators of dense layers."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfext.estimator._base import Path
from tfext.estimator._canned import CannedEstimator
from tfext.estimator._config import RunConfig
from tfext.estimator._heads import ClassHead, RegressionHead
from tfext.estimator._network import Activation, Deep
from tfext.estimator._rules import Choice
from tfext.estimator._warm_start import WarmStartSettings


class DNNClassifier(CannedEstimator):
    """Dense layers that tell two classes or more apart. `Estimator` has its methods.

    Args:
        hidden_units: The width of each hidden layer.
        feature_columns: Dense columns. Wrap a categorical one in an embedding or indicator.
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
        n_classes: The number of classes. Labels are 0 to `n_classes - 1`.
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        label_vocabulary: The classes' names, if labels are strings.
        optimizer: An optimizer, a function that makes one, or a name (at Keras's default rate).
        activation_fn: The hidden layers' activation: a function, a Keras name or None.
        dropout: The share of each hidden layer's outputs to drop in training.
        config: A `RunConfig`.
        warm_start_from: A checkpoint or `WarmStartSettings`, for when `model_dir` has none.
        loss_reduction: "sum_over_batch_size", or "sum" as in TensorFlow 1.
        batch_norm: Whether batch normalization follows each hidden layer.

    >>> columns = [fc.numeric_column("petal", shape=2)]
    >>> model = tfext.estimator.DNNClassifier([30, 10], columns, "run", n_classes=3)
    """

    def __init__(
        self,
        hidden_units: Sequence[int],
        feature_columns: Iterable[Any],
        model_dir: Path | None = None,
        n_classes: int = 2,
        weight_column: Any = None,
        label_vocabulary: Sequence[str] | None = None,
        optimizer: Any = "Adagrad",
        activation_fn: Activation = tf.nn.relu,
        dropout: float | None = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        batch_norm: bool = False,
    ) -> None:
        layers = hidden_units, activation_fn, dropout, batch_norm
        sides = [Deep(list(feature_columns), Choice(optimizer, None), *layers)]
        head = ClassHead(n_classes, label_vocabulary, weight_column, loss_reduction)
        super().__init__(sides, head, model_dir, config, warm_start_from)


class DNNRegressor(CannedEstimator):
    """Dense layers with a squared loss. `Estimator` has its methods.

    Args:
        hidden_units: The width of each hidden layer.
        feature_columns: Dense columns. Wrap a categorical one in an embedding or indicator.
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
        label_dimension: How many numbers each label has.
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        optimizer: An optimizer, a function that makes one, or a name (at Keras's default rate).
        activation_fn: The hidden layers' activation: a function, a Keras name or None.
        dropout: The share of each hidden layer's outputs to drop in training.
        config: A `RunConfig`.
        warm_start_from: A checkpoint or `WarmStartSettings`, for when `model_dir` has none.
        loss_reduction: "sum_over_batch_size", or "sum" as in TensorFlow 1.
        batch_norm: Whether batch normalization follows each hidden layer.

    >>> model = tfext.estimator.DNNRegressor([16], [fc.numeric_column("rooms")], "run")
    """

    def __init__(
        self,
        hidden_units: Sequence[int],
        feature_columns: Iterable[Any],
        model_dir: Path | None = None,
        label_dimension: int = 1,
        weight_column: Any = None,
        optimizer: Any = "Adagrad",
        activation_fn: Activation = tf.nn.relu,
        dropout: float | None = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        batch_norm: bool = False,
    ) -> None:
        layers = hidden_units, activation_fn, dropout, batch_norm
        sides = [Deep(list(feature_columns), Choice(optimizer, None), *layers)]
        head = RegressionHead(label_dimension, weight_column, loss_reduction)
        super().__init__(sides, head, model_dir, config, warm_start_from)
