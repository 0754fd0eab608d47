"""Lets a layer tell an optimizer that a gradient repeats no row, so that it need not look."""

import tensorflow as tf


def declare(ids: tf.Tensor, parts: set[int]) -> None:
    """Notes that `ids` are distinct, and lie in the parts of a table that start at these rows."""
    ids.tfext_distinct_within = frozenset(parts)


def is_declared(indices: tf.Tensor) -> bool:
    """Whether a gradient's `indices` are declared ids, or several that share no part."""
    return _parts(indices) is not None


def _parts(ids: tf.Tensor) -> frozenset[int] | None:
    if hasattr(ids, "tfext_distinct_within"):
        return ids.tfext_distinct_within
    if not tf.is_symbolic_tensor(ids):
        return None
    # The gradient of a gather reshapes its ids, and that of several gathers joins them.
    if ids.op.type == "Reshape":
        return _parts(ids.op.inputs[0])
    if ids.op.type != "ConcatV2":
        return None
    seen: frozenset[int] = frozenset()
    for parts in map(_parts, ids.op.inputs[:-1]):
        if parts is None or seen & parts:
            return None
        seen |= parts
    return seen
