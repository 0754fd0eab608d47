"""Feature columns: the functions of `tf.feature_column`, and the protocol for your own."""

from tfext.feature_column._adapt import adapt
from tfext.feature_column._base import (
    CategoricalColumn,
    DenseColumn,
    FeatureColumn,
    SequenceDenseColumn,
)
from tfext.feature_column._cache import FeatureTransformationCache
from tfext.feature_column._categorical import (
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
)
from tfext.feature_column._crossed import crossed_column
from tfext.feature_column._embedding import embedding_column
from tfext.feature_column._missing import missing_indicator_column
from tfext.feature_column._normalizers import Chain, Clip, FillMissing, Log1p, MinMax, Standardize
from tfext.feature_column._numeric import bucketized_column, numeric_column
from tfext.feature_column._open import Quantiles, Vocabulary
from tfext.feature_column._pooled import indicator_column
from tfext.feature_column._schema import make_inputs, make_parse_example_spec
from tfext.feature_column._sequence import (
    sequence_categorical_column_with_hash_bucket,
    sequence_categorical_column_with_identity,
    sequence_categorical_column_with_vocabulary_file,
    sequence_categorical_column_with_vocabulary_list,
    sequence_numeric_column,
)
from tfext.feature_column._shared import shared_embeddings
from tfext.feature_column._state import StateManager
from tfext.feature_column._vocabulary import (
    categorical_column_with_vocabulary_file,
    categorical_column_with_vocabulary_list,
)
from tfext.feature_column._weighted import weighted_categorical_column

__all__ = [
    "adapt",
    "missing_indicator_column",
    "Chain",
    "Clip",
    "FillMissing",
    "Log1p",
    "MinMax",
    "Standardize",
    "Quantiles",
    "Vocabulary",
    "CategoricalColumn",
    "DenseColumn",
    "FeatureColumn",
    "FeatureTransformationCache",
    "SequenceDenseColumn",
    "StateManager",
    "bucketized_column",
    "categorical_column_with_hash_bucket",
    "categorical_column_with_identity",
    "categorical_column_with_vocabulary_file",
    "categorical_column_with_vocabulary_list",
    "crossed_column",
    "embedding_column",
    "indicator_column",
    "make_inputs",
    "make_parse_example_spec",
    "numeric_column",
    "sequence_categorical_column_with_hash_bucket",
    "sequence_categorical_column_with_identity",
    "sequence_categorical_column_with_vocabulary_file",
    "sequence_categorical_column_with_vocabulary_list",
    "sequence_numeric_column",
    "shared_embeddings",
    "weighted_categorical_column",
]
