"""What a model's outputs mean: by its head, or else by its loss and its last activation."""

import dataclasses
from collections.abc import Mapping, Sequence

import keras
import numpy as np
from keras import losses

from tfext._core import suggest
from tfext._evaluation.metrics import (
    Binary,
    BinaryLogits,
    Multiclass,
    Predictions,
    Regression,
    Retrieval,
)
from tfext._training import HeadModel, Loss, ScoredSource, Scorer, TaskHead, task_for

_ITEMS = "id"  # The output of a top-k model.
_LOSSES = {
    "binary": (
        *(losses.BinaryCrossentropy, losses.binary_crossentropy),
        *(losses.BinaryFocalCrossentropy, losses.binary_focal_crossentropy),
    ),
    "multiclass": (
        *(losses.CategoricalCrossentropy, losses.categorical_crossentropy),
        *(losses.CategoricalFocalCrossentropy, losses.categorical_focal_crossentropy),
        *(losses.SparseCategoricalCrossentropy, losses.sparse_categorical_crossentropy),
    ),
    "regression": (
        *(losses.MeanSquaredError, losses.mean_squared_error),
        *(losses.MeanAbsoluteError, losses.mean_absolute_error),
        *(losses.MeanAbsolutePercentageError, losses.mean_absolute_percentage_error),
        *(losses.MeanSquaredLogarithmicError, losses.mean_squared_logarithmic_error),
        *(losses.Huber, losses.huber, losses.Poisson, losses.poisson),
        *(losses.LogCosh, losses.get("log_cosh")),
    ),
}


@dataclasses.dataclass(frozen=True)
class Output:
    """One output of a model.

    Attributes:
        key: Its name among the scored outputs.
        kind: "binary", "multiclass", "regression" or "retrieval".
        width: How many values it has for a row.
        head: That of a ready model.
        are_logits: Whether it still needs a sigmoid or a softmax.
    """

    key: str
    kind: str
    width: int
    head: TaskHead | None = None
    are_logits: bool = False

    @property
    def num_classes(self) -> int:
        """0 unless its label is one class."""
        if self.kind == "binary" and self.width == 1:
            return 2
        return self.width if self.kind == "multiclass" else 0

    @property
    def num_labels(self) -> int:
        """How many values a row's label has, each of which is judged alone."""
        return self.width if self.kind in ("binary", "regression") else 1

    @property
    def task(self) -> str:
        """In words, which are the same for all outputs that can be compared."""
        if self.num_classes:
            return f"one of {self.num_classes} classes"
        return self.kind if self.num_labels == 1 else f"{self.kind} with {self.width} labels"

    @property
    def predictions(self) -> type[Predictions]:
        """What judges its `scores`."""
        if self.kind == "binary" or self.num_classes == 2:
            return BinaryLogits if self.are_logits else Binary
        kinds = {"multiclass": Multiclass, "regression": Regression, "retrieval": Retrieval}
        return kinds[self.kind]

    def scores(self, values: np.ndarray, order: Sequence[int]) -> np.ndarray:
        """`[rows, num_labels]`, and for more than two classes one more axis of probabilities.

        Args:
            values: As the model gives them.
            order: The model's id of each of the label's classes.
        """
        values = values.astype(np.float32, copy=False)
        self._check(values)
        if self.kind == "multiclass":
            values = values[:, order]
            if self.width == 2:
                return values[:, 1:] - values[:, :1] if self.are_logits else values[:, 1:].copy()
            if self.are_logits:
                values = np.exp(values - values.max(1, keepdims=True))
                values /= values.sum(1, keepdims=True)
            return values[:, None]
        if list(order) == [1, 0]:
            return -values if self.are_logits else 1 - values
        return values

    def _check(self, values: np.ndarray) -> None:
        if not np.isfinite(values).all():
            raise ValueError(
                f"The output {self.key!r} is {values[~np.isfinite(values)][0]} for some rows. "
                "Find them with tfext.predict: a feature may be infinite, or training has diverged."
            )
        if self.are_logits or self.kind == "regression":
            return
        sums = values.sum(1) if self.kind == "multiclass" else 1
        # Half precision rounds each probability by up to 0.4%.
        if values.min() < 0 or values.max() > 1 or np.abs(sums - 1).max() > 0.02:
            raise ValueError(
                f"The loss of the output {self.key!r} takes probabilities, but its values, from "
                f"{values.min():.3g} to {values.max():.3g}, are none. End the model in a sigmoid "
                "or a softmax, or compile it with from_logits=True."
            )


