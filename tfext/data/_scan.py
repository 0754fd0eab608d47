"""One pass over files, a table, a dataset or a dict, for `adapt` and `profile`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext.data._convert import Problems, binary_array, convert, offsets_of, value_type
from tfext.data._format import Format
from tfext.data._read import _checked_shard, _checked_split
from tfext.data._source import scan
from tfext.data._table import Table
from tfext.feature_column import FeatureTransformationCache, _checks, numeric_column
from tfext.feature_column._numeric import as_numbers, as_rows
from tfext.feature_column._schema import Field
from tfext.feature_column._tensors import as_tensor

_ROWS = 16_384


def scan_rows(
    source: Any,
    fields: Mapping[str, Field],
    format: Format | None,
    split: Any,
    shard: Any,
    skip_bad_rows: bool,
    progress: bool | None,
    title: str,
) -> Iterator[pa.RecordBatch]:
    """Yields the rows that `read` would, with null for what is absent.

    All batches but the last have one size, so that no result depends on how the source is cut.
    """
    from tqdm.auto import tqdm  # In a notebook it imports the widgets, or warns of their lack.

    batches: Iterable[pa.RecordBatch]
    if isinstance(source, tf.data.Dataset | Mapping):
        if skip_bad_rows or any(option is not None for option in (format, split, shard)):
            raise ValueError(
                "`format`, `split`, `shard` and `skip_bad_rows` are for files and tables. Leave "
                "them out, and pass only the rows that you mean."
            )
        batches = (_from_features(features, fields) for features in _features(source))
    else:
        shard = (0, 1) if shard is None else _checked_shard(shard)
        split = (0, 1) if split is None else _checked_split(split)
        batches = scan(
            source, fields, format=format, shard=shard, split=split, skip_bad_rows=skip_bad_rows
        )
    hidden = None if progress is None else not progress
    with tqdm(desc=title, unit=" rows", unit_scale=True, disable=hidden) as bar:
        for rows in _evenly(batches):
            yield rows
            bar.update(len(rows))


def _evenly(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    def joined(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
        columns = zip(*(part.columns for part in parts), strict=True)
        return pa.record_batch(list(map(pa.concat_arrays, columns)), schema=parts[0].schema)

    held: list[pa.RecordBatch] = []
    room = _ROWS
    for batch in batches:
        while len(batch) >= room:
            yield joined([*held, batch.slice(0, room)])
            batch, held, room = batch.slice(room), [], _ROWS
        held.append(batch)
        room -= len(batch)
    if room < _ROWS:
        yield joined(held)


def _features(source: Any) -> Iterator[Mapping[str, Any]]:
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


def _from_features(features: Mapping[str, Any], fields: Mapping[str, Field]) -> pa.RecordBatch:
    tensors = {
        key: as_tensor(key, value, fields[key].dtype, ids=fields[key].shape is None)
        if key in fields
        else value
        for key, value in features.items()
    }
    cache = FeatureTransformationCache(tensors)
    columns = {key: _cells(cache.get(key, None), field) for key, field in fields.items()}
    if len(set(map(len, columns.values()))) > 1:
        sizes = {key: len(cells) for key, cells in columns.items()}
        raise ValueError(f"The features differ in their number of rows: {sizes}.")
    return pa.record_batch(columns)


def _flat(values: tf.Tensor) -> pa.Array:
    if values.dtype != tf.string:
        return pa.array(values.numpy().ravel())
    # As one buffer, since a Python object for each string would take most of the time.
    lengths = tf.raw_ops.StringLength(input=values).numpy().ravel()
    return binary_array(tf.strings.reduce_join(values).numpy(), offsets_of(lengths))


def _cells(feature: Any, field: Field) -> pa.Array:
    """A batch of one feature, with a list for each row."""
    if field.dtype != tf.string and (field.dtype.is_floating or field.shape is not None):
        feature = as_numbers(field.key, field.dtype, feature)
    elif not (field.sparse and feature.dtype.is_integer):  # A cross takes integers as well.
        _checks.category_input(field.key, field.dtype, feature)
    if field.shape is not None and isinstance(feature, tf.SparseTensor):
        gaps = numeric_column(field.key, field.shape, math.nan, tf.float64)
        feature = gaps._densify(tf.cast(feature, tf.float64))
    if isinstance(feature, tf.SparseTensor):
        feature = tf.sparse.reorder(feature)
        values = feature.values
        lengths = np.bincount(feature.indices.numpy()[:, 0], minlength=feature.shape[0])
    else:
        width = math.prod(feature.shape[1:] if field.shape is None else field.shape)
        values = as_rows(field.key, feature, width)
        lengths = np.full(feature.shape[0], width)
    problems: Problems = {}
    lists = pa.ListArray.from_arrays(offsets_of(lengths), _flat(values))
    cells = convert(lists, field, pa.list_(value_type(field)), Table(), problems)
    for problem in problems.values():
        raise ValueError(f"Feature {problem}")
    return cells
