"""Keras's metrics and layers in a graph, where a write to a variable runs only if it is fetched."""

import re
from typing import Any

import keras
import tensorflow as tf

_KEYS = tf.compat.v1.GraphKeys
_LAYER_STATE = re.compile(r".*/(seed_generator_state|moving_mean|moving_variance)(_\d+)?")


def metric_ops(name: str, metric: Any) -> tuple[tf.Tensor, tf.Operation]:
    """The value and the update of a metric object, of Keras 3 or of tf_keras."""
    if isinstance(metric, keras.metrics.Metric):
        variables = [each.value for each in metric.variables]
        updates = _all_or_none(name, [write for each in variables for write in _writes(each)])
    else:
        variables, updates = metric.variables, metric.updates[:1]
    if not updates:
        raise ValueError(f"The metric {name!r} has seen no data. Call its update_state first.")
    # A metric starts from zero in each evaluation, and is in no checkpoint.
    saved = tf.compat.v1.get_collection_ref(_KEYS.GLOBAL_VARIABLES)
    for variable in variables:
        saved[:] = [each for each in saved if each is not variable]
        tf.compat.v1.add_to_collections([_KEYS.LOCAL_VARIABLES, _KEYS.METRIC_VARIABLES], variable)
    return metric.result(), tf.group(updates)


def layer_updates() -> list[tf.Operation]:
    """What Keras 3's dropout and batch normalization write in a step.

    They offer no `updates` to fetch. Those of tf_keras do, and give their writes other names.
    """
    return [
        write
        for variable in tf.compat.v1.global_variables()
        if _LAYER_STATE.fullmatch(variable.op.name)
        for write in _writes(variable)
    ]


def _writes(variable: tf.Variable) -> list[tf.Operation]:
    """Keras 3's assignments to a variable, which unlike its initializer have no name."""
    readers = variable.op.outputs[0].consumers()
    return [op for op in readers if re.fullmatch(r"(.*/)?AssignVariableOp(_\d+)?", op.name)]


def _all_or_none(name: str, writes: list[tf.Operation]) -> list[tf.Operation]:
    """The writes, made to wait for each other's values. Else the data's end would be counted."""
    if len({write.inputs[0].name for write in writes}) < len(writes):
        raise ValueError(f"Call update_state once on the metric {name!r}, with all of the batch.")
    with tf.control_dependencies([write.inputs[1] for write in writes]):
        return [
            tf.raw_ops.AssignVariableOp(resource=write.inputs[0], value=write.inputs[1])
            for write in writes
        ]
