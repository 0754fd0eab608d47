"""Turns a stream of Arrow rows into a `tf.data.Dataset`."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._core import fail_with
from tfext._reading.pipeline import interrupts
from tfext._reading.pipeline.bridge import Block, from_blocks
from tfext._reading.pipeline.stream import Stream
from tfext._reading.stock.dataset import stock_dataset
from tfext._reading.threads import one_ahead

_BLOCK_ROWS = 8192
_MAX_BLOCKS_AHEAD = 8


def to_dataset(stream: Stream) -> tf.data.Dataset:
    dataset = stock_dataset(stream)
    if dataset is None:
        dataset = _by_python(stream)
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
    return dataset.prefetch(4).with_options(options)


def _by_python(stream: Stream) -> tf.data.Dataset:
    spec, packer, order = stream.reader.spec, stream.reader.packer, stream.order
    width = 1 + packer.width
    iterations = itertools.count()
    # Each call into Python contends with the training loop for the GIL, so one brings many batches.
    batches_per_block = min(max(_BLOCK_ROWS // order.batch_size, 1), 256)

    def blocks(iteration: int) -> Iterator[Block]:
        """Yields several batches at a time, each as a fault's message and what `packer` makes."""
        try:
            for window in stream.windows(iteration):
                batches = ([b"", *packed] for packed in packer.pack(window, order.batch_size))
                del window
                while block := list(itertools.islice(batches, batches_per_block)):
                    yield tuple(np.array(block, object).T)
        except ValueError as fault:
            # Raised here, it would reach the user inside a traceback.
            yield _fault(str(fault), width)

    @tf.autograph.experimental.do_not_convert
    def unpack(fault: tf.Tensor, *packed: tf.Tensor) -> Any:
        with tf.control_dependencies([fail_with(fault)]):
            return spec.arrange(packer.unpack(packed))

    dataset = from_blocks(lambda: _patiently(blocks(next(iterations)), width), width)
    # Enough blocks to train on while the next shuffle buffer fills.
    ahead = 0 if order.seed is None else order.shuffle_buffer // _BLOCK_ROWS
    return dataset.prefetch(min(max(ahead, 2), _MAX_BLOCKS_AHEAD)).unbatch().map(unpack)


def _patiently(blocks: Iterator[Block], width: int) -> Iterator[Block]:
    """Adds empty blocks while the next is long in coming, or a fault if Ctrl-C comes first."""
    nothing = (np.empty(0, object),) * width
    ahead = one_ahead(blocks, meanwhile=nothing)
    for block in ahead:
        if block is nothing:
            with interrupts.watching() as is_interrupted:
                while block is nothing:
                    yield _fault("Reading was interrupted.", width) if is_interrupted() else nothing
                    block = next(ahead, ())
        if block:
            yield block


def _fault(message: str, width: int) -> Block:
    return tuple(np.array([[message.encode(errors="replace")] + [b""] * (width - 1)], object).T)
