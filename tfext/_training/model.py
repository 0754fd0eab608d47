"""A Keras model that ends in a head, and what it learns about its labels: classes and scales."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import FeatureColumn, fields, id_source, is_dense, own
from tfext._compat import NoteInCheckpoints, all_layers
from tfext._core import fold, show, some
from tfext._training.heads.base import ByTask, Classes, Loss, ModelHead, Targets, Words
from tfext._training.heads.classes import ClassHead
from tfext._training.heads.multi import by_task
from tfext._training.heads.regression import LabelScale, NumericHead
from tfext._training.loop import Batch, Trainable
from tfext._training.many_steps import ManyStepsModel


class HeadModel(ManyStepsModel):
    """Returns its head's output for `logits`, and leaves the loss and the metrics to the head.

    A subclass makes its layers and then calls `_end_in`.
    """

    head: ModelHead

    def _end_in(self, head: ModelHead) -> None:
        """Takes the head, whose weights so come last, and compiles the model."""
        self.head = head
        for number, scale in enumerate(label_scales_of(head).values()):
            setattr(self, f"label_scale_{number}", scale)  # tf.train.Checkpoint passes over lists.
        self._classes_note = NoteInCheckpoints(self._class_words, self._restore_classes)
        self.built = True
        self.compile()

    def _class_words(self) -> object:
        return list(self.head.words.items())

    def _restore_classes(self, saved: list[Any], ours: object) -> None:
        take_classes(self, dict(saved))

    def logits(self, features: Batch, training: bool | None = None) -> tf.Tensor:
        """The float32 input of the head, for a dict of features."""
        raise NotImplementedError

    @property
    def is_untrained(self) -> bool:
        """Whether its logits mean nothing yet: it has neither trained nor been given weights."""
        raise NotImplementedError

    def call(self, features: Batch, training: bool | None = None) -> ByTask:
        """Probabilities, or predicted values, for a dict of features."""
        return self.head.output(self.logits(features, training))

    @property
    def feature_columns(self) -> list[FeatureColumn]:
        """The columns that it reads, each once."""
        raise NotImplementedError

    @property
    def classes(self) -> Classes | dict[str, Classes] | None:
        """The label's value for each class, in the outputs' order; with several tasks, a dict.

        A binary model scores the second. The first `fit` finds them, unless they have been set.
        Labels that are the ids from 0 need none.
        """
        words = self.head.words
        return words.get(None) or {task: each for task, each in words.items() if task} or None

    @classes.setter
    def classes(self, given: Any) -> None:
        tasks, words = self.head.tasks, {}
        each = {None: given} if None in tasks else by_task("classes", given, dict.fromkeys(tasks))
        for task, head in tasks.items():
            if each[task] is None:
                continue
            if not isinstance(head, ClassHead):
                raise ValueError(f"A {head.subject} has no classes. Received: {each[task]!r}")
            words[task] = head.checked_classes(each[task])
        take_classes(self, words)

    def compile(self, optimizer: Any = "rmsprop", loss: Loss = None, **options: Any) -> None:
        """Keras's `compile`, with the head's loss and metrics where they are left out."""
        super().compile(optimizer, **self.head.compile_options(options | {"loss": loss}))

    def compute_loss(
        self,
        x: Batch = None,
        y: ByTask = None,
        y_pred: ByTask = None,
        sample_weight: ByTask = None,
        training: bool = True,
    ) -> tf.Tensor:
        """Keras's loss, over the rows that have a label, after a check of those."""
        if y is None and self.head.needs_labels:
            raise ValueError("The data has no labels. Give tfext.data.read its `label`.")
        y = self.head.targets(y)
        y, y_pred, sample_weight = self.head.for_loss(y, y_pred, sample_weight, self.loss)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(
        self, x: Batch, y: ByTask, y_pred: ByTask, sample_weight: ByTask = None
    ) -> dict[str, tf.Tensor]:
        """Keras's metrics, over the rows that have a label."""
        y = self.head.targets(y)
        return super().compute_metrics(x, *self.head.for_metrics(y, y_pred, sample_weight))


def take_classes(model: HeadModel, words: Words) -> None:
    """Gives each task these classes or none. The traced steps go, as they hold the old ones."""
    old, model.head = model.head, model.head.with_classes(words)
    if model.head.words != old.words:
        model.train_function = model.test_function = None


