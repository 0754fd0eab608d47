"""Lists of columns: as users give them, with all that they derive from, and the data they read."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from tfext._columns.bases import FeatureColumn, Spec, is_column
from tfext._columns.protocol import Column, adopt, convert, is_sequence, parent_columns
from tfext._compat import columns as tf_columns
from tfext._core import AnyFeature, Field, escape, features_in, form_of, merge, missing_feature


def fields(columns: Iterable[FeatureColumn]) -> dict[str, Field]:
    """The raw features that the columns read, by key, in a form that suits all of them."""
    everything = lineage(own(columns))
    found = merge(field for column in everything for field in column.fields())
    for key in {key for c in everything if is_sequence(c) for key in c.parse_example_spec}:
        found[key] = dataclasses.replace(found[key], sequence=True)
    return found


def make_parse_example_spec(feature_columns: Iterable[FeatureColumn]) -> Spec:
    """The `features` argument of `tf.io.parse_example` for these columns.

    >>> fc.make_parse_example_spec([fc.categorical_column_with_identity("day", 7)])
    {'day': VarLenFeature(dtype=tf.int64)}

    Args:
        feature_columns: The columns. Those that read one key must read it in the same way.
    """
    specs: Spec = {}
    for column in as_list(feature_columns):
        column = convert(column) if isinstance(column, tf_columns.SharedColumnV1) else column
        for key, spec in column.parse_example_spec.items():
            if specs.setdefault(key, spec) != spec:
                raise ValueError(
                    f"Feature {key!r} has two different parse specs, {specs[key]} and, in column "
                    f"{column.name!r}, {spec}. Give its columns one type, shape and default."
                )
    return specs


def make_inputs(
    columns: Iterable[FeatureColumn], like: object = None
) -> dict[str, keras.KerasTensor]:
    """A `keras.Input` for each raw feature that the columns read, by key.

    >>> columns = [fc.numeric_column("xy", 2)]
    >>> inputs = fc.make_inputs(columns)
    >>> keras.Model(inputs, tfext.layers.DenseFeatures(columns)(inputs)).output_shape
    (None, 2)

    Args:
        columns: The columns. They do not say how many values a row has, so categorical inputs
            have shape `(None,)` and take dense, sparse or ragged batches of rank 2.
        like: A batched dataset or one batch, of features or of tuples that start with them, whose
            shapes and dtypes the inputs are to have. A batch does not fix the length of a list.
    """
    read = fields(columns)
    if like is None:
        return {key: _default_input(field) for key, field in read.items()}
    given = features_in(like)
    if absent := [key for key in read if key not in given]:
        raise missing_feature(absent[0], given)
    return {key: _input_like(field, given[key]) for key, field in read.items()}


def _default_input(field: Field) -> keras.KerasTensor:
    # Keras would fill a sparse batch with zeros, which are ids, for a dense input.
    is_list = field.shape is None
    shape = (None,) if is_list else field.shape
    return keras.Input(shape, dtype=field.dtype.name, sparse=is_list, name=escape(field.key))


def _input_like(field: Field, given: AnyFeature | tf.TypeSpec) -> keras.KerasTensor:
    layout, dtype, row = form_of(given)
    # A cross takes the padding of a dense key for values, so its width matters.
    is_fixed = field.shape is not None or (layout == "dense" and field.crossed)
    is_single = not row or (row == [1] and layout == "dense")
    if tf.is_tensor(given) and not (is_fixed or is_single):
        row[0] = None
    sparse, ragged = layout == "sparse", layout == "ragged"
    return keras.Input(
        tuple(row), dtype=dtype, sparse=sparse, ragged=ragged, name=escape(field.key)
    )


def as_list(columns: Any) -> list[FeatureColumn]:
    """One column or an iterable of them, as a list, not yet converted."""
    if isinstance(columns, dict):
        raise ValueError("Expected feature columns, but got a dict. Pass its values.")
    is_one = is_column(columns) or isinstance(columns, str) or not isinstance(columns, Iterable)
    listed = [columns] if is_one else list(columns)
    for column in listed:
        if not is_column(column):
            raise ValueError(
                f"Expected a FeatureColumn, but got {column!r}. Make one with the functions of "
                "tfext.feature_column, such as numeric_column."
            )
    return listed


def own(columns: FeatureColumn | Iterable[FeatureColumn]) -> list[Column]:
    """What the user gave, as columns that answer all of our questions."""
    return [adopt(convert(column)) for column in as_list(columns)]


def lineage(columns: Iterable[Column]) -> list[Column]:
    """The columns and all that they derive from, once each, every column before its parents."""
    parents_first: dict[Column, None] = {}

    def visit(column: Column) -> None:
        if column not in parents_first:
            for parent in parent_columns(column):
                visit(parent)
            parents_first[column] = None

    for column in reversed(list(columns)):
        visit(column)
    return list(reversed(parents_first))
