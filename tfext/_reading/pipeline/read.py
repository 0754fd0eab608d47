"""`read` and `make_input_fn`.

`read` only sets up the stages. Each iteration of its dataset then draws the rows through the four
functions below it, from `_one_epoch` down to `_to_dataset`.
"""

import itertools
import secrets
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext._compat import datasets, map_each
from tfext._core import whole_number
from tfext._reading.formats import EmptyRows, Format
from tfext._reading.pipeline.bridge import batches_per_block, from_python
from tfext._reading.pipeline.interleaving import Rows, interleave, shuffle
from tfext._reading.pipeline.packing import Packed
from tfext._reading.pipeline.planning import Order, ReadPlan
from tfext._reading.pipeline.reader import BatchSpec, Keep, Reader
from tfext._reading.pipeline.record_path import record_batches
from tfext._reading.pipeline.scan import BadRows, scan
from tfext._reading.pipeline.selection import Selection, Shares
from tfext._reading.pipeline.targets import Labels, TargetSource

_BATCH_SIZE = 256
_readers = weakref.WeakKeyDictionary[tf.data.Dataset, Reader]()  # For `reader_of`.


def read(
    source: object,
    columns: Iterable[FeatureColumn],
    *,
    label: Labels = None,
    weight: TargetSource | None = None,
    batch_size: int = _BATCH_SIZE,
    shuffle: bool = False,
    seed: int | None = None,
    epochs: int | None = 1,
    shard: tuple[int, int] | None = None,
    split: tuple[float, float] | None = None,
    split_by: str | Sequence[str] | None = None,
    where: pc.Expression | None = None,
    sample: Shares | None = None,
    keep: Keep = (),
    start_step: int = 0,
    format: Format | None = None,
    shuffle_buffer: int = 32_768,
    cycle_length: int | None = None,
    block_length: int | None = None,
    drop_remainder: bool = False,
    skip_bad_rows: bool = False,
    optional_labels: Iterable[str] = (),
) -> tf.data.Dataset:
    """Reads the fields that `columns` need into a dataset of batches.

    An element is `features`, `(features, label)` or `(features, label, weight)`. `features` maps
    each raw key to `[batch, *shape]` for a numeric column, and otherwise to `[batch, 1]` or, if the
    source holds lists, `[batch, longest]`, with `""`, -1 or 0.0 for what is absent. In CSV, lists
    are named by `Csv(lists=...)`. A key is a `tf.SparseTensor` only where its column would take
    that padding for a value.

    Args:
        source: A path, glob or folder, a list of those, a DataFrame, an Arrow table or a dict of
            arrays. A list keeps its order; the files of a folder or glob are sorted by name. A
            folder named `key=value` gives its files the field `key`.
        columns: Feature columns, which give each field's type, shape and default.
        label: A field's name, giving float32 `[batch]`; a categorical column, giving int64 ids; or
            a dense column, giving its values. A missing or unknown label is an error. A dict of
            those gives a dict of labels.
        weight: The same for each row's weight, always float32.
        batch_size: Rows per batch. An epoch's last batch may be shorter.
        shuffle: Whether to shuffle. A table is permuted whole. Files, and pieces of large ones,
            are mixed in proportion to their rows and then shuffled in a buffer. The order is new
            in each epoch, and in each iteration unless `epochs` is None.
        seed: Makes shuffling reproducible, as TensorFlow's global seed otherwise does, and picks
            the rows of `sample`.
        epochs: How many passes the dataset makes; None for no end.
        shard: `(index, count)`. The shards are disjoint and together hold every row: whole files
            if there are at least `count` of them, and otherwise every `count`th row.
        split: `(start, stop)`, a fraction of the rows. A row's side depends on its position in
            its file or table, not on any name, so `(0, 0.8)` and `(0.8, 1)` never overlap.
        split_by: A field or several, such as `"user"`, whose value alone decides a row's side.
        where: An Arrow expression that rows must meet, such as `pyarrow.compute.field("day") > 1`,
            over any fields. Folders and Parquet row groups that cannot match are not read.
        sample: `{label value: share}` keeps that share of the rows with that label, and divides
            their weight by it. With a dict of labels, `{label name: {label value: share}}`.
        keep: More fields to put in `features`, with the type that the file gives them (text, in
            CSV), or a dict from field to dtype.
        start_step: How many batches to leave out at the start, counted across `epochs`.
        format: A `Csv`, `Parquet`, `TFRecord` or `Avro`. By default, what each file's name says.
        shuffle_buffer: How many rows of files are shuffled together, rounded up to whole batches.
        cycle_length: How many files or pieces are open at once: 1, or up to 16 when shuffling.
        block_length: How many rows a file gives in its turn, in place of its share when shuffling.
        drop_remainder: Whether to leave out each epoch's short batch.
        skip_bad_rows: Whether to leave out rows with a bad cell or the wrong number of cells. A
            warning gives their count for each file. A damaged file is still an error.
        optional_labels: The names in a dict of labels that a row may lack. They come as float32,
            with NaN for none, which a ready model leaves out of that task.

    Raises:
        ValueError: An argument, a path or the first file's header is wrong; `split` keeps no row;
            or files are sorted by the label in a way that shuffling cannot undo. A fault found
            later ends the iteration with a `tf.errors.InvalidArgumentError` that names the file.

    >>> _ = open("trips.csv", "w").write("fare,tipped\\n12.5,1\\n8,0\\n")
    >>> fare = fc.numeric_column("fare")
    >>> [(features, labels)] = tfext.data.read("trips.csv", [fare], label="tipped")
    >>> features["fare"].numpy().tolist(), labels.numpy().tolist()
    ([[12.5], [8.0]], [1.0, 0.0])
    """
    spec = BatchSpec.of(columns, label, weight, keep, optional_labels)
    selection = Selection(
        where=where,
        split=split,
        split_by=split_by,
        sample=sample,
        label=label,
        seed=seed,
        shard=shard,
        skip_bad_rows=skip_bad_rows,
    )
    order = Order(
        batch_size=whole_number("batch_size", batch_size),
        drop_remainder=drop_remainder,
        seed=_shuffling_seed(seed, start_step) if shuffle else None,
        shuffle_buffer=whole_number("shuffle_buffer", shuffle_buffer),
        cycle_length=_count_or_none("cycle_length", cycle_length),
        block_length=_count_or_none("block_length", block_length),
        epochs=_count_or_none("epochs", epochs),
        start_step=whole_number("start_step", start_step, minimum=0),
    )
    empty_rows = EmptyRows.KEEP if spec.takes_empty_rows else EmptyRows.DROP
    discovered = scan(
        source, spec.keys, format, selection, empty_rows=empty_rows, keeps_totals=not spec.labels
    )
    reader = Reader(spec, discovered)
    dataset = _to_dataset(ReadPlan(reader, order))
    _readers[dataset] = reader
    return dataset


