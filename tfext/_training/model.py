"""A Keras model that ends in a head."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext._compat import NoteInCheckpoints, ResumingModel
from tfext._training.heads.base import ByTask, Head
from tfext._training.heads.label_scale import LabelScale


class HeadModel(ResumingModel):
    """Returns its head's output for `logits`, and leaves the loss and the metrics to the head.

    A subclass makes its layers and then calls `_end_in`.
    """

    head: Head

    def _end_in(self, head: Head) -> None:
        """Takes the head, whose weights so come last, and compiles the model."""
        self.head = head
        for number, scale in enumerate(label_scales_of(head)):
            setattr(self, f"label_scale_{number}", scale)  # tf.train.Checkpoint passes over lists.
        self._classes_note = NoteInCheckpoints(self._class_words, self._restore_classes)
        self.built = True
        self.compile()

    def _class_words(self) -> object:
        return list(self.head.words.items())

    def _restore_classes(self, saved: list[Any], ours: object) -> None:
        self.head = self.head.with_classes(dict(saved))

    def logits(self, features: Mapping[str, Any], training: bool | None = None) -> tf.Tensor:
        """The float32 input of the head, for a dict of features."""
        raise NotImplementedError

    @property
    def is_untrained(self) -> bool:
        """Whether its logits mean nothing yet: it has neither trained nor been given weights."""
        raise NotImplementedError

    def call(self, features: Mapping[str, Any], training: bool | None = None) -> ByTask:
        """Probabilities, or predicted values, for a dict of features."""
        return self.head.output(self.logits(features, training))

    @property
    def feature_columns(self) -> list[FeatureColumn]:
        """The columns that it reads, each once."""
        raise NotImplementedError

    @property
    def classes(self) -> tuple[str, ...] | dict[str, tuple[str, ...]] | None:
        """The word of each class, once `fit` has had labels as text; with several tasks, a dict."""
        words = self.head.words
        return words.get(None) or {task: each for task, each in words.items() if task} or None

    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, **options: Any) -> None:
        """Keras's `compile`, with the head's loss and metrics where they are left out."""
        super().compile(optimizer, **self.head.compile_options(options | {"loss": loss}))

    def compute_loss(
        self,
        x: Any = None,
        y: ByTask = None,
        y_pred: ByTask = None,
        sample_weight: ByTask = None,
        training: bool = True,
    ) -> tf.Tensor:
        """Keras's loss, over the rows that have a label, after a check of those."""
        if y is None:
            raise ValueError("The data has no labels. Give tfext.data.read its `label`.")
        y, y_pred, sample_weight = self.head.for_loss(y, y_pred, sample_weight, self.loss)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(
        self, x: Any, y: ByTask, y_pred: ByTask, sample_weight: ByTask = None
    ) -> dict[str, tf.Tensor]:
        """Keras's metrics, over the rows that have a label."""
        return super().compute_metrics(x, *self.head.for_metrics(y, y_pred, sample_weight))


def label_scales_of(head: Head) -> list[LabelScale]:
    """Those of its regression tasks, in the order of their names."""
    return [task.label_scale for _, task in sorted(head.tasks.items()) if task.label_scale]
