"""The Deep Interest Network."""

from collections.abc import Iterable, Sequence
from typing import Any, Self, Unpack

import keras
import tensorflow as tf

from tfext._columns import FeatureColumn, as_list
from tfext._core import whole_number
from tfext._training import Batch
from tfext.layers import CandidateAttention, DenseFeatures, SequenceFeatures
from tfext.models._assembly import (
    HIDDEN_UNITS,
    Activation,
    Assembly,
    Options,
    recipe,
    starting_small,
)
from tfext.models._model import FeatureModel

_ATTENTION_UNITS = 32


@recipe
def din(
    columns: Iterable[FeatureColumn],
    *,
    history: Iterable[FeatureColumn],
    candidate: Iterable[FeatureColumn],
    attention_units: int = _ATTENTION_UNITS,
    hidden_units: Sequence[int] = HIDDEN_UNITS,
    activation: Activation = "relu",
    dropout: float = 0.0,
    **options: Unpack[Options],
) -> FeatureModel:
    """A `dnn` that weighs a user's history by the candidate (Zhou and others, 2018).

    The sequences of `history` describe the same events, step by step. A history may be empty. A
    step counts if it has a known item, and a sequence that ends before it is missing there.

    It trains with LazyAdam. An embedding without an `initializer` starts near zero.

    Args:
        columns: The row's other dense columns, such as the user's. There may be none.
        history: Sequence columns. The first ones pair with those of `candidate` by position, and
            any further ones describe the steps, as the stars of each rating do.
        candidate: The dense columns of the item to score. Make each one and its sequence with
            `shared_embeddings`, so that an item has one vector in both.
        attention_units: The width of the layer that weighs the steps.
        hidden_units: The width of each fully connected layer. It may be empty.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.

    >>> item = fc.categorical_column_with_hash_bucket("item", 1000)
    >>> seen = fc.sequence_categorical_column_with_hash_bucket("item_history", 1000)
    >>> item, seen = fc.shared_embeddings([item, seen], 8)
    >>> model = tfext.models.din([fc.numeric_column("age")], history=[seen], candidate=[item])
    """
    parts = Assembly("din", options, optimizer="LazyAdam", learning_rate=0.001)
    history, candidate = as_list(history), as_list(candidate)
    if not 0 < len(candidate) <= len(history):
        raise ValueError(
            "`candidate` needs at least one column, and `history` a sequence for each, in the same "
            f"order. They have {len(candidate)} and {len(history)}."
        )
    others = starting_small(parts.resized(c for c in as_list(columns) if c not in candidate))
    units = parts.setting("attention_units", attention_units, _ATTENTION_UNITS, whole_number)
    interest = Interest(
        parts.dense("candidate", starting_small(candidate)),
        SequenceFeatures(
            starting_small(history),
            name="history",
            allow_missing=True,
            shard_tables=parts.shard_tables,
        ),
        CandidateAttention(units, name="attention"),
        [[step.name, item.name] for step, item in zip(history, candidate, strict=False)],
        name="interest",
    )
    return parts.model(
        deep=parts.dense("deep", others) if others else None,
        body=interest,
        hidden=parts.hidden(hidden_units, activation, dropout),
    )


@keras.saving.register_keras_serializable("tfext")
class Interest(keras.Layer):
    """The candidate, the attended history, and their product.

    `pairs` names each column of `history` that has a like in `candidate`, and then that one.
    """

    def __init__(
        self,
        candidate: DenseFeatures,
        history: SequenceFeatures,
        attention: CandidateAttention,
        pairs: Sequence[Sequence[str]],
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.candidate, self.history, self.attention = candidate, history, attention
        self.pairs = tuple(map(tuple, pairs))
        of_items, of_steps = candidate.plan.widths, history.plan.widths
        for step, item in pairs:
            if of_steps[step] != of_items[item]:
                raise ValueError(
                    f"{step!r} in `history` pairs with {item!r} in `candidate`, but they have "
                    f"{of_steps[step]} and {of_items[item]} numbers. List the pairs first and in "
                    "one order, and make each with shared_embeddings."
                )
        self._widths = sum(of_items.values()), sum(of_steps.values())
        for layer in candidate, history:
            if not layer.built:
                layer.build(None)
        if not attention.built:
            attention.build((None, self._widths[0]), (None, None, self._widths[1]))
        self.built = True

    def call(self, features: Batch, training: bool | None = None) -> tf.Tensor:
        vectors = self.candidate(features, training=training, output_mode="dict")
        item = tf.concat([vectors[name] for _, name in self.pairs], 1)
        steps, lengths = self.history(features, training=training)
        slices = self.history.output_slices
        paired_first = dict.fromkeys([*(name for name, _ in self.pairs), *slices])
        steps = tf.concat([steps[..., slices[name]] for name in paired_first], 2)
        interest = self.attention(item, steps, lengths)
        return tf.concat([item, interest, item * interest[:, : self._widths[0]]], 1)

    def compute_output_spec(self, features: Batch, training: object = None) -> keras.KerasTensor:
        return keras.KerasTensor((None, 2 * self._widths[0] + self._widths[1]), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        parts = {"candidate": self.candidate, "history": self.history, "attention": self.attention}
        pairs = list(map(list, self.pairs))
        return super().get_config() | keras.saving.serialize_keras_object(parts) | {"pairs": pairs}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config))
