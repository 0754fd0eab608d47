"""Tells the user's code from TensorFlow's when one of them touches a Config.

Only Python's stack shows that. So each rule is tried once on a mapping whose callers are known,
and raises if this TensorFlow does not answer as expected.
"""

import collections
import functools
import os
import sys
from collections.abc import Callable
from types import FrameType, FunctionType

import tensorflow as tf

from tfext._compat.names import private

_TF = "tensorflow.python."
_STATE_CARRIERS = (
    "autograph.operators.control_flow",
    "autograph.operators.variables",
    "data.ops.dataset_autograph",
)


def find_caller() -> FrameType:
    """The frame that called the Config's method."""
    frame = sys._getframe(2)
    in_between = ("tfext.config.", "collections.abc", *_modules("autograph.impl.api"))
    while frame.f_back and _module(frame).startswith(in_between):
        frame = frame.f_back
    return frame


def source_line(frame: FrameType) -> str:
    """`file.py:line` as the user wrote it, even if AutoGraph has rewritten the code."""
    stacks = _TF + "util.tf_stack"
    mapper = private(stacks, "_source_mapper_stacks")[private(stacks, "_get_thread_key")()][-1]
    place = frame.f_code.co_filename, frame.f_lineno
    place = private(mapper, "get_effective_source_map")().get(place, place)
    return f"{os.path.basename(place[0])}:{place[1]}"


def is_carrying_state(frame: FrameType) -> bool:
    """Whether AutoGraph is saving or restoring `c["key"]` around an `if` or loop on a tensor.

    It does so for every item that the body assigns, unaware of the name scopes opened in there.
    Its operators are handed functions that it wrote. Those with the user's code in them reach each
    variable through AutoGraph's module; those that carry state do not.
    """
    if not tf.executing_eagerly():  # Eagerly there is no state to carry.
        _check_rules()
    return _is_carrying_state(frame)


def _is_carrying_state(frame: FrameType) -> bool:
    caller, code = frame.f_back, frame.f_code
    if not caller or _module(caller) not in _modules(*_STATE_CARRIERS):
        return False
    handed = (each.__code__ for each in caller.f_locals.values() if type(each) is FunctionType)
    transpiler = private(_TF + "autograph.impl.api", "_TRANSPILER")
    own_names = private(transpiler, "get_extra_locals")().keys()
    return code in handed and own_names.isdisjoint(code.co_freevars)


def is_flattening(frame: FrameType) -> bool:
    """Whether `tf.nest` is walking the mapping, as it does on every attribute of a `tf.Module`."""
    return _module(frame) in _modules("util.nest", "util.nest_util")


class _Probe(collections.UserDict[str, int]):
    """Notes what a rule says of each read of its items."""

    def __init__(self, rule: Callable[[FrameType], bool]) -> None:
        super().__init__(item=0)
        self._rule, self._answers = rule, set[tuple[str, bool]]()

    def __getitem__(self, key: str) -> int:
        self._answers.add((key, self._rule(find_caller())))
        return 0

    def expect(self, **answers: bool) -> None:
        if self._answers != set(answers.items()):
            raise RuntimeError(
                f"tfext cannot tell TensorFlow {tf.__version__}'s reads of a Config from yours. "
                "Upgrade tfext, or install a release that its README lists."
            )


@functools.cache
def _check_rules() -> None:
    def assign(mapping: _Probe, condition: tf.Tensor) -> None:
        if condition:
            mapping["item"] = mapping["users"]

    probe = _Probe(is_flattening)
    tf.nest.flatten(probe)
    probe.expect(item=True)
    try:
        converted = tf.autograph.to_graph(assign, recursive=False)
    except Exception:  # It has no source or no temporary folder. TensorFlow then goes on too.
        return
    probe = _Probe(_is_carrying_state)
    with tf.Graph().as_default():
        converted(probe, tf.constant(True))
    probe.expect(item=True, users=False)


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


@functools.cache
def _modules(*names: str) -> tuple[str, ...]:
    return tuple(private(_TF + name, "__name__") for name in names)
