"""Linear, DNN, wide and deep, and DeepFM."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import keras

from tfext.layers import DenseFeatures, LinearFeatures
from tfext.models._model import FeatureModel
from tfext.models._tasks import check_task


def linear(columns: Iterable[Any], *, task: str = "binary", num_outputs: int = 1) -> FeatureModel:
    """Logistic, softmax or linear regression over categorical or dense columns, with Ftrl.

    See `FeatureModel` for `task` and `num_outputs`, and its `compile` for other optimizers.
    """
    wide = _wide(columns, task, num_outputs)
    return FeatureModel(wide=wide, task=task, num_outputs=num_outputs, name="linear")


def dnn(
    columns: Iterable[Any],
    *,
    hidden_units: Sequence[int] = (128, 64),
    activation: Any = "relu",
    dropout: float = 0.0,
    task: str = "binary",
    num_outputs: int = 1,
) -> FeatureModel:
    """Fully connected layers over dense columns, with Adagrad.

    There is a layer for each of `hidden_units`, which may be empty, and `dropout` follows each.
    See `FeatureModel` for `task` and `num_outputs`.
    """
    return FeatureModel(
        deep=DenseFeatures(columns, name="deep"),
        hidden=_hidden(hidden_units, activation, dropout),
        task=task,
        num_outputs=num_outputs,
        name="dnn",
    )


def wide_and_deep(
    wide_columns: Iterable[Any],
    deep_columns: Iterable[Any],
    *,
    hidden_units: Sequence[int] = (128, 64),
    activation: Any = "relu",
    dropout: float = 0.0,
    task: str = "binary",
    num_outputs: int = 1,
) -> FeatureModel:
    """The sum of a `linear` and a `dnn` model's logits (Cheng and others, 2016).

    One `fit` trains the wide part with Ftrl and the deep part with Adagrad. Neither list may be
    empty, and a column may be in both.
    """
    return FeatureModel(
        wide=_wide(wide_columns, task, num_outputs),
        deep=DenseFeatures(deep_columns, name="deep"),
        hidden=_hidden(hidden_units, activation, dropout),
        task=task,
        num_outputs=num_outputs,
        name="wide_and_deep",
    )


def deep_fm(
    columns: Iterable[Any],
    *,
    hidden_units: Sequence[int] = (128, 64),
    activation: Any = "relu",
    dropout: float = 0.0,
    task: str = "binary",
    num_outputs: int = 1,
) -> FeatureModel:
    """A factorization machine and a `dnn` on the same embeddings (Guo and others, 2017).

    The embedding columns are the fields: at least two, of one dimension. Each of their ids also
    gets a linear weight. Other dense columns go to the linear part and the hidden layers. The
    pairwise term has a learned weight for each dimension and output, where the paper's has ones.
    """
    columns = list(columns)
    fields = [column for column in columns if _is_embedding(column)]
    others = [column for column in columns if not _is_embedding(column)]
    dimensions = {column.name: column.variable_shape[-1] for column in fields}
    if len(fields) < 2 or len(set(dimensions.values())) > 1:
        raise ValueError(
            "deep_fm needs two or more embedding columns of one dimension, but got "
            f"{dimensions or 'none'}."
        )
    first_order = dict.fromkeys([column.categorical_column for column in fields] + others)
    return FeatureModel(
        wide=_wide(list(first_order), task, num_outputs),
        deep=DenseFeatures(others, name="deep") if others else None,
        fields=DenseFeatures(fields, name="fields", output_mode="stack"),
        hidden=_hidden(hidden_units, activation, dropout),
        task=task,
        num_outputs=num_outputs,
        name="deep_fm",
    )


def _is_embedding(column: Any) -> bool:
    return hasattr(column, "categorical_column") and hasattr(column, "combiner")


def _wide(columns: Iterable[Any], task: str, num_outputs: int) -> LinearFeatures:
    check_task(task, num_outputs)
    return LinearFeatures(columns, units=num_outputs, name="wide")


def _hidden(hidden_units: Sequence[int], activation: Any, dropout: float) -> keras.Model | None:
    if isinstance(hidden_units, numbers.Number | str):
        raise ValueError(
            "`hidden_units` is a list with each layer's width, such as [128, 64]. "
            f"Received: hidden_units={hidden_units!r}"
        )
    stack = []
    for units in hidden_units:
        stack.append(keras.layers.Dense(units, activation))
        if dropout:
            stack.append(keras.layers.Dropout(dropout))
    return keras.Sequential(stack, name="hidden") if stack else None
