"""TFRecord files, on any file system."""

import dataclasses
import itertools
import struct
import tempfile
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext._core import file_system, one_of, words
from tfext._examples import stored_dtype
from tfext._reading.formats import examples, files
from tfext._reading.formats.errors import DataError, NoSuchField, no_such_fields, reason
from tfext._reading.formats.examples import Feature, Seen
from tfext._reading.formats.files import File
from tfext._reading.formats.format import BuiltInFormat, Decoder, Keys, Piece, Pruning, RowBlock
from tfext._reading.threads import one_ahead

_SAMPLE_RECORDS = 10_000
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 4096
_NESTING_RECORDS = 1000
_ASKED_RECORDS = 64
_ARROW_TYPES = {
    None: pa.null(),
    tf.string: pa.binary(),
    tf.int64: pa.int64(),
    tf.float32: pa.float32(),
}
FRAME_BYTES = 16  # A record's length, and the checksums of the length and of the data.
_PIECE_BYTES = 4 << 20
_MAX_RECORD_BYTES = 1 << 31
_length_at = struct.Struct("<Q").unpack_from


@dataclasses.dataclass(frozen=True, kw_only=True)
class TFRecord(BuiltInFormat):
    """TFRecord files of `tf.train.Example`s or `tf.train.SequenceExample`s.

    Any feature may hold several values, and one that a record leaves out or leaves empty is absent.
    A feature that none of the first file's first 10,000 records names is taken for a mistake.

    A feature may be stored as int64 or as float, but as one of them throughout a file.

    The iterator of `read` can go into a `tf.train.Checkpoint`, for plain or gzipped files that
    TensorFlow opens and that store each feature in one type: string, int64 or float32. That
    excludes `where`, `split`, `sample`, `skip_bad_rows`, `block_length`, `cycle_length` without
    shuffling, optional or folder fields, numbers as text, steps that are vectors, and weights of a
    sequence or a cross's key. If a file after the 64th stores a feature in another type, pass
    `block_length=1`. Only the release of tfext that saved an iterator can restore it.

    Args:
        sequence_example: Whether the records are `SequenceExample`s. Each field is then found in
            the context or in the feature lists. Where steps hold several categories each, the field
            is `[batch, steps, values]`.
        several_per_step: Fields whose steps hold several categories, but perhaps not within the
            first file's first 1,000 records.
        optional: Features that are so rare that those first records may all lack them.
        compression: `"none"`, `"gzip"` or `"zlib"`. By default it follows from the file's name.

    >>> age = tf.train.Feature(int64_list={"value": [39]})
    >>> with tf.io.TFRecordWriter("people", "GZIP") as writer:
    ...     writer.write(tf.train.Example(features={"feature": {"age": age}}).SerializeToString())
    >>> records = tfext.data.TFRecord(compression="gzip")
    >>> [batch] = tfext.data.read("people", [fc.numeric_column("age")], format=records)
    >>> batch["age"].numpy().tolist()
    [[39.0]]
    """

    sequence_example: bool = False
    several_per_step: Sequence[str] = ()
    optional: Sequence[str] = ()
    compression: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.compression, str):  # TensorFlow spells them "", "GZIP" and "ZLIB".
            object.__setattr__(self, "compression", self.compression.lower() or "none")
        one_of("compression", self.compression, [None, "none", "gzip", "zlib"])
        words("several_per_step", self.several_per_step)
        words("optional", self.optional)

    def _decoder(self, file: File, keys: Sequence[str]) -> Decoder:
        return TFRecordDecoder(file, self)


