"""What an export holds for `predict`, and the `Scorer` that is made from that.

Beside its signatures, an export has a function that takes a batch as `read` gives it. A file that
servers pass over says how to read that batch: each field's type, default and vocabulary.
"""

import dataclasses
import gzip
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfext._core import Feature, Field, guard
from tfext._training.heads.base import TaskHead
from tfext._training.heads.classes import BinaryHead, CategoricalHead
from tfext._training.heads.regression import NumericHead
from tfext._training.heads.retrieval import RetrievalHead
from tfext._training.predicting.scorer import Scorer

DESCRIPTION_FILE = "assets.extra/tfext_fields.json.gz"
_HEADS: dict[str, Callable[[int, str | None], TaskHead]] = {
    "binary": lambda size, name: BinaryHead(name=name),
    "multiclass": lambda size, name: CategoricalHead(size, name=name),
    "regression": lambda size, name: NumericHead(size, name=name),
    "retrieval": lambda size, name: RetrievalHead(),
}


@dataclasses.dataclass(frozen=True)
class ExportedFields:
    """What the function `score_rows` of an export takes and gives.

    Attributes:
        fields: What to read, by key.
        rows: The shape of one row of each, with None for an open size.
        tasks: The heads of a ready model.
        activations: The `activation_of` each output, by its name in `predict`, in order.
        refusal: Why the export has no such function, if so.
    """

    fields: dict[str, Field]
    rows: dict[str, tuple[int | None, ...]]
    tasks: Mapping[str | None, TaskHead]
    activations: dict[str, str | None] = dataclasses.field(default_factory=dict)
    refusal: str | None = None

    @property
    def specs(self) -> list[tf.TensorSpec | tf.SparseTensorSpec]:
        """Those of the features. The function takes their components, in one list."""
        kinds = {False: tf.TensorSpec, True: tf.SparseTensorSpec}
        return [kinds[f.sparse]([None, *self.rows[k]], f.dtype) for k, f in self.fields.items()]

    def write(self, folder: str) -> None:
        heads = [[t, h.kind, h.logits_dimension, h.classes] for t, h in self.tasks.items()]
        fields = [vars(field) for field in self.fields.values()]
        text = json.dumps(vars(self) | {"fields": fields, "tasks": heads}, default=_plain)
        (file := Path(folder, DESCRIPTION_FILE)).parent.mkdir(exist_ok=True)
        file.write_bytes(gzip.compress(text.encode(), compresslevel=1, mtime=0))

    @classmethod
    def read(cls, folder: str) -> Self:
        saved = json.loads(gzip.decompress(Path(folder, DESCRIPTION_FILE).read_bytes()))
        fields = {each["key"]: _field(each) for each in saved["fields"]}
        tasks = {
            task: _HEADS[kind](size, task).with_classes({None: classes} if classes else {})
            for task, kind, size, classes in saved["tasks"]
        }
        rows = {key: tuple(row) for key, row in saved["rows"].items()}
        return cls(fields, rows, tasks, saved["activations"], saved["refusal"])


def _plain(value: Any) -> object:
    if isinstance(value, tf.DType):
        return value.name
    return value.item() if isinstance(value, np.generic) else sorted(value)


def _field(saved: dict[str, Any]) -> Field:
    shape = None if saved["shape"] is None else tuple(saved["shape"])
    typed = {"dtype": tf.as_dtype(saved["dtype"]), "shape": shape, "words": tuple(saved["words"])}
    saved = saved | typed
    saved |= {key: frozenset(saved[key]) for key in ("listed", "weighs")}
    return Field(**saved)


def export_scorer(folder: str, name: str) -> Scorer:
    """Loads the export in a local folder, which the user knows by `name`."""
    if not Path(folder, DESCRIPTION_FILE).exists():
        raise ValueError(
            f"The SavedModel {name!r} lacks {DESCRIPTION_FILE}, which tells its defaults and "
            "vocabularies, so its scores could differ from the model's.\nExport the model again "
            "with tfext.export_saved_model, of release 0.5 or later, or give its .keras file."
        )
    described = ExportedFields.read(folder)
    if described.refusal:
        raise ValueError(
            f"The model of {name!r} does not take features as tfext.data.read gives them, so only "
            f"its signatures can score. It said: {described.refusal}"
        )
    loaded = tf.saved_model.load(folder)

    def score(features: dict[str, Feature]) -> dict[str, tf.Tensor]:
        listed = [_fitted(key, features[key], row) for key, row in described.rows.items()]
        outputs = loaded.score_rows(tf.nest.flatten(listed, expand_composites=True))
        return dict(zip(described.activations, outputs, strict=True))

    return Scorer(described.fields, {}, score, described.tasks, activations=described.activations)


def _fitted(key: str, feature: Feature, row: tuple[int | None, ...]) -> Feature:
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
