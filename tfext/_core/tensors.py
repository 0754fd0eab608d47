"""Raw features as tensors: from what users pass, and between dense and sparse."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns.protocol import Feature

ABSENT_ID = -1


def as_tensor(key: Any, value: Any, dtype: tf.DType | None = None, *, ids: bool = True) -> Any:
    """A tensor of some kind for an array, Series or list. Rows may differ in length.

    `dtype` is what the columns expect, and `ids` says whether its integers are categories.
    None and NaN become "" or -1 for categories, and NaN for numbers.
    """
    if tf.is_tensor(value):
        return value
    if np.isscalar(value) or (isinstance(value, np.ndarray) and value.dtype.kind not in "OT"):
        is_float = np.asarray(value).dtype.kind == "f"
        if not (is_float and np.ndim(value) and ids and dtype and not dtype.is_floating):
            return tf.convert_to_tensor(value)
    try:
        if isinstance(value, np.ndarray) and value.ndim > 1:
            flat = as_tensor(key, value.ravel(), dtype, ids=ids)
            return tf.reshape(flat, value.shape)
        return _from_arrow(pa.array(value, from_pandas=True), dtype, ids)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise ValueError(
            f"Feature {key!r} cannot become a tensor: {error}. Give one value or one list per "
            "row, all of one type."
        ) from None


def _from_arrow(array: Any, dtype: tf.DType | None, ids: bool) -> Any:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_nested(array.type):
        values = _from_arrow(array.flatten(), dtype, ids)
        lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
        if isinstance(values, tf.Tensor) and len(set(lengths)) == 1:
            return tf.reshape(values, [len(lengths), lengths[0], *values.shape[1:]])
        return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)
    if array.null_count == len(array) and (dtype or pa.types.is_null(array.type)):
        array = pa.nulls(len(array), pa.string() if dtype == tf.string else pa.float32())
    if ids and dtype and dtype.is_integer and pa.types.is_floating(array.type):
        array = array.cast(pa.int64())  # pandas turns integers with gaps into floats.
    if pa.types.is_integer(array.type) and ids:
        array = array.fill_null(ABSENT_ID) if array.null_count else array
    elif not pa.types.is_primitive(array.type):
        array = array.cast(pa.large_binary()).fill_null(b"")
        return tf.constant(array.to_numpy(zero_copy_only=False), tf.string)
    return tf.convert_to_tensor(array.to_numpy(zero_copy_only=False))


def absent(dtype: tf.DType) -> tf.Tensor:
    """What marks an empty cell of a dense categorical feature."""
    return tf.constant("") if dtype == tf.string else tf.cast(ABSENT_ID, dtype)


def as_sparse(feature: Feature) -> tf.SparseTensor:
    """A categorical feature without the empty cells of its dense form."""
    if isinstance(feature, tf.SparseTensor):
        return feature
    return sparse_where(feature, tf.not_equal(feature, absent(feature.dtype)))


def sparse_where(dense: tf.Tensor, present: tf.Tensor) -> tf.SparseTensor:
    indices = tf.where(present)
    return tf.SparseTensor(indices, tf.gather_nd(dense, indices), tf.shape(dense, tf.int64))
