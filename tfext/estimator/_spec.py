"""What a `model_fn` returns, and the updates of the Keras metrics and layers that it uses.

In a graph, a write to a variable runs only if it is fetched.
"""

import collections
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import keras
import tensorflow as tf

from tfext._compat import v2_behavior
from tfext._core import one_of
from tfext.estimator._conventions import DEFAULT_SIGNATURE, ModeKeys, Tensors
from tfext.estimator._hooks import Hook, checked_hooks
from tfext.estimator.export import ExportOutput, PredictOutput

MetricOps: TypeAlias = tuple[tf.Tensor, tf.Operation]  # A metric's value, and its update.

_KEYS = tf.compat.v1.GraphKeys
_LAYER_STATE = re.compile(r".*/(seed_generator_state|moving_mean|moving_variance)(_\d+)?")
_NEEDED = {
    ModeKeys.TRAIN: ["loss", "train_op"],
    ModeKeys.EVAL: ["loss"],
    ModeKeys.PREDICT: ["predictions"],
}
_Fields = collections.namedtuple(
    "_Fields",
    "mode predictions loss train_op eval_metric_ops export_outputs training_chief_hooks "
    "training_hooks scaffold evaluation_hooks prediction_hooks",
)


class EstimatorSpec(_Fields):
    """The ops that a `model_fn` has made, as a named tuple.

    Args:
        mode: The `mode` that the `model_fn` was given.
        predictions: A tensor or a dict of them. Needed to predict.
        loss: One number. Needed to train and to evaluate.
        train_op: One step, which also advances the global step. Needed to train.
        eval_metric_ops: By name, a pair from `tf.compat.v1.metrics`, or a Keras metric whose
            `update_state` has been called.
        export_outputs: By signature, an output of `tfext.estimator.export`. By default, the
            predictions. Of several, one must be named "serving_default".
        training_chief_hooks: Hooks that run while the chief trains.
        training_hooks: Hooks that run while any task trains.
        scaffold: A `tf.compat.v1.train.Scaffold`, for a saver or initialization of your own.
        evaluation_hooks: Hooks that run in `evaluate`.
        prediction_hooks: Hooks that run in `predict`.

    >>> with tf.Graph().as_default():
    ...     spec = tfext.estimator.EstimatorSpec("infer", predictions={"y": tf.zeros([2])})
    >>> list(spec.export_outputs)
    ['serving_default']
    """

    __slots__ = ()

    def __new__(
        cls,
        mode: str,
        predictions: Tensors | None = None,
        loss: tf.Tensor | None = None,
        train_op: tf.Operation | tf.Tensor | None = None,
        eval_metric_ops: Mapping[str, MetricOps | keras.Metric] | None = None,
        export_outputs: Mapping[str, ExportOutput] | None = None,
        training_chief_hooks: Iterable[Hook] | None = None,
        training_hooks: Iterable[Hook] | None = None,
        scaffold: tf.compat.v1.train.Scaffold | None = None,
        evaluation_hooks: Iterable[Hook] | None = None,
        prediction_hooks: Iterable[Hook] | None = None,
    ) -> Self:
        one_of("mode", mode, list(_NEEDED))
        given = {"predictions": predictions, "loss": loss, "train_op": train_op}
        for name in _NEEDED[mode]:
            if given[name] is None:
                raise ValueError(f"In mode {mode!r}, the EstimatorSpec needs `{name}`.")
        if not isinstance(train_op, tf.Operation | None) and not tf.is_tensor(train_op):
            raise TypeError(f"train_op must be an op or a tensor, but is {train_op!r}.")
        if mode == ModeKeys.PREDICT:
            export_outputs = _with_default(export_outputs, predictions)
        return super().__new__(
            cls,
            mode,
            {} if predictions is None else predictions,
            None if loss is None else _scalar(loss),
            train_op.op if isinstance(train_op, tf.Variable) else train_op,
            {name: _pair(name, metric) for name, metric in (eval_metric_ops or {}).items()},
            export_outputs,
            tuple(checked_hooks(training_chief_hooks)),
            tuple(checked_hooks(training_hooks)),
            scaffold or tf.compat.v1.train.Scaffold(),
            tuple(checked_hooks(evaluation_hooks)),
            tuple(checked_hooks(prediction_hooks)),
        )

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Self:  # type: ignore[override]
        """Lets `_replace` check its values too."""
        return cls(*values)


ModelFn: TypeAlias = Callable[..., EstimatorSpec]


def chosen_predictions(predictions: Tensors, keys: Sequence[object]) -> Tensors:
    """The predictions that `predict_keys` asks for; all of them if it is empty."""
    if not keys:
        return predictions
    if not isinstance(predictions, Mapping):
        raise ValueError("predict_keys needs predictions that are a dict. Leave it out.")
    for key in keys:
        one_of("predict_keys", key, list(predictions))
    return {key: value for key, value in predictions.items() if key in keys}


def _scalar(loss: tf.Tensor) -> tf.Tensor:
    if not tf.is_tensor(loss) or loss.shape.num_elements() not in (None, 1):
        raise ValueError(f"loss must be a tensor of one number, but is {loss!r}. Take its mean.")
    return loss if loss.shape.rank == 0 else tf.reshape(loss, [])


def _pair(name: str, metric: MetricOps | keras.Metric) -> MetricOps:
    if isinstance(metric, tuple) and len(metric) == 2:
        return metric
    if isinstance(metric, tuple | list) or tf.is_tensor(metric):
        raise TypeError(
            f"The metric {name!r} must be a pair of its value and its update, or a Keras metric, "
            f"but is {metric!r}. For a tensor's mean, use tf.compat.v1.metrics.mean."
        )
    return _metric_ops(name, metric)


def _with_default(
    outputs: Mapping[str, ExportOutput] | None, predictions: Tensors | None
) -> dict[str, ExportOutput]:
    if outputs is None:
        return {DEFAULT_SIGNATURE: PredictOutput(predictions)}
    outputs = dict(outputs)
    for name, output in outputs.items():
        if not isinstance(output, ExportOutput):
            raise TypeError(
                f"export_outputs[{name!r}] must be an output such as "
                f"tfext.estimator.export.PredictOutput, but is {output!r}."
            )
    if len(outputs) == 1:
        outputs[DEFAULT_SIGNATURE] = next(iter(outputs.values()))
    if outputs and DEFAULT_SIGNATURE not in outputs:
        raise ValueError(f"Name one of the export_outputs {list(outputs)} {DEFAULT_SIGNATURE!r}.")
    return outputs


def _metric_ops(name: str, metric: keras.Metric) -> MetricOps:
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


def training_step(
    loss: tf.Tensor, variables: Sequence[tf.Variable], apply: Callable[[list[tf.Tensor]], object]
) -> tf.Operation:
    """A `train_op` for Keras 3: it gives `apply` the gradients, and advances the global step."""

    @tf.function(autograph=False)  # In a function, every write is run, and in order.
    def update() -> tf.Tensor:
        apply(gradients)
        return tf.constant(True)

    with v2_behavior():
        gradients = tf.gradients(loss, list(variables))
        updated = update()
    with tf.control_dependencies([updated, *layer_updates()]):
        return tf.compat.v1.assign_add(tf.compat.v1.train.get_global_step(), 1).op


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
