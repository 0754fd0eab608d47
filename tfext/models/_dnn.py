"""The model of fully connected layers."""

from collections.abc import Iterable, Sequence

from tfext._columns import FeatureColumn
from tfext.config import Config
from tfext.models._assembly import HIDDEN_UNITS, Activation, Assembly
from tfext.models._model import FeatureModel, Sizes, Tasks


def dnn(
    columns: Iterable[FeatureColumn],
    *,
    hidden_units: Sequence[int] = HIDDEN_UNITS,
    activation: Activation = "relu",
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
