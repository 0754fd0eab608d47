"""`Format`, the public base of the file formats, and `Decoder`, which reads one file for it."""

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core import fold
from tfext._reading.formats.errors import DataError, Problems, reason
from tfext._reading.formats.files import File
from tfext._reading.formats.nested import Projection, names_of
from tfext._reading.formats.notation import Notation

Keys = Mapping[str, tf.DType]
"""The fields to read, each with the dtype that it is meant to become."""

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


class Piece(NamedTuple):
    """A run of a file's rows that can be read without the others.

    Attributes:
        start: Where it starts, in the decoder's own unit: a byte or a row group.
        stop: Where the next piece starts.
        size: About how many bytes it has.
        rows: How many rows it has or, unless `is_exact`, about how many.
    """

    start: int
    stop: int
    size: int
    rows: int
    is_exact: bool = True


@dataclasses.dataclass(frozen=True)
class RowBlock:
    """Rows that follow each other in a file.

    Attributes:
        batch: The fields that were asked for, in the types that the file stores.
        problems: The rows that could not be decoded. Their cells are null.
        is_empty: Marks the rows that have nothing in any field, where a format can have such.
        pruned: How many rows were passed over, if the block has none of its own.
    """

    batch: pa.RecordBatch
    problems: Problems = dataclasses.field(default_factory=dict)
    is_empty: np.ndarray | None = None
    pruned: int = 0

    def has_data(self) -> np.ndarray:
        """Marks the rows that are neither empty nor bad."""
        marks = np.ones(len(self.batch), bool) if self.is_empty is None else ~self.is_empty
        marks[list(self.problems)] = False
        return marks

    def first(self, count: int) -> "RowBlock":
        """The first `count` rows."""
        problems = {at: text for at, text in self.problems.items() if at < count}
        is_empty = None if self.is_empty is None else self.is_empty[:count]
        return RowBlock(self.batch[:count], problems, is_empty)


class Decoder(abc.ABC):
    """Reads one file, or one table in memory."""

    stated_notation = Notation()  # What its format's options say, without a look at the file.
    may_change_threads = True  # Whether one thread may go on with `blocks` that another has begun.

    def notation(self) -> Notation:
        """How the file writes values as text."""
        return self.stated_notation

    @abc.abstractmethod
    def field_names(self) -> list[str]:
        """The key of each field that the start of the file shows; none if it is empty."""

    @abc.abstractmethod
    def schema(self, keys: Sequence[str]) -> pa.Schema | None:
        """The type of each key, or None if the file is empty."""

    @abc.abstractmethod
    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[RowBlock]:
        """Yields the rows of the file or of one `piece` in order, a bounded number at a time."""

    def stores(self, keys: Collection[str]) -> list[str]:
        """The keys that are fields of the file."""
        names = set(map(fold, self.field_names()))
        return [key for key in keys if fold(key) in names]

    def leave_out_totals(self) -> None:  # noqa: B027
        """From now on, a last row of totals is no row, where the format can have one."""

    def pieces(self, keys: Sequence[str], count: int) -> list[Piece]:
        """Cuts the file into at most `count` pieces. Gives none if it can only be read whole."""
        return []

    def num_rows(self) -> int | None:
        """The number of rows, if that is known without reading them."""
        return None

    def estimate_rows(self) -> float | None:
        """About the number of rows, from a small part of the file."""
        return self.num_rows()

    def footprint(self, keys: Sequence[str], piece: Piece | None) -> tuple[int, dict[str, Bounds]]:
        """About the memory that reading takes, and the bounds of the first rows' values."""
        return 0, {}


class Format(abc.ABC):
    """The base of the file formats. Subclass it to read one of your own, and pass that as `format`.

    A format says what fields a file has, and yields its rows as Arrow batches. tfext finds the
    files, and does all that follows: nested fields, `where`, splits, shuffling and resuming.

    Each method gets a `file`. Its `path` is a local path or a URI, and `with file.open() as data`
    gives its bytes from any file system, unpacked if its name ends in `.gz` or the like.

    >>> import pyarrow.json
    >>> class JsonLines(tfext.data.Format):
    ...     def schema(self, file):
    ...         with file.open() as data:
    ...             return pyarrow.json.read_json(data).schema
    ...     def chunks(self, file, keys):
    ...         with file.open() as data:
    ...             return pyarrow.json.read_json(data).to_batches()
    ...     def num_rows(self, file):  # Optional: it gives the dataset a length.
    ...         with file.open() as data:
    ...             return len(data.read().splitlines())
    >>> _ = open("trips.jsonl", "w").write('{"trip": {"km": 2.5}}\\n{"trip": {"km": 9}}\\n')
    >>> [batch] = tfext.data.read("trips.jsonl", [fc.numeric_column("trip.km")], format=JsonLines())
    >>> batch["trip.km"].numpy().tolist()
    [[2.5], [9.0]]
    """

    @abc.abstractmethod
    def schema(self, file: File) -> pa.Schema | None:
        """Returns the name and type of each field, or None if the file is empty.

        Args:
            file: The file to look at.
        """

    @abc.abstractmethod
    def chunks(self, file: File, keys: Sequence[str]) -> Iterable[pa.RecordBatch]:
        """Yields all rows of a file, in the same order each time. Threads may call it at once.

        Args:
            file: The file to read.
            keys: The fields of `schema` that the batches must have. They may have others too.
        """

    def num_rows(self, file: File) -> int | None:
        """Returns the number of rows if that is known without reading them, and by default None.

        With it a dataset has a length, and resuming passes over finished epochs without reading.

        Args:
            file: The file to look at.
        """
        return None


