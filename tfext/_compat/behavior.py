"""Lets tfext's code run in a program that has switched to TensorFlow 1's behaviour."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from tfext._compat.names import private


@contextlib.contextmanager
def v2_behavior() -> Iterator[None]:
    """Undoes `disable_v2_behavior()` for the block, except that a graph stays a graph."""
    v1 = tf.compat.v1
    switches = {
        "v2_tensorshape": isinstance(tf.TensorShape([1])[0], int),
        "resource_variables": v1.resource_variables_enabled(),
        "control_flow_v2": v1.control_flow_v2_enabled(),
        "tensor_equality": private(tf.Tensor, "_USE_EQUALITY"),
    }
    with contextlib.ExitStack() as stack:
        for name, is_on in switches.items():
            if not is_on:
                private(v1, f"enable_{name}")()
                stack.callback(private(v1, f"disable_{name}"))
        yield


def eager_mode() -> contextlib.AbstractContextManager[None]:
    """A block whose ops run at once, also inside a graph or after `disable_eager_execution()`."""
    return private("tensorflow.python.eager.context", "eager_mode")()
