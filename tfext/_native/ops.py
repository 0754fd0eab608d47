"""The kernels as Python functions. `cc/ops.cc` defines their inputs and attributes."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._native.library import library, reaches_variables, threads

LOOKUP = "TfextLookup"
_SUMMANDS = object()  # The key of a graph's collection. Not being text, it is never exported.
_COMBINERS = ("sum", "mean", "sqrtn")


class Block(NamedTuple):
    """The ids of several columns, as `Ids` has them, how they pool, and where their vectors lie."""

    ids: tf.Tensor
    cells: tf.Tensor | None
    weights: tf.Tensor | None
    combiner: str
    skips: bool  # Whether weights of zero or less do not count.
    offsets: Sequence[int]  # Of each column, in a row of the output.


class Summands(NamedTuple):
    """A table's gradient before any work is done on it: that of the output, and the ids."""

    gradient: tf.Tensor
    blocks: Sequence[Block]
    shape: Sequence[int]  # Of the table.

    def summed(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The distinct ids, and the gradient of each."""
        values, ids = library().TfextGradient(**self._arguments())
        return tf.ensure_shape(ids, [None]), tf.ensure_shape(values, [None, self.shape[1]])

    def update(self, rule: str, variables: Sequence[tf.Variable], settings: tf.Tensor) -> None:
        """Applies a rule of `cc/rules.h` to a table and its slots, without laying out the sums."""
        handles = [variable.handle for variable in variables]
        getattr(library(), f"Tfext{rule}")(
            variables=handles, settings=settings, **self._arguments()
        )

    def _arguments(self) -> dict[str, Any]:
        return {"gradient": self.gradient, "shape": list(self.shape), **_of_blocks(self.blocks)}


def hashed_ids(
    features: Sequence[tf.Tensor], buckets: Sequence[int], starts: Sequence[int], is_grid: bool
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The values and cells of `Ids`, for dense matrices of strings or of int64."""
    ids, cells = library().TfextHash(
        features=features, buckets=buckets, starts=starts, grid=int(is_grid), threads=threads()
    )
    ids.set_shape([None, len(features)] if is_grid else [None])
    cells.set_shape([None])
    return ids, None if is_grid else cells


def look_up(
    lookups: Sequence[tuple[tf.Variable, Block]], pieces: Mapping[int, tf.Tensor], rows: tf.Tensor
) -> tf.Tensor:
    """`[rows, width]`: the pooled vectors of the blocks, and the pieces at their offsets."""
    tables = list({id(table): table for table, _ in lookups}.values())
    in_place = reaches_variables()
    output = library().TfextLookup(
        tables=[table.handle if in_place else table.read_value_no_copy() for table in tables],
        rows=rows,
        pieces=list(pieces.values()),
        piece_offsets=list(pieces),
        shapes=[size for table in tables for size in table.shape],
        table_of=[list(map(id, tables)).index(id(table)) for table, _ in lookups],
        **_of_blocks([block for _, block in lookups]),
    )
    # A gather would copy a table whose value is still held, so make it wait.
    if not in_place:
        with tf.control_dependencies([output]):
            for table in tables:
                tf.raw_ops.DisableCopyOnRead(resource=table.handle)
    return output


class LookupInputs(NamedTuple):
    """What `look_up` gave to its op, for the op's gradient function."""

    tables: list[tf.Tensor]  # Handles, or else values.
    shapes: list[list[int]]
    rows: tf.Tensor
    blocks: list[Block]
    table_of: list[int]
    pieces: dict[int, tf.Tensor]

    @classmethod
    def of(cls, op: tf.Operation) -> "LookupInputs":
        attribute, inputs = op.get_attr, iter(op.inputs)
        shapes, table_of = iter(attribute("shapes")), attribute("table_of")
        counts = [attribute("T"), 1, *[len(table_of)] * 3, attribute("P")]
        tables, [rows], ids, cells, weights, pieces = (
            list(itertools.islice(inputs, count)) for count in counts
        )
        offsets = iter(attribute("offsets"))
        blocks = [
            Block(
                ids[k],
                None if ids[k].shape.rank == 2 else cells[k],
                None if weights[k].shape.rank == 0 else weights[k],
                _COMBINERS[attribute("combiners")[k]],
                bool(attribute("skips")[k]),
                list(itertools.islice(offsets, columns)),
            )
            for k, columns in enumerate(attribute("columns"))
        ]
        placed = dict(zip(attribute("piece_offsets"), pieces, strict=True))
        return cls(
            tables, [[next(shapes), next(shapes)] for _ in tables], rows, blocks, table_of, placed
        )

    def place_of_weights(self, block: int) -> int:
        return len(self.tables) + 1 + 2 * len(self.blocks) + block


def _of_blocks(blocks: Sequence[Block]) -> dict[str, Any]:
    def given(value: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor:
        return tf.zeros([], dtype) if value is None else tf.reshape(value, [-1])

    return {
        "ids": [block.ids for block in blocks],
        "cells": [given(block.cells, tf.int32) for block in blocks],
        "weights": [given(block.weights, tf.float32) for block in blocks],
        "combiners": [_COMBINERS.index(block.combiner) for block in blocks],
        "skips": [int(block.skips) for block in blocks],
        "columns": [len(block.offsets) for block in blocks],
        "offsets": [offset for block in blocks for offset in block.offsets],
        "threads": threads(),
    }


def note_summands(gradient: tf.IndexedSlices, summands: Summands) -> tf.IndexedSlices:
    """Lets an optimizer start from the summands, so that the gradient's own ops need not run."""
    note = gradient.values, gradient.indices, summands
    gradient.values.graph.add_to_collection(_SUMMANDS, note)
    return gradient


def summands_of(gradient: tf.IndexedSlices, shape: Sequence[int]) -> Summands:
    """A gradient's noted summands, if nobody has changed it since; or else its slices."""
    if tf.is_symbolic_tensor(gradient.values):
        for values, indices, noted in gradient.values.graph.get_collection(_SUMMANDS):
            is_unchanged = values is gradient.values and indices is gradient.indices
            if is_unchanged and list(noted.shape) == list(shape):
                return noted
    ids = tf.reshape(gradient.indices, [-1])
    if ids.dtype != tf.int32:  # An id that is far too large must not wrap into the table.
        ids = tf.saturate_cast(ids, tf.int32)
    block = Block(ids, tf.range(tf.size(ids)), None, "sum", False, [0])
    rows = tf.reshape(tf.cast(gradient.values, tf.float32), [-1, shape[1]])
    return Summands(rows, [block], shape)
