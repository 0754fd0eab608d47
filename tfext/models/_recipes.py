"""Linear, DNN, wide and deep, and DeepFM."""

from collections.abc import Iterable, Sequence
from typing import Any

from tfext._columns import FeatureColumn
from tfext.config import Config
from tfext.models._assembly import HIDDEN_UNITS, Assembly
from tfext.models._model import FeatureModel
from tfext.models._tasks import Sizes, Tasks


def linear(
    columns: Iterable[FeatureColumn],
    *,
    task: Tasks = "binary",
    num_outputs: Sizes = 1,
    config: Config | None = None,
    shard_tables: bool = False,
) -> FeatureModel:
    """Logistic, softmax or linear regression over categorical or dense columns, with Ftrl.

    Args:
        columns: Categorical columns, which get a weight for each id, and dense ones.
        task: "binary", "multiclass" or "regression"; or a dict of those by name, for a head each.
        num_outputs: The number of classes of a multiclass task, or of targets of a regression.
            With several tasks, a dict for those that have more than one.
        config: Gives the settings that are left at their defaults, by part and by column.
        shard_tables: Whether the workers of a cluster each hold a part of every large table.

    >>> model = tfext.models.linear([fc.categorical_column_with_hash_bucket("page", 1000)])
    >>> model({"page": tf.constant(["home"])}).numpy().tolist()
    [[0.5]]
    """
    parts = Assembly("linear", task, num_outputs, config, shard_tables)
    return parts.model(wide=parts.wide(columns))


def dnn(
    columns: Iterable[FeatureColumn],
    *,
    hidden_units: Sequence[int] = HIDDEN_UNITS,
    activation: Any = "relu",
    dropout: float = 0.0,
    task: Tasks = "binary",
    num_outputs: Sizes = 1,
    config: Config | None = None,
    shard_tables: bool = False,
) -> FeatureModel:
    """Fully connected layers over dense columns, with Adagrad.

    Args:
        columns: Dense columns, such as numeric, embedding and indicator ones.
        hidden_units: The width of each fully connected layer. It may be empty.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.
        task: "binary", "multiclass" or "regression"; or a dict of those by name, for a head each.
        num_outputs: The number of classes of a multiclass task, or of targets of a regression.
            With several tasks, a dict for those that have more than one.
        config: Gives the settings that are left at their defaults, by part and by column.
        shard_tables: Whether the workers of a cluster each hold a part of every large table.

    >>> model = tfext.models.dnn([fc.numeric_column("age")], task="multiclass", num_outputs=3)
    """
    parts = Assembly("dnn", task, num_outputs, config, shard_tables)
    return parts.model(
        deep=parts.dense("deep", parts.resized(columns)),
        hidden=parts.hidden(hidden_units, activation, dropout),
    )


def wide_and_deep(
    wide_columns: Iterable[FeatureColumn],
    deep_columns: Iterable[FeatureColumn],
    *,
    hidden_units: Sequence[int] = HIDDEN_UNITS,
    activation: Any = "relu",
    dropout: float = 0.0,
    task: Tasks = "binary",
    num_outputs: Sizes = 1,
    config: Config | None = None,
    shard_tables: bool = False,
) -> FeatureModel:
    """The sum of a `linear` and a `dnn` model's logits (Cheng and others, 2016).

    One `fit` trains the wide part with Ftrl and the deep part with Adagrad.

    Args:
        wide_columns: At least one column, as for `linear`.
        deep_columns: At least one column, as for `dnn`. A column may be in both lists.
        hidden_units: The width of each fully connected layer. It may be empty.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.
        task: "binary", "multiclass" or "regression"; or a dict of those by name, for a head each.
        num_outputs: The number of classes of a multiclass task, or of targets of a regression.
            With several tasks, a dict for those that have more than one.
        config: Gives the settings that are left at their defaults, by part and by column.
        shard_tables: Whether the workers of a cluster each hold a part of every large table.

    >>> page = fc.categorical_column_with_hash_bucket("page", 1000)
    >>> model = tfext.models.wide_and_deep([page], [fc.embedding_column(page, 8)])
    """
    parts = Assembly("wide_and_deep", task, num_outputs, config, shard_tables)
    return parts.model(
        wide=parts.wide(wide_columns),
        deep=parts.dense("deep", parts.resized(deep_columns)),
        hidden=parts.hidden(hidden_units, activation, dropout),
    )


def deep_fm(
    columns: Iterable[FeatureColumn],
    *,
    hidden_units: Sequence[int] = HIDDEN_UNITS,
    activation: Any = "relu",
    dropout: float = 0.0,
    task: Tasks = "binary",
    num_outputs: Sizes = 1,
    config: Config | None = None,
    shard_tables: bool = False,
) -> FeatureModel:
    """A factorization machine and a `dnn` on the same embeddings (Guo and others, 2017).

    The pairwise term has a learned weight for each dimension and output; the paper's has ones.

    Args:
        columns: Two or more embedding columns of one dimension, each of whose ids also gets a
            linear weight. Other dense columns go to the linear part and the hidden layers.
        hidden_units: The width of each fully connected layer. It may be empty.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.
        task: "binary", "multiclass" or "regression"; or a dict of those by name, for a head each.
        num_outputs: The number of classes of a multiclass task, or of targets of a regression.
            With several tasks, a dict for those that have more than one.
        config: Gives the settings that are left at their defaults, by part and by column.
        shard_tables: Whether the workers of a cluster each hold a part of every large table.

    >>> ids = [fc.categorical_column_with_hash_bucket(key, 1000) for key in ("user", "item")]
    >>> model = tfext.models.deep_fm([fc.embedding_column(column, 8) for column in ids])
    """
    parts = Assembly("deep_fm", task, num_outputs, config, shard_tables)
    columns = parts.resized(columns)
    fields = [column for column in columns if _is_embedding(column)]
    others = [column for column in columns if not _is_embedding(column)]
    dimensions = {column.name: column.variable_shape[-1] for column in fields}
    if len(fields) < 2 or len(set(dimensions.values())) > 1:
        raise ValueError(
            "deep_fm needs two or more embedding columns of one dimension, but got "
            f"{dimensions or 'none'}."
        )
    first_order = dict.fromkeys([column.categorical_column for column in fields] + others)
    return parts.model(
        wide=parts.wide(list(first_order)),
        deep=parts.dense("deep", others) if others else None,
        fields=parts.dense("fields", fields, output_mode="stack"),
        hidden=parts.hidden(hidden_units, activation, dropout),
    )


def _is_embedding(column: FeatureColumn) -> bool:
    return hasattr(column, "categorical_column") and hasattr(column, "combiner")
