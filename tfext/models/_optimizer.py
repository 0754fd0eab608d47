"""The default optimizers, and one that joins two, for which Keras 3.13 has no class.

A model's "wide" part is its `LinearFeatures`, and its "deep" part is all the rest.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfext import optimizers
from tfext._compat import Gradient, Store, Variable
from tfext.optimizers import TableOptimizer

DEFAULT_KINDS = {"wide": "Ftrl", "deep": "Adagrad"}
# Keras's initial accumulator of 0.1 suits a summed loss. It dwarfs the squared gradient that an id
# gets from a mean over the batch, so that rare ids would hardly move.
SETTINGS: dict[str, dict[str, float]] = {
    "Ftrl": {"learning_rate": 0.3, "initial_accumulator_value": 1e-5},
    "Adagrad": {"learning_rate": 0.03, "initial_accumulator_value": 1e-3},
    "RowwiseAdagrad": {"learning_rate": 0.03, "initial_accumulator_value": 1e-3},
    "Adam": {"learning_rate": 0.001},
    "LazyAdam": {"learning_rate": 0.001},
}
Rate: TypeAlias = float | keras.optimizers.schedules.LearningRateSchedule


@dataclasses.dataclass(frozen=True)
class DefaultOptimizers:
    """What `compile` gives a part for which it gets no optimizer.

    Attributes:
        chosen: The kind and the learning rate of the parts for which a recipe chose them.
    """

    chosen: Mapping[str, tuple[str, Rate]] = dataclasses.field(default_factory=dict)

    def make(self, part: str) -> keras.Optimizer:
        """A new optimizer for the "wide" or the "deep" part."""
        kind = DEFAULT_KINDS[part]
        kind, rate = self.chosen.get(part, (kind, SETTINGS[kind]["learning_rate"]))
        return getattr(optimizers, kind)(**SETTINGS[kind] | {"learning_rate": rate})


@keras.saving.register_keras_serializable("tfext")
class WideAndDeepOptimizer(TableOptimizer):
    """Hands the wide variables to `wide`, and all others to `deep`.

    Its `learning_rate`, which callbacks read and set, is that of `deep`.
    """

    def __init__(
        self, wide: keras.Optimizer | str, deep: keras.Optimizer | str, name: str | None = None
    ) -> None:
        super().__init__(learning_rate=0.0, name=name)
        self.wide, self.deep = keras.optimizers.get(wide), keras.optimizers.get(deep)
        if self.wide is self.deep:
            raise ValueError(
                "The wide and deep parts were given the same optimizer object. Pass it alone, as "
                "compile(optimizer), or make a second one."
            )
        for part in self.wide, self.deep:
            if isinstance(part, keras.optimizers.LossScaleOptimizer) or part.loss_scale_factor:
                raise ValueError(
                    f"Optimizer {part.name!r} scales the loss, which the wide and deep parts "
                    "share. Leave that out: compile scales it under mixed_float16."
                )
        self._wide_ids: frozenset[int] = frozenset()

    def assign_wide(self, variables: Sequence[keras.Variable]) -> None:
        """Says which variables are wide. The model does so whenever it is compiled."""
        self._wide_ids = frozenset(map(id, variables))

    def _split(self, variables: Sequence[Variable]) -> Iterator[tuple[keras.Optimizer, list[int]]]:
        """Each optimizer that has any of these variables, with their places."""
        for part, is_wide in (self.wide, True), (self.deep, False):
            places = [i for i, v in enumerate(variables) if (id(v) in self._wide_ids) == is_wide]
            if places:
                yield part, places

    def build(self, variables: Sequence[Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        for part, places in self._split(variables):
            part.build([variables[i] for i in places])

    def apply(
        self,
        grads: Sequence[Gradient | None],
        trainable_variables: Sequence[Variable] | None = None,
    ) -> None:
        if trainable_variables is None:
            raise ValueError("Give the variables too: apply(gradients, model.trainable_variables).")
        variables = list(trainable_variables)
        self.build(variables)
        for part, places in self._split(variables):
            part.apply([grads[i] for i in places], [variables[i] for i in places])
        self.iterations.assign_add(1)

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        for part, places in self._split(var_list):
            part.finalize_variable_values([var_list[i] for i in places])

    @property
    def learning_rate(self) -> tf.Tensor:
        return self.deep.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self.deep.learning_rate = value

    @property
    def variables(self) -> list[keras.Variable]:
        return [self.iterations, *self.wide.variables, *self.deep.variables]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        for variable, value in zip(self.variables, weights, strict=True):
            variable.assign(value)

    # Keras saves the two parts by itself, as attributes. Going by `variables` would do so twice.

    def save_own_variables(self, store: Store) -> None:
        store["0"] = self.iterations.numpy()

    def load_own_variables(self, store: Store) -> None:
        self.iterations.assign(store["0"])

    def get_config(self) -> dict[str, Any]:
        parts = {"wide": self.wide, "deep": self.deep}
        return {"name": self.name, **keras.saving.serialize_keras_object(parts)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))
