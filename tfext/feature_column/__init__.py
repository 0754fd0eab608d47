"""Feature columns: the functions of `tf.feature_column`, and the protocol for your own.

Columns are frozen dataclasses, so change one with `dataclasses.replace`. They also run in
tf_keras's `DenseFeatures`, unless they are shared, but cannot be saved there or wrapped by
TensorFlow's functions.

## Dense and sparse features

A dense tensor marks a missing category with `""` or -1, even if the vocabulary lists -1. An array,
a Series or a list of equally long rows counts as dense. In a sparse or ragged tensor every entry is
a value, and the empty places of a numeric one are its `default_value`, or zeros.

A layer remembers the form in which it first trained on each feature, and converts other forms to
that one. Training is a call with `training=True` or under a `tf.GradientTape`. The form is saved
with the weights, and the export follows it.

- A raw key of a cross keeps its type, since 7 and "7" give different ids. A value that cannot be
  converted, such as "seven", is an error.
- A raw key of a cross that was dense is padded to the width that it had, since a cross counts dense
  padding as values. So pass lists as sparse or ragged batches, or pad them all to one width.
- If a sparse feature held `""` or -1, as `tf.io.parse_example` may give them, they stay values.
  If the feature was dense, they have no id in a sparse or ragged batch either.
- A layer that has not trained takes each form as it comes. So does one whose weights came from
  TensorFlow's columns, from bare arrays, or from a file of format version 1 or 2. Feed such a layer
  as it was trained.
- A `tf.function` of your own that was traced on another form before training raises an error. Make
  it anew.
"""

from tfext._columns import (
    CategoricalColumn,
    Chain,
    Clip,
    DenseColumn,
    FeatureColumn,
    FeatureTransformationCache,
    FillMissing,
    Log1p,
    MinMax,
    Quantiles,
    SequenceDenseColumn,
    Standardize,
    StateManager,
    Vocabulary,
    bucketized_column,
    categorical_column_with_dynamic_vocabulary,
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
    categorical_column_with_vocabulary_file,
    categorical_column_with_vocabulary_list,
    cleaned,
    crossed_column,
    embedding_column,
    indicator_column,
    items,
    make_inputs,
    make_parse_example_spec,
    missing_indicator_column,
    numeric_column,
    parsed_number,
    sequence_categorical_column_with_dynamic_vocabulary,
    sequence_categorical_column_with_hash_bucket,
    sequence_categorical_column_with_identity,
    sequence_categorical_column_with_vocabulary_file,
    sequence_categorical_column_with_vocabulary_list,
    sequence_numeric_column,
    shared_embedding_columns,
    shared_embeddings,
    time_part,
    tokens,
    weighted_categorical_column,
)
from tfext._learning import adapt, infer
from tfext.layers import input_layer, linear_model

__all__ = [
    "CategoricalColumn",
    "Chain",
    "Clip",
    "DenseColumn",
    "FeatureColumn",
    "FeatureTransformationCache",
    "FillMissing",
    "Log1p",
    "MinMax",
    "Quantiles",
    "SequenceDenseColumn",
    "Standardize",
    "StateManager",
    "Vocabulary",
    "adapt",
    "bucketized_column",
    "categorical_column_with_dynamic_vocabulary",
    "categorical_column_with_hash_bucket",
    "categorical_column_with_identity",
    "categorical_column_with_vocabulary_file",
    "categorical_column_with_vocabulary_list",
    "cleaned",
    "crossed_column",
    "embedding_column",
    "indicator_column",
    "infer",
    "input_layer",
    "items",
    "linear_model",
    "make_inputs",
    "make_parse_example_spec",
    "missing_indicator_column",
    "numeric_column",
    "parsed_number",
    "sequence_categorical_column_with_dynamic_vocabulary",
    "sequence_categorical_column_with_hash_bucket",
    "sequence_categorical_column_with_identity",
    "sequence_categorical_column_with_vocabulary_file",
    "sequence_categorical_column_with_vocabulary_list",
    "sequence_numeric_column",
    "shared_embedding_columns",
    "shared_embeddings",
    "time_part",
    "tokens",
    "weighted_categorical_column",
]
