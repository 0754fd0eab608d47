"""What a list of columns asks of the raw data."""

import dataclasses
from typing import Any

import keras
import tensorflow as tf

from tfext._columns.cache import missing_feature
from tfext._columns.crossed import CrossedColumn
from tfext._columns.protocol import Spec, as_list, convert, escape, lineage
from tfext._columns.sequence import SequenceNumericColumn, is_sequence
from tfext._columns.vocabulary import VocabularyListCategoricalColumn
from tfext._columns.weighted import WeightedCategoricalColumn
from tfext._core.tensors import ABSENT_ID


@dataclasses.dataclass(frozen=True)
class Field:
    """One raw feature."""

    key: str
    dtype: tf.DType
    shape: tuple[int, ...] | None  # None: any number of values per row.
    default_value: Any = None
    sequence: bool = False
    sparse: bool = False  # Padding would be mistaken for a value.


def fields(columns: Any) -> dict[str, Field]:
    """The raw features that the columns read, in a form that suits all of them."""
    found: dict[str, Field] = {}
    crossed: dict[str, None] = {}
    everything = lineage(map(convert, as_list(columns)))
    sequences = {key for c in everything if is_sequence(c) for key in c.parse_example_spec}
    for column in everything:
        raw_keys = [parent for parent in column.parents or () if isinstance(parent, str)]
        if isinstance(column, CrossedColumn):
            crossed |= dict.fromkeys(raw_keys)
            continue
        spec = column.parse_example_spec
        for key in spec.keys() & raw_keys if column.parents else spec:
            field = _field(column, key, spec[key], key in sequences)
            found[key] = _merge(found[key], field) if key in found else field
    for key in crossed:  # A cross takes strings or integers, so other columns decide which.
        field = found.get(key, Field(key, tf.string, None))
        found[key] = dataclasses.replace(field, sparse=field.shape is None)
    return dict(sorted(found.items()))


def _field(column: Any, key: str, spec: Any, sequence: bool) -> Field:
    if isinstance(spec, tf.io.FixedLenFeature):
        return Field(key, spec.dtype, tuple(tf.TensorShape(spec.shape)), spec.default_value)
    if isinstance(column, VocabularyListCategoricalColumn):
        words = () if column._open_part else column.vocabulary_list
        sparse = column.dtype.is_integer and ABSENT_ID in words
    elif isinstance(column, WeightedCategoricalColumn):
        sparse = False
    else:
        # Our other columns know padding; someone else's expects what parse_example gives.
        is_ours = type(column).__module__.startswith("tfext.")
        sparse = isinstance(column, SequenceNumericColumn) or not is_ours
    sequence = sequence or isinstance(spec, tf.io.FixedLenSequenceFeature)
    return Field(key, spec.dtype, None, sequence=sequence, sparse=sparse)


def _merge(a: Field, b: Field) -> Field:
    shapes = {a.shape, b.shape} - {None}
    defaults = [field.default_value for field in (a, b) if field.default_value is not None]
    if (a.dtype == tf.string) != (b.dtype == tf.string) or len(shapes) > 1:
        raise ValueError(
            f"Feature {a.key!r} is read both as {_describe(a)} and as {_describe(b)}. Give its "
            "columns one type and shape."
        )
    if len(defaults) == 2 and str(tf.cast(defaults[0], a.dtype)) != str(
        tf.cast(defaults[1], a.dtype)
    ):
        raise ValueError(f"Feature {a.key!r} has two default values, {defaults}. Keep one.")
    # Integers serve a numeric column too, but floats do not serve a categorical one.
    dtype = max(a, b, key=lambda f: (f.dtype.is_integer == (f.shape is None), f.dtype.size)).dtype
    shape = next(iter(shapes), None)
    sparse = shape is None and (a.sparse or b.sparse)
    return Field(a.key, dtype, shape, next(iter(defaults), None), a.sequence or b.sequence, sparse)


def _describe(field: Field) -> str:
    return field.dtype.name + ("" if field.shape is None else f" of shape {field.shape}")


def make_parse_example_spec(feature_columns: Any) -> Spec:
    """The `features` argument of `tf.io.parse_example` for these columns.

    Raises:
        ValueError: Two columns read one key in different ways.
    """
    specs: Spec = {}
    for column in as_list(feature_columns):
        for key, spec in column.parse_example_spec.items():
            if specs.setdefault(key, spec) != spec:
                raise ValueError(
                    f"Feature {key!r} has two different parse specs, {specs[key]} and, in column "
                    f"{column.name!r}, {spec}. Give its columns one type, shape and default."
                )
    return specs


def make_inputs(columns: Any, like: tf.data.Dataset | None = None) -> dict[str, keras.KerasTensor]:
    """A `keras.Input` for each raw feature that the columns read, by key.

    A column does not say how many values a row has, so categorical inputs have shape `(None,)`
    and take dense, sparse or ragged batches of rank 2. With `like`, a batched dataset of
    features or of tuples that start with them, inputs match its shapes and dtypes.
    """
    specs = None if like is None else like.element_spec
    specs = specs[0] if isinstance(specs, tuple) else specs
    inputs = {}
    for key, field in fields(columns).items():
        if specs is None:
            # Keras would fill a sparse batch with zeros, which are ids, for a dense input.
            sparse, ragged = field.shape is None, False
            shape, dtype = (None,) if field.shape is None else field.shape, field.dtype
        elif key in specs:
            spec = specs[key]
            sparse = isinstance(spec, tf.SparseTensorSpec)
            ragged = isinstance(spec, tf.RaggedTensorSpec)
            shape, dtype = tuple(spec.shape[1:]), spec.dtype
        else:
            raise missing_feature(key, specs)
        inputs[key] = keras.Input(
            shape, dtype=dtype.name, sparse=sparse, ragged=ragged, name=escape(key)
        )
    return inputs
