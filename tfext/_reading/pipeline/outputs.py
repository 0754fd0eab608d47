"""What `read` yields for each row: features with their defaults, the label and the weight."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import as_list, fields
from tfext._core.fields import Field
from tfext._reading.formats.arrays import lists_like
from tfext._reading.formats.format import Format
from tfext._reading.pipeline.convert import Problems, element_type, is_list, numpy_type
from tfext._reading.pipeline.doubts import check_categories
from tfext._reading.pipeline.filling import fill
from tfext._reading.pipeline.numbers import KeptField
from tfext._reading.pipeline.reader import Reader
from tfext._reading.pipeline.selection import Selection
from tfext._reading.pipeline.source import Source
from tfext._reading.pipeline.targets import Target
from tfext._reading.pipeline.weights import check_weights

_WEIGHT = "\0weight"


class Outputs:
    """Opens a source for the given columns, and completes its batches.

    Attributes:
        source: The parts to read.
        wanted: The fields to read from them, by their names in a batch.
        schema: The types of those.
        targets: The labels and the weight.
        fields: The fields of a finished batch.
        reader: Makes finished batches of a part, followed by the `carried` keys as stored.
    """

    def __init__(
        self,
        source: Any,
        format: Format | None,
        columns: Iterable[Any],
        label: Any,
        weight: Any,
        keep: Iterable[str] | Mapping[str, Any],
        selection: Selection,
        carried: Sequence[str] = (),
    ) -> None:
        if weight is not None and label is None:
            raise ValueError("`weight` needs a `label`, since it weighs each row's loss.")
        if isinstance(label, Mapping) and not label:
            raise ValueError("`label` is an empty dict. Name some labels, or pass None.")
        named = label if isinstance(label, Mapping) else {} if label is None else {None: label}
        self._labels = {name: Target("label", given, name) for name, given in named.items()}
        self.targets = [
            *self._labels.values(),
            *([] if weight is None else [Target("weight", weight)]),
        ]
        self._sample = selection.sample
        columns = as_list(columns)
        self._features = dict(fields(columns))
        inputs = {name: field for target in self.targets for name, field in target.inputs.items()}
        if not isinstance(keep, Mapping):
            keep = dict.fromkeys([keep] if isinstance(keep, str) else keep)
        keys = [*self._features, *keep, *[field.key for field in inputs.values()]]
        if not keys:
            raise ValueError("There is nothing to read: `columns` is empty.")
        self.source = Source(source, [*keys, *carried], format, selection)
        for key, dtype in keep.items():
            self._features.setdefault(key, _kept(key, dtype, self.source.stored.field(key).type))
        self.wanted = {**self._features, **inputs}
        self.schema = self.source.schema_for(self.wanted)
        check_categories(
            self.source.first, self.wanted.values(), [*columns, *(t.given for t in self.targets)]
        )
        for target in self.targets:
            target.build(self.schema)
        self.fields = {**self._features, **{target.name: target.output for target in self.targets}}
        if self._sample:
            self.fields.setdefault(_WEIGHT, Field("", tf.float32, ()))
        stored, skip = self.source.stored, selection.skip_bad_rows
        self.reader = Reader(self.wanted, self.schema, stored, skip, self._finish, True, carried)

    def _finish(self, batch: pa.RecordBatch, problems: Problems) -> pa.RecordBatch:
        """Fills in defaults and computes the targets, entering bad rows in `problems`."""
        columns = dict(zip(self.wanted, batch.columns, strict=True))
        for name, field in self.wanted.items():
            columns[name] = fill(columns[name], field, self.role(name), problems)
        check_weights(self._features, columns, problems)
        for target in self.targets:
            columns[target.name] = target.compute(columns, problems)
        if self._sample:
            columns[_WEIGHT] = _divided(columns.get(_WEIGHT), self._sample.shares(columns))
        return pa.record_batch([columns[name] for name in self.fields], names=list(self.fields))

    def role(self, name: str) -> str:
        """`label` or `weight` for what one of those is computed from, and otherwise nothing."""
        return "" if name in self._features else name.split("\0")[1]

    def arrange(self, tensors: dict[str, Any]) -> Any:
        """Returns `features`, `(features, label)` or `(features, label, weight)`."""
        features = {name: tensors[name] for name in self._features}
        labels = {name: tensors[target.name] for name, target in self._labels.items()}
        weight = [tensors[_WEIGHT]] if _WEIGHT in self.fields else []
        return (features, labels.get(None, labels), *weight) if labels else features


def _divided(weights: pa.Array | None, shares: np.ndarray) -> pa.Array:
    if weights is not None and is_list(weights.type):
        rows = pc.list_parent_indices(weights).to_numpy()
        return lists_like(weights, _divided(weights.flatten(), shares[rows]))
    return pa.array(((1 if weights is None else weights.to_numpy()) / shares).astype(np.float32))


def _kept(key: str, dtype: Any, stored: pa.DataType) -> Field:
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
