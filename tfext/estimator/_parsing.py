"""Parsing specs that include the label and the weights."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from tfext.feature_column import make_parse_example_spec, numeric_column


def classifier_parse_example_spec(
    feature_columns: Iterable[Any],
    label_key: str,
    label_dtype: tf.DType = tf.int64,
    label_default: Any = None,
    weight_column: Any = None,
) -> dict[str, Any]:
    """What `tf.io.parse_example` needs to read a classifier's training data.

    Args:
        feature_columns: All of the model's columns.
        label_key: The label's key in the examples.
        label_dtype: Its type.
        label_default: The label of examples without one; by default they are an error.
        weight_column: As given to the Estimator.

    >>> list(tfext.estimator.classifier_parse_example_spec([fc.numeric_column("x")], "y"))
    ['x', 'y']
    """
    return regressor_parse_example_spec(
        feature_columns, label_key, label_dtype, label_default, 1, weight_column
    )


def regressor_parse_example_spec(
    feature_columns: Iterable[Any],
    label_key: str,
    label_dtype: tf.DType = tf.float32,
    label_default: Any = None,
    label_dimension: int = 1,
    weight_column: Any = None,
) -> dict[str, Any]:
    """What `tf.io.parse_example` needs to read a regressor's training data.

    Args:
        feature_columns: All of the model's columns.
        label_key: The label's key in the examples.
        label_dtype: Its type.
        label_default: The label of examples without one; by default they are an error.
        label_dimension: How many numbers each label has.
        weight_column: As given to the Estimator.

    >>> tfext.estimator.regressor_parse_example_spec([fc.numeric_column("x")], "y")["y"].dtype
    tf.float32
    """
    spec = make_parse_example_spec(feature_columns)
    added = [(label_key, tf.io.FixedLenFeature((label_dimension,), label_dtype, label_default))]
    if weight_column is not None:
        column = numeric_column(weight_column) if isinstance(weight_column, str) else weight_column
        added += column.parse_example_spec.items()
    for key, feature in added:
        if key in spec:
            raise ValueError(f"{key!r} cannot be two of a feature, the label and the weights.")
        spec[key] = feature
    return spec
