"""The columns of `predict`'s result, and their names."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tfext._training.heads.base import Classes
from tfext._training.heads.classes import ClassHead
from tfext._training.predicting.source import ScoredRows, ScoredSource


class ResultColumns:
    """Gives the kept fields, and then a column for each number that the model has for a row.

    Args:
        scoring: What is scored.
        predicts_class: Whether each output of probabilities is followed by its likeliest class.
    """

    def __init__(self, scoring: ScoredSource, predicts_class: bool) -> None:
        self._kept, self._predicts_class = scoring.kept, predicts_class
        self._text_types: dict[str, pa.DataType] = {}
        self._classes: dict[str, Classes] = {
            task or "score": head.classes or tuple(range(head.n_classes))
            for task, head in scoring.tasks.items()
            if isinstance(head, ClassHead)
        }
        if predicts_class and not scoring.tasks:
            self._classes = _numbered_classes(scoring)
        if predicts_class and not self._classes:
            raise ValueError(
                "predicted_class=True needs a binary or multiclass task, or a model that ends in "
                "a softmax or in one sigmoid unit. This model has neither, so leave it out."
            )

    def __call__(self, scored: ScoredRows) -> pa.RecordBatch:
        found = dict(scored.kept)
        for output, values in scored.outputs.items():
            for name, column in self._columns(output, values):
                if name in found:
                    raise ValueError(f"Two columns would be named {name!r}. Rename one.")
                found[name] = self._as_text(name, column) if column.type == pa.binary() else column
        return pa.record_batch(found)

    def _columns(self, output: str, values: np.ndarray) -> Iterator[tuple[str, pa.Array]]:
        width, classes = values.shape[1], self._classes.get(output, ())
        if len(classes) != max(width, 2):  # A `predict_step` of the user's may give anything.
            classes = ()
        if width > 1:
            places = {f"_{each}": at for at, each in enumerate(classes or range(width))}
        else:  # With 0 and 1, or False and True, nobody doubts which class a score is for.
            places = {"": 0} | ({} if classes in [(), (0, 1)] else {f"_{classes[1]}": 0})
        stem = output
        while any(stem + ending in self._kept for ending in places):
            stem += "_score"
        kind = pa.binary() if values.dtype == object else None
        for ending, at in places.items():
            yield stem + ending, pa.array(values[:, at], kind)
        if self._predicts_class and classes:
            prefix = "" if output == "score" else f"{output}_"
            yield f"{prefix}predicted_class", _likeliest(values, classes)

    def _as_text(self, name: str, column: pa.Array) -> pa.Array:
        """TensorFlow has only bytes. They are text if the first rows' are UTF-8."""
        try:
            column = column.cast(self._text_types.get(name, pa.string()))
        except pa.ArrowInvalid:
            if name in self._text_types:
                raise ValueError(f"The output {name!r} has text, and later other bytes.") from None
        self._text_types[name] = column.type
        return column


def _numbered_classes(scoring: ScoredSource) -> dict[str, Classes]:
    """The ids of the classes of each output that a model of the user's has probabilities in."""
    found: dict[str, Classes] = {}
    for name, values in scoring.no_rows().outputs.items():
        if scoring.activations[name] == ("Sigmoid" if values.shape[1] == 1 else "Softmax"):
            found[name] = tuple(range(max(values.shape[1], 2)))
    return found


def _likeliest(scores: np.ndarray, classes: Classes) -> pa.Array:
    """The first of the likeliest classes, and null for a row without a score."""
    ids = scores.argmax(1) if scores.shape[1] > 1 else (scores[:, 0] > 0.5).astype(int)
    return pa.array(classes).take(pa.array(ids, mask=np.isnan(scores).any(1)))
