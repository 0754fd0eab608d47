"""The heads as TensorFlow 1 had them: other arguments for training, and other areas."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._compat import v2_behavior
from tfext.estimator import _heads
from tfext.estimator._graph import EstimatorSpec
from tfext.estimator._input import Features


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
        logits: Any,
        labels: Any = None,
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


class _SingleHeadV1(_HeadV1, _heads.SingleHead):
    _area = _heads.TrapezoidArea

    @v2_behavior()
    def create_loss(
        self, features: Features, mode: str, logits: tf.Tensor, labels: Any
    ) -> LossSpec:
        """The loss of the batch, and the loss, weight and label of each row."""
        terms = self._compare(features, labels, logits)
        labels = self._for_loss_fn(terms.labels)
        return LossSpec(self._reduce(terms), terms.losses, terms.weights, labels)

    def _reduce(self, compared: Any) -> tf.Tensor:
        # Programs give these two names to a LoggingTensorHook.
        total = tf.reduce_sum(compared.losses * compared.weights, name="weighted_loss/Sum")
        tf.math.divide_no_nan(total, tf.reduce_sum(compared.weights), name="truediv")
        return super()._reduce(compared)


class BinaryHeadV1(_SingleHeadV1, _heads.BinaryClassHead):
    pass


class MultiClassHeadV1(_SingleHeadV1, _heads.MultiClassHead):
    pass


class MultiLabelHeadV1(_SingleHeadV1, _heads.MultiLabelHead):
    pass


class RegressionHeadV1(_SingleHeadV1, _heads.RegressionHead):
    pass


class PoissonHeadV1(_SingleHeadV1, _heads.PoissonRegressionHead):
    pass


class LogisticHeadV1(_SingleHeadV1, _heads.LogisticRegressionHead):
    pass


class MultiHeadV1(_HeadV1, _heads.MultiHead):
    pass
