"""Names and values in messages and in graphs, and the checks of arguments that functions share."""

import difflib
import math
import numbers
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import keras

SPACES = " \t\xa0"
"""What CSV removes around a cell."""


def show(value: object) -> str:
    """A value from the data, short enough for a message."""
    text = repr(value.decode(errors="replace") if isinstance(value, bytes) else value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def fold(name: str) -> str:
    """What two spellings of a field's name have in common: no case, and no outer spaces."""
    return name.strip().casefold()


def some(items: Iterable[str], limit: int) -> str:
    """The first items, and how many more there are."""
    listed = list(items)
    more = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return (", ".join(listed[:limit]) or "none") + more


def near(name: object, names: Iterable[str]) -> str:
    """The names that `name` may be a slip for, as "'a' or 'b'", or else nothing."""
    spelling = {fold(each): each for each in names}
    matches = difflib.get_close_matches(fold(str(name)), spelling)
    return " or ".join(show(spelling[match]) for match in matches)


def suggest(name: object, names: Iterable[object], plural: str) -> str:
    """A sentence with the nearest names or, if none is near, with the `plural` that there are."""
    texts = [each for each in names if isinstance(each, str)]
    if nearest := near(name, texts):
        return f"Did you mean {nearest}?"
    return f"The {plural} are {some(map(show, texts), 12)}." if texts else f"There are no {plural}."


def escape(name: str) -> str:
    """A valid name for an op, variable or input. Distinct keys keep distinct names."""
    escaped = re.sub(r"[^A-Za-z0-9_.-]", lambda match: f"_{ord(match[0]):x}_", name)
    return escaped if escaped[:1].isalnum() else f"x{escaped}"


def whole_number(name: str, value: Any, *, minimum: int = 1, owner: str = "") -> int:
    """`value` as an int. Sizes such as 1e6 count, since they are common in old code."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and not value % 1 and value >= minimum:
        return int(value)
    rule = f"must be a whole number of at least {minimum}"
    if owner:
        raise ValueError(f"{owner}: {name} {rule}, but got {value!r}.")
    raise ValueError(f"`{name}` {rule}. Received: {name}={value!r}")


def amount(name: str, value: object, *, below: float = math.inf, above_zero: bool = False) -> float:
    """`value` as a float of at least 0."""
    if isinstance(value, numbers.Real) and 0 <= float(value) < below and (value or not above_zero):
        return float(value)
    rule = "above 0" if above_zero else "of at least 0"
    rule += f" and below {below}" if below < math.inf else ""
    raise ValueError(f"`{name}` must be a number {rule}. Received: {name}={value!r}")


def layer_widths(name: str, value: object) -> list[int]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ValueError(
            f"`{name}` is a list with each layer's width, such as [128, 64]. "
            f"Received: {name}={value!r}"
        )
    return [whole_number(name, units) for units in value]


def one_of(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {choices}. Received: {name}={value!r}")


def pair(name: str, value: object, meaning: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError(f"`{name}` must be a pair {meaning}. Received: {name}={value!r}")
    return value[0], value[1]


def words(name: str, value: object) -> None:
    """Raises unless the argument `name` is a collection of strings, and not one string."""
    is_text = isinstance(value, Collection) and all(isinstance(word, str) for word in value)
    if not is_text or isinstance(value, str):
        raise ValueError(f"`{name}` must be a list of strings. Received: {name}={value!r}")


def require_tensorflow(owner: str) -> None:
    if keras.backend.backend() != "tensorflow":
        raise RuntimeError(
            f"{owner} runs on TensorFlow's own ops, but Keras's backend is "
            f"{keras.backend.backend()}. Set KERAS_BACKEND=tensorflow before importing Keras."
        )
