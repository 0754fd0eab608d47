"""Turns a stream of Arrow rows into a `tf.data.Dataset`."""

import itertools
from collections.abc import Iterator

import tensorflow as tf

from tfext._compat import map_each
from tfext._core import fail_with
from tfext._reading.pipeline.bridge import Block, as_block, fault_block, from_blocks
from tfext._reading.pipeline.interrupts import interruptible
from tfext._reading.pipeline.record_path import record_blocks
from tfext._reading.pipeline.stream import Stream

_BLOCK_ROWS = 8192
_MAX_BLOCKS_AHEAD = 8


def to_dataset(stream: Stream) -> tf.data.Dataset:
    """The last stage: hands the stream's batches to TensorFlow, several at a time."""
    spec, packer = stream.reader.spec, stream.reader.packer

    def unpack(fault: tf.Tensor, *packed: tf.Tensor) -> object:
        with tf.control_dependencies([fail_with(fault)]):
            return spec.arrange(packer.unpack(packed))

    blocks = record_blocks(stream)
    dataset = map_each((_blocks(stream) if blocks is None else blocks).unbatch(), unpack)
    if stream.order.epochs is None:
        dataset = dataset.repeat()  # Which makes its cardinality infinite.
    elif (length := stream.length()) is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))

    options = tf.data.Options()
    # Python would otherwise hold one of the few threads that run the model's ops.
    options.threading.private_threadpool_size = 0
    # Nothing here needs tuning, and closing an iterator can wait seconds for the tuner's thread.
    options.autotune.enabled = False
    # An iterator that is made and never used must not count as an epoch.
    options.experimental_warm_start = False
    # Left to itself, TensorFlow would take some inner dataset for the list of files.
    policy = tf.data.experimental.AutoShardPolicy
    is_sharded = stream.reader.scan.selection.shard[1] > 1
    options.experimental_distribute.auto_shard_policy = policy.OFF if is_sharded else policy.DATA
    if blocks is not None:
        # Saving an iterator would otherwise take the call into Python for state that is lost.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    return dataset.prefetch(4).with_options(options)


def _blocks(stream: Stream) -> tf.data.Dataset:
    packer, order = stream.reader.packer, stream.order
    iterations, width = itertools.count(), packer.width
    # Each call into Python contends with the training loop for the GIL, so one brings many batches.
    batches_per_block = min(max(_BLOCK_ROWS // order.batch_size, 1), 256)

    def blocks(iteration: int) -> Iterator[Block]:
        try:
            for window in stream.windows(iteration):
                batches = packer.pack(window, order.batch_size)
                del window
                while some := list(itertools.islice(batches, batches_per_block)):
                    yield as_block(some)
        except ValueError as fault:
            yield fault_block(str(fault), width)

    dataset = from_blocks(lambda: interruptible(blocks(next(iterations)), width), width)
    # Enough blocks to train on while the next shuffle buffer fills.
    ahead = 0 if order.seed is None else order.shuffle_buffer // _BLOCK_ROWS
    return dataset.prefetch(min(max(ahead, 2), _MAX_BLOCKS_AHEAD))
