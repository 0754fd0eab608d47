"""`sample=`: keeps a share of the rows that have some labels."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._reading.pipeline.convert import Problems, arrow_type, convert, is_list
from tfext._reading.pipeline.filling import fill
from tfext._reading.pipeline.part import Filter, Part
from tfext._reading.pipeline.splits import fraction, scramble
from tfext._reading.pipeline.targets import Target


class Sample(Filter):
    """A row's fate depends on the seed, its file and its position, so it is the same each epoch."""

    def __init__(self, sample: Any, label: Any, seed: int) -> None:
        if label is None:
            raise ValueError("`sample` needs a `label`, by whose values it keeps rows.")
        name = None
        if isinstance(label, Mapping):
            if not (isinstance(sample, Mapping) and len(sample) == 1 and [*sample][0] in label):
                raise ValueError(
                    f"With several labels, `sample` names one, as in {{{next(iter(label), '')!r}: "
                    f"{{0: 0.1}}}}. Received: sample={sample!r}"
                )
            [(name, sample)] = sample.items()
            label = label[name]
        if not (isinstance(sample, Mapping) and all(map(_is_entry, sample, sample.values()))):
            raise ValueError(
                "`sample` must map values of the label to the shares to keep, above 0 and at most "
                f"1, as in {{0: 0.1}}. Received: sample={sample!r}"
            )
        self._target = Target("label", label, name)
        self._numbers = {k: share for k, share in sample.items() if not isinstance(k, str)}
        self._words = {k: share for k, share in sample.items() if isinstance(k, str)}
        self._seed = scramble(np.array([seed % 2**64], np.uint64), 1)
        self.keys = [field.key for field in self._target.inputs.values()]

    def check(self, part: Part, schema: pa.Schema) -> None:
        target, inputs = self._target, self._target.inputs
        types = {name: arrow_type(f, schema.field(f.key).type) for name, f in inputs.items()}
        self._schema = pa.schema(types)
        if self._words and [field.dtype for field in inputs.values()] != [tf.string]:
            raise ValueError(
                f"`sample` names {[*self._words]}, but the label is a number. Name it as one."
            )
        if self._numbers:
            target.build(self._schema)
            if target.output.shape != ():
                raise ValueError("`sample` needs a label of one number per row, or its text.")
        if unknown := [value for value in [*self._numbers, *self._words] if not target.has(value)]:
            raise ValueError(
                f"`sample` names {unknown}, which the label's column never gives. Name a category "
                "by its text, or by its id, which counts from 0."
            )

    def mask(
        self, part: Part, rows: np.ndarray, stored: pa.RecordBatch, problems: Problems
    ) -> np.ndarray:
        columns = {}
        for name, field in self._target.inputs.items():
            kind = self._schema.field(name).type
            column = convert(stored[field.key], field, kind, part.format, problems)
            columns[name] = fill(column, field, "label", problems)
        if self._numbers:
            columns[self._target.name] = self._target.compute(columns, problems)
        return fraction(scramble(rows, self._seed ^ np.uint64(part.salt))) < self.shares(columns)

    def shares(self, columns: Mapping[str, pa.Array]) -> np.ndarray:
        """The chance that each row had of being kept, from the label and its inputs."""
        raw = columns[next(iter(self._target.inputs))]
        shares = np.ones(len(raw))
        for number, share in self._numbers.items():
            labels = columns[self._target.name].to_numpy(zero_copy_only=False)
            shares[labels == (np.float32(number) if labels.dtype == np.float32 else number)] = share
        for word, share in self._words.items():
            values = raw.flatten() if is_list(raw.type) else raw
            found = pc.indices_nonzero(pc.equal(values, word.encode()))
            if is_list(raw.type):
                found = pc.list_parent_indices(raw).take(found)
            shares[found.to_numpy()] = share
        return shares


def _is_entry(value: object, share: object) -> bool:
    is_share = isinstance(share, numbers.Real) and 0 < float(share) <= 1
    return is_share and isinstance(value, str | numbers.Real | np.bool_)
