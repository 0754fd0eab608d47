"""What training minimizes: one loss for each task, in units that make them comparable."""

import numpy as np
import tensorflow as tf

from tfext._training import ClassHead, ModelHead, NumericHead, TaskHead

_WILD = 0.001


class Objective:
    """The losses of a model's tasks, whose logits lie side by side in the order of their names.

    A task with classes has its head's loss. An amount's error counts in standard deviations, and
    beyond `delta` of those it is no longer squared, so that a few wild labels cannot rule it.

    Args:
        head: The model's, which has learned its labels' scales.
        targets: Those of a sample of the training rows.
        weights: Likewise.

    Attributes:
        constant: The logits of a model that knows nothing of the features.
    """

    def __init__(
        self, head: ModelHead, targets: np.ndarray, weights: np.ndarray, delta: float
    ) -> None:
        self.heads = [each for _, each in sorted(head.tasks.items())]
        self._delta, self._mean_weight = delta, weights.mean()
        weights = weights / self._mean_weight
        pairs = zip(self.heads, targets.T, strict=True)
        logits = [_constant(head, values, weights) for head, values in pairs]
        self.constant = np.concatenate(logits).astype(np.float32)

    def split(self, logits: tf.Tensor) -> list[tf.Tensor]:
        """Each head's logits."""
        return tf.split(logits, [head.logits_dimension for head in self.heads], 1)

    def __call__(self, logits: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """The sum over the tasks of their mean loss. A row without a label adds nothing."""
        is_absent = tf.math.is_nan(targets)
        own = zip(
            self.split(logits), tf.unstack(tf.where(is_absent, 0.0, targets), axis=1), strict=True
        )
        losses = [self._losses(head, *each) for head, each in zip(self.heads, own, strict=True)]
        by_row = tf.reduce_sum(tf.where(is_absent, 0.0, tf.stack(losses, 1)), 1)
        return tf.reduce_mean(by_row * weights) / self._mean_weight

    def _losses(self, head: TaskHead, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        if isinstance(head, ClassHead):
            return tf.reshape(head.losses(tf.expand_dims(targets, 1), logits), [-1])
        errors = tf.reshape(logits, [-1]) - _standardized(head, targets)
        slopes = tf.stop_gradient(tf.clip_by_value(errors, -self._delta, self._delta))
        return slopes * (errors - slopes / 2)

    def correction(
        self, logits: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor
    ) -> tuple[np.ndarray, np.ndarray]:
        """A factor and a shift for each logit, which give a skewed amount its mean back.

        Large errors that count less would leave it too low. So a line is fitted to the part of
        each error that the loss cut off, save for that of the wildest few.
        """
        lines = []
        for head, own, values in zip(
            self.heads, self.split(logits), targets.numpy().T, strict=True
        ):
            line, known = np.zeros(2), ~np.isnan(values)
            if head.kind == "regression" and known.any():
                found, roots = own.numpy()[known, 0], np.sqrt(weights.numpy()[known])
                errors = _standardized(head, values[known]) - found
                most = max(float(np.quantile(np.abs(errors), 1 - _WILD)), self._delta)
                cut = errors.clip(-most, most) - errors.clip(-self._delta, self._delta)
                line = np.linalg.lstsq(np.stack([found * roots, roots], 1), cut * roots, 1e-3)[0]
            lines += [line] * head.logits_dimension
        slopes, shifts = np.array(lines, np.float32).T
        return 1 + slopes, shifts


def _standardized(head: TaskHead, amounts: tf.Tensor) -> tf.Tensor:
    """The logits that stand for these amounts."""
    assert isinstance(head, NumericHead) and head.label_scale
    with tf.init_scope():
        centre, scale = head.label_scale.moments.numpy()[:, 0]
    return (amounts - centre) / (scale or 1)


def _constant(head: TaskHead, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The logits that know only the labels' shares, or for a regression 0.

    Each class counts half a row more, so that one that the sample lacks is not impossible.
    """
    if not isinstance(head, ClassHead):
        return np.zeros(1)
    targets, weights = targets[present := ~np.isnan(targets)], weights[present]
    if head.kind == "binary":
        return np.log([(weights @ targets + 0.5) / (weights @ (1 - targets) + 0.5)])
    counts = np.bincount(targets.astype(int), weights, head.n_classes) + 0.5
    return np.log(counts / counts.mean())
