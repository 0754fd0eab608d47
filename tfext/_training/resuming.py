"""The checkpoints of one call of `fit`, which all workers write and restore together."""

import os
import warnings

import keras
import tensorflow as tf

from tfext._training.checkpoints import shard_files
from tfext._training.checkpoints.by_position import ByPosition, Position
from tfext._training.checkpoints.folder import CheckpointFolder, number_of
from tfext._training.checkpoints.saved_run import SavedRun
from tfext._training.workers import WorkerInput, count_replicas, is_chief, sum_over_replicas

_KEPT = 2


class RunCheckpoints:
    """Saves a run in a folder that every worker reads.

    Each writes its shards of the tables. The chief then writes all else, and last the list of
    checkpoints, so that one counts only when it is whole.
    """

    def __init__(self, path: str | os.PathLike[str], model: keras.Model, data: WorkerInput) -> None:
        self._strategy, self._is_chief = model.distribute_strategy, is_chief(model)
        # This also holds every worker back until the chief has finished any earlier checkpoint.
        self._checksum = int(sum_over_replicas(self._strategy, [data.checksum()])[0])
        features = keras.utils.unpack_x_y_sample_weight(data.dataset.element_spec)[0]
        self._folder, self._run = CheckpointFolder(path, keep=_KEPT), ByPosition(model, features)
        self._number = self._folder.last_number(self._run)

    @property
    def is_final(self) -> bool:
        """Whether the weights are those that a run ended with, and have had no step since."""
        return self._run.is_final

    def restore(self) -> tuple[int, int]:
        """Loads the newest checkpoint, and returns its epoch and step: zeros if there is none."""
        saved = SavedRun.newest(self._folder)
        found = [number_of(saved.path) if saved else 0, self._number]
        replicas = self._strategy.num_replicas_in_sync
        if sum_over_replicas(self._strategy, found).tolist() != [n * replicas for n in found]:
            raise ValueError(
                f"This worker found {saved.path if saved else 'no checkpoint'} in "
                f"{self._folder.path!r}, and others did not find the same. Give a checkpoint_dir "
                "that all of them share."
            )
        if saved is None:
            return 0, 0
        self._run.restore(saved.path)
        epoch, step, checksum = self._run.position
        if checksum != self._checksum:
            warnings.warn(
                f"The input does not start as it did in the run that wrote {saved.path!r}, so this "
                "epoch may repeat some rows and miss others. To continue exactly, give shuffling a "
                "seed, and keep the files, the batch size and the number of workers.",
                stacklevel=3,
            )
        return epoch, step

    def save(self, epoch: int, step: int) -> None:
        """Records that `epoch` whole epochs and `step` further steps are done."""
        self._run.position, self._run.is_final = Position(epoch, step, self._checksum), False
        self._save()

    def save_final(self) -> None:
        """Records weights that have changed since the last step, as the run's result."""
        self._run.position = self._run.position._replace(input_checksum=self._checksum)
        self._run.is_final = True
        self._save()

    def _save(self) -> None:
        self._number += 1
        if self._run.shards():
            self._save_shards(self._folder.path_of(self._run, self._number))
        if self._is_chief:
            self._folder.save(self._run, self._number)
            shard_files.remove_before(self._folder.path, number_of(self._folder.listed()[0]))

    def _save_shards(self, path: str) -> None:
        tf.io.gfile.makedirs(self._folder.path)
        self._run.write_shards(path)
        workers = count_replicas(self._strategy, True)  # Waits until all have written.
        is_unseen = self._is_chief and bool(shard_files.missing(path, workers))
        if count_replicas(self._strategy, is_unseen):
            raise ValueError(
                f"The chief does not find the parts of {path!r} that other workers wrote. Give a "
                "checkpoint_dir that all of them share."
            )
