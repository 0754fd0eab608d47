"""Finds the ids that lack a weight, before padding would give them one of zero."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext._core.fields import ABSENT_ID, Field
from tfext._reading.pipeline.convert import Problems, as_list
from tfext._reading.pipeline.steps import end_to_end


def check_weights(
    fields: Mapping[str, Field], columns: Mapping[str, pa.Array], problems: Problems
) -> None:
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
