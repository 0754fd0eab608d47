"""A folder of numbered checkpoints, and the file that lists them."""

import math
import os
import pathlib
import re
import time
from typing import Any, Protocol

import tensorflow as tf

from tfext._core import atomic_write, exists, file_system, local_copy, names_in

_LIST = "checkpoint"  # TensorFlow's name and format, so that its tools find the latest.


class CheckpointFormat(Protocol):
    """What is to be saved, and how it lies in a checkpoint's files."""

    prefix: str  # Checkpoint 7 is named "<prefix>-7".

    def write(self, path: str) -> None:
        """Writes a checkpoint, which is whole once its index is there."""


class CheckpointFolder:
    """Adds checkpoints to a folder, and deletes old ones. Only those that are listed count.

    Args:
        path: The folder, which need not exist.
        keep: How many of the newest stay. None or 0 keeps all.
        keep_every_hours: One more is spared, though no longer listed, in each such period.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        keep: int | None = None,
        keep_every_hours: float | None = None,
    ) -> None:
        self.path, self._keep = os.fspath(path), keep
        self._keep_every = 3600 * (keep_every_hours or math.inf)
        self._opened = time.time()

    def listed(self) -> list[str]:
        """The listed checkpoints that are there, the oldest first."""
        state = self._read_list()
        found = map(self._find, state.all_model_checkpoint_paths if state else [])
        return [path for path in found if path]

    def latest(self) -> str | None:
        """The checkpoint that the list names as the latest, if there is a list."""
        if not (state := self._read_list()):
            return None
        if path := self._find(state.model_checkpoint_path):
            return path
        raise ValueError(
            f"The file 'checkpoint' in {self.path!r} names "
            f"{os.path.basename(state.model_checkpoint_path)!r}, which is not there. Copy it back "
            "or name another in the file's first line. To start afresh, delete the file."
        )

    def path_of(self, state: CheckpointFormat, number: int) -> str:
        """The prefix of the files of that checkpoint."""
        return os.path.join(self.path, f"{state.prefix}-{number}")

    def last_number(self, state: CheckpointFormat) -> int:
        """The highest number in use, also by files that are not listed: they may be the user's."""
        self._check_list()
        taken = re.compile(rf"{re.escape(state.prefix)}-(\d+)\.(index|data)")
        numbers = [int(match[1]) for name in names_in(self.path) if (match := taken.match(name))]
        return max([*numbers, *map(number_of, self.listed())], default=0)

    def save(self, state: CheckpointFormat, number: int) -> str:
        """Writes a checkpoint and returns its prefix. Old ones go only once the list names it."""
        self._check_list()
        path = self.path_of(state, number)
        new, earlier = os.path.basename(path), self._read_list()
        names = [os.path.basename(each) for each in self.listed()]
        names = [name for name in names if name != new and self._files(name)] + [new]
        self._delete(new)  # What a run that was killed or rolled back has left.
        state.write(path)

        old = names[: -self._keep] if self._keep else []
        last_spared, doomed = (earlier and earlier.last_preserved_timestamp) or self._opened, []
        for name in old:
            index = file_system(self.path).entry(self._files(name)[0])
            written = (index.changed or 0) / 1e9 if index else 0
            if written > last_spared + self._keep_every:
                last_spared = written
            else:
                doomed.append(name)
        self._write_list(names[len(old) :], last_spared)
        for name in doomed:
            self._delete(name)
        return path

    def _find(self, recorded: str) -> str | None:
        """The recorded path may be that of the folder before it was copied."""
        for path in os.path.join(self.path, os.path.basename(recorded)), recorded:
            if exists(f"{path}.index"):
                return path
        return None

    def _check_list(self) -> None:
        if _LIST in names_in(self.path) and self._read_list() is None:
            raise ValueError(
                f"{self.path!r} has a file named 'checkpoint' that is no list of checkpoints, and "
                "would be overwritten. Move it, or give another folder."
            )

    def _read_list(self) -> Any:
        """TensorFlow's `CheckpointState`, or None."""
        if file_system(self.path).is_known_to_tensorflow:
            return tf.train.get_checkpoint_state(self.path)
        if not exists(path := os.path.join(self.path, _LIST)):
            return None
        with local_copy(path, _LIST) as copy:
            return tf.train.get_checkpoint_state(os.path.dirname(copy))

    def _write_list(self, names: list[str], last_spared: float) -> None:
        lines = [
            f'model_checkpoint_path: "{names[-1]}"',
            *(f'all_model_checkpoint_paths: "{name}"' for name in names),
            f"last_preserved_timestamp: {last_spared}",
        ]
        with atomic_write(os.path.join(self.path, _LIST)) as draft:
            pathlib.Path(draft).write_text("\n".join(lines) + "\n", "utf-8")

    def _files(self, name: str) -> list[str]:
        """The files of a checkpoint, its index first."""
        own = re.compile(rf"{re.escape(name)}\.(index|meta|data-\d+-of-\d+)(\.tempstate\d+)?")
        found = sorted(
            filter(own.fullmatch, names_in(self.path)), key=lambda each: ".index" not in each
        )
        return [os.path.join(self.path, each) for each in found]

    def _delete(self, name: str) -> None:
        for path in self._files(name):  # The index first, so that no half remains that looks whole.
            file_system(path).remove(path)


def number_of(path: str) -> int:
    """The number that a checkpoint's prefix or a key ends in, or 0."""
    return int(match[0]) if (match := re.search(r"\d+$", path)) else 0
