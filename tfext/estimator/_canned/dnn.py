"""The Estimators of dense layers."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext.estimator._base import Path
from tfext.estimator._canned.estimator import CannedEstimator
from tfext.estimator._canned.model import Activation, CannedModel, DeepSide
from tfext.estimator._config import RunConfig
from tfext.estimator._heads import Head, WeightColumn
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
        optimizer: An optimizer, a function that makes one, or a name (at its default rate).
        activation_fn: The hidden layers' activation: a function, a Keras name or None.
        dropout: The share of each hidden layer's outputs to drop in training.
        config: A `RunConfig`.
        warm_start_from: A checkpoint or `WarmStartSettings`, for when `model_dir` has none.
        loss_reduction: "sum_over_batch_size" or "sum".
        batch_norm: Whether batch normalization follows each hidden layer.

    >>> columns = [fc.numeric_column("petal", shape=2)]
    >>> model = tfext.estimator.DNNClassifier([30, 10], columns, "run", n_classes=3)
    """

    def __init__(
        self,
        hidden_units: Sequence[int | str],
        feature_columns: Iterable[FeatureColumn],
        model_dir: Path | None = None,
        n_classes: int = 2,
        weight_column: WeightColumn = None,
        label_vocabulary: Sequence[str] | None = None,
        optimizer: Any = "Adagrad",
        activation_fn: Activation = tf.nn.relu,
        dropout: float | None = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        batch_norm: bool = False,
    ) -> None:
        optimizer = self._optimizer(optimizer, self._dnn_rate)
        layers = hidden_units, activation_fn, dropout, batch_norm
        make = functools.partial(
            CannedModel, None, DeepSide(list(feature_columns), optimizer, *layers)
        )
        head = self._class_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


class DNNRegressor(CannedEstimator):
    """Dense layers with a squared loss. `Estimator` has its methods.

    Args:
        hidden_units: The width of each hidden layer.
        feature_columns: Dense columns. Wrap a categorical one in an embedding or indicator.
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
        label_dimension: How many numbers each label has.
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        optimizer: An optimizer, a function that makes one, or a name (at its default rate).
        activation_fn: The hidden layers' activation: a function, a Keras name or None.
        dropout: The share of each hidden layer's outputs to drop in training.
        config: A `RunConfig`.
        warm_start_from: A checkpoint or `WarmStartSettings`, for when `model_dir` has none.
        loss_reduction: "sum_over_batch_size" or "sum".
        batch_norm: Whether batch normalization follows each hidden layer.

    >>> model = tfext.estimator.DNNRegressor([16], [fc.numeric_column("rooms")], "run")
    """

    def __init__(
        self,
        hidden_units: Sequence[int | str],
        feature_columns: Iterable[FeatureColumn],
        model_dir: Path | None = None,
        label_dimension: int = 1,
        weight_column: WeightColumn = None,
        optimizer: Any = "Adagrad",
        activation_fn: Activation = tf.nn.relu,
        dropout: float | None = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        batch_norm: bool = False,
    ) -> None:
        optimizer = self._optimizer(optimizer, self._dnn_rate)
        layers = hidden_units, activation_fn, dropout, batch_norm
        make = functools.partial(
            CannedModel, None, DeepSide(list(feature_columns), optimizer, *layers)
        )
        head = self._regression_head(label_dimension, weight_column, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


class DNNEstimator(CannedEstimator):
    """Dense layers with any head. `Estimator` has its methods.

    Args:
        head: A `Head`.
        hidden_units: The width of each hidden layer.
        feature_columns: Dense columns. Wrap a categorical one in an embedding or indicator.
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
        optimizer: An optimizer, a function that makes one, or a name (at its default rate).
        activation_fn: The hidden layers' activation: a function, a Keras name or None.
        dropout: The share of each hidden layer's outputs to drop in training.
        config: A `RunConfig`.
        warm_start_from: A checkpoint or `WarmStartSettings`, for when `model_dir` has none.
        batch_norm: Whether batch normalization follows each hidden layer.

    >>> head = tfext.estimator.MultiLabelHead(n_classes=3)
    >>> model = tfext.estimator.DNNEstimator(head, [16], [fc.numeric_column("rooms")], "run")
    """

    def __init__(
        self,
        head: Head,
        hidden_units: Sequence[int | str],
        feature_columns: Iterable[FeatureColumn],
        model_dir: Path | None = None,
        optimizer: Any = "Adagrad",
        activation_fn: Activation = tf.nn.relu,
        dropout: float | None = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        batch_norm: bool = False,
    ) -> None:
        optimizer = self._optimizer(optimizer, self._dnn_rate)
        layers = hidden_units, activation_fn, dropout, batch_norm
        make = functools.partial(
            CannedModel, None, DeepSide(list(feature_columns), optimizer, *layers)
        )
        super().__init__(make, head, model_dir, config, warm_start_from)
