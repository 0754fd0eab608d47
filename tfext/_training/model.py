"""A Keras model that ends in a head, and the state of that head: its classes and its scales."""

from typing import Any

import keras
import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext._compat import NoteInCheckpoints, ResumingModel, all_layers
from tfext._training.heads.base import ByTask, Classes, ClassesByTask, Loss, ModelHead
from tfext._training.heads.classes import ClassHead
from tfext._training.heads.multi import by_task
from tfext._training.heads.regression import LabelScale, NumericHead
from tfext._training.loop import Batch


class HeadModel(ResumingModel):
    """Returns its head's output for `logits`, and leaves the loss and the metrics to the head.

    It is the part of `models/_ready.py`'s `ReadyModel` that training and scoring need to know.
    """

    head: ModelHead

    def _set_head_and_compile(self, head: ModelHead) -> None:
        """The last call of a subclass's `__init__`, so that the head's weights come last."""
        self.head = head
        for number, scale in enumerate(label_scales_of(head).values()):
            setattr(self, f"label_scale_{number}", scale)  # tf.train.Checkpoint passes over lists.
        self._classes_note = NoteInCheckpoints(self._classes_to_save, self._restore_classes)
        self.built = True
        self.compile()

    def _classes_to_save(self) -> object:
        return list(self.head.classes_by_task.items())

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
        classes = self.head.classes_by_task
        return classes.get(None) or {task: each for task, each in classes.items() if task} or None

    @classes.setter
    def classes(self, given: Any) -> None:
        tasks, classes = self.head.tasks, {}
        each = {None: given} if None in tasks else by_task("classes", given, dict.fromkeys(tasks))
        for task, head in tasks.items():
            if each[task] is None:
                continue
            if not isinstance(head, ClassHead):
                raise ValueError(f"A {head.subject} has no classes. Received: {each[task]!r}")
            classes[task] = head.checked_classes(each[task])
        take_classes(self, classes)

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


def take_classes(model: HeadModel, classes: ClassesByTask) -> None:
    """Gives each task these classes or none, and drops the traced steps that hold the old ones."""
    old, model.head = model.head, model.head.with_classes(classes)
    if model.head.classes_by_task != old.classes_by_task:
        model.train_function = model.test_function = None


def label_scales_of(head: ModelHead) -> dict[str | None, LabelScale]:
    """The scale of each of the head's regression tasks, in the order of their names."""
    return {
        name: task.label_scale
        for name, task in sorted(head.tasks.items())
        if isinstance(task, NumericHead) and task.label_scale
    }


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
        classes, scales, old_scales = {}, label_scales_of(new.head), label_scales_of(old.head)
        # The last layer is copied whole, so tasks pair by their place in it, whatever their names.
        pairs = zip(*(sorted(each.head.tasks.items()) for each in (new, old)), strict=False)
        for (task, head), (old_task, earlier) in pairs:
            if (head.kind, head.logits_dimension) != (earlier.kind, earlier.logits_dimension):
                continue
            if task in scales:
                scales[task].moments.assign(old_scales[old_task].moments.numpy())
            if earlier.classes:
                classes[task] = earlier.classes
        take_classes(new, classes)


def head_models(model: keras.Model) -> list[HeadModel]:
    """The models with a head within this one, itself included."""
    return [layer for layer in all_layers(model) if isinstance(layer, HeadModel)]
