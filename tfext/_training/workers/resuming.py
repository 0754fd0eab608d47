"""The checkpoints of one call of `fit`, which all workers write and restore together."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping

import keras
import tensorflow as tf

from tfext._tables import shard_of, whole_shape
from tfext._training.checkpoints import shard_files
from tfext._training.checkpoints.folder import CheckpointFolder, number_of
from tfext._training.checkpoints.saved_run import SavedRun, nested
from tfext._training.model import head_models, head_variables
from tfext._training.workers.cluster import (
    WorkerInput,
    asks_for_shards,
    count_replicas,
    is_chief,
    sum_over_replicas,
)
from tfext._training.workers.loading import check_rows, model_variables, restore_model, tables_of
from tfext.layers import all_or_nothing, feature_layers, fingerprints
from tfext.optimizers import parts_of, state_of

_KEPT = 2


class RunCheckpoints:
    """Saves a run in a folder that every worker reads.

    Each writes its shards of the tables. The chief then writes all else, and last the list of
    checkpoints, so that one counts only when it is whole. Variables go by their positions.

    Attributes:
        position: The whole epochs that are done, and the further steps.
        is_final: Whether the weights are the run's result, which no moving average replaces.
    """

    prefix = "ckpt"

    def __init__(self, path: str | os.PathLike[str], model: keras.Model, data: WorkerInput) -> None:
        self._model, self._strategy = model, model.distribute_strategy
        self._is_chief, self.is_final = is_chief(model), False
        # This also holds every worker back until the chief has finished any earlier checkpoint.
        self._checksum = int(sum_over_replicas(self._strategy, [data.checksum()])[0])
        self._features = keras.utils.unpack_x_y_sample_weight(data.dataset.element_spec)[0]
        self._folder = CheckpointFolder(path, keep=_KEPT)
        self._number = self._folder.last_number(self)
        self.position = 0, 0
        # Inside a strategy's scope, all workers have to create a variable together.
        self._saved_position = tf.Variable([0, 0, 0], dtype=tf.int64)

    def restore(self) -> tuple[int, int]:
        """Loads any newest checkpoint, and returns `position`. A refusal changes nothing."""
        if (saved := self._newest()) is None:
            return self.position
        model = self._model
        check_rows(model, saved)
        epoch, step, checksum = saved.value("position").tolist()
        variables = saved.pair(saved.keys("model"), model_variables(model))
        variables |= saved.pair(saved.keys("optimizer"), model.optimizer.variables)
        saved.check_shards(variables)
        with all_or_nothing(model):
            restore_model(model, saved, variables)
        self.position, self.is_final = (epoch, step), saved.notes.get("is_final", False)
        if checksum != self._checksum:
            warnings.warn(
                f"The input does not start as it did in the run that wrote {saved.path!r}, so this "
                "epoch may repeat some rows and miss others. To continue exactly, give shuffling a "
                "seed, and keep the files, the batch size and the number of workers.",
                stacklevel=3,
            )
        return self.position

    def _newest(self) -> SavedRun | None:
        """The newest checkpoint, which every worker must find alike."""
        saved = SavedRun.newest(self._folder)
        found = [number_of(saved.path) if saved else 0, self._number]
        replicas = self._strategy.num_replicas_in_sync
        if sum_over_replicas(self._strategy, found).tolist() != [n * replicas for n in found]:
            raise ValueError(
                f"This worker found {saved.path if saved else 'no checkpoint'} in "
                f"{self._folder.path!r}, and others did not find the same. Give a checkpoint_dir "
                "that all of them share."
            )
        return saved

    def save(self, epoch: int, step: int, is_final: bool = False) -> None:
        """Records that `epoch` whole epochs and `step` further steps are done."""
        self.position, self.is_final = (epoch, step), is_final
        self._number += 1
        if self._shards():
            self._write_shards(self._folder.path_of(self, self._number))
        if self._is_chief:
            self._folder.save(self, self._number)
            shard_files.remove_before(self._folder.path, number_of(self._folder.listed()[0]))

    def write(self, path: str) -> None:
        """Writes all that the workers have in common. The folder calls it, on the chief alone."""
        layers = feature_layers(self._model)
        whole = {key: each for key, each in self._variables().items() if not shard_of(each)}
        self._saved_position.assign([*self.position, self._checksum])
        checkpoint = tf.train.Checkpoint(
            **nested(whole),
            position=self._saved_position,
            meanings=[layer.saved_state.in_checkpoints for layer in layers],
            held=[layer.saved_state.held_objects() for layer in layers],
            notes=_Notes(self._notes()),
        )
        checkpoint.write(path)

    def _write_shards(self, path: str) -> None:
        tf.io.gfile.makedirs(self._folder.path)
        shard_files.write(path, self._shards())
        workers = count_replicas(self._strategy, True)  # Waits until all have written.
        is_unseen = self._is_chief and bool(shard_files.missing(path, workers))
        if count_replicas(self._strategy, is_unseen):
            raise ValueError(
                f"The chief does not find the parts of {path!r} that other workers wrote. Give a "
                "checkpoint_dir that all of them share."
            )

    def _shards(self) -> dict[str, tf.Variable]:
        """The variables of which each worker holds other rows, by key."""
        return {key: each for key, each in self._variables().items() if shard_of(each)}

    def _variables(self) -> dict[str, tf.Variable]:
        # Metrics are left out: reading them needs all workers, and the rest only one.
        groups = {
            "model": model_variables(self._model),
            "optimizer": self._model.optimizer.variables,
            "head": head_variables(self._model),
        }
        return {
            f"{name}/{position}": variable.value
            for name, group in groups.items()
            for position, variable in enumerate(group)
        }

    def _notes(self) -> dict[str, object]:
        model, shards = self._model, self._shards()
        keys = {id(variable): key for key, variable in self._variables().items()}
        averages = () if self.is_final else _moving_averages(model)
        notes: dict[str, object] = {
            "workers": model.distribute_strategy.num_replicas_in_sync if shards else 0,
            "shapes": {key: whole_shape(variable) for key, variable in shards.items()},
            "meanings": fingerprints(model),
            "forms": [layer.plan.inputs.get_state() for layer in feature_layers(model)],
            "classes": [list(each.head.classes_by_task.items()) for each in head_models(model)],
            "averages": {keys[id(each.value)]: keys[id(mean.value)] for each, mean in averages},
            "is_final": self.is_final,
        }
        if asks_for_shards(model):
            inputs = tf.nest.map_structure(
                lambda spec: keras.KerasTensor(spec.shape, spec.dtype.name), self._features
            )
            notes["inputs"] = keras.saving.serialize_keras_object(inputs)
            notes["tables"] = [
                {
                    "columns": [spec.name for spec in table.specs],
                    "keys": [keys[id(table.variable(suffix))] for suffix in table.suffixes],
                }
                for table in tables_of(model)
            ]
        return notes


class _Notes(tf.train.experimental.PythonState):
    """Takes JSON into a checkpoint."""

    def __init__(self, notes: Mapping[str, object]) -> None:
        self._text = json.dumps(notes)

    def serialize(self) -> str:
        return self._text

    def deserialize(self, string_value: str) -> None:
        """`SavedRun` reads them before anything is restored."""


def _moving_averages(model: keras.Model) -> Iterator[tuple[keras.Variable, keras.Variable]]:
    """Each weight that has one, with its moving average. Before the first step none has."""
    for part in parts_of(model.optimizer):
        if part.use_ema and part.iterations.numpy():
            for weight in model.trainable_weights:
                states = state_of(part, weight).values()
                yield from ((weight, s.variable) for s in states if s.initial_value is None)