class BuiltInFormat(Format):
    """A format that is a set of options for a `Decoder` of its own."""

    @abc.abstractmethod
    def _decoder(self, file: File, keys: Sequence[str]) -> Decoder:
        """The decoder of `file`, which is known to have `keys`."""

    def schema(self, file: File) -> pa.Schema | None:
        """Returns the name and type of each field, or None if the file is empty.

        Args:
            file: The file to look at.
        """
        decoder = self._decoder(file, [])
        return decoder.schema(decoder.field_names())

    def chunks(self, file: File, keys: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yields all rows of a file that are not empty, with the types that it stores.

        Args:
            file: The file to read.
            keys: The fields to read.
        """
        for block in self._decoder(file, keys).blocks(dict.fromkeys(keys, tf.string)):
            if block.problems:
                raise DataError(block.problems[min(block.problems)])
            yield block.batch if block.is_empty is None else block.batch.filter(~block.is_empty)

    def num_rows(self, file: File) -> int | None:
        """Returns the number of rows if the file tells it, and otherwise None.

        Args:
            file: The file to look at.
        """
        return self._decoder(file, []).num_rows()


def decoder_of(format: Format, file: File, keys: Sequence[str]) -> Decoder:
    """The decoder of `file`, which is known to have `keys`."""
    if not isinstance(format, BuiltInFormat):
        return _CustomDecoder(format, file, Notation())
    own = format._decoder(file, keys)
    is_extended = type(format).chunks is not BuiltInFormat.chunks
    return _CustomDecoder(format, file, own.stated_notation) if is_extended else own


class _CustomDecoder(Decoder):
    """Reads a file through the public methods of a format that a user wrote."""

    may_change_threads = False  # It may hold what belongs to one thread, as SQLite's cursors do.

    def __init__(self, format: Format, file: File, notation: Notation) -> None:
        self._format, self._file = format, file
        self.stated_notation = notation

    def field_names(self) -> list[str]:
        stored = self._stored()
        return [] if stored is None else names_of(stored)

    def schema(self, keys: Sequence[str]) -> pa.Schema | None:
        stored = self._stored()
        return None if stored is None else Projection(stored, keys).schema

    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[RowBlock]:
        if (stored := self._stored()) is None:
            return
        outermost = [member.path[0] for member in Projection(stored, list(keys)).members]
        # Where folders give all the fields, any one still counts the rows.
        asked = list(dict.fromkeys(outermost)) or stored.names[:1]
        with _as_data_errors():
            for chunk in self._format.chunks(self._file, asked):
                if not isinstance(chunk, pa.RecordBatch | pa.Table):
                    raise self._misuse("chunks must yield pyarrow.RecordBatch", chunk)
                project = Projection(chunk.schema, list(keys))
                for batch in chunk.to_batches() if isinstance(chunk, pa.Table) else [chunk]:
                    yield from map(RowBlock, project(batch))

    def num_rows(self) -> int | None:
        with _as_data_errors():
            return self._format.num_rows(self._file)

    def _stored(self) -> pa.Schema | None:
        with _as_data_errors():
            stored = self._format.schema(self._file)
        if not isinstance(stored, pa.Schema | None):
            raise self._misuse("schema must return a pyarrow.Schema", stored)
        return stored

    def _misuse(self, rule: str, value: object) -> DataError:
        return DataError(f"{type(self._format).__name__}.{rule}, but gave {value!r:.80}.")


@contextlib.contextmanager
def _as_data_errors() -> Iterator[None]:
    """Lets a ValueError of a user's format be reported with the name of its file."""
    try:
        yield
    except DataError:
        raise
    except ValueError as error:
        raise DataError(reason(error)) from error
