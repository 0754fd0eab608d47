"""The interface of an Estimator's head, and the `EstimatorSpec` that follows from it."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import tensorflow as tf
from tensorflow.compat import v1

from tfext._compat import v2_behavior
from tfext._core import one_of
from tfext.estimator._input import Features, Labels, ModeKeys
from tfext.estimator._spec import EstimatorSpec
from tfext.estimator.export import ExportOutput, PredictOutput

Metrics: TypeAlias = dict[str, keras.Metric]
Penalties: TypeAlias = Sequence[tf.Tensor] | None
Logits: TypeAlias = tf.Tensor | Mapping[str, tf.Tensor]

DEFAULT_SIGNATURE = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY


class Head(abc.ABC):
    """The end of a model: it turns logits into predictions, a loss, metrics and signatures.

    Give a head to `DNNEstimator` or a similar class, or return its `create_estimator_spec` from a
    `model_fn`. A subclass implements the other members.

    >>> head = tfext.estimator.RegressionHead()
    >>> head.name, head.logits_dimension, head.loss_reduction
    (None, 1, 'sum_over_batch_size')
    >>> logits, labels = tf.constant([[1.0], [2.0]]), tf.constant([1.0, 4.0])
    >>> list(head.predictions(logits)), float(head.loss(labels, logits))
    (['predictions'], 2.0)
    >>> float(head.update_metrics(head.metrics(), {}, logits, labels)["label/mean"].result())
    2.5
    >>> def model_fn(features, labels, mode):
    ...     logits = features["x"] * tf.compat.v1.get_variable("slope", initializer=0.0)
    ...     optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.1)
    ...     return head.create_estimator_spec(features, mode, logits, labels, optimizer)
    >>> model = tfext.estimator.Estimator(model_fn, "run")
    """

    @property
    @abc.abstractmethod
    def name(self) -> str | None:
        """The suffix of the head's metric keys, and its task's name in a `MultiHead`."""

    @property
    @abc.abstractmethod
    def logits_dimension(self) -> int:
        """The number of logits for each row."""

    @property
    @abc.abstractmethod
    def loss_reduction(self) -> str:
        """How `loss` joins the losses of a batch."""

    @abc.abstractmethod
    def loss(
        self,
        labels: Labels,
        logits: Logits,
        features: Features | None = None,
        mode: str | None = None,
        regularization_losses: Penalties = None,
    ) -> tf.Tensor:
        """The number that training lowers.

        Args:
            labels: Those of the `input_fn`.
            logits: `[batch, logits_dimension]`.
            features: Those of the `input_fn`, for the `weight_column` and the `loss_fn`.
            mode: One of `ModeKeys`. The built-in heads have one loss for all.
            regularization_losses: Numbers to add.
        """

    @abc.abstractmethod
    def predictions(self, logits: Logits, keys: Sequence[str] | None = None) -> dict[Any, Any]:
        """What `predict` yields, for a batch.

        Args:
            logits: `[batch, logits_dimension]`.
            keys: The predictions to keep; by default all.
        """

    @abc.abstractmethod
    def metrics(self, regularization_losses: Penalties = None) -> Metrics:
        """New Keras metrics, under the keys that `evaluate` reports.

        Args:
            regularization_losses: If given, there is also a metric of their sum.
        """

    @abc.abstractmethod
    def update_metrics(
        self,
        eval_metrics: Metrics,
        features: Features,
        logits: Logits,
        labels: Labels,
        regularization_losses: Penalties = None,
    ) -> Metrics:
        """Adds a batch to the metrics, and returns them.

        Args:
            eval_metrics: A result of `metrics`.
            features: As for `loss`.
            logits: As for `loss`.
            labels: As for `loss`.
            regularization_losses: As for `loss`.
        """

    def create_estimator_spec(
        self,
        features: Features,
        mode: str,
        logits: Logits,
        labels: Labels | None = None,
        optimizer: Any = None,
        trainable_variables: Sequence[tf.Variable] | None = None,
        train_op_fn: Callable[[tf.Tensor], tf.Operation] | None = None,
        update_ops: Sequence[tf.Operation] | None = None,
        regularization_losses: Penalties = None,
    ) -> EstimatorSpec:
        """What a `model_fn` returns.

        Args:
            features: Those that the `model_fn` was given.
            mode: The one that the `model_fn` was given.
            logits: `[batch, logits_dimension]`.
            labels: Those that the `model_fn` was given.
            optimizer: One of TensorFlow 1, of Keras 3, or a legacy one of tf_keras. The last
                advances the global step only if that is its `iterations`.
            trainable_variables: What the optimizer trains; by default all that the graph lists.
            train_op_fn: In place of an optimizer: takes the loss, and returns the `train_op`.
            update_ops: Further ops to run in each step of training.
            regularization_losses: Numbers to add to the loss.
        """
        one_of("mode", mode, [ModeKeys.TRAIN, ModeKeys.EVAL, ModeKeys.PREDICT])
        with v2_behavior(), v1.name_scope(self.name, "head") as scope:
            predictions = self.predictions(logits)
            if mode == ModeKeys.PREDICT:
                outputs = self._export_outputs(features, logits, predictions)
                return EstimatorSpec(mode, predictions, export_outputs=outputs)
            penalties = {"regularization_losses": regularization_losses or None}
            loss = self.loss(
                labels=labels, logits=logits, features=features, mode=mode, **penalties
            )
            if mode == ModeKeys.EVAL:
                metrics = self.update_metrics(
                    self.metrics(**penalties), features, logits, labels, **penalties
                )
                return EstimatorSpec(mode, predictions, loss, eval_metric_ops=metrics)
        if (optimizer is None) == (train_op_fn is None):
            raise ValueError("To train, give create_estimator_spec an optimizer or a train_op_fn.")
        with v1.name_scope(""):
            v1.summary.scalar(self._summary_key("loss"), loss)
            if regularization_losses:
                penalty = tf.add_n(regularization_losses)
                v1.summary.scalar(self._summary_key("regularization_loss"), penalty)
            with v1.name_scope(self._training_scope(scope)):
                if train_op_fn is None:
                    train_op = _minimize(optimizer, loss, trainable_variables)
                else:
                    train_op = train_op_fn(loss)
        return EstimatorSpec(mode, predictions, loss, tf.group(train_op, *update_ops or ()))

    def _export_outputs(
        self, features: Features, logits: Logits, predictions: Mapping[Any, tf.Tensor]
    ) -> dict[str, ExportOutput]:
        """The signatures of an export, by name."""
        return dict.fromkeys([DEFAULT_SIGNATURE, "predict"], PredictOutput(predictions))

    def _training_scope(self, own_scope: str) -> str:
        """What starts the names of an optimizer's variables, as in TensorFlow's checkpoints."""
        return "training"

    def _summary_key(self, key: str) -> str:
        """The key of one of the head's metrics. Subclasses of TensorFlow's `Head` call it too."""
        return f"{key}/{self.name}" if self.name else key


class BuiltInHead(Head):
    """A head whose metrics can take many batches at once, which a canned Estimator makes use of."""

    @abc.abstractmethod
    def _compare(self, features: Features, labels: Labels, logits: Logits) -> Any:
        """A nest of tensors that tells all about a batch. Those of several batches concatenate."""

    @abc.abstractmethod
    def _reduce(self, compared: Any) -> tf.Tensor:
        """The loss of one batch, from `_compare`'s result."""

    @abc.abstractmethod
    def _measure(self, metrics: Metrics, compared: Any) -> None:
        """Adds `_compare`'s result, for any number of batches, to the metrics."""

    def _is_unchanged(self) -> bool:
        """False for a user's subclass, whose public methods have to be called."""
        return type(self).__module__.startswith("tfext.")


def penalized(loss: tf.Tensor, penalties: Penalties) -> tf.Tensor:
    return loss + tf.add_n(penalties) if penalties else loss


def _minimize(
    optimizer: Any, loss: tf.Tensor, variables: Sequence[tf.Variable] | None
) -> tf.Operation:
    step, variables = v1.train.get_global_step(), list(variables or v1.trainable_variables())
    if isinstance(optimizer, v1.train.Optimizer):
        return optimizer.minimize(loss, step, variables)
    if not isinstance(optimizer, keras.optimizers.Optimizer):
        return tf.group(optimizer.get_updates(loss, variables))
    with v2_behavior():
        backing = [each.value if isinstance(each, keras.Variable) else each for each in variables]
        gradients = tf.gradients(loss, backing)
        optimizer.build(variables)

        @tf.function(autograph=False)  # In a function, every write is run, and in order.
        def apply() -> tf.Tensor:
            optimizer.apply(gradients, variables)
            return tf.constant(True)

        with tf.control_dependencies([apply()]):
            return v1.assign_add(step, 1).op
