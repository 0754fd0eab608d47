"""Checkpoints in the Estimators' format: a tensor for each of their variables, by its name."""

import dataclasses
import functools
import itertools
import json
import os
import pathlib
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext._compat import eager_mode
from tfext._core import atomic_write, copy_file, exists, file_system, names_in, read_bytes, some
from tfext._training.checkpoints.folder import CheckpointFolder

# A tensor that only our checkpoints hold, with the fingerprints of the others' rows. No checkpoint
# without it is ever changed or deleted.
MARK = "_tfext"


class NamedTensor(NamedTuple):
    """A named tensor of a checkpoint, and where it lives in memory."""

    name: str
    variable: tf.Variable
    rows: range | None = None  # None for the whole variable.
    alias: str | None = None  # A pattern for the other names that Estimators gave it.
    column: FeatureColumn | None = None  # The column whose table it is.
    fingerprints: Mapping[str, str] = {}  # A fingerprint of each column that its rows stand for.
    optional: bool = False  # Whether an Estimator's checkpoint may lack it.
    settings: Mapping[str, str] = {}  # Arguments that must not change, each by its description.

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
        if any(name.startswith("saved_model.pb") for name in names_in(self.path)):
            self.path = os.path.join(self.path, "variables", "variables")
        else:
            self.path = CheckpointFolder(self.path).latest() or self.path
        if not exists(f"{self.path}.index"):
            raise ValueError(
                f"There is no checkpoint at {self.path!r}. Give a model_dir, an export, or a "
                "prefix such as 'model_dir/model.ckpt-100'."
            )
        self._copy = None
        if not file_system(self.path).is_known_to_tensorflow:
            self._copy = _local_copy(self.path, read_bytes(f"{self.path}.index"))
        try:
            self._reader = tf.train.load_checkpoint(self._copy.prefix if self._copy else self.path)
        except (tf.errors.OpError, RuntimeError, ValueError) as error:
            raise self._damaged(error) from None
        self.shapes: dict[str, list[int]] = self._reader.get_variable_to_shape_map()
        self.is_ours = self.shapes.pop(MARK, None) is not None

    def readable(self) -> str:
        """A prefix that TensorFlow's ops can open, for as long as this object lives."""
        return self._copy.whole if self._copy else self.path

    def read(self, name: str) -> np.ndarray:
        self.readable()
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
        with eager_mode():
            values = tf.raw_ops.RestoreV2(
                prefix=self.readable(),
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
        saved = json.loads(bytes(self.read(MARK))) if self.is_ours else {}
        for weight in weights:
            name = self._find(weight)
            then = saved.get(name, {})
            changed = [key for key, now in weight.fingerprints.items() if then.get(key, now) != now]
            faults += [
                f"{key} was {then[key]:.60} and is {now:.60}"
                for key, now in weight.settings.items()
                if then.get(key, now) != now
            ]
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


class _LocalCopy:
    """The files of a checkpoint in a store that TensorFlow cannot open. At first only its index."""

    def __init__(self, source: str, index: bytes) -> None:
        self._source, self._folder = source, tempfile.TemporaryDirectory()
        self.prefix = os.path.join(self._folder.name, os.path.basename(source))
        pathlib.Path(f"{self.prefix}.index").write_bytes(index)

    @functools.cached_property
    def whole(self) -> str:
        """The prefix, once the data is there too."""
        folder, start = os.path.split(f"{self._source}.data-")
        for name in names_in(folder):
            if name.startswith(start):
                copy_file(os.path.join(folder, name), os.path.join(self._folder.name, name))
        return self.prefix


# An index has the checksums of the data, so a copy that it finds is not stale.
_local_copy = functools.lru_cache(maxsize=2)(_LocalCopy)


def save_named(
    prefix: str | tf.Tensor, weights: Sequence[NamedTensor], extras: Mapping[str, object]
) -> tf.Operation:
    """Writes a checkpoint. Its index comes last, by a rename, so it is whole or absent."""
    notes = {weight.name: {**weight.fingerprints, **weight.settings} for weight in weights}
    mark = json.dumps({name: note for name, note in notes.items() if note})
    tensors = {weight.name: weight.read() for weight in weights} | dict(extras) | {MARK: mark}
    return tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=[tf.convert_to_tensor(value) for value in tensors.values()],
    )


@dataclasses.dataclass
class ByName:
    """The Estimators' format for a `CheckpointFolder`. `save` writes at a local prefix."""

    save: Callable[[str], object]
    prefix: str = "model.ckpt"

    def write(self, path: str) -> None:
        with atomic_write(path, last=".index") as draft:
            self.save(draft)
