"""From a ready model's `task` and `num_outputs` to its head."""

from collections.abc import Mapping
from typing import TypeAlias

from tfext._core import escape, one_of, whole_number
from tfext._training import (
    BinaryHead,
    CategoricalHead,
    Head,
    LabelScale,
    MultiHead,
    NumericHead,
    TaskHead,
    by_task,
)

Tasks: TypeAlias = str | Mapping[str, str]
Sizes: TypeAlias = int | Mapping[str, int]


def sizes_of(task: Tasks, num_outputs: Sizes) -> Sizes:
    """Checks the two arguments, and returns `num_outputs` with a number for every task."""
    if not isinstance(task, Mapping):
        return _size_of(task, num_outputs, None)
    if not task or not all(isinstance(name, str) and name for name in task):
        raise ValueError(
            '`task` must map names to kinds, as in {"click": "binary", "stars": "regression"}. '
            f"Received: task={task!r}"
        )
    for name in task:
        if escape(name) != name:
            raise ValueError(
                f"Keras cannot name a loss after the task {name!r}. Use ASCII letters and "
                "digits, and after the first one `_`, `.` or `-`. Its label may keep its "
                f"name, as in fit(frame, {{'my_task': {name!r}}})."
            )
    if not isinstance(num_outputs, Mapping) and num_outputs != 1:
        raise ValueError(
            "With several tasks, `num_outputs` names those that have more than one, as in "
            f"{ {next(iter(task)): num_outputs} }. Received: num_outputs={num_outputs!r}"
        )
    sizes = by_task("num_outputs", num_outputs, dict.fromkeys(task, 1))
    return {name: _size_of(kind, sizes[name], name) for name, kind in task.items()}


def head_for(task: Tasks, sizes: Sizes) -> Head:
    """A new head, for what `sizes_of` returned."""
    if isinstance(task, Mapping) and isinstance(sizes, Mapping):
        return MultiHead({name: _head(kind, sizes[name], name) for name, kind in task.items()})
    assert isinstance(task, str) and isinstance(sizes, int)
    return _head(task, sizes, None)


def _head(kind: str, size: int, name: str | None) -> TaskHead:
    if kind == "binary":
        return BinaryHead(name=name)
    if kind == "multiclass":
        return CategoricalHead(size, name=name)
    scale = LabelScale(size, name=f"{name}_scale" if name else "label_scale")
    return NumericHead(size, name=name, label_scale=scale)


def _size_of(kind: str, size: object, name: str | None) -> int:
    argument = "task" if name is None else f"task[{name!r}]"
    one_of(argument, kind, ["binary", "multiclass", "regression"])
    subject = f"{kind} task" if name is None else f"{kind} task {name!r}"
    if kind == "binary" and size != 1:
        raise ValueError(
            f'A {subject} has one output. For more classes, give task="multiclass". '
            f"Received: num_outputs={size!r}"
        )
    minimum, counted = (2, "classes") if kind == "multiclass" else (1, "targets")
    owner = f"The number of {counted} of a {subject}"
    return whole_number("num_outputs", size, minimum=minimum, owner=owner)
