"""Warns, before a read starts, of categories that a file's format would not give as meant."""

import warnings
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfext._columns.registry import lineage, own
from tfext._columns.schema import fields
from tfext._reading.formats.format import naming
from tfext._reading.pipeline.source import Part


def check_categories(part: Part, columns: Iterable[Any]) -> None:
    """`columns` may also have the names of fields, and None, which are passed over."""
    columns = own(column for column in columns if not isinstance(column, str | None))
    vocabularies: dict[str, list[str]] = {
        key: []
        for column in columns
        for key, field in fields([column]).items()
        if field.dtype == tf.string
    }
    for column in lineage(columns):
        words = getattr(column, "vocabulary_list", None)
        if isinstance(words, tuple) and getattr(column, "key", None) in vocabularies:
            vocabularies[column.key] += words
    if vocabularies:
        with naming(part.name):
            for doubt in part.format._doubts(part.location, vocabularies):
                warnings.warn(f"{part.name}: {doubt}", stacklevel=4)
