"""Spark ML's vectors and Arrow's tensors, as lists of numbers."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext._reading.formats.arrays import is_list, lengths_of, lists_like, offsets_of
from tfext._reading.formats.errors import DataError

_MAX_VALUES = 1 << 22  # That sparse vectors may grow to at once.
_SPARSE = 0
PARTS = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32())}
PARTS["values"] = pa.list_(pa.float64())


class TooLarge(Exception):
    """The vectors of a batch would take too much memory with their zeros filled in."""


def too_large(key: str) -> str:
    return (
        f"{key!r} has a sparse vector of more than {_MAX_VALUES:,} numbers. Read '{key}.indices' "
        f"and '{key}.values' with a weighted_categorical_column."
    )


def is_vector(kind: pa.DataType) -> bool:
    if not pa.types.is_struct(kind) or {field.name for field in kind} != PARTS.keys():
        return False
    return pa.types.is_integer(kind["type"].type) and is_list(kind["values"].type)


def part(vectors: pa.Array, name: str = "") -> pa.Array:
    """The dense numbers of each vector, or the named part of its sparse form.

    Spark chooses between dense and sparse row by row, and stores no size or indices for the first.
    """
    kinds, sizes, indices, values = (pc.struct_field(vectors, k).cast(PARTS[k]) for k in PARTS)
    if name in ("type", "values"):
        return kinds if name == "type" else values
    is_sparse = pc.equal(kinds, _SPARSE).fill_null(False).to_numpy(zero_copy_only=False)
    if not (name or is_sparse.any()):
        return lists_like(values, values.flatten())
    counts = lengths_of(values)
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), counts)
    if name == "size":
        return pa.array(lengths, pa.int32(), mask=kinds.is_null().to_numpy(zero_copy_only=False))
    rows = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(rows)) - offsets_of(counts)[rows]
    indices = indices.filter(is_sparse)
    if (lengths_of(indices) != counts[is_sparse]).any():
        raise DataError("a sparse vector has more or fewer indices than values.")
    places[is_sparse[rows]] = indices.flatten().fill_null(-1).to_numpy()
    if ((places < 0) | (places >= lengths[rows])).any():
        raise DataError("a sparse vector has an index beyond its size.")
    if name:
        return lists_like(values, pa.array(places))
    if lengths[is_sparse].sum() > _MAX_VALUES:
        raise TooLarge
    offsets, numbers = offsets_of(lengths), values.flatten()
    dense = np.zeros(offsets[-1], np.float64)
    dense[offsets[rows] + places] = numbers.to_numpy(zero_copy_only=False)
    return pa.ListArray.from_arrays(offsets, pa.array(dense))


def in_logical_order(lists: pa.Array, kind: pa.DataType) -> pa.Array:
    """Undoes the permutation with which a fixed-shape tensor may be stored."""
    if not (isinstance(kind, pa.FixedShapeTensorType) and kind.permutation):
        return lists
    values, size = lists.flatten(), math.prod(kind.shape)
    order = np.arange(size).reshape(kind.shape).transpose(kind.permutation).ravel()
    return lists_like(
        lists, values.take((np.arange(0, len(values), size)[:, None] + order).ravel())
    )