def _one_epoch(plan: ReadPlan, number: int) -> Rows:
    """One epoch's rows in their final order, in windows: record batches of many steps each."""
    reader, scan = plan.reader, plan.reader.scan
    random = None
    if plan.order.seed is not None:
        # The legacy generator, because NumPy promises never to change its numbers.
        entropy = [plan.order.seed, number, scan.selection.shard[0]]
        random = np.random.RandomState(np.random.PCG64(entropy))

    bad_rows = BadRows(scan.selection.skip_bad_rows, plan.fragments)
    streams = {}
    for fragment in plan.fragments:
        chunks = scan.select(fragment, reader.dtypes, bad_rows)  # Decode and select.
        streams[fragment] = bad_rows.run_stage(reader.finish, chunks)  # Convert and targets.
    rows = interleave(streams, plan, random)
    return shuffle(rows, plan, random)


def _all_epochs(plan: ReadPlan, iteration: int) -> Rows:
    """The windows from `start_step` on. Each iteration carries on the count of epochs."""
    order = plan.order
    first_epoch = iteration * order.epochs if order.epochs else 0
    epoch, to_skip = 0, order.start_step
    steps_per_epoch = plan.steps_per_epoch() if to_skip else None
    while steps_per_epoch != 0:
        if steps_per_epoch:
            skipped_epochs, to_skip = divmod(to_skip, steps_per_epoch)
            epoch += skipped_epochs
        if order.epochs is not None and epoch >= order.epochs:
            return
        steps_per_epoch = 0
        for window in _one_epoch(plan, first_epoch + epoch):
            steps = order.steps(len(window))
            steps_per_epoch += steps
            if to_skip < steps:
                yield window[to_skip * order.batch_size : steps * order.batch_size]
            to_skip = max(to_skip - steps, 0)
        epoch += 1


def _packed_batches(plan: ReadPlan, iteration: int) -> Iterator[list[Packed]]:
    """Cuts the windows into batches of byte strings, and yields several batches at a time."""
    batch_size = plan.order.batch_size
    for window in _all_epochs(plan, iteration):
        batches = plan.reader.packer.pack(window, batch_size)
        del window
        while block := list(itertools.islice(batches, batches_per_block(batch_size))):
            yield block


