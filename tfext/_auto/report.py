"""What `fit` says when it ends: its choices, and the held-out scores beside those of a constant."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfext._auto.blocks import Block
from tfext._auto.labels import Label
from tfext._auto.settings import Settings
from tfext._auto.training import Trainer
from tfext._columns import fields
from tfext._core import TextTable, printable, show, significant, some
from tfext._training import TaskHead
from tfext.models import FeatureModel

_SHOWN = "batch_size", "learning_rate", "seed"


class Report:
    """Collects what there is to say, and prints as text.

    Attributes:
        left_out: The reason for each field that no column reads.
        unknown: The held-out labels that are none of the classes.
        later_steps: Those on all rows, after the scores were taken.
    """

    def __init__(self, labels: Sequence[Label], settings: Settings) -> None:
        self._labels, self._settings = sorted(labels, key=lambda each: each.name), settings
        self.left_out: dict[str, str] = {}
        self.unknown = self.later_steps = 0

    def add_training(
        self, model: FeatureModel, trainer: Trainer, held_out: Sequence[Block]
    ) -> None:
        """Scores the trainer's present weights."""
        assert trainer.best
        self._fields = list(fields(model.feature_columns))
        self._steps = trainer.best.steps, trainer.checks[-1].steps
        parts = [
            (trainer.logits(block), trainer.constant_logits(block), block.targets, block.weights)
            for block in held_out
        ]
        logits, constant, targets, weights = map(np.concatenate, zip(*parts, strict=True))
        self._held_out, self._scores, objective = len(logits), [], trainer.objective
        both = zip(objective.split(logits), objective.split(constant), strict=True)
        tasks = zip(self._labels, objective.heads, both, targets.T, strict=True)
        for label, head, own, values in tasks:
            if (known := ~np.isnan(values)).any():
                rest = values[known], weights[known]
                ours, theirs = (_metrics(head, each.numpy()[known], *rest) for each in own)
                self._scores += [(label.key, name, ours[name], theirs[name]) for name in ours]
        self._is_better = trainer.best.held_out_loss < trainer.constant_loss

    def __str__(self) -> str:
        settings, (best, steps) = self._settings, self._steps
        networks = "1 network" if settings.members == 1 else f"{settings.members} networks, each"
        later = f", then {self.later_steps:,} on all rows" if self.later_steps else ""
        lines = [
            *(("Label", _describe(label)) for label in self._labels),
            ("Fields", some(map(repr, self._fields), 6)),
            ("Left out", some((f"{key!r} ({why})" for key, why in self.left_out.items()), 6)),
            ("Model", f"{networks} with hidden_units={settings.hidden_units}"),
            ("Training", ", ".join(f"{key}={vars(settings)[key]}" for key in _SHOWN)),
            ("Steps", f"{steps:,}, of which the first {best:,} were kept{later}"),
        ]
        notes = [] if self._is_better else ["The model is no better than a constant."]
        if self.unknown:
            notes.append(
                f"Held-out rows left out for a class that no training row has: {self.unknown:,}"
            )
        rows = [
            (key, name, *(significant(x, both[0]) for x in both))
            for key, name, *both in self._scores
        ]
        title = f"Scores on {self._held_out:,} held-out rows"
        table = TextTable(title, ("Label", "Metric", "Model", "Constant"), rows, notes)
        said = [f"{name:10}{printable(text)}" for name, text in lines if text]
        return "\n".join([*said, "", repr(table)])


def _describe(label: Label) -> str:
    """The task of a label, and how to choose the other one where its values would allow that."""
    task, counts = label.task, label.counts
    classes = task.classes or range(max(task.num_outputs, 2))
    if task.kind == "regression":
        text = "a number"
    elif task.kind == "binary":
        text = f"{show(classes[0])} or {show(classes[1])} (scores are for {show(classes[1])})"
    else:
        text = f"one of {len(classes):,} classes ({some(map(show, classes), 5)})"
    text = f"{label.key!r} is {text} in {label.rows:,} rows"
    text += f", and missing in {counts.missing:,}" if counts.missing else ""
    may_be_amount = task.kind == "multiclass" and not counts.has_words
    return text + '. If it is an amount, give task="regression"' * may_be_amount


def _metrics(
    head: TaskHead, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """The model's own metrics and its loss, under the names that `tfext.evaluate` gives them."""
    outputs, found = head.output(tf.constant(logits)), {}
    for name, metric in head.metrics().items():
        metric.update_state(targets[:, None], outputs, sample_weight=weights)
        found[name] = float(metric.result())
    if len(np.unique(targets)) < 2:
        found.pop("auc", None)
    if head.kind == "regression":
        squares = (outputs.numpy()[:, 0] - targets.astype(float)) ** 2
        return found | {"rmse": math.sqrt(np.average(squares, weights=weights))}
    losses = keras.losses.get(head.keras_loss)(targets[:, None], outputs)
    return found | {"log_loss": np.average(losses, weights=weights)}
