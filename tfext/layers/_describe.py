"""What a layer holds, column by column."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from tfext._columns import Column, FeatureColumn, as_given, inner_column
from tfext._core import TextTable
from tfext._native import reaches_variables
from tfext._tables import Rows, native_obstacle, shard_of
from tfext.layers._batch import Group
from tfext.layers._plan import Plan


def describe(plan: Plan, layer: keras.Layer, *, is_split: bool) -> TextTable:
    """A line for each column of the layer's plan, and notes on the whole."""
    trained = {id(weight.value) for weight in layer.trainable_weights}
    lines, alone = [], []
    slices, looked_up = plan.slices, plan.looked_up
    for column in plan.columns:
        own = list(plan.tables_of(column).values())
        output = "{0.start}:{0.stop}".format(slices[column.name]) if plan.concatenates else "all"
        places = ", ".join(_place(rows, trained) for rows in own)
        memory = _size(sum(rows.size * rows.table.row_bytes for rows in own)) if own else ""
        lines.append([column.name, _kind(column), output, places, memory])
        if own and column.name not in looked_up and own[-1].table.name != "kernel":
            alone.append(column.name)

    count = sum(math.prod(weight.shape) for weight in layer.weights)
    total = sum(math.prod(each.shape) * tf.as_dtype(each.dtype).size for each in layer.weights)
    notes = [f"{count:,} weights, {_size(total)} before optimizer state."]
    for column in plan.lineage:
        if vocabulary := column.encoder().vocabulary:
            notes.append(f"{column.name}: {vocabulary(plan.state)}.")
    notes += _paths(plan.groups, alone, trained, is_split)
    title = f"{type(layer).__name__} {layer.name!r}"
    return TextTable(title, ["Column", "Kind", "Output", "Table", "Memory"], lines, notes)


def _paths(
    groups: Sequence[Group], unfused: Sequence[str], trained: set[int], is_split: bool
) -> list[str]:
    """Which path the lookups of a training step take, and why."""
    by_reason: dict[str | None, list[str]] = {}
    for table, pooling, sources in groups:
        reason = "the layer is split for XLA" if is_split else native_obstacle(table, pooling)
        if reason is None and id(table.variable()) not in trained:
            reason = "the table is frozen"
        by_reason.setdefault(reason, []).extend(source.name for source in sources)
    if unfused:
        by_reason["they run alone, not fused"] = list(unfused)
    lines = []
    for reason, names in by_reason.items():
        path = f"TensorFlow's own ops, since {reason}" if reason else "the native kernels"
        if not (reason or reaches_variables()):
            path += ", but not their updates: this TensorFlow lets no kernel write rows"
        subject = "Lookups" if len(by_reason) == 1 else f"Lookups of {', '.join(names)}"
        lines.append(f"{subject} train on {path}.")
    return lines


def _kind(column: Column) -> str:
    name = type(as_given(column)).__name__.removesuffix("Column").removesuffix("Categorical")
    inner = inner_column(column)
    return name if inner is None else f"{name}({_kind(inner)})"


def _place(rows: Rows, trained: set[int]) -> str:
    table, start, size = rows
    owner = table.owner
    name = f"{owner.name}.{table.name}" if isinstance(owner, FeatureColumn) else table.name
    frozen = "" if id(table.variable()) in trained else ", frozen"
    sharded = f", over {shard.workers} workers" if (shard := shard_of(table.variable())) else ""
    return f"{size:,} x {table.dimension} in {name} from row {start:,}{sharded}{frozen}"


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} GB"
