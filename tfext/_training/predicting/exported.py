"""What an export holds for `predict`.

Beside its signatures, an export has a function `score_rows` that takes a batch as `read` gives it.
A file that servers pass over says how to read that batch: each field's type, default and words.
"""

import dataclasses
import gzip
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfext._core import Feature, Field, guard
from tfext._training.heads.base import TaskHead
from tfext._training.heads.task import Task

GRAPH_FILE = "saved_model.pb"
DESCRIPTION_FILE = "assets.extra/tfext_fields.json.gz"


@dataclasses.dataclass(frozen=True)
class ExportedFields:
    """What the function `score_rows` of an export takes and gives.

    Attributes:
        fields: What to read, by key.
        rows: The shape of one row of each field, with None for an open size.
        as_stored: The keys of the fields that no column reads, and that go in as they are stored.
        tasks: The heads of a ready model.
        activations: The `activation_of` each output, by its name in `predict`, in order.
        refusal: Why the export has no such function, if so.
    """

    fields: dict[str, Field]
    rows: dict[str, tuple[int | None, ...]]
    as_stored: list[str]
    tasks: Mapping[str | None, TaskHead]
    activations: dict[str, str | None] = dataclasses.field(default_factory=dict)
    refusal: str | None = None

    @property
    def specs(self) -> list[tf.TensorSpec | tf.SparseTensorSpec]:
        """The specs of the features. `score_rows` takes their components, in one list."""
        specs = []
        for key, field in self.fields.items():
            kind = tf.SparseTensorSpec if field.sparse else tf.TensorSpec
            specs.append(kind([None, *self.rows[key]], field.dtype))
        return specs

    def score(self, loaded: tf.Module, features: Mapping[str, Feature]) -> dict[str, tf.Tensor]:
        """Calls `score_rows` of the export that was `loaded`."""
        listed = [_in_shape(key, features[key], row) for key, row in self.rows.items()]
        outputs = loaded.score_rows(tf.nest.flatten(listed, expand_composites=True))
        return dict(zip(self.activations, outputs, strict=True))

    def write(self, folder: str) -> None:
        fields = [vars(field) for field in self.fields.values()]
        tasks = [[name, x.kind, x.logits_dimension, x.classes] for name, x in self.tasks.items()]
        text = json.dumps(vars(self) | {"fields": fields, "tasks": tasks}, default=_as_json)
        file = Path(folder, DESCRIPTION_FILE)
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(gzip.compress(text.encode(), compresslevel=1, mtime=0))

    @classmethod
    def read(cls, folder: str, name: str) -> Self:
        """Reads the file of the export in a local folder, which the user knows by `name`."""
        file = Path(folder, DESCRIPTION_FILE)
        if not file.exists():
            raise ValueError(
                f"The SavedModel {name!r} lacks {DESCRIPTION_FILE}, which tells its defaults and "
                "vocabularies, so its scores could differ from the model's.\nExport the model "
                "again with tfext.export_saved_model, of release 0.5 or later, or give its .keras "
                "file."
            )
        saved = json.loads(gzip.decompress(file.read_bytes()))
        if saved["refusal"]:
            raise ValueError(
                f"The model of {name!r} does not take features as tfext.data.read gives them, so "
                f"only its signatures can score. It said: {saved['refusal']}"
            )
        fields = {each["key"]: _field(each) for each in saved["fields"]}
        rows = {key: tuple(row) for key, row in saved["rows"].items()}
        tasks = {
            task: Task(kind, size, tuple(classes) if classes else None).head(task)
            for task, kind, size, classes in saved["tasks"]
        }
        return cls(fields, rows, saved.get("as_stored", []), tasks, saved["activations"])


def _as_json(value: tf.DType | np.generic | frozenset[int | str]) -> object:
    if isinstance(value, tf.DType):
        return value.name
    return value.item() if isinstance(value, np.generic) else sorted(value)


def _field(saved: dict[str, Any]) -> Field:
    return dataclasses.replace(
        Field(**saved),
        dtype=tf.as_dtype(saved["dtype"]),
        shape=None if saved["shape"] is None else tuple(saved["shape"]),
        listed=frozenset(saved["listed"]),
        weighs=frozenset(saved["weighs"]),
        words=tuple(saved["words"]),
    )


def _in_shape(key: str, feature: Feature, row: tuple[int | None, ...]) -> Feature:
    """A source may hold lists where the model had single values, and the other way round."""
    is_sparse = isinstance(feature, tf.SparseTensor)
    if feature.shape.rank > len(row) + 1:
        raise ValueError(
            f"{key!r} has steps of several values, and the export takes one. Give "
            "export_saved_model a batch with such steps as `like`."
        )
    if feature.shape.rank <= len(row):
        return tf.sparse.expand_dims(feature, -1) if is_sparse else feature[..., None]
    if row == (1,) and feature.shape[1] is None and not is_sparse:
        message = f"{key!r} has a row of several values, and the export takes one."
        single = guard(feature, tf.shape(feature)[1] > 1, lambda: [message])
        return tf.reshape(single, [-1, 1])
    return feature
