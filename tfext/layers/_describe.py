"""What a layer holds, column by column."""

import math
from typing import TYPE_CHECKING

import tensorflow as tf

from tfext._columns import Column, as_given, inner_column
from tfext._compat.shares import share_of
from tfext._core import Report
from tfext._tables.table import WEIGHTS, Rows
from tfext.layers._native import paths

if TYPE_CHECKING:
    from tfext.layers._base import FeatureLayer


def describe(layer: "FeatureLayer") -> Report:
    tables, slices = layer._tables(), getattr(layer, "output_slices", None)
    lines = []
    for column in layer._columns.own:
        own = [tables[key] for key in (f"{column.name}/{WEIGHTS}", column.name) if key in tables]
        place = "all" if slices is None else "{0.start}:{0.stop}".format(slices[column.name])
        memory = _size(sum(rows.size * rows.table.row_bytes for rows in own)) if own else ""
        places = ", ".join(_place(rows, layer.trainable) for rows in own)
        lines.append([column.name, _kind(column), place, places, memory])
    total = sum(math.prod(w.shape) * tf.as_dtype(w.dtype).size for w in layer.weights)
    growing = [(c.name, c.encoder().vocabulary) for c in layer._raw.lineage]
    fills = [f"{name}: {vocabulary(layer._state)}." for name, vocabulary in growing if vocabulary]
    fused = {source.name for group in layer._groups() for source in group.sources}
    alone = [c.name for c in layer._columns.own if c.name in tables.keys() - fused]
    alone = [name for name in alone if tables[name].table.name != "kernel"]
    notes = [*fills, *paths(layer._groups(), alone, layer._takes_ids)]
    return Report(
        f"{type(layer).__name__} {layer.name!r}",
        ["Column", "Kind", "Output", "Table", "Memory"],
        lines,
        [f"{layer.count_params():,} weights, {_size(total)} before optimizer state.", *notes],
    )


def _kind(column: Column) -> str:
    name = type(as_given(column)).__name__.removesuffix("Column").removesuffix("Categorical")
    return name if inner_column(column) is None else f"{name}({_kind(inner_column(column))})"


def _place(rows: Rows, layer_trains: bool) -> str:
    table, start, size = rows
    name = table.name if table.owner is None else f"{table.owner.name}.{table.name}"
    frozen = "" if table.trainable and layer_trains else ", frozen"
    sharded = f", over {share.workers} workers" if (share := share_of(table.variable())) else ""
    return f"{size:,} x {table.dimension} in {name} from row {start:,}{sharded}{frozen}"


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} GB"
