"""`where=`: a condition on rows, whose text fields are read as what they are compared to."""

import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext._reading.formats import (
    Bounds,
    Chunk,
    DataError,
    Fragment,
    Notation,
    Problems,
    Pruning,
    reason,
)
from tfext._reading.formats.arrays import element_type, is_list, is_text
from tfext._reading.pipeline.comparable import comparable
from tfext._reading.pipeline.expression import Expression, Types

_FROM_TEXT = [pa.string(), pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.bool_()]
_SEEING_NULL = {"is_null", "is_valid", "is_in", "coalesce", "true_unless_null"}


class Where:
    uses_positions = False

    def __init__(self, where: pc.Expression) -> None:
        if not isinstance(where, pc.Expression):
            raise ValueError(
                "`where` must be an Arrow expression, such as pyarrow.compute.field('day') > 1. "
                f"Received: where={where!r:.200}"
            )
        try:
            self._expression = Expression(where)
        except pa.ArrowException as error:
            raise ValueError(f"`where` must give its fields by name ({reason(error)}).") from None
        self.keys = self._expression.keys
        self._fitted: dict[object, Types] = {}

    def mask(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        stored, fragment = chunk.batch, chunk.fragment
        types = self._types(stored.schema)
        bad: Problems = {}
        columns = {
            k: comparable(stored[k], k, types[k], fragment.notation(k), bad) for k in self.keys
        }
        try:
            result = self._expression.evaluate(columns)
        except pa.ArrowException as error:
            raise DataError(f"`where` cannot be applied to it: {reason(error)}") from None
        # A bad cell does no harm where the other fields decide.
        sees_null = self._expression.calls & _SEEING_NULL
        problems |= {at: each for at, each in bad.items() if sees_null or not result[at].is_valid}
        return np.broadcast_to(result.fill_null(False).to_numpy(), len(stored))

    def _types(self, schema: pa.Schema) -> Types:
        """The type that each key is compared as, given the one that it is stored as."""
        return self._fit({key: schema.field(key).type for key in self.keys})

    def check(self, fragment: Fragment, schema: pa.Schema) -> None:
        types = self._types(schema)
        for pair in self._expression.ordered if fragment.decoder.notation().is_text else ():
            if all(is_text(types[key]) for key in pair):
                raise DataError(
                    f"`where` compares {pair[0]!r} with {pair[1]!r}, and both are text. Say as "
                    f"what, with pc.field({pair[0]!r}).cast(pa.float64()) or .cast(pa.string())."
                )

    def pruning(self, fragment: Fragment) -> Pruning:
        return Pruning(self.keys, functools.partial(self._may_match, fragment))

    def _may_match(
        self, fragment: Fragment, schema: pa.Schema, runs: list[dict[str, Bounds]]
    ) -> list[bool]:
        """Judges runs of a file's rows by their bounds, and by the file's folders."""
        stored = {k: schema.field(k).type if k in schema.names else pa.null() for k in self.keys}
        types = self._fit(stored | dict.fromkeys(fragment.supplied.keys() & stored, pa.string()))
        known = self._bounds(fragment.supplied, types, fragment.folder_notation)
        # Bounds of text say nothing of the numbers that it spells, nor of a word for null.
        usable = {
            key
            for key, kind in stored.items()
            if types[key] == _decoded(kind)
            and not (is_text(types[key]) and fragment.decoder.missing)
        }
        runs = [known | {key: run[key] for key in usable & run.keys()} for run in runs]
        return self._expression.may_match(types, runs)

    def prune(self, fragments: Sequence[Fragment], ignored: Collection[str] = ()) -> list[Fragment]:
        """The fragments whose folders leave a match possible. No file is opened."""
        keys = [key for key in self.keys if key not in ignored]
        folders = [fragment.folder_values(keys) for fragment in fragments]
        if not any(folders):
            return list(fragments)
        try:
            types = self._fit(dict.fromkeys(self.keys, pa.null()))  # Any that fit will do.
        except DataError:
            return list(fragments)
        distinct = {tuple(values.items()): values for values in folders}
        runs = [
            self._bounds(values, types, fragments[0].folder_notation)
            for values in distinct.values()
        ]
        may = dict(zip(distinct, self._expression.may_match(types, runs), strict=True))
        return [
            p for p, values in zip(fragments, folders, strict=True) if may[tuple(values.items())]
        ]

    def _bounds(
        self, values: Mapping[str, str | None], types: Types, notation: Notation
    ) -> dict[str, Bounds]:
        found = {}
        for key in values.keys() & types.keys():
            bad: Problems = {}
            [value] = comparable(
                pa.array([values[key]], pa.string()), key, types[key], notation, bad
            )
            if not bad and value.type == types[key] and not is_list(value.type):
                found[key] = Bounds(value, value, not value.is_valid)
        return found

    def _fit(self, stored: Types) -> Types:
        if (memo := tuple(stored.values())) not in self._fitted:
            choices = {key: self._choices(key, _decoded(kind)) for key, kind in stored.items()}
            try:
                self._fitted[memo] = self._expression.fit(choices)
            except pa.ArrowException as error:
                listed = ", ".join(f"{key!r} is {kind}" for key, kind in stored.items())
                raise DataError(
                    f"`where` does not fit ({listed}): {reason(error)}. Compare numbers with "
                    "numbers, and times with a datetime.date or datetime.datetime."
                ) from None
        return self._fitted[memo]

    def _choices(self, key: str, stored: pa.DataType) -> list[pa.DataType]:
        if is_list(stored):  # As every feature of a TFRecord may be.
            return [stored, *self._choices(key, element_type(stored))]
        if not (is_text(stored) or stored == pa.null()):
            return [stored, pa.list_(stored)]
        other = self._expression.compared_to.get(key, pa.string())
        likely = pa.float64()
        if is_text(other) or other == pa.null():
            likely = stored if is_text(stored) else pa.string()
        elif pa.types.is_temporal(other):
            likely = pa.timestamp("us", getattr(other, "tz", None) and "UTC")
        elif other == pa.bool_():
            likely = other
        elif pa.types.is_integer(other) and "divide" not in " ".join(self._expression.calls):
            likely = pa.uint64() if other == pa.uint64() else pa.int64()
        return list(dict.fromkeys([likely, *_FROM_TEXT, pa.list_(stored)]))


def _decoded(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind
