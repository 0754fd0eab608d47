"""The updates of the old optimizers, by the TensorFlow kernels that they called.

Keras 3's differ from them in where epsilon goes, and in what happens to rows that a batch does not
use. A sparse gradient must name no row twice.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices


class Change(NamedTuple):
    """One step's work on one variable."""

    variable: tf.Variable
    slots: Sequence[tf.Variable]
    gradient: Gradient
    rate: tf.Tensor
    step: tf.Tensor  # The steps before this one.


Update: TypeAlias = Callable[[Change], Any]


def kernel(name: str, slots: Sequence[str], rate: str = "lr", **settings: Any) -> Update:
    """The kernel `name`, which calls its slots and its learning rate as given here."""

    def update(change: Change) -> None:
        gradient, kind = change.gradient, "ResourceApply"
        arguments = {"delta" if rate == "alpha" else "grad": gradient}
        if isinstance(gradient, tf.IndexedSlices):
            arguments = {"grad": gradient.values, "indices": gradient.indices}
            kind = "ResourceSparseApply"
        arguments |= {key: slot.handle for key, slot in zip(slots, change.slots, strict=True)}
        getattr(tf.raw_ops, kind + name)(
            var=change.variable.handle, **{rate: change.rate}, **arguments, **settings
        )

    return update


def descend(change: Change) -> None:
    gradient, handle = change.gradient, change.variable.handle
    if isinstance(gradient, tf.IndexedSlices):
        rows = gradient.values * change.rate
        tf.raw_ops.ResourceScatterSub(resource=handle, indices=gradient.indices, updates=rows)
    else:
        tf.raw_ops.ResourceApplyGradientDescent(var=handle, alpha=change.rate, delta=gradient)


def ftrl(l1: float, l2: float, shrinkage: float, power: float, beta: float) -> Update:
    def update(change: Change) -> None:
        all_l2 = l2 + beta / (2 * change.rate) if beta else l2
        settings = {"l1": l1, "l2": all_l2, "l2_shrinkage": shrinkage, "lr_power": power}
        kernel("FtrlV2", ["accum", "linear"], "lr", **settings)(change)

    return update


def adam(beta1: float, beta2: float, epsilon: float, amsgrad: bool) -> Update:
    """Every row moves in every step."""

    def update(change: Change) -> None:
        count = tf.cast(change.step + 1, tf.float32)
        kernel(
            "AdamWithAmsgrad" if amsgrad else "Adam",
            ["m", "v", "vhat"][: len(change.slots)],
            beta1=beta1,
            beta2=beta2,
            beta1_power=tf.pow(beta1, count),
            beta2_power=tf.pow(beta2, count),
            epsilon=epsilon,
        )(change._replace(gradient=_dense(change)))

    return update


def plain_rmsprop(rho: float, epsilon: float) -> Update:
    """Without momentum, Keras 2 added epsilon after the root, and decayed every row's state."""

    def update(change: Change) -> None:
        gradient, kept = _dense(change), tf.constant(rho, tf.float32)
        averages = []
        for slot, new in zip(change.slots, [tf.square(gradient), gradient], strict=False):
            averages.append(kept * slot + (1 - kept) * new)
            tf.raw_ops.AssignVariableOp(resource=slot.handle, value=averages[-1])
        spread = averages[0] - tf.square(averages[1]) if averages[1:] else averages[0]
        descend(change._replace(gradient=gradient / (tf.sqrt(spread) + epsilon)))

    return update


def _dense(change: Change) -> tf.Tensor:
    if not isinstance(gradient := change.gradient, tf.IndexedSlices):
        return gradient
    return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, change.variable.shape[0])
