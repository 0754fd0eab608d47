"""Wide and deep."""

from collections.abc import Iterable, Sequence
from typing import Unpack

from tfext._columns import FeatureColumn
from tfext.models._assembly import HIDDEN_UNITS, Activation, Assembly, Options, recipe
from tfext.models._model import FeatureModel


@recipe
def wide_and_deep(
    wide_columns: Iterable[FeatureColumn],
    deep_columns: Iterable[FeatureColumn],
    *,
    hidden_units: Sequence[int] = HIDDEN_UNITS,
    activation: Activation = "relu",
    dropout: float = 0.0,
    **options: Unpack[Options],
) -> FeatureModel:
    """The sum of a `linear` and a `dnn` model's logits (Cheng and others, 2016).

    One `fit` trains the wide part with Ftrl and the deep part with Adagrad.

    Args:
        wide_columns: At least one column, as for `linear`.
        deep_columns: At least one column, as for `dnn`. A column may be in both lists.
        hidden_units: The width of each fully connected layer. It may be empty.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.

    >>> page = fc.categorical_column_with_hash_bucket("page", 1000)
    >>> model = tfext.models.wide_and_deep([page], [fc.embedding_column(page, 8)])
    """
    parts = Assembly("wide_and_deep", options)
    return parts.model(
        wide=parts.wide(wide_columns),
        deep=parts.dense("deep", parts.resized(deep_columns)),
        hidden=parts.hidden(hidden_units, activation, dropout),
    )
