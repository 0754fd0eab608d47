"""Checkpoints in the Estimators' format, and the folder that holds them."""

import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._core.spelling import some
from tfext.estimator._parts import Part

# A tensor that only our checkpoints hold. No other checkpoint is ever changed or deleted.
MARK = "_tfext"
_OWN_FOLDER = "tfext"


class Checkpoint:
    """An open checkpoint, by its prefix, its model_dir, or the folder of a SavedModel."""

    def __init__(self, path: str | bytes | os.PathLike[str]) -> None:
        self.path = os.fsdecode(path)
        if tf.saved_model.contains_saved_model(self.path):
            self.path = os.path.join(self.path, "variables", "variables")
        elif tf.io.gfile.isdir(self.path):
            self.path = latest(self.path) or self.path
        if not tf.io.gfile.exists(f"{self.path}.index"):
            raise ValueError(
                f"There is no checkpoint at {self.path!r}. Give a model_dir, an export, or a "
                "prefix such as 'model_dir/model.ckpt-100'."
            )
        try:
            self._reader = tf.train.load_checkpoint(self.path)
        except (tf.errors.OpError, RuntimeError, ValueError) as error:
            raise self._damaged(error) from None
        self.shapes: dict[str, list[int]] = self._reader.get_variable_to_shape_map()
        self.is_ours = self.shapes.pop(MARK, None) is not None

    def read(self, name: str) -> np.ndarray:
        try:
            return self._reader.get_tensor(name)
        except (tf.errors.OpError, RuntimeError, IndexError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path!r} is damaged or incomplete: {error}. Copy it again, or "
            "name an earlier one in the first line of the file 'checkpoint' beside it."
        )

    def restore(self, parts: Iterable[Part], advice: str) -> None:
        """Fills all of `parts`, or raises an error that ends with `advice`."""
        pairs, faults = [], []
        for part in parts:
            name = self._find(part)
            if name is None and not part.optional:
                faults.append(f"it lacks {part.name}")
            elif name and self.shapes[name] != part.shape:
                faults.append(f"{name} has shape {self.shapes[name]}, not {part.shape}")
            elif name:
                pairs.append((part, name))
        if faults:
            raise ValueError(
                f"The checkpoint {self.path!r} does not fit this Estimator: {some(faults, 4)}. "
                + advice
            )
        for part, name in pairs:
            part.write(self.read(name))

    def _find(self, part: Part) -> str | None:
        if part.name in self.shapes or not part.alias:
            return part.name if part.name in self.shapes else None
        return next(filter(re.compile(part.alias).fullmatch, sorted(self.shapes)), None)


def save_op(prefix: Any, parts: Sequence[Part], extras: Mapping[str, Any]) -> tf.Operation:
    """Writes a checkpoint. Its index comes last, by a rename, so it is whole or absent."""
    tensors = {part.name: part.read() for part in parts} | dict(extras) | {MARK: ""}
    return tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=[tf.convert_to_tensor(value) for value in tensors.values()],
    )


def latest(model_dir: str) -> str | None:
    """The prefix of the checkpoint to go on from, whoever wrote it."""
    found = [_named_in(folder) for folder in (os.path.join(model_dir, _OWN_FOLDER), model_dir)]
    if all(found):
        return max(found, key=lambda path: Checkpoint(path or "").read("global_step"))
    return found[0] or found[1]


def _named_in(folder: str) -> str | None:
    if not (state := tf.train.get_checkpoint_state(folder)):
        return None
    # The recorded path may be that of the folder before it was copied.
    named = state.model_checkpoint_path
    for path in (os.path.join(folder, os.path.basename(named)), named):
        if tf.io.gfile.exists(f"{path}.index"):
            return path
    raise ValueError(
        f"The file 'checkpoint' in {folder!r} names {os.path.basename(named)!r}, which is not "
        "there. Copy it back or name another in the file's first line. To start afresh, delete "
        "the file."
    )


class Shelf:
    """Where new checkpoints go: model_dir or, if it holds an Estimator's own, a folder in it."""

    def __init__(
        self, model_dir: str, keep_max: int | None, keep_every_hours: float | None
    ) -> None:
        tf.io.gfile.makedirs(model_dir)
        entries = tf.io.gfile.listdir(model_dir)
        held = [os.path.join(model_dir, e[:-6]) for e in entries if e.endswith(".index")]
        is_foreign = any(not is_ours(path) for path in filter(None, [*held, _named_in(model_dir)]))
        apart = os.path.join(model_dir, _OWN_FOLDER)
        self._folder = apart if is_foreign or _named_in(apart) else model_dir
        self._keep_max, self._keep_every = keep_max, 3600 * (keep_every_hours or np.inf)
        state = tf.train.get_checkpoint_state(self._folder)
        names = map(os.path.basename, state.all_model_checkpoint_paths if state else [])
        self._recent = {name: self._written(name) for name in names if self._files(name)}
        self._last_spared = (state and state.last_preserved_timestamp) or time.time()

    def save(self, step: int, parts: Sequence[Part], extras: Mapping[str, Any]) -> str:
        """Old checkpoints go only once the file "checkpoint" names the new one."""
        name = f"model.ckpt-{step}"
        tf.io.gfile.makedirs(self._folder)
        self._recent.pop(name, None)
        self._delete(name)  # What a run that was killed or rolled back has left.
        save_op(os.path.join(self._folder, name), parts, extras)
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
        return os.path.join(self._folder, name)

    def _write_state(self, lines: list[str]) -> None:
        path = os.path.join(self._folder, "checkpoint")
        with tf.io.gfile.GFile(f"{path}.tfext-draft", "w") as file:
            file.write("\n".join(lines) + "\n")
        tf.io.gfile.rename(f"{path}.tfext-draft", path, overwrite=True)

    def _files(self, name: str) -> list[str]:
        own = re.compile(rf"{re.escape(name)}\.(index|data-\d+-of-\d+)(\.tempstate\d+)?")
        entries = sorted(filter(own.fullmatch, tf.io.gfile.listdir(self._folder)), reverse=True)
        return [os.path.join(self._folder, entry) for entry in entries]

    def _written(self, name: str) -> float:
        return tf.io.gfile.stat(self._files(name)[0]).mtime_nsec / 1e9

    def _delete(self, name: str) -> None:
        for path in self._files(name):  # The index first, so that no half remains that looks whole.
            tf.io.gfile.remove(path)


def is_ours(path: str) -> bool:
    try:
        return Checkpoint(path).is_ours
    except ValueError:
        return False
