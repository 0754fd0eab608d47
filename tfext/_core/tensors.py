"""Raw features as tensors, from the arrays, Series and lists that users pass."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import texts
from tfext._core.fields import ABSENT_ID, Batch, Field, is_present
from tfext._core.frames import ArrowColumn, to_arrow
from tfext._core.spelling import suggest


def missing_feature(key: str, given: Iterable[object]) -> ValueError:
    hint = suggest(key, given, "features")
    return ValueError(f"Feature {key!r} is not in the features dictionary. {hint}")


def as_tensor(key: object, value: Any, field: Field | None = None) -> Any:
    """A tensor of some kind. None and NaN become "" or -1 for categories, and NaN for numbers."""
    if tf.is_tensor(value):
        return value
    if isinstance(value, tf.compat.v1.SparseTensorValue):
        return tf.SparseTensor.from_value(value)
    if isinstance(value, tf.compat.v1.ragged.RaggedTensorValue):
        return tf.RaggedTensor.from_nested_row_splits(value.flat_values, value.nested_row_splits)
    if isinstance(value, list | tuple) and any(map(tf.is_tensor, tf.nest.flatten(value[:1]))):
        return tf.convert_to_tensor(value)
    if np.isscalar(value) or _is_plain_array(value, field):
        return tf.convert_to_tensor(value)
    if isinstance(value, np.ndarray) and value.ndim > 1:
        return tf.reshape(as_tensor(key, value.ravel(), field), value.shape)
    try:
        array = to_arrow(key, value)
        # In a list or an array, as in a tensor, the caller has chosen the type. A frame guessed it.
        if not isinstance(value, list | tuple | np.ndarray) and field and _takes_only_text(field):
            array = _as_numerals(array)
        found = _from_arrow(array, field)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise ValueError(
            f"Feature {key!r} cannot become a tensor: {str(error).rstrip('.')}. Give one value or "
            "one list per row, all of one type."
        ) from None
    # A row must mean the same whether or not the others are as long, and so make a dense tensor.
    if field and field.categorical and isinstance(found, tf.RaggedTensor):
        sparse = found.to_sparse()
        return tf.sparse.retain(sparse, is_present(sparse.values))
    return found


def _is_plain_array(value: object, field: Field | None) -> bool:
    """Whether `value` is a NumPy array with no missing values to mark and no values to spell."""
    if not isinstance(value, np.ndarray):
        return False
    if value.ndim and field and field.categorical:
        return value.dtype.kind in "iuSU"
    return value.dtype.kind not in "OTMm" or not value.ndim


def _takes_only_text(field: Field) -> bool:
    return field.dtype == tf.string and field.categorical and not (field.crossed or field.parsed)


def _as_numerals(array: ArrowColumn) -> ArrowColumn:
    """Whole numbers, or lists of them, as their digits. All else stays."""
    is_list = pa.types.is_list(array.type) or pa.types.is_large_list(array.type)
    kind = array.type.value_type if is_list else array.type
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    steps = [kind, pa.string()] if pa.types.is_integer(kind) else []
    if pa.types.is_floating(kind):  # Arrow refuses a fraction, and an id that has lost digits.
        steps = [pa.int64(), kind, pa.int64(), pa.string()]
    for step in steps:
        array = array.cast(pa.list_(step) if is_list else step)
    return array


def _from_arrow(array: ArrowColumn, field: Field | None) -> Batch:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        words = array.dictionary
        is_view = words.type == pa.string_view()  # As polars has them. Arrow cannot take from one.
        array = (pa.array(words.to_pylist(), pa.string()) if is_view else words).take(array.indices)
    if isinstance(array, pa.ExtensionArray):
        is_uuid = array.type.extension_name == "arrow.uuid"
        array = texts.uuid_text(array.storage) if is_uuid else array.storage
    if pa.types.is_struct(array.type):
        raise TypeError("it holds dicts or structs")
    return (
        _from_lists(array, field) if pa.types.is_nested(array.type) else _from_values(array, field)
    )


def _from_lists(lists: pa.Array, field: Field | None) -> Batch:
    """A dense tensor if the lists are equally long, and else a ragged one."""
    values = _from_arrow(lists.flatten(), field)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
    shape = field.shape if field and values.shape.rank == 1 else None
    if shape and not lengths.all():
        missing = [None] * math.prod(shape)  # An empty row is missing, as in a file.
        return _from_arrow(pa.array([row or missing for row in lists.to_pylist()]), field)
    is_even = len(set(lengths)) == 1 and lengths[0] >= (shape[-1] if shape else 0)
    if isinstance(values, tf.Tensor) and is_even:
        return tf.reshape(values, [len(lengths), lengths[0], *values.shape[1:]])
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)


def _from_values(array: pa.Array, field: Field | None) -> tf.Tensor:
    array = _in_tensor_type(array, field)
    are_ids = field is None or field.categorical
    if field and are_ids and field.dtype.is_integer and pa.types.is_floating(array.type):
        # pandas turns integers with missing values into floats.
        array = pc.if_else(pc.is_nan(array), None, array).cast(pa.int64())
    if pa.types.is_integer(array.type) and are_ids and array.null_count:
        array = array.cast(pa.int64(), safe=False).fill_null(_missing_integer(field))
    if pa.types.is_primitive(array.type):
        return tf.convert_to_tensor(array.to_numpy(zero_copy_only=False))
    cells = array.to_numpy(zero_copy_only=False)
    cells[array.is_null().to_numpy(zero_copy_only=False)] = ""
    return tf.constant(cells, tf.string)


def _in_tensor_type(array: pa.Array, field: Field | None) -> pa.Array:
    """Numbers or text for the values that no tensor can hold, as a reader gives them."""
    kind, is_text = array.type, field is not None and field.dtype == tf.string
    if array.null_count == len(array) and (field or pa.types.is_null(kind)):
        return pa.nulls(len(array), pa.string() if is_text else pa.float32())
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return texts.time_text(array)
    if pa.types.is_decimal(kind):
        return (
            texts.decimal_text(array) if is_text else texts.decimal_text(array).cast(pa.float64())
        )
    if pa.types.is_boolean(kind) and is_text and not (field and field.crossed):
        return texts.boolean_text(array)
    if pa.types.is_boolean(kind) and (array.null_count or (field and field.categorical)):
        return array.cast(pa.int64() if field and field.categorical else pa.float32())
    return array


def _missing_integer(field: Field | None) -> int:
    """An integer that is also read as a number takes that column's default, as in a file."""
    if field is None or field.shape is None:
        return ABSENT_ID
    default = field.default_numbers[0]
    if math.isnan(default):
        raise TypeError("it has a gap, but is read both as ids and as numbers without a default")
    return int(default)


def features_in(like: Any) -> dict[str, Any]:
    """The tensors, or their specs, of a batch or a dataset. Labels and weights are left out."""
    features = getattr(like, "element_spec", like)
    features = features[0] if isinstance(features, tuple) else features
    if not isinstance(features, Mapping):
        raise ValueError(
            "`like` must be a batched dataset of features, or a dict of tensors or of their "
            f"specs, but got {like!r:.200}."
        )
    return {k: x if isinstance(x, tf.TypeSpec) else as_tensor(k, x) for k, x in features.items()}


def form_of(feature: Batch | tf.TypeSpec) -> list[Any]:
    """The layout, the dtype and the shape of one row of a tensor or its spec, as JSON values."""
    layout = "dense"
    if isinstance(feature, tf.SparseTensor | tf.SparseTensorSpec):
        layout = "sparse"
    elif isinstance(feature, tf.RaggedTensor | tf.RaggedTensorSpec):
        layout = "ragged"
    row = [None] if feature.shape.rank is None else feature.shape.as_list()[1:]
    return [layout, feature.dtype.name, row]
