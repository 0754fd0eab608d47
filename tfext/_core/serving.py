"""Tells that a graph is traced for a server, whose batches are so small that each op counts."""

import contextlib
import contextvars
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

_is_on = contextvars.ContextVar("serving", default=False)
is_serving = _is_on.get


@contextlib.contextmanager
def serving() -> Iterator[None]:
    """Who enters it has to see to it that all features have the same rows."""
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)


def seldom(branch: Callable[[], Any]) -> Callable[[], Any]:
    """A branch of a `tf.cond` as one op, since TensorFlow also visits each op that it skips."""
    if not is_serving():
        return branch
    # TensorFlow inlines no implementation of a named interface. "_noinline" would also stop the
    # TFLite converter, which has to inline every call.
    interface = {"api_implements": f"tfext_{uuid.uuid4().hex}"}
    return tf.function(branch, autograph=False, experimental_attributes=interface)
