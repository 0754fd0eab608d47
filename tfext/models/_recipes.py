"""Linear, DNN, wide and deep, and DeepFM."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras

from tfext._columns.protocol import FeatureColumn
from tfext._core.arguments import whole_number
from tfext.layers import DenseFeatures, LinearFeatures
from tfext.models._model import FeatureModel
from tfext.models._tasks import check_task


def linear(
    columns: Iterable[FeatureColumn], *, task: str = "binary", num_outputs: int = 1
) -> FeatureModel:
    """Logistic, softmax or linear regression over categorical or dense columns, with Ftrl.

    Args:
        columns: Categorical columns, which get a weight for each id, and dense ones.
        task: "binary", "multiclass" or "regression".
        num_outputs: The number of classes of a multiclass task, or of targets of a regression.

    >>> model = tfext.models.linear([fc.categorical_column_with_hash_bucket("page", 1000)])
    >>> model({"page": tf.constant(["home"])}).numpy().tolist()
    [[0.5]]
    """
    wide = _wide(columns, task, num_outputs)
    return FeatureModel(wide=wide, task=task, num_outputs=num_outputs, name="linear")


def dnn(
    columns: Iterable[FeatureColumn],
    *,
    hidden_units: Sequence[int] = (128, 64),
    activation: Any = "relu",
    dropout: float = 0.0,
    task: str = "binary",
    num_outputs: int = 1,
) -> FeatureModel:
    """Fully connected layers over dense columns, with Adagrad.

    Args:
        columns: Dense columns, such as numeric, embedding and indicator ones.
        hidden_units: The width of each fully connected layer. It may be empty.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.
        task: "binary", "multiclass" or "regression".
        num_outputs: The number of classes of a multiclass task, or of targets of a regression.

    >>> model = tfext.models.dnn([fc.numeric_column("age")], task="multiclass", num_outputs=3)
    """
    return FeatureModel(
        deep=DenseFeatures(columns, name="deep"),
        hidden=_hidden(hidden_units, activation, dropout),
        task=task,
        num_outputs=num_outputs,
        name="dnn",
    )


def wide_and_deep(
    wide_columns: Iterable[FeatureColumn],
    deep_columns: Iterable[FeatureColumn],
    *,
    hidden_units: Sequence[int] = (128, 64),
    activation: Any = "relu",
    dropout: float = 0.0,
    task: str = "binary",
    num_outputs: int = 1,
) -> FeatureModel:
    """The sum of a `linear` and a `dnn` model's logits (Cheng and others, 2016).

    One `fit` trains the wide part with Ftrl and the deep part with Adagrad.

    Args:
        wide_columns: At least one column, as for `linear`.
        deep_columns: At least one column, as for `dnn`. A column may be in both lists.
        hidden_units: The width of each fully connected layer. It may be empty.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.
        task: "binary", "multiclass" or "regression".
        num_outputs: The number of classes of a multiclass task, or of targets of a regression.

    >>> page = fc.categorical_column_with_hash_bucket("page", 1000)
    >>> model = tfext.models.wide_and_deep([page], [fc.embedding_column(page, 8)])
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
    columns: Iterable[FeatureColumn],
    *,
    hidden_units: Sequence[int] = (128, 64),
    activation: Any = "relu",
    dropout: float = 0.0,
    task: str = "binary",
    num_outputs: int = 1,
) -> FeatureModel:
    """A factorization machine and a `dnn` on the same embeddings (Guo and others, 2017).

    The pairwise term has a learned weight for each dimension and output; the paper's has ones.

    Args:
        columns: Two or more embedding columns of one dimension, each of whose ids also gets a
            linear weight. Other dense columns go to the linear part and the hidden layers.
        hidden_units: The width of each fully connected layer. It may be empty.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.
        task: "binary", "multiclass" or "regression".
        num_outputs: The number of classes of a multiclass task, or of targets of a regression.

    >>> ids = [fc.categorical_column_with_hash_bucket(key, 1000) for key in ("user", "item")]
    >>> model = tfext.models.deep_fm([fc.embedding_column(column, 8) for column in ids])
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


def _is_embedding(column: FeatureColumn) -> bool:
    return hasattr(column, "categorical_column") and hasattr(column, "combiner")


def _wide(columns: Iterable[FeatureColumn], task: str, num_outputs: int) -> LinearFeatures:
    return LinearFeatures(columns, units=check_task(task, num_outputs), name="wide")


def _hidden(hidden_units: Sequence[int], activation: Any, dropout: float) -> keras.Model | None:
    if isinstance(hidden_units, str) or not isinstance(hidden_units, Iterable):
        raise ValueError(
            "`hidden_units` is a list with each layer's width, such as [128, 64]. "
            f"Received: hidden_units={hidden_units!r}"
        )
    stack = []
    for units in hidden_units:
        stack.append(keras.layers.Dense(whole_number("hidden_units", units), activation))
        if dropout:
            stack.append(keras.layers.Dropout(dropout))
    return keras.Sequential(stack, name="hidden") if stack else None
