"""A network with its step and its optimizers, and which of that a checkpoint holds."""

from typing import Any

import tensorflow as tf

from tfext._training import NamedTensor
from tfext.estimator._canned.model import MakeNetwork, seeded
from tfext.estimator._canned.names import column_settings
from tfext.estimator._canned.updaters import updaters_for

_TO_TRAIN = (
    "To go on, give the columns, sizes and kind of optimizer that wrote it. To change them, give a "
    "new model_dir, and this one as warm_start_from."
)
_TO_SCORE = "Make it with the columns and sizes of the one that wrote the checkpoint."


class ModelState:
    """All variables of a canned Estimator, newly initialized.

    Attributes:
        weights: The network's, under their old names.
        saved: What a checkpoint holds of it.
        restored: What takes values from a checkpoint.
        advice: What to do about a checkpoint that does not fit.
    """

    def __init__(
        self, make: MakeNetwork, units: int, seed: int | None, step: tf.Variable, trains: bool
    ) -> None:
        with seeded(seed):
            self.network, self.step = make(units, step), step
        self.weights = [each for tower in self.network.towers for each in tower.weights]
        self.updaters = updaters_for(self.network.towers, step) if trains else []
        slots = [each for updater in self.updaters for each in updater.state]
        # The settings go with the step, which a warm start does not take: it may change them.
        progress = NamedTensor("global_step", step, settings=column_settings(self.network))
        self.saved = [*self.weights, progress, *slots]
        counters = [each for updater in self.updaters for each in updater.counters]
        self.restored = self.saved + [NamedTensor("global_step", each) for each in counters]
        self.advice = _TO_TRAIN if trains else _TO_SCORE

    @property
    def variables(self) -> list[list[tf.Variable]]:
        """What each optimizer trains."""
        return [updater.variables for updater in self.updaters]

    def apply(self, gradients: list[list[Any]]) -> None:
        """Updates the weights from the gradients of `variables`."""
        for updater, own in zip(self.updaters, gradients, strict=True):
            updater.apply(own)

    def recorded(self) -> dict[str, Any]:
        """What only TensorFlow's Estimators read. A second optimizer had a count of its own."""
        found = {f"{updater.scope}/iter": self.step for updater in self.updaters[1:]}
        return found | {k: v for updater in self.updaters for k, v in updater.recorded.items()}
