"""Reads TFRecord files without Python, where the options and the fields allow it."""

import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext._core.failing import coming_from, fail_with
from tfext._examples.parser import parse, parse_steps
from tfext._reading.formats.examples import Seen, observe
from tfext._reading.formats.format import naming
from tfext._reading.formats.records import Records
from tfext._reading.formats.tfrecord import TFRecord
from tfext._reading.pipeline.outputs import Outputs
from tfext._reading.pipeline.stream import Stream
from tfext._reading.stock.features import finished, is_simple
from tfext._reading.stock.records import Chunk, Dataset, RecordBatches, plain

_MAX_ASKED_FILES = 64
_ASKED_RECORDS = 16


def stock_dataset(stream: Stream) -> Dataset | None:
    """The stream's batches, or None if something needs Python."""
    outputs, source = stream.outputs, stream.outputs.source
    format, parts = source.first.format, source.parts
    if stream.selection.filters or stream.selection.skip_bad_rows or stream.block_length:
        return None
    if (stream.seed is None and (stream.cycle_length or 1) > 1) or type(format) is not TFRecord:
        return None
    if any(part.format != format or part.folder_values(part.keys) for part in parts):
        return None
    files = [format._records(part.location) for part in parts]
    compressions = {file.compression for file in files}
    if compressions not in ({"none"}, {"gzip"}) or not all(file.is_native for file in files):
        return None
    with naming(source.first.name):
        found, record_bytes = format._sample(source.first.location, source.first.keys)
    seen = {key: found.get(key, Seen()) for key in source.first.keys}
    if not all(is_simple(f, seen[f.key], outputs.wanted) for f in outputs.wanted.values()):
        return None
    if not all(_agrees(file, seen) for file in files[:: len(files) // _MAX_ASKED_FILES + 1]):
        return None
    return _parsed(RecordBatches(stream, files, record_bytes), outputs, seen)


def _agrees(file: Records, seen: Mapping[str, Seen]) -> bool:
    """Whether a file's first records store each feature as the first file does."""
    found: dict[str, Seen] = {}
    try:
        for batch in itertools.islice(file.batches(_ASKED_RECORDS), 1):
            for record in batch.numpy():
                observe(record, found)
    except (tf.errors.OpError, DecodeError):
        return False
    return all(each[:2] == seen[k][:2] for k, each in found.items() if each.dtype and k in seen)


def _parsed(batches: RecordBatches, outputs: Outputs, seen: Mapping[str, Seen]) -> Dataset:
    """A batch that fails is taken again a record at a time, so that the error can name the row."""

    @plain
    def alone(record: tf.Tensor, place: tf.Tensor, problem: tf.Tensor) -> Any:
        path, row = batches.origin(place)
        text = tf.strings.join([path, ": a record cannot be parsed. Row ", row, problem])
        with tf.control_dependencies([fail_with(tf.where(tf.equal(problem, ""), "", text))]):
            record = tf.identity(record)
        with coming_from(tf.strings.join([path, ", row ", row])):
            return finished(record[None], outputs, seen)

    @plain
    def judged(record: tf.Tensor, place: tf.Tensor) -> Dataset:
        return _problem(record, seen).map(plain(lambda problem: (record, place, problem)))

    @plain
    def batch(chunk: Chunk) -> Dataset:
        records, places = chunk
        whole = _attempt(records, lambda records: finished(records, outputs, seen))
        rows = Dataset.from_tensor_slices((records, places)).flat_map(judged)
        last = records[0], places[0], " or one near it is the cause."
        rows = rows.concatenate(Dataset.from_tensors(last)).map(alone)
        return whole.concatenate(rows.skip(tf.size(places, tf.int64))).take(1)

    cores = os.cpu_count() or 1
    return batches.dataset().interleave(batch, cores, num_parallel_calls=cores, deterministic=True)


def _attempt(value: tf.Tensor, function: Callable[[tf.Tensor], Any]) -> Dataset:
    """The function's result, or nothing if it fails."""
    return Dataset.from_tensors(value).map(plain(function)).ignore_errors()


def _problem(record: tf.Tensor, seen: Mapping[str, Seen]) -> Dataset:
    """The end of a sentence on why TensorFlow's parser refuses a record, or else empty text."""

    def nothing_after(parsed: Any) -> tf.Tensor:
        """Depends on the parser's results, so that it has to run."""
        sizes = map(tf.size, tf.nest.flatten(parsed, expand_composites=True))
        return tf.where(tf.add_n(list(sizes)) < 0, "?", "")

    def whole(record: tf.Tensor) -> tf.Tensor:
        lists, steps = ({k: s.dtype for k, s in seen.items() if s.has_steps == b} for b in (0, 1))
        return nothing_after([parse(record[None], lists), parse_steps(record[None], steps)])

    def mistyped(dtype: tf.DType) -> Dataset:
        def one(key: tf.Tensor) -> tf.Tensor:
            parsed = tf.raw_ops.ParseExample(
                serialized=record[None],
                names=[],
                sparse_keys=[key],
                sparse_types=[dtype],
                dense_keys=[],
                dense_defaults=[],
                dense_shapes=[],
            )
            return nothing_after(parsed.sparse_values)

        def judged(key: tf.Tensor) -> Dataset:
            text = [" is no tf.train.Example, or does not hold '", key, f"' as {dtype.name}."]
            return (
                _attempt(key, one).concatenate(Dataset.from_tensors(tf.strings.join(text))).take(1)
            )

        keys = Dataset.from_tensor_slices([k for k, each in seen.items() if each.dtype == dtype])
        return keys.flat_map(plain(judged)).filter(plain(lambda text: tf.not_equal(text, "")))

    found = _attempt(record, whole)
    for dtype in dict.fromkeys(each.dtype for each in seen.values()):
        found = found.concatenate(mistyped(dtype))
    return found.concatenate(Dataset.from_tensors(" holds a feature list of another type.")).take(1)
