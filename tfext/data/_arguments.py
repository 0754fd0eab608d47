"""Checks of arguments that several functions share."""

import numbers
from collections.abc import Collection
from typing import Any


def whole_number(name: str, value: Any, *, minimum: int = 1) -> int:
    """Returns `value` as an int, or raises ValueError if it is no integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        kind = "a positive integer" if minimum == 1 else f"an integer of at least {minimum}"
        raise ValueError(f"`{name}` must be {kind}. Received: {name}={value!r}")
    return int(value)


def one_of(name: str, value: Any, choices: list[Any]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {choices}. Received: {name}={value!r}")


def pair(name: str, value: Any, meaning: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError(f"`{name}` must be a pair {meaning}. Received: {name}={value!r}")
    return value[0], value[1]


def words(name: str, value: Any) -> None:
    is_list = isinstance(value, Collection) and not isinstance(value, str)
    if not is_list or not all(isinstance(word, str) for word in value):
        raise ValueError(f"`{name}` must be a list of strings. Received: {name}={value!r}")
