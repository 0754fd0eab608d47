"""Checks of arguments that several functions share."""

import numbers
from collections.abc import Collection
from typing import Any


def whole_number(name: str, value: Any, *, minimum: int = 1, owner: str = "") -> int:
    """`value` as an int. Sizes such as 1e6 count, since they are common in old code."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and not value % 1 and value >= minimum:
        return int(value)
    rule = f"must be a whole number of at least {minimum}"
    if owner:
        raise ValueError(f"{owner}: {name} {rule}, but got {value!r}.")
    raise ValueError(f"`{name}` {rule}. Received: {name}={value!r}")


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
