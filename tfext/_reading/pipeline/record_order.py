"""The order of TFRecord files' records, in TensorFlow's own ops, whose state an iterator can save.

It does for serialized records what `Stream` does for rows.
"""

import concurrent.futures
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext._compat import Dataset, flat_map, interleave, map_each
from tfext._core import fail_with
from tfext._reading.formats.records import FRAME_BYTES, Records, record_dataset
from tfext._reading.pipeline.rows import MAX_WINDOW_BYTES
from tfext._reading.pipeline.stream import Stream

_RUN_BYTES = 1 << 20
_BLOCK_ROWS = 8192
_BLOCK_BYTES = 8 << 20
_BLOCK_BATCHES = 256
_MAX_DRAWS = 1000
ROWS_PER_FILE = 2**40


class Serialized(NamedTuple):
    """Some records, each with its place: its file's number times `ROWS_PER_FILE`, plus its row."""

    records: tf.Tensor
    places: tf.Tensor

    def take(self, positions: tf.Tensor) -> "Serialized":
        return Serialized(tf.gather(self.records, positions), tf.gather(self.places, positions))


class RecordOrder:
    """Orders the records of a stream's `files`, which are of about `record_bytes` each."""

    def __init__(self, stream: Stream, files: Sequence[Records], record_bytes: int) -> None:
        self._stream, self._order, self._scan = stream, stream.order, stream.reader.scan
        self._record_bytes, self._compression = record_bytes, files[0].compression
        fitting = min(_BLOCK_ROWS, _BLOCK_BYTES // record_bytes) // self._order.batch_size
        self._block_rows = min(max(fitting, 1), _BLOCK_BATCHES) * self._order.batch_size
        # In order, a run is a block and need not be copied. Shuffling holds one for each lane.
        is_shuffled = self._order.seed is not None
        self._run_rows = max(_RUN_BYTES // record_bytes, 1) if is_shuffled else self._block_rows
        self._paths = [os.fsencode(file.path) for file in files]
        self._sizes = [fragment.size for fragment in self._scan.fragments]
        if self._compression == "gzip":
            with concurrent.futures.ThreadPoolExecutor(16) as pool:
                self._sizes = [size or 0 for size in pool.map(Records.stated_size, files)]

    def blocks(self) -> Dataset:
        """All epochs from `start_step` on, in blocks of whole batches but for an epoch's last."""
        order, seeds = self._order, self._seeds()
        if order.epochs and not order.start_step:
            return flat_map(seeds, self._epoch)

        def resume(steps: tf.Tensor) -> Dataset:
            length = tf.size(steps, tf.int64)
            blocks = flat_map(seeds.skip(order.start_step // length), self._epoch)
            passed = order.start_step % length * order.batch_size
            return blocks.scan(passed, _without_first).filter(_has_records)

        # Counts an epoch's steps, as far as that matters. If it has none, there is nothing more.
        batches = self._in_order().rebatch(order.batch_size, order.drop_remainder)
        steps = map_each(batches.take(order.start_step + 1), lambda _: True)
        return flat_map(steps.batch(order.start_step + 1), resume)

    def _seeds(self) -> Dataset:
        """A seed for each epoch. Unless there is no end, each iteration goes on with new ones."""
        order = self._order
        entropy = np.random.SeedSequence([order.seed or 0, self._scan.selection.shard[0]])
        seed = int(entropy.generate_state(1)[0]) + 1
        if order.epochs is None or order.seed is None:
            return Dataset.range(seed << 30, (seed << 30) + (order.epochs or 1 << 60))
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
        count, epochs = min(order.epochs, _MAX_DRAWS), Dataset.range(order.epochs)

        def of_epochs(draws: tf.Tensor) -> Dataset:
            return map_each(epochs, lambda epoch: draws[epoch % count] + epoch // count)

        # Drawn together when the first is needed, however far the iteration then gets.
        return flat_map(flat_map(Dataset.range(count), lambda _: one).batch(count), of_epochs)

    def _in_order(self) -> Dataset:
        return flat_map(Dataset.range(len(self._paths)), self._file)

    def _epoch(self, seed: tf.Tensor) -> Dataset:
        if self._order.seed is None:
            return self._in_order().rebatch(self._block_rows)
        order, lanes = self._order, self._stream.lanes

        def permutation(length: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
            positions = tf.range(tf.cast(length, tf.int64))
            return tf.random.experimental.stateless_shuffle(positions, [seed, number], "philox")

        def lane(start: tf.Tensor, count: tf.Tensor, turn: tf.Tensor) -> Dataset:
            files = Dataset.from_tensor_slices(start + permutation(count, -1 - start))
            turns = flat_map(files, self._file).rebatch(turn)
            # Copied, since TensorFlow logs an error for each slice of a slice that it rebatches.
            return map_each(turns, lambda run: run.take(tf.range(tf.size(run.places))))

        def shuffled(number: tf.Tensor, window: Serialized) -> Dataset:
            positions = Dataset.from_tensors(permutation(tf.size(window.places), number))
            return map_each(positions.rebatch(self._block_rows), window.take)

        fitting = max(MAX_WINDOW_BYTES // self._record_bytes, 1)
        rows = order.whole_batches(min(order.shuffle_buffer, fitting))
        starts = np.cumsum([0, *(len(one.fragments) for one in lanes)])
        shares = np.array([one.rows for one in lanes])
        shares = shares / shares.sum()
        # A window holds whole rounds, and a round enough rows to divide among the lanes.
        turns = np.maximum(np.round(shares * rows / (4 if rows > 4096 else 1)), 1).astype(np.int64)
        described = Dataset.from_tensor_slices((starts[:-1], np.diff(starts), turns))
        windows = interleave(described, lane, len(lanes)).rebatch(rows)
        return flat_map(windows.enumerate().prefetch(1), shuffled)

    def _file(self, number: tf.Tensor) -> Dataset:
        """A file's records in runs, and then an error unless they make up the whole file."""
        path, shard = tf.gather(self._paths, number), self._scan.shard
        size = tf.gather(tf.constant(self._sizes, tf.int64), number)

        # Also gives the bytes that were read, after the last run, and -1 before.
        @tf.autograph.experimental.do_not_convert
        def count(
            before: tf.Tensor, records: tf.Tensor
        ) -> tuple[tf.Tensor, tuple[Serialized, tf.Tensor]]:
            length = tf.size(records, tf.int64)
            held = tf.reduce_sum(tf.cast(tf.strings.length(records), tf.int64))
            rows = before[0] + tf.range(length)
            run = Serialized(records, number * ROWS_PER_FILE + rows)
            if shard:
                first = tf.gather(np.array([*shard.first_rows.values()], np.int64), number)
                run = run.take(tf.where(tf.equal(rows % shard.count, first))[:, 0])
            after = before + tf.stack([length, held + FRAME_BYTES * length])
            return after, (run, tf.where(length > 0, np.int64(-1), after[1]))

        def checked(run: Serialized, decoded: tf.Tensor) -> Dataset:
            faults = map_each(self._faults(path, size, decoded), lambda _: fail(run, decoded))
            return faults.concatenate(Dataset.from_tensors(run).take(tf.size(run.places, tf.int64)))

        def fail(run: Serialized, decoded: tf.Tensor) -> Serialized:
            cause = ": is cut off or damaged after byte "
            change = ", or has changed since `read` was called."
            message = tf.strings.join([path, cause, tf.as_string(decoded), change])
            with tf.control_dependencies([fail_with(message)]):
                return Serialized(*map(tf.identity, run))

        runs = record_dataset(path, self._compression)
        runs = runs.batch(self._run_rows)
        # An error ends the file early, and is reported with the file's name.
        runs = runs.ignore_errors().concatenate(Dataset.from_tensors(tf.zeros(0, tf.string)))
        return flat_map(runs.scan(tf.zeros(2, tf.int64), count), checked)

    def _faults(self, path: tf.Tensor, size: tf.Tensor, decoded: tf.Tensor) -> Dataset:
        """Has an element if a file has ended after `decoded` bytes, which are not all of it."""

        def one_if(condition: tf.Tensor) -> tf.Tensor:
            return tf.cast(condition & (decoded >= 0), tf.int64)

        if self._compression == "none":
            return Dataset.from_tensors("").take(one_if(tf.not_equal(size, decoded)))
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
        return larger.concatenate(rest.take(one_if(tf.not_equal(size, decoded % 2**32))))


@tf.autograph.experimental.do_not_convert
def _without_first(count: tf.Tensor, block: Serialized) -> tuple[tf.Tensor, Serialized]:
    """Leaves out up to `count` records of a block, and says how many are still to be left out."""
    left = tf.maximum(count - tf.size(block.places, tf.int64), 0)
    return left, Serialized(block.records[count:], block.places[count:])


@tf.autograph.experimental.do_not_convert
def _has_records(block: Serialized) -> tf.Tensor:
    return tf.size(block.places) > 0
