"""The model that `fit` returns: made before training, for its tables, and completed after it."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from tfext._auto.blocks import RawBlock
from tfext._auto.labels import Label
from tfext._auto.settings import FitSettings
from tfext._auto.training import EnsembleTrainer
from tfext._columns import FeatureColumn
from tfext._training import NumericHead
from tfext.config import Config
from tfext.models import FeatureModel, dnn

# For the model's own `fit`, whose batches are small by default, and whose weights are good already.
_LATER_LEARNING_RATE = 1e-4


def new_model(
    columns: Sequence[FeatureColumn],
    labels: Sequence[Label],
    sample: RawBlock,
    settings: FitSettings,
) -> FeatureModel:
    """A `dnn` as wide as all members together, which knows its classes and its labels' scales."""

    def by_task(member: str) -> Any:
        values = {label.name: label.task._asdict()[member] for label in labels}
        return values if len(labels) > 1 else values[labels[0].name]

    model = dnn(
        columns,
        hidden_units=[settings.members * units for units in settings.hidden_units],
        task=by_task("kind"),
        num_outputs=by_task("num_outputs"),
        learning_rate=_LATER_LEARNING_RATE,
        config=Config({"optimizer": "LazyAdam"}),
    )
    model.classes = by_task("classes")
    for (_, head), targets in zip(sorted(model.head.tasks.items()), sample.targets.T, strict=True):
        if isinstance(head, NumericHead) and head.label_scale:
            head.label_scale.learn([(targets, sample.weights)], np.asarray)
    return model


def complete(model: FeatureModel, trainer: EnsembleTrainer) -> None:
    """Gives the model the ensemble's weights, and the history of its training."""
    weights = trainer.ensemble.joined()
    if model.hidden:
        model.hidden.set_weights(weights[:-2])
    (kernel, bias), (slopes, shifts) = weights[-2:], trainer.correction
    model.deep_logits.set_weights([kernel * slopes, bias * slopes + shifts])
    model.history = history = keras.callbacks.History()
    steps, losses, held_out = map(list, zip(*trainer.checks, strict=True))
    history.epoch = list(range(len(steps)))
    history.history = {"steps": steps, "loss": losses, "val_loss": held_out}
