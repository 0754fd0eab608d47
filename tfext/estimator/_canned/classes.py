"""The public classes: linear, deep, wide and deep, and the baselines that read no feature."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence

import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext.estimator._canned.estimator import CannedEstimator, combined
from tfext.estimator._canned.model import Activation, OptimizerChoice
from tfext.estimator._config import RunConfig
from tfext.estimator._conventions import Path
from tfext.estimator._estimator import Kind
from tfext.estimator._heads import Head
from tfext.estimator._task_heads import WeightColumn
from tfext.estimator._warm_start import WarmStartSettings

# The classes take the same arguments in many orders. Each is described once, here.
_OPTIMIZER = "An optimizer, a function that makes one, or a name ({})."
_COMMON = {
    "head": "A `Head`.",
    "model_dir": "The folder for checkpoints. Training resumes from its latest one.",
    "n_classes": "The number of classes. Labels are 0 to `n_classes - 1`.",
    "label_dimension": "How many numbers each label has.",
    "label_vocabulary": "The classes' names, if labels are strings.",
    "weight_column": "The key or `numeric_column` of the feature that weighs each row's loss.",
    "loss_reduction": '"sum_over_batch_size" or "sum".',
    "config": "A `RunConfig`.",
    "warm_start_from": "A checkpoint or `WarmStartSettings`, for when `model_dir` has none.",
}
_BASELINE = {"optimizer": _OPTIMIZER.format("rate 0.3")}
_LINEAR = {
    "feature_columns": "Dense or categorical columns.",
    "optimizer": _OPTIMIZER.format("rate 0.2"),
    "sparse_combiner": 'How a column combines a row\'s ids: "sum", "mean" or "sqrtn".',
}
_DEEP = {
    "feature_columns": "Dense columns. Wrap a categorical one in an embedding or indicator.",
    "optimizer": _OPTIMIZER.format("at its default rate"),
    "hidden_units": "The width of each hidden layer.",
    "activation_fn": "The hidden layers' activation: a function, a Keras name or None.",
    "dropout": "The share of each hidden layer's outputs to drop in training.",
    "batch_norm": "Whether batch normalization follows each hidden layer.",
}
_COMBINED = {
    "linear_feature_columns": "The linear side's columns, dense or categorical.",
    "linear_optimizer": _OPTIMIZER.format("rate 0.005"),
    "linear_sparse_combiner": _LINEAR["sparse_combiner"],
    "dnn_feature_columns": "The deep side's dense columns. One side may have none.",
    "dnn_optimizer": _OPTIMIZER.format("rate 0.001"),
    "dnn_hidden_units": _DEEP["hidden_units"],
    "dnn_activation_fn": _DEEP["activation_fn"],
    "dnn_dropout": _DEEP["dropout"],
    "batch_norm": _DEEP["batch_norm"],
}


def _with_args(own: Mapping[str, str]) -> Callable[[type[Kind]], type[Kind]]:
    """Adds the section `Args` to a class's docstring, before its example."""

    def document(kind: type[Kind]) -> type[Kind]:
        described = {**_COMMON, **own}
        lines = [f"    {name}: {described[name]}" for name in inspect.signature(kind).parameters]
        summary, _, example = inspect.cleandoc(kind.__doc__ or "").partition("\n\n")
        kind.__doc__ = "\n".join([summary, "", "Args:", *lines, "", example])
        return kind

    return document


