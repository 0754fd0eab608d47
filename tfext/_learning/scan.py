"""One pass over files, a table, a dataset or a dict, for `adapt` and `profile`."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import tensorflow as tf

from tfext._core.fields import Field
from tfext._core.progress import progress_bar
from tfext._learning.tensor_rows import from_features
from tfext._reading import Format, Selection, scan, windows

_ROWS = 16_384


def scan_rows(
    source: Any,
    fields: Mapping[str, Field],
    format: Format | None,
    selection: Selection,
    progress: bool | None,
    title: str,
) -> Iterator[pa.RecordBatch]:
    """Yields the rows that `read` would, with null for what is absent.

    All batches but the last have one size, so that no result depends on how the source is cut.
    """
    if isinstance(source, tf.data.Dataset | Mapping):
        if format is not None or selection.is_given:
            raise ValueError(
                "`format`, `where`, `split`, `sample`, `shard` and `skip_bad_rows` are for files "
                "and tables. Leave them out, and pass only the rows that you mean."
            )
        batches = from_features(source, fields, _ROWS)
    else:
        batches = scan(source, [f.key for f in fields.values()], format, selection).values(fields)
    with progress_bar(title, progress) as bar:
        for rows in windows(batches, _ROWS, _ROWS):
            yield rows
            bar.update(len(rows))
