"""Lookups by the compiled kernels, which stand in for a table's own in a training step.

The gradient of the compiled lookup is that of the plain one, traced for the purpose. So a tape, and
any optimizer, gets the same slices on both paths, and can differentiate them again. With the slices
it notes their summands: the ids, and the gradient of the lookup's output. tfext's optimizers start
from those, and the ops that make the slices are then pruned.
"""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfext import _native
from tfext._compat import Gradient, is_differentiated, is_watched, needs_gradient
from tfext._core import Ids, is_serving
from tfext._tables.table import Pooling, Table, ids_to_read


def native_obstacle(table: Table, pooling: Pooling) -> str | None:
    """Why this lookup never takes the kernels, or None."""
    kind = type(table)
    readers = kind.gather, kind.lookup, kind.lookup_all
    if readers != (Table.gather, Table.lookup, Table.lookup_all):
        return f"a {kind.__name__} reads its rows in its own way"
    if pooling.max_norm is not None:
        return "the kernels have no max_norm"
    return _native.obstacle(table.variable())


def trains_natively(table: Table, pooling: Pooling) -> bool:
    """True only while a gradient is being traced, so scores and exports never hold a kernel."""
    if not tf.inside_function() or is_serving() or native_obstacle(table, pooling):
        return False
    return _native.may_use(table.variable()) and is_differentiated(table.variable())


def can_pool_natively(ids: Ids) -> bool:
    """The gradient of weights needs the rows as they were read, which no kernel keeps."""
    return ids.weights is None or not is_watched(ids.weights)


def lookup_natively(
    lookups: Sequence[tuple[Table, Pooling, Ids]],
    slices: Mapping[str, slice],
    finished: Mapping[str, tf.Tensor],
) -> tf.Tensor:
    """`[B, total width]`, from one op that writes each pooled vector straight to its place.

    Args:
        lookups: What `Table.lookup` would be given, each with its table.
        slices: Where each column lies in the result, by name.
        finished: The outputs of the other columns, under the first name of each run of them.
    """
    blocks = []
    for table, pooling, ids in lookups:
        skips = ids.weights is not None and pooling.skips_weights
        offsets = [slices[name].start for name in ids.names]
        block = _native.Block(ids.values, ids.cells, ids.weights, pooling.combiner, skips, offsets)
        blocks.append((table.variable(), block))
    pieces = {slices[name].start: values for name, values in finished.items()}
    output = _native.look_up(blocks, pieces, rows=lookups[0][2].rows)
    return tf.ensure_shape(output, [None, max(each.stop for each in slices.values())])


@tf.RegisterGradient(_native.LOOKUP)
def _lookup_gradient(op: tf.Operation, gradient: tf.Tensor) -> list[Gradient | None]:
    """The gradient of each input of `lookup_natively`'s op. A table's is a `tf.IndexedSlices`."""
    given, gradient = _native.LookupInputs.of(op), tf.convert_to_tensor(gradient)
    results: list[Gradient | None] = [None] * len(op.inputs)
    for number, (table, shape) in enumerate(zip(given.tables, given.shapes, strict=True)):
        blocks = {k: block for k, block in enumerate(given.blocks) if given.table_of[k] == number}
        slices = []
        for k, block in blocks.items():
            own = tf.reshape(_slice_columns(gradient, block.offsets, shape[1]), [-1, shape[1]])
            if block.cells is None:
                slices.append(_gradient_of_grid(block.ids, own))
                continue
            place = given.place_of_weights(k)
            is_asked = block.weights is not None and needs_gradient(op, place)
            ids, values, results[place] = _gradient_of_lists(
                block, given.rows, own, table if is_asked else None
            )
            slices.append((ids, values))
        ids, values = (tf.concat(parts, 0) for parts in zip(*slices, strict=True))
        summands = _native.Summands(gradient, list(blocks.values()), shape)
        results[number] = _native.note_summands(
            tf.IndexedSlices(values, ids, tf.constant(shape)), summands
        )
    first = len(results) - len(given.pieces)
    for place, (offset, piece) in enumerate(given.pieces.items(), first):
        if needs_gradient(op, place):
            results[place] = _slice_columns(gradient, [offset], piece.shape[1])
    return results


def _slice_columns(values: tf.Tensor, offsets: Sequence[int], width: int) -> tf.Tensor:
    """The columns at these offsets side by side, cut only where they do not adjoin."""
    runs: list[list[int]] = []
    for offset in offsets:
        if runs and runs[-1][1] == offset:
            runs[-1][1] += width
        else:
            runs.append([offset, offset + width])
    return tf.concat([tf.slice(values, [0, start], [-1, end - start]) for start, end in runs], 1)


def _gradient_of_grid(ids: tf.Tensor, gradient: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The ids that are read for single values, and the gradient of their rows."""
    filled, count = ids_to_read(tf.reshape(ids, [-1]))
    zeroed = tf.where(tf.reshape(ids, [-1, 1]) < 0, 0.0, gradient)
    return filled, tf.slice(zeroed, [0, 0], [count, gradient.shape[1]])


def _gradient_of_lists(
    block: _native.Block, batch_size: tf.Tensor, gradient: tf.Tensor, table: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
    """The ids that are read for lists, the gradient of their rows, and that of the weights.

    It pools the block again under a tape. The rows' values matter only to the gradient of the
    weights, so without `table`, which is a handle or a value, that is left out.
    """
    tape, dimension, read = tf.GradientTape(), gradient.shape[1], []

    def gather(ids: tf.Tensor) -> tf.Tensor:
        if table is None:
            rows = tf.zeros([tf.size(ids), dimension])
        elif table.dtype == tf.resource:
            rows = tf.raw_ops.ResourceGather(resource=table, indices=ids, dtype=tf.float32)
        else:
            rows = tf.gather(table, ids)
        rows = tf.ensure_shape(rows, [None, dimension])
        tape.watch(rows)
        read.append((ids, rows))
        return rows

    ids = Ids([""] * len(block.offsets), batch_size, block.ids, block.cells, block.weights)
    weights = [] if table is None else [block.weights]
    with tape:
        tape.watch(weights)
        pooled = Pooling(block.combiner, safe=block.skips).pool_distinct(gather, ids, parts={0})
    [(distinct, rows)] = read
    of_rows, *of_weights = tape.gradient(pooled, [rows, *weights], gradient)
    return distinct, tf.convert_to_tensor(of_rows), of_weights[0] if weights else None
