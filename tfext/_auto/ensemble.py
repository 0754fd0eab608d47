"""Several small networks that train side by side, and in the end are joined into one wide one."""

import itertools
import math

import keras
import numpy as np
import tensorflow as tf

from tfext._auto.settings import FitSettings

_GATE_SPEED = 4.0  # The gates learn this much faster than the other weights.
Layers = list[tuple[tf.Tensor, tf.Tensor]]  # The members' kernels and biases, stacked.


class Ensemble:
    """Fully connected networks, the members, which share only the columns' tables.

    Each member has a gate for every input: a factor that a penalty draws towards zero. So it comes
    to ignore the inputs that tell nothing, as trees do.

    Args:
        centre: The mean of each input.
        constant: The logits to start from.

    Attributes:
        weights: All in one variable, since each variable costs an optimizer time to trace and run.
    """

    def __init__(self, centre: np.ndarray, constant: np.ndarray, settings: FitSettings) -> None:
        self._centre, self._settings = centre, settings
        random, count = np.random.default_rng(settings.seed), settings.members
        first = [np.zeros((count, len(centre), 1))]
        for inputs, units in itertools.pairwise(
            [len(centre), *settings.hidden_units, len(constant)]
        ):
            limit = math.sqrt(1.5 / (inputs + units))  # Half of Glorot's.
            first += [
                random.uniform(-limit, limit, (count, inputs, units)),
                np.zeros((count, 1, units)),
            ]
        first[-1] += constant
        self._shapes = [each.shape for each in first]
        flat = np.concatenate([each.ravel() for each in first], dtype=np.float32)
        self.weights = keras.Variable(flat, dtype="float32", autocast=False, name="ensemble")

    def in_training(self, vectors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The logits of a batch of which each member gets its own part, and the gates' penalty."""
        settings, (gates, layers) = self._settings, self._unpacked()
        parts = tf.reshape(vectors, [settings.members, -1, len(self._centre)])
        logits = _logits(parts, layers)
        penalty = settings.sparsity / settings.members * tf.reduce_sum(tf.abs(gates))
        return tf.reshape(logits, [-1, logits.shape[-1]]), penalty

    def __call__(self, vectors: tf.Tensor) -> tf.Tensor:
        """The mean of the members' logits."""
        return tf.reduce_mean(_logits(vectors[None], self._unpacked()[1]), 0)

    def _unpacked(self) -> tuple[tf.Tensor, Layers]:
        """The gates, and the layers, of which the first takes in the gates and the centring."""
        parts = tf.split(self.weights.value, list(map(math.prod, self._shapes)))
        gates, kernel, bias, *later = map(tf.reshape, parts, self._shapes)
        gates = 1 + _GATE_SPEED * gates
        kernel *= gates
        first = kernel, bias - self._centre[None, None] @ kernel
        return gates, [first, *zip(later[::2], later[1::2], strict=True)]

    def joined(self) -> list[np.ndarray]:
        """The kernel and the bias of each layer of one network that gives the same logits.

        Its hidden layers have the members' units side by side, with zeros between the members.
        """
        count, weights = self._settings.members, []
        for number, (kernels, biases) in enumerate(layers := self._unpacked()[1]):
            inputs = kernels.shape[1]
            # By member and input, and by member and unit.
            kernel = np.einsum("miu,mn->minu", kernels.numpy(), np.eye(count, dtype=np.float32))
            bias = biases.numpy()[:, 0]
            if number == 0:  # All members read the same inputs.
                kernel = kernel.sum(0, keepdims=True)
            if number == len(layers) - 1:
                kernel, bias = kernel.mean(2, keepdims=True), bias.mean(0)
            weights += [kernel.reshape(len(kernel) * inputs, -1), bias.ravel()]
        return weights


def _logits(values: tf.Tensor, layers: Layers) -> tf.Tensor:
    *hidden, (last_kernel, last_bias) = layers
    for kernel, bias in hidden:
        values = tf.nn.relu(values @ kernel + bias)
    return values @ last_kernel + last_bias
