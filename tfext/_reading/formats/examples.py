"""From serialized `tf.Example`s and `tf.SequenceExample`s to Arrow, with TensorFlow's parser."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext import _examples
from tfext._reading.formats.arrays import binary_array, offsets_of
from tfext._reading.formats.errors import DataError, reason

_DTYPES = {"bytes_list": tf.string, "int64_list": tf.int64, "float_list": tf.float32}


class Feature(NamedTuple):
    key: str
    dtype: tf.DType
    has_steps: bool  # It is in a SequenceExample's feature lists.


class Seen(NamedTuple):
    """What some records show of a feature."""

    dtype: tf.DType | None = None
    has_steps: bool = False
    is_nested: bool = False  # A step holds several values.


def observe(record: bytes, found: dict[str, Seen]) -> None:
    """Adds what a record shows of its features to `found`."""
    # An Example is encoded as a SequenceExample with no feature lists is.
    example = tf.train.SequenceExample.FromString(record)
    named = [(key, [one], False) for key, one in example.context.feature.items()]
    named += [
        (key, steps.feature, True) for key, steps in example.feature_lists.feature_list.items()
    ]
    for key, steps, has_steps in named:
        seen = found.get(key, Seen())
        if not seen.dtype or (has_steps and not seen.is_nested):
            kinds = [(step, kind) for step in steps if (kind := step.WhichOneof("kind"))]
            is_nested = has_steps and any(len(getattr(s, kind).value) > 1 for s, kind in kinds)
            dtype = seen.dtype or (_DTYPES[kinds[0][1]] if kinds else None)
            found[key] = Seen(dtype, has_steps, is_nested)


def parse(records: tf.Tensor, features: tuple[Feature, ...]) -> dict[str, np.ndarray]:
    """Turns a batch of records into a few flat arrays, for `to_arrow`."""
    try:
        # In this thread, since the caller may be holding the last one of the shared pool.
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            return {name: tensor.numpy() for name, tensor in flat_parser(features)(records).items()}
    except tf.errors.InvalidArgumentError as error:
        raise DataError(f"a record cannot be parsed. {reason(error)}") from None
    except UnicodeDecodeError:  # TensorFlow's message quotes the record.
        raise DataError("a record is not a tf.train.Example message.") from None


@functools.lru_cache(maxsize=64)
def flat_parser(features: tuple[Feature, ...]) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
    """The function behind `parse`, which also runs in a graph."""

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def flat(records: tf.Tensor) -> dict[str, tf.Tensor]:
        parsed = _parse(records, features)
        splits = [split for _, *splits in parsed for split in splits]
        tensors = {
            "splits": tf.concat(splits or [tf.zeros(0, tf.int32)], 0),
            "bytes": tf.reduce_sum(tf.strings.length(records)),
            "rows": tf.size(records),
        }
        for dtype in {feature.dtype for feature in features}:
            values = [values for values, *_ in parsed if values.dtype == dtype]
            if dtype == tf.string:
                tensors["text"] = tf.stack([tf.strings.reduce_join(part, 0) for part in values])
                values = [tf.strings.length(part) for part in values]
            tensors[dtype.name] = tf.concat(values, 0)
        return tensors

    return flat


def _parse(records: tf.Tensor, features: tuple[Feature, ...]) -> list[list[tf.Tensor]]:
    """Returns each feature's values, followed by its row splits from the outermost in."""
    context, steps = (
        {key: dtype for key, dtype, has in features if has == has_steps}
        for has_steps in (False, True)
    )
    found = _examples.parse(records, context)
    for key, lists in _examples.parse_steps(records, steps).items():
        found[key] = [lists.flat_values, *lists.nested_row_splits]
    return [found[feature.key] for feature in features]


def to_arrow(tensors: dict[str, np.ndarray], features: tuple[Feature, ...]) -> pa.RecordBatch:
    rows = int(tensors["rows"])
    texts = iter(tensors.get("text", ()))
    used = dict.fromkeys(tensors, 0)

    def take(name: str, count: int) -> np.ndarray:
        used[name] += count
        return tensors[name][used[name] - count : used[name]]

    columns = []
    for _, dtype, has_steps in features:
        splits = take("splits", rows + 1)
        inner = take("splits", splits[-1] + 1) if has_steps else splits
        numbers = take(dtype.name, inner[-1])
        is_text = dtype == tf.string
        column = binary_array(next(texts), offsets_of(numbers)) if is_text else pa.array(numbers)
        lengths = inner[1:] - inner[:-1]
        if lengths.max(initial=0) > 1:
            column = pa.ListArray.from_arrays(
                inner.astype(np.int32), column, mask=pa.array(lengths == 0)
            )
        elif len(column) < len(lengths):
            column = column.take(pa.array(inner[:-1], mask=lengths == 0))
        if has_steps:
            column = pa.ListArray.from_arrays(splits.astype(np.int32), column)
        columns.append(column)
    # With no features, where folders give all the fields, the rows still count.
    return pa.record_batch(columns or [pa.nulls(rows)], names=[f.key for f in features] or [""])
