"""The public classes: linear, deep, wide and deep, and the baselines that read no feature."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext.estimator._canned.estimator import CannedEstimator
from tfext.estimator._canned.model import (
    Activation,
    BiasOnly,
    CannedModel,
    DeepSide,
    LinearSide,
    MakeNetwork,
    OptimizerChoice,
)
from tfext.estimator._config import Path, RunConfig
from tfext.estimator._heads import Head, WeightColumn
from tfext.estimator._model_dir import WarmStartSettings


class _Linear(CannedEstimator):
    def _network(
        self, columns: Iterable[FeatureColumn], optimizer: OptimizerChoice, combiner: str
    ) -> MakeNetwork:
        columns = list(columns)
        # The rate fell with the number of columns only where no optimizer was named.
        rate = 0.2 if optimizer else min(0.2, max(len(columns), 1) ** -0.5)
        side = LinearSide(columns, self._optimizer(optimizer or "Ftrl", rate), combiner)
        return functools.partial(CannedModel, side, None)


class LinearClassifier(_Linear):
    """Logistic regression, for two classes or more. `Estimator` has its methods.

    Args:
        feature_columns: Dense or categorical columns.
        model_dir: The folder for checkpoints. Training resumes from its latest one.
        n_classes: The number of classes. Labels are 0 to `n_classes - 1`.
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        label_vocabulary: The classes' names, if labels are strings.
        optimizer: An optimizer, a function that makes one, or a name (rate 0.2).
        config: A `RunConfig`.
        warm_start_from: A checkpoint or `WarmStartSettings`, for when `model_dir` has none.
        loss_reduction: "sum_over_batch_size" or "sum".
        sparse_combiner: How a column combines a row's ids: "sum", "mean" or "sqrtn".

    >>> job = fc.categorical_column_with_hash_bucket("job", 100)
    >>> model = tfext.estimator.LinearClassifier([job], "run", label_vocabulary=["no", "yes"])
    """

    def __init__(
        self,
        feature_columns: Iterable[FeatureColumn],
        model_dir: Path | None = None,
        n_classes: int = 2,
        weight_column: WeightColumn = None,
        label_vocabulary: Sequence[str] | None = None,
        optimizer: OptimizerChoice = "Ftrl",
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        sparse_combiner: str = "sum",
    ) -> None:
        make = self._network(feature_columns, optimizer, sparse_combiner)
        head = self._class_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


class LinearRegressor(_Linear):
    """Linear regression with a squared loss. `Estimator` has its methods.

    Args:
        feature_columns: Dense or categorical columns.
        model_dir: The folder for checkpoints. Training resumes from its latest one.
        label_dimension: How many numbers each label has.
        weight_column: The key or `numeric_column` of the feature that weighs each row's loss.
        optimizer: An optimizer, a function that makes one, or a name (rate 0.2).
        config: A `RunConfig`.
        warm_start_from: A checkpoint or `WarmStartSettings`, for when `model_dir` has none.
        loss_reduction: "sum_over_batch_size" or "sum".
        sparse_combiner: How a column combines a row's ids: "sum", "mean" or "sqrtn".

    >>> model = tfext.estimator.LinearRegressor([fc.numeric_column("rooms")], "run")
    """

    def __init__(
        self,
        feature_columns: Iterable[FeatureColumn],
        model_dir: Path | None = None,
        label_dimension: int = 1,
        weight_column: WeightColumn = None,
        optimizer: OptimizerChoice = "Ftrl",
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        sparse_combiner: str = "sum",
    ) -> None:
        make = self._network(feature_columns, optimizer, sparse_combiner)
        head = self._regression_head(label_dimension, weight_column, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


class LinearEstimator(_Linear):
    """A linear model with any head. `Estimator` has its methods.

    Args:
        head: A `Head`.
        feature_columns: Dense or categorical columns.
        model_dir: The folder for checkpoints. Training resumes from its latest one.
        optimizer: An optimizer, a function that makes one, or a name (rate 0.2).
        config: A `RunConfig`.
        sparse_combiner: How a column combines a row's ids: "sum", "mean" or "sqrtn".
        warm_start_from: A checkpoint or `WarmStartSettings`, for when `model_dir` has none.

    >>> head = tfext.estimator.PoissonRegressionHead()
    >>> model = tfext.estimator.LinearEstimator(head, [fc.numeric_column("rooms")], "run")
    """

    def __init__(
        self,
        head: Head,
        feature_columns: Iterable[FeatureColumn],
        model_dir: Path | None = None,
        optimizer: OptimizerChoice = "Ftrl",
        config: RunConfig | None = None,
        sparse_combiner: str = "sum",
        warm_start_from: Path | WarmStartSettings | None = None,
    ) -> None:
        make = self._network(feature_columns, optimizer, sparse_combiner)
        super().__init__(make, head, model_dir, config, warm_start_from)


class _Deep(CannedEstimator):
    def _network(
        self, columns: Iterable[FeatureColumn], optimizer: OptimizerChoice, *layers: Any
    ) -> MakeNetwork:
        side = DeepSide(list(columns), self._optimizer(optimizer, self._dnn_rate), *layers)
        return functools.partial(CannedModel, None, side)


class DNNClassifier(_Deep):
    """A classifier of dense layers, for two classes or more. `Estimator` has its methods.

    Args:
        hidden_units: The width of each hidden layer.
        feature_columns: Dense columns. Wrap a categorical one in an embedding or indicator.
        model_dir: The folder for checkpoints. Training resumes from its latest one.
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
        optimizer: OptimizerChoice = "Adagrad",
        activation_fn: Activation = tf.nn.relu,
        dropout: float | None = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        batch_norm: bool = False,
    ) -> None:
        layers = hidden_units, activation_fn, dropout, batch_norm
        make = self._network(feature_columns, optimizer, *layers)
        head = self._class_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


