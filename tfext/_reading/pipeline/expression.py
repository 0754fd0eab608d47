"""An Arrow expression: the fields that it reads, and its value for some rows or their bounds."""

import contextlib
import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs

from tfext._reading.formats import Bounds

Types = Mapping[str, pa.DataType]
_MAX_TRIALS = 2000
_UNKNOWN_FIELD = re.compile(r"No match for (FieldRef\..*?\)) in : null", re.DOTALL)
_NAME = re.compile(r"FieldRef\.Name\((.*?)\)(?= FieldRef\.Name\(|$)", re.DOTALL)


class Expression:
    """Its fields go by their keys: `pc.field("user", "age")` is `user.age`.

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
        if not path or (key := ".".join(path)) in types or not choices(key):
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