class TFRecordDecoder(Decoder):
    """Reads one TFRecord file, with TensorFlow's parser."""

    def __init__(self, file: File, format: TFRecord) -> None:
        self._format = format
        self.records = Records(file.path, format.compression or files.compression_of(file.path))

    def schema(self, keys: Sequence[str]) -> pa.Schema | None:
        found, size = self.sample(keys, _NESTING_RECORDS if self._format.sequence_example else 0)
        if not size:
            return None
        missing = [key for key in keys if key not in found and key not in self._format.optional]
        if missing:
            raise NoSuchField(
                f"{no_such_fields(missing, sorted(found))} If it is only rare, pass "
                f"format=TFRecord(optional={[*self._format.optional, *missing]})."
            )

        def arrow_type(key: str) -> pa.DataType:
            seen = found.get(key, Seen())
            kind = pa.list_(_ARROW_TYPES[seen.dtype])
            return (
                pa.list_(kind) if seen.is_nested or key in self._format.several_per_step else kind
            )

        return pa.schema((key, arrow_type(key)) for key in keys)

    def field_names(self) -> list[str]:
        return sorted({*self.sample([], _NESTING_RECORDS)[0], *self._format.optional})

    def stores(self, keys: Collection[str]) -> list[str]:
        found, _ = self.sample([], _ASKED_RECORDS)
        return [key for key in keys if key in found]

    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[RowBlock]:
        found, size = self.sample(keys)
        features = tuple(
            Feature(key, seen.dtype or stored_dtype(keys[key]), seen.has_steps)
            for key in keys
            for seen in [found.get(key, Seen(has_steps=self._format.sequence_example))]
        )
        records, decoded = self.records, 0
        batches = records.batches(max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(size, 1))))
        for tensors in one_ahead(examples.parse(batch, features) for batch in batches):
            decoded += int(tensors["bytes"]) + FRAME_BYTES * int(tensors["rows"])
            yield RowBlock(examples.to_arrow(tensors, features))
        records.check_end(decoded)

    def estimate_rows(self) -> float:
        return self.records.estimate()

    def sample(self, keys: Collection[str], least: int = 0) -> tuple[dict[str, Seen], int]:
        """Reads `least` records, and on until each key has shown its type.

        A label may be stored as int64 or as float. Also returns the largest record's size.
        """
        found: dict[str, Seen] = {}
        size = 0
        try:
            batches = self.records.batches(16)
            records = (record for batch in batches for record in batch.numpy())
            for number, record in enumerate(itertools.islice(records, _SAMPLE_RECORDS), 1):
                size = max(size, len(record) + FRAME_BYTES)
                examples.observe(record, found)
                if number >= least and all(found.get(key, Seen()).dtype for key in keys):
                    break
        except DecodeError:
            raise DataError("its records are not tf.train.Example messages.") from None
        except tf.errors.DataLossError as error:
            raise DataError(
                f"cannot be read ({reason(error)}). It may be cut off, or compressed otherwise "
                "than its name says: pass format=TFRecord(compression='gzip'), 'zlib' or 'none'."
            ) from None
        for key in keys:
            if key in found and found[key].has_steps and not self._format.sequence_example:
                raise DataError(
                    f"{key!r} is a feature list of a SequenceExample. Pass "
                    "format=TFRecord(sequence_example=True)."
                )
        return found, size


@dataclasses.dataclass(frozen=True)
class Records:
    path: str
    compression: str

    @property
    def is_native(self) -> bool:
        """Whether TensorFlow can open the file itself."""
        is_known = self.compression in ("none", "gzip", "zlib")
        return is_known and file_system(self.path).is_known_to_tensorflow

    def batches(self, rows: int) -> Iterator[tf.Tensor]:
        """Yields at most `rows` records at a time, once TensorFlow has verified their checksums."""
        if self.is_native:
            yield from _iterate(self.path, self.compression, rows)
            return
        with tempfile.TemporaryDirectory() as folder:
            for piece in self._pieces():
                with open(path := f"{folder}/piece", "wb") as file:
                    file.write(piece)
                yield from _iterate(path, "none", rows)

    def _pieces(self) -> Iterator[bytearray]:
        """The file's contents, cut between records."""
        with files.open_file(self.path, self.compression) as file:
            data = bytearray()
            while more := file.read(_PIECE_BYTES):
                data += more
                if end := _whole_records(data)[1]:
                    yield data[:end]
                    del data[:end]
                elif len(data) >= 8 and _length_at(data)[0] > _MAX_RECORD_BYTES:
                    break  # It is no length, as its checksum will show.
            yield data

    def estimate(self) -> float:
        """About how many records there are."""
        data = bytearray()

        def count(more: bytes) -> int:
            data.extend(more)
            found, end = _whole_records(data)
            del data[:end]
            return found

        return files.extrapolate(self.path, self.compression, count)

    def stated_size(self) -> int | None:
        """The size of the contents, where the file tells it.

        A gzip file ends with that of its last member, of which there is usually one, modulo 2**32.
        """
        with files.open_file(self.path) as file:
            if self.compression == "gzip" and file.size() > 4:
                file.seek(file.size() - 4)
                return int.from_bytes(file.read(4), "little")
            return file.size() if self.compression == "none" else None

    def check_end(self, decoded: int) -> None:
        """TensorFlow takes a file that is cut off near the edge of a record for a whole one."""
        size = self.stated_size()
        if self.compression != "none":
            if size == decoded % 2**32:
                return
            with files.open_file(self.path, self.compression) as file:
                size = sum(map(len, iter(lambda: file.read(1 << 20), b"")))
        if size != decoded:
            raise DataError(f"is cut off, within the record that starts at byte {decoded:,}.")


def record_dataset(path: str | tf.Tensor, compression: str) -> tf.data.Dataset:
    # The op itself, since tf.data.TFRecordDataset traces a function for each file.
    kind = compression.upper().replace("NONE", "")
    records = tf.raw_ops.TFRecordDataset(filenames=path, compression_type=kind, buffer_size=1 << 18)
    return tf.data.experimental.from_variant(records, tf.TensorSpec([], tf.string))


def _iterate(path: str, compression: str, rows: int) -> Iterator[tf.Tensor]:
    """Uses no thread of the shared pool, whose last one may be waiting for these very rows."""
    options = tf.data.Options()
    options.threading.private_threadpool_size = 2
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return iter(record_dataset(path, compression).batch(rows).with_options(options))


def _whole_records(data: bytearray) -> tuple[int, int]:
    """How many whole records `data` starts with, and where they end."""
    count = end = 0
    while end + 8 <= len(data):
        following = end + FRAME_BYTES + _length_at(data, end)[0]
        if following > len(data):
            break
        count, end = count + 1, following
    return count, end