def _to_dataset(plan: ReadPlan) -> tf.data.Dataset:
    """Hands the packed batches to tf.data, which unpacks them into features, label and weight."""
    spec, packer, order = plan.reader.spec, plan.reader.packer, plan.order
    options = _dataset_options(is_sharded=plan.reader.scan.selection.shard[1] > 1)
    packed = record_batches(plan)  # None, except for plain TFRecord files.
    if packed is None:
        iterations = itertools.count()
        packed = from_python(lambda: _packed_batches(plan, next(iterations)), packer.width)
    else:
        # Saving an iterator would otherwise take the call into Python for state that is lost.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE

    # The first part is the place of a fault's message, and empty in each batch that gets here.
    dataset = map_each(packed, lambda _message, *parts: spec.arrange(packer.unpack(parts)))
    if order.epochs is None:
        dataset = dataset.repeat()  # Which makes its cardinality infinite.
    elif (steps := plan.steps_per_epoch()) is not None:
        length = max(steps * order.epochs - order.start_step, 0)
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(length))
    return dataset.prefetch(4).with_options(options)


def _dataset_options(is_sharded: bool) -> tf.data.Options:
    options = tf.data.Options()
    # Python would otherwise hold one of the few threads that run the model's ops.
    options.threading.private_threadpool_size = 0
    # Nothing here needs tuning, and closing an iterator can wait seconds for the tuner's thread.
    options.autotune.enabled = False
    # Nor does it gain from rewriting, which takes each new iterator longer than a small epoch.
    options.experimental_optimization.apply_default_optimizations = False
    # An iterator that is made and never used must not count as an epoch.
    options.experimental_warm_start = False
    # Left to itself, TensorFlow would take some inner dataset for the list of files.
    policy = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if is_sharded else policy.DATA
    return options


def _shuffling_seed(seed: int | None, start_step: int) -> int:
    """The seed that was given, or else one from TensorFlow's global seed or from chance."""
    if seed is not None:
        return whole_number("seed", seed, minimum=0)
    if start_step:
        raise ValueError("`start_step` needs a `seed` when shuffling, to repeat the earlier order.")
    seeds = tf.compat.v1.random.get_seed(None)
    return secrets.randbits(64) if seeds[0] is None else abs(hash(seeds))


def _count_or_none(name: str, value: int | None) -> int | None:
    return None if value is None else whole_number(name, value)


def reader_of(dataset: object) -> Reader | None:
    """What reads the rows of a dataset from `read`, for a pass that leaves its order as it is."""
    while isinstance(dataset, tf.data.Dataset):
        if dataset in _readers:
            return _readers[dataset]
        dataset = datasets.passed_on_from(dataset)
    return None


def labels_of(dataset: object) -> dict[str | None, TargetSource]:
    """The labels as `read` was given them, with None as a lone one's name. Of others, none."""
    labels = reader.spec.labels if (reader := reader_of(dataset)) else {}
    return {name: target.given for name, target in labels.items()}


def make_input_fn(
    source: object, columns: Iterable[FeatureColumn], **options: Any
) -> Callable[..., tf.data.Dataset]:
    """Returns `input_fn(input_context=None)`, which calls `read` with these arguments.

    Given a `tf.distribute.InputContext`, it reads that worker's shard, and takes `batch_size` as
    the global one, to be divided among the replicas. The arguments, paths and first header are
    checked here, as `read` checks them.

    Args:
        source: As for `read`.
        columns: As for `read`.
        **options: Any of `read`'s other arguments.

    >>> table = pa.table({"x": [0, 1, 2, 3]})
    >>> input_fn = tfext.data.make_input_fn(table, [fc.numeric_column("x")], batch_size=4)
    >>> [batch] = input_fn(tf.distribute.InputContext(2, 1, num_replicas_in_sync=2))
    >>> batch["x"].numpy().tolist()
    [[1.0], [3.0]]
    """
    columns = list(columns)
    read(source, columns, **options)

    def input_fn(input_context: tf.distribute.InputContext | None = None) -> tf.data.Dataset:
        if input_context is None:
            return read(source, columns, **options)
        shard = input_context.input_pipeline_id, input_context.num_input_pipelines
        if options.get("shard") is not None and shard[1] > 1:
            raise ValueError("Leave out `shard`: the InputContext gives each worker its own.")
        batch_size = options.get("batch_size", _BATCH_SIZE)
        worker = {
            "batch_size": input_context.get_per_replica_batch_size(batch_size),
            "shard": options.get("shard") or shard,
        }
        return read(source, columns, **{**options, **worker})

    return input_fn
