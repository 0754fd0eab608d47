"""From the frames, Series, arrays and lists that users pass to Arrow, and from there to tensors.

A table is a pandas DataFrame, a dict of columns, or anything with `__arrow_c_stream__`, such as an
Arrow table, a polars DataFrame or a DuckDB relation. Only Arrow has to be installed.
"""

import datetime
import math
import sys
import uuid
from collections.abc import Iterable, Mapping, Set, Sized
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import texts
from tfext._core.fields import ABSENT_ID, AnyFeature, Field, is_present
from tfext._core.messages import suggest

ArrowColumn: TypeAlias = pa.Array | pa.ChunkedArray
_REFUSALS = (pa.ArrowException, OverflowError, TypeError)


@runtime_checkable
class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


@runtime_checkable
class _SparkVector(Protocol):
    def toArray(self) -> np.ndarray: ...  # noqa: N802


def is_pandas(value: object) -> bool:
    """Whether `value` is a DataFrame or a Series of pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def is_table(source: Any) -> bool:
    if is_pandas(source):
        return bool(source.ndim == 2)
    # One column is a stream too. It has a single type, where a table has several.
    is_series = isinstance(source, pa.ChunkedArray) or "dtype" in dir(type(source))
    return isinstance(source, Mapping | pa.RecordBatch | _ArrowStream) and not is_series


def in_memory(source: Any) -> Any:
    """`source` in a form that can be read again: a stream, which may pass only once, as a table."""
    is_stream = is_table(source) and not (is_pandas(source) or isinstance(source, Mapping))
    return pa.table(source) if is_stream and not isinstance(source, pa.Table) else source


def columns_of(table: Any) -> list[tuple[Any, Any]]:
    """A table's names and columns, in order and not yet converted. A name may occur twice."""
    table = in_memory(table)
    if isinstance(table, pa.Table):
        return list(zip(table.column_names, table.columns, strict=True))
    return list(table.items())


def to_arrow(name: object, values: Any) -> ArrowColumn:
    """A Series, a tensor, an array of any rank or a list, with a value or a list for each row.

    Raises:
        ValueError: `values` is none of these, or its values are of several types.
    """
    if isinstance(values, ArrowColumn):
        return values
    if isinstance(values, _ArrowStream) and not is_pandas(values):
        return pa.chunked_array(values)
    if isinstance(values, tf.Tensor | tf.RaggedTensor):
        values = values.numpy() if isinstance(values, tf.Tensor) else values.to_list()
    if isinstance(values, Mapping | Set) or np.isscalar(values) or not isinstance(values, Sized):
        fix = "Give an array or a list, with one entry a row, as a frame's to_dict('list') does."
        raise ValueError(f"{name!r} is {values!r:.60}. {fix}")
    if isinstance(values, list | tuple):
        values = np.fromiter(values, object, len(values))
    if isinstance(values, np.ndarray) and values.ndim > 1:
        rows = to_arrow(name, values.reshape(-1, *values.shape[2:]))
        is_single = values.shape[1:] == (1,)
        return rows if is_single else pa.FixedSizeListArray.from_arrays(rows, values.shape[1])
    try:
        return _from_cells(_in_arrows_types(values) if isinstance(values, np.ndarray) else values)
    except _REFUSALS as error:
        cause = str(error).partition("\n")[0][:200]
        raise ValueError(
            f"the values of {name!r} are not of one type ({cause}). Convert them first, for "
            "example with astype('string')."
        ) from None


def _in_arrows_types(values: np.ndarray) -> np.ndarray:
    """Arrow has only some of NumPy's units of time, and cuts fixed-width bytes at a zero."""
    if values.dtype.kind == "M":
        is_fine = np.datetime_data(values.dtype) in [("ms", 1), ("us", 1), ("ns", 1)]
        return values if is_fine else values.astype("datetime64[s]")
    return values.astype(object) if values.dtype.kind == "S" else values


def _from_cells(values: Any) -> ArrowColumn:
    try:
        array = pa.array(values, from_pandas=True)
    except _REFUSALS:
        return pa.array(list(map(_plain, values)), from_pandas=True)
    kind = array.type.value_type if pa.types.is_list(array.type) else array.type
    has_dates = pa.types.is_date(kind) or pa.types.is_timestamp(kind)
    return _exact_times(list(values), array) if has_dates and values.dtype == object else array


def _plain(cell: object) -> object:
    """What Arrow can take for one of the Python objects in a DataFrame."""
    if isinstance(cell, np.ndarray) and cell.dtype.kind not in "OM":
        return cell.tolist()
    if isinstance(cell, list | tuple | np.ndarray):
        return list(map(_plain, cell))
    if type(cell) is datetime.date:
        return datetime.datetime.combine(cell, datetime.time())
    if isinstance(cell, uuid.UUID):
        return str(cell)
    return cell.toArray().tolist() if isinstance(cell, _SparkVector) else cell


def _exact_times(cells: list[object], guess: ArrowColumn) -> ArrowColumn:
    """Arrow cuts all times to the unit of the first, and takes an integer among them for one."""
    is_list = pa.types.is_list(guess.type)
    singles = tf.nest.flatten(cells) if is_list else cells
    kinds = set(map(type, singles))
    if int in kinds:
        raise TypeError("times and integers")
    if not any(issubclass(kind, datetime.datetime) for kind in kinds):
        return guess
    unit = "ns" if any(map(_has_nanoseconds, singles)) else "us"
    kind = pa.list_(pa.timestamp(unit)) if is_list else pa.timestamp(unit)
    return pa.array(list(map(_plain, cells)), kind, from_pandas=True)


def _has_nanoseconds(cell: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(cell, pandas.Timestamp) and cell.nanosecond > 0


# From there to tensors.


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


def _from_arrow(array: ArrowColumn, field: Field | None) -> AnyFeature:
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
    if pa.types.is_nested(array.type):
        return _from_lists(array, field)
    return _from_values(array, field)


def _from_lists(lists: pa.Array, field: Field | None) -> AnyFeature:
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
        array = texts.if_else(pc.is_nan(array), None, array).cast(pa.int64())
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
        digits = texts.decimal_text(array)
        return digits if is_text else digits.cast(pa.float64())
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


def features_in(like: object) -> dict[str, Any]:
    """The tensors, or their specs, of a batch or a dataset. Labels and weights are left out."""
    # No Protocol, since from Python 3.12 on that misses what a wrapper forwards to its dataset.
    features = getattr(like, "element_spec", like)
    features = features[0] if isinstance(features, tuple) else features
    if not isinstance(features, Mapping):
        raise ValueError(
            "`like` must be a batched dataset of features, or a dict of tensors or of their "
            f"specs, but got {like!r:.200}."
        )
    return {k: x if isinstance(x, tf.TypeSpec) else as_tensor(k, x) for k, x in features.items()}


def form_of(feature: AnyFeature | tf.TypeSpec) -> list[Any]:
    """The layout, the dtype and the shape of one row of a tensor or its spec, as JSON values."""
    layout = "dense"
    if isinstance(feature, tf.SparseTensor | tf.SparseTensorSpec):
        layout = "sparse"
    elif isinstance(feature, tf.RaggedTensor | tf.RaggedTensorSpec):
        layout = "ragged"
    row = [None] if feature.shape.rank is None else feature.shape.as_list()[1:]
    return [layout, feature.dtype.name, row]


def missing_feature(key: str, given: Iterable[object]) -> ValueError:
    hint = suggest(key, given, "features")
    return ValueError(f"Feature {key!r} is not in the features dictionary. {hint}")
