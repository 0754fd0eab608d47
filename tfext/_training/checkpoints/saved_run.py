"""A checkpoint by position as it lies in its folder, whichever number of workers wrote it."""

import collections
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfext._tables import Shard, rows_at_once, shard_of, whole_shape, write_rows
from tfext._training.checkpoints import shard_files
from tfext._training.checkpoints.folder import CheckpointFolder, number_of

_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
_NOTES = "notes/.ATTRIBUTES/py_state"


class SavedRun:
    """One checkpoint of a run. Its variables have keys such as "model/0"; `notes` say all else."""

    def __init__(self, path: str) -> None:
        self.path, self._reader = path, tf.train.load_checkpoint(path)
        found = self._reader.get_variable_to_shape_map()
        self.notes: dict[str, Any] = json.loads(self._read(_NOTES)) if _NOTES in found else {}
        self._workers: int = self.notes.get("workers", 0)
        self._sharded = self.notes.get("shapes", {})
        self.shapes = {key.removesuffix(_VALUE): each for key, each in found.items()}
        self.shapes |= self._sharded

    @classmethod
    def newest(cls, folder: CheckpointFolder) -> Self | None:
        """The newest listed checkpoint of which all workers' files are there."""
        lost: list[str] = []
        for saved in map(cls, reversed(folder.listed())):
            if not (missing := shard_files.missing(saved.path, saved._workers)):
                if lost:
                    message = f"{lost[0]!r} is missing, so {saved.path!r} is used."
                    warnings.warn(message, stacklevel=5)
                return saved
            lost += missing
        if lost:
            raise FileNotFoundError(
                f"No checkpoint in {folder.path!r} has all its parts: {lost[0]!r} is missing. Copy "
                "the whole folder, with the files of every worker."
            )
        return None

    def keys(self, group: str) -> list[str]:
        """The keys of the variables of a group such as "model" or "optimizer", in order."""
        return sorted(filter(re.compile(rf"{group}/\d+").fullmatch, self.shapes), key=number_of)

    def value(self, key: str) -> np.ndarray:
        """The value of a variable that is not sharded."""
        if key not in self.shapes:
            raise self.mismatch(f"It lacks {key!r}.")
        return self._read(key + _VALUE)

    def pair(
        self, keys: Sequence[str], variables: Sequence[keras.Variable]
    ) -> dict[str, tf.Variable]:
        """The variables by their keys, if they have the saved shapes."""
        if len(keys) != len(variables):
            raise self.mismatch(f"It has {len(keys)} variables where there are {len(variables)}.")
        for key, variable in zip(keys, variables, strict=True):
            if (shape := whole_shape(variable.value)) != self.shapes[key]:
                raise self.mismatch(f"{variable.path} is {shape}, and was {self.shapes[key]}.")
        return {key: variable.value for key, variable in zip(keys, variables, strict=True)}

    def check_shards(self, variables: Mapping[str, tf.Variable]) -> None:
        """Reads what `restore_shards` would, since damage shows only then."""
        for key, variable in variables.items():
            if self._by_rows(key, variable):
                collections.deque(self.rows(key, shard_of(variable)), maxlen=0)

    def restore_whole(self, variables: Mapping[str, tf.Variable], **objects: object) -> None:
        """Fills further objects of the checkpoint, and the variables that are whole in both."""
        whole = nested({k: each for k, each in variables.items() if not self._by_rows(k, each)})
        try:
            status = tf.train.Checkpoint(**objects, **whole).read(self.path)
            status.expect_partial().assert_existing_objects_matched()
        except (AssertionError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise self.mismatch(str(error)[:500]) from error
        except (tf.errors.DataLossError, tf.errors.OutOfRangeError) as error:
            raise self._damaged(error) from None

    def restore_shards(self, variables: Mapping[str, tf.Variable]) -> None:
        """Fills the variables that are sharded now or were when saved, a piece at a time."""
        for key, variable in variables.items():
            if self._by_rows(key, variable):
                for ids, rows in self.rows(key, shard_of(variable)):
                    write_rows(variable, ids, rows)

    def _by_rows(self, key: str, variable: tf.Variable) -> bool:
        return key in self._sharded or shard_of(variable) is not None

    def rows(self, key: str, wanted: Shard | None = None) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
        """A variable's ids and rows, a piece at a time: all, or at least those that are wanted."""
        height, *row_shape = shape = self.shapes[key]
        if key not in self._sharded:
            whole, step = self.value(key), rows_at_once(shape)
            for start in range(0, height, step):
                ids = tf.range(start, min(start + step, height), dtype=tf.int64)
                yield ids, tf.constant(whole[start : start + step])
            return
        shards = [Shard(rank, self._workers, height) for rank in range(self._workers)]
        for shard in [wanted] if wanted and wanted in shards else shards:
            yield from shard_files.read(self.path, shard, key, row_shape)

    def mismatch(self, detail: str) -> ValueError:
        """The error for a model that does not fit."""
        return ValueError(
            f"The checkpoint {self.path!r} is of another model or optimizer. Build them as in the "
            f"run that wrote it, or give a new checkpoint_dir. {detail}"
        )

    def _read(self, name: str) -> Any:
        try:
            return self._reader.get_tensor(name)
        except (tf.errors.OpError, IndexError, RuntimeError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path!r} is damaged. Copy it again, or delete its index, so that "
            f"the checkpoint before is used. {error}"
        )


def nested(variables: Mapping[str, tf.Variable]) -> dict[str, dict[str, tf.Variable]]:
    """Variables as `tf.train.Checkpoint` takes them, for it to give them these keys."""
    groups: dict[str, dict[str, tf.Variable]] = {}
    for key, variable in variables.items():
        group, position = key.split("/")
        groups.setdefault(group, {})[position] = variable
    return groups
