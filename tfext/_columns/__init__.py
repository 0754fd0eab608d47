"""What a feature means: the column protocol, and one file for each family of columns."""

from tfext._columns.bases import (
    CategoricalColumn,
    DenseColumn,
    FeatureColumn,
    SequenceDenseColumn,
    call_with_training,
    is_column,
)
from tfext._columns.bucketized import BucketizedColumn, bucketized_column
from tfext._columns.cache import CrossInput, FeatureTransformationCache, LayerCache
from tfext._columns.categorical import (
    HashedCategoricalColumn,
    KeyedColumn,
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
)
from tfext._columns.checks import as_numbers, as_rows, category_input
from tfext._columns.crossed import CrossedColumn, crossed_column
from tfext._columns.dynamic import (
    categorical_column_with_dynamic_vocabulary,
    connect_vocabularies,
    update_vocabularies,
)
from tfext._columns.embedding import EmbeddingColumn, embedding_column
from tfext._columns.encoding import Encoder, Input, Joined, as_text
from tfext._columns.initializer import with_graph_seed
from tfext._columns.keys import DerivedFeature, Key, ReadsKey, name_of, raw_key
from tfext._columns.layer_state import LayerState
from tfext._columns.normalizers import (
    Chain,
    Clip,
    FillMissing,
    Log1p,
    MinMax,
    Normalizer,
    Standardize,
    fills,
    steps_of,
)
from tfext._columns.numeric import (
    MissingIndicatorColumn,
    NumericColumn,
    missing_indicator_column,
    numeric_column,
)
from tfext._columns.parsing import Cleaned, ParsedNumber, cleaned, parsed_number
from tfext._columns.placeholders import Quantiles, Vocabulary
from tfext._columns.pooled import IndicatorColumn, indicator_column, own_ids, pool_lists
from tfext._columns.protocol import (
    Column,
    Fingerprint,
    Lookup,
    Statistics,
    Unmovable,
    adopt,
    as_given,
    check_layer,
    convert,
    has_steps,
    id_source,
    inner_column,
    is_built_in,
    is_categorical,
    is_dense,
    is_sequence,
    lenient,
    parent_columns,
    pools_rows,
    raw_keys,
    shared_table_of,
    width_of,
)
from tfext._columns.registry import as_list, lineage, own
from tfext._columns.schema import fields, make_inputs, make_parse_example_spec
from tfext._columns.sequence import (
    lengths_of,
    sequence_categorical_column_with_dynamic_vocabulary,
    sequence_categorical_column_with_hash_bucket,
    sequence_categorical_column_with_identity,
    sequence_categorical_column_with_vocabulary_file,
    sequence_categorical_column_with_vocabulary_list,
    sequence_numeric_column,
)
from tfext._columns.settings import Settings, changed_settings, samples_of, settings_of
from tfext._columns.shared import shared_embedding_columns, shared_embeddings, with_new_tables
from tfext._columns.shared_table import SharedTable
from tfext._columns.state import StateManager
from tfext._columns.times import Instants, TimePart, time_part
from tfext._columns.tokens import Items, Tokens, items, tokens
from tfext._columns.vocabulary import (
    KEEP_BYTES,
    VocabularyListCategoricalColumn,
    as_words,
    categorical_column_with_vocabulary_list,
)
from tfext._columns.vocabulary_file import categorical_column_with_vocabulary_file
from tfext._columns.weighted import weighted_categorical_column, weights_at

__all__ = [
    "BucketizedColumn",
    "CategoricalColumn",
    "Chain",
    "Cleaned",
    "Clip",
    "Column",
    "CrossInput",
    "CrossedColumn",
    "DenseColumn",
    "DerivedFeature",
    "EmbeddingColumn",
    "Encoder",
    "FeatureColumn",
    "FeatureTransformationCache",
    "FillMissing",
    "Fingerprint",
    "HashedCategoricalColumn",
    "IndicatorColumn",
    "Input",
    "Instants",
    "Items",
    "Joined",
    "KEEP_BYTES",
    "Key",
    "KeyedColumn",
    "LayerCache",
    "LayerState",
    "Log1p",
    "Lookup",
    "MinMax",
    "MissingIndicatorColumn",
    "Normalizer",
    "NumericColumn",
    "ParsedNumber",
    "Quantiles",
    "ReadsKey",
    "SequenceDenseColumn",
    "Settings",
    "SharedTable",
    "Standardize",
    "StateManager",
    "Statistics",
    "TimePart",
    "Tokens",
    "Unmovable",
    "Vocabulary",
    "VocabularyListCategoricalColumn",
    "adopt",
    "as_given",
    "as_list",
    "as_numbers",
    "as_rows",
    "as_text",
    "as_words",
    "bucketized_column",
    "call_with_training",
    "categorical_column_with_dynamic_vocabulary",
    "categorical_column_with_hash_bucket",
    "categorical_column_with_identity",
    "categorical_column_with_vocabulary_file",
    "categorical_column_with_vocabulary_list",
    "category_input",
    "changed_settings",
    "check_layer",
    "cleaned",
    "connect_vocabularies",
    "convert",
    "crossed_column",
    "embedding_column",
    "fields",
    "fills",
    "has_steps",
    "id_source",
    "indicator_column",
    "inner_column",
    "is_built_in",
    "is_categorical",
    "is_column",
    "is_dense",
    "is_sequence",
    "items",
    "lengths_of",
    "lenient",
    "lineage",
    "make_inputs",
    "make_parse_example_spec",
    "missing_indicator_column",
    "name_of",
    "numeric_column",
    "own",
    "own_ids",
    "parent_columns",
    "parsed_number",
    "pool_lists",
    "pools_rows",
    "raw_key",
    "raw_keys",
    "samples_of",
    "sequence_categorical_column_with_dynamic_vocabulary",
    "sequence_categorical_column_with_hash_bucket",
    "sequence_categorical_column_with_identity",
    "sequence_categorical_column_with_vocabulary_file",
    "sequence_categorical_column_with_vocabulary_list",
    "sequence_numeric_column",
    "settings_of",
    "shared_embedding_columns",
    "shared_embeddings",
    "shared_table_of",
    "steps_of",
    "time_part",
    "tokens",
    "update_vocabularies",
    "weighted_categorical_column",
    "weights_at",
    "width_of",
    "with_graph_seed",
    "with_new_tables",
]
