"""Completes converted rows: puts in the defaults, and finds what is absent and has none."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext._core import ABSENT_ID, Field
from tfext._reading.formats import Problems
from tfext._reading.formats.arrays import as_list, is_list, offsets_of
from tfext._reading.pipeline.convert import end_to_end
from tfext._reading.pipeline.values import numpy_type, value_type


def missing(field: Field, role: str) -> str:
    if role:
        return f"the {role} {field.key!r} is missing. {needs_one(role)}"
    return f"{field.key!r} is missing. Give its numeric_column a default_value."


def needs_one(role: str) -> str:
    unless = " Of several labels, those in `optional_labels` may be absent."
    return "Every row needs one." + (unless if role == "label" else "")


def fill(column: pa.Array, field: Field, role: str, problems: Problems) -> pa.Array:
    """Replaces the nulls of a fixed-shape field by its default."""
    if field.shape is None:
        return column
    size = math.prod(field.shape)
    values = column
    if is_list(column.type):
        whole = pc.list_value_length(column).fill_null(0).to_numpy() == size
        values = column.flatten() if whole.all() else column.filter(whole).flatten()
        if not whole.all():
            places = np.cumsum(present := np.repeat(whole, size)) - 1
            values = values.take(pa.array(places, mask=~present))
    if values.null_count:
        default = field.default_value
        if default is None:
            absent = values.is_null().to_numpy(zero_copy_only=False)
            for row in (np.flatnonzero(absent) // size).tolist():
                problems.setdefault(row, missing(field, role))
            default = 0
        defaults = np.array(default, numpy_type(value_type(field))).ravel()
        if len(defaults) == 1:
            fill = pa.scalar(defaults[0], values.type)
        else:
            fill = pa.array(np.tile(defaults, len(column)))
        values = pc.call_function("coalesce", [values, fill])
    if is_list(column.type):
        return pa.ListArray.from_arrays(offsets_of(np.full(len(column), size)), values)
    return values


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
                    problems.setdefault(row, lacks_weight(key, ids))


def lacks_weight(key: str, ids: str) -> str:
    fix = "Give each id one weight, at the same position."
    return f"{key!r} lacks a weight for an id of {ids!r}. {fix}"


def _places(column: pa.Array, skips_absent_id: bool) -> np.ndarray:
    """The row and the position of each value, as the halves of one number."""
    lists = as_list(end_to_end(column))
    lengths, values = pc.list_value_length(lists).fill_null(0).to_numpy(), lists.flatten()
    starts = (np.arange(len(lists), dtype=np.int64) << 32) - (np.cumsum(lengths) - lengths)
    present = values.is_valid()
    if skips_absent_id and pa.types.is_signed_integer(values.type):
        present = pc.not_equal(values, ABSENT_ID).fill_null(False)
    places = np.repeat(starts, lengths) + np.arange(len(values))
    return places[present.to_numpy(zero_copy_only=False)]
