"""The `Scorer` of a Keras model, which stays with the model for as long as that does not change."""

import functools
from collections.abc import Mapping

import keras
import pyarrow as pa
import tensorflow as tf

from tfext._columns import FeatureColumn, fields, numeric_column
from tfext._core import Feature, Field
from tfext._training.heads.base import TaskHead
from tfext._training.model import HeadModel
from tfext._training.predicting.scorer import RowScorer, Scorer
from tfext._training.predicting.traced_state import TracedState
from tfext._training.scoring import input_names, score, second_stages, table_outputs
from tfext.layers import feature_layers

_ATTRIBUTE = "_tfext_scorer"


def model_scorer(model: keras.Model, more: list[FeatureColumn]) -> Scorer:
    """The scorer of a model that also reads these columns."""
    if not model.built:
        raise ValueError(f"Model {model.name!r} is not built. Train, load or call it first.")
    holder = vars(model).setdefault(_ATTRIBUTE, _ScorerHolder())
    if holder.scorer is None or not holder.scorer.serves(model, more):
        holder.scorer = _ModelScorer(model, more)
    return holder.scorer


def tasks_of(model: keras.Model) -> Mapping[str | None, TaskHead]:
    return model.head.tasks if isinstance(model, HeadModel) else {}


class _ScorerHolder:
    """Holds a model's scorer, where neither Keras nor TensorFlow looks for something to save.

    A trace may refer to its model, which a table of all models' traces would so keep alive.
    """

    scorer: "_ModelScorer | None" = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _ScorerHolder, ()


class _ModelScorer(Scorer):
    def __init__(self, model: keras.Model, more: list[FeatureColumn]) -> None:
        columns, inputs = _needs_of(model, more)
        outputs = functools.partial(_outputs, model)
        super().__init__(fields(columns), inputs, outputs, tasks_of(model), model=model)
        self._more, self._state = more, TracedState(model)

    def serves(self, model: keras.Model, more: list[FeatureColumn]) -> bool:
        return model is self.model and more == self._more and self._state.matches(model)

    def _new(self, features: Mapping[str, Field], schema: pa.Schema) -> RowScorer:
        made = super()._new(features, schema)
        self._state = TracedState(self.model)  # A model's first call leaves its marks.
        return made


def _needs_of(
    model: keras.Model, more: list[FeatureColumn]
) -> tuple[list[FeatureColumn], dict[str, tf.DType]]:
    """The columns to read, and the dtypes of the other inputs of a functional model."""
    columns = [c for layer in feature_layers(model) for c in layer.feature_columns] + more
    if not columns:
        raise ValueError(f"Model {model.name!r} has no feature layer. Give its `columns`.")
    others = {}
    if isinstance(model, keras.Function):
        known, ids = fields(columns), tuple(layer.calls.id_prefix for layer in second_stages(model))
        pairs = zip(*map(keras.tree.flatten, (input_names(model), model.input)), strict=True)
        for key, declared in pairs:
            dtype, shape = tf.as_dtype(declared.dtype), declared.shape[1:]
            if key in known or key.startswith(ids):
                continue
            if dtype == tf.string or None in shape:
                others[key] = dtype
            else:
                dtype = tf.float32 if dtype.is_bool else dtype
                columns.append(numeric_column(key, shape or (1,), dtype=dtype))
    return columns, others


def _outputs(model: keras.Model, features: dict[str, Feature]) -> dict[str, tf.Tensor]:
    try:
        outputs = score(model, features)
    except KeyError as error:
        raise ValueError(
            f"Model {model.name!r} may read a feature that no column reads. Give `columns` "
            "for those, as in columns=[numeric_column('age')]."
        ) from error
    return table_outputs(outputs)
