"""Several tasks on shared features, behind the same methods as one."""

import copy
import re
from collections.abc import Container, Iterator, Mapping
from typing import Any, Self

import tensorflow as tf

from tfext._core import escape, suggest
from tfext._training.heads.base import (
    ByTask,
    ClassesByTask,
    CompileOptions,
    Loss,
    ModelHead,
    TaskHead,
)

Tensors = dict[str, tf.Tensor]


class TaskHeads(ModelHead):
    """Heads whose logits lie side by side. Labels, weights and outputs are dicts by their names.

    Args:
        heads: By their names. Their logits lie in the sorted order of those.
    """

    def __init__(self, heads: Mapping[str, TaskHead]) -> None:
        self.heads = dict(heads)

    @property
    def tasks(self) -> Mapping[str | None, TaskHead]:
        return dict[str | None, TaskHead](self.heads.items())

    def with_classes(self, classes: ClassesByTask) -> Self:
        multi = copy.copy(self)
        multi.heads = {
            name: head.with_classes({None: classes[name]} if name in classes else {})
            for name, head in self.heads.items()
        }
        return multi

    def targets(self, labels: ByTask) -> ByTask:
        if not isinstance(labels, Mapping) or labels.keys() != self.heads.keys():
            given = f"labels for {list(labels)}" if isinstance(labels, Mapping) else "one label"
            raise ValueError(
                f"The model has the tasks {list(self.heads)}, but the data has {given}. Give a "
                "dict with the labels of each task."
            )
        return {name: head.targets(labels[name]) for name, head in self.heads.items()}

    def split(self, logits: tf.Tensor) -> Tensors:
        """Each head's logits."""
        names = sorted(self.heads)
        parts = tf.split(logits, [self.heads[name].logits_dimension for name in names], axis=-1)
        return dict(zip(names, parts, strict=True))

    def output(self, logits: tf.Tensor) -> Tensors:
        own = self.split(logits)
        return {name: head.output(own[name]) for name, head in self.heads.items()}

    def compile_options(self, options: CompileOptions) -> CompileOptions:
        found, given = dict(options), {}
        for key in "metrics", "weighted_metrics":
            if not isinstance(options.get(key) or {}, Mapping):
                raise ValueError(
                    f"With several tasks, `{key}` names the task of each list, as in "
                    f"{ {next(iter(self.heads)): ['mae']} }. Received: {key}={options[key]!r}"
                )
        for key in "loss", "metrics", "weighted_metrics":
            given[key] = by_task(key, options.get(key) or None, dict.fromkeys(self.heads))
        own = {
            name: head.compile_options({key: given[key][name] for key in given})
            for name, head in self.heads.items()
        }
        for key in given:
            found[key] = {name: each[key] for name, each in own.items() if each[key]} or None
        if (weights := options.get("loss_weights")) is not None:
            found["loss_weights"] = by_task("loss_weights", weights, dict.fromkeys(self.heads, 1))
        return found

    def for_loss(
        self, labels: ByTask, outputs: ByTask, weights: ByTask, loss: Loss
    ) -> tuple[Tensors, Tensors, Tensors]:
        """A row without a label weighs nothing, so that the loss does not depend on the batches."""
        found: tuple[Tensors, Tensors, Tensors] = {}, {}, {}
        for name, head, values, by_row in self._each(labels, weights):
            kept = head.has_label(values)
            rows = tf.reshape(kept, [-1] + [1] * (values.shape.rank - 1))
            values = tf.where(rows, values, tf.zeros_like(values))
            own = head.for_loss(values, outputs[name], tf.where(kept, by_row, 0.0), loss[name])
            found[0][name], found[1][name], found[2][name] = own
        return found

    def for_metrics(
        self, labels: ByTask, outputs: ByTask, weights: ByTask
    ) -> tuple[Tensors, Tensors, Tensors]:
        """Keeps only the rows with a label, since not every metric takes weights."""
        found: tuple[Tensors, Tensors, Tensors] = {}, {}, {}
        for name, head, values, by_row in self._each(labels, weights):
            rows = tf.where(tf.reshape(head.has_label(values), [-1]))[:, 0]
            own = [tf.gather(each, rows) for each in (values, outputs[name], by_row)]
            found[0][name], found[1][name], found[2][name] = own
        return found

    def _each(
        self, labels: ByTask, weights: ByTask
    ) -> Iterator[tuple[str, TaskHead, tf.Tensor, tf.Tensor]]:
        """Each task's name, head, labels, and a weight for each row."""
        weights = by_task("sample_weight", weights, dict.fromkeys(self.heads))
        for name, head in self.heads.items():
            values = tf.convert_to_tensor(labels[name])
            if weights[name] is None:
                yield name, head, values, tf.ones(tf.shape(values)[:1])
            else:
                yield name, head, values, tf.reshape(tf.cast(weights[name], tf.float32), [-1])


def task_name(key: str) -> str:
    """The name of a task that is named after its label. Keras takes only some characters."""
    return escape(re.sub(r"[^\w.-]+", "_", key).strip("_"))


def task_for(key: Any, tasks: Container[str | None]) -> Any:
    """The one of these tasks that is named after this field, or else `key` itself."""
    names = [key, escape(key), task_name(key)] if isinstance(key, str) else []
    return next((name for name in names if name in tasks), key)


def by_task(argument: str, given: Any, defaults: Mapping[Any, Any]) -> dict[Any, Any]:
    """A value for each task in `defaults`, from a dict that names some, a list, or one for all."""
    if isinstance(given, list | tuple) and len(given) == len(defaults):
        return dict(zip(defaults, given, strict=True))
    if not isinstance(given, Mapping):
        return dict(defaults) if given is None else dict.fromkeys(defaults, given)
    if unknown := [name for name in given if name not in defaults]:
        hint = suggest(unknown[0], defaults, "tasks")
        raise ValueError(f"`{argument}` names {unknown[0]!r}, which is no task. {hint}")
    return {**defaults, **given}
