"""Finds where the columns' outputs arrive in a model's other layers, by running it on markers.

Each output that both models have gets the same random marker in both, a number for each row of a
batch. Whatever the model then does, equal values at two layers' inputs mean the same thing.
"""

import collections
import contextlib
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import fields
from tfext._compat import overriding
from tfext.layers import FeatureLayer

_ROWS = 32
# Their sums and products are exact in half precision.
_MARKS = np.array([-1.5, -1, -0.5, 0.5, 1, 1.5], np.float32)
Arrivals = dict[int, list[np.ndarray]]  # By layer, for each call: `[_ROWS, slices, width]`.


def markers(seed: Sequence[int], width: int) -> np.ndarray:
    return np.random.default_rng(list(seed)).choice(_MARKS, (width, _ROWS)).T


def acts_by_position(layer: keras.Layer, width: int) -> bool:
    """Whether it has just a weight or two for each input, as normalizations do."""
    return all(weight.shape in [(), (width,)] for weight in layer.weights)


def probe(
    model: keras.Layer, outputs: Mapping[FeatureLayer, np.ndarray], watched: Sequence[keras.Layer]
) -> Arrivals:
    """Runs the model with these outputs of its feature layers, and notes the inputs of others."""
    arrivals: Arrivals = collections.defaultdict(list)

    def watch(number: int, layer: keras.Layer) -> Callable[..., Any]:
        call = layer.call

        def marked(*args: Any, **kwargs: Any) -> Any:
            given, result = [*args, *kwargs.values()][0], call(*args, **kwargs)
            if not isinstance(given, tf.Tensor) or not given.dtype.is_floating or given.ndim < 2:
                given = tf.zeros([_ROWS, 1])
            width = given.shape[-1]
            arrivals[number].append(np.reshape(np.float32(given), (_ROWS, -1, width)))
            if (
                acts_by_position(layer, width)
                and tf.is_tensor(result)
                and result.shape == given.shape
            ):
                return given
            flat = [_like(x, [number, at]) for at, x in enumerate(keras.tree.flatten(result))]
            return keras.tree.pack_sequence_as(result, flat)

        return marked

    with contextlib.ExitStack() as stack:
        for layer, values in outputs.items():
            stack.enter_context(layer.calls.giving(values))
        for number, layer in enumerate(watched):
            stack.enter_context(overriding(layer, "call", watch(number, layer)))
        model(_inputs(model, list(outputs)), training=False)
    return arrivals


def sources_of(new: Sequence[np.ndarray], old: Sequence[np.ndarray]) -> np.ndarray | None:
    """The old position of each new one, -1 if it has none, or None if that cannot be told.

    Each side is what arrived with the outputs that only it has set to zero, and then marked.
    """

    def positions(blank: np.ndarray, marked: np.ndarray) -> Iterator[tuple[int, bytes]]:
        is_own = (blank == blank[0]).all(0) & (blank != marked).any(0)
        return ((at, (blank[:, part, at] + 0).tobytes()) for part, at in np.argwhere(~is_own))

    waiting: dict[bytes, collections.deque[int]] = collections.defaultdict(collections.deque)
    for at, values in positions(*old):
        waiting[values].append(at)
    sources = np.full(new[0].shape[-1], -1)
    for at, values in positions(*new):
        if not waiting[values] or sources[at] not in (-1, waiting[values][0]):
            return None
        sources[at] = waiting[values].popleft()
    return sources


def _like(value: Any, seed: Sequence[int]) -> Any:
    if not isinstance(value, tf.Tensor) or not value.dtype.is_floating or value.ndim < 2:
        return value
    marks = markers([1, *seed], value.shape[-1]).reshape(_ROWS, *[1] * (value.ndim - 2), -1)
    return tf.cast(tf.broadcast_to(marks, value.shape), value.dtype)


def _inputs(model: keras.Layer, layers: Sequence[FeatureLayer]) -> Any:
    """A batch that the model accepts. Only what does not go through a feature layer matters."""

    def made(name: str, dtype: Any, row: Sequence[int | None]) -> tf.Tensor:
        shape, dtype = [_ROWS, *(size or 1 for size in row)], tf.as_dtype(dtype)
        if not dtype.is_floating:
            return tf.zeros(shape, dtype)
        marks = markers([2, zlib.crc32(name.encode())], int(np.prod(shape[1:])))
        return tf.cast(marks.reshape(shape), dtype)

    if isinstance(model, keras.Function):
        return keras.tree.map_structure(lambda x: made(x.name, x.dtype, x.shape[1:]), model.input)
    shapes = (model.get_build_config() or {}).get("input_shape")
    others = shapes.items() if isinstance(shapes, dict) else ()
    read = fields([column for layer in layers for column in layer.feature_columns])
    batch = {key: made(key, "float32", (shape or [0])[1:]) for key, shape in others}
    return batch | {key: made(key, field.dtype, field.shape or [1]) for key, field in read.items()}
