"""Reads TFRecord files without Python, where the options and the fields allow it."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext._compat.datasets import Dataset, each, flat_map, interleave
from tfext._core.failing import coming_from, fail_with
from tfext._examples.parser import parse, parse_steps
from tfext._reading.formats import error_context
from tfext._reading.formats.examples import Seen, observe
from tfext._reading.formats.files import File
from tfext._reading.formats.records import Records
from tfext._reading.formats.tfrecord import TFRecord, TFRecordDecoder
from tfext._reading.pipeline.reader import Reader
from tfext._reading.pipeline.stream import Stream
from tfext._reading.stock.chunks import Chunk, Chunks
from tfext._reading.stock.features import finished, is_simple
from tfext._reading.stock.order import Order

_MAX_ASKED_FILES = 64
_ASKED_RECORDS = 16
_PARALLEL_BATCHES = 4  # The same on every machine, since it is part of a saved iterator.


def stock_dataset(stream: Stream) -> Dataset | None:
    """The stream's batches, or None if something needs Python."""
    outputs, source, order = stream.reader, stream.reader.scan, stream.order
    format, parts = source.first.format, source.fragments
    if (
        any(f is not source.shard for f in source.filters)
        or source.selection.skip_bad_rows
        or order.block_length
    ):
        return None
    if (order.seed is None and (order.cycle_length or 1) > 1) or type(format) is not TFRecord:
        return None
    if any(part.format != format or part.folder_values(part.keys) for part in parts):
        return None
    files = [TFRecordDecoder(File(part.path), format).records for part in parts]
    compressions = {file.compression for file in files}
    if compressions not in ({"none"}, {"gzip"}) or not all(file.is_native for file in files):
        return None
    with error_context(source.first.name):
        found, record_bytes = TFRecordDecoder(File(source.first.path), format).sample(
            source.first.keys
        )
    seen = {key: found.get(key, Seen()) for key in source.first.keys}
    if not all(is_simple(f, seen[f.key], outputs.inputs) for f in outputs.inputs.values()):
        return None
    if not all(_agrees(file, seen) for file in files[:: len(files) // _MAX_ASKED_FILES + 1]):
        return None
    chunks = Chunks(source, files, record_bytes)
    return _parsed(Order(stream, chunks).batches(), chunks, outputs, seen)


def _agrees(file: Records, seen: Mapping[str, Seen]) -> bool:
    """Whether a file's first records store each feature as the first file does."""
    found: dict[str, Seen] = {}
    try:
        for batch in itertools.islice(file.batches(_ASKED_RECORDS), 1):
            for record in batch.numpy():
                observe(record, found)
    except (tf.errors.OpError, DecodeError):
        return False
    return all(one[:2] == seen[k][:2] for k, one in found.items() if one.dtype and k in seen)


def _parsed(batches: Dataset, chunks: Chunks, outputs: Reader, seen: Mapping[str, Seen]) -> Dataset:
    """A batch that fails is taken again a record at a time, so that the error can name the row."""

    def batch(chunk: Chunk) -> Dataset:
        whole = _attempt(chunk.records, lambda records: finished(records, outputs, seen))
        return whole.concatenate(flat_map(Dataset.from_tensors(chunk), fail)).take(1)

    def fail(chunk: Chunk) -> Dataset:
        rows = flat_map(Dataset.from_tensor_slices(chunk), judged)
        last = Chunk(chunk.records[0], chunk.places[0]), " or one near it is the cause."
        rows = rows.concatenate(Dataset.from_tensors(last))
        return each(rows, alone).skip(tf.size(chunk.places, tf.int64))

    def judged(row: Chunk) -> Dataset:
        def is_example(record: tf.Tensor) -> tf.Tensor:
            [unused] = parse(record[None], {"": tf.string}).values()
            return tf.strings.reduce_join(unused.values[:0])

        problem = Dataset.from_tensors(" is not a tf.train.Example message.")
        problem = _attempt(row.records, is_example).concatenate(problem).take(1)
        return each(problem, lambda problem: (row, problem))

    def alone(row: Chunk, problem: tf.Tensor) -> Any:
        records, (path, number) = row.records[None], chunks.origin(row.places)
        name = tf.strings.join([path, ": a record cannot be parsed. Row ", number])
        lists, steps = ({k: s.dtype for k, s in seen.items() if s.has_steps == b} for b in (0, 1))
        with tf.control_dependencies([fail_with(tf.where(problem == "", "", name + problem))]):
            parsed = (
                parse(records, lists, names=name[None]),
                parse_steps(records, steps, name[None]),
            )
        # The parser names the record only if it runs, and before the same fault stops another.
        sizes = list(map(tf.size, tf.nest.flatten(parsed, expand_composites=True)))
        with coming_from(tf.strings.join([path, ", row ", number])):
            return finished(records[: tf.add_n(sizes) + 1], outputs, seen)

    return interleave(batches.prefetch(2), batch, _PARALLEL_BATCHES, parallel=True)


def _attempt(value: tf.Tensor, function: Callable[[tf.Tensor], Any]) -> Dataset:
    """The function's result, or nothing if it fails."""
    return each(Dataset.from_tensors(value), function).ignore_errors()
