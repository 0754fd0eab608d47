"""What a model is trained to tell: from logits to predictions, losses and metrics."""

from tfext._training.heads.base import (
    ByTask,
    Head,
    TaskHead,
    Terms,
    Words,
    as_floats,
    as_rows,
    checked,
)
from tfext._training.heads.classes import BinaryHead, ClassHead, MultiClassHead
from tfext._training.heads.label_scale import LabelScale
from tfext._training.heads.multi import MultiHead, by_task
from tfext._training.heads.regression import RegressionHead

__all__ = [
    "BinaryHead",
    "ByTask",
    "ClassHead",
    "Head",
    "LabelScale",
    "MultiClassHead",
    "MultiHead",
    "RegressionHead",
    "TaskHead",
    "Terms",
    "Words",
    "as_floats",
    "as_rows",
    "by_task",
    "checked",
]
