"""Tells the user's code from TensorFlow's when one of them touches a Config."""

import os
import sys
from types import FrameType

import tensorflow as tf
from tensorflow.python.util import tf_stack

_IN_BETWEEN = ("tfext.config.", "collections.abc", "tensorflow.python.autograph.impl.")


def find_caller() -> FrameType:
    """The frame that called the Config's method."""
    frame = sys._getframe(1)
    while frame.f_back and _module(frame).startswith(_IN_BETWEEN):
        frame = frame.f_back
    return frame


def source_line(frame: FrameType) -> str:
    """`file.py:line` as the user wrote it, even if AutoGraph has rewritten the code."""
    place = frame.f_code.co_filename, frame.f_lineno
    if _is_rewritten(frame):
        mapper = tf_stack._source_mapper_stacks[tf_stack._get_thread_key()][-1]
        place = mapper.get_effective_source_map().get(place, place)
    return f"{os.path.basename(place[0])}:{place[1]}"


def is_carrying_state(frame: FrameType) -> bool:
    """Whether AutoGraph is saving or restoring `c["key"]` around an `if` or loop on a tensor.

    It does so for every item that the body assigns, unaware of the name scopes opened in there.
    """
    if not (frame.f_back and _is_rewritten(frame)):
        return False
    return frame.f_code.co_name.startswith("set_state") or frame.f_back.f_code.co_name == "ldu"


def is_flattening(frame: FrameType) -> bool:
    """Whether `tf.nest` is walking the mapping, as it does on every attribute of a `tf.Module`."""
    return _module(frame).startswith("tensorflow.python.util.nest")


def in_graph_control_flow() -> bool:
    """Whether a branch or a loop's body is being traced."""
    return getattr(tf.compat.v1.get_default_graph(), "is_control_flow_graph", False)


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _is_rewritten(frame: FrameType) -> bool:
    return "__autograph_generated_file" in frame.f_code.co_filename
