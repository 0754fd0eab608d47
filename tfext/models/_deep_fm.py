"""DeepFM."""

from collections.abc import Iterable, Sequence
from typing import Unpack

from tfext._columns import FeatureColumn, own, pools_rows
from tfext.models._assembly import HIDDEN_UNITS, Activation, Assembly, Options, recipe
from tfext.models._model import FeatureModel


@recipe
def deep_fm(
    columns: Iterable[FeatureColumn],
    *,
    hidden_units: Sequence[int] = HIDDEN_UNITS,
    activation: Activation = "relu",
    dropout: float = 0.0,
    **options: Unpack[Options],
) -> FeatureModel:
    """A factorization machine and a `dnn` on the same embeddings (Guo and others, 2017).

    The pairwise term has a learned weight for each dimension and output; the paper's has ones.

    Args:
        columns: Two or more embedding columns of one dimension, each of whose ids also gets a
            linear weight. Other dense columns go to the linear part and the hidden layers.
        hidden_units: The width of each fully connected layer. It may be empty.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.

    >>> ids = [fc.categorical_column_with_hash_bucket(key, 1000) for key in ("user", "item")]
    >>> model = tfext.models.deep_fm([fc.embedding_column(column, 8) for column in ids])
    """
    parts = Assembly("deep_fm", options)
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
    [ours] = own(column)
    return pools_rows(ours)
