"""The linear model."""

from collections.abc import Iterable

from tfext._columns import FeatureColumn
from tfext.config import Config
from tfext.models._assembly import Assembly
from tfext.models._model import FeatureModel, Sizes, Tasks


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
