"""The values in an Arrow column that holds one value or one list per row, and null for none."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import DerivedFeature, FeatureTransformationCache, Key
from tfext._core import ABSENT_ID, Field, is_present
from tfext._reading import lengths_of, offsets_of


def cells_of(rows: pa.RecordBatch, key: Key) -> pa.Array:
    """A raw feature, or a derived one as the model's own ops compute it."""
    if isinstance(key, str):
        return rows[key]
    values, owners = categories(rows[key.key])
    coded = pc.dictionary_encode(values)  # So that each distinct value is parsed once.
    lists = derive(key, coded.dictionary).take(coded.indices)
    if len(values) == len(rows) and not pa.types.is_list(rows[key.key].type):
        return lists
    lengths = np.bincount(owners, lengths_of(lists), len(rows)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets_of(lengths), lists.flatten())


def derive(feature: DerivedFeature, values: pa.Array) -> pa.Array:
    """The list of derived values for each of some raw ones."""
    raw = tf.expand_dims(constant(values), 1)
    try:
        derived = FeatureTransformationCache({feature.key: raw}).get(feature, None)
    except tf.errors.InvalidArgumentError as error:
        raise ValueError(error.message.rpartition("]\n")[2]) from None
    if isinstance(derived, tf.SparseTensor):
        lengths = np.bincount(derived.indices.numpy()[:, 0], minlength=len(values))
        found = derived.values.numpy()
    else:
        present = is_present(derived).numpy()[:, 0]
        lengths, found = present.astype(np.int32), derived.numpy()[present, 0]
    kind = pa.binary() if derived.dtype == tf.string else None
    return pa.ListArray.from_arrays(offsets_of(lengths), pa.array(found, kind))


def field_of(column: Any, fields: Mapping[str, Field]) -> Field:
    """What describes the cells of a column's key."""
    return column.statistics().derived or fields[column.key]


def constant(values: pa.Array) -> tf.Tensor:
    dtype = tf.string if values.type == pa.binary() else None
    return tf.constant(values.to_numpy(zero_copy_only=False), dtype)


def categories(cells: pa.Array, keep_absent_id: bool = False) -> tuple[pa.Array, np.ndarray]:
    """The strings or integers that are present, and the row of each."""
    values, rows = cells, np.arange(len(cells))
    if pa.types.is_list(cells.type):
        values, rows = cells.flatten(), np.repeat(rows, lengths_of(cells))
    present = values.is_valid()
    if pa.types.is_signed_integer(values.type) and not keep_absent_id:
        present = pc.not_equal(values, ABSENT_ID).fill_null(False)
    if present.false_count:
        return values.filter(present), rows[present.to_numpy(zero_copy_only=False)]
    return values, rows


def numbers(cells: pa.Array, name: str, width: int, field: Field) -> np.ndarray:
    """`[rows, width]` float64 with NaN for what is missing, or a sequence's `[steps, width]`."""
    is_list = pa.types.is_list(cells.type)
    values = (cells.flatten() if is_list else cells).to_numpy(zero_copy_only=False).astype(float)
    if not is_list and field.shape is not None:
        return values[:, None]
    lengths = lengths_of(cells) if is_list else np.ones(len(cells), int)
    unit, most = ("step", np.inf) if field.shape is None else ("row", width)
    if (uneven := lengths[(lengths % width != 0) | (lengths > most)]).size:
        raise ValueError(
            f"Column {name!r} has {width} values per {unit}, but a row has {uneven[0]} in all. "
            "Correct the data or the column's shape."
        )
    values = values.reshape(-1, width)
    if field.shape is None:
        return values[~np.isnan(values).all(1)]  # Padding.
    filled = np.full((len(cells), width), np.nan)
    filled[lengths > 0] = values
    return filled


def filled_numbers(cells: pa.Array, name: str, width: int, field: Field) -> np.ndarray:
    """As `numbers`, with the field's default for what is missing, as the model will see it."""
    values = numbers(cells, name, width, field)
    default = np.ravel(np.array(field.default_value, float))  # None becomes NaN.
    return np.where(np.isnan(values), default, values)