def label_scales_of(head: ModelHead) -> dict[str | None, LabelScale]:
    """Those of its regression tasks, in the order of their names."""
    return {
        name: task.label_scale
        for name, task in sorted(head.tasks.items())
        if isinstance(task, NumericHead) and task.label_scale
    }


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
        if isinstance(head, ClassHead):
            _check_form(label, min(keys), head)
        words = _words_of(label)
        if not (isinstance(head, ClassHead) and len(words) == head.n_classes):
            continue
        # New words are another spelling, as "yes." is of "yes". A known one must keep its id.
        ids = {word: number for number, word in enumerate(known.setdefault(task, words))}
        folded = {fold(str(word)): number for word, number in ids.items()}
        if any(ids.get(word, folded.get(fold(word), n)) != n for n, word in enumerate(words)):
            raise ValueError(
                f"The label {min(keys)!r} has the classes {some(map(show, words), 6)}, but the "
                f"model was trained on {some(map(show, known[task]), 6)}. Give the label's column "
                "that vocabulary, in that order."
            )
    if training:
        take_classes(model, known)


def lacks_label_scale(model: HeadModel) -> bool:
    """Whether it is yet to be learned. Weights that mean something keep the scale they have."""
    scales = label_scales_of(model.head).values()
    if any(each.is_learned for each in scales):
        return any(each.is_constant for each in scales)
    return bool(scales) and model.is_untrained


def learn_label_scale(
    model: HeadModel,
    targets: Sequence[Targets],
    further: Callable[[], Sequence[Targets]] = list,
    total: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> None:
    """Learns the scale of each regression task that lacks one.

    Args:
        model: A model that `lacks_label_scale`.
        targets: Those of the first batches.
        further: Gives more, for a label that is constant in those, as zeros in a sorted file are.
        total: Sums an array over all workers.
    """
    scales, tasks = label_scales_of(model.head), dict.fromkeys(model.head.tasks)

    def of_task(task: str | None, argument: str, values: ByTask) -> ByTask:
        return by_task(argument, values, tasks)[task] if task else values

    def learn(batches: Sequence[Targets]) -> None:
        for task, scale in scales.items():
            pairs = [(of_task(task, "y", y), of_task(task, "sample_weight", w)) for y, w in batches]
            scale.learn(pairs, total)

    learn(targets)
    if any(each.is_constant for each in scales.values()):
        learn(further())


def label_among_features(key: str) -> ValueError:
    """The error for a model that would learn to copy its label."""
    return ValueError(
        f"The label is also the feature {key!r}, so the model would only learn to copy it. Leave "
        f"out the columns that read it, as in fc.infer(data, exclude=[{key!r}])."
    )


def class_names(model: Trainable) -> dict[str, Classes]:
    """The classes of a model's tasks, by the names that `named_outputs` gives its outputs."""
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
        words, scales, old_scales = {}, label_scales_of(new.head), label_scales_of(old.head)
        # The last layer is copied whole, so tasks pair by their place in it, whatever their names.
        pairs = zip(*(sorted(each.head.tasks.items()) for each in (new, old)), strict=False)
        for (task, head), (old_task, earlier) in pairs:
            if (head.kind, head.logits_dimension) != (earlier.kind, earlier.logits_dimension):
                continue
            if task in scales:
                scales[task].moments.assign(old_scales[old_task].moments.numpy())
            if earlier.classes:
                words[task] = earlier.classes
        take_classes(new, words)


def head_models(model: keras.Model) -> list[HeadModel]:
    """The models with a head within this one, itself included."""
    return [layer for layer in all_layers(model) if isinstance(layer, HeadModel)]


def _check_form(label: str | FeatureColumn, key: str, head: ClassHead) -> None:
    """Raises where the model would take ids for its classes, or its classes for ids."""
    classes = some(map(show, head.classes or ()), 6)
    if head.renumbers and not (isinstance(label, str) or is_dense(label)):
        raise ValueError(
            f"The model takes the labels {classes} as they are, and a categorical column would "
            f"give it their ids.\nGive the name {key!r} instead."
        )
    if head.has_numerals and isinstance(label, str):
        raise ValueError(
            f"The model's classes are the texts {classes}, and `read` makes numbers of a label "
            f"that is given by name.\nGive fc.categorical_column_with_vocabulary_list({key!r}, "
            "model.classes) instead."
        )


def _words_of(label: str | FeatureColumn) -> tuple[str, ...]:
    """The text that each id of a label stands for, if it has a vocabulary of text."""
    if isinstance(label, str):
        return ()
    [column] = own(label)
    words = id_source(column).statistics().words
    return tuple(word for word in words if isinstance(word, str))
