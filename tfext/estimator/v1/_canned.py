"""The canned Estimators as TensorFlow 1 had them.

They summed the loss of a batch, took an optimizer's name for one of `tf.compat.v1.train`, and had
an argument for a partitioner. A partitioner changes no result, and one machine needs none.
"""

import inspect
import re
from typing import Any

import tensorflow as tf

from tfext.estimator import _canned
from tfext.estimator.v1 import _heads

_TRAIN = tf.compat.v1.train
OPTIMIZERS_BY_NAME = {
    "Adagrad": _TRAIN.AdagradOptimizer,
    "Adam": _TRAIN.AdamOptimizer,
    "Ftrl": _TRAIN.FtrlOptimizer,
    "RMSProp": _TRAIN.RMSPropOptimizer,
    "SGD": _TRAIN.GradientDescentOptimizer,
}
_CHOICES = {
    "_binary_head": _heads.BinaryHeadV1,
    "_multi_class_head": _heads.MultiClassHeadV1,
    "_regression_head": _heads.RegressionHeadV1,
    "_dnn_rate": 0.05,
    "_optimizers_by_name": OPTIMIZERS_BY_NAME,
}


def _in_tf1(kind: Any, head_scope: str = "", partitioner: str = "", after: str = "") -> Any:
    """A subclass of `kind`, which takes the argument `partitioner` next after the one named."""
    parameters, text = (
        [],
        kind.__doc__.replace("estimator." + kind.__name__, "estimator.v1." + kind.__name__),
    )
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

    def __init__(*args: Any, **kwargs: Any) -> None:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        given.arguments.pop(partitioner, None)
        kind.__init__(**given.arguments)

    vars(__init__)["__signature__"] = signature
    members = {"__init__": __init__, "__doc__": text, "__module__": "tfext.estimator.v1"}
    return type(kind.__name__, (kind,), members | _CHOICES | {"_head_scope": head_scope})


_INPUT_LAYER = "input_layer_partitioner"

BaselineClassifier = _in_tf1(_canned.BaselineClassifier)
BaselineEstimator = _in_tf1(_canned.BaselineEstimator)
BaselineRegressor = _in_tf1(_canned.BaselineRegressor)
LinearClassifier = _in_tf1(_canned.LinearClassifier, "linear/", "partitioner", after="config")
LinearEstimator = _in_tf1(_canned.LinearEstimator, "linear/", "partitioner", after="config")
LinearRegressor = _in_tf1(_canned.LinearRegressor, "linear/", "partitioner", after="config")
DNNClassifier = _in_tf1(_canned.DNNClassifier, "dnn/", _INPUT_LAYER, after="dropout")
DNNEstimator = _in_tf1(_canned.DNNEstimator, "dnn/", _INPUT_LAYER, after="dropout")
DNNRegressor = _in_tf1(_canned.DNNRegressor, "dnn/", _INPUT_LAYER, after="dropout")
DNNLinearCombinedClassifier = _in_tf1(
    _canned.DNNLinearCombinedClassifier, "", _INPUT_LAYER, after="label_vocabulary"
)
DNNLinearCombinedEstimator = _in_tf1(
    _canned.DNNLinearCombinedEstimator, "", _INPUT_LAYER, after="dnn_dropout"
)
DNNLinearCombinedRegressor = _in_tf1(
    _canned.DNNLinearCombinedRegressor, "", _INPUT_LAYER, after="weight_column"
)