@_with_args(_LINEAR)
class LinearClassifier(CannedEstimator):
    """Logistic regression, for two classes or more. `Estimator` has its methods.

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
        make = self._defaults.linear(feature_columns, optimizer, sparse_combiner)
        head = self._defaults.class_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


@_with_args(_LINEAR)
class LinearRegressor(CannedEstimator):
    """Linear regression with a squared loss. `Estimator` has its methods.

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
        make = self._defaults.linear(feature_columns, optimizer, sparse_combiner)
        head = self._defaults.regression_head(label_dimension, weight_column, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


@_with_args(_LINEAR)
class LinearEstimator(CannedEstimator):
    """A linear model with any head. `Estimator` has its methods.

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
        make = self._defaults.linear(feature_columns, optimizer, sparse_combiner)
        super().__init__(make, head, model_dir, config, warm_start_from)


@_with_args(_DEEP)
class DNNClassifier(CannedEstimator):
    """A classifier of dense layers, for two classes or more. `Estimator` has its methods.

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
        make = self._defaults.deep(feature_columns, optimizer, *layers)
        head = self._defaults.class_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


@_with_args(_DEEP)
class DNNRegressor(CannedEstimator):
    """Dense layers with a squared loss. `Estimator` has its methods.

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
        make = self._defaults.deep(feature_columns, optimizer, *layers)
        head = self._defaults.regression_head(label_dimension, weight_column, loss_reduction)
        super().__init__(make, head, model_dir, config, warm_start_from)


@_with_args(_DEEP)
class DNNEstimator(CannedEstimator):
    """Dense layers with any head. `Estimator` has its methods.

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
        make = self._defaults.deep(feature_columns, optimizer, *layers)
        super().__init__(make, head, model_dir, config, warm_start_from)


@_with_args(_COMBINED)
class DNNLinearCombinedClassifier(CannedEstimator):
    """A classifier that adds linear and deep logits. `Estimator` has its methods.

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
        linear = self._defaults.linear_side(
            linear_feature_columns, linear_optimizer, linear_sparse_combiner
        )
        deep = self._defaults.deep_side(dnn_feature_columns, dnn_optimizer, *layers)
        head = self._defaults.class_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        super().__init__(combined(linear, deep), head, model_dir, config, warm_start_from)


@_with_args(_COMBINED)
class DNNLinearCombinedRegressor(CannedEstimator):
    """A regressor that adds linear and deep outputs. `Estimator` has its methods.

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
        linear = self._defaults.linear_side(
            linear_feature_columns, linear_optimizer, linear_sparse_combiner
        )
        deep = self._defaults.deep_side(dnn_feature_columns, dnn_optimizer, *layers)
        head = self._defaults.regression_head(label_dimension, weight_column, loss_reduction)
        super().__init__(combined(linear, deep), head, model_dir, config, warm_start_from)


@_with_args(_COMBINED)
class DNNLinearCombinedEstimator(CannedEstimator):
    """Adds linear and deep logits, for any head. `Estimator` has its methods.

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
        linear = self._defaults.linear_side(
            linear_feature_columns, linear_optimizer, linear_sparse_combiner
        )
        deep = self._defaults.deep_side(dnn_feature_columns, dnn_optimizer, *layers)
        super().__init__(combined(linear, deep), head, model_dir, config)


@_with_args(_BASELINE)
class BaselineClassifier(CannedEstimator):
    """Learns only how common each class is. `Estimator` has its methods.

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
        head = self._defaults.class_head(n_classes, weight_column, label_vocabulary, loss_reduction)
        super().__init__(self._defaults.baseline(optimizer), head, model_dir, config)


@_with_args(_BASELINE)
class BaselineRegressor(CannedEstimator):
    """Learns only the label's mean. `Estimator` has its methods.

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
        head = self._defaults.regression_head(label_dimension, weight_column, loss_reduction)
        super().__init__(self._defaults.baseline(optimizer), head, model_dir, config)


@_with_args(_BASELINE)
class BaselineEstimator(CannedEstimator):
    """Learns one set of logits for all rows, with any head. `Estimator` has its methods.

    >>> model = tfext.estimator.BaselineEstimator(tfext.estimator.MultiLabelHead(3), "run")
    """

    def __init__(
        self,
        head: Head,
        model_dir: Path | None = None,
        optimizer: OptimizerChoice = "Ftrl",
        config: RunConfig | None = None,
    ) -> None:
        super().__init__(self._defaults.baseline(optimizer), head, model_dir, config)
