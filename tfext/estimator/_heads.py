"""The interface of a head, the `EstimatorSpec` that follows from it, and `MultiHead`."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import keras
import tensorflow as tf
from tensorflow.compat import v1

from tfext._compat import v2_behavior
from tfext._core import one_of
from tfext.estimator._conventions import DEFAULT_SIGNATURE, Features, Labels, ModeKeys
from tfext.estimator._spec import EstimatorSpec, chosen_predictions, training_step
from tfext.estimator.export import ExportOutput, PredictOutput

Logits: TypeAlias = tf.Tensor | Mapping[str, tf.Tensor]
Predicted: TypeAlias = dict[Any, tf.Tensor]  # By key or, with several tasks, by task and key.
Metrics: TypeAlias = dict[str, keras.Metric]
Penalties: TypeAlias = Sequence[tf.Tensor] | None
Optimizer: TypeAlias = keras.Optimizer | v1.train.Optimizer  # Or one of tf_keras.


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
    def predictions(self, logits: Logits, keys: Sequence[str] | None = None) -> Predicted:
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
        optimizer: Optimizer | None = None,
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
        self, features: Features, logits: Logits, predictions: Predicted
    ) -> dict[str, ExportOutput]:
        """The signatures of an export, by name."""
        return dict.fromkeys([DEFAULT_SIGNATURE, "predict"], PredictOutput(predictions))

    def _training_scope(self, own_scope: str) -> str:
        """What starts the names of an optimizer's variables, as in TensorFlow's checkpoints."""
        return "training"

    def _summary_key(self, key: str) -> str:
        """The key of one of the head's metrics. Subclasses of TensorFlow's `Head` call it too."""
        return f"{key}/{self.name}" if self.name else key


class Outcome(NamedTuple):
    """A batch's loss, and all that the metrics need of it."""

    loss: tf.Tensor
    details: Any  # A nest of tensors, which only the head that made it reads.


class BuiltInHead(Head):
    """A head that compares a batch with its labels once, for both the loss and the metrics.

    The comparisons of several batches concatenate, so a canned Estimator measures many at once.
    The three steps have an underscore only since the public members must stay TensorFlow's.
    """

    @abc.abstractmethod
    def _compare(
        self, features: Features | None, labels: Labels, logits: Logits, mode: str | None = None
    ) -> Outcome: ...

    @abc.abstractmethod
    def _new_metrics(self) -> Metrics: ...

    @abc.abstractmethod
    def _measure(self, metrics: Metrics, compared: Outcome) -> None: ...

    def loss(
        self,
        labels: Labels,
        logits: Logits,
        features: Features | None = None,
        mode: str | None = None,
        regularization_losses: Penalties = None,
    ) -> tf.Tensor:
        loss = self._compare(features, labels, logits, mode).loss
        return loss + tf.add_n(regularization_losses) if regularization_losses else loss

    def metrics(self, regularization_losses: Penalties = None) -> Metrics:
        found = self._new_metrics()
        if regularization_losses:
            found[self._summary_key("regularization_loss")] = keras.metrics.Mean(dtype="float32")
        return found

    def update_metrics(
        self,
        eval_metrics: Metrics,
        features: Features,
        logits: Logits,
        labels: Labels,
        regularization_losses: Penalties = None,
    ) -> Metrics:
        self._measure(eval_metrics, self._compare(features, labels, logits))
        if regularization_losses:
            penalty = tf.add_n(regularization_losses)
            eval_metrics[self._summary_key("regularization_loss")].update_state(penalty)
        return eval_metrics


