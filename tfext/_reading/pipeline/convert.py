"""The convert stage: from the types that a file holds to the fields' types, shapes and defaults."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import ABSENT_ID, Field, some
from tfext._reading.formats import (
    UNIT,
    Chunk,
    DataError,
    Fragment,
    Notation,
    Problems,
    decode,
    error_context,
)
from tfext._reading.formats.arrays import (
    as_list,
    element_type,
    is_list,
    is_nested,
    is_text,
    lengths_of,
    lists_like,
    offsets_of,
    with_lists,
)
from tfext._reading.pipeline.spelling import SpellingCheck
from tfext._reading.pipeline.values import convert_values, numpy_type, value_type

_NUMBERS = [pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean]
_CELLS_AT_ONCE = 1 << 14
_MAX_JOINED_BYTES = 1 << 30


class ConvertStage:
    """Turns chunks as they are stored into chunks with a column for each field.

    Whatever is absent is null; no default is filled in.

    Attributes:
        schema: The type of each field, given the types that the source stores.
        dtypes: What each key is meant to become, for formats whose types depend on that.
    """

    def __init__(self, fields: Mapping[str, Field], first: Fragment, stored: pa.Schema) -> None:
        self._fields, self._stored, self._checked = fields, stored, pa.schema([])
        with error_context(first.name):
            self._types = [column_type(f, stored.field(f.key).type) for f in fields.values()]
        self.schema = pa.schema(zip(fields, self._types, strict=True))
        self.dtypes = {field.key: field.dtype for field in fields.values()}
        self._rules = _number_rules(fields, self._types)
        self._spellings = {
            name: SpellingCheck(field)
            for name, field in fields.items()
            if SpellingCheck.applies_to(field)
        }

    def __call__(self, chunk: Chunk) -> Chunk:
        self._check_types(chunk.batch.schema)
        problems = dict(chunk.problems)
        stored = dict(zip(chunk.batch.schema.names, chunk.batch.columns, strict=True))
        converted = self._convert_joined(chunk, stored)
        columns = []
        for (name, field), kind in zip(self._fields.items(), self._types, strict=True):
            notation = chunk.fragment.notation(field.key)
            if (column := converted.get(name)) is None:
                column = _convert_column(stored[field.key], field, kind, notation, problems)
            check = self._spellings.get(name)
            columns.append(check(column, notation) if check else column)
        batch = pa.record_batch(columns, names=list(self._fields))
        return dataclasses.replace(chunk, batch=batch, problems=problems)

    def _check_types(self, stored: pa.Schema) -> None:
        """Raises if a later file stores a field in a way that cannot be read like the first's."""
        if not stored.equals(self._checked, check_metadata=True):
            for field in self._fields.values():
                column_type(field, stored.field(field.key).type)
                _check_unit(stored.field(field.key), self._stored.field(field.key))
            self._checked = stored

    def _convert_joined(self, chunk: Chunk, stored: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        """Converts short columns of one kind end to end, since a call costs as much as many cells.

        A run of columns that has a bad cell is left out, to be converted one by one.
        """
        rows, notation = len(chunk.batch), chunk.fragment.notation
        is_large = chunk.batch.get_total_buffer_size() > _MAX_JOINED_BYTES
        if is_large or not 0 < rows <= _CELLS_AT_ONCE // 4:
            return {}
        alike: dict[tuple[int, int, int], list[str]] = {}
        for name, rule in self._rules.items():
            key = self._fields[name].key
            if type(kind := stored[key].type) is pa.DataType:  # It has no parameters.
                alike.setdefault((rule, kind.id, id(notation(key))), []).append(name)
        converted, count = {}, _CELLS_AT_ONCE // rows
        runs = [own[at : at + count] for own in alike.values() for at in range(0, len(own), count)]
        for run in runs:
            field, bad = self._fields[run[0]], Problems()
            cells = pa.concat_arrays([stored[self._fields[name].key] for name in run])
            values = convert_values(cells, field, notation(field.key), bad)
            if not bad:
                for at, name in enumerate(run):
                    converted[name] = values.slice(at * rows, rows)
        return converted

    def check_spelling(self, first: Fragment) -> None:
        """Raises now for a spelling in the first rows that would stop the reading later."""
        checked = [self._fields[name] for name in self._spellings]
        fields = {f.key: f for f in checked if f.words or first.notation(f.key).is_text}
        chunk = None
        with contextlib.suppress(ValueError):  # If the rows cannot be read, iterating will tell.
            narrow = dataclasses.replace(first, keys=list(fields))
            chunk = next(decode(narrow, {}), None) if fields else None
        if chunk:
            convert = ConvertStage(fields, first, chunk.batch.schema)
            with error_context(first.name):
                convert(chunk)

    def uniform(self, converted: pa.RecordBatch) -> pa.RecordBatch:
        """Converted rows with a flat list wherever a field may have several values."""
        columns = list(map(_end_to_end, converted.columns))
        lists = list(map(is_list, self._types))
        return with_lists(pa.record_batch(columns, converted.schema.names), lists)


def fill(column: pa.Array, field: Field, role: str, problems: Problems) -> pa.Array:
    """Replaces the nulls of a fixed-shape field by its default."""
    if field.shape is None:
        return column
    size = math.prod(field.shape)
    values = column
    if is_list(column.type):
        whole = lengths_of(column) == size
        values = column.flatten() if whole.all() else column.filter(whole).flatten()
        if not whole.all():
            present = np.repeat(whole, size)
            values = values.take(pa.array(np.cumsum(present) - 1, mask=~present))
    if values.null_count:
        default = field.default_value
        if default is None:
            absent = values.is_null().to_numpy(zero_copy_only=False)
            problem = f"{field.key!r} is missing. Give its numeric_column a default_value."
            if role:
                problem = f"the {role} {field.key!r} is missing. {needs_one(role)}"
            for row in (np.flatnonzero(absent) // size).tolist():
                problems.setdefault(row, problem)
            default = 0
        defaults = np.array(default, numpy_type(value_type(field))).ravel()
        if len(defaults) == 1:
            filler = pa.scalar(defaults[0], values.type)
        else:
            filler = pa.array(np.tile(defaults, len(column)))
        values = pc.call_function("coalesce", [values, filler])
    if is_list(column.type):
        return pa.ListArray.from_arrays(offsets_of(np.full(len(column), size)), values)
    return values


def needs_one(role: str) -> str:
    """The advice for a row that lacks its "label" or "weight"."""
    unless = " Of several labels, those in `optional_labels` may be absent."
    return "Every row needs one." + (unless if role == "label" else "")


def _number_rules(fields: Mapping[str, Field], types: Sequence[pa.DataType]) -> dict[str, int]:
    """A number for each field of single values, the same for all that are converted alike."""
    numbers: dict[Field, int] = {}
    return {
        name: numbers.setdefault(dataclasses.replace(f, key="", default_value=None), len(numbers))
        for (name, f), kind in zip(fields.items(), types, strict=True)
        if not is_list(kind)
    }


def convert_cells(
    cells: pa.Array, field: Field, notation: Notation, problems: Problems
) -> pa.Array:
    """One stored column as `field`, with null for what is absent. Bad rows enter `problems`."""
    return _convert(cells, field, _arrow_type(field, cells.type), notation, problems)


def column_type(field: Field, stored: pa.DataType) -> pa.DataType:
    """The type of a converted field: a list of lists where its steps hold several categories."""
    if _has_sets(field, stored):
        return pa.list_(_arrow_type(field, stored.value_type))
    return _arrow_type(field, stored)


def _convert_column(
    column: pa.Array, field: Field, kind: pa.DataType, notation: Notation, problems: Problems
) -> pa.Array:
    """One stored column as `_convert` gives it, in a `kind` from `column_type`."""
    if not is_nested(kind):
        if _has_sets(field, column.type):
            raise DataError(
                f"{field.key!r} has a step of several values, and the first file's first rows have "
                "none. For TFRecord files, pass "
                f"format=TFRecord(sequence_example=True, several_per_step=[{field.key!r}])."
            )
        return _convert(column, field, kind, notation, problems)
    column, bad = as_list(column), Problems()
    steps = as_list(_convert(column.flatten(), field, kind.value_type, notation, bad))
    offsets = offsets_of(lengths_of(column))
    for step, problem in bad.items():
        problems.setdefault(_row_of(step, offsets), problem)
    return lists_like(column, steps)


def _arrow_type(field: Field, stored: pa.DataType) -> pa.DataType:
    """Returns the type that `_convert` gives a field, or raises if what is stored cannot be one."""
    if not (field.dtype == tf.string or field.dtype.is_integer or field.dtype.is_floating):
        raise DataError(f"{field.key!r} cannot be read as {field.dtype.name}. Read it as a number.")
    allowed = 2 if field.sequence and field.dtype.is_floating else max(len(field.shape or ()), 1)
    depth, inner = 0, stored
    while is_list(inner):
        depth, inner = depth + 1, inner.value_type
    if pa.types.is_struct(inner) and inner.num_fields:
        names = some((repr(f"{field.key}.{member.name}") for member in inner), 5)
        raise DataError(
            f"{field.key!r} is a struct or a map. Read its fields by their names: {names}."
        )
    if depth > allowed:
        raise DataError(
            f"{field.key!r} holds lists nested {depth} deep, and its column takes at most "
            f"{allowed}. Flatten it first."
        )
    if not _is_readable(element_type(inner), field.dtype):
        raise DataError(
            f"{field.key!r} has the type {str(stored):.100}, which cannot be read as "
            f"{field.dtype.name}. Convert it to numbers, text or a list of those first."
        )
    several = depth > 0 if field.shape is None else math.prod(field.shape) > 1
    return pa.list_(value_type(field)) if several else value_type(field)


def _check_unit(stored: pa.Field, first: pa.Field) -> None:
    """Raises if a file counts in another unit than the `first` one does."""
    unit, expected = ((field.metadata or {}).get(UNIT) for field in (stored, first))
    if unit and expected and unit != expected:
        raise DataError(
            f"{stored.name!r} is a {unit.decode()}, but a {expected.decode()} in the first file, "
            "so their numbers cannot be compared. Store all in one unit."
        )


def _is_readable(stored: pa.DataType, dtype: tf.DType) -> bool:
    if isinstance(stored, pa.DenseUnionType):
        return all(_is_readable(branch.type, dtype) for branch in stored)
    if pa.types.is_temporal(stored):
        return dtype == tf.string and not pa.types.is_interval(stored)
    return any(is_kind(stored) for is_kind in [is_text, pa.types.is_null, *_NUMBERS])


def _convert(
    column: pa.Array, field: Field, kind: pa.DataType, notation: Notation, problems: Problems
) -> pa.Array:
    """Returns `column` as `kind`, with null for what is absent: null, NaN and empty text.

    Where any number of values is allowed and `column` holds single ones, they stay single, which
    is much faster to shuffle and pack. A row that does not fit is entered in `problems`,
    and what it holds here means nothing.
    """
    values, offsets = column, None
    while is_list(values.type):
        inner = offsets_of(lengths_of(values))
        if offsets is not None:
            for row in _uneven_rows(offsets, np.diff(inner)):
                problems.setdefault(row, f"{field.key!r} holds lists of different lengths.")
            if field.sequence and field.step_size > 1:
                _check_steps(offsets, np.diff(inner), field, problems)
        values, offsets = values.flatten(), inner if offsets is None else inner[offsets]
    bad: Problems = {}
    values = convert_values(values, field, notation, bad)
    for position, problem in bad.items():
        row = position if offsets is None else _row_of(position, offsets)
        problems.setdefault(row, f"{field.key!r} {problem}")

    if offsets is None:
        if field.shape is None or not is_list(kind):
            return values
        lists = as_list(values)
        values, offsets = lists.values, lists.offsets.to_numpy()
    lengths = np.diff(offsets)
    if field.shape is not None or not is_list(kind):
        size = math.prod(field.shape or ())
        cause = "the first file has" if field.shape is None else f"its shape {field.shape} needs"
        for row in np.flatnonzero((lengths != size) & (lengths != 0)).tolist():
            problems.setdefault(
                row, f"{field.key!r} has {lengths[row]} values, but {cause} {size}."
            )
    if is_list(kind):
        return pa.ListArray.from_arrays(offsets, values, mask=pa.array(lengths == 0))
    if (lengths == 1).all():
        return values
    return values.take(pa.array(offsets[:-1], mask=lengths == 0))


def _row_of(position: int, offsets: np.ndarray) -> int:
    """The row whose list holds the value at a position of the flattened lists."""
    return int(np.searchsorted(offsets, position, "right")) - 1


def _uneven_rows(offsets: np.ndarray, lengths: np.ndarray) -> list[int]:
    """The rows whose inner lists differ in length, and so would shift when flattened."""
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return rows[lengths != lengths[offsets[rows]]].tolist()


def _check_steps(offsets: np.ndarray, sizes: np.ndarray, field: Field, problems: Problems) -> None:
    """Enters the rows whose steps would be cut anew, at other places, once they are flattened."""
    for step in np.flatnonzero((sizes != field.step_size) & (sizes != 0)).tolist():
        problems.setdefault(
            _row_of(step, offsets),
            f"{field.key!r} has a step of {sizes[step]} values, but its shape needs "
            f"{field.step_size}.",
        )


def _end_to_end(column: pa.Array) -> pa.Array:
    """Each row's steps as one list."""
    if not is_nested(column.type):
        return column
    steps = column.flatten()
    offsets = offsets_of(lengths_of(steps))[offsets_of(lengths_of(column))]
    return pa.ListArray.from_arrays(offsets, steps.flatten(), mask=pa.array(np.diff(offsets) == 0))


def _has_sets(field: Field, stored: pa.DataType) -> bool:
    return field.sequence and field.categorical and is_nested(stored)


def check_weights(
    fields: Mapping[str, Field], columns: Mapping[str, pa.Array], problems: Problems
) -> None:
    """Finds the ids that lack a weight, before padding would give them one of zero."""
    for key, field in fields.items():
        for ids in sorted(field.weighs):
            needed = _places(columns[ids], fields[ids].skips_absent_id)
            given = _places(columns[key], False)
            if not np.array_equal(needed, given):
                for row in (np.setdiff1d(needed, given, assume_unique=True) >> 32).tolist():
                    problems.setdefault(
                        row,
                        f"{key!r} lacks a weight for an id of {ids!r}. Give each id one weight, "
                        "at the same position.",
                    )


def _places(column: pa.Array, skips_absent_id: bool) -> np.ndarray:
    """The row and the position of each value, as the halves of one number."""
    lists = as_list(_end_to_end(column))
    lengths, values = lengths_of(lists), lists.flatten()
    starts = (np.arange(len(lists), dtype=np.int64) << 32) - (np.cumsum(lengths) - lengths)
    present = values.is_valid()
    if skips_absent_id and pa.types.is_signed_integer(values.type):
        present = pc.not_equal(values, ABSENT_ID).fill_null(False)
    places = np.repeat(starts, lengths) + np.arange(len(values))
    return places[present.to_numpy(zero_copy_only=False)]
