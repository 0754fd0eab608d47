"""An Estimator's folder: where its checkpoints are, and where new ones go."""

import os
from collections.abc import Callable

from tfext._core import names_in
from tfext._training import ByName, CheckpointFolder, NamedCheckpoint

# Holds tfext's checkpoints if the model_dir has TensorFlow's own, which never change.
_APART = "tfext"


class ModelDir:
    """Adds checkpoints to a `model_dir`, and deletes the old ones that tfext wrote."""

    def __init__(
        self, model_dir: str, keep_max: int | None, keep_every_hours: float | None
    ) -> None:
        names = [name for name in names_in(model_dir) if name.endswith(".index")]
        held = [os.path.join(model_dir, name.removesuffix(".index")) for name in names]
        listed = CheckpointFolder(model_dir).latest()
        is_foreign = not all(map(is_ours, filter(None, {*held, listed})))
        apart = os.path.join(model_dir, _APART)
        self.folder = apart if is_foreign or CheckpointFolder(apart).latest() else model_dir
        self._checkpoints = CheckpointFolder(
            self.folder, keep=keep_max, keep_every_hours=keep_every_hours
        )

    def save(self, step: int, write: Callable[[str], object]) -> str:
        """Returns the prefix of a new checkpoint, which `write` has written at a local prefix."""
        return self._checkpoints.save(ByName(write), step)


def latest_in(model_dir: str) -> str | None:
    """The prefix of the checkpoint to go on from, whoever wrote it."""
    folders = os.path.join(model_dir, _APART), model_dir
    found = [path for folder in folders if (path := CheckpointFolder(folder).latest())]
    if len(found) > 1:
        return max(found, key=lambda path: NamedCheckpoint(path).read("global_step"))
    return found[0] if found else None


def open_checkpoint(path: str | bytes | os.PathLike[str]) -> NamedCheckpoint:
    """The checkpoint with this prefix, that of an export, or the latest of a `model_dir`."""
    path = os.fsdecode(path)
    return NamedCheckpoint(latest_in(path) or path)


def is_ours(path: str) -> bool:
    """Whether tfext wrote this checkpoint or export. Nothing else is ever deleted."""
    try:
        return NamedCheckpoint(path).is_ours
    except ValueError:
        return False
