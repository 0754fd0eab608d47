"""Checkpoints in the Estimators' format: tensors by name, and a file that names the latest."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._core.spelling import some
from tfext.estimator._parts import Part

# A tensor that only our checkpoints hold, with what the rows of the others mean. No checkpoint
# without it is ever changed or deleted.
MARK = "_tfext"
OWN_FOLDER = "tfext"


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
        except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
            raise self._damaged(error) from None

    def _joined(self, name: str) -> np.ndarray:
        """TensorFlow 1 gave each partition of an optimizer's slot a name, and the whole's shape."""
        names = (re.sub(r"(?<=_)0(?=/[^/]+$)", str(number), name) for number in itertools.count())
        is_slot = re.search(r"/(part|t)_0/[^/]+$", name) and not self.is_ours
        pieces = list(itertools.takewhile(self.shapes.__contains__, names)) if is_slot else []
        if len(pieces) < 2:
            return self.read(name)
        height, *rest = shape = self.shapes[name]
        whole, others = " ".join(map(str, shape)), "".join(f":0,{size}" for size in rest)
        shares = np.array_split(np.arange(height), len(pieces))
        values = tf.raw_ops.RestoreV2(
            prefix=self.path,
            tensor_names=pieces,
            shape_and_slices=[f"{whole} {rows[0]},{len(rows)}{others}" for rows in shares],
            dtypes=[tf.float32] * len(pieces),
        )
        return np.concatenate(values)

    def _damaged(self, error: Exception) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path!r} is damaged or incomplete: {error}. Copy it again, or "
            "name an earlier one in the first line of the file 'checkpoint' beside it."
        )

    def restore(self, parts: Iterable[Part], advice: str) -> None:
        """Fills all of `parts`, or raises an error that ends with `advice`."""
        pairs, faults = [], []
        saved = json.loads(bytes(self.read(MARK))) if self.is_ours else {}
        for part in parts:
            name = self._find(part)
            then = saved.get(name, {})
            changed = [key for key, now in part.meanings.items() if then.get(key, now) != now]
            if name is None and not part.optional:
                faults.append(f"it lacks {part.name}")
            elif name and self.shapes[name] != part.shape:
                faults.append(f"{name} has shape {self.shapes[name]}, not {part.shape}")
            elif changed:
                faults.append(f"in {name}, the ids of {changed[0]!r} had another meaning or order")
            elif name:
                pairs.append((part, name))
        if faults:
            raise ValueError(
                f"The checkpoint {self.path!r} does not fit this Estimator: {some(faults, 4)}. "
                + advice
            )
        for part, name in pairs:
            part.write(self._joined(name))

    def _find(self, part: Part) -> str | None:
        if part.name in self.shapes or not part.alias:
            return part.name if part.name in self.shapes else None
        return next(filter(re.compile(part.alias).fullmatch, sorted(self.shapes)), None)


def save_op(prefix: Any, parts: Sequence[Part], extras: Mapping[str, Any]) -> tf.Operation:
    """Writes a checkpoint. Its index comes last, by a rename, so it is whole or absent."""
    meanings = json.dumps({part.name: part.meanings for part in parts if part.meanings})
    tensors = {part.name: part.read() for part in parts} | dict(extras) | {MARK: meanings}
    return tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=[tf.convert_to_tensor(value) for value in tensors.values()],
    )


def latest(model_dir: str) -> str | None:
    """The prefix of the checkpoint to go on from, whoever wrote it."""
    found = [named_in(folder) for folder in (os.path.join(model_dir, OWN_FOLDER), model_dir)]
    if all(found):
        return max(found, key=lambda path: Checkpoint(path or "").read("global_step"))
    return found[0] or found[1]


def named_in(folder: str) -> str | None:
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


def is_ours(path: str) -> bool:
    try:
        return Checkpoint(path).is_ours
    except ValueError:
        return False
