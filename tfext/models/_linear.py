"""The linear model."""

from collections.abc import Iterable
from typing import Unpack

from tfext._columns import FeatureColumn
from tfext.models._assembly import Assembly, Options, recipe
from tfext.models._model import FeatureModel


@recipe
def linear(columns: Iterable[FeatureColumn], **options: Unpack[Options]) -> FeatureModel:
    """Logistic, softmax or linear regression over categorical or dense columns, with Ftrl.

    Args:
        columns: Categorical columns, which get a weight for each id, and dense ones.

    >>> model = tfext.models.linear([fc.categorical_column_with_hash_bucket("page", 1000)])
    >>> model({"page": tf.constant(["home"])}).numpy().tolist()
    [[0.5]]
    """
    parts = Assembly("linear", options)
    return parts.model(wide=parts.wide(columns))
