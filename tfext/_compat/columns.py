"""TensorFlow's own feature column classes, which ours derive from and convert."""

from typing import Any

from tensorflow.python.feature_column import feature_column_v2 as _v2
from tensorflow.python.feature_column import feature_column_v2_types as _types

FeatureColumn: Any = _types.FeatureColumn
DenseColumn: Any = _v2.DenseColumn
CategoricalColumn: Any = _v2.CategoricalColumn
SequenceDenseColumn: Any = _v2.SequenceDenseColumn
StateManager: Any = _v2.StateManager


def stock_fields(column: Any) -> dict[str, Any] | None:
    """The fields of a column made by `tf.feature_column`, or None for any other column."""
    if type(column).__module__.startswith("tensorflow.python.feature_column."):
        return dict(column._asdict())
    return None


def shared_table_arguments(creator: Any) -> dict[str, Any]:
    """What `tf.feature_column.shared_embeddings` was told about its table."""
    return {
        "table_name": creator._name,
        "num_buckets": int(creator._num_buckets),
        "dimension": creator._dimension,
        "initializer": creator._initializer,
        "ckpt_to_load_from": creator._ckpt_to_load_from,
        "tensor_name_in_ckpt": creator._tensor_name_in_ckpt,
        "learns": creator._trainable,
    }
