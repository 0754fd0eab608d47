"""The cross network of DCN-v2."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfext._core import whole_number


@keras.saving.register_keras_serializable("tfext")
class CrossNetwork(keras.Layer):
    """Multiplies its inputs with each other, as in DCN-v2 (Wang and others, 2021).

    Each layer turns `x` into `x + inputs * (x @ kernel + bias)`, and so adds one degree to the
    products. The output has the shape of the input.

    >>> tfext.layers.CrossNetwork(3, rank=2)(tf.ones([4, 10])).shape
    TensorShape([4, 10])

    Args:
        num_layers: How many such layers it has.
        rank: Makes each kernel the product of two matrices of this rank, for wide inputs.
        **kwargs: Those of every Keras layer, such as `name`.
    """

    def __init__(self, num_layers: int = 2, *, rank: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_layers = whole_number("num_layers", num_layers)
        self.rank = None if rank is None else whole_number("rank", rank)

    @property
    def input_axes(self) -> list[tuple[int, ...]]:
        """For each weight, the axes that have an entry for each input. A warm start moves those."""
        return [(1, 2), (1,)] if self.rank is None else [(1,), (2,), (1,)]

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        count, width = self.num_layers, input_shape[-1]

        def matrices(name: str, rows: int | None, columns: int | None) -> keras.Variable:
            glorot = keras.initializers.VarianceScaling(count, "fan_avg", "uniform")  # For each.
            return self.add_weight((count, rows, columns), glorot, name=name)

        self.kernels = matrices("kernels", width, self.rank or width)
        self.expansions = matrices("expansions", self.rank, width) if self.rank else None
        self.biases = self.add_weight((count, width), "zeros", name="biases")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """`inputs`, plus the weighted products of its entries."""
        factors = [self.kernels] if self.expansions is None else [self.kernels, self.expansions]
        crossed = inputs
        for bias, *matrices in zip(*map(ops.unstack, [self.biases, *factors]), strict=True):
            mixed = crossed
            for matrix in matrices:
                mixed = ops.matmul(mixed, matrix)
            crossed = crossed + inputs * (mixed + bias)
        return crossed

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_layers": self.num_layers, "rank": self.rank}
