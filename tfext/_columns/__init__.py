"""What a feature means: the column protocol, and one file for each family of columns.

Read `protocol` first: it has all that the other rooms ask of a column. Beneath it lie `bases`, on
which users write columns, `running`, which is what a layer hands them, `tables` and
`serialization`. The columns are made of `built_in` and `checks`:

- Ids: `categorical`, `vocabulary`, `dynamic`, `crossed`.
- Floats: `numeric` with its `normalizers`, and `pooled`, which has the embeddings.
- Steps: `sequence`.
- Derived features, which stand where a key does: `texts`, `times`.

`schema` and `settings` describe a list of columns: the data that it reads, and what its numbers
depend on.
"""

from tfext._columns.bases import (
    CategoricalColumn,
    Config,
    DenseColumn,
    FeatureColumn,
    Features,
    FeatureTransformationCache,
    SequenceDenseColumn,
    StateManager,
    call_with_training,
    is_column,
)
from tfext._columns.built_in import DerivedFeature, Key, ReadsKey, name_of, raw_key
from tfext._columns.categorical import (
    HashedCategoricalColumn,
    KeyedColumn,
    categorical_column_with_hash_bucket,
    categorical_column_with_identity,
    weighted_categorical_column,
)
from tfext._columns.checks import as_numbers, as_rows, category_input
from tfext._columns.crossed import CrossedColumn, crossed_column
from tfext._columns.dynamic import (
    categorical_column_with_dynamic_vocabulary,
    connect_vocabularies,
    update_vocabularies,
)
from tfext._columns.normalizers import (
    Chain,
    Clip,
    FillMissing,
    Log1p,
    MinMax,
    Normalizer,
    Standardize,
    fills,
    if_unlearned,
    learn_steps,
    steps_of,
)
from tfext._columns.numeric import (
    BucketizedColumn,
    MissingIndicatorColumn,
    NumericColumn,
    PiecewiseLinearColumn,
    Quantiles,
    bucketized_column,
    missing_indicator_column,
    numeric_column,
)
from tfext._columns.pooled import (
    EmbeddingColumn,
    IndicatorColumn,
    Input,
    embedding_column,
    indicator_column,
    own_ids,
    pool_lists,
    shared_embedding_columns,
    shared_embeddings,
    with_new_tables,
)
from tfext._columns.protocol import (
    BUILT_IN,
    Column,
    Fingerprint,
    Lookup,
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
from tfext._columns.running import CrossInput, Joined, LayerCache, LayerState, as_text
from tfext._columns.schema import (
    as_list,
    fields,
    lineage,
    make_inputs,
    make_parse_example_spec,
    own,
)
from tfext._columns.sequence import (
    lengths_of,
    sequence_categorical_column_with_dynamic_vocabulary,
    sequence_categorical_column_with_hash_bucket,
    sequence_categorical_column_with_identity,
    sequence_categorical_column_with_vocabulary_file,
    sequence_categorical_column_with_vocabulary_list,
    sequence_numeric_column,
)
from tfext._columns.serialization import decode, encode_column
from tfext._columns.settings import Settings, changed_settings, samples_of, settings_of
from tfext._columns.tables import SharedTable, with_graph_seed
from tfext._columns.texts import (
    Cleaned,
    Items,
    ParsedNumber,
    Tokens,
    cleaned,
    items,
    parsed_number,
    tokens,
)
from tfext._columns.times import Instants, TimePart, time_part
from tfext._columns.vocabulary import (
    KEEP_BYTES,
    JointVocabulary,
    Vocabulary,
    VocabularyListCategoricalColumn,
    as_words,
    categorical_column_with_vocabulary_file,
    categorical_column_with_vocabulary_list,
    word_map,
)
