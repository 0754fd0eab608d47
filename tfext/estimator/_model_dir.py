"""An Estimator's checkpoints: where they are, where new ones go, and which give first weights."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfext._core import names_in
from tfext._training import ByName, CheckpointFolder, NamedCheckpoint
from tfext.estimator._tuples import LikeNamedTuple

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


@dataclasses.dataclass(frozen=True)
class WarmStartSettings(LikeNamedTuple):
    """Which weights a new Estimator takes from an old one. Steps and optimizers start afresh.

    Args:
        ckpt_to_initialize_from: A `model_dir`, a checkpoint's prefix or an export.
        vars_to_warm_start: A regular expression for how the names of trainable variables start,
            or a list of them, which also reaches batch normalization's statistics.
        var_name_to_vocab_info: A `VocabInfo` by a table's name, to move its rows to a new
            vocabulary.
        var_name_to_prev_var_name: A variable's name in the checkpoint, by its name here.

    >>> settings = tfext.estimator.WarmStartSettings("old", vars_to_warm_start=".*embedding.*")
    >>> model = tfext.estimator.LinearRegressor([fc.numeric_column("x")], warm_start_from=settings)
    """

    ckpt_to_initialize_from: str | bytes | os.PathLike[str]
    vars_to_warm_start: str | Sequence[str] | None = ".*"
    var_name_to_vocab_info: Mapping[str, Any] | None = None
    var_name_to_prev_var_name: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(source := self.ckpt_to_initialize_from, str | bytes | os.PathLike):
            raise TypeError(f"A warm start needs the path of a checkpoint, not {source!r}.")
