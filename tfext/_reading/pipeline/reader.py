"""`Reader`: the stages convert and targets, which turn a scan's chunks into finished rows."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import Field
from tfext._reading.formats import Chunk, Problems
from tfext._reading.formats.arrays import element_type, is_list, is_text, lists_like
from tfext._reading.pipeline.convert import ConvertStage, check_weights, convert_cells, fill
from tfext._reading.pipeline.packing import Packer
from tfext._reading.pipeline.scan import Scan
from tfext._reading.pipeline.spec import BatchSpec
from tfext._reading.pipeline.targets import WEIGHT, Target

CARRIED = "\0carried\0"  # How the names of carried columns start.
_MAX_CLASSES = 30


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

    def chunks(self, carried: Sequence[str] = ()) -> Iterator[Chunk]:
        """Yields the finished rows in order, followed by the `carried` keys as they are stored."""

        def finish_and_carry(stored: Chunk) -> Chunk:
            chunk = self.finish(stored)
            names = [*self.fields, *(CARRIED + key for key in carried)]
            columns = [*chunk.batch.columns, *(stored.batch[key] for key in carried)]
            return dataclasses.replace(chunk, batch=pa.record_batch(columns, names))

        return self.scan.chunks(finish_and_carry, self.dtypes)

    def labels_of(self, rows: pa.RecordBatch) -> dict[str | None, np.ndarray]:
        """Those of finished rows, by task. A lone one goes by None."""
        return {task: _to_numpy(rows[label.name]) for task, label in self.spec.labels.items()}

    def finish(self, chunk: Chunk) -> Chunk:
        """From stored rows to finished ones, with the bad ones entered in its problems."""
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
