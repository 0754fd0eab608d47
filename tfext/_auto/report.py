"""What `fit` says when it ends: its choices, and the held-out scores beside those of a constant."""

import math
from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfext._auto.blocks import EncodedBlock, labels_vary
from tfext._auto.labels import Label
from tfext._auto.settings import FitSettings
from tfext._auto.training import EnsembleTrainer
from tfext._columns import fields
from tfext._core import TextTable, printable, show, significant, some
from tfext._training import TaskHead
from tfext.models import FeatureModel

_SHOWN = "batch_size", "learning_rate", "seed"


def choices(
    labels: Sequence[Label],
    model: FeatureModel,
    left_out: Mapping[str, str],
    settings: FitSettings,
    trainer: EnsembleTrainer,
) -> str:
    """A line for each choice that matters most. `left_out` has the reason for each unused field."""
    assert trainer.best
    networks = "1 network" if settings.members == 1 else f"{settings.members} networks, each"
    steps = f"{trainer.checks[-1].steps:,}, of which the first {trainer.best.steps:,} were kept"
    later = f", then {trainer.later_steps:,} on all rows" if trainer.later_steps else ""
    lines = [
        *(("Label", _describe(label)) for label in labels),
        ("Fields", some(map(repr, fields(model.feature_columns)), 6)),
        ("Left out", some((f"{key!r} ({why})" for key, why in left_out.items()), 6)),
        ("Model", f"{networks} with hidden_units={settings.hidden_units}"),
        ("Training", ", ".join(f"{key}={vars(settings)[key]}" for key in _SHOWN)),
        ("Steps", steps + later),
    ]
    return "\n".join(f"{name:10}{printable(text)}" for name, text in lines)


def scores(
    labels: Sequence[Label],
    trainer: EnsembleTrainer,
    held_out: Sequence[EncodedBlock],
    unknown: int,
) -> TextTable:
    """The held-out scores of the present weights. `unknown` more rows had no known class."""
    assert trainer.best
    parts = [
        (trainer.logits(block), trainer.constant_logits(block), block.targets, block.weights)
        for block in held_out
    ]
    logits, constant, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    objective, rows, notes = trainer.objective, [], []
    both = zip(objective.split(logits), objective.split(constant), strict=True)
    for label, head, own, values in zip(labels, objective.heads, both, targets.T, strict=True):
        if (known := ~np.isnan(values)).any():
            ours, theirs = (_metrics(head, x[known], values[known], weights[known]) for x in own)
            rows += [
                (label.key, name, significant(value), significant(theirs[name], value))
                for name, value in ours.items()
            ]
    if not labels_vary(held_out):
        notes += ["These rows all have one label, so they cannot tell when to stop or how it did."]
    elif trainer.best.held_out_loss >= trainer.constant_loss:
        notes += ["The model is no better than a constant."]
    if unknown:
        notes += [f"Held-out rows left out for a class that no training row has: {unknown:,}"]
    title = f"Scores on {len(logits):,} held-out rows"
    return TextTable(title, ("Label", "Metric", "Model", "Constant"), rows, notes)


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
    text = f"{label.key!r} is {text} in {counts.rows:,} rows"
    if counts.missing:
        text += f", and missing in {counts.missing:,}"
    if task.kind == "multiclass" and not counts.has_words:
        text += '. If it is an amount, give task="regression"'
    return text


def _metrics(
    head: TaskHead, logits: tf.Tensor, targets: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """The model's own metrics and its loss, under the names that `tfext.evaluate` gives them."""
    outputs, found = head.output(logits), {}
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
