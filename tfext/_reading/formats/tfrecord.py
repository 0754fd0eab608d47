"""TFRecord files on any file system: their records, and from those to Arrow."""

import dataclasses
import functools
import itertools
import pathlib
import struct
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext import _examples
from tfext._core import file_system, one_of, words
from tfext._reading.formats.arrays import binary_array, offsets_of
from tfext._reading.formats.errors import DataError, NoSuchField, no_such_fields, reason
from tfext._reading.formats.files import File
from tfext._reading.formats.format import BuiltInFormat, Decoder, Keys, Piece, Pruning, RowBlock
from tfext._reading.threads import one_ahead

_SAMPLE_RECORDS = 10_000
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 4096
_NESTING_RECORDS = 1000
_ASKED_RECORDS = 64
_DTYPES = {"bytes_list": tf.string, "int64_list": tf.int64, "float_list": tf.float32}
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
    `block_length=1`. Every later release restores an iterator that 0.5 or later saved.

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


class Feature(NamedTuple):
    key: str
    dtype: tf.DType
    has_steps: bool  # It is in a SequenceExample's feature lists.


class Seen(NamedTuple):
    """What some records show of a feature."""

    dtype: tf.DType | None = None
    has_steps: bool = False
    is_nested: bool = False  # A step holds several values.


class TFRecordDecoder(Decoder):
    """Reads one TFRecord file, with TensorFlow's parser."""

    def __init__(self, file: File, format: TFRecord) -> None:
        self._format = format
        self.records = Records(file.path, format.compression or file.compression)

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

        def feature(key: str) -> Feature:
            seen = found.get(key, Seen(has_steps=self._format.sequence_example))
            return Feature(key, seen.dtype or _examples.stored_dtype(keys[key]), seen.has_steps)

        features = tuple(map(feature, keys))
        records, decoded = self.records, 0
        batches = records.batches(max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(size, 1))))
        for tensors in one_ahead(parse(batch, features) for batch in batches):
            decoded += int(tensors["bytes"]) + FRAME_BYTES * int(tensors["rows"])
            yield RowBlock(to_arrow(tensors, features))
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
                observe(record, found)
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


class Records(File):
    """A file of serialized records, each framed by its length and two checksums."""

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
                pathlib.Path(folder, "piece").write_bytes(piece)
                yield from _iterate(f"{folder}/piece", "none", rows)

    def _pieces(self) -> Iterator[bytearray]:
        """The file's contents, cut between records."""
        with self.open() as file:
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

        return self.extrapolate(count)

    def stated_size(self) -> int | None:
        """The size of the contents, where the file tells it.

        A gzip file ends with that of its last member, of which there is usually one, modulo 2**32.
        """
        with self.open_stored() as file:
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
            with self.open() as file:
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


def observe(record: bytes, found: dict[str, Seen]) -> None:
    """Adds what a record shows of its features to `found`."""
    # An Example is encoded as a SequenceExample with no feature lists is.
    example = tf.train.SequenceExample.FromString(record)
    named = [(key, [one], False) for key, one in example.context.feature.items()]
    named += [
        (key, steps.feature, True) for key, steps in example.feature_lists.feature_list.items()
    ]
    for key, steps, has_steps in named:
        seen = found.get(key, Seen())
        if not seen.dtype or (has_steps and not seen.is_nested):
            kinds = [(step, kind) for step in steps if (kind := step.WhichOneof("kind"))]
            is_nested = has_steps and any(len(getattr(s, kind).value) > 1 for s, kind in kinds)
            dtype = seen.dtype or (_DTYPES[kinds[0][1]] if kinds else None)
            found[key] = Seen(dtype, has_steps, is_nested)


def parse(records: tf.Tensor, features: tuple[Feature, ...]) -> dict[str, np.ndarray]:
    """Turns a batch of records into a few flat arrays, for `to_arrow`."""
    try:
        # In this thread, since the caller may be holding the last one of the shared pool.
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return {name: tensor.numpy() for name, tensor in _traced(features)(records).items()}
    except tf.errors.InvalidArgumentError as error:
        raise DataError(f"a record cannot be parsed. {reason(error)}") from None
    except UnicodeDecodeError:  # TensorFlow's message quotes the record.
        raise DataError("a record is not a tf.train.Example message.") from None


@functools.lru_cache(maxsize=64)
def _traced(features: tuple[Feature, ...]) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
    return tf.function(
        lambda records: flat_tensors(records, features),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )


def flat_tensors(records: tf.Tensor, features: tuple[Feature, ...]) -> dict[str, tf.Tensor]:
    """`parse` in a graph. A saved iterator holds these tensors, so their layout is saved format."""
    parsed = _parse(records, features)
    splits = [split for _, *splits in parsed for split in splits]
    tensors = {
        "splits": tf.concat(splits or [tf.zeros(0, tf.int32)], 0),
        "bytes": tf.reduce_sum(tf.strings.length(records)),
        "rows": tf.size(records),
    }
    for dtype in {feature.dtype for feature in features}:
        values = [values for values, *_ in parsed if values.dtype == dtype]
        if dtype == tf.string:
            tensors["text"] = tf.stack([tf.strings.reduce_join(part, 0) for part in values])
            values = [tf.strings.length(part) for part in values]
        tensors[dtype.name] = tf.concat(values, 0)
    return tensors


def _parse(records: tf.Tensor, features: tuple[Feature, ...]) -> list[list[tf.Tensor]]:
    """Returns each feature's values, followed by its row splits from the outermost in."""
    context, steps = (
        {key: dtype for key, dtype, has in features if has == has_steps}
        for has_steps in (False, True)
    )
    found = _examples.parse(records, context)
    for key, lists in _examples.parse_steps(records, steps).items():
        found[key] = [lists.flat_values, *lists.nested_row_splits]
    return [found[feature.key] for feature in features]


def to_arrow(tensors: dict[str, np.ndarray], features: tuple[Feature, ...]) -> pa.RecordBatch:
    rows = int(tensors["rows"])
    texts = iter(tensors.get("text", ()))
    used = dict.fromkeys(tensors, 0)

    def take(name: str, count: int) -> np.ndarray:
        used[name] += count
        return tensors[name][used[name] - count : used[name]]

    columns = []
    for _, dtype, has_steps in features:
        splits = take("splits", rows + 1)
        inner = take("splits", splits[-1] + 1) if has_steps else splits
        numbers = take(dtype.name, inner[-1])
        is_text = dtype == tf.string
        column = binary_array(next(texts), offsets_of(numbers)) if is_text else pa.array(numbers)
        lengths = inner[1:] - inner[:-1]
        if lengths.max(initial=0) > 1:
            column = pa.ListArray.from_arrays(
                inner.astype(np.int32), column, mask=pa.array(lengths == 0)
            )
        elif len(column) < len(lengths):
            column = column.take(pa.array(inner[:-1], mask=lengths == 0))
        if has_steps:
            column = pa.ListArray.from_arrays(splits.astype(np.int32), column)
        columns.append(column)
    # With no features, where folders give all the fields, the rows still count.
    return pa.record_batch(columns or [pa.nulls(rows)], names=[f.key for f in features] or [""])
