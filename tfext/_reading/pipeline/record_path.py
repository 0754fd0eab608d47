"""Reads TFRecord files so that the iterator can go into a checkpoint.

TensorFlow's ops keep all the state: which records come, and in what order. Python converts each
parsed block of them with the stages that serve every format, and remembers nothing.
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext._compat import flat_map, map_each
from tfext._core import Field
from tfext._examples import stored_dtype
from tfext._reading.formats import Chunk, DataError, TFRecord, error_context, examples
from tfext._reading.formats.examples import Seen
from tfext._reading.formats.records import Records
from tfext._reading.formats.tfrecord import TFRecordDecoder
from tfext._reading.pipeline.bridge import Packed, map_to_blocks
from tfext._reading.pipeline.reader import Reader
from tfext._reading.pipeline.record_order import ROWS_PER_FILE, RecordOrder, Serialized
from tfext._reading.pipeline.scan import first_problem
from tfext._reading.pipeline.stream import Stream
from tfext._reading.pipeline.values import KeptField

Features = tuple[examples.Feature, ...]
_MAX_ASKED_FILES = 64
_ASKED_RECORDS = 16


def record_blocks(stream: Stream) -> tf.data.Dataset | None:
    """The stream's packed batches in blocks, or None if ordering its rows needs Python."""
    reader, scan = stream.reader, stream.reader.scan
    if not (decoders := _plain_decoders(stream)):
        return None
    with error_context(scan.first.name):
        found, record_bytes = decoders[0].sample(scan.first.keys)
    seen = {key: found.get(key, Seen()) for key in scan.first.keys}
    files = [decoder.records for decoder in decoders[1:]]
    if not all(_is_simple(field, seen[field.key], reader) for field in reader.inputs.values()):
        return None
    if not all(_agrees(file, seen) for file in files[:: len(files) // _MAX_ASKED_FILES + 1]):
        return None
    blocks = RecordOrder(stream, files, record_bytes).blocks()
    features = tuple(examples.Feature(k, one.dtype, one.has_steps) for k, one in seen.items())
    parsed = flat_map(blocks.prefetch(1), functools.partial(_parsed, features)).prefetch(1)
    pack = functools.partial(_packed, stream, features)
    return map_to_blocks(parsed, pack, reader.packer.width).prefetch(2)


def _parsed(features: Features, block: Serialized) -> tf.data.Dataset:
    """One element: a block's parsed tensors, with its records only if they cannot be parsed."""
    parse, one = examples.flat_parser(features), tf.data.Dataset.from_tensors(block)
    parsed = map_each(one, lambda own: (parse(own.records), own.places, own.records[:0]))
    refused = map_each(one, lambda own: (parse(own.records[:0]), own.places, own.records))
    return parsed.ignore_errors().concatenate(refused).take(1)


def _packed(
    stream: Stream,
    features: Features,
    parsed: dict[str, np.ndarray],
    places: np.ndarray,
    refused: np.ndarray,
) -> list[Packed]:
    """The batches of a block, whose records may come from any of the files."""
    reader, size = stream.reader, stream.order.batch_size
    files, rows = np.divmod(places, ROWS_PER_FILE)
    if not len(refused):
        chunk = Chunk(examples.to_arrow(parsed, features), reader.scan.first, rows, len(rows))
        with contextlib.suppress(ValueError):
            finished = _finished(reader, chunk)
            return list(reader.packer.pack(finished[: stream.order.steps(len(rows)) * size], size))
    # A file at a time, so that the error names the right one.
    for number in np.unique(files):
        fragment, is_own = reader.scan.fragments[number], files == number
        with error_context(fragment.name):
            if len(refused):
                examples.parse(tf.constant(refused[is_own]), features)
            else:
                _finished(reader, dataclasses.replace(chunk.filter(is_own), fragment=fragment))
    raise ValueError(f"{fragment.name} or a file that is read beside it cannot be parsed.")


def _finished(reader: Reader, stored: Chunk) -> pa.RecordBatch:
    chunk = reader.finish(stored)
    if chunk.problems:
        raise DataError(first_problem(chunk))
    return chunk.batch


def _plain_decoders(stream: Stream) -> list[TFRecordDecoder]:
    """That of the source's first file and then the shard's, if TensorFlow can order their rows."""
    scan, order = stream.reader.scan, stream.order
    fragments = [scan.first, *scan.fragments]
    decoders = [one.decoder for one in fragments if isinstance(one.decoder, TFRecordDecoder)]
    takes_turns = order.block_length or (order.seed is None and (order.cycle_length or 1) > 1)
    drops_rows = scan.selection.skip_bad_rows or any(f is not scan.shard for f in scan.filters)
    if takes_turns or drops_rows or len(decoders) < len(fragments):
        return []
    if any(type(one.format) is not TFRecord or one.folder_values(one.keys) for one in fragments):
        return []
    compressions = {decoder.records.compression for decoder in decoders[1:]}
    is_native = all(decoder.records.is_native for decoder in decoders)
    return decoders if is_native and compressions in ({"none"}, {"gzip"}) else []


def _is_simple(field: Field, seen: Seen, reader: Reader) -> bool:
    """Whether a field takes this path. The paths shuffle differently, so this must not change."""
    is_converted = seen.dtype != field.dtype
    if seen.dtype is None or field.dtype != stored_dtype(field.dtype):
        return False
    if is_converted and (seen.dtype == tf.string or isinstance(field, KeptField)):
        return False
    if seen.has_steps and not (field.sequence and (field.categorical or field.step_size == 1)):
        return False
    weighed = [reader.inputs[key] for key in field.weighs]
    if weighed and any(one.sparse or one.sequence for one in [field, *weighed]):
        return False
    return field.shape is None or field.dtype != tf.string


def _agrees(file: Records, seen: Mapping[str, Seen]) -> bool:
    """Whether a file's first records store each feature as the first file does."""
    found: dict[str, Seen] = {}
    try:
        for batch in itertools.islice(file.batches(_ASKED_RECORDS), 1):
            for record in batch.numpy():
                examples.observe(record, found)
    except (tf.errors.OpError, DecodeError):
        return False
    return all(one[:2] == seen[k][:2] for k, one in found.items() if one.dtype and k in seen)
