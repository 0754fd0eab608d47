"""The linear Estimators."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from tfext._columns import FeatureColumn
from tfext.estimator._base import Path
from tfext.estimator._canned.estimator import CannedEstimator
from tfext.estimator._canned.model import CannedModel, LinearSide, MakeNetwork
from tfext.estimator._config import RunConfig
from tfext.estimator._heads import Head, WeightColumn
from tfext.estimator._warm_start import WarmStartSettings


class _Linear(CannedEstimator):
    def _network(
        self, columns: Iterable[FeatureColumn], optimizer: Any, combiner: str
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
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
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
        optimizer: Any = "Ftrl",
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
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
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
        optimizer: Any = "Ftrl",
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
        model_dir: The folder for checkpoints. Training goes on from the latest one in it.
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
        optimizer: Any = "Ftrl",
        config: RunConfig | None = None,
        sparse_combiner: str = "sum",
        warm_start_from: Path | WarmStartSettings | None = None,
    ) -> None:
        make = self._network(feature_columns, optimizer, sparse_combiner)
        super().__init__(make, head, model_dir, config, warm_start_from)
