"""Tables for serving, which take less room and do not train. They start as zeros."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._tables.table import Store, Table, TableFactory, TableSpec, rows_at_once

QUANTIZED = ("float16", "int8")


class QuantizedTable(Table):
    """Stores its rows in a smaller dtype, and gives them as float32."""

    stored: tf.DType

    def create(self) -> None:
        self._add_zeros(f"_{self.stored.name}", self.dimension, self.stored)

    def variable(self, suffix: str = "") -> tf.Variable:
        # Not under the usual name, where a custom column would take it for the float32 rows.
        return super().variable(suffix or f"_{self.stored.name}")

    def gather(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.cast(super().gather(ids), tf.float32)

    def check_savable(self) -> None:
        raise ValueError(
            f"The table of column {self.specs[0].name!r} is {self.stored.name}, which a Keras file "
            'cannot bring back. Use export_saved_model, or load it with tables="float32" to save.'
        )

    def _add_zeros(self, suffix: str, width: int, dtype: tf.DType) -> None:
        shape = self.height, width
        self.add_variable(suffix, shape, lambda: tf.zeros(shape, dtype), dtype, trainable=False)


class Float16Table(QuantizedTable):
    stored = tf.float16

    @property
    def row_bytes(self) -> int:
        return 2 * self.dimension

    def write(self, ids: tf.Tensor, rows: tf.Tensor) -> None:
        halves = tf.cast(rows, tf.float16)
        if len(lost := np.argwhere(tf.math.is_inf(halves) & tf.math.is_finite(rows))):
            row, place = lost[0]
            name = [name for name, start in self.starts.items() if start <= ids[row]][-1]
            raise ValueError(
                f"The table of column {name!r} holds {float(rows[row, place]):g}, and float16 "
                f'ends at {tf.float16.max:g}. Export with tables="float32".'
            )
        super().write(ids, halves)


class Int8Table(QuantizedTable):
    """A table whose rows are whole numbers from -127 to 127, each times a scale of its own."""

    stored, suffixes = tf.int8, ("", "_scales")

    @property
    def row_bytes(self) -> int:
        return self.dimension + 4

    def create(self) -> None:
        super().create()
        self._add_zeros("_scales", 1, tf.float32)

    def gather(self, ids: tf.Tensor) -> tf.Tensor:
        return super().gather(ids) * tf.gather(self.variable("_scales"), ids)

    def write(self, ids: tf.Tensor, rows: tf.Tensor) -> None:
        scales = tf.reduce_max(tf.abs(rows), 1, keepdims=True) / tf.int8.max
        super().write(ids, tf.cast(tf.round(tf.math.divide_no_nan(rows, scales)), tf.int8))
        self.variable("_scales").scatter_update(tf.IndexedSlices(scales, ids))


def _kind(dtype: str, dimension: int) -> type[QuantizedTable]:
    # Up to four numbers take no more room in float16 than in int8 with their scale.
    return Int8Table if dtype == "int8" and dimension > 4 else Float16Table


def quantized_tables(dtype: str, columns: Collection[str]) -> TableFactory:
    """A factory that quantizes the tables whose first column is one of these."""

    def make(store: Store, owner: Hashable, name: str, specs: Sequence[TableSpec]) -> Table:
        first = specs[0]
        kind = _kind(dtype, first.dimension) if first.name in columns else first.kind
        return kind(store, owner, name, specs)

    return make


class QuantizedCopies:
    """Makes one quantized copy of each table that it is asked for, and holds its variables."""

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self._copies: dict[int, Table] = {}
        self._variables: dict[tuple[Hashable, str], tf.Variable] = {}

    def __call__(self, table: Table) -> Table:
        if isinstance(table, QuantizedTable):
            return table
        key = id(table.variable())
        if key not in self._copies:
            with tf.init_scope():
                self._copies[key] = self._copy(table, key)
        return self._copies[key]

    def _copy(self, table: Table, key: int) -> Table:
        copy = _kind(self._dtype, table.dimension)(self, key, "table", table.specs)
        copy.create()
        step = rows_at_once([table.height, table.dimension])
        for start in range(0, table.height, step):
            ids = tf.range(start, min(start + step, table.height), dtype=tf.int64)
            copy.write(ids, table.gather(ids))
        return copy

    def create_variable(
        self, owner: Hashable, name: str, /, shape: Sequence[int], **options: Any
    ) -> tf.Variable:
        made = tf.Variable(options["initializer"], trainable=False, name=name)
        return self._variables.setdefault((owner, name), made)

    def get_variable(self, owner: Hashable, name: str, /) -> tf.Variable:
        return self._variables[owner, name]
