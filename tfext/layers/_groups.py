"""Fused lookups: through the compiled kernels where they can, else on TensorFlow's own ops."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfext._core import Ids
from tfext._tables import NativeTable, Pooling, Table
from tfext.layers._batch import IdSource, LayerBatch


class OutputPiece(NamedTuple):
    """`[B, total width]` values: the outputs of the named columns, side by side."""

    names: Sequence[str]
    values: tf.Tensor


class Group(NamedTuple):
    """Columns that read one table and pool alike."""

    table: Table
    pooling: Pooling
    sources: list[IdSource]

    def encode(self, batch: LayerBatch) -> "GroupIds":
        native = NativeTable.standing_in(self.table, self.pooling)
        blocks = batch.encode(self.sources, natively=native is not None)
        if len(blocks) > 1:  # Then the table's whole gradient names each row once.
            blocks = [block.with_cells() for block in blocks]
        return GroupIds(
            self, blocks, native if native and all(map(native.can_pool, blocks)) else None
        )

    def piece(self, names: Sequence[str], vectors: tf.Tensor) -> OutputPiece:
        return OutputPiece(names, tf.reshape(vectors, [-1, len(names) * self.table.dimension]))


class GroupIds(NamedTuple):
    """A batch's ids for a group."""

    group: Group
    blocks: list[Ids]
    native: NativeTable | None  # The table to look them up in, if the kernels can.

    def lookup(self) -> list[OutputPiece]:
        """The vectors, from TensorFlow's own ops."""
        vectors = self.group.table.lookup_all(self.blocks, self.group.pooling)
        pairs = zip(self.blocks, vectors, strict=True)
        return [self.group.piece(block.names, each) for block, each in pairs]

    @property
    def widths(self) -> dict[str, int]:
        return {name: self.group.table.dimension for ids in self.blocks for name in ids.names}


def lookup_natively(
    found: Sequence[GroupIds], widths: Mapping[str, int], done: Mapping[str, tf.Tensor]
) -> OutputPiece:
    """One op writes each vector to its place among the columns of `widths`.

    `done` has the values of the other columns, under the first name of each run of them.
    """
    *starts, width = itertools.accumulate(widths.values(), initial=0)
    offsets = dict(zip(widths, starts, strict=True))
    lookups = [
        native.pending(ids, group.pooling, offsets)
        for group, blocks, native in found
        if native is not None
        for ids in blocks
    ]
    pieces = {offsets[name]: values for name, values in done.items()}
    return OutputPiece(list(widths), NativeTable.side_by_side(lookups, pieces, width))
