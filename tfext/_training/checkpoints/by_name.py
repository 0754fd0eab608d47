"""Checkpoints in the Estimators' format: a tensor for each of their variables, by its name."""

import dataclasses
import itertools
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext._core.spelling import some
from tfext._training.checkpoints.folder import CheckpointFolder

# A tensor that only our checkpoints hold, with the fingerprints of the others' rows. No checkpoint
# without it is ever changed or deleted.
_MARK = "_tfext"


class NamedTensor(NamedTuple):
    """A named tensor of a checkpoint, and where it lives in memory."""

    name: str
    variable: tf.Variable
    rows: range | None = None  # None for the whole variable.
    alias: str | None = None  # A pattern for the other names that Estimators gave it.
    column: FeatureColumn | None = None  # The column whose table it is.
    fingerprints: Mapping[str, str] = {}  # A fingerprint of each column that its rows stand for.
    optional: bool = False  # Whether an Estimator's checkpoint may lack it.

    @property
    def shape(self) -> list[int]:
        whole = self.variable.shape.as_list()
        return whole if self.rows is None else [len(self.rows), *whole[1:]]

    @property
    def pattern(self) -> str:
        return f"(?:{'|'.join(filter(None, [re.escape(self.name), self.alias]))})"

    def read(self) -> tf.Tensor:
        if self.rows is None:
            return tf.convert_to_tensor(self.variable)
        return tf.gather(self.variable, self.ids())

    def write(self, values: np.ndarray) -> None:
        values = tf.cast(values, self.variable.dtype)
        if self.rows is None:
            self.variable.assign(values)
        else:
            self.variable.scatter_update(tf.IndexedSlices(values, self.ids()))

    def ids(self) -> tf.Tensor:
        rows = self.rows or range(self.shape[0])
        return tf.range(rows.start, rows.stop, dtype=tf.int64)


class NamedCheckpoint:
    """An open checkpoint, by its prefix, its model_dir, or the folder of a SavedModel."""

    def __init__(self, path: str | bytes | os.PathLike[str]) -> None:
        self.path = os.fsdecode(path)
        if tf.saved_model.contains_saved_model(self.path):
            self.path = os.path.join(self.path, "variables", "variables")
        elif tf.io.gfile.isdir(self.path):
            self.path = CheckpointFolder(self.path).latest() or self.path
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
        self.is_ours = self.shapes.pop(_MARK, None) is not None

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

    def restore(self, weights: Iterable[NamedTensor], advice: str) -> None:
        """Fills all of `weights`, or changes none and raises an error that ends with `advice`."""
        for weight, values in self.match(weights, advice):
            weight.write(values)

    def match(
        self, weights: Iterable[NamedTensor], advice: str
    ) -> list[tuple[NamedTensor, np.ndarray]]:
        """Each of `weights` with its saved values, so that damage shows before any write."""
        pairs, faults = [], []
        saved = json.loads(bytes(self.read(_MARK))) if self.is_ours else {}
        for weight in weights:
            name = self._find(weight)
            then = saved.get(name, {})
            changed = [key for key, now in weight.fingerprints.items() if then.get(key, now) != now]
            if name is None and not weight.optional:
                faults.append(f"it lacks {weight.name}")
            elif name and self.shapes[name] != weight.shape:
                faults.append(f"{name} has shape {self.shapes[name]}, not {weight.shape}")
            elif changed:
                faults.append(f"in {name}, the ids of {changed[0]!r} had another meaning or order")
            elif name:
                pairs.append((weight, name))
        if faults:
            raise ValueError(
                f"The checkpoint {self.path!r} does not fit this Estimator: {some(faults, 4)}. "
                + advice
            )
        return [(weight, self._joined(name)) for weight, name in pairs]

    def _find(self, weight: NamedTensor) -> str | None:
        if weight.name in self.shapes or not weight.alias:
            return weight.name if weight.name in self.shapes else None
        return next(filter(re.compile(weight.alias).fullmatch, sorted(self.shapes)), None)


def save_named(
    prefix: str | tf.Tensor, weights: Sequence[NamedTensor], extras: Mapping[str, Any]
) -> tf.Operation:
    """Writes a checkpoint. Its index comes last, by a rename, so it is whole or absent."""
    fingerprints = json.dumps(
        {weight.name: weight.fingerprints for weight in weights if weight.fingerprints}
    )
    tensors = (
        {weight.name: weight.read() for weight in weights} | dict(extras) | {_MARK: fingerprints}
    )
    return tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=[tf.convert_to_tensor(value) for value in tensors.values()],
    )


@dataclasses.dataclass
class ByName:
    """Named weights, as a `CheckpointFolder` saves and restores them.

    Args:
        weights: What is saved and restored.
        extras: Further values by name, which are only saved.
        advice: Ends the error for a checkpoint that does not fit.
    """

    weights: Sequence[NamedTensor]
    extras: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    advice: str = ""
    prefix: str = "model.ckpt"

    def write(self, path: str) -> None:
        save_named(path, self.weights, self.extras)

    def restore(self, path: str) -> None:
        NamedCheckpoint(path).restore(self.weights, self.advice)
