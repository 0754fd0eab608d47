"""Batches of features, from a dataset or a dict, as the Arrow rows that a file would give."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._columns import FeatureTransformationCache, checks
from tfext._core import densify
from tfext._core.fields import Field
from tfext._core.tensors import as_tensor
from tfext._reading.formats.arrays import binary_array
from tfext._reading.formats.table import Table
from tfext._reading.pipeline.convert import Problems, convert, offsets_of, value_type


def from_features(source: Any, fields: Mapping[str, Field], rows: int) -> Iterator[pa.RecordBatch]:
    """Converts about `rows` rows at a time, since each conversion has a fixed cost."""
    held: list[dict[str, Any]] = []
    count = 0
    for features in _elements(source):
        held.append(_select(features, fields))
        count += _num_rows(held[-1])
        if count >= rows:
            yield _to_arrow(held, fields)
            held, count = [], 0
    if count:
        yield _to_arrow(held, fields)


def _elements(source: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(source, Mapping):
        yield source
        return
    if source.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise ValueError("The dataset never ends. Leave out repeat(), or limit it with take().")
    for element in source:
        features = element[0] if isinstance(element, tuple) else element
        if not isinstance(features, Mapping):
            raise ValueError(
                "The dataset must yield dicts of features, or tuples that start with one, but "
                f"yields {source.element_spec}."
            )
        yield features


def _select(features: Mapping[str, Any], fields: Mapping[str, Field]) -> dict[str, Any]:
    tensors = dict(features)
    for key in fields.keys() & tensors.keys():
        tensors[key] = as_tensor(key, tensors[key], fields[key])
    cache = FeatureTransformationCache(tensors)
    return {key: cache.get(key, None) for key in fields}


def _num_rows(features: Mapping[str, Any]) -> int:
    sizes = {key: feature.shape[0] for key, feature in features.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"The features differ in their number of rows: {sizes}.")
    return max(sizes.values())


def _to_arrow(batches: list[dict[str, Any]], fields: Mapping[str, Field]) -> pa.RecordBatch:
    def column(key: str, field: Field) -> pa.Array:
        runs = itertools.groupby((batch[key] for batch in batches), lambda x: tuple(x.shape)[1:])
        return pa.concat_arrays([_cells(_joined(list(run)), field) for _, run in runs])

    return pa.record_batch({key: column(key, field) for key, field in fields.items()})


def _joined(parts: list[Any]) -> Any:
    is_sparse = isinstance(parts[0], tf.SparseTensor)
    return tf.sparse.concat(0, parts) if is_sparse else tf.concat(parts, 0)


def _flat(values: tf.Tensor) -> pa.Array:
    if values.dtype != tf.string:
        return pa.array(values.numpy().ravel())
    # As one buffer, since a Python object for each string would take most of the time.
    values = tf.reshape(values, [-1])
    lengths = tf.strings.length(values).numpy()
    return binary_array(tf.strings.reduce_join(values, 0).numpy(), offsets_of(lengths))


def _cells(feature: Any, field: Field) -> pa.Array:
    """A batch of one feature, with a list for each row."""
    if field.is_time:
        pass  # Text or numbers, as a file may hold them.
    elif field.dtype != tf.string and (field.dtype.is_floating or field.shape is not None):
        feature = checks.as_numbers(field.key, field.dtype, feature)
    elif not (field.sparse and feature.dtype.is_integer):  # A cross takes integers as well.
        checks.category_input(field.key, field.dtype, feature)
    if field.shape is not None and isinstance(feature, tf.SparseTensor):
        gaps = Field(field.key, tf.float64, field.shape, math.nan)
        feature = densify(gaps, tf.cast(feature, tf.float64))
    if isinstance(feature, tf.SparseTensor):
        feature = tf.sparse.reorder(feature)
        values = feature.values
        lengths = np.bincount(feature.indices.numpy()[:, 0], minlength=feature.shape[0])
    else:
        width = math.prod(feature.shape[1:] if field.shape is None else field.shape)
        values = checks.as_rows(field.key, feature, width)
        lengths = np.full(feature.shape[0], width)
    problems: Problems = {}
    lists = pa.ListArray.from_arrays(offsets_of(lengths), _flat(values))
    kind = value_type(field) if field.shape == (1,) else pa.list_(value_type(field))
    cells = convert(lists, field, kind, Table(), problems)
    for problem in problems.values():
        raise ValueError(f"Feature {problem}")
    return cells
