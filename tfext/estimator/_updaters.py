"""Applies an optimizer to one side of a network, and names its state as an Estimator did."""

import re
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext.estimator._kernels import Change, Gradient
from tfext.estimator._network import Tower
from tfext.estimator._parts import Part, shared_name
from tfext.estimator._rules import Rule, Settings, old_rule


class Updater:
    """`state` is what a checkpoint must hold for the optimizer to go on."""

    def __init__(self, tower: Tower, name: str, taken: Sequence[str]) -> None:
        self._name = name
        self.scope = f"training/{name}" + ("_1" if f"training/{name}" in taken else "")
        owned = {id(part.variable) for part in tower.parts}
        trained = [weight for layer in tower.layers for weight in layer.trainable_weights]
        self._weights = [weight for weight in trained if id(weight.value) in owned]
        self.variables = [weight.value for weight in self._weights]
        self._parts = [[p for p in tower.parts if p.variable is each] for each in self.variables]
        self.state: list[Part] = []

    def apply(self, gradients: Sequence[Gradient | None], step: tf.Tensor) -> None:
        raise NotImplementedError

    def resume(self, step: int) -> None:
        """Takes note of the step of a checkpoint."""

    def recorded(self) -> dict[str, Any]:
        """Settings for a checkpoint, which only the old Estimators read."""
        return {}

    def _keep(self, position: int, slot: tf.Variable, name: str, number: int) -> None:
        """Adds the slot of a variable to the state, in the parts of that variable."""
        for part in self._parts[position]:
            by_keras = rf"training/{self._name}(_\d+)?/{part.pattern}/{name}"
            by_tf1 = rf"{part.pattern}(/t_0|/part_0)?/(?i:{self._name})" + f"_{number}" * (
                number > 0
            )
            own = part._replace(
                name=f"{self.scope}/{part.name}/{name}",
                variable=slot,
                alias=f"{by_keras}|{by_tf1}",
                column=None,
                meanings={},
                optional=part.name == shared_name(part.column),  # TensorFlow 2 never trained it.
            )
            self.state.append(own)


def updater_for(tower: Tower, settings: Settings, taken: Sequence[str]) -> Updater:
    rule = old_rule(settings)
    return _Old(tower, taken, settings, rule) if rule else _Keras3(tower, taken, settings)


class _Old(Updater):
    def __init__(self, tower: Tower, taken: Sequence[str], settings: Settings, rule: Rule) -> None:
        super().__init__(tower, rule.name, taken)
        self._settings, self._rule = settings, rule
        self._slots: list[list[tf.Variable]] = [[] for _ in self.variables]
        for position, variable in enumerate(self.variables):
            for number, (name, first) in enumerate(rule.slots.items()):
                slot = tf.Variable(tf.fill(variable.shape, float(first)), trainable=False)
                self._slots[position].append(slot)
                self._keep(position, slot, name, number)

    def apply(self, gradients: Sequence[Gradient | None], step: tf.Tensor) -> None:
        places = [place for place, gradient in enumerate(gradients) if gradient is not None]
        found = [gradients[place] for place in places]
        if tf.distribute.has_strategy():
            found = tf.distribute.get_replica_context().all_reduce("sum", found)
        found = [self._prepared(*pair) for pair in zip(places, found, strict=True)]
        if limit := self._settings.get("global_clipnorm"):
            found = tf.clip_by_global_norm(found, limit)[0]
        rate = self._settings.rate(step)
        for place, gradient in zip(places, found, strict=True):
            self._rule.update(
                Change(self.variables[place], self._slots[place], gradient, rate, step)
            )

    def _prepared(self, place: int, gradient: Gradient) -> Gradient:
        parts, is_sparse = self._parts[place], isinstance(gradient, tf.IndexedSlices)
        if is_sparse:
            ids, rows = _summed(gradient, parts)
        else:
            ids, rows = tf.range(self.variables[place].shape[0]), gradient
        if limit := self._settings.get("clipvalue"):
            rows = tf.clip_by_value(rows, -limit, limit)
        if limit := self._settings.get("clipnorm"):
            rows = _clipped_by_part(ids, rows, parts, limit)
        return tf.IndexedSlices(rows, ids) if is_sparse else rows

    def recorded(self) -> dict[str, Any]:
        values = {name: self._settings.get(name, 0) for name in self._rule.recorded}
        values["decay"] = self._settings.get("initial_decay", 0)
        if not callable(rate := self._settings.learning_rate):
            values["learning_rate"] = rate
        return {f"{self.scope}/{name}": np.float32(value) for name, value in values.items()}


def _summed(gradient: tf.IndexedSlices, parts: Sequence[Part]) -> tuple[tf.Tensor, tf.Tensor]:
    """The distinct rows of a gradient, and their sums."""
    ids = tf.cast(tf.reshape(gradient.indices, [-1]), tf.int64)
    rows = tf.reshape(gradient.values, [-1, *parts[0].shape[1:]])
    # The gradient of an indicator column was dense, so all its rows took part in every step.
    always = [part.ids() for part in parts if type(part.column).__name__ == "IndicatorColumn"]
    distinct, targets = tf.unique(tf.concat([ids, *always], 0))
    targets = targets[: tf.size(ids)] if always else targets
    return distinct, tf.math.unsorted_segment_sum(rows, targets, tf.size(distinct))


def _clipped_by_part(
    ids: tf.Tensor, rows: tf.Tensor, parts: Sequence[Part], limit: float
) -> tf.Tensor:
    if len(parts) == 1:
        return tf.clip_by_norm(rows, limit)
    starts = tf.constant(sorted(part.rows.start for part in parts if part.rows), ids.dtype)
    owners = tf.searchsorted(starts, ids, side="right") - 1
    squares = tf.math.unsorted_segment_sum(tf.reduce_sum(tf.square(rows), 1), owners, len(parts))
    return rows * tf.gather(limit / tf.maximum(tf.sqrt(squares), limit), owners)[:, None]


class _Keras3(Updater):
    """Runs a copy of an optimizer that has no old twin."""

    def __init__(self, tower: Tower, taken: Sequence[str], settings: Settings) -> None:
        kind, config = type(settings.optimizer), settings.optimizer.get_config()
        super().__init__(tower, kind.__name__, taken)
        if callable(rate := settings.learning_rate):
            config["learning_rate"] = rate
        self._optimizer: keras.optimizers.Optimizer = kind(**config)
        self._optimizer.build(self._weights)
        prefixes = [re.sub("[/:]", "_", weight.path) + "_" for weight in self._weights]
        counts = [0] * len(prefixes)
        for number, slot in enumerate(self._optimizer.variables):
            fitting = [
                place
                for place, prefix in enumerate(prefixes)
                if slot.name.startswith(prefix) and slot.shape[:1] == self._weights[place].shape[:1]
            ]
            if len(fitting) == 1:
                [place] = fitting
                name = slot.name.removeprefix(prefixes[place])
                self._keep(place, slot.value, name, counts[place])
                counts[place] += 1
            elif slot.name not in ("iteration", "learning_rate"):
                self.state.append(Part(f"{self.scope}/{number}", slot.value))

    def apply(self, gradients: Sequence[Gradient | None], step: tf.Tensor) -> None:
        self._optimizer.apply(gradients, self._weights)

    def resume(self, step: int) -> None:
        self._optimizer.variables[0].assign(step)