class MultiHead(BuiltInHead):
    """Heads whose losses add up. `Head` has its methods.

    Labels are a dict by the heads' names. Logits are such a dict too, or lie side by side. The key
    of a prediction is a pair, such as `("sold", "probabilities")`.

    Args:
        heads: Each with a name of its own. The first gives an export's default signature.
        head_weights: A factor for each head's loss; by default 1.

    >>> sold = tfext.estimator.BinaryClassHead(name="sold")
    >>> head = tfext.estimator.MultiHead([sold, tfext.estimator.RegressionHead(name="price")])
    >>> head.predictions([[0.0, 5.0]])["price", "predictions"].numpy().item()
    5.0
    """

    def __init__(self, heads: Sequence[Head], head_weights: Sequence[float] | None = None) -> None:
        self._heads = {head.name: head for head in heads if head.name}
        if not heads or len(self._heads) != len(heads):
            names = [head.name for head in heads]
            raise ValueError(f"Give one or more heads, each with a name of its own. Got: {names}")
        if head_weights and len(head_weights) != len(heads):
            raise ValueError(f"There are {len(heads)} heads, but head_weights={head_weights}.")
        self._head_weights = list(head_weights or [1.0] * len(heads))

    @property
    def name(self) -> str:
        return "_".join(self._heads)

    @property
    def logits_dimension(self) -> int:
        return sum(head.logits_dimension for head in self._heads.values())

    @property
    def loss_reduction(self) -> str:
        first, *others = dict.fromkeys(head.loss_reduction for head in self._heads.values())
        if others:
            raise ValueError(f"The heads have different loss reductions: {[first, *others]}.")
        return first

    def predictions(self, logits: Logits, keys: Sequence[object] | None = None) -> Predicted:
        found = {
            (name, key): value
            for name, own in self._split(logits).items()
            for key, value in self._heads[name].predictions(own).items()
        }
        return dict(chosen_predictions(found, keys or ()))

    def _compare(
        self, features: Features | None, labels: Labels, logits: Logits, mode: str | None = None
    ) -> Outcome:
        labels, logits = self._by_task("labels", labels), self._split(logits)
        found = {}
        for name, head in self._heads.items():
            if is_built_in(head):
                found[name] = head._compare(features, labels[name], logits[name])
            else:
                loss = head.loss(
                    labels=labels[name], logits=logits[name], features=features, mode=mode
                )
                found[name] = Outcome(loss, (features, logits[name], labels[name]))
        pairs = zip(self._head_weights, found.values(), strict=True)
        return Outcome(tf.add_n([weight * each.loss for weight, each in pairs]), found)

    def _new_metrics(self) -> Metrics:
        found = {f"loss/{name}": keras.metrics.Mean(dtype="float32") for name in self._heads}
        for head in self._heads.values():
            found |= head.metrics()
        return found

    def _measure(self, metrics: Metrics, compared: Outcome) -> None:
        for name, head in self._heads.items():
            own = compared.details[name]
            metrics[f"loss/{name}"].update_state(own.loss)
            if is_built_in(head):
                head._measure(metrics, own)
            else:
                head.update_metrics(metrics, *own.details)

    def _export_outputs(
        self, features: Features, logits: Logits, predictions: Predicted
    ) -> dict[str, ExportOutput]:
        found: dict[str, ExportOutput] = {}
        for name, own in self._split(logits).items():
            spec = self._heads[name].create_estimator_spec(features, ModeKeys.PREDICT, own)
            found.setdefault(DEFAULT_SIGNATURE, spec.export_outputs[DEFAULT_SIGNATURE])
            for key, output in spec.export_outputs.items():
                found[name if key == DEFAULT_SIGNATURE else f"{name}/{key}"] = output
        together = {f"{name}/{key}": value for (name, key), value in predictions.items()}
        return found | {"predict": PredictOutput(together)}

    def _training_scope(self, own_scope: str) -> str:
        return f"training_{len(self._heads)}"  # In TensorFlow, each head took a name before it.

    def _split(self, logits: Logits) -> dict[str, tf.Tensor]:
        if isinstance(logits, Mapping):
            return self._by_task("logits", logits)
        widths = [head.logits_dimension for head in self._heads.values()]
        return dict(zip(self._heads, tf.split(logits, widths, axis=-1), strict=True))

    def _by_task(self, subject: str, given: Labels | Logits) -> dict[str, tf.Tensor]:
        if not isinstance(given, Mapping) or self._heads.keys() - given.keys():
            found = f"the keys {list(given)}" if isinstance(given, Mapping) else "no dict"
            raise ValueError(f"The {subject} must be a dict with {list(self._heads)}. Got {found}.")
        return {name: given[name] for name in self._heads}


def is_built_in(head: Head) -> TypeGuard[BuiltInHead]:
    """False if any part is a user's class, whose public methods have to be called."""
    parts = head._heads.values() if isinstance(head, MultiHead) else ()
    return type(head).__module__.startswith("tfext.") and all(is_built_in(each) for each in parts)


def _minimize(
    optimizer: Optimizer, loss: tf.Tensor, variables: Sequence[tf.Variable] | None
) -> tf.Operation:
    variables = list(variables or v1.trainable_variables())
    if isinstance(optimizer, v1.train.Optimizer):
        return optimizer.minimize(loss, v1.train.get_global_step(), variables)
    if not isinstance(optimizer, keras.Optimizer):
        return tf.group(optimizer.get_updates(loss, variables))
    with v2_behavior():
        optimizer.build(variables)
    backing = [each.value if isinstance(each, keras.Variable) else each for each in variables]
    return training_step(loss, backing, lambda gradients: optimizer.apply(gradients, variables))
