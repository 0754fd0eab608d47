"""What the launcher supplies as `tf.contrib.estimator`, and as Estimator's private modules."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext._core import one_of, suggest
from tfext.estimator._canned.model import OptimizerChoice
from tfext.estimator._canned.rules import ClippingOptimizer
from tfext.estimator._conventions import DEFAULT_SIGNATURE, Features, ModeKeys, look_up
from tfext.estimator._estimator import Kind, with_changed_spec
from tfext.estimator._heads import Head
from tfext.estimator._spec import EstimatorSpec
from tfext.estimator._task_heads import WeightColumn
from tfext.estimator.export import PredictOutput
from tfext.estimator.v1._classes import (
    TF1_DEFAULTS,
    BinaryHeadV1,
    LogisticHeadV1,
    MultiClassHeadV1,
    MultiHeadV1,
    MultiLabelHeadV1,
    PoissonHeadV1,
    RegressionHeadV1,
)

__getattr__ = look_up(__name__)

binary_classification_head = BinaryHeadV1
clip_gradients_by_norm = ClippingOptimizer
logistic_regression_head = LogisticHeadV1
multi_class_head = MultiClassHeadV1
multi_head = MultiHeadV1
multi_label_head = MultiLabelHeadV1


def regression_head(
    weight_column: WeightColumn = None, label_dimension: int = 1, *args: Any, **kwargs: Any
) -> Head:
    """A `RegressionHead`, whose first two arguments have since changed places."""
    return RegressionHeadV1(label_dimension, weight_column, *args, **kwargs)


def poisson_regression_head(
    weight_column: WeightColumn = None, label_dimension: int = 1, *args: Any, **kwargs: Any
) -> Head:
    """A `PoissonRegressionHead`, whose first two arguments have since changed places."""
    return PoissonHeadV1(label_dimension, weight_column, *args, **kwargs)


def forward_features(
    estimator: Kind,
    keys: str | Sequence[str] | None = None,
    sparse_default_values: Mapping[str, object] | None = None,
) -> Kind:
    """A copy of an Estimator whose predictions include some features, such as each row's id.

    Args:
        estimator: A canned Estimator, or one whose `model_fn` predicts a dict.
        keys: The features; by default all.
        sparse_default_values: For each sparse one among them, the value that pads its rows.
    """
    keys = [keys] if isinstance(keys, str) else keys
    padding = sparse_default_values or {}

    def forwarded(features: Features, key: str) -> tf.Tensor:
        if key not in features:
            hint = suggest(key, features, "features")
            raise ValueError(f"The feature {key!r} cannot be forwarded, as it is absent. {hint}")
        if not isinstance(features[key], tf.SparseTensor):
            return tf.convert_to_tensor(features[key])
        if key not in padding:
            raise ValueError(f"The feature {key!r} is sparse. Name it in sparse_default_values.")
        return tf.sparse.to_dense(features[key], padding[key])

    def forward(spec: EstimatorSpec, features: Features, labels: None) -> EstimatorSpec:
        more = {key: forwarded(features, key) for key in keys or features}
        if taken := [key for key in more if key in spec.predictions]:
            raise ValueError(
                f"The feature {taken[0]!r} cannot be forwarded: a prediction has its key."
            )
        outputs = {
            name: PredictOutput(each.outputs | more) if isinstance(each, PredictOutput) else each
            for name, each in spec.export_outputs.items()
        }
        return spec._replace(predictions=spec.predictions | more, export_outputs=outputs)

    return with_changed_spec(estimator, ModeKeys.PREDICT, forward)


# The names below were in private modules, some with a leading underscore.

binary_logistic_head_with_sigmoid_cross_entropy_loss = functools.partial(
    binary_classification_head, loss_reduction="weighted_sum"
)
multi_class_head_with_softmax_cross_entropy_loss = functools.partial(
    multi_class_head, loss_reduction="weighted_sum"
)
DEFAULT_SERVING_KEY = DEFAULT_SIGNATURE
_regression_head = functools.partial(regression_head, loss_reduction="weighted_sum")
regression_head_with_mean_squared_error_loss = _regression_head
binary_logistic_or_multi_class_head = TF1_DEFAULTS.class_head


class _Head:
    """What a program's own heads derive from. They have their own `create_estimator_spec`."""


def summary_key(head_name: str | None, key: str) -> str:
    return f"{key}/{head_name}" if head_name else key


def get_optimizer_instance(
    opt: OptimizerChoice, learning_rate: float | None = None
) -> tf.compat.v1.train.Optimizer:
    """The optimizer that a name, a function or an optimizer stands for."""
    if not isinstance(opt, str):
        return opt() if callable(opt) else opt
    one_of("optimizer", opt, list(TF1_DEFAULTS.optimizers))
    if learning_rate is None:
        raise ValueError(f"The optimizer {opt!r} needs a learning_rate.")
    return TF1_DEFAULTS.optimizers[opt](learning_rate)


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
