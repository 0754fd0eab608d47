"""Which head each kind of task gets."""

from collections.abc import Mapping
from typing import NamedTuple

from tfext._training.heads.base import Classes, ModelHead, TaskHead
from tfext._training.heads.classes import BinaryHead, CategoricalHead
from tfext._training.heads.multi import TaskHeads
from tfext._training.heads.regression import LabelScale, NumericHead
from tfext._training.heads.retrieval import RetrievalHead

TASK_KINDS = ["binary", "multiclass", "regression"]


def head_for(task: str | Mapping[str, str], sizes: int | Mapping[str, int]) -> ModelHead:
    """A new head for a ready model's `task`, given the number of outputs of every task."""
    if isinstance(task, Mapping) and isinstance(sizes, Mapping):
        return TaskHeads({name: Task(kind, sizes[name]).head(name) for name, kind in task.items()})
    assert isinstance(task, str) and isinstance(sizes, int)
    return Task(task, sizes).head()


class Task(NamedTuple):
    """The `task`, the `num_outputs` and the `classes` of a ready model."""

    kind: str
    num_outputs: int = 1
    classes: Classes | None = None

    def head(self, name: str | None = None) -> TaskHead:
        """A new head for this task. A regression's has yet to learn its label's scale."""
        if self.kind == "retrieval":
            return RetrievalHead()
        if self.kind == "regression":
            scale = LabelScale(self.num_outputs, name=f"{name}_scale" if name else "label_scale")
            return NumericHead(self.num_outputs, name=name, label_scale=scale)
        is_binary = self.kind == "binary"
        head = BinaryHead(name=name) if is_binary else CategoricalHead(self.num_outputs, name=name)
        return head.with_classes({None: self.classes} if self.classes else {})
