"""TensorFlow's own feature column classes, which ours derive from and convert."""

from typing import Any

from tfext._compat.names import private

_MODULE = "tensorflow.python.feature_column.feature_column_v2"
FeatureColumn: Any = private(f"{_MODULE}_types", "FeatureColumn")
DenseColumn: Any = private(_MODULE, "DenseColumn")
CategoricalColumn: Any = private(_MODULE, "CategoricalColumn")
SequenceDenseColumn: Any = private(_MODULE, "SequenceDenseColumn")
# What `tf.compat.v1.feature_column.shared_embedding_columns` makes has only TensorFlow 1's base.
SharedColumnV1: Any = private(_MODULE.removesuffix("_v2"), "_SharedEmbeddingColumn")
StateManager: Any = private(_MODULE, "StateManager")


def tensorflow_fields(column: Any) -> dict[str, Any] | None:
    """The fields of a column made by `tf.feature_column`, or None for any other column."""
    if type(column).__module__.startswith("tensorflow.python.feature_column."):
        return dict(column._asdict())
    return None


def take_shared_table(fields: dict[str, Any]) -> tuple[object, dict[str, Any]]:
    """Pops the table from a shared column's fields: what identifies it, and its arguments."""
    names = ["dimension", "initializer", "ckpt_to_load_from", "tensor_name_in_ckpt", "trainable"]
    if owner := fields.pop("shared_embedding_column_creator", None):
        found = {name: private(owner, f"_{name}") for name in [*names, "name"]}
    else:
        found = {name: fields.pop(name) for name in names}
        owner, found["name"] = found["initializer"], fields.pop("shared_embedding_collection_name")
    found["table_name"], found["learns"] = found.pop("name"), found.pop("trainable")
    return owner, found | {"num_buckets": int(fields["categorical_column"].num_buckets)}
