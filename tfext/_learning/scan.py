"""One pass over files, a table, a dataset or a dict, for `adapt` and `profile`."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import tensorflow as tf

from tfext._core.fields import Field
from tfext._learning.tensor_rows import from_features
from tfext._reading.formats.format import Format
from tfext._reading.pipeline.read import _checked_shard, _checked_split
from tfext._reading.pipeline.rows import windows
from tfext._reading.pipeline.source import scan

_ROWS = 16_384


def scan_rows(
    source: Any,
    fields: Mapping[str, Field],
    format: Format | None,
    split: Any,
    shard: Any,
    skip_bad_rows: bool,
    progress: bool | None,
    title: str,
) -> Iterator[pa.RecordBatch]:
    """Yields the rows that `read` would, with null for what is absent.

    All batches but the last have one size, so that no result depends on how the source is cut.
    """
    from tqdm.auto import tqdm  # In a notebook it imports the widgets, or warns of their lack.

    if isinstance(source, tf.data.Dataset | Mapping):
        if skip_bad_rows or any(option is not None for option in (format, split, shard)):
            raise ValueError(
                "`format`, `split`, `shard` and `skip_bad_rows` are for files and tables. Leave "
                "them out, and pass only the rows that you mean."
            )
        batches = from_features(source, fields, _ROWS)
    else:
        shard = (0, 1) if shard is None else _checked_shard(shard)
        split = (0, 1) if split is None else _checked_split(split)
        batches = scan(
            source, fields, format=format, shard=shard, split=split, skip_bad_rows=skip_bad_rows
        )
    hidden = None if progress is None else not progress
    with tqdm(desc=title, unit=" rows", unit_scale=True, disable=hidden) as bar:
        for rows in windows(batches, _ROWS, _ROWS):
            yield rows
            bar.update(len(rows))
