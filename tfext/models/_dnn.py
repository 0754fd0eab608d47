"""The model of fully connected layers."""

from collections.abc import Iterable, Sequence
from typing import Unpack

from tfext._columns import FeatureColumn
from tfext.models._assembly import HIDDEN_UNITS, Activation, Assembly, Options, recipe
from tfext.models._model import FeatureModel


@recipe
def dnn(
    columns: Iterable[FeatureColumn],
    *,
    hidden_units: Sequence[int] = HIDDEN_UNITS,
    activation: Activation = "relu",
    dropout: float = 0.0,
    **options: Unpack[Options],
) -> FeatureModel:
    """Fully connected layers over dense columns, with Adagrad.

    Args:
        columns: Dense columns, such as numeric, embedding and indicator ones.
        hidden_units: The width of each fully connected layer. It may be empty.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.

    >>> model = tfext.models.dnn([fc.numeric_column("age")], task="multiclass", num_outputs=3)
    """
    parts = Assembly("dnn", options)
    return parts.model(
        deep=parts.dense("deep", parts.resized(columns)),
        hidden=parts.hidden(hidden_units, activation, dropout),
    )