class ModelOutputs:
    """Finds the output that a label belongs to.

    Args:
        scorer: The model's.
        scoring: That on any source.
        role: "model" or "baseline".
    """

    def __init__(self, scorer: Scorer, scoring: ScoredSource, role: str) -> None:
        self.scorer, self._scoring, self.role, model = scorer, scoring, role, scorer.model
        self._empty = scoring.no_rows().outputs
        self._keys = {key: key for key in self._empty}
        self._losses = _losses_of(model, list(self._empty)) if model else {}
        if isinstance(model, keras.Function) and isinstance(model.output, list | tuple):
            self._keys |= dict(zip(model.output_names, self._empty, strict=False))
        kinds = {head.kind for head in scoring.tasks.values()}
        if "retrieval" in kinds or (isinstance(model, HeadModel) and not kinds):
            raise ValueError(
                f"The {role} retrieves, so it is judged by what it finds among all items. "
                "Evaluate its index, as in evaluate(model.index(items, id='item', k=100), data, "
                "label='item', k=100)."
            )

    def find(self, names: Sequence[object], is_alone: bool) -> Output:
        """The first output that is named or, for a label that `is_alone`, the only one."""
        if is_alone and self._empty.keys() == {_ITEMS, "score"} and not self._losses:
            return Output(_ITEMS, "retrieval", self._empty[_ITEMS].shape[1])
        names = [task_for(name, self._scoring.tasks) for name in names]
        keys = [self._keys[name] for name in names if isinstance(name, str) and name in self._keys]
        trained = list(self._losses or self._empty)
        if not keys and not (is_alone and len(trained) == 1):
            raise ValueError(
                f"The {self.role} has no output {names[0]!r}. "
                f"{suggest(names[0], self._keys, 'outputs')} Give each label the name of its "
                f"output, as in label={{{trained[0]!r}: 'my_field'}}."
            )
        key = (keys or trained)[0]
        width = self._empty[key].shape[1]
        if head := self._scoring.tasks.get(key) or self._scoring.tasks.get(None):
            return Output(key, head.kind, width, head)
        return self._without_head(key, width)

    def _without_head(self, key: str, width: int) -> Output:
        kind, takes_logits = _meaning_of(self._losses.get(key))
        activation = self._scoring.activations[key]
        if activation == "Softmax":
            kind = "multiclass"
        elif activation == "Sigmoid":
            kind = {None: "binary", "multiclass": None}.get(kind, kind)
        if kind is None or (kind == "multiclass" and width == 1):
            raise ValueError(
                f"Neither the loss nor the last activation of the {self.role} tells what its "
                f"output {key!r} means. Compile it with a loss of Keras that does, such as "
                'keras.losses.BinaryCrossentropy(from_logits=True) for a logit, or "mse" for a '
                "value, which changes no weight. An export has no loss, so give the model itself."
            )
        return Output(key, kind, width, are_logits=takes_logits and activation is None)


def _losses_of(model: keras.Model, keys: list[str]) -> dict[str, Loss]:
    """The compiled loss of each output that has one."""
    given = model.loss if model.compiled else None
    if isinstance(given, Mapping):
        names = keys
        if isinstance(model, keras.Function) and not isinstance(model.output, Mapping):
            names = model.output_names
        given = [given.get(name) for name in names]
    elif not isinstance(given, list | tuple):
        given = [given] * len(keys)
    elif isinstance(model, keras.Function) and isinstance(model.output, Mapping):
        keys = sorted(keys)
    return {key: loss for key, loss in zip(keys, given, strict=False) if loss is not None}


def _meaning_of(loss: Loss) -> tuple[str | None, bool]:
    """The kind of task that a loss of Keras is for, and whether it takes logits."""
    loss = losses.get(loss) if isinstance(loss, str) else loss
    for kind, members in _LOSSES.items():
        if loss in members:
            return kind, False
        if type(loss) in members:
            return kind, bool(loss.get_config().get("from_logits"))
    return None, False
