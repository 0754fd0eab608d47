"""Sums a sparse gradient's repeated rows, and writes updates to just those rows of a table.

Stock ops do both for a small batch. For a large one on a CPU, the update is faster as one XLA
program, even in a training step that XLA cannot compile as a whole. XLA compiles anew for each
shape, so such a gradient is padded to one of a few lengths. The padding holds zeros and names the
row past the table's end, which XLA does not write.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfext._compat.optimizers import compiling_with_xla
from tfext._core.rows import is_distinct, sum_rows

Update = Callable[[tf.Tensor, tf.Tensor], None]

# Below this many distinct rows, a step saves too little to repay the compilation.
ROWS_WORTH_COMPILING = 4096

# Four lengths for each doubling, so that padding adds at most a quarter.
_PADDED_LENGTHS = [quarters << shift for shift in range(29) for quarters in (4, 5, 6, 7)]

# Padded lengths are multiples of this, once they hold four blocks.
_BLOCK_ROWS = 16_384


def sum_duplicates(gradient: tf.IndexedSlices, table: tf.Variable) -> tf.IndexedSlices:
    """Returns an equal gradient that names each row at most once, padded for `run_update`."""
    ids = tf.reshape(gradient.indices, [-1])
    if table.shape[0] <= tf.int32.max:
        ids = tf.cast(ids, tf.int32)
    row_shape = table.shape[1:]
    rows = tf.reshape(gradient.values, [tf.size(ids), row_shape.num_elements()])
    if compiling_with_xla():
        ids, rows = _sum_by_sorting(ids, rows, table)
    elif not is_distinct(gradient.indices):
        ids, rows = _sum_by_hashing(ids, rows, table)
    elif may_compile(table):
        ids = _pad_if_large(ids, filler=table.shape[0])
        rows = _padded(rows, tf.size(ids), 0)
    return tf.IndexedSlices(tf.reshape(rows, [tf.size(ids), *row_shape]), ids)


def run_update(update: Update, gradient: tf.IndexedSlices, table: tf.Variable) -> None:
    """Calls `update(ids, rows)` on a result of `sum_duplicates`, compiled where that pays."""
    ids, rows = gradient.indices, gradient.values
    if compiling_with_xla():
        update(ids, rows)
        return
    # Keras's `Embedding` reads the whole table in each step. That makes a copy if it overlaps
    # with access by rows, or follows it. So wait for the forward pass, and reset the table after.
    with tf.control_dependencies([rows]):
        ids = tf.identity(ids)
    if may_compile(table):
        compiled = tf.function(
            lambda ids, rows: _in_blocks(update, ids, rows), jit_compile=True, autograph=False
        )
        is_large = tf.size(ids) >= ROWS_WORTH_COMPILING
        tf.cond(is_large, lambda: compiled(ids, rows), lambda: update(ids, rows))
    else:
        update(ids, rows)
    tf.raw_ops.DisableCopyOnRead(resource=table.handle)


def write(variable: tf.Variable, ids: tf.Tensor, rows: tf.Tensor) -> None:
    """Replaces rows in place."""
    tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, indices=ids, updates=rows)


def _in_blocks(update: Update, ids: tf.Tensor, rows: tf.Tensor) -> None:
    """Updates a long gradient a block at a time, so that what it computes stays in the cache."""
    blocks = tf.where(tf.size(ids) >= 4 * _BLOCK_ROWS, tf.size(ids) // _BLOCK_ROWS, 1)
    ids, rows = tf.reshape(ids, [blocks, -1]), tf.reshape(rows, [blocks, -1, *rows.shape[1:]])

    def update_block(block: tf.Tensor) -> list[tf.Tensor]:
        update(ids[block], rows[block])
        return [block + 1]

    tf.while_loop(lambda block: block < blocks, update_block, [0])


def may_compile(table: tf.Variable) -> bool:
    """Whether an update of this table can be an XLA program of its own."""
    return (
        table.shape[0] >= ROWS_WORTH_COMPILING
        and tf.DeviceSpec.from_string(table.device).device_type == "CPU"
        and tf.inside_function()
        and not compiling_with_xla()
    )


def _sum_by_hashing(ids: tf.Tensor, rows: tf.Tensor, table: tf.Variable) -> Sequence[tf.Tensor]:
    distinct, targets = tf.unique(ids, tf.int64)
    if may_compile(table):
        distinct = _pad_if_large(distinct, filler=table.shape[0])
    sources, ones = tf.range(tf.size(ids, tf.int64)), tf.ones_like(ids, rows.dtype)
    return distinct, sum_rows(rows, sources, targets, tf.size(distinct), ones)


def _pad_if_large(ids: tf.Tensor, filler: int) -> tf.Tensor:
    count = tf.size(ids)
    padded = tf.gather(_PADDED_LENGTHS, tf.searchsorted(_PADDED_LENGTHS, [count])[0])
    return _padded(ids, tf.where(count >= ROWS_WORTH_COMPILING, padded, count), filler)


def _padded(values: tf.Tensor, length: tf.Tensor, filler: int) -> tf.Tensor:
    """Several times as fast as `tf.pad`."""
    shape = [length - tf.shape(values)[0], *values.shape[1:]]
    return tf.concat([values, tf.fill(shape, tf.constant(filler, values.dtype))], 0)


def _sum_by_sorting(ids: tf.Tensor, rows: tf.Tensor, table: tf.Variable) -> Sequence[tf.Tensor]:
    """Keeps the gradient's length, since no shape in an XLA program may depend on values."""
    order = tf.argsort(ids)
    ids = tf.gather(ids, order)
    is_first = ids != tf.pad(ids, [[1, 0]], constant_values=-1)[:-1]
    targets = tf.cumsum(tf.cast(is_first, tf.int32)) - 1
    sums = tf.math.unsorted_segment_sum(tf.gather(rows, order), targets, tf.size(ids))
    padding = tf.fill(tf.shape(ids), tf.constant(table.shape[0], ids.dtype))
    return tf.tensor_scatter_nd_update(padding, targets[:, None], ids), sums
