"""What a layer holds, column by column."""

import math
from typing import Any

import tensorflow as tf

from tfext._core.report import Report
from tfext.layers._plan import Rows


def describe(layer: Any) -> Report:
    tables, slices = layer._tables(), getattr(layer, "output_slices", None)
    rows = []
    for column in layer._columns.converted:
        own = [
            t
            for name, t in tables.items()
            if name.removesuffix("/embedding_weights") == column.name
        ]
        place = "all" if slices is None else "{0.start}:{0.stop}".format(slices[column.name])
        memory = sum(table.size * table.variable.shape[1] * 4 for table in own)
        cells = [", ".join(map(_place, own)), _size(memory) if own else ""]
        rows.append([column.name, _kind(column), place, *cells])
    total = sum(math.prod(w.shape) * tf.as_dtype(w.dtype).size for w in layer.weights)
    return Report(
        f"{type(layer).__name__} {layer.name!r}",
        ["Column", "Kind", "Output", "Table", "Memory"],
        rows,
        [f"{layer.count_params():,} weights, {_size(total)} before optimizer state."],
    )


def _kind(column: Any) -> str:
    name = type(column).__name__.removesuffix("Column").removesuffix("Categorical")
    inner = getattr(column, "categorical_column", None)
    return name if inner is None else f"{name}({_kind(inner)})"


def _place(table: Rows) -> str:
    variable, start, size = table
    owner = variable.path.split("/")[-2] if variable.name == "embedding_weights" else variable.name
    frozen = "" if variable.trainable else ", frozen"
    return f"{size:,} x {variable.shape[1]} in {owner} from row {start:,}{frozen}"


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} GB"
