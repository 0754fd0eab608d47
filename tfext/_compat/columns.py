"""TensorFlow's own feature column classes, which ours derive from and convert."""

from typing import Any

from tfext._compat.names import private

_MODULE = "tensorflow.python.feature_column.feature_column_v2"
FeatureColumn: Any = private(f"{_MODULE}_types", "FeatureColumn")
DenseColumn: Any = private(_MODULE, "DenseColumn")
CategoricalColumn: Any = private(_MODULE, "CategoricalColumn")
SequenceDenseColumn: Any = private(_MODULE, "SequenceDenseColumn")
StateManager: Any = private(_MODULE, "StateManager")


def stock_fields(column: Any) -> dict[str, Any] | None:
    """The fields of a column made by `tf.feature_column`, or None for any other column."""
    if type(column).__module__.startswith("tensorflow.python.feature_column."):
        return dict(column._asdict())
    return None


def shared_table_arguments(creator: Any) -> dict[str, Any]:
    """What `tf.feature_column.shared_embeddings` was told about its table."""
    names = "num_buckets dimension initializer ckpt_to_load_from tensor_name_in_ckpt"
    renamed = {"table_name": "name", "learns": "trainable"} | {name: name for name in names.split()}
    found = {ours: private(creator, f"_{theirs}") for ours, theirs in renamed.items()}
    return found | {"num_buckets": int(found["num_buckets"])}
