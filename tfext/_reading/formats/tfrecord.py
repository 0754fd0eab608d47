"""TFRecord files."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext._core import one_of, words
from tfext._examples import stored_dtype
from tfext._reading.formats import examples, files
from tfext._reading.formats.decoder import Decoder, Keys, Piece, Pruning, RowBlock
from tfext._reading.formats.errors import DataError, NoSuchField, no_such_fields, reason
from tfext._reading.formats.examples import Feature, Seen
from tfext._reading.formats.files import File
from tfext._reading.formats.format import BuiltInFormat
from tfext._reading.formats.records import FRAME_BYTES, Records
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class TFRecord(BuiltInFormat):
    """TFRecord files of `tf.train.Example`s or `tf.train.SequenceExample`s.

    Any feature may hold several values, and one that a record leaves out or leaves empty is absent.
    A feature that none of the first file's first 10,000 records names is taken for a mistake.

    Args:
        sequence_example: Whether the records are `SequenceExample`s. Each field is then found in
            the context or in the feature lists. Where steps hold several categories each, the field
            is `[batch, steps, values]`.
        several_per_step: Fields whose steps hold several categories, but perhaps not within the
            first file's first 1,000 records.
        optional: Features that are so rare that those first records may all lack them.
        compression: `"none"`, `"gzip"` or `"zlib"`. By default the file's name tells.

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
