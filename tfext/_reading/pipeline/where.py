"""`where=`: a condition on rows, which sees the same values whatever format stores them."""

import concurrent.futures
import functools
import itertools
import re
from collections.abc import Mapping, Sequence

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
    element_type,
    is_list,
    is_text,
    reason,
)
from tfext._reading.pipeline import comparable
from tfext._reading.pipeline.expression import Expression, Types

_SEES_NULL = re.compile(r"\b(is_null|is_valid|is_in|coalesce|true_unless_null)\(")
_ASKS_FOR_ABSENT = re.compile(r'(?<!invert\()(\bis_nan\(|\([^()"]* == ""\))')
_OPENING_THREADS = 16


class Where:
    """The filter for one condition.

    Attributes:
        keys: The fields that it reads.
    """

    uses_positions = False

    def __init__(self, where: pc.Expression) -> None:
        if not isinstance(where, pc.Expression):
            raise ValueError(
                "`where` must be an Arrow expression, such as pyarrow.compute.field('day') > 1. "
                f"Received: where={where!r:.200}"
            )
        self._expression, self._text = Expression(where), str(where)
        if "FieldPath(" in self._text:
            raise ValueError(f"`where` must give its fields by name. Received: {self._text:.200}")
        if _ASKS_FOR_ABSENT.search(self._text):
            raise ValueError(
                "`where` sees NaN and empty text as null, since formats differ in which of them "
                f"they store. Ask with is_null() or is_valid(). Received: {self._text:.200}"
            )
        self.keys = self._expression.find_keys(comparable.ANY_TYPES)
        self._divides = "divide" in self._text
        self._fitted: dict[tuple[pa.DataType, ...], Types] = {}

    def check(self, fragment: Fragment, schema: pa.Schema) -> None:
        """Refuses stored types that the condition does not fit, or that leave its meaning open."""
        types = self._types(schema)
        untyped = [k for k in self.keys if is_text(types[k]) and fragment.notation(k).is_text]
        for first, second in itertools.permutations(untyped, 2):
            if re.search(rf"\({re.escape(first)} [<>]=? {re.escape(second)}\)", self._text):
                raise DataError(
                    f"`where` compares {first!r} with {second!r}, and both are text. Say as "
                    f"what, with pc.field({first!r}).cast(pa.float64()) or .cast(pa.string())."
                )

    def mask(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        """Whether each row meets the condition. Those that cannot be judged enter `problems`."""
        stored, types = chunk.batch, self._types(chunk.batch.schema)
        bad: Problems = {}
        columns = {}
        for key in self.keys:
            notation = chunk.fragment.notation(key)
            columns[key] = comparable.values(stored[key], key, types[key], notation, bad)
            if self._asks_only_if_null(key, types) and notation.is_text and not notation.in_folder:
                columns[key] = comparable.without_missing_numbers(columns[key], key, bad)
            if is_list(types[key]) and "list_value_length(" in self._text:
                columns[key] = comparable.with_empty_lists(columns[key])
        result = self._evaluate(columns)
        if self._divides:
            self._check_division(result, columns, stored.schema)
        # A bad cell does no harm where the other fields decide.
        sees_null = _SEES_NULL.search(self._text)
        problems |= {at: each for at, each in bad.items() if sees_null or not result[at].is_valid}
        return np.broadcast_to(result.fill_null(False).to_numpy(), len(stored))

    def prune(self, fragments: Sequence[Fragment]) -> list[Fragment]:
        """The fragments that may have a match, as far as their folders tell."""
        folders = [fragment.folder_values(self.keys) for fragment in fragments]
        may_match = self._may_match_folders(folders, fragments[0].folder_notation)
        ruled_out = [at for at, may in enumerate(may_match) if not may]
        # A file's own field outranks a folder of that name, so each header has to be looked at.
        is_remote = any("://" in fragments[at].name for at in ruled_out)
        with concurrent.futures.ThreadPoolExecutor(_OPENING_THREADS if is_remote else 1) as pool:
            supplied = pool.map(_supplied, (fragments[at] for at in ruled_out))
            for at, values in zip(ruled_out, supplied, strict=True):
                folders[at] = {key: values[key] for key in folders[at] if key in values}
        may_match = self._may_match_folders(folders, fragments[0].folder_notation)
        return list(itertools.compress(fragments, may_match))

    def pruning(self, fragment: Fragment) -> Pruning:
        """How the fragment's decoder can tell that some runs of its rows need not be read."""
        return Pruning(self.keys, functools.partial(self._may_match_runs, fragment))

    def _may_match_folders(
        self, folders: Sequence[Mapping[str, str | None]], notation: Notation
    ) -> list[bool]:
        # The types of the files' own fields are not known here, and any that fit will do.
        as_text = {k: pa.string() if any(k in f for f in folders) else pa.null() for k in self.keys}
        try:
            types = self._fit(as_text) if any(folders) else None
        except DataError:
            types = None
        if types is None:
            return [True] * len(folders)
        distinct = {tuple(values.items()): values for values in folders}
        runs = [self._folder_bounds(values, types, notation) for values in distinct.values()]
        verdicts = dict(zip(distinct, self._expression.may_match(types, runs), strict=True))
        return [verdicts[tuple(values.items())] for values in folders]

    def _may_match_runs(
        self, fragment: Fragment, schema: pa.Schema, runs: list[dict[str, Bounds]]
    ) -> list[bool]:
        """Judges runs of a file's rows by their bounds, and by the file's folders."""
        stored = {k: schema.field(k).type if k in schema.names else pa.null() for k in self.keys}
        types = self._fit(stored | dict.fromkeys(fragment.supplied.keys() & stored, pa.string()))
        known = self._folder_bounds(fragment.supplied, types, fragment.folder_notation)

        def compared(run: dict[str, Bounds]) -> dict[str, Bounds]:
            found = {k: comparable.bounds(run[k], types[k], fragment.notation(k)) for k in run}
            return known | {key: bounds for key, bounds in found.items() if bounds}

        return self._expression.may_match(types, list(map(compared, runs)))

    def _folder_bounds(
        self, texts: Mapping[str, str | None], types: Types, notation: Notation
    ) -> dict[str, Bounds]:
        found = {}
        for key in () if self._divides else texts.keys() & types.keys():
            bad: Problems = {}
            cell = pa.array([texts[key]], pa.string())
            [value] = comparable.values(cell, key, types[key], notation, bad)
            if not bad and value.type == types[key] and not is_list(value.type):
                found[key] = Bounds(value, value, not value.is_valid)
        return found

    def _evaluate(self, columns: Mapping[str, pa.Array]) -> pa.ChunkedArray:
        try:
            return self._expression.evaluate(columns)
        except pa.ArrowException as error:
            raise DataError(f"`where` cannot be applied to it: {reason(error)}") from None

    def _check_division(
        self, result: pa.ChunkedArray, columns: Mapping[str, pa.Array], stored: pa.Schema
    ) -> None:
        """Arrow divides integers without a fraction, and text does not say that it holds such."""
        keys = [key for key, column in columns.items() if pa.types.is_integer(column.type)]
        keys = [key for key in keys if _is_spelled(stored.field(key).type)]
        floats = {key: columns[key].cast(pa.float64(), safe=False) for key in keys}
        if floats and not self._evaluate({**columns, **floats}).equals(result):
            raise DataError(
                f"`where` divides, and {keys[0]!r} is text. Say whether the fraction counts, with "
                f"pc.field({keys[0]!r}).cast(pa.float64()) or .cast(pa.int64())."
            )

    def _asks_only_if_null(self, key: str, types: Types) -> bool:
        """Whether a text field may as well be one of numbers, and is tested for a value."""
        is_tested = re.search(rf"\bis_(null|valid)\({re.escape(key)}[,)]", self._text)
        if not (is_tested and is_text(types[key])):
            return False
        return self._expression.accepts({**types, key: pa.float64()})

    def _types(self, schema: pa.Schema) -> Types:
        return self._fit({key: schema.field(key).type for key in self.keys})

    def _fit(self, stored: Types) -> Types:
        """The type that each key is compared as, given the one that it is stored as."""
        if (memo := tuple(stored.values())) in self._fitted:
            return self._fitted[memo]
        choices = {key: comparable.types_for(kind) for key, kind in stored.items()}
        try:
            types = dict(self._expression.fit(lambda key: choices.get(key, ())))
        except pa.ArrowException as error:
            listed = ", ".join(f"{key!r} is {kind}" for key, kind in stored.items())
            raise DataError(
                f"`where` does not fit ({listed}): {reason(error)}. Compare numbers with "
                "numbers, and times with a datetime.date or datetime.datetime."
            ) from None
        for key, kind in stored.items():
            # Numbers in text are whole ones where they can be, so that long ids keep every digit.
            is_number = types[key] == pa.float64() and _is_spelled(kind)
            if is_number and self._expression.accepts(types | {key: pa.int64()}):
                types[key] = pa.int64()
        self._fitted[memo] = types
        return types


def _is_spelled(stored: pa.DataType) -> bool:
    """Whether a stored type leaves it to the text of each value what kind that is."""
    return is_text(element_type(stored)) or pa.types.is_union(stored)


def _supplied(fragment: Fragment) -> Mapping[str, str | None]:
    """The fields that a file takes from its folders. One that cannot be read has no others."""
    try:
        return fragment.supplied
    except ValueError:
        return fragment.folder_values(fragment.keys)
