"""`BatchSpec`, which says what a batch holds, and `Reader`, which finishes the rows of a scan.

A finished row has its fields' types and defaults, and its targets: the labels and the weight.
"""

import contextlib
import dataclasses
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import FeatureColumn, as_list, fields
from tfext._core import Feature, Field, suggest
from tfext._reading.formats import Chunk, Problems
from tfext._reading.formats.arrays import element_type, is_list, is_text, lists_like
from tfext._reading.pipeline.convert import ConvertStage, check_weights, convert_cells, fill
from tfext._reading.pipeline.packing import Packer
from tfext._reading.pipeline.scan import Scan
from tfext._reading.pipeline.targets import WEIGHT, Labels, Target, TargetSource, make_target
from tfext._reading.pipeline.values import KeptField, numpy_type

Keep = Iterable[str] | Mapping[str, tf.DType | None]
CARRIED = "\0carried\0"  # Starts the name of a column that passes by unconverted.
_MAX_CLASSES = 30


@dataclasses.dataclass(frozen=True)
class BatchSpec:
    """The features, labels and weight of a batch.

    Attributes:
        features: The raw fields that the columns read, by key.
        kept: More keys to pass through, each with its dtype, or None for the stored one.
        labels: By their names in a dict of labels. A lone one has the name None.
    """

    features: Mapping[str, Field]
    kept: Mapping[str, tf.DType | None]
    labels: Mapping[str | None, Target]
    weight: Target | None

    @classmethod
    def of(
        cls,
        columns: Iterable[FeatureColumn],
        label: Labels = None,
        weight: TargetSource | None = None,
        keep: Keep = (),
        optional_labels: Iterable[str] = (),
    ) -> Self:
        """The spec for the arguments of `read` that have these names."""
        if weight is not None and label is None:
            raise ValueError("`weight` needs a `label`, since it weighs each row's loss.")
        spec = cls(
            features=fields(as_list(columns)),
            kept=keep if isinstance(keep, Mapping) else dict.fromkeys(as_names(keep)),
            labels=_labels(label, as_names(optional_labels)),
            weight=None if weight is None else make_target("weight", weight),
        )
        if not spec.keys:
            raise ValueError("There is nothing to read: `columns` is empty.")
        return spec

    @property
    def targets(self) -> list[Target]:
        """The labels, and then the weight."""
        labels = list(self.labels.values())
        return [*labels, self.weight] if self.weight else labels

    @property
    def keys(self) -> list[str]:
        """The fields of the source that a batch is made from."""
        inputs = [field.key for target in self.targets for field in target.inputs.values()]
        return [*self.features, *self.kept, *inputs]

    @property
    def takes_empty_rows(self) -> bool:
        """Whether a row with nothing in it is a valid one."""
        return not self.labels and all(
            field.shape is None or field.default_value is not None
            for field in self.features.values()
        )

    def features_from(self, stored: pa.Schema) -> dict[str, Field]:
        """The fields of a batch's `features`, given the types that the source stores."""
        kept = {
            key: _kept_field(key, dtype, stored.field(key).type)
            for key, dtype in self.kept.items()
            if key not in self.features
        }
        return {**self.features, **kept}

    def arrange(self, tensors: Mapping[str, Feature]) -> Any:
        """Returns `features`, `(features, label)` or `(features, label, weight)`."""
        features = {key: tensors[key] for key in [*self.features, *self.kept]}
        labels = {name: tensors[target.name] for name, target in self.labels.items()}
        if not labels:
            return features
        if WEIGHT in tensors:
            return features, labels.get(None, labels), tensors[WEIGHT]
        return features, labels.get(None, labels)


def as_names(names: Iterable[str]) -> list[str]:
    """The names in an argument that takes one or several."""
    return [names] if isinstance(names, str) else list(names)


def _labels(label: Labels, optional: list[str]) -> dict[str | None, Target]:
    if not isinstance(label, Mapping):
        if optional:
            raise ValueError(
                "`optional_labels` names some of a dict of labels. To leave out the rows that lack "
                "the only label, pass where=pyarrow.compute.field(name).is_valid()."
            )
        return {} if label is None else {None: make_target("label", label)}
    if not label:
        raise ValueError("`label` is an empty dict. Name some labels, or pass None.")
    for name in optional:
        if name not in label:
            hint = suggest(name, label, "labels")
            raise ValueError(f"`optional_labels` names {name!r}, which is not in `label`. {hint}")
    return {
        name: make_target("label", given, name, is_optional=name in optional)
        for name, given in label.items()
    }


def _kept_field(key: str, dtype: tf.DType | None, stored: pa.DataType) -> Field:
    """The field that passes `key` through with nothing lost."""
    kind = element_type(stored)
    if dtype is None and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        dtype = tf.uint64 if kind == pa.uint64() else tf.int64
    elif dtype is None:
        dtype = numpy_type(kind) if pa.types.is_floating(kind) else tf.string
    dtype = tf.as_dtype(dtype)
    if dtype.is_floating and not is_list(stored):
        return KeptField(key, dtype, (1,), (math.nan,))
    return KeptField(key, dtype, None)


