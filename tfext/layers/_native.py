"""Runs a layer's fused lookups: through the compiled kernels where they can, else on stock ops."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfext._core import Ids
from tfext._native.library import reaches_variables
from tfext._tables.native import NativeTable
from tfext._tables.pooling import Pooling
from tfext.layers._batch import Batch
from tfext.layers._plan import Group, Piece, Plan


class _Pending(NamedTuple):
    table: NativeTable
    ids: Ids
    pooling: Pooling


def embed(plan: Plan, groups: Sequence[Group], batch: Batch, done: list[Piece]) -> list[Piece]:
    """The pieces of all columns: those that are `done`, and the vectors of the groups."""
    native, pieces = [], []
    for group in groups:
        table = NativeTable.standing_in(group.table, group.pooling)
        blocks = group.blocks(batch, natively=table is not None)
        if table and all(map(table.can_pool, blocks)):
            native += [_Pending(table, ids, group.pooling) for ids in blocks]
        else:
            pieces += group.embed(blocks)
    pieces += done
    # A linear layer also has terms of its sum, which are no part of the plan's output.
    if terms := [each for each in native if each.ids.names[0] not in plan.columns]:
        widths = {name: each.table.dimension for each in terms for name in each.ids.names}
        pieces.append(_joined(terms, widths, {}))
    if planned := [each for each in native if each.ids.names[0] in plan.columns]:
        runs = plan.runs(piece for piece in pieces if piece.names[0] in plan.columns)
        pieces = [piece for piece in pieces if piece.names[0] not in plan.columns]
        pieces.append(_joined(planned, plan.widths(), runs))
    return pieces


def _joined(
    pending: Sequence[_Pending], widths: Mapping[str, int], runs: Mapping[str, tf.Tensor]
) -> Piece:
    *starts, width = itertools.accumulate(widths.values(), initial=0)
    offsets = dict(zip(widths, starts, strict=True))
    lookups = [table.lookup(ids, pooling, offsets) for table, ids, pooling in pending]
    pieces = {offsets[name]: values for name, values in runs.items()}
    return Piece(list(widths), NativeTable.side_by_side(lookups, pieces, width))


def paths(groups: Sequence[Group], unfused: Sequence[str], is_split: bool) -> list[str]:
    """For `describe`: which path the lookups of a training step take, and why."""
    by_reason: dict[str | None, list[str]] = {}
    for table, pooling, sources in groups:
        reason = NativeTable.obstacle(table, pooling)
        reason = "the layer is split for XLA" if is_split else reason
        reason = reason or (None if table.variable().trainable else "the table is frozen")
        by_reason.setdefault(reason, []).extend(source.name for source in sources)
    if unfused:
        by_reason["they run alone, not fused"] = list(unfused)
    lines = []
    for reason, names in by_reason.items():
        path = f"stock ops, since {reason}" if reason else "the native kernels"
        if not (reason or reaches_variables()):
            path += ", with updates on stock ops, since this TensorFlow lets no kernel write rows"
        subject = "Lookups" if len(by_reason) == 1 else f"Lookups of {', '.join(names)}"
        lines.append(f"{subject} train on {path}.")
    return lines
