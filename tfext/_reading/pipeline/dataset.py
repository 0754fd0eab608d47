"""Turns a stream of Arrow rows into a `tf.data.Dataset`."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._reading.pipeline.bridge import Block, from_blocks
from tfext._reading.pipeline.packing import Packer
from tfext._reading.pipeline.stream import Stream

_BLOCK_ROWS = 8192
_MAX_BLOCKS_AHEAD = 8


def to_dataset(stream: Stream) -> tf.data.Dataset:
    outputs = stream.outputs
    packer = Packer(outputs.fields, outputs.schema)
    iterations = itertools.count()
    # Each call into Python contends with the training loop for the GIL, so one brings many batches.
    batches_per_block = min(max(_BLOCK_ROWS // stream.batch_size, 1), 256)

    def blocks() -> Iterator[Block]:
        """Yields several batches at a time, each as a fault's message and what `packer` makes."""
        try:
            for window in stream.windows(next(iterations)):
                batches = ([b"", *packed] for packed in packer.pack(window, stream.batch_size))
                del window
                while block := list(itertools.islice(batches, batches_per_block)):
                    yield tuple(np.array(block, object).T)
        except ValueError as fault:
            # Raised here, it would reach the user inside a traceback.
            yield tuple(np.array([[_unescaped(str(fault))] + [b""] * packer.width], object).T)

    @tf.autograph.experimental.do_not_convert
    def unpack(fault: tf.Tensor, *packed: tf.Tensor) -> Any:
        with tf.control_dependencies([tf.raw_ops.Assert(condition=fault == "", data=[fault])]):
            return outputs.arrange(packer.unpack(packed))

    dataset = from_blocks(blocks, 1 + packer.width)
    # Enough blocks to train on while the next shuffle buffer fills.
    ahead = 0 if stream.seed is None else stream.shuffle_buffer // _BLOCK_ROWS
    dataset = dataset.prefetch(min(max(ahead, 2), _MAX_BLOCKS_AHEAD)).unbatch().map(unpack)
    if (length := stream.length()) is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))

    options = tf.data.Options()
    # Python would otherwise hold one of the few threads that run the model's ops.
    options.threading.private_threadpool_size = 0
    # Nothing here needs tuning, and closing an iterator can wait seconds for the tuner's thread.
    options.autotune.enabled = False
    # An iterator that is made and never used must not count as an epoch.
    options.experimental_warm_start = False
    if stream.shard[1] > 1:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.prefetch(4).with_options(options)


def _unescaped(message: str) -> bytes:
    """Replaces quotes, before each of which an assertion would print a backslash."""
    return re.sub("['\"]", "`", message).encode(errors="replace")