class DNNRegressor(_Deep):
    """Dense layers with a squared loss. `Estimator` has its methods.

    Args:
        hidden_units: The width of each hidden layer.
        feature_columns: Dense columns. Wrap a categorical one in an embedding or indicator.
        model_dir: The folder for checkpoints. Training resumes from its latest one.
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
        optimizer: OptimizerChoice = "Adagrad",
        activation_fn: Activation = tf.nn.relu,
        dropout: float | None = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        loss_reduction: str = "sum_over_batch_size",
        batch_norm: bool = False,
    ) -> None:
        layers = hidden_units, activation_fn, dropout, batch_norm
        make = self._network(feature_columns, optimizer, *layers)
        head = self._regression_head(label_dimension, weight_column, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


class DNNEstimator(_Deep):
    """Dense layers with any head. `Estimator` has its methods.

    Args:
        head: A `Head`.
        hidden_units: The width of each hidden layer.
        feature_columns: Dense columns. Wrap a categorical one in an embedding or indicator.
        model_dir: The folder for checkpoints. Training resumes from its latest one.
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
        optimizer: OptimizerChoice = "Adagrad",
        activation_fn: Activation = tf.nn.relu,
        dropout: float | None = None,
        config: RunConfig | None = None,
        warm_start_from: Path | WarmStartSettings | None = None,
        batch_norm: bool = False,
    ) -> None:
        layers = hidden_units, activation_fn, dropout, batch_norm
        make = self._network(feature_columns, optimizer, *layers)
        super().__init__(make, head, model_dir, config, warm_start_from)


