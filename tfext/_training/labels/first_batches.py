"""A look at the first batches of the training data that leaves them all to be trained on."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tfext._reading import labels_of
from tfext._training.heads.base import Targets
from tfext._training.loop import Batch

SAMPLE_ROWS = 32_768
_MOST_BATCHES = 1024
_FURTHEST_BATCH = 16_384


def first_targets(
    data: Any, rows: int = SAMPLE_ROWS, steps: float = math.inf
) -> tuple[list[Targets], Any]:
    """The labels and weights of about the first `rows` rows, and the data to train on instead.

    Args:
        data: Batches, in any form that Keras's `fit` takes.
        rows: How many to look at.
        steps: How many batches the training will take. A generator is not read beyond them.
    """
    if isinstance(data, tf.data.Dataset):
        return _of_dataset(data, rows)
    if isinstance(data, keras.utils.PyDataset):
        numbers = itertools.islice(itertools.count(), data.num_batches)
        batches = _first_batches((data[number] for number in numbers), rows)
    elif isinstance(data, Iterator):
        batches = _first_batches(itertools.islice(data, int(min(steps, _MOST_BATCHES))), rows)
        data = (batch for batch in itertools.chain(batches, data))
    elif isinstance(data, tf.distribute.DistributedDataset):
        own = tf.distribute.get_strategy().experimental_local_results
        batches = _first_batches((each for batch in data for each in own(batch)), rows)
    else:
        batches = _first_batches(data, rows)
    return [_targets(batch) for batch in batches], data


def further_targets(data: object) -> list[Targets]:
    """The labels and weights of many more batches, from a pass of its own, which `read` allows."""
    if not (isinstance(data, tf.data.Dataset) and labels_of(data)):
        return []
    return [_targets(batch) for batch in data.take(_FURTHEST_BATCH)]


def _of_dataset(dataset: tf.data.Dataset, rows: int) -> tuple[list[Targets], tf.data.Dataset]:
    """Keeps the first pass open, and hands it out again from its start.

    A pass of its own would use up a dataset that can be read only once, and would change the order
    of a shuffled one, which depends on how many passes came before.
    """
    batches, passes = iter(dataset), iter(tf.data.Dataset.counter())
    if (first := next(batches, None)) is None:
        return [], dataset
    unconverted = tf.autograph.experimental.do_not_convert

    def following(count: int) -> tf.data.Dataset:
        """The next batches, or with -1 all. It counts first, since later stages read ahead."""
        turns = tf.data.Dataset.counter().take(count)
        found = turns.map(unconverted(lambda _: batches.get_next_as_optional()))
        found = found.take_while(unconverted(lambda batch: batch.has_value()))
        return found.map(unconverted(lambda batch: batch.get_value()))

    more = following(_batches_for(rows, first) - 1)
    sample = tf.data.Dataset.from_tensors(first).concatenate(more).cache()
    targets = [_targets(batch) for batch in sample]
    first_pass = sample.concatenate(following(-1))

    @unconverted
    def next_pass(_: tf.Tensor) -> tf.data.Dataset:
        return tf.cond(tf.equal(passes.get_next(), 0), lambda: first_pass, lambda: dataset)

    again = tf.data.Dataset.range(1).flat_map(next_pass).with_options(dataset.options())
    if (count := int(dataset.cardinality())) != tf.data.UNKNOWN_CARDINALITY:
        again = again.apply(tf.data.experimental.assert_cardinality(count))
    return targets, again


def _first_batches(batches: Iterable[Batch], rows: int) -> list[Batch]:
    stream = iter(batches)
    if (first := next(stream, None)) is None:
        return []
    return [first, *itertools.islice(stream, _batches_for(rows, first) - 1)]


def _batches_for(rows: int, batch: Batch) -> int:
    """How many batches like this one hold so many rows. Without labels there is nothing to see."""
    labels = keras.tree.flatten(_targets(batch)[0])[0]
    size = rows if labels is None or not len(labels.shape) else labels.shape[0]
    return min(math.ceil(rows / max(size, 1)), _MOST_BATCHES)


def _targets(batch: Batch) -> Targets:
    return keras.utils.unpack_x_y_sample_weight(batch)[1:]
