"""Trains an ensemble and the columns' tables until the held-out rows stop gaining."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfext._auto.blocks import BatchDealer, EncodedBlock, gather, labels_vary
from tfext._auto.ensemble import Ensemble
from tfext._auto.objective import Objective
from tfext._auto.settings import FitSettings
from tfext._training import Loop, ModelHead
from tfext.layers import DenseFeatures
from tfext.optimizers import LazyAdam

_WARM_UP_STEPS = 10
_CENTRE_ROWS = 4096
Weights = list[np.ndarray]


class Check(NamedTuple):
    """The losses after so many steps: on the training rows since the last check, and held out."""

    steps: int
    loss: float
    held_out_loss: float


class EnsembleTrainer:
    """Takes steps, and keeps a moving average of the weights, which is what gets checked and kept.

    Args:
        to_vectors: The second stage of the model's feature layer, whose tables train in place.
        head: The model's head.
        sample: Some of the training rows.

    Attributes:
        checks: The checks so far.
        later_steps: The number of steps that `train_on` took.
        best: The check whose weights are kept.
        constant_loss: The held-out loss of `constant_logits`.
        correction: A factor and a shift for each of the ensemble's logits.
    """

    def __init__(
        self,
        to_vectors: DenseFeatures,
        head: ModelHead,
        sample: EncodedBlock,
        settings: FitSettings,
    ) -> None:
        self._to_vectors, self._sample, self._settings = to_vectors, sample, settings
        targets, weights = sample.targets.numpy(), sample.weights.numpy()
        self.objective = Objective(head, targets, weights, settings.huber_delta)
        vectors = self._vectors(gather(sample, np.arange(min(sample.rows, _CENTRE_ROWS))))
        self.ensemble = Ensemble(vectors.numpy().mean(0), self.objective.constant, settings)
        tables, dense = to_vectors.trainable_variables, [self.ensemble.weights]
        parts = [
            (dense, settings.learning_rate, 0.0),
            (tables, settings.table_learning_rate, settings.table_weight_decay),
        ]
        self._parts = [(own, _optimizer(own, rate, decay)) for own, rate, decay in parts if own]
        self._variables = [*dense, *tables]
        self._loop = Loop(self._step, keeps_all_logs=True)
        self.checks: list[Check] = []
        self.best: Check | None = None
        self.constant_loss, self.later_steps = math.inf, 0
        self.correction = np.ones(1, np.float32), np.zeros(1, np.float32)
        self._kept: Weights = []

    @property
    def rows_per_step(self) -> int:
        return self._settings.members * self._settings.batch_size

    def train(
        self, blocks: Iterator[EncodedBlock], held_out: Sequence[EncodedBlock]
    ) -> Iterator[Check]:
        """Yields each check, until `patience` of them have brought no gain."""
        settings, mark, waited = self._settings, math.inf, 0
        self.constant_loss = self._loss_of(held_out, self.constant_logits)
        # Where all held-out rows have one label, ever surer answers would seem to gain for ever.
        most = settings.max_steps if labels_vary(held_out) else max(settings.min_steps, 1)
        for steps, loss, average in self._rounds(blocks, min(most, settings.max_steps)):
            with self._borrowing(average):
                check = Check(steps, loss, self._loss_of(held_out, self.logits))
            if not math.isfinite(check.held_out_loss):
                raise ValueError(
                    f"The loss is {check.held_out_loss} after {steps} steps. Lower the setting "
                    "fit/learning_rate, or scale the numbers of your own columns."
                )
            self.checks.append(check)
            is_early = self.best is None or self.best.steps < settings.min_steps
            if self.best is None or is_early or check.held_out_loss < self.best.held_out_loss:
                self.best, self._kept = check, list(average)
            # Beside the loss that is left or, where that is mostly noise, the gain so far.
            size = min(check.held_out_loss, abs(self.constant_loss - check.held_out_loss))
            has_gained = is_early or mark - check.held_out_loss > settings.min_gain * size
            mark, waited = (check.held_out_loss, 0) if has_gained else (mark, waited + 1)
            yield check
            if waited >= settings.patience:
                return

    def train_on(self, blocks: Iterator[EncodedBlock]) -> None:
        """Takes a third as many steps again as led to the kept weights, with no check."""
        assert self.best
        self.later_steps = max(self.best.steps // 3, self._settings.steps_per_check)
        *_, (_, _, self._kept) = self._rounds(blocks, self.later_steps)
        self.restore()

    def restore(self) -> None:
        """Gives the ensemble and the tables the kept weights, and corrects those for the loss."""
        self._assign(self._kept)
        if any(head.kind == "regression" for head in self.objective.heads):
            sample = self._sample
            logits = self.ensemble(self._vectors(sample))
            self.correction = self.objective.correction(logits, sample.targets, sample.weights)

    def logits(self, block: EncodedBlock) -> tf.Tensor:
        slopes, shifts = self.correction
        return self.ensemble(self._vectors(block)) * slopes + shifts

    def constant_logits(self, block: EncodedBlock) -> tf.Tensor:
        """The logits of a model that knows nothing of the features."""
        return tf.tile(self.objective.constant[None], [block.rows, 1])

    def _loss_of(
        self, blocks: Sequence[EncodedBlock], logits: Callable[[EncodedBlock], tf.Tensor]
    ) -> float:
        losses = [self.objective(logits(each), each.targets, each.weights) for each in blocks]
        return float(np.average(losses, weights=[block.rows for block in blocks]))

    def _rounds(
        self, blocks: Iterator[EncodedBlock], most: int
    ) -> Iterator[tuple[int, float, Weights]]:
        """After each `steps_per_check`: the steps so far, their loss, and the averaged weights."""
        settings, average = self._settings, self._weights()
        dealer = BatchDealer(blocks, self.rows_per_step, settings.seed)
        batches = dealer.deal(1)
        for number, start in enumerate(range(0, most, settings.steps_per_check)):
            steps = min(settings.steps_per_check, most - start)
            losses: list[float] = []
            while True:
                taken, logs = self._loop.run(batches, steps - len(losses))
                if taken:
                    losses.extend(logs.numpy())
                if len(losses) == steps:
                    break
                batches = dealer.deal(steps - len(losses))
            memory = min(settings.averaging, number / (number + 4))  # The start is soon forgotten.
            for at, variable in enumerate(self._variables):  # One by one, as tables may be large.
                average[at] = np.float32(memory) * average[at] + (1 - memory) * variable.numpy()
            yield start + steps, float(np.mean(losses)), average

    def _step(self, batch: EncodedBlock) -> tf.Tensor:
        with tf.GradientTape() as tape:
            logits, penalty = self.ensemble.in_training(self._vectors(batch, training=True))
            loss = self.objective(logits, batch.targets, batch.weights)
            penalized = loss + penalty
        gradients = tape.gradient(penalized, [variables for variables, _ in self._parts])
        for (variables, optimizer), own in zip(self._parts, gradients, strict=True):
            optimizer.apply(own, variables)
        return loss

    def _vectors(self, block: EncodedBlock, training: bool = False) -> tf.Tensor:
        return tf.cast(self._to_vectors(block.ids, training=training), tf.float32)

    @contextlib.contextmanager
    def _borrowing(self, weights: Weights) -> Iterator[None]:
        own = self._weights()
        self._assign(weights)
        yield
        self._assign(own)

    def _weights(self) -> Weights:
        return [np.array(variable.numpy()) for variable in self._variables]

    def _assign(self, weights: Weights) -> None:
        for variable, values in zip(self._variables, weights, strict=True):
            variable.assign(values)


def _optimizer(variables: Sequence[keras.Variable], rate: float, decay: float) -> LazyAdam:
    def rising() -> tf.Tensor:
        steps = tf.cast(optimizer.iterations, tf.float32)
        return rate * tf.minimum((steps + 1) / _WARM_UP_STEPS, 1)

    optimizer = LazyAdam(rising, beta_2=0.99, weight_decay=decay or None)
    optimizer.build(variables)
    return optimizer