class Reader:
    """Gives the rows of a scan as a spec asks for them: converted, with defaults and targets.

    Attributes:
        inputs: The fields that are read, by their names in a batch.
        schema: The types of the inputs, once converted.
        dtypes: What the scan is told that each key is meant to become.
        fields: The columns of a finished chunk.
        packer: Hands finished rows to TensorFlow.
    """

    def __init__(self, spec: BatchSpec, scan: Scan) -> None:
        self.spec, self.scan = spec, scan
        self._features = spec.features_from(scan.stored)
        self.inputs = dict(self._features)
        self._roles: dict[str, str] = {}  # "label" or "weight", for the inputs of those.
        for target in spec.targets:
            self.inputs |= target.inputs
            self._roles |= dict.fromkeys(target.inputs, target.role)
        self._convert = ConvertStage(self.inputs, scan.first, scan.stored)
        self.schema, self.dtypes = self._convert.schema, self._convert.dtypes
        self._convert.check_spelling(scan.first)
        for label in spec.labels.values():
            _refuse_words(label, scan)
        self.fields = self._features | {each.name: each.build(self.schema) for each in spec.targets}
        if scan.selection.sample:
            self.fields.setdefault(WEIGHT, Field("", tf.float32, ()))
        self.packer = Packer(self.fields, self.schema)

    def finish(self, chunk: Chunk) -> Chunk:
        """Converts a chunk, fills in defaults and adds targets. Bad rows enter its `problems`."""
        chunk = self._convert(chunk)
        problems = dict(chunk.problems)
        columns = {
            name: fill(column, field, self._roles.get(name, ""), problems)
            for (name, field), column in zip(self.inputs.items(), chunk.batch.columns, strict=True)
        }
        check_weights(self._features, columns, problems)
        for target in self.spec.targets:
            columns[target.name] = target.compute(columns, problems)
        if sample := self.scan.selection.sample:
            columns[WEIGHT] = _divided(columns.get(WEIGHT), sample.shares(columns))
        batch = pa.record_batch([columns[name] for name in self.fields], list(self.fields))
        return dataclasses.replace(chunk, batch=batch, problems=problems)

    def chunks(self, carried: Sequence[str] = ()) -> Iterator[Chunk]:
        """Yields the finished rows in order, followed by the `carried` keys as they are stored."""

        def finish_and_carry(stored: Chunk) -> Chunk:
            chunk = self.finish(stored)
            names = [*self.fields, *(CARRIED + key for key in carried)]
            columns = [*chunk.batch.columns, *(stored.batch[key] for key in carried)]
            return dataclasses.replace(chunk, batch=pa.record_batch(columns, names))

        return self.scan.chunks(finish_and_carry, self.dtypes)

    def labels_of(self, rows: pa.RecordBatch) -> dict[str | None, np.ndarray]:
        """The labels of finished rows, by task. A lone label has the key None."""
        return {task: _to_numpy(rows[label.name]) for task, label in self.spec.labels.items()}


def _to_numpy(label: pa.Array) -> np.ndarray:
    if is_list(label.type):
        return label.flatten().to_numpy().reshape(len(label), -1)
    return label.to_numpy()


def _divided(weights: pa.Array | None, shares: np.ndarray) -> pa.Array:
    if weights is not None and is_list(weights.type):
        rows = pc.list_parent_indices(weights).to_numpy()
        return lists_like(weights, _divided(weights.flatten(), shares[rows]))
    return pa.array(((1 if weights is None else weights.to_numpy()) / shares).astype(np.float32))


def _refuse_words(label: Target, scan: Scan) -> None:
    """Raises if a label that is given by name, and so is a number, starts with classes in words."""
    key = label.given
    if not (isinstance(key, str) and is_text(element_type(scan.stored.field(key).type))):
        return
    words = pa.array([], pa.binary())
    with contextlib.suppress(ValueError, StopIteration):  # Reading will report what is wrong.
        rows = next(scan.peek(scan.first, {key: Field(key, tf.string, ())}))
        words = rows[key].unique().drop_null()
    problems: Problems = {}
    convert_cells(
        words[:_MAX_CLASSES].view(pa.string()),
        label.inputs[label.name],
        scan.first.notation(key),
        problems,
    )
    if 1 < len(problems) == len(words):
        classes = sorted(word.decode(errors="replace") for word in words.to_pylist())
        if not any(re.match(r"\W*\d[\d\W]*$", word) for word in classes):  # Such as 1,5 or 80%.
            raise ValueError(
                f"The label {key!r} holds words, and a label that is given by name is a number. "
                "List its classes in the order of their ids, as in "
                f"label=fc.categorical_column_with_vocabulary_list({key!r}, {classes})."
            )
