"""TFRecord files."""

import dataclasses
import struct
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext._core.arguments import one_of, words
from tfext._examples.parser import stored_dtype
from tfext._reading.formats import examples, files
from tfext._reading.formats.examples import Feature
from tfext._reading.formats.format import Fault, Format, Keys, Reject, no_such_fields, reason
from tfext._reading.formats.records import iterate
from tfext._reading.pipeline.rows import one_ahead

_SAMPLE_RECORDS = 10_000
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 4096
_FRAME_BYTES = 16  # A record's length, and the checksums of the length and of the data.
_DTYPES = {"bytes_list": tf.string, "int64_list": tf.int64, "float_list": tf.float32}
_ARROW_TYPES = {tf.string: pa.binary(), tf.int64: pa.int64(), tf.float32: pa.float32()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TFRecord(Format):
    """TFRecord files of `tf.train.Example`s or `tf.train.SequenceExample`s.

    Any feature may hold several values, and one that a record leaves out or leaves empty is absent.
    A feature that none of the first file's first 10,000 records names is taken for a mistake.

    Args:
        sequence_example: Whether the records are `SequenceExample`s. Each field is then found in
            the context or in the feature lists, where a step holds one value (or, for a sequence
            of vectors, one vector).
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

    _suffixes = ("tfrecord", "tfrecords", "tfrec", "tfr")

    sequence_example: bool = False
    optional: Sequence[str] = ()
    compression: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.compression, str):  # TensorFlow spells them "", "GZIP" and "ZLIB".
            object.__setattr__(self, "compression", self.compression.lower() or "none")
        one_of("compression", self.compression, [None, "none", "gzip", "zlib"])
        words("optional", self.optional)

    def _schema(self, path: str, keys: Sequence[str]) -> pa.Schema | None:
        found, size = self._sample(path, keys)
        if not size:
            return None
        missing = [key for key in keys if key not in found and key not in self.optional]
        if missing:
            raise Fault(
                f"{no_such_fields(missing, sorted(found))} If it is only rare, pass "
                f"format=TFRecord(optional={missing[:5]})."
            )
        dtypes = [found.get(key, (None,))[0] or tf.string for key in keys]
        return pa.schema(zip(keys, [pa.list_(_ARROW_TYPES[kind]) for kind in dtypes], strict=True))

    def _batches(self, path: str, keys: Keys, reject: Reject) -> Iterator[pa.RecordBatch]:
        found, size = self._sample(path, keys)
        features = tuple(
            Feature(key, dtype or stored_dtype(keys[key]), has_steps)
            for key in keys
            for dtype, has_steps in [found.get(key, (None, self.sequence_example))]
        )
        rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(size, 1)))
        decoded = 0
        batches = iterate(self._records(path).batch(rows))
        try:
            for tensors in one_ahead(examples.parse(records, features) for records in batches):
                decoded += int(tensors["bytes"]) + _FRAME_BYTES * int(tensors["rows"])
                yield examples.to_arrow(tensors, features)
        except tf.errors.InvalidArgumentError as error:
            raise Fault(f"a record cannot be parsed. {reason(error)}") from None
        except UnicodeDecodeError:  # TensorFlow's message quotes the record.
            raise Fault("a record is not a tf.train.Example message.") from None
        self._check_end(path, decoded)

    def _compression(self, path: str) -> str:
        compression = self.compression or files.compression_of(path)
        if compression not in ("none", "gzip", "zlib"):
            raise Fault(f"a TFRecord file cannot be read through {compression}. Unpack it first.")
        return compression

    def _records(self, path: str) -> tf.data.Dataset:
        compression = self._compression(path).upper().replace("NONE", "")
        # The op itself, since tf.data.TFRecordDataset traces a function for each file.
        records = tf.raw_ops.TFRecordDataset(
            filenames=path, compression_type=compression, buffer_size=1 << 18
        )
        return tf.data.experimental.from_variant(records, tf.TensorSpec([], tf.string))

    def _sample(
        self, path: str, keys: Collection[str]
    ) -> tuple[dict[str, tuple[tf.DType | None, bool]], int]:
        """Reads until each key has shown its type. A label may be stored as int64 or as float.

        Returns each feature's dtype and whether it has steps, and the largest record's size.
        """
        found: dict[str, tuple[tf.DType | None, bool]] = {}
        size = 0
        try:
            batches = iterate(self._records(path).take(_SAMPLE_RECORDS).batch(16))
            for record in (record for batch in batches for record in batch.numpy()):
                size = max(size, len(record))
                # An Example is encoded as a SequenceExample with no feature lists is.
                example = tf.train.SequenceExample.FromString(record)
                lists = example.feature_lists.feature_list
                named = [(key, [one], False) for key, one in example.context.feature.items()]
                named += [(key, steps.feature, True) for key, steps in lists.items()]
                for key, steps, has_steps in named:
                    if not found.get(key, (None,))[0]:
                        kinds = filter(None, (step.WhichOneof("kind") for step in steps))
                        found[key] = _DTYPES.get(next(kinds, "")), has_steps
                if all(found.get(key, (None,))[0] for key in keys):
                    break
        except DecodeError:
            raise Fault("its records are not tf.train.Example messages.") from None
        except tf.errors.DataLossError as error:
            raise Fault(
                f"cannot be read ({reason(error)}). It may be cut off, or compressed otherwise "
                "than its name says: pass format=TFRecord(compression='gzip'), 'zlib' or 'none'."
            ) from None
        for key in keys:
            if key in found and found[key][1] and not self.sequence_example:
                raise Fault(
                    f"{key!r} is a feature list of a SequenceExample. Pass "
                    "format=TFRecord(sequence_example=True)."
                )
        return found, size

    def _check_end(self, path: str, decoded: int) -> None:
        """TensorFlow takes a file that is cut off near the edge of a record for a whole one."""
        compression = self._compression(path)
        with files.open_file(path) as file:
            size = file.size()
            # A gzip file ends with the length of its contents, unless it has several members.
            if compression == "gzip" and size > 4:
                file.seek(size - 4)
                if file.read(4) == struct.pack("<I", decoded % 2**32):
                    return
        if compression != "none":
            with files.open_file(path, compression) as file:
                size = sum(map(len, iter(lambda: file.read(1 << 20), b"")))
        if size != decoded:
            raise Fault(f"is cut off, within the record that starts at byte {decoded:,}.")
