"""The serialized records of each file, a chunk at a time, with a check of the file's end."""

import concurrent.futures
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext._compat.datasets import Dataset, each, flat_map
from tfext._core.failing import fail_with
from tfext._reading.formats.records import FRAME_BYTES, Records, record_dataset
from tfext._reading.pipeline.scan import Scan

_CHUNK_BYTES = 1 << 20
_ROW_BITS = 40


class Chunk(NamedTuple):
    records: tf.Tensor
    places: tf.Tensor  # The number of each record's file, and below that its row, as one number.


class Chunks:
    """`files` are those of the `parts`, with records of about `record_bytes`."""

    def __init__(self, scan: Scan, files: Sequence[Records], record_bytes: int) -> None:
        self.record_bytes = record_bytes
        self._compression = files[0].compression
        self._paths = [os.fsencode(file.path) for file in files]
        self._sizes = [part.size for part in scan.fragments]
        if self._compression == "gzip":
            with concurrent.futures.ThreadPoolExecutor(16) as pool:
                self._sizes = [size or 0 for size in pool.map(Records.stated_size, files)]
        self._shard = scan.shard

    def origin(self, place: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A record's file, and its row counted from 1."""
        row = tf.as_string(place % 2**_ROW_BITS + 1)
        return tf.gather(self._paths, place // 2**_ROW_BITS), row

    def of_file(self, number: tf.Tensor) -> Dataset:
        """A file's records in chunks, and then an error unless they make up the whole file."""
        path, size = (
            tf.gather(self._paths, number),
            tf.gather(tf.constant(self._sizes, tf.int64), number),
        )

        # Also gives the bytes that were read, after the last chunk, and -1 before.
        @tf.autograph.experimental.do_not_convert
        def count(
            before: tf.Tensor, records: tf.Tensor
        ) -> tuple[tf.Tensor, tuple[Chunk, tf.Tensor]]:
            length = tf.size(records, tf.int64)
            held = tf.reduce_sum(tf.cast(tf.strings.length(records), tf.int64))
            rows = before[0] + tf.range(length)
            chunk = Chunk(records, number * 2**_ROW_BITS + rows)
            if self._shard:
                index = tf.gather(np.array([*self._shard.first_rows.values()], np.int64), number)
                own = tf.where(rows % self._shard.count == index)[:, 0]
                chunk = Chunk(*(tf.gather(one, own) for one in chunk))
            after = before + tf.stack([length, held + FRAME_BYTES * length])
            return after, (chunk, tf.where(length > 0, np.int64(-1), after[1]))

        def checked(chunk: Chunk, decoded: tf.Tensor) -> Dataset:
            faults = each(self._faults(path, size, decoded), lambda _: fail(chunk, decoded))
            unless_empty = Dataset.from_tensors(chunk).take(tf.size(chunk.places, tf.int64))
            return faults.concatenate(unless_empty)

        def fail(chunk: Chunk, decoded: tf.Tensor) -> Chunk:
            cause = ": is cut off or damaged after byte "
            change = ", or has changed since `read` was called."
            message = tf.strings.join([path, cause, tf.as_string(decoded), change])
            with tf.control_dependencies([fail_with(message)]):
                return Chunk(*map(tf.identity, chunk))

        chunks = record_dataset(path, self._compression)
        chunks = chunks.batch(max(_CHUNK_BYTES // self.record_bytes, 1))
        # An error ends the file early, and is reported with the file's name.
        chunks = chunks.ignore_errors().concatenate(Dataset.from_tensors(tf.zeros(0, tf.string)))
        return flat_map(chunks.scan(tf.zeros(2, tf.int64), count), checked)

    def _faults(self, path: tf.Tensor, size: tf.Tensor, decoded: tf.Tensor) -> Dataset:
        """Has an element if a file has ended after `decoded` bytes, which are not all of it."""

        def one_if(condition: tf.Tensor) -> tf.Tensor:
            return tf.cast(condition & (decoded >= 0), tf.int64)

        if self._compression == "none":
            return Dataset.from_tensors("").take(one_if(size != decoded))
        # A gzip file of several members states less than its size, so look for a rest there.
        rest = tf.raw_ops.FixedLengthRecordDatasetV2(
            filenames=path,
            header_bytes=tf.maximum(decoded, 0),
            record_bytes=1,
            footer_bytes=0,
            buffer_size=1 << 18,
            compression_type="GZIP",
        )
        rest = tf.data.experimental.from_variant(rest, tf.TensorSpec([], tf.string))
        larger = Dataset.from_tensors("").take(one_if(size > decoded))
        return larger.concatenate(rest.take(one_if(size != decoded % 2**32)))
