"""An Arrow expression: the fields that it reads, and its value for some rows or their bounds."""

import ctypes
import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.fs

from tfext._reading.formats import Bounds

Types = Mapping[str, pa.DataType]
_ORDERINGS = {"less", "less_equal", "greater", "greater_equal"}
_FALSE_FOR_NAN = {*_ORDERINGS, "equal", "and", "and_kleene", "or", "or_kleene"}
_MAX_TRIALS = 2000


class Expression:
    """Its fields go by their keys: `pc.field("user", "age")` is `user.age`.

    Attributes:
        keys: The fields that it reads.
        calls: The functions that it applies.
        compared_to: For a key, the type of a constant that it is compared to.
        ordered: The pairs of keys of which it asks which is the greater.
    """

    def __init__(self, expression: pc.Expression) -> None:
        self._expression = expression
        self._paths: dict[str, tuple[str, ...]] = {}
        self.calls: set[str] = set()
        self.compared_to: dict[str, pa.DataType] = {}
        self.ordered: list[list[str]] = []
        arguments: list[list[Any]] = [[]]
        for kind, value in _steps(expression):
            if kind == "call":
                self.calls.add(value)
                arguments.append([])
            elif kind == "field":
                self._paths[".".join(value)] = value
                arguments[-1].append(".".join(value))
            elif kind == "constant":
                arguments[-1].append(value)
            else:
                keys = [each for each in arguments[-1] if isinstance(each, str)]
                for constant in (x for x in arguments.pop() if isinstance(x, pa.DataType)):
                    self.compared_to |= dict.fromkeys(keys, constant)
                self.ordered += [keys] * (value in _ORDERINGS and len(keys) == 2)
        self.keys = list(self._paths)

    def evaluate(self, columns: Mapping[str, pa.Array]) -> pa.ChunkedArray:
        from pyarrow import acero

        plan = [
            acero.Declaration("table_source", acero.TableSourceNodeOptions(self._table(columns))),
            acero.Declaration("project", acero.ProjectNodeOptions([self._expression])),
        ]
        return acero.Declaration.from_sequence(plan).to_table(use_threads=False)[0]

    def fit(self, choices: Mapping[str, Sequence[pa.DataType]]) -> Types:
        """The first choice of a type for each key that it can be applied to, or Arrow's error."""
        errors = []
        for types in itertools.islice(itertools.product(*choices.values()), _MAX_TRIALS):
            chosen = dict(zip(choices, types, strict=True))
            try:
                result = self.evaluate({key: pa.nulls(0, kind) for key, kind in chosen.items()})
            except pa.ArrowException as error:
                errors.append(error)
                continue
            if result.type == pa.bool_():
                return chosen
            errors.append(pa.ArrowTypeError(f"it gives {result.type}, not true or false"))
        raise errors[0]

    def may_match(self, types: Types, runs: Sequence[Mapping[str, Bounds]]) -> list[bool]:
        """Whether it can be true in each run of rows, of whose values only bounds are known."""
        from pyarrow import dataset

        facts = [functools.reduce(operator.and_, self._facts(run), pc.scalar(True)) for run in runs]
        schema = self._table({key: pa.nulls(0, kind) for key, kind in types.items()}).schema
        # Arrow reasons about bounds only for a dataset's files. These do not exist, nor need to.
        names = list(map(str, range(len(runs))))
        files = dataset.FileSystemDataset.from_paths(
            names, schema, dataset.IpcFileFormat(), pyarrow.fs.LocalFileSystem(), facts
        )
        try:
            kept = {fragment.path for fragment in files.get_fragments(self._expression)}
        except pa.ArrowException:  # The rows themselves will show what is wrong.
            kept = set(names)
        return [name in kept for name in names]

    def _facts(self, run: Mapping[str, Bounds]) -> Iterator[pc.Expression]:
        for key, (least, greatest, has_nulls) in run.items():
            field = pc.field(*self._paths[key])
            if not least.is_valid:
                yield field.is_null()
            elif pa.types.is_floating(least.type) and not self.calls <= _FALSE_FOR_NAN:
                continue  # Bounds leave NaN out.
            elif least == greatest and not has_nulls:
                yield field == least
            else:
                for limit in field >= least, field <= greatest:
                    yield limit | field.is_null() if has_nulls else limit

    def _table(self, columns: Mapping[str, pa.Array]) -> pa.Table:
        members = _nest({self._paths[key]: column for key, column in columns.items()})
        return pa.table(members or {"": [None]})


def _nest(columns: Mapping[tuple[str, ...], pa.Array]) -> dict[str, pa.Array]:
    members = {}
    for name in dict.fromkeys(path[0] for path in columns):
        if (name,) in columns:
            members[name] = columns[name,]
        else:
            inner = _nest({path[1:]: each for path, each in columns.items() if path[0] == name})
            members[name] = pa.StructArray.from_arrays(inner.values(), list(inner))
    return members


def _steps(expression: pc.Expression) -> Iterator[tuple[str, Any]]:
    """Each `call`, its arguments (a `field`'s path or a `constant`'s type) and its `end`.

    Python cannot look into an expression, but its pickle is an Arrow file that lists the steps in
    its metadata, and holds the constants as columns.
    """
    schema = pa.ipc.open_file(expression.__reduce__()[1][0]).schema
    for kind, value in (steps := _metadata(schema)):
        if kind == "field_ref":
            yield "field", (value,)
        elif kind == "nested_field_ref":
            yield "field", tuple(name for _, name in itertools.islice(steps, int(value)))
        elif kind == "literal":
            yield "constant", schema.types[int(value)]
        elif kind == "options":
            sets = [each for each in schema.types[int(value)] if each.name == "value_set"]
            yield from (("constant", each.type.value_type) for each in sets)
        else:
            yield kind, value


def _metadata(schema: pa.Schema) -> Iterator[tuple[str, str]]:
    """By Arrow's C interface, since `schema.metadata` keeps only one value of each key."""
    capsule = schema.__arrow_c_schema__()
    signature = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p
    )
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"arrow_schema")[2]

    def take(size: int) -> bytes:
        nonlocal address
        address += size
        return ctypes.string_at(address - size, size)

    def number() -> int:
        return int(np.frombuffer(take(4), np.int32)[0])

    for _ in range(number()):
        yield take(number()).decode(), take(number()).decode()
