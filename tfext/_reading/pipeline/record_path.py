"""Reads TFRecord files so that the iterator can go into a checkpoint.

TensorFlow's ops keep all the state: which records come, and in what order. Python converts each
parsed block of them with the stages that serve every format, and remembers nothing.

A checkpoint names each state by the chain of datasets above it, and holds the blocks in transit.
So that chain, from here through `bridge.py` to `read`, is saved format, as its elements are.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext._compat import Dataset, datasets, flat_map, interleave, map_each
from tfext._core import Field, fail_with
from tfext._examples import stored_dtype
from tfext._reading.formats import Chunk, TFRecord, error_context, tfrecord
from tfext._reading.formats.tfrecord import FRAME_BYTES, Records, Seen, TFRecordDecoder
from tfext._reading.pipeline.bridge import batches_per_block, map_in_python
from tfext._reading.pipeline.packing import Packed
from tfext._reading.pipeline.planning import MAX_WINDOW_BYTES, ReadPlan
from tfext._reading.pipeline.reader import Reader
from tfext._reading.pipeline.scan import BadRows
from tfext._reading.pipeline.values import KeptField

Features = tuple[tfrecord.Feature, ...]
_MAX_ASKED_FILES = 64
_ASKED_RECORDS = 16
_RUN_BYTES = 1 << 20
_BLOCK_BYTES = 8 << 20
_MAX_DRAWS = 1000
_ROWS_PER_FILE = 2**40


class _Serialized(NamedTuple):
    """Some records, each with its place: its file's number times `_ROWS_PER_FILE`, plus its row."""

    records: tf.Tensor
    places: tf.Tensor

    def take(self, positions: tf.Tensor) -> "_Serialized":
        return _Serialized(tf.gather(self.records, positions), tf.gather(self.places, positions))


