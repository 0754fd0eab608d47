"""The head for numbers, and the scale that lets a model train in the label's own units."""

from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import LaterLayer, Store
from tfext._core import whole_number
from tfext._training.heads.base import ByTask, Loss, Targets, TaskHead, as_floats, as_rows

_KEY = "0"


class LabelScale(LaterLayer):
    """Turns logits of about -1 to 1 into values in the label's units. At first it does nothing.

    Attributes:
        moments: The label's mean and its standard deviation, which is 0 until labels have varied.
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)
        self._identity = np.array([[0] * width, [1] * width], np.float32)
        self.moments = self.add_weight(
            (2, width),
            lambda shape, dtype: self._identity,
            trainable=False,
            autocast=False,
            name="moments",
        )
        self.built = True

    def to_units(self, logits: tf.Tensor) -> tf.Tensor:
        """The values that the logits stand for."""
        centre, scale = self._centre_and_scale()
        return centre + scale * logits

    def _centre_and_scale(self) -> tuple[tf.Tensor, tf.Tensor]:
        """A constant label has no spread. Its first errors should be no larger than itself."""
        centre, spread = tf.unstack(self.moments.value)
        small = tf.where(tf.equal(centre, 0), 1.0, tf.minimum(tf.abs(centre), 1))
        return centre, tf.where(spread > 0, spread, small)

    @property
    def is_constant(self) -> bool:
        """Whether a column of the label has not varied yet, so that its logit means nothing."""
        return not self.moments.numpy()[1].all()

    @property
    def is_learned(self) -> bool:
        return not np.array_equal(self.moments.numpy(), self._identity)

    def reset(self) -> None:
        """Goes back to doing nothing, as weights from before there was a scale need."""
        self.moments.assign(self._identity)

    def learn(self, batches: Iterable[Targets], total: Callable[[np.ndarray], np.ndarray]) -> None:
        """Takes the weighted mean and standard deviation of each column of the finite labels.

        A column that has a standard deviation already keeps it.

        Args:
            batches: The labels of each, and its sample weights or None.
            total: Adds up an array over all workers.
        """
        rows = [self._as_rows(labels, weights) for labels, weights in batches]
        labels, weights = np.concatenate(rows or [self._as_rows(None, None)], 1)
        counts = np.isfinite(labels) & np.isfinite(weights) & (weights > 0)
        labels, weights = np.where(counts, labels, 0), np.where(counts, weights, 0)
        weight = total(weights.sum(0))
        weights = weights / np.where(weight > 0, weight, 1)
        centre = np.float32(total((weights * labels).sum(0)))
        spread = np.float32(np.sqrt(total((weights * (labels - centre) ** 2).sum(0))))
        if not self.is_learned:
            self.moments.assign(np.array([centre, spread]))
            return
        old = self.moments.numpy()
        # Batches of one row each are constant too, but differ from one another.
        apart = np.where(spread > 0, spread, abs(centre - old[0]))
        self.moments.assign(np.where((old[1] == 0) & (weight > 0), np.array([centre, apart]), old))

    def _as_rows(self, labels: ByTask, weights: ByTask) -> np.ndarray:
        """`[2, rows, width]`. Labels of another form are for the user's own loss, and give none."""
        labels, width = np.asarray(labels), self.moments.shape[1]
        if labels.dtype.kind not in "biuf" or not labels.size or labels[0].size != width:
            return np.zeros((2, 0, width))
        labels = np.float32(labels).reshape(-1, width)
        weights = np.ones(len(labels)) if weights is None else np.asarray(weights, float)
        return np.stack(np.broadcast_arrays(labels, weights.reshape(len(labels), -1)))

    def with_unit_gradient(self, outputs: tf.Tensor, loss: Loss) -> tf.Tensor:
        """`outputs`, whose gradient is divided by the loss of an error of one scale.

        The loss so stays in the label's units, whichever it is, while the optimizer takes the
        steps that it would take for a label of scale 1.
        """
        centre, scale = self._centre_and_scale()
        # The unit is applied as two roots, since float32 may hold a scale and not its square.
        root = scale if loss == "mean_squared_error" else _root_of_unit(loss, centre, scale)
        values = tf.stop_gradient(outputs)
        return values + (outputs - values) / root / root

    def load_own_variables(self, store: Store) -> None:
        """Files of format versions 1 and 2 hold no scale."""
        if _KEY in store.keys():  # noqa: SIM118
            self.moments.assign(store[_KEY])
        else:
            self.reset()


def _root_of_unit(loss: Loss, centre: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    """For each column, the root of how much the loss grows if the output is one scale too high."""
    function = keras.losses.get(keras.tree.flatten(loss)[0])
    function = function.call if isinstance(function, keras.Loss) else function
    width = centre.shape[0]
    labels, errors = tf.tile(centre[None], [width, 1]), tf.linalg.diag(scale)
    growth = function(labels, labels + errors) - function(labels, labels)
    unit = width * tf.reduce_mean(tf.reshape(growth, [width if growth.shape.rank else 1, -1]), 1)
    is_learned = tf.not_equal(centre, 0) | tf.not_equal(scale, 1)
    return tf.sqrt(tf.where(is_learned & tf.math.is_finite(unit) & (unit > 0), unit, 1.0))


class NumericHead(TaskHead):
    """One logit for each number of the label.

    Args:
        label_dimension: How many numbers a row's label has.
        label_scale: Takes the logits to the label's units. Without one they are the predictions.
        **options: Those of `TaskHead`.
    """

    kind, keras_loss = "regression", "mean_squared_error"

    def __init__(
        self, label_dimension: int = 1, *, label_scale: LabelScale | None = None, **options: Any
    ) -> None:
        super().__init__(whole_number("label_dimension", label_dimension), **options)
        self.label_scale = label_scale

    def predictions(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"predictions": self.output(logits)}

    def output(self, logits: tf.Tensor) -> tf.Tensor:
        return logits if self.label_scale is None else self.label_scale.to_units(logits)

    def metrics(self) -> dict[str, keras.Metric]:
        return {"mae": keras.metrics.MeanAbsoluteError("mae")}

    def for_loss(
        self, labels: tf.Tensor, outputs: tf.Tensor, weights: tf.Tensor | None, loss: Loss
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        if self.label_scale is not None and self._is_as_wide(labels):
            outputs = self.label_scale.with_unit_gradient(outputs, loss)
        return super().for_loss(labels, outputs, weights, loss)

    def _is_as_wide(self, labels: object) -> bool:
        """Whether the labels pair with the outputs. A loss of the user's may take any."""
        widths = None, self.logits_dimension
        return isinstance(labels, tf.Tensor) and labels.shape[1:].num_elements() in widths

    def _labels(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        rows = as_rows("The labels", labels, logits, self.logits_dimension)
        return as_floats("The labels", rows)

    def losses(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return tf.math.squared_difference(self.output(logits), labels)
