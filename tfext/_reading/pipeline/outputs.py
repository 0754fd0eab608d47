"""What `read` yields for each row: features with their defaults, the label and the weight."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns.schema import fields
from tfext._core.fields import Field
from tfext._reading.formats.format import Format
from tfext._reading.pipeline.convert import (
    Problems,
    element_type,
    is_list,
    numpy_type,
    offsets_of,
    value_type,
)
from tfext._reading.pipeline.source import Source
from tfext._reading.pipeline.targets import Target
from tfext._reading.pipeline.weights import check_weights


class Outputs:
    """Opens a source for the given columns, and completes its batches.

    Attributes:
        source: The parts to read.
        wanted: The fields to read from them, by their names in a batch.
        schema: The types of those.
        fields: The fields of a finished batch.
    """

    def __init__(
        self,
        source: Any,
        format: Format | None,
        columns: Iterable[Any],
        label: Any,
        weight: Any,
        keep: Iterable[str] | Mapping[str, Any],
    ) -> None:
        if weight is not None and label is None:
            raise ValueError("`weight` needs a `label`, since it weighs each row's loss.")
        roles = {"label": label, "weight": weight}
        self._targets = [Target(role, given) for role, given in roles.items() if given is not None]
        self._features = dict(fields(columns))
        inputs = {name: field for target in self._targets for name, field in target.inputs.items()}
        if not isinstance(keep, Mapping):
            keep = dict.fromkeys([keep] if isinstance(keep, str) else keep)
        keys = [*self._features, *keep, *[field.key for field in inputs.values()]]
        if not keys:
            raise ValueError("There is nothing to read: `columns` is empty.")
        self.source = Source(source, keys, format)
        for key, dtype in keep.items():
            self._features.setdefault(key, _kept(key, dtype, self.source.stored.field(key).type))
        self.wanted = {**self._features, **inputs}
        self.schema = self.source.schema_for(self.wanted)
        for target in self._targets:
            target.build(self.schema)
        self.fields = {**self._features, **{target.name: target.output for target in self._targets}}

    def finish(self, batch: pa.RecordBatch, problems: Problems) -> pa.RecordBatch:
        """Fills in defaults and computes the targets, entering bad rows in `problems`."""
        columns = dict(zip(self.wanted, batch.columns, strict=True))
        for name, field in self.wanted.items():
            if field.shape is not None:
                role = "" if name in self._features else name.split("\0")[1]
                columns[name] = _fill(columns[name], field, role, problems)
        check_weights(self._features, columns, problems)
        for target in self._targets:
            columns[target.name] = target.compute(columns, problems)
        return pa.record_batch([columns[name] for name in self.fields], names=list(self.fields))

    def arrange(self, tensors: dict[str, Any]) -> Any:
        """Returns `features`, `(features, label)` or `(features, label, weight)`."""
        features = {name: tensors[name] for name in self._features}
        targets = [tensors[target.name] for target in self._targets]
        return (features, *targets) if targets else features


def _kept(key: str, dtype: Any, stored: pa.DataType) -> Field:
    """The field that passes `key` through with nothing lost."""
    kind = element_type(stored)
    if dtype is None and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        dtype = tf.uint64 if kind == pa.uint64() else tf.int64
    elif dtype is None:
        dtype = numpy_type(kind) if pa.types.is_floating(kind) else tf.string
    dtype = tf.as_dtype(dtype)
    if dtype.is_floating and not is_list(stored):
        return Field(key, dtype, (1,), (math.nan,))
    return Field(key, dtype, None)


def _fill(column: pa.Array, field: Field, role: str, problems: Problems) -> pa.Array:
    """Replaces the nulls of a fixed-shape field by its default."""
    size = math.prod(field.shape or ())
    values = column
    if is_list(column.type):
        whole = pc.list_value_length(column).fill_null(0).to_numpy() == size
        values = column.flatten() if whole.all() else column.filter(whole).flatten()
        if not whole.all():
            places = np.cumsum(present := np.repeat(whole, size)) - 1
            values = values.take(pa.array(places, mask=~present))
    if values.null_count:
        absent = values.is_null().to_numpy(zero_copy_only=False)
        default = field.default_value
        if default is None:
            what = f"the {role} {field.key!r}" if role else repr(field.key)
            fix = "Every row needs one." if role else "Give its numeric_column a default_value."
            for row in (np.flatnonzero(absent) // size).tolist():
                problems.setdefault(row, f"{what} is missing. {fix}")
            default = 0
        defaults = np.resize(np.array(default, numpy_type(value_type(field))), size)
        fill = pa.scalar(defaults[0]) if size == 1 else pa.array(np.tile(defaults, len(column)))
        values = pc.coalesce(values, fill)
    if is_list(column.type):
        return pa.ListArray.from_arrays(offsets_of(np.full(len(column), size)), values)
    return values
