"""What every format provides, and the errors that they share."""

import abc
import contextlib
import lzma
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import tensorflow as tf

from tfext._core.spelling import fold, near, show, some

Keys = Mapping[str, tf.DType]
"""The fields to read, each with the dtype that it is meant to become."""

Reject = Callable[[str], None]
"""Is told what is wrong with a row. It raises, unless bad rows are being skipped."""

UNIT = b"tfext.unit"
"""In a field's metadata: what its numbers count, which must be the same in every file."""


class Bounds(NamedTuple):
    """What a file tells of a field's values in some rows. All are null if `least` is."""

    least: pa.Scalar
    greatest: pa.Scalar
    has_nulls: bool


class Pruning(NamedTuple):
    """Says which runs of rows may match, given a schema and the bounds of some `keys` in each."""

    keys: Sequence[str]
    may_match: Callable[[pa.Schema, list[dict[str, Bounds]]], list[bool]]


class DataError(ValueError):
    """Something wrong with the data. `error_context` adds the file to the message."""


class Format(abc.ABC):
    """A way to decode files into Arrow record batches, with the types that the files hold.

    Once a subclass is defined, it reads the files whose names have one of its `_suffixes`.
    """

    _suffixes: ClassVar[Sequence[str]] = ()
    _is_text: ClassVar[bool] = False  # Its cells have no types, and an empty one is null.

    @abc.abstractmethod
    def _schema(self, path: Any, keys: Sequence[str]) -> pa.Schema | None:
        """Returns the type of each key, from the start of the file. None if that is empty."""

    def _names(self, path: Any) -> list[str]:
        """Returns the key of each field that the start of the file shows; none if it is empty."""
        raise DataError(f"{type(self).__name__} cannot list its fields.")

    @abc.abstractmethod
    def _batches(self, path: Any, keys: Keys, reject: Reject) -> Iterator[pa.RecordBatch]:
        """Yields all rows in order, a bounded number at a time, with columns named as `keys`."""

    def _count(self, path: Any) -> int | None:
        """Returns the number of rows, if that is known without reading them."""
        return None

    def _estimate(self, path: Any) -> float | None:
        """Returns about the number of rows, from a small part of the file."""
        return self._count(path)

    def _footprint(self, path: Any, keys: Sequence[str]) -> tuple[int, dict[str, Bounds]]:
        """Returns about the memory that reading takes, and bounds of the first rows' values."""
        return 0, {}

    def _pruned(
        self, path: Any, keys: Keys, reject: Reject, pruning: Pruning
    ) -> Iterator[pa.RecordBatch | int]:
        """Like `_batches`, but may give the number of rows that cannot match in their place."""
        return self._batches(path, keys, reject)

    def _doubts(self, key: str, cells: pa.Array, words: Sequence[str]) -> Iterator[str]:
        """Says why a text field may be misread, given its first cells and any vocabulary."""
        return iter(())

    def _words_for_missing(self) -> Sequence[str]:
        return ()

    def _as_numbers(self, text: pa.Array) -> pa.Array:
        """Respells text that is meant as numbers, as Python would write them."""
        return text

    def _nesting_advice(self, key: str) -> str:
        """Names the option that declares a field's steps to hold several values."""
        return ""

    def _advice(self, text: str) -> str:
        """Names the option that would make `text` readable as a number."""
        return ""


@contextlib.contextmanager
def error_context(name: str) -> Iterator[None]:
    """Turns whatever goes wrong in reading a file into a ValueError that starts with its name."""
    try:
        yield
    except DataError as fault:
        separator = ", " if str(fault).startswith(("row ", "line ")) else ": "
        raise ValueError(f"{name}{separator}{fault}") from None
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
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        exact.setdefault(name, []).append(position)
        loose.setdefault(fold(name), []).append(position)
    found = {key: exact.get(key) or loose.get(fold(key), []) for key in keys}
    if missing := [key for key in keys if not found[key]]:
        raise DataError(f"{no_such_fields(missing, names)} {advice}".strip())
    for key, positions in found.items():
        if len(positions) > 1:
            raise DataError(f"{len(positions)} fields are named {key!r}. Rename all but one.")
    return [found[key][0] for key in keys]


def no_such_fields(missing: Sequence[str], names: Sequence[str]) -> str:
    def describe(key: str) -> str:
        return f"{key!r} (did you mean {close}?)" if (close := near(key, names)) else repr(key)

    return f"has no field {some(map(describe, missing), 5)}. It has {some(map(show, names), 12)}."
