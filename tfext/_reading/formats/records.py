"""The records of a TFRecord file, on any file system."""

import dataclasses
import struct
import tempfile
from collections.abc import Iterator

import tensorflow as tf

from tfext._core import file_system
from tfext._reading.formats import files
from tfext._reading.formats.errors import DataError

FRAME_BYTES = 16  # A record's length, and the checksums of the length and of the data.
_PIECE_BYTES = 4 << 20
_MAX_RECORD_BYTES = 1 << 31
_length_at = struct.Struct("<Q").unpack_from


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
