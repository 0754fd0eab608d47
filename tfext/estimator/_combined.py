"""The wide and deep Estimators."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfext.estimator._base import Path
from tfext.estimator._canned import CannedEstimator
from tfext.estimator._config import RunConfig
from tfext.estimator._heads import ClassHead, RegressionHead
from tfext.estimator._network import Activation, Deep, Linear, Side
from tfext.estimator._rules import Choice
from tfext.estimator._warm_start import WarmStartSettings


class DNNLinearCombinedClassifier(CannedEstimator):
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
        loss_reduction: "sum_over_batch_size", or "sum" as in TensorFlow 1.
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
        linear_feature_columns: Iterable[Any] | None = None,
        linear_optimizer: Any = "Ftrl",
        dnn_feature_columns: Iterable[Any] | None = None,
        dnn_optimizer: Any = "Adagrad",
        dnn_hidden_units: Sequence[int] | None = None,
        dnn_activation_fn: Activation = tf.nn.relu,
        dnn_dropout: float | None = None,
        n_classes: int = 2,
        weight_column: Any = None,
        label_vocabulary: Sequence[str] | None = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        batch_norm: bool = False,
        linear_sparse_combiner: str = "sum",
    ) -> None:
        sides = _sides(
            (list(linear_feature_columns or ()), linear_optimizer, linear_sparse_combiner),
            (list(dnn_feature_columns or ()), dnn_optimizer, dnn_hidden_units),
            (dnn_activation_fn, dnn_dropout, batch_norm),
        )
        head = ClassHead(n_classes, label_vocabulary, weight_column, loss_reduction)
        super().__init__(sides, head, model_dir, config, warm_start_from)


class DNNLinearCombinedRegressor(CannedEstimator):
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
        loss_reduction: "sum_over_batch_size", or "sum" as in TensorFlow 1.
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
        linear_feature_columns: Iterable[Any] | None = None,
        linear_optimizer: Any = "Ftrl",
        dnn_feature_columns: Iterable[Any] | None = None,
        dnn_optimizer: Any = "Adagrad",
        dnn_hidden_units: Sequence[int] | None = None,
        dnn_activation_fn: Activation = tf.nn.relu,
        dnn_dropout: float | None = None,
        label_dimension: int = 1,
        weight_column: Any = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        batch_norm: bool = False,
        linear_sparse_combiner: str = "sum",
    ) -> None:
        sides = _sides(
            (list(linear_feature_columns or ()), linear_optimizer, linear_sparse_combiner),
            (list(dnn_feature_columns or ()), dnn_optimizer, dnn_hidden_units),
            (dnn_activation_fn, dnn_dropout, batch_norm),
        )
        head = RegressionHead(label_dimension, weight_column, loss_reduction)
        super().__init__(sides, head, model_dir, config, warm_start_from)


def _sides(
    linear: tuple[list[Any], Any, str],
    deep: tuple[list[Any], Any, Sequence[int] | None],
    layers: tuple[Activation, float | None, bool],
) -> list[Side]:
    sides: list[Side] = []
    columns, optimizer, hidden_units = deep
    if columns:
        if not hidden_units:
            raise ValueError("dnn_feature_columns need dnn_hidden_units, such as [100, 50].")
        sides.append(Deep(columns, Choice(optimizer, 0.001), hidden_units, *layers))
    columns, optimizer, combiner = linear
    if columns:
        sides.append(Linear(columns, Choice(optimizer, min(0.005, len(columns) ** -0.5)), combiner))
    if not sides:
        raise ValueError("Give linear_feature_columns, dnn_feature_columns or both.")
    return sides
