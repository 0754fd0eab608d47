"""Several small networks that train side by side, and in the end are joined into one wide one."""

import itertools
import math

import keras
import numpy as np
import tensorflow as tf

from tfext._auto.settings import Settings

_GATE_SPEED = 4.0  # The gates learn this much faster than the other weights.


class Ensemble:
    """Fully connected networks, the members, which share only the columns' tables.

    Each member has a gate for every input: a factor that `penalty` draws towards zero. So it comes
    to ignore the inputs that tell nothing, as trees do.

    Args:
        centre: The mean of each input.
        constant: The logits to start from.
    """

    def __init__(self, centre: np.ndarray, constant: np.ndarray, settings: Settings) -> None:
        self._centre, self._settings = centre, settings
        self._seeds = keras.random.SeedGenerator(settings.seed)
        random, count = np.random.default_rng(settings.seed), settings.members
        widths = [len(centre), *settings.hidden_units, len(constant)]
        self._gates = _variable(np.zeros((count, len(centre), 1)), "gates")
        self._layers = []
        for number, (inputs, units) in enumerate(itertools.pairwise(widths)):
            limit = math.sqrt(1.5 / (inputs + units))  # Half of Glorot's.
            kernel = random.uniform(-limit, limit, (count, inputs, units))
            bias = np.zeros((count, 1, units)) + (constant if number == len(widths) - 2 else 0)
            self._layers.append(
                (_variable(kernel, f"kernel_{number}"), _variable(bias, f"bias_{number}"))
            )

    @property
    def variables(self) -> list[keras.Variable]:
        return [self._gates, *itertools.chain(*self._layers)]

    def _factors(self) -> tf.Tensor:
        return 1 + _GATE_SPEED * self._gates.value

    def penalty(self) -> tf.Tensor:
        """What training adds to the loss."""
        weight = self._settings.sparsity / self._settings.members
        return weight * tf.reduce_sum(tf.abs(self._factors()))

    def in_training(self, vectors: tf.Tensor) -> tf.Tensor:
        """The logits of a batch of which each member gets a part of its own."""
        parts = tf.reshape(vectors, [self._settings.members, -1, len(self._centre)])
        logits = self._logits(parts, self._settings.dropout)
        return tf.reshape(logits, [-1, logits.shape[-1]])

    def __call__(self, vectors: tf.Tensor) -> tf.Tensor:
        """The mean of the members' logits."""
        return tf.reduce_mean(self._logits(vectors[None], dropout=0), 0)

    def _logits(self, values: tf.Tensor, dropout: float) -> tf.Tensor:
        (kernel, bias), *later = self._plain_layers()
        values = values @ kernel + bias
        for kernel, bias in later:
            values = tf.nn.relu(values)
            if dropout:
                values = keras.random.dropout(values, dropout, seed=self._seeds)
            values = values @ kernel + bias
        return values

    def _plain_layers(self) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """Each layer's kernels and biases. The first ones take in the gates and the centring."""
        (kernel, bias), *later = [(kernel.value, bias.value) for kernel, bias in self._layers]
        kernel = kernel * self._factors()
        return [(kernel, bias - self._centre[None, None] @ kernel), *later]

    def joined(self) -> list[np.ndarray]:
        """The kernel and the bias of each layer of one network that gives the same logits.

        Its hidden layers have the members' units side by side, with zeros between the members.
        """
        count, weights = self._settings.members, []
        for number, (kernels, biases) in enumerate(layers := self._plain_layers()):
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


def _variable(values: np.ndarray, name: str) -> keras.Variable:
    return keras.Variable(values.astype(np.float32), dtype="float32", autocast=False, name=name)
