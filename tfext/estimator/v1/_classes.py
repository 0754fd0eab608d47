"""The heads and the canned Estimators as TensorFlow 1 had them.

Its heads took other arguments for training, and measured areas otherwise. Its Estimators summed
the loss of a batch, took an optimizer's name for one of `tf.compat.v1.train`, and had an argument
for a partitioner. A partitioner changes no result, and one machine needs none.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._compat import v2_behavior
from tfext._training import Terms
from tfext.estimator import _heads, _task_heads
from tfext.estimator._canned import classes
from tfext.estimator._canned.estimator import Defaults
from tfext.estimator._conventions import Features, Labels
from tfext.estimator._metrics import TrapezoidArea
from tfext.estimator._spec import EstimatorSpec


class LossSpec(NamedTuple):
    """The result of `create_loss`."""

    training_loss: tf.Tensor
    unreduced_loss: tf.Tensor
    weights: tf.Tensor
    processed_labels: tf.Tensor


class _HeadV1(_heads.Head):
    def create_estimator_spec(  # type: ignore[override]
        self,
        features: Features,
        mode: str,
        logits: _heads.Logits,
        labels: Labels | None = None,
        optimizer: tf.compat.v1.train.Optimizer | None = None,
        train_op_fn: Callable[[tf.Tensor], tf.Operation] | None = None,
        regularization_losses: Sequence[tf.Tensor] | None = None,
    ) -> EstimatorSpec:
        """Like `Head`'s. Each step of training also runs the graph's `UPDATE_OPS`."""
        updates = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.UPDATE_OPS)
        return super().create_estimator_spec(
            features,
            mode,
            logits,
            labels,
            optimizer,
            None,
            train_op_fn,
            updates,
            regularization_losses,
        )

    def _training_scope(self, own_scope: str) -> str:
        return own_scope


class _SingleHeadV1(_HeadV1, _task_heads.SingleHead):
    _area = TrapezoidArea

    @v2_behavior()
    def create_loss(
        self, features: Features, mode: str, logits: tf.Tensor, labels: Labels
    ) -> LossSpec:
        """The loss of the batch, and the loss, weight and label of each row."""
        terms = self._terms(features, labels, logits)
        labels = self._for_loss_fn(terms.labels)
        return LossSpec(self._reduce(terms), terms.losses, terms.weights, labels)

    def _reduce(self, terms: Terms) -> tf.Tensor:
        # Programs give these two names to a LoggingTensorHook.
        total = tf.reduce_sum(terms.losses * terms.weights, name="weighted_loss/Sum")
        tf.math.divide_no_nan(total, tf.reduce_sum(terms.weights), name="truediv")
        return super()._reduce(terms)


class BinaryHeadV1(_SingleHeadV1, _task_heads.BinaryClassHead):
    pass


class MultiClassHeadV1(_SingleHeadV1, _task_heads.MultiClassHead):
    pass


class MultiLabelHeadV1(_SingleHeadV1, _task_heads.MultiLabelHead):
    pass


class RegressionHeadV1(_SingleHeadV1, _task_heads.RegressionHead):
    pass


class PoissonHeadV1(_SingleHeadV1, _task_heads.PoissonRegressionHead):
    pass


class LogisticHeadV1(_SingleHeadV1, _task_heads.LogisticRegressionHead):
    pass


class MultiHeadV1(_HeadV1, _heads.MultiHead):
    pass


_TRAIN = tf.compat.v1.train
TF1_DEFAULTS = Defaults(
    BinaryHeadV1,
    MultiClassHeadV1,
    RegressionHeadV1,
    optimizers={
        "Adagrad": _TRAIN.AdagradOptimizer,
        "Adam": _TRAIN.AdamOptimizer,
        "Ftrl": _TRAIN.FtrlOptimizer,
        "RMSProp": _TRAIN.RMSPropOptimizer,
        "SGD": _TRAIN.GradientDescentOptimizer,
    },
    dnn_rate=0.05,
)


def _in_tf1(kind: Any, head_scope: str = "", partitioner: str = "", after: str = "") -> Any:
    """A subclass of `kind`, which takes the argument `partitioner` next after the one named."""
    parameters = []
    text = kind.__doc__.replace(f"estimator.{kind.__name__}", f"estimator.v1.{kind.__name__}")
    for each in inspect.signature(kind.__init__).parameters.values():
        is_reduction = each.name == "loss_reduction"
        parameters.append(each.replace(default="weighted_sum") if is_reduction else each)
        if each.name == after:
            parameters.append(inspect.Parameter(partitioner, each.kind, default=None))
            line = rf"\g<0>\1{partitioner}: Has no effect: every table stays whole.\n"
            text = re.sub(rf"( *){after}: .*\n", line, text, count=1)
    text = re.sub(
        "loss_reduction: .*", "loss_reduction: One of `tf.compat.v1.losses.Reduction`.", text
    )
    signature = inspect.Signature(parameters)

    def __init__(*args: object, **kwargs: object) -> None:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        given.arguments.pop(partitioner, None)
        kind.__init__(**given.arguments)

    vars(__init__)["__signature__"] = signature
    members = {"__init__": __init__, "__doc__": text, "__module__": "tfext.estimator.v1"}
    return type(
        kind.__name__, (kind,), members | {"_defaults": TF1_DEFAULTS, "_head_scope": head_scope}
    )


_INPUT_LAYER = "input_layer_partitioner"

BaselineClassifier = _in_tf1(classes.BaselineClassifier)
BaselineEstimator = _in_tf1(classes.BaselineEstimator)
BaselineRegressor = _in_tf1(classes.BaselineRegressor)
LinearClassifier = _in_tf1(classes.LinearClassifier, "linear/", "partitioner", after="config")
LinearEstimator = _in_tf1(classes.LinearEstimator, "linear/", "partitioner", after="config")
LinearRegressor = _in_tf1(classes.LinearRegressor, "linear/", "partitioner", after="config")
DNNClassifier = _in_tf1(classes.DNNClassifier, "dnn/", _INPUT_LAYER, after="dropout")
DNNEstimator = _in_tf1(classes.DNNEstimator, "dnn/", _INPUT_LAYER, after="dropout")
DNNRegressor = _in_tf1(classes.DNNRegressor, "dnn/", _INPUT_LAYER, after="dropout")
DNNLinearCombinedClassifier = _in_tf1(
    classes.DNNLinearCombinedClassifier, "", _INPUT_LAYER, after="label_vocabulary"
)
DNNLinearCombinedEstimator = _in_tf1(
    classes.DNNLinearCombinedEstimator, "", _INPUT_LAYER, after="dnn_dropout"
)
DNNLinearCombinedRegressor = _in_tf1(
    classes.DNNLinearCombinedRegressor, "", _INPUT_LAYER, after="weight_column"
)
