"""Gives the scores of a DataFrame its index, since pandas assigns a column by that."""

import contextlib
import json
from typing import Any

import numpy as np
import pyarrow as pa


def with_index(scores: pa.Table, frame: Any, positions: np.ndarray, adds_columns: bool) -> pa.Table:
    """A table whose `to_pandas()` has the labels of the frame's rows at these positions.

    As in Arrow's `from_pandas`, a range is just noted, and any other index takes a column a level.
    """
    import pandas as pd

    index = frame.index if len(positions) == len(frame) else frame.index.take(positions)
    if not isinstance(index, pd.RangeIndex) and not adds_columns:
        return scores
    if index.names == [None] and index.equals(pd.RangeIndex(len(index))):
        return scores
    stored = _stored(index)
    notes = stored.schema.pandas_metadata | {"column_indexes": []}
    names = [None if name is None else str(name) for name in index.names]
    for level, name in zip([*notes["columns"], *notes["index_columns"]], names, strict=False):
        level["name"] = name
    for field, column in zip(stored.schema, stored.columns, strict=True):
        scores = scores.append_column(field, column)
    return scores.replace_schema_metadata({"pandas": json.dumps(notes)})


def _stored(index: Any) -> pa.Table:
    """Without their names, the levels get columns that no kept field or output clashes with."""
    import pandas as pd

    unnamed = index.set_names([None] * index.nlevels)
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        stored = pa.Table.from_pandas(pd.DataFrame(index=unnamed))
        if stored.to_pandas().index.equals(index):
            return stored
    # Arrow cannot hold labels of mixed types. With none at all, pandas refuses to align the rows.
    return pa.Table.from_pandas(pd.DataFrame(index=np.full(len(index), np.nan)))
