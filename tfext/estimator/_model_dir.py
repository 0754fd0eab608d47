"""Adds checkpoints to a folder, and deletes the old ones that are ours."""

import os
import re
import time
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfext.estimator._checkpoints import OWN_FOLDER, is_ours, named_in


class ModelDir:
    """Where new checkpoints go: model_dir or, if it holds an Estimator's own, a folder in it."""

    def __init__(
        self, model_dir: str, keep_max: int | None, keep_every_hours: float | None
    ) -> None:
        tf.io.gfile.makedirs(model_dir)
        entries = tf.io.gfile.listdir(model_dir)
        held = [os.path.join(model_dir, e[:-6]) for e in entries if e.endswith(".index")]
        is_foreign = any(not is_ours(path) for path in filter(None, [*held, named_in(model_dir)]))
        apart = os.path.join(model_dir, OWN_FOLDER)
        self.folder = apart if is_foreign or named_in(apart) else model_dir
        self._keep_max, self._keep_every = keep_max, 3600 * (keep_every_hours or np.inf)
        state = tf.train.get_checkpoint_state(self.folder)
        names = map(os.path.basename, state.all_model_checkpoint_paths if state else [])
        self._recent = {name: self._written(name) for name in names if self._files(name)}
        self._last_spared = (state and state.last_preserved_timestamp) or time.time()

    def save(self, step: int, write: Callable[[str], object]) -> str:
        """Old checkpoints go only once the file "checkpoint" names the new one."""
        name = f"model.ckpt-{step}"
        tf.io.gfile.makedirs(self.folder)
        self._recent.pop(name, None)
        self._delete(name)  # What a run that was killed or rolled back has left.
        write(os.path.join(self.folder, name))
        self._recent[name] = time.time()
        doomed = []
        for old in list(self._recent)[: -self._keep_max] if self._keep_max else []:
            if (written := self._recent.pop(old)) > self._last_spared + self._keep_every:
                self._last_spared = written
            else:
                doomed.append(old)
        lines = [f'all_model_checkpoint_paths: "{each}"' for each in self._recent]
        lines = [f'model_checkpoint_path: "{name}"', *lines]
        self._write_state([*lines, f"last_preserved_timestamp: {self._last_spared}"])
        for old in doomed:
            self._delete(old)
        return os.path.join(self.folder, name)

    def _write_state(self, lines: list[str]) -> None:
        path = os.path.join(self.folder, "checkpoint")
        with tf.io.gfile.GFile(f"{path}.tfext-draft", "w") as file:
            file.write("\n".join(lines) + "\n")
        tf.io.gfile.rename(f"{path}.tfext-draft", path, overwrite=True)

    def _files(self, name: str) -> list[str]:
        own = re.compile(rf"{re.escape(name)}\.(index|meta|data-\d+-of-\d+)(\.tempstate\d+)?")
        entries = sorted(filter(own.fullmatch, tf.io.gfile.listdir(self.folder)), reverse=True)
        return [os.path.join(self.folder, entry) for entry in entries]

    def _written(self, name: str) -> float:
        return tf.io.gfile.stat(self._files(name)[0]).mtime_nsec / 1e9

    def _delete(self, name: str) -> None:
        for path in self._files(name):  # The index first, so that no half remains that looks whole.
            tf.io.gfile.remove(path)
