"""Checks of the data while a graph runs, and what differs in a graph that is traced for a server.

A server's batches are so small that each op counts, and candidates may share a row of context.
"""

import collections
import contextlib
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from tfext._compat import compiling_with_xla, enclosing_graphs
from tfext._core.fields import AnyFeature, Feature

_LEAD = "[TensorFlow's words end here. The cause is:]\n"
Message: TypeAlias = Sequence[object]  # Texts and scalar tensors, which are shown end to end.
_Result = TypeVar("_Result")
_GRAPHS: weakref.WeakSet[tf.Graph] = weakref.WeakSet()


def guard(value: tf.Tensor, failed: tf.Tensor, message: Callable[[], Message]) -> tf.Tensor:
    """`value`, or an error if `failed`. The message's parts are computed only then."""

    def fail() -> tf.Tensor:
        parts = [tf.convert_to_tensor(part) for part in message()]
        text = tf.strings.join([p if p.dtype == tf.string else tf.as_string(p) for p in parts])
        with tf.control_dependencies([fail_with(text)]):
            return tf.identity(value)

    # XLA drops assertions, and cannot compile the strings of their messages.
    if compiling_with_xla():
        return value
    for_server = is_serving()
    checked = tf.cond(failed, noinline(fail) if for_server else fail, lambda: value)
    if for_server or not checked.dtype.is_floating:
        return checked
    # A reshape makes the gradient dense. A cond cannot pass on the sparse one of a later gather.
    return tf.reshape(checked, tf.shape(checked))


def guard_values(
    result: tf.Tensor, bad: tf.Tensor, given: tf.Tensor, before: str, after: str = ""
) -> tf.Tensor:
    """`result`, or an error that shows the first `bad` one of the `given` values between texts."""

    def message() -> Message:
        return [before, tf.gather_nd(given, tf.where(bad)[0]), after]

    return guard(result, tf.reduce_any(bad), message)


def same_rows(features: Mapping[str, Feature]) -> list[tf.Tensor]:
    """Refuses features of different numbers of rows. What reads them must wait for the result."""
    known = {key: each.shape[0] for key, each in features.items() if each.shape[0] is not None}
    if len(set(known.values())) > 1:
        [(usual, _)] = collections.Counter(known.values()).most_common(1)
        odd = min(key for key, count in known.items() if count != usual)
        other = min(key for key, count in known.items() if count == usual)
        raise ValueError("".join(map(str, _uneven(odd, known[odd], other, usual))))
    if len(known) == len(features) or len(features) < 2:
        return []

    # The shapes end to end, since an op for each feature would cost as much as its lookup.
    kinds = collections.defaultdict(list)
    for key, each in features.items():
        kinds["sparse" if isinstance(each, tf.SparseTensor) else each.dtype].append(key)
    names = [key for keys in kinds.values() for key in keys]
    shapes: list[tf.Tensor] = []
    for kind, keys in kinds.items():
        alike = [features[key] for key in keys]
        is_sparse = isinstance(kind, str)
        shapes += [each.dense_shape for each in alike] if is_sparse else tf.shape_n(alike, tf.int64)
    shapes = [shape if shape.shape[0] else tf.reshape(shape[0], [1]) for shape in shapes]
    rows = tf.gather(tf.concat(shapes, 0), np.cumsum([0, *(s.shape[0] for s in shapes[:-1])]))

    def message() -> Message:
        alike = tf.cast(tf.equal(tf.expand_dims(rows, 1), rows), tf.int32)
        commonest = tf.argmax(tf.reduce_sum(alike, 1))
        pair = tf.stack([tf.argmin(tf.gather(alike, commonest)), commonest])
        odd, other = tf.unstack(tf.gather(names, pair))
        count, usual = tf.unstack(tf.gather(rows, pair))
        return _uneven(odd, count, other, usual)

    return [guard(rows, tf.reduce_min(rows) < tf.reduce_max(rows), message)]


def _uneven(odd: object, count: object, other: object, usual: object) -> Message:
    first = ["Feature '", odd, "' has ", count, " rows, but '", other, "' has ", usual]
    return [*first, ". Give every feature one entry for each row of the batch."]


def fail_with(message: tf.Tensor) -> tf.Operation:
    """An op that raises `InvalidArgumentError` with this scalar text, unless it is empty.

    An assertion would put a backslash before each quote and backslash, so that advice could not be
    pasted. Parsing the text as a number fails with the text as it is, and needs no op of ours.
    """
    text = tf.where(tf.equal(message, ""), "0", tf.strings.join([_LEAD, message]))
    number = tf.strings.to_number(tf.strings.unicode_transcode(text, "UTF-8", "UTF-8"))
    # An op with state, so that no optimizer of the graph drops the parsing.
    return tf.raw_ops.Assert(condition=tf.equal(number, 0), data=[message])


class RefusedData(tf.errors.InvalidArgumentError, ValueError):
    """A fault in the data: the error that a graph raises for it, without that graph's traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(None, None, message)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.message,)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Cuts an error from `fail_with` down to its own message, and makes it a ValueError too."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if _LEAD not in error.message:
            raise
        cause = error.message.partition(_LEAD)[2].partition("\n\t [[")[0]
        raise RefusedData(cause.partition(" [Op:")[0].strip()) from None


def mark_for_serving() -> None:
    """Marks the function being traced, which has to check that its features have the same rows."""
    _GRAPHS.add(tf.compat.v1.get_default_graph())


def is_serving() -> bool:
    """Whether the present graph is, or lies within, one that was marked."""
    return any(graph in _GRAPHS for graph, _ in enclosing_graphs())


def noinline(branch: Callable[[], _Result]) -> Callable[[], _Result]:
    """A branch of a `tf.cond` as one op, since TensorFlow also visits each op that it skips."""
    if not tf.inside_function():
        return branch
    # TensorFlow inlines no implementation of a named interface. "_noinline" would also stop the
    # TFLite converter, which has to inline every call.
    interface = {"api_implements": f"tfext_{uuid.uuid4().hex}"}
    return tf.function(branch, autograph=False, experimental_attributes=interface)


class Repeat(NamedTuple):
    row: AnyFeature  # A batch of one.
    times: tf.Tensor


class Repeats:
    """Makes repeated batches, and knows them again. What is computed from one is ordinary."""

    def __init__(self) -> None:
        # By a batch's id. The batch is kept, so that no other object gets that id.
        self._made: dict[int, tuple[AnyFeature, Repeat]] = {}

    def repeat(self, row: AnyFeature, times: tf.Tensor) -> AnyFeature:
        """`repeated(row, times)`. A graph never computes it if only feature layers read it."""
        batch = repeated(row, times)
        self._made[id(batch)] = batch, Repeat(row, times)
        return batch

    def find(self, batch: AnyFeature) -> Repeat | None:
        return self._made[id(batch)][1] if id(batch) in self._made else None


def repeated(row: AnyFeature, times: tf.Tensor) -> AnyFeature:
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
