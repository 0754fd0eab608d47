"""Batches of serialized records, in the order that the options of `read` ask for."""

import concurrent.futures
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext._core.failing import fail_with
from tfext._reading.formats.records import FRAME_BYTES, Records, record_dataset
from tfext._reading.pipeline.rows import MAX_WINDOW_BYTES
from tfext._reading.pipeline.splits import Shard
from tfext._reading.pipeline.stream import Stream

Dataset = tf.data.Dataset
plain = tf.autograph.experimental.do_not_convert
_CHUNK_BYTES = 1 << 20
_MAX_DRAWS = 1000
_ROW_BITS = 40


class Chunk(NamedTuple):
    records: tf.Tensor
    places: tf.Tensor  # The number of each record's file, and below that its row, as one number.


class RecordBatches:
    """`files` are those of the stream's parts, with records of about `record_bytes`."""

    def __init__(self, stream: Stream, files: Sequence[Records], record_bytes: int) -> None:
        self._stream, self._record_bytes = stream, record_bytes
        self._compression = files[0].compression
        parts = stream.outputs.source.parts
        self._paths = [os.fsencode(file.path) for file in files]
        self._sizes = [part.size for part in parts]
        if self._compression == "gzip":
            with concurrent.futures.ThreadPoolExecutor(16) as pool:
                self._sizes = [size or 0 for size in pool.map(Records.stated_size, files)]
        self._shards = [each for part in parts for each in part.filters if isinstance(each, Shard)]

    def origin(self, place: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A record's file, and its row counted from 1."""
        row = tf.as_string(place % 2**_ROW_BITS + 1)
        return tf.gather(self._paths, place // 2**_ROW_BITS), row

    def dataset(self) -> Dataset:
        stream, start = self._stream, self._stream.start_step
        seeds = self._seeds()
        if stream.epochs and not start:
            return seeds.flat_map(self._epoch)

        @plain
        def resume(steps: tf.Tensor) -> Dataset:
            steps = tf.size(steps, tf.int64)
            return seeds.skip(start // steps).flat_map(self._epoch).skip(start % steps)

        # Counts an epoch's steps, as far as that matters. If it has none, there is nothing more.
        steps = self._batched(self._in_order()).take(start + 1).map(plain(lambda *_: True))
        return steps.batch(start + 1).flat_map(resume)

    def _seeds(self) -> Dataset:
        """A seed for each epoch. Unless there is no end, each iteration goes on with new ones."""
        stream = self._stream
        entropy = np.random.SeedSequence([stream.seed or 0, stream.selection.shard[0]])
        seed = int(entropy.generate_state(1)[0]) + 1
        if stream.epochs is None or stream.seed is None:
            return Dataset.range(seed << 30, (seed << 30) + (stream.epochs or 1 << 60))
        # The op itself, since Dataset.random would mix in TensorFlow's global seed.
        variant = tf.raw_ops.RandomDatasetV2(
            seed=tf.constant(seed, tf.int64),
            seed2=tf.constant(1, tf.int64),
            seed_generator=tf.raw_ops.DummySeedGenerator(),
            rerandomize_each_iteration=True,
            output_types=[tf.int64],
            output_shapes=[[]],
        )
        one = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.int64)).take(1)
        # Drawn together when the first is needed, however far the iteration then gets.
        count = min(stream.epochs, _MAX_DRAWS)
        draws = Dataset.range(count).flat_map(plain(lambda _: one)).batch(count)
        epochs = Dataset.range(stream.epochs)
        return draws.flat_map(
            plain(lambda d: epochs.map(plain(lambda e: d[e % count] + e // count)))
        )

    def _in_order(self) -> Dataset:
        return Dataset.range(len(self._paths)).flat_map(plain(self._file))

    def _batched(self, chunks: Dataset) -> Dataset:
        return chunks.rebatch(self._stream.batch_size, self._stream.drop_remainder)

    @plain
    def _epoch(self, seed: tf.Tensor) -> Dataset:
        stream = self._stream
        if stream.seed is None:
            return self._batched(self._in_order())

        def permutation(length: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
            order = tf.range(tf.cast(length, tf.int64))
            return tf.random.experimental.stateless_shuffle(order, [seed, number], "philox")

        rows = min(stream.shuffle_buffer, max(MAX_WINDOW_BYTES // self._record_bytes, 1))
        rows += -rows % stream.batch_size
        starts = np.cumsum([0, *(len(lane.parts) for lane in stream.lanes)])
        shares = np.array([lane.rows for lane in stream.lanes])
        shares = shares / shares.sum()
        turns = np.maximum(np.round(shares * min(rows, max(rows // 4, 1024))), 1).astype(np.int64)

        @plain
        def lane(start: tf.Tensor, count: tf.Tensor, turn: tf.Tensor) -> Dataset:
            files = Dataset.from_tensor_slices(start + permutation(count, -1 - start))
            return files.flat_map(plain(self._file)).rebatch(turn)

        @plain
        def shuffled(number: tf.Tensor, window: Chunk) -> Dataset:
            order = permutation(tf.size(window.places), number)
            orders = Dataset.from_tensors(order).rebatch(stream.batch_size, stream.drop_remainder)
            return orders.map(plain(lambda at: Chunk(*(tf.gather(each, at) for each in window))))

        lanes = Dataset.from_tensor_slices((starts[:-1], np.diff(starts), turns))
        windows = lanes.interleave(lane, len(turns)).rebatch(rows)
        return windows.enumerate().prefetch(1).flat_map(shuffled)

    def _file(self, number: tf.Tensor) -> Dataset:
        """A file's records in chunks, and then an error unless they make up the whole file."""
        path, size = tf.gather(self._paths, number), tf.gather(np.int64(self._sizes), number)

        @plain
        def count(
            before: tf.Tensor, records: tf.Tensor
        ) -> tuple[tf.Tensor, tuple[Chunk, tf.Tensor]]:
            length = tf.size(records, tf.int64)
            held = tf.reduce_sum(tf.cast(tf.strings.length(records), tf.int64))
            rows = before[0] + tf.range(length)
            chunk = Chunk(records, number * 2**_ROW_BITS + rows)
            if self._shards:
                index = tf.gather(np.int64([each.index for each in self._shards]), number)
                own = tf.where(rows % self._shards[0].count == index)[:, 0]
                chunk = Chunk(*(tf.gather(each, own) for each in chunk))
            after = before + tf.stack([length, held + FRAME_BYTES * length])
            return after, (chunk, tf.where(length > 0, np.int64(-1), after[1]))

        @plain
        def checked(chunk: Chunk, decoded: tf.Tensor) -> Dataset:
            faults = self._faults(path, size, decoded).map(plain(lambda _: fail(chunk, decoded)))
            return faults.concatenate(
                Dataset.from_tensors(chunk).take(tf.size(chunk.places, tf.int64))
            )

        def fail(chunk: Chunk, decoded: tf.Tensor) -> Chunk:
            cause = ": is cut off or damaged after byte "
            change = ", or has changed since `read` was called."
            with tf.control_dependencies(
                [fail_with(tf.strings.join([path, cause, tf.as_string(decoded), change]))]
            ):
                return Chunk(*map(tf.identity, chunk))

        chunks = record_dataset(path, self._compression)
        chunks = chunks.batch(max(_CHUNK_BYTES // self._record_bytes, 1))
        # An error ends the file early, and is reported with the file's name.
        chunks = chunks.ignore_errors().concatenate(Dataset.from_tensors(tf.zeros(0, tf.string)))
        return chunks.scan(tf.zeros(2, tf.int64), count).flat_map(checked)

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
