"""What a model with a head learns about its labels: their classes, and their centre and scale."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfext._columns import FeatureColumn, fields, id_source, own
from tfext._compat import all_layers
from tfext._core import show, some
from tfext._training.first_batches import Targets
from tfext._training.heads.base import ByTask
from tfext._training.heads.classes import ClassHead
from tfext._training.heads.label_scale import LabelScale
from tfext._training.heads.multi import by_task
from tfext._training.loop import Trainable
from tfext._training.model import HeadModel, label_scales_of


def note_labels(
    model: HeadModel, labels: Mapping[str | None, str | FeatureColumn], training: bool
) -> None:
    """Checks each task's label as `read` was given it and, in training, takes its classes."""
    known = model.head.words
    for task, head in model.head.tasks.items():
        if (label := labels.get(task)) is None:
            continue
        keys = [label] if isinstance(label, str) else fields([label])
        if training and (leaked := fields(model.feature_columns).keys() & keys):
            raise label_among_features(min(leaked))
        words = _words_of(label)
        is_for_classes = isinstance(head, ClassHead) and len(words) == head.n_classes
        if is_for_classes and known.setdefault(task, words) != words:
            raise ValueError(
                f"The label {min(keys)!r} has the classes {some(map(show, words), 6)}, but the "
                f"model was trained on {some(map(show, known[task]), 6)}. Give the label's column "
                "that vocabulary, in that order."
            )
    if training:
        model.head = model.head.with_classes(known)


def lacks_label_scale(model: HeadModel) -> bool:
    """Whether it is yet to be learned. Weights that mean something keep the scale they have."""
    scales = label_scales_of(model.head)
    return bool(scales) and not any(each.is_learned for each in scales) and model.is_untrained


def learn_label_scale(
    model: HeadModel,
    targets: Sequence[Targets],
    total: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> None:
    """Learns each regression task's from some batches. `total` sums an array over all workers."""
    tasks = model.head.tasks

    def of_task(task: str | None, argument: str, values: ByTask) -> Any:
        return by_task(argument, values, dict.fromkeys(tasks))[task] if task else values

    for task, head in tasks.items():
        if head.label_scale is not None:
            pairs = [(of_task(task, "y", y), of_task(task, "sample_weight", w)) for y, w in targets]
            head.label_scale.learn(pairs, total)


def label_among_features(key: str) -> ValueError:
    """The error for a model that would learn to copy its label."""
    return ValueError(
        f"The label is also the feature {key!r}, so the model would only learn to copy it. Leave "
        f"out the columns that read it, as in fc.infer(data, exclude=[{key!r}])."
    )


def class_names(model: Trainable) -> dict[str, tuple[str, ...]]:
    """The words of a model's classes, by the names that `named_outputs` gives its outputs."""
    words = model.head.words if isinstance(model, HeadModel) else {}
    return {task or "output_0": each for task, each in words.items()}


def head_variables(model: keras.Model) -> list[keras.Variable]:
    """The weights that hold the scales of the labels of any ready models within this one."""
    return [layer.moments for layer in all_layers(model) if isinstance(layer, LabelScale)]


def reset_head(model: keras.Model) -> None:
    """Makes the logits the predictions, for weights from a model without a scale."""
    for layer in all_layers(model):
        if isinstance(layer, LabelScale):
            layer.reset()


def copy_head(model: keras.Model, source: keras.Model) -> None:
    """Gives a model that has taken the weights of `source` its classes and its labels' scales."""
    reset_head(model)
    for new, old in zip(head_models(model), head_models(source), strict=False):
        words = {}
        # The last layer is copied whole, so tasks pair by their place in it, whatever their names.
        pairs = zip(*(sorted(each.head.tasks.items()) for each in (new, old)), strict=False)
        for (task, head), (_, earlier) in pairs:
            if (head.kind, head.logits_dimension) != (earlier.kind, earlier.logits_dimension):
                continue
            if head.label_scale and earlier.label_scale:
                head.label_scale.moments.assign(earlier.label_scale.moments.numpy())
            if earlier.classes:
                words[task] = earlier.classes
        new.head = new.head.with_classes(words)


def head_models(model: keras.Model) -> list[HeadModel]:
    """The models with a head within this one, itself included."""
    return [layer for layer in all_layers(model) if isinstance(layer, HeadModel)]


def _words_of(label: str | FeatureColumn) -> tuple[str, ...]:
    """The text that each id of a label stands for, if it has a vocabulary of text."""
    if isinstance(label, str):
        return ()
    [column] = own(label)
    words = id_source(column).statistics().words
    return tuple(word for word in words if isinstance(word, str))
