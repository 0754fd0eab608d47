"""What differs in a graph that is traced for a server, whose batches are so small that each op
counts, and whose candidates may share one row of context.
"""

import uuid
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._compat import enclosing_graphs

_GRAPHS: weakref.WeakSet[tf.Graph] = weakref.WeakSet()


def mark_for_serving() -> None:
    """Marks the function being traced, which has to check that its features have the same rows."""
    _GRAPHS.add(tf.compat.v1.get_default_graph())


def is_serving() -> bool:
    """Whether the present graph is, or lies within, one that was marked."""
    return any(graph in _GRAPHS for graph, _ in enclosing_graphs())


def noinline(branch: Callable[[], Any]) -> Callable[[], Any]:
    """A branch of a `tf.cond` as one op, since TensorFlow also visits each op that it skips."""
    if not tf.inside_function():
        return branch
    # TensorFlow inlines no implementation of a named interface. "_noinline" would also stop the
    # TFLite converter, which has to inline every call.
    interface = {"api_implements": f"tfext_{uuid.uuid4().hex}"}
    return tf.function(branch, autograph=False, experimental_attributes=interface)


class Repeat(NamedTuple):
    row: Any  # A batch of one.
    times: tf.Tensor


class Repeats:
    """Makes repeated batches, and knows them again. What is computed from one is ordinary."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[Any, Repeat]] = {}  # With the batch, so that its id is its own.

    def repeat(self, row: Any, times: tf.Tensor) -> Any:
        """`repeated(row, times)`. A graph never computes it if only feature layers read it."""
        batch = repeated(row, times)
        self._made[id(batch)] = batch, Repeat(row, times)
        return batch

    def find(self, batch: Any) -> Repeat | None:
        return self._made[id(batch)][1] if id(batch) in self._made else None


def repeated(row: Any, times: tf.Tensor) -> Any:
    """A dense, sparse or ragged batch of one row, `times` over."""
    if isinstance(row, tf.SparseTensor):
        count, rows = tf.size(row.values), tf.range(tf.cast(times, tf.int64))
        places = tf.tile(row.indices[:, 1:], [times, 1])
        indices = tf.concat([tf.repeat(rows, count)[:, None], places], 1)
        shape = tf.concat([tf.shape(rows, tf.int64), row.dense_shape[1:]], 0)
        batch = tf.SparseTensor(indices, tf.tile(row.values, [times]), shape)
        batch.set_shape([None, *row.shape[1:]])
    else:
        batch = tf.gather(row, tf.zeros([times], tf.int32))
    return batch
