"""DCN-v2, the deep and cross network."""

from collections.abc import Iterable, Sequence
from typing import Unpack

import keras

from tfext._columns import FeatureColumn
from tfext._core import whole_number
from tfext.layers import CrossNetwork
from tfext.models._assembly import (
    HIDDEN_UNITS,
    Activation,
    Assembly,
    Options,
    recipe,
    starting_small,
)
from tfext.models._model import FeatureModel

_CROSS_LAYERS = 2


@recipe
def dcn(
    columns: Iterable[FeatureColumn],
    *,
    cross_layers: int = _CROSS_LAYERS,
    cross_rank: int | None = None,
    hidden_units: Sequence[int] = HIDDEN_UNITS,
    activation: Activation = "relu",
    dropout: float = 0.0,
    **options: Unpack[Options],
) -> FeatureModel:
    """DCN-v2: learned products of the columns, beside a `dnn` (Wang and others, 2021).

    It trains with LazyAdam. An embedding without an `initializer` starts near zero.

    Args:
        columns: Dense columns. Give numeric ones a normalizer, since they are multiplied.
        cross_layers: How many layers the `CrossNetwork` has. Each adds a degree to the products.
        cross_rank: The rank of those layers' kernels, to save weights. By default they are full.
        hidden_units: The width of each fully connected layer. It may be empty.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.

    >>> ids = [fc.categorical_column_with_hash_bucket(key, 1000) for key in ("user", "item")]
    >>> model = tfext.models.dcn([fc.embedding_column(column, 8) for column in ids])
    """
    parts = Assembly("dcn", options, optimizer="LazyAdam", learning_rate=0.006)
    cross = CrossNetwork(
        parts.setting("cross_layers", cross_layers, _CROSS_LAYERS, whole_number),
        rank=parts.setting("cross_rank", cross_rank, None, _rank),
        name="cross",
    )
    deep = parts.dense("deep", starting_small(parts.resized(columns)))
    hidden = parts.hidden(hidden_units, activation, dropout)
    vector = keras.Input(deep.compute_output_shape(None)[1:], dtype=deep.compute_dtype)
    both = keras.layers.concatenate([part(vector) for part in (cross, hidden) if part])
    return parts.model(deep=deep, hidden=keras.Model(vector, both, name="cross_and_hidden"))


def _rank(name: str, value: object) -> int | None:
    return None if value is None else whole_number(name, value)
