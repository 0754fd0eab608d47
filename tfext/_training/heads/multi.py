"""Several tasks on shared features, behind the same methods as one."""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import tensorflow as tf

from tfext._core import suggest
from tfext._training.heads.base import ByTask, Head, TaskHead, Words

Tensors = dict[str, tf.Tensor]


class MultiHead(Head):
    """Heads whose logits lie side by side. Labels, weights and outputs are dicts by their names.

    Args:
        heads: Each with a name of its own.
        loss_weights: A factor for each head in `loss`; by default 1.
        order: The names in the order of their logits; by default that of `heads`.
    """

    def __init__(
        self,
        heads: Sequence[TaskHead],
        loss_weights: Sequence[float] | None = None,
        order: Sequence[str] | None = None,
    ) -> None:
        self.name, self.heads = None, {head.name: head for head in heads if head.name}
        if not heads or len(self.heads) != len(heads):
            names = [head.name for head in heads]
            raise ValueError(f"Give one or more heads, each with a name of its own. Got: {names}")
        if loss_weights is not None and len(loss_weights) != len(heads):
            raise ValueError(f"There are {len(heads)} heads, but the weights {loss_weights}.")
        self.loss_weights = dict(zip(self.heads, loss_weights or itertools.repeat(1), strict=False))
        self._widths = {name: self.heads[name].logits_dimension for name in order or self.heads}
        self.logits_dimension = sum(self._widths.values())

    @property
    def tasks(self) -> Mapping[str | None, TaskHead]:
        return dict[str | None, TaskHead](self.heads.items())

    def with_classes(self, words: Words) -> Self:
        multi = copy.copy(self)
        multi.heads = {
            name: head.with_classes({None: words[name]} if name in words else {})
            for name, head in self.heads.items()
        }
        return multi

    def split(self, logits: tf.Tensor | Mapping[str, tf.Tensor]) -> Tensors:
        """Each head's logits, unless they are apart already."""
        if isinstance(logits, Mapping):
            return {name: logits[name] for name in self.heads}
        parts = tf.split(logits, list(self._widths.values()), axis=-1)
        return dict(zip(self._widths, parts, strict=True))

    def predictions(self, logits: tf.Tensor) -> dict[tuple[str, str], tf.Tensor]:
        own = self.split(logits)
        return {
            (name, key): value
            for name, head in self.heads.items()
            for key, value in head.predictions(own[name]).items()
        }

    def loss(self, labels: ByTask, logits: tf.Tensor, weights: ByTask = None) -> tf.Tensor:
        own, labels = self.split(logits), self._labels_by_task(labels)
        weights = by_task("weights", weights, dict.fromkeys(self.heads))
        return tf.add_n(
            [
                self.loss_weights[name] * head.loss(labels[name], own[name], weights[name])
                for name, head in self.heads.items()
            ]
        )

    def output(self, logits: tf.Tensor) -> Tensors:
        own = self.split(logits)
        return {name: head.output(own[name]) for name, head in self.heads.items()}

    def compile_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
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
            found["loss_weights"] = by_task("loss_weights", weights, self.loss_weights)
        return found

    def for_loss(
        self, labels: ByTask, outputs: ByTask, weights: ByTask, loss: Any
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
        """Only the rows with a label, since not every metric takes weights."""
        found: tuple[Tensors, Tensors, Tensors] = {}, {}, {}
        for name, head, values, by_row in self._each(labels, weights):
            rows = tf.where(tf.reshape(head.has_label(values), [-1]))[:, 0]
            own = [tf.gather(each, rows) for each in (values, outputs[name], by_row)]
            found[0][name], found[1][name], found[2][name] = own
        return found

    def _labels_by_task(self, labels: ByTask) -> Mapping[str, tf.Tensor]:
        if not isinstance(labels, Mapping) or labels.keys() != self.heads.keys():
            given = f"labels for {list(labels)}" if isinstance(labels, Mapping) else "one label"
            raise ValueError(
                f"The model has the tasks {list(self.heads)}, but the data has {given}. Give a "
                "dict with the labels of each task."
            )
        return labels

    def _each(
        self, labels: ByTask, weights: ByTask
    ) -> Iterator[tuple[str, TaskHead, tf.Tensor, tf.Tensor]]:
        """Each task's name, head, labels, and a weight for each row."""
        labels = self._labels_by_task(labels)
        weights = by_task("sample_weight", weights, dict.fromkeys(self.heads))
        for name, head in self.heads.items():
            values = tf.convert_to_tensor(labels[name])
            if weights[name] is None:
                yield name, head, values, tf.ones(tf.shape(values)[:1])
            else:
                yield name, head, values, tf.reshape(tf.cast(weights[name], tf.float32), [-1])


def by_task(argument: str, given: Any, defaults: Mapping[Any, Any]) -> dict[Any, Any]:
    """A value for each task in `defaults`, from a dict that names some, a list, or one for all."""
    if isinstance(given, list | tuple) and len(given) == len(defaults):
        return dict(zip(defaults, given, strict=True))
    if not isinstance(given, Mapping):
        return dict(defaults) if given is None else dict.fromkeys(defaults, given)
    for name in given.keys() - defaults.keys():
        hint = suggest(name, defaults, "tasks")
        raise ValueError(f"`{argument}` names {name!r}, which is no task. {hint}")
    return {**defaults, **given}
