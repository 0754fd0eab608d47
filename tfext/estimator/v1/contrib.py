"""What programs took from `tf.contrib.estimator`, and from Estimator's private modules."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from tfext._core import one_of, suggest
from tfext.estimator._canned import ClippingOptimizer
from tfext.estimator._config import RunConfig
from tfext.estimator._graph import Estimator, EstimatorSpec
from tfext.estimator._heads import Head, LossFn, WeightColumn
from tfext.estimator._input import Features, ModeKeys
from tfext.estimator._missing import look_up
from tfext.estimator.export import PredictOutput
from tfext.estimator.v1 import _heads
from tfext.estimator.v1._canned import OPTIMIZERS_BY_NAME

__all__ = [
    "binary_classification_head",
    "clip_gradients_by_norm",
    "forward_features",
    "logistic_regression_head",
    "multi_class_head",
    "multi_head",
    "multi_label_head",
    "poisson_regression_head",
    "regression_head",
]
__getattr__ = look_up(__name__)

_Kind = TypeVar("_Kind", bound=Estimator)
_MEAN, _SUM = "weighted_sum_over_batch_size", "weighted_sum"


def binary_classification_head(
    weight_column: WeightColumn = None,
    thresholds: Iterable[float] | None = None,
    label_vocabulary: Sequence[str] | None = None,
    loss_reduction: str = _MEAN,
    loss_fn: LossFn | None = None,
    name: str | None = None,
) -> Head:
    """TensorFlow 1's `BinaryClassHead`.

    Args:
        weight_column: As for `BinaryClassHead`.
        thresholds: Likewise.
        label_vocabulary: Likewise.
        loss_reduction: Likewise.
        loss_fn: Likewise.
        name: Likewise.

    >>> head = tfext.estimator.v1.contrib.binary_classification_head()
    """
    return _heads.BinaryHeadV1(
        weight_column, thresholds, label_vocabulary, loss_reduction, loss_fn, name
    )


def multi_class_head(
    n_classes: int,
    weight_column: WeightColumn = None,
    label_vocabulary: Sequence[str] | None = None,
    loss_reduction: str = _MEAN,
    loss_fn: LossFn | None = None,
    name: str | None = None,
) -> Head:
    """TensorFlow 1's `MultiClassHead`.

    Args:
        n_classes: As for `MultiClassHead`.
        weight_column: Likewise.
        label_vocabulary: Likewise.
        loss_reduction: Likewise.
        loss_fn: Likewise.
        name: Likewise.

    >>> head = tfext.estimator.v1.contrib.multi_class_head(3)
    """
    return _heads.MultiClassHeadV1(
        n_classes, weight_column, label_vocabulary, loss_reduction, loss_fn, name
    )


def multi_label_head(
    n_classes: int,
    weight_column: WeightColumn = None,
    thresholds: Iterable[float] | None = None,
    label_vocabulary: Sequence[str] | None = None,
    loss_reduction: str = _MEAN,
    loss_fn: LossFn | None = None,
    classes_for_class_based_metrics: Iterable[int | str] | None = None,
    name: str | None = None,
) -> Head:
    """TensorFlow 1's `MultiLabelHead`.

    Args:
        n_classes: As for `MultiLabelHead`.
        weight_column: Likewise.
        thresholds: Likewise.
        label_vocabulary: Likewise.
        loss_reduction: Likewise.
        loss_fn: Likewise.
        classes_for_class_based_metrics: Likewise.
        name: Likewise.

    >>> head = tfext.estimator.v1.contrib.multi_label_head(3)
    """
    return _heads.MultiLabelHeadV1(
        n_classes,
        weight_column,
        thresholds,
        label_vocabulary,
        loss_reduction,
        loss_fn,
        classes_for_class_based_metrics,
        name,
    )


def regression_head(
    weight_column: WeightColumn = None,
    label_dimension: int = 1,
    loss_reduction: str = _MEAN,
    loss_fn: LossFn | None = None,
    inverse_link_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
    name: str | None = None,
) -> Head:
    """TensorFlow 1's `RegressionHead`.

    Args:
        weight_column: As for `RegressionHead`.
        label_dimension: Likewise.
        loss_reduction: Likewise.
        loss_fn: Likewise.
        inverse_link_fn: Likewise.
        name: Likewise.

    >>> head = tfext.estimator.v1.contrib.regression_head()
    """
    return _heads.RegressionHeadV1(
        label_dimension, weight_column, loss_reduction, loss_fn, inverse_link_fn, name
    )


def poisson_regression_head(
    weight_column: WeightColumn = None,
    label_dimension: int = 1,
    loss_reduction: str = _MEAN,
    compute_full_loss: bool = True,
    name: str | None = None,
) -> Head:
    """TensorFlow 1's `PoissonRegressionHead`.

    Args:
        weight_column: As for `PoissonRegressionHead`.
        label_dimension: Likewise.
        loss_reduction: Likewise.
        compute_full_loss: Likewise.
        name: Likewise.

    >>> head = tfext.estimator.v1.contrib.poisson_regression_head()
    """
    return _heads.PoissonHeadV1(
        label_dimension, weight_column, loss_reduction, compute_full_loss, name
    )


def logistic_regression_head(
    weight_column: WeightColumn = None, loss_reduction: str = _MEAN, name: str | None = None
) -> Head:
    """TensorFlow 1's `LogisticRegressionHead`.

    Args:
        weight_column: As for `LogisticRegressionHead`.
        loss_reduction: Likewise.
        name: Likewise.

    >>> head = tfext.estimator.v1.contrib.logistic_regression_head()
    """
    return _heads.LogisticHeadV1(weight_column, loss_reduction, name)


def multi_head(heads: Sequence[Head], head_weights: Sequence[float] | None = None) -> Head:
    """TensorFlow 1's `MultiHead`.

    Args:
        heads: As for `MultiHead`.
        head_weights: Likewise.

    >>> head = tfext.estimator.v1.contrib.multi_head([tfext.estimator.RegressionHead(name="y")])
    """
    return _heads.MultiHeadV1(heads, head_weights)


def clip_gradients_by_norm(
    optimizer: tf.compat.v1.train.Optimizer, clip_norm: float
) -> tf.compat.v1.train.Optimizer:
    """An optimizer that first scales all gradients down together.

    Args:
        optimizer: One of `tf.compat.v1.train`.
        clip_norm: The greatest norm of all gradients as one vector.

    >>> descent = tf.compat.v1.train.GradientDescentOptimizer(0.1)
    >>> optimizer = tfext.estimator.v1.contrib.clip_gradients_by_norm(descent, 5.0)
    """
    return ClippingOptimizer(optimizer, clip_norm)


def forward_features(
    estimator: _Kind,
    keys: str | Sequence[str] | None = None,
    sparse_default_values: Mapping[str, Any] | None = None,
) -> _Kind:
    """A copy of an Estimator whose predictions include some features, such as each row's id.

    Args:
        estimator: A canned Estimator, or one whose `model_fn` predicts a dict.
        keys: The features; by default all.
        sparse_default_values: For each sparse one among them, the value that pads its rows.

    >>> model = tfext.estimator.LinearRegressor([fc.numeric_column("x")], "run")
    >>> model = tfext.estimator.v1.contrib.forward_features(model, "id")
    """
    keys = [keys] if isinstance(keys, str) else keys

    def forwarded(features: Features, key: str) -> tf.Tensor:
        if key not in features:
            hint = suggest(key, features, "features")
            raise ValueError(f"The feature {key!r} cannot be forwarded, as it is absent. {hint}")
        if not isinstance(features[key], tf.SparseTensor):
            return tf.convert_to_tensor(features[key])
        if key not in (sparse_default_values or {}):
            raise ValueError(f"The feature {key!r} is sparse. Name it in sparse_default_values.")
        return tf.sparse.to_dense(features[key], (sparse_default_values or {})[key])

    def model_fn(features: Features, labels: Any, mode: str, config: RunConfig) -> EstimatorSpec:
        spec = estimator.model_fn(features, labels, mode, config)
        if mode != ModeKeys.PREDICT:
            return spec
        more = {key: forwarded(features, key) for key in keys or features}
        for key in more.keys() & spec.predictions.keys():
            raise ValueError(f"The feature {key!r} cannot be forwarded: a prediction has its key.")
        outputs = {
            name: PredictOutput(each.outputs | more) if isinstance(each, PredictOutput) else each
            for name, each in spec.export_outputs.items()
        }
        return spec._replace(predictions=spec.predictions | more, export_outputs=outputs)

    extended = copy.copy(estimator)
    extended._model_fn = model_fn
    return extended


# The names below were in private modules, some with a leading underscore.

binary_logistic_head_with_sigmoid_cross_entropy_loss = functools.partial(
    binary_classification_head, loss_reduction=_SUM
)
multi_class_head_with_softmax_cross_entropy_loss = functools.partial(
    multi_class_head, loss_reduction=_SUM
)
_regression_head = functools.partial(regression_head, loss_reduction=_SUM)
regression_head_with_mean_squared_error_loss = _regression_head


def binary_logistic_or_multi_class_head(
    n_classes: int,
    weight_column: WeightColumn,
    label_vocabulary: Sequence[str] | None,
    loss_reduction: str,
) -> Head:
    if n_classes == 2:
        return binary_classification_head(weight_column, None, label_vocabulary, loss_reduction)
    return multi_class_head(n_classes, weight_column, label_vocabulary, loss_reduction)


def get_optimizer_instance(
    opt: Any, learning_rate: float | None = None
) -> tf.compat.v1.train.Optimizer:
    """The optimizer that a name, a function or an optimizer stands for."""
    if not isinstance(opt, str):
        return opt() if callable(opt) else opt
    one_of("optimizer", opt, list(OPTIMIZERS_BY_NAME))
    if learning_rate is None:
        raise ValueError(f"The optimizer {opt!r} needs a learning_rate.")
    return OPTIMIZERS_BY_NAME[opt](learning_rate)


class PredictionKeys:
    """The keys of the heads' predictions."""

    ALL_CLASS_IDS = "all_class_ids"
    ALL_CLASSES = "all_classes"
    CLASS_IDS = "class_ids"
    CLASSES = "classes"
    LOGISTIC = "logistic"
    LOGITS = "logits"
    PREDICTIONS = "predictions"
    PROBABILITIES = "probabilities"
    TOP_K = "top_k"


class MetricKeys:
    """The keys of the heads' metrics."""

    ACCURACY = "accuracy"
    ACCURACY_AT_THRESHOLD = "accuracy/positive_threshold_%g"
    ACCURACY_BASELINE = "accuracy_baseline"
    AUC = "auc"
    AUC_PR = "auc_precision_recall"
    LABEL_MEAN = "label/mean"
    LOSS = "loss"
    LOSS_MEAN = "average_loss"
    LOSS_REGULARIZATION = "regularization_loss"
    PRECISION = "precision"
    PRECISION_AT_THRESHOLD = "precision/positive_threshold_%g"
    PREDICTION_MEAN = "prediction/mean"
    RECALL = "recall"
    RECALL_AT_THRESHOLD = "recall/positive_threshold_%g"
