"""Values as text: Python literals, which are parsed and never evaluated."""

import ast
import json
import math
import re
import reprlib
import types
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

_WORDS: dict[str, float | None] = {
    "true": True,
    "false": False,
    "none": None,
    "null": None,
    "inf": math.inf,
    "nan": math.nan,
}
_SCALARS = (type(None), bool, int, float, str, bytes)
_ARRAYS = (tf.Tensor, tf.Variable, tf.RaggedTensor, tf.SparseTensor, keras.Variable, np.ndarray)
_TAG = "__literal__"

_short = reprlib.Repr()
_short.maxother = 60


class Description(NamedTuple):
    """A value's text, which can be kept without keeping the value alive."""

    text: str
    is_literal: bool


class _WordsToConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS.get(node.id.lower(), node.id))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return node  # The name in `set()`, the empty set's literal, is not a word.


def parse(text: str) -> object:
    """The literal that the text spells. Other text is a string, as the shell has eaten its quotes.

    Raises ValueError for text that opens like a literal and is not one, or that goes on to a second
    assignment.
    """
    try:
        value = ast.literal_eval(_WordsToConstants().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        if text.startswith(("[", "(", "{", "'", '"')):
            raise ValueError(
                f"{_short.repr(text)} is not a Python literal. Close its brackets and quotes, write"
                " out any arithmetic, or put it in quotes if it is a string."
            ) from None
        if re.search(r"[\s,;][\w/*-]+\s*=", text):
            raise ValueError(
                f"{_short.repr(text)} seems to hold a second override. Give each as its own"
                " argument, or put the value in quotes if it is one string."
            ) from None
        return text
    return value if _is_literal(value) else text


def describe(value: object) -> Description:
    """The whole text of a literal, or a short label for any other object."""
    if isinstance(value, np.generic):
        value = value.item()
    try:
        if _is_literal(value):
            return Description(repr(value), True)
    except RecursionError:  # A container that holds itself.
        pass
    if isinstance(value, _ARRAYS):  # Their repr would fetch the data from its device.
        dtype = value.dtype if isinstance(value, keras.Variable) else value.dtype.name
        return Description(f"<{type(value).__name__} {value.shape} {dtype}>", False)
    if isinstance(value, type | types.FunctionType):
        return Description(f"<{value.__name__}>", False)
    return Description(_short.repr(value), False)


def to_json(text: str) -> object:
    """A literal as JSON data. One that JSON would alter, such as a tuple, is tagged text."""
    value = parse(text)
    try:
        is_exact = repr(from_json(json.loads(json.dumps(value, allow_nan=False)))) == text
    except (TypeError, ValueError):
        is_exact = False
    return value if is_exact else {_TAG: text}


def from_json(value: object) -> object:
    """Undoes `to_json`."""
    if isinstance(value, dict) and value.keys() == {_TAG}:
        return parse(value[_TAG])
    return value


def _is_literal(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_literal, value.items()))
    if type(value) in (list, tuple, set):
        return all(map(_is_literal, value))
    return type(value) in _SCALARS
