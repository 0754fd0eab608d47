"""The wide and deep Estimators."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext.estimator._base import Path
from tfext.estimator._canned.estimator import CannedEstimator
from tfext.estimator._canned.model import Activation, CannedModel, DeepSide, LinearSide, MakeNetwork
from tfext.estimator._config import RunConfig
from tfext.estimator._heads import Head, WeightColumn
from tfext.estimator._warm_start import WarmStartSettings


class _Combined(CannedEstimator):
    def _linear_side(
        self, columns: Iterable[FeatureColumn] | None, optimizer: Any, combiner: str
    ) -> LinearSide | None:
        if not (columns := list(columns or ())):
            return None
        rate = min(0.005, len(columns) ** -0.5)
        return LinearSide(columns, self._optimizer(optimizer, rate), combiner)

    def _deep_side(
        self,
        columns: Iterable[FeatureColumn] | None,
        optimizer: Any,
        hidden_units: Sequence[int | str] | None,
        activation: Activation,
        dropout: float | None,
        batch_norm: bool,
    ) -> DeepSide | None:
        if not (columns := list(columns or ())):
            return None
        if not hidden_units:
            raise ValueError("dnn_feature_columns need dnn_hidden_units, such as [100, 50].")
        optimizer = self._optimizer(optimizer, 0.001)
        return DeepSide(columns, optimizer, hidden_units, activation, dropout, batch_norm)


def _network(linear: LinearSide | None, deep: DeepSide | None) -> MakeNetwork:
    if not linear and not deep:
        raise ValueError("Give linear_feature_columns, dnn_feature_columns or both.")
    return functools.partial(CannedModel, linear, deep)


class DNNLinearCombinedClassifier(_Combined):
    """A classifier that adds linear and deep logits. `Estimator` has its methods.

    Args:
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
        linear_feature_columns: The linear side's columns, dense or categorical.
        linear_optimizer: An optimizer, a function that makes one, or a name (rate 0.005).
        dnn_feature_columns: The deep side's dense columns. One side may have none.
        dnn_optimizer: Likewise. A name trains at the rate 0.001.
        dnn_hidden_units: The width of each hidden layer.
        dnn_activation_fn: The activation: a function, a Keras name or None.
        dnn_dropout: The share of each hidden layer's outputs to drop in training.
        n_classes: The number of classes. Labels are 0 to `n_classes - 1`.
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        label_vocabulary: The classes' names, if labels are strings.
        config: A `RunConfig`.
        warm_start_from: A checkpoint or `WarmStartSettings`, for when `model_dir` has none.
        loss_reduction: "sum_over_batch_size" or "sum".
        batch_norm: Whether batch normalization follows each hidden layer.
        linear_sparse_combiner: How a column combines a row's ids: "sum", "mean" or "sqrtn".

    >>> job = fc.categorical_column_with_hash_bucket("job", 100)
    >>> model = tfext.estimator.DNNLinearCombinedClassifier(
    ...     "run", [job], dnn_feature_columns=[fc.embedding_column(job, 8)], dnn_hidden_units=[16]
    ... )
    """

    def __init__(
        self,
        model_dir: Path | None = None,
        linear_feature_columns: Iterable[FeatureColumn] | None = None,
        linear_optimizer: Any = "Ftrl",
        dnn_feature_columns: Iterable[FeatureColumn] | None = None,
        dnn_optimizer: Any = "Adagrad",
        dnn_hidden_units: Sequence[int | str] | None = None,
        dnn_activation_fn: Activation = tf.nn.relu,
        dnn_dropout: float | None = None,
        n_classes: int = 2,
        weight_column: WeightColumn = None,
        label_vocabulary: Sequence[str] | None = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        batch_norm: bool = False,
        linear_sparse_combiner: str = "sum",
    ) -> None:
        layers = dnn_hidden_units, dnn_activation_fn, dnn_dropout, batch_norm
        make = _network(
            self._linear_side(linear_feature_columns, linear_optimizer, linear_sparse_combiner),
            self._deep_side(dnn_feature_columns, dnn_optimizer, *layers),
        )
        head = self._class_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


class DNNLinearCombinedRegressor(_Combined):
    """A regressor that adds linear and deep outputs. `Estimator` has its methods.

    Args:
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
        linear_feature_columns: The linear side's columns, dense or categorical.
        linear_optimizer: An optimizer, a function that makes one, or a name (rate 0.005).
        dnn_feature_columns: The deep side's dense columns. One side may have none.
        dnn_optimizer: Likewise. A name trains at the rate 0.001.
        dnn_hidden_units: The width of each hidden layer.
        dnn_activation_fn: The activation: a function, a Keras name or None.
        dnn_dropout: The share of each hidden layer's outputs to drop in training.
        label_dimension: How many numbers each label has.
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        config: A `RunConfig`.
        warm_start_from: A checkpoint or `WarmStartSettings`, for when `model_dir` has none.
        loss_reduction: "sum_over_batch_size" or "sum".
        batch_norm: Whether batch normalization follows each hidden layer.
        linear_sparse_combiner: How a column combines a row's ids: "sum", "mean" or "sqrtn".

    >>> job = fc.categorical_column_with_hash_bucket("job", 100)
    >>> model = tfext.estimator.DNNLinearCombinedRegressor(
    ...     "run", [job], dnn_feature_columns=[fc.embedding_column(job, 8)], dnn_hidden_units=[16]
    ... )
    """

    def __init__(
        self,
        model_dir: Path | None = None,
        linear_feature_columns: Iterable[FeatureColumn] | None = None,
        linear_optimizer: Any = "Ftrl",
        dnn_feature_columns: Iterable[FeatureColumn] | None = None,
        dnn_optimizer: Any = "Adagrad",
        dnn_hidden_units: Sequence[int | str] | None = None,
        dnn_activation_fn: Activation = tf.nn.relu,
        dnn_dropout: float | None = None,
        label_dimension: int = 1,
        weight_column: WeightColumn = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        batch_norm: bool = False,
        linear_sparse_combiner: str = "sum",
    ) -> None:
        layers = dnn_hidden_units, dnn_activation_fn, dnn_dropout, batch_norm
        make = _network(
            self._linear_side(linear_feature_columns, linear_optimizer, linear_sparse_combiner),
            self._deep_side(dnn_feature_columns, dnn_optimizer, *layers),
        )
        head = self._regression_head(label_dimension, weight_column, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


class DNNLinearCombinedEstimator(_Combined):
    """Adds linear and deep logits, for any head. `Estimator` has its methods.

    Args:
        head: A `Head`.
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
        linear_feature_columns: The linear side's columns, dense or categorical.
        linear_optimizer: An optimizer, a function that makes one, or a name (rate 0.005).
        dnn_feature_columns: The deep side's dense columns. One side may have none.
        dnn_optimizer: Likewise. A name trains at the rate 0.001.
        dnn_hidden_units: The width of each hidden layer.
        dnn_activation_fn: The activation: a function, a Keras name or None.
        dnn_dropout: The share of each hidden layer's outputs to drop in training.
        config: A `RunConfig`.
        batch_norm: Whether batch normalization follows each hidden layer.
        linear_sparse_combiner: How a column combines a row's ids: "sum", "mean" or "sqrtn".

    >>> head, x = tfext.estimator.MultiLabelHead(n_classes=3), fc.numeric_column("x")
    >>> model = tfext.estimator.DNNLinearCombinedEstimator(
    ...     head, "run", [x], dnn_feature_columns=[x], dnn_hidden_units=[16]
    ... )
    """

    def __init__(
        self,
        head: Head,
        model_dir: Path | None = None,
        linear_feature_columns: Iterable[FeatureColumn] | None = None,
        linear_optimizer: Any = "Ftrl",
        dnn_feature_columns: Iterable[FeatureColumn] | None = None,
        dnn_optimizer: Any = "Adagrad",
        dnn_hidden_units: Sequence[int | str] | None = None,
        dnn_activation_fn: Activation = tf.nn.relu,
        dnn_dropout: float | None = None,
        config: RunConfig | None = None,
        batch_norm: bool = False,
        linear_sparse_combiner: str = "sum",
    ) -> None:
        layers = dnn_hidden_units, dnn_activation_fn, dnn_dropout, batch_norm
        make = _network(
            self._linear_side(linear_feature_columns, linear_optimizer, linear_sparse_combiner),
            self._deep_side(dnn_feature_columns, dnn_optimizer, *layers),
        )
        super().__init__(make, head, model_dir, config)
