"""The shapes of a request's tensors, which a model server passes on unchecked."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfext._core import escape, guard

Shape = tuple[int | None, ...]


def shapes_of(tensors: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
    """In one op for each dtype, since an op for each feature costs as much as its lookup."""
    found: dict[str, tf.Tensor] = {}
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors.values()):
        alike = {key: tensor for key, tensor in tensors.items() if tensor.dtype == dtype}
        found |= zip(alike, tf.shape_n(list(alike.values())), strict=True)
    return [found[key] for key in tensors]


def fitted(tensors: Mapping[str, tf.Tensor], shapes: Mapping[str, Shape]) -> dict[str, tf.Tensor]:
    """Each tensor in its shape, from which it may differ by sizes of 1 at the end."""
    keys, sent = list(tensors), shapes_of(tensors)
    # For all inputs end to end: the input that each size belongs to, its axis, and its value.
    places = [(at, *each) for at, key in enumerate(keys) for each in enumerate(shapes[key])]
    owners, axes, wanted = np.array([(at, axis, n or -1) for at, axis, n in places], np.int32).T
    ranks, flat = tf.concat(tf.shape_n(sent), 0), tf.concat([[1], *sent], 0)
    starts = tf.gather(tf.cumsum(ranks, exclusive=True), owners)
    sizes = tf.gather(flat, tf.where(axes < tf.gather(ranks, owners), starts + axes + 1, 0))
    wrong = tf.not_equal(sizes, wanted) & (wanted > 0)

    def message() -> list[str | tf.Tensor]:
        at = tf.gather(owners, place := tf.where(wrong)[0, 0])
        shape = tf.as_string(flat[starts[place] + 1 :][: ranks[at]])
        shown = ["' has shape [", tf.strings.reduce_join(shape, separator=", "), "], but "]
        return [
            "Input '",
            tf.gather(keys, at),
            *shown,
            tf.gather([_advice(shapes[k]) for k in keys], at),
        ]

    checked = tf.split(guard(sizes, tf.reduce_any(wrong), message), np.bincount(owners).tolist())
    fit = {}
    for key, shape in zip(keys, checked, strict=True):
        fit[key] = tf.reshape(tensors[key], shape, name=f"{escape(key)}_has_too_many_axes")
        fit[key].set_shape([None, *shapes[key][1:]])
    return fit


def _advice(shape: Shape) -> str:
    sizes = ", ".join(str(size or "any") for size in shape)
    return f"needs [{sizes}]." + " It is context: send it once, as one row." * (shape[0] == 1)


def within(key: str, tensor: tf.Tensor, axis: int, lengths: tf.Tensor) -> tf.Tensor:
    """Which of a feature's entries lie within their row's length along that axis."""
    shape = tf.shape(tensor)
    wrong = (lengths < 0) | (lengths > shape[axis])

    def message() -> list[str | tf.Tensor]:
        found = [f"Feature {key!r} is given a length of ", lengths[wrong][0], ", but holds "]
        return [*found, shape[axis], " entries. Count those of each row that are not padding."]

    real = tf.sequence_mask(guard(lengths, tf.reduce_any(wrong), message), shape[axis])
    spread = [shape[at] if at in (0, axis) else 1 for at in range(tensor.shape.rank)]
    return tf.broadcast_to(tf.reshape(real, spread), shape)