class _Combined(CannedEstimator):
    def _linear_side(
        self, columns: Iterable[FeatureColumn] | None, optimizer: OptimizerChoice, combiner: str
    ) -> LinearSide | None:
        if not (columns := list(columns or ())):
            return None
        rate = min(0.005, len(columns) ** -0.5)
        return LinearSide(columns, self._optimizer(optimizer, rate), combiner)

    def _deep_side(
        self,
        columns: Iterable[FeatureColumn] | None,
        optimizer: OptimizerChoice,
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
        model_dir: The folder for checkpoints. Training resumes from its latest one.
        linear_feature_columns: The linear side's columns, dense or categorical.
        linear_optimizer: An optimizer, a function that makes one, or a name (rate 0.005).
        dnn_feature_columns: The deep side's dense columns. One side may have none.
        dnn_optimizer: An optimizer, a function that makes one, or a name (rate 0.001).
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
        linear_optimizer: OptimizerChoice = "Ftrl",
        dnn_feature_columns: Iterable[FeatureColumn] | None = None,
        dnn_optimizer: OptimizerChoice = "Adagrad",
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
        model_dir: The folder for checkpoints. Training resumes from its latest one.
        linear_feature_columns: The linear side's columns, dense or categorical.
        linear_optimizer: An optimizer, a function that makes one, or a name (rate 0.005).
        dnn_feature_columns: The deep side's dense columns. One side may have none.
        dnn_optimizer: An optimizer, a function that makes one, or a name (rate 0.001).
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
        linear_optimizer: OptimizerChoice = "Ftrl",
        dnn_feature_columns: Iterable[FeatureColumn] | None = None,
        dnn_optimizer: OptimizerChoice = "Adagrad",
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
        model_dir: The folder for checkpoints. Training resumes from its latest one.
        linear_feature_columns: The linear side's columns, dense or categorical.
        linear_optimizer: An optimizer, a function that makes one, or a name (rate 0.005).
        dnn_feature_columns: The deep side's dense columns. One side may have none.
        dnn_optimizer: An optimizer, a function that makes one, or a name (rate 0.001).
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
        linear_optimizer: OptimizerChoice = "Ftrl",
        dnn_feature_columns: Iterable[FeatureColumn] | None = None,
        dnn_optimizer: OptimizerChoice = "Adagrad",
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


class _Baseline(CannedEstimator):
    def __init__(
        self,
        head: Head,
        model_dir: Path | None,
        optimizer: OptimizerChoice,
        config: RunConfig | None,
    ) -> None:
        make = functools.partial(BiasOnly, self._optimizer(optimizer, 0.3))
        super().__init__(make, head, model_dir, config)


class BaselineClassifier(_Baseline):
    """Learns only how common each class is. `Estimator` has its methods.

    Args:
        model_dir: The folder for checkpoints. Training resumes from its latest one.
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
        optimizer: OptimizerChoice = "Ftrl",
        config: RunConfig | None = None,
        loss_reduction: str = "sum_over_batch_size",
    ) -> None:
        head = self._class_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        super().__init__(head, model_dir, optimizer, config)


class BaselineRegressor(_Baseline):
    """Learns only the label's mean. `Estimator` has its methods.

    Args:
        model_dir: The folder for checkpoints. Training resumes from its latest one.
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
        optimizer: OptimizerChoice = "Ftrl",
        config: RunConfig | None = None,
        loss_reduction: str = "sum_over_batch_size",
    ) -> None:
        head = self._regression_head(label_dimension, weight_column, loss_reduction)
        super().__init__(head, model_dir, optimizer, config)


class BaselineEstimator(_Baseline):
    """Learns one set of logits for all rows, with any head. `Estimator` has its methods.

    Args:
        head: A `Head`.
        model_dir: The folder for checkpoints. Training resumes from its latest one.
        optimizer: An optimizer, a function that makes one, or a name (rate 0.3).
        config: A `RunConfig`.

    >>> model = tfext.estimator.BaselineEstimator(tfext.estimator.MultiLabelHead(3), "run")
    """

    def __init__(
        self,
        head: Head,
        model_dir: Path | None = None,
        optimizer: OptimizerChoice = "Ftrl",
        config: RunConfig | None = None,
    ) -> None:
        super().__init__(head, model_dir, optimizer, config)
