"""Saves and restores a run: the model, the optimizer and the place in the input."""

import os
import warnings

import keras
import tensorflow as tf

from tfext._compat.models import all_layers
from tfext.distribute._workers import Shard, is_chief, sum_over_replicas
from tfext.layers import FeatureLayer

_KEPT = 2


class Checkpoints:
    """A folder that the chief writes and every worker reads."""

    def __init__(self, folder: str | os.PathLike[str], model: keras.Model, shard: Shard) -> None:
        self._folder, self._strategy = os.fspath(folder), model.distribute_strategy
        self._writes = is_chief(model)
        # This also holds every worker back until the chief has finished any earlier checkpoint.
        [self._input] = sum_over_replicas(self._strategy, [shard.fingerprint()])
        self._position = tf.Variable([0, 0, self._input], dtype=tf.int64)
        layers = [layer for layer in all_layers(model) if isinstance(layer, FeatureLayer)]
        self._held = [layer._held_objects() for layer in layers]
        # Metrics are left out: reading them needs all workers, and the rest only one.
        self._checkpoint = tf.train.Checkpoint(
            model=[variable.value for variable in model.variables],
            optimizer=[variable.value for variable in model.optimizer.variables],
            position=self._position,
            meanings=[layer._row_meanings for layer in layers],
            held=self._held,
        )
        # Inside a strategy's scope, all workers have to create this variable together.
        self._checkpoint.save_counter.assign(0)
        self._manager = tf.train.CheckpointManager(self._checkpoint, self._folder, _KEPT)

    def save(self, epoch: int, step: int) -> None:
        """Records that `epoch` whole epochs and `step` further steps are done."""
        if self._writes:
            self._position.assign([epoch, step, self._input])
            self._manager.save()

    def restore(self) -> tuple[int, int]:
        """Loads the newest checkpoint, and returns its epoch and step: zeros if there is none."""
        if path := self._manager.latest_checkpoint:
            if not any(name.startswith("held/") for name, _ in tf.train.list_variables(path)):
                self._checkpoint.held = []  # Format version 1 has none.
            try:
                self._checkpoint.restore(path).expect_partial().assert_consumed()
            except (AssertionError, ValueError) as error:
                raise ValueError(
                    f"The checkpoint {path!r} is of another model or optimizer. Build them as in "
                    "the run that wrote it, or give a new checkpoint_dir. " + str(error)[:500]
                ) from error
            self._checkpoint.held = self._held
        epoch, step, saved_input = self._position.numpy().tolist()
        replicas = self._strategy.num_replicas_in_sync
        if sum_over_replicas(self._strategy, [epoch, step]) != [epoch * replicas, step * replicas]:
            raise ValueError(
                f"This worker found {path or 'no checkpoint'} in {self._folder!r}, and others did "
                "not find the same. Give a checkpoint_dir that all of them share."
            )
        if saved_input != self._input:
            warnings.warn(
                f"The input does not start as it did in the run that wrote {path!r}, so this epoch "
                "may repeat some rows and miss others. To continue exactly, give shuffling a seed, "
                "and keep the files, the batch size and the number of workers.",
                stacklevel=3,
            )
        return epoch, step