def record_batches(plan: ReadPlan) -> Dataset | None:
    """The plan's packed batches, or None if ordering its rows needs Python."""
    reader, scan = plan.reader, plan.reader.scan
    if not (decoders := _plain_decoders(plan)):
        return None
    with error_context(scan.first.name):
        found, record_bytes = decoders[0].sample(scan.first.keys)
    seen = {key: found.get(key, Seen()) for key in scan.first.keys}
    files = [decoder.records for decoder in decoders[1:]]
    if not all(_is_simple(field, seen[field.key], reader) for field in reader.inputs.values()):
        return None
    if not all(_agrees(file, seen) for file in files[:: len(files) // _MAX_ASKED_FILES + 1]):
        return None
    blocks = _RecordOrder(plan, files, record_bytes).blocks()
    features = tuple(tfrecord.Feature(k, one.dtype, one.has_steps) for k, one in seen.items())
    parsed = flat_map(blocks.prefetch(1), functools.partial(_parsed, features)).prefetch(1)
    pack = functools.partial(_packed, plan, features)
    return map_in_python(parsed, pack, reader.packer.width)


def _parsed(features: Features, block: _Serialized) -> Dataset:
    """One element: a block's parsed tensors, with its records only if they cannot be parsed."""

    def with_tensors(own: _Serialized) -> tuple[object, ...]:
        return tfrecord.flat_tensors(own.records, features), own.places, own.records[:0]

    def with_records(own: _Serialized) -> tuple[object, ...]:
        return tf.nest.map_structure(_blank, parsed.element_spec[0]), own.places, own.records

    one = Dataset.from_tensors(block)
    parsed = map_each(one, with_tensors)
    refused = map_each(one, with_records)
    return parsed.ignore_errors().concatenate(refused).take(1)


def _blank(spec: tf.TensorSpec) -> tf.Tensor:
    return tf.zeros([size or 0 for size in spec.shape], spec.dtype)


def _packed(
    plan: ReadPlan,
    features: Features,
    parsed: dict[str, np.ndarray],
    places: np.ndarray,
    refused: np.ndarray,
) -> list[Packed]:
    """The batches of a block, whose records may come from any of the files."""
    reader, size = plan.reader, plan.order.batch_size
    bad_rows = BadRows(are_skipped=False)
    files, rows = np.divmod(places, _ROWS_PER_FILE)
    if not len(refused):
        chunk = Chunk(tfrecord.to_arrow(parsed, features), reader.scan.first, rows, len(rows))
        with contextlib.suppress(ValueError):
            finished = bad_rows.drop(reader.finish(chunk)).batch
            return list(reader.packer.pack(finished[: plan.order.steps(len(rows)) * size], size))
    # A file at a time, so that the error names the right one.
    for number in np.unique(files):
        fragment, is_own = reader.scan.fragments[number], files == number
        with error_context(fragment.name):
            if len(refused):
                tfrecord.parse(tf.constant(refused[is_own]), features)
            else:
                own = dataclasses.replace(chunk.filter(is_own), fragment=fragment)
                bad_rows.drop(reader.finish(own))
    raise ValueError(f"{fragment.name} or a file that is read beside it cannot be parsed.")


def _plain_decoders(plan: ReadPlan) -> list[TFRecordDecoder]:
    """The decoders of the first file and the shard's, if TensorFlow can order their rows."""
    scan, order = plan.reader.scan, plan.order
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
                tfrecord.observe(record, found)
    except (tf.errors.OpError, DecodeError):
        return False
    return all(
        (own.dtype, own.has_steps) == (seen[key].dtype, seen[key].has_steps)
        for key, own in found.items()
        if own.dtype and key in seen
    )


class _RecordOrder:
    """The stages interleave and shuffle for the records of `files`, in TensorFlow's ops."""

    def __init__(self, plan: ReadPlan, files: Sequence[Records], record_bytes: int) -> None:
        self._plan, self._order, self._scan = plan, plan.order, plan.reader.scan
        self._record_bytes, self._compression = record_bytes, files[0].compression
        batches = batches_per_block(plan.order.batch_size, _BLOCK_BYTES // record_bytes)
        self._block_rows = batches * plan.order.batch_size
        # In order, a run is a block and need not be copied. Shuffling holds one for each group.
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
            return datasets.scan(blocks, passed, _without_first).filter(_has_records)

        # Counts an epoch's steps, as far as that matters. If it has none, there is nothing more.
        batches = datasets.rebatch(self._in_order(), order.batch_size, order.drop_remainder)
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
            return datasets.rebatch(self._in_order(), self._block_rows)
        order, groups = self._order, self._plan.groups

        def permutation(length: tf.Tensor, number: tf.Tensor) -> tf.Tensor:
            positions = tf.range(tf.cast(length, tf.int64))
            return tf.random.experimental.stateless_shuffle(positions, [seed, number], "philox")

        def group(start: tf.Tensor, count: tf.Tensor, turn: tf.Tensor) -> Dataset:
            files = Dataset.from_tensor_slices(start + permutation(count, -1 - start))
            turns = datasets.rebatch(flat_map(files, self._file), turn)
            # Copied, since TensorFlow logs an error for each slice of a slice that it rebatches.
            return map_each(turns, lambda run: run.take(tf.range(tf.size(run.places))))

        def shuffled(number: tf.Tensor, window: _Serialized) -> Dataset:
            positions = Dataset.from_tensors(permutation(tf.size(window.places), number))
            return map_each(datasets.rebatch(positions, self._block_rows), window.take)

        fitting = max(MAX_WINDOW_BYTES // self._record_bytes, 1)
        rows = order.whole_batches(min(order.shuffle_buffer, fitting))
        starts = np.cumsum([0, *(len(one.fragments) for one in groups)])
        shares = np.array([one.rows for one in groups])
        shares = shares / shares.sum()
        # A window holds whole rounds, and a round enough rows to divide among the groups.
        turns = np.maximum(np.round(shares * rows / (4 if rows > 4096 else 1)), 1).astype(np.int64)
        described = Dataset.from_tensor_slices((starts[:-1], np.diff(starts), turns))
        windows = datasets.rebatch(interleave(described, group, len(groups)), rows)
        return flat_map(windows.enumerate().prefetch(1), shuffled)

    def _file(self, number: tf.Tensor) -> Dataset:
        """A file's records in runs, and then an error unless they make up the whole file."""
        path, shard = tf.gather(self._paths, number), self._scan.shard
        size = tf.gather(tf.constant(self._sizes, tf.int64), number)

        # Also gives the bytes that were read, after the last run, and -1 before.
        def count(
            before: tf.Tensor, records: tf.Tensor
        ) -> tuple[tf.Tensor, tuple[_Serialized, tf.Tensor]]:
            length = tf.size(records, tf.int64)
            held = tf.reduce_sum(tf.cast(tf.strings.length(records), tf.int64))
            rows = before[0] + tf.range(length)
            run = _Serialized(records, number * _ROWS_PER_FILE + rows)
            if shard:
                first = tf.gather(np.array([*shard.first_rows.values()], np.int64), number)
                run = run.take(tf.where(tf.equal(rows % shard.count, first))[:, 0])
            after = before + tf.stack([length, held + FRAME_BYTES * length])
            return after, (run, tf.where(length > 0, np.int64(-1), after[1]))

        def checked(run: _Serialized, decoded: tf.Tensor) -> Dataset:
            faults = map_each(self._faults(path, size, decoded), lambda _: fail(run, decoded))
            return faults.concatenate(Dataset.from_tensors(run).take(tf.size(run.places, tf.int64)))

        def fail(run: _Serialized, decoded: tf.Tensor) -> _Serialized:
            cause = ": is cut off or damaged after byte "
            change = ", or has changed since `read` was called."
            message = tf.strings.join([path, cause, tf.as_string(decoded), change])
            with tf.control_dependencies([fail_with(message)]):
                return _Serialized(*map(tf.identity, run))

        runs = tfrecord.record_dataset(path, self._compression)
        runs = runs.batch(self._run_rows)
        # An error ends the file early, and is reported with the file's name.
        runs = runs.ignore_errors().concatenate(Dataset.from_tensors(tf.zeros(0, tf.string)))
        return flat_map(datasets.scan(runs, tf.zeros(2, tf.int64), count), checked)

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


def _without_first(count: tf.Tensor, block: _Serialized) -> tuple[tf.Tensor, _Serialized]:
    """Leaves out up to `count` records of a block, and says how many are still to be left out."""
    left = tf.maximum(count - tf.size(block.places, tf.int64), 0)
    return left, _Serialized(block.records[count:], block.places[count:])


@tf.autograph.experimental.do_not_convert
def _has_records(block: _Serialized) -> tf.Tensor:
    return tf.size(block.places) > 0
