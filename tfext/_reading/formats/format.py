"""`Format`, the public base of the file formats, and the way from a format to a file's decoder."""

import abc
import contextlib
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import tensorflow as tf

from tfext._reading.formats.decoder import Decoder, Keys, Piece, Pruning, RowBlock
from tfext._reading.formats.errors import DataError, reason
from tfext._reading.formats.files import File
from tfext._reading.formats.nested import Projection, names_of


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
    if isinstance(format, BuiltInFormat) and type(format).chunks is BuiltInFormat.chunks:
        return format._decoder(file, keys)
    return _CustomDecoder(format, file)


class _CustomDecoder(Decoder):
    """Reads a file through the public methods of a format that a user wrote."""

    def __init__(self, format: Format, file: File) -> None:
        self._format, self._file = format, file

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
