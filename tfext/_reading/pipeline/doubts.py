"""Warns, before a read starts, of categories that a file's format would not give as meant."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import tensorflow as tf

from tfext._columns import lineage, own
from tfext._core.fields import Field
from tfext._reading.formats import Fragment, decode, error_context
from tfext._reading.pipeline.respelled import respelled_words


def check_categories(first: Fragment, fields: Iterable[Field], columns: Iterable[Any]) -> None:
    """`columns` may also have the names of fields, and None, which are passed over."""
    columns = lineage(own(column for column in columns if not isinstance(column, str | None)))
    # A time means the same however it is spelled, unless another column reads its text.
    as_text = {field.key for column in columns for field in column.fields() if not field.is_time}
    fields = [field for field in fields if not field.is_time or field.key in as_text]
    vocabularies: dict[str, list[str]] = {
        field.key: []
        for field in fields
        if field.categorical and field.dtype == tf.string and field.key not in first.supplied
    }
    for column in columns:
        words = getattr(column, "vocabulary_list", None)
        if isinstance(words, tuple) and getattr(column, "key", None) in vocabularies:
            vocabularies[column.key] += words
    # Only a format without types has doubts of a field that has no vocabulary.
    keys = [key for key, words in vocabularies.items() if words or first.format._is_text]
    with error_context(first.name):
        for key, cells in _first_cells(first, keys).items():
            doubts = list(first.format._doubts(key, cells, vocabularies[key]))
            for doubt in doubts or respelled_words(key, cells, vocabularies[key], first.format):
                warnings.warn(f"{first.name}: {doubt}", stacklevel=4)


def _first_cells(first: Fragment, keys: Sequence[str]) -> dict[str, pa.Array]:
    with contextlib.suppress(ValueError):  # If the rows cannot be read, iterating will tell.
        for chunk in decode(dataclasses.replace(first, keys=keys), {}) if keys else ():
            return {key: chunk.batch[key] for key in keys}
    return dict.fromkeys(keys, pa.nulls(0))
