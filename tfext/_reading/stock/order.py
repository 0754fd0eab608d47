"""Batches of serialized records, in the order that the options of `read` ask for."""

import numpy as np
import tensorflow as tf

from tfext._compat.datasets import Dataset, each, flat_map, interleave
from tfext._reading.pipeline.rows import MAX_WINDOW_BYTES
from tfext._reading.pipeline.stream import Stream
from tfext._reading.stock.chunks import Chunk, Chunks

_MAX_DRAWS = 1000


class Order:
    def __init__(self, stream: Stream, chunks: Chunks) -> None:
        self._stream, self._chunks = stream, chunks

    def batches(self) -> Dataset:
        stream, start = self._stream.order, self._stream.order.start_step
        seeds = self._seeds()
        if stream.epochs and not start:
            return flat_map(seeds, self._epoch)

        def resume(steps: tf.Tensor) -> Dataset:
            steps = tf.size(steps, tf.int64)
            return flat_map(seeds.skip(start // steps), self._epoch).skip(start % steps)

        # Counts an epoch's steps, as far as that matters. If it has none, there is nothing more.
        steps = each(self._batched(self._in_order()).take(start + 1), lambda *_: True)
        return flat_map(steps.batch(start + 1), resume)

    def _seeds(self) -> Dataset:
        """A seed for each epoch. Unless there is no end, each iteration goes on with new ones."""
        stream = self._stream.order
        entropy = np.random.SeedSequence(
            [stream.seed or 0, self._stream.reader.scan.selection.shard[0]]
        )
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
        draws = flat_map(Dataset.range(count), lambda _: one).batch(count)
        epochs = Dataset.range(stream.epochs)
        return flat_map(draws, lambda d: each(epochs, lambda e: d[e % count] + e // count))

    def _in_order(self) -> Dataset:
        return flat_map(
            Dataset.range(len(self._stream.reader.scan.fragments)), self._chunks.of_file
        )

    def _batched(self, chunks: Dataset) -> Dataset:
        return chunks.rebatch(self._stream.order.batch_size, self._stream.order.drop_remainder)

    def _epoch(self, seed: tf.Tensor) -> Dataset:
        stream = self._stream.order
        if stream.seed is None:
            return self._batched(self._in_order())

        def permutation(length: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
            order = tf.range(tf.cast(length, tf.int64))
            return tf.random.experimental.stateless_shuffle(order, [seed, number], "philox")

        rows = min(stream.shuffle_buffer, max(MAX_WINDOW_BYTES // self._chunks.record_bytes, 1))
        rows += -rows % stream.batch_size
        starts = np.cumsum([0, *(len(lane.fragments) for lane in self._stream.lanes)])
        shares = np.array([lane.rows for lane in self._stream.lanes])
        shares = shares / shares.sum()
        # A window holds whole rounds, and a round enough rows to divide among the lanes.
        turns = np.maximum(np.round(shares * rows / (4 if rows > 4096 else 1)), 1).astype(np.int64)

        def lane(start: tf.Tensor, count: tf.Tensor, turn: tf.Tensor) -> Dataset:
            files = Dataset.from_tensor_slices(start + permutation(count, -1 - start))
            # Copied, since TensorFlow logs an error for each slice of a slice that it rebatches.
            turns = flat_map(files, self._chunks.of_file).rebatch(turn)
            return each(turns, lambda chunk: _take(chunk, tf.range(tf.size(chunk.places))))

        def shuffled(number: tf.Tensor, window: Chunk) -> Dataset:
            order = permutation(tf.size(window.places), number)
            orders = Dataset.from_tensors(order).rebatch(stream.batch_size, stream.drop_remainder)
            return each(orders, lambda at: _take(window, at))

        lanes = Dataset.from_tensor_slices((starts[:-1], np.diff(starts), turns))
        windows = interleave(lanes, lane, len(turns)).rebatch(rows)
        return flat_map(windows.enumerate().prefetch(1), shuffled)


def _take(chunk: Chunk, positions: tf.Tensor) -> Chunk:
    return Chunk(*(tf.gather(part, positions) for part in chunk))
