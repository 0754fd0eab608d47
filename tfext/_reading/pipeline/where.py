"""`where=`: a condition on rows, which sees the same values whatever format stores them."""

import concurrent.futures
import contextlib
import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs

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
from tfext._reading.pipeline import comparable

_SEES_NULL = re.compile(r"\b(is_null|is_valid|is_in|coalesce|true_unless_null)\(")
_ASKS_FOR_ABSENT = re.compile(r'(?<!invert\()(\bis_nan\(|\([^()"]* == ""\))')
_DIVIDES = re.compile(r"\bdivide(_checked)?\(")
_OPENING_THREADS = 16
Types = Mapping[str, pa.DataType]
_MAX_TRIALS = 2000
_UNKNOWN_FIELD = re.compile(r"No match for (FieldRef\..*?\)) in : null", re.DOTALL)
_NAME = re.compile(r"FieldRef\.Name\((.*?)\)(?= FieldRef\.Name\(|$)", re.DOTALL)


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
        self._expression, self._text = _Expression(where), str(where)
        if "FieldPath(" in self._text:
            raise ValueError(f"`where` must give its fields by name. Received: {self._text:.200}")
        if _ASKS_FOR_ABSENT.search(self._text):
            raise ValueError(
                "`where` sees NaN and empty text as null, since formats differ in which of them "
                f"they store. Ask with is_null() or is_valid(). Received: {self._text:.200}"
            )
        self.keys = self._expression.find_keys(comparable.ANY_TYPES)
        self._divides = bool(_DIVIDES.search(self._text))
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
        if self._divides:  # Only the rows can show whether the fraction counts.
            return {}
        found = {}
        for key in texts.keys() & types.keys():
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
        stored_types = tuple(stored.values())
        if stored_types in self._fitted:
            return self._fitted[stored_types]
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
        self._fitted[stored_types] = types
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


class _Expression:
    """An Arrow expression. Its fields go by their keys: `pc.field("user", "age")` is `user.age`.

    Python cannot look into an expression. But Arrow, asked to apply one, names the first field
    that it lacks, or refuses the types. So the fields are found one by one, each with a type.
    """

    def __init__(self, expression: pc.Expression) -> None:
        self._expression = expression
        self._paths: dict[str, tuple[str, ...]] = {}

    def find_keys(self, types: Sequence[pa.DataType]) -> list[str]:
        """The fields that it reads or, if no choice of `types` fits it, those that it got to."""
        with contextlib.suppress(pa.ArrowException):
            self.fit(lambda key: types)
        return list(self._paths)

    def evaluate(self, columns: Mapping[str, pa.Array]) -> pa.ChunkedArray:
        from pyarrow import acero  # Here, since it would import pandas.

        plan = [
            acero.Declaration("table_source", acero.TableSourceNodeOptions(self._table(columns))),
            acero.Declaration("project", acero.ProjectNodeOptions([self._expression])),
        ]
        return acero.Declaration.from_sequence(plan).to_table(use_threads=False)[0]

    def fit(self, choices: Callable[[str], Sequence[pa.DataType]]) -> Types:
        """A type for each key, the first of its `choices` that will do, or else Arrow's error."""
        errors = []
        for outcome in itertools.islice(self._trials({}, choices), _MAX_TRIALS):
            if not isinstance(outcome, Exception):
                return outcome
            errors.append(outcome)
        raise errors[0]

    def accepts(self, types: Types) -> bool:
        """Whether it is a condition on fields of these types."""
        return self._refusal(types) is None

    def _trials(
        self, types: Types, choices: Callable[[str], Sequence[pa.DataType]]
    ) -> Iterator[Types | Exception]:
        """Completes `types` in each way, and yields the result or what is wrong with it."""
        error = self._refusal(types)
        path = _unknown_field(error) if error else ()
        key = ".".join(path)
        if not path or key in types or not choices(key):
            yield error or types
            return
        self._paths[key] = path
        for kind in choices(key):
            yield from self._trials({**types, key: kind}, choices)

    def _refusal(self, types: Types) -> Exception | None:
        try:
            result = self.evaluate({key: pa.nulls(0, kind) for key, kind in types.items()})
        except pa.ArrowException as error:
            return error
        if result.type != pa.bool_():
            return pa.ArrowTypeError(f"it gives {result.type}, not true or false")
        return None

    def may_match(self, types: Types, runs: Sequence[Mapping[str, Bounds]]) -> list[bool]:
        """Whether it can be true in each run of rows, of whose values only bounds are known."""
        from pyarrow import dataset

        facts = [functools.reduce(operator.and_, self._facts(run), pc.scalar(True)) for run in runs]
        schema = self._table({key: pa.nulls(0, kind) for key, kind in types.items()}).schema
        # Arrow reasons about bounds only for a dataset's files. These do not exist, nor need to.
        names = list(map(str, range(len(runs))))
        try:
            files = dataset.FileSystemDataset.from_paths(
                names, schema, dataset.IpcFileFormat(), pyarrow.fs.LocalFileSystem(), facts
            )
            kept = {fragment.path for fragment in files.get_fragments(self._expression)}
        except pa.ArrowException:  # The rows themselves will show what is wrong.
            kept = set(names)
        return [name in kept for name in names]

    def _facts(self, run: Mapping[str, Bounds]) -> Iterator[pc.Expression]:
        for key, (least, greatest, has_nulls) in run.items():
            field = pc.field(*self._paths[key])
            if not least.is_valid:
                yield field.is_null()
            elif least == greatest and not has_nulls:
                yield field == least
            else:
                for limit in field >= least, field <= greatest:
                    yield limit | field.is_null() if has_nulls else limit

    def _table(self, columns: Mapping[str, pa.Array]) -> pa.Table:
        members = _nest({self._paths[key]: column for key, column in columns.items()})
        # The first field has no name, so that it shows where a name ends in Arrow's message.
        length = min(map(len, members.values()), default=1)
        return pa.table({"": pa.nulls(length), **members})


def _unknown_field(error: Exception) -> tuple[str, ...]:
    """The names that lead to the field which `error` misses, if it is of that kind."""
    if not (found := _UNKNOWN_FIELD.match(str(error))):
        return ()
    return tuple(_NAME.findall(re.sub(r"(?s)^FieldRef\.Nested\((.*)\)$", r"\1", found[1])))


def _nest(columns: Mapping[tuple[str, ...], pa.Array]) -> dict[str, pa.Array]:
    members = {}
    for name in dict.fromkeys(path[0] for path in columns):
        if (name,) in columns:
            members[name] = columns[name,]
        else:
            inner = _nest({path[1:]: each for path, each in columns.items() if path[0] == name})
            members[name] = pa.StructArray.from_arrays(inner.values(), list(inner))
    return members
