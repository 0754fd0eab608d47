"""Saves and restores a run: the model, the optimizer and the place in the input."""

import os
import re
import warnings

import keras
import tensorflow as tf

from tfext._compat import shard_of
from tfext.distribute import _notes, _parts
from tfext.distribute._saved import listed, nested, newest, number_of
from tfext.distribute._workers import Shard, is_chief, sum_over_replicas

_KEPT = 2


class Checkpoints:
    """A folder that every worker reads.

    Each writes its share of the sharded tables. The chief then writes all else, and last the
    list of checkpoints, so that one counts only when it is whole.
    """

    def __init__(self, folder: str | os.PathLike[str], model: keras.Model, shard: Shard) -> None:
        self._folder, self._strategy = os.fspath(folder), model.distribute_strategy
        self._writes = is_chief(model)
        # This also holds every worker back until the chief has finished any earlier checkpoint.
        [self._input] = sum_over_replicas(self._strategy, [shard.fingerprint()])
        self._position = tf.Variable([0, 0, self._input], dtype=tf.int64)
        self._number, self._done = _last_number(self._folder), (0, 0)
        layers = _notes.feature_layers(model)
        # Metrics are left out: reading them needs all workers, and the rest only one.
        self._groups = {"model": model.variables, "optimizer": model.optimizer.variables}
        self._others = {
            "position": self._position,
            "meanings": [layer._row_meanings for layer in layers],
            "held": [layer.saved_state.held_objects() for layer in layers],
        }
        variables = {
            f"{name}/{position}": variable.value
            for name, group in self._groups.items()
            for position, variable in enumerate(group)
        }
        self._shares = {key: each for key, each in variables.items() if shard_of(each)}
        whole = nested({key: each for key, each in variables.items() if not shard_of(each)})
        checkpoint = tf.train.Checkpoint(**whole, **self._others)
        if _notes.asks_for_shards(model):
            checkpoint.notes = _notes.Notes(model, variables, shard.dataset.element_spec)
        # Inside a strategy's scope, all workers have to create this variable together.
        checkpoint.save_counter.assign(self._number)
        self._manager = tf.train.CheckpointManager(checkpoint, self._folder, _KEPT)

    def save(self, epoch: int, step: int) -> None:
        """Records that `epoch` whole epochs and `step` further steps are done."""
        self._number, self._done = self._number + 1, (epoch, step)
        if self._shares:
            self._save_parts(os.path.join(self._folder, f"ckpt-{self._number}"))
        if self._writes:
            self._position.assign([epoch, step, self._input])
            self._manager.save(self._number)
            _parts.remove_before(self._folder, number_of(self._manager.checkpoints[0]))

    def save_again(self) -> None:
        """Records weights that have changed since the last step."""
        self.save(*self._done)

    def _save_parts(self, path: str) -> None:
        share = shard_of(next(iter(self._shares.values())))
        tf.io.gfile.makedirs(self._folder)
        _parts.write(path, share, self._shares)
        sum_over_replicas(self._strategy, [0])  # Waits until all have written.
        unseen = len(_parts.missing(path, share.workers)) if self._writes else 0
        if any(sum_over_replicas(self._strategy, [unseen])):
            raise ValueError(
                f"The chief does not find the parts of {path!r} that other workers wrote. Give a "
                "checkpoint_dir that all of them share."
            )

    def restore(self) -> tuple[int, int]:
        """Loads the newest checkpoint, and returns its epoch and step: zeros if there is none."""
        if saved := newest(self._folder):
            pairs = [saved.pair(saved.keys(name), each) for name, each in self._groups.items()]
            saved.restore(pairs[0] | pairs[1], **self._others)
        path = saved and saved.path
        epoch, step, saved_input = self._position.numpy().tolist()
        found, replicas = [epoch, step, self._number], self._strategy.num_replicas_in_sync
        if sum_over_replicas(self._strategy, found) != [each * replicas for each in found]:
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
        self._done = epoch, step
        return self._done


def _last_number(folder: str) -> int:
    """Files that are not listed may be the user's, so later checkpoints pass over their numbers."""
    names = tf.io.gfile.listdir(folder) if tf.io.gfile.isdir(folder) else []
    if "checkpoint" in names and tf.train.get_checkpoint_state(folder) is None:
        raise ValueError(
            f"{folder!r} has a file named 'checkpoint' that is no list of checkpoints, and would "
            "be overwritten. Move it, or give another checkpoint_dir."
        )
    taken = [name.partition(".")[0] for name in names if re.match(r"ckpt-\d+\.(index|data)", name)]
    return max(map(number_of, [*listed(folder), *taken]), default=0)
