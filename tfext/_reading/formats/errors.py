"""Errors in the data, and the names that they are reported under."""

import contextlib
import lzma
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import tensorflow as tf

from tfext._core import fold, near, show, some

Problems = dict[int, str]
"""What is wrong with each bad row or value, by its position."""


class DataError(ValueError):
    """Something wrong with the data. `error_context` adds the file to the message."""


class NoSuchField(DataError):
    """A file lacks a field that is to be read."""


@contextlib.contextmanager
def error_context(name: str) -> Iterator[None]:
    """Turns whatever goes wrong in reading a file into a ValueError that starts with its name."""
    try:
        yield
    except DataError as error:
        separator = ", " if str(error).startswith(("row ", "line ")) else ": "
        raise ValueError(f"{name}{separator}{error}") from None
    except (
        OSError,
        EOFError,
        lzma.LZMAError,
        pa.ArrowException,
        tf.errors.OpError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(
            f"{name}: cannot be read ({reason(error)}). It may be cut off, damaged or in another "
            "format than its name or `format` says."
        ) from None


def reason(error: Exception) -> str:
    """The gist of a library's error."""
    text = str(error)
    if isinstance(error, tf.errors.OpError):  # In a function, the cause follows a traceback.
        text = error.message.partition("\n\t [[")[0].rpartition("\n\n")[2]
    return text.rpartition("}} ")[2].strip().partition("\n")[0].partition(" [Op:")[0][:200]


def find_fields(keys: Collection[str], names: Sequence[str], advice: str = "") -> list[int]:
    """Returns where each key is in `names`. Case and outer spaces count only to break a tie."""
    places = {name: position for position, name in enumerate(names)}
    if len(places) == len(names) and places.keys() >= set(keys):
        return [places[key] for key in keys]
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        exact.setdefault(name, []).append(position)
        loose.setdefault(fold(name), []).append(position)
    found = {key: exact.get(key) or loose.get(fold(key), []) for key in keys}
    if missing := [key for key in keys if not found[key]]:
        raise NoSuchField(f"{no_such_fields(missing, names)} {advice}".strip())
    for key, positions in found.items():
        if len(positions) > 1:
            raise DataError(f"{len(positions)} fields are named {key!r}. Rename all but one.")
    return [found[key][0] for key in keys]


def no_such_fields(missing: Sequence[str], names: Sequence[str]) -> str:
    def describe(key: str) -> str:
        return f"{key!r} (did you mean {close}?)" if (close := near(key, names)) else repr(key)

    return f"has no field {some(map(describe, missing), 5)}. It has {some(map(show, names), 12)}."
