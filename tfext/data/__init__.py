"""Input pipelines: files to batches by way of the columns, interleaving and mixing.

These rules hold for every function that takes a source.

## Files

Each file is read once, unless a list names it twice. Folders and globs skip hidden, unfinished and
backup files, and the markers and logs of Spark, Beam, Athena and the like; name such a file to read
it. Except in TFRecord, a field's name may differ from its key in case and outer spaces.

A URI goes through `tf.io.gfile` if that knows its scheme, and otherwise through Arrow. An S3 server
of your own goes in `AWS_ENDPOINT_URL`. The extra `io` adds tensorflow-io's file systems, which read
`S3_ENDPOINT` and need TensorFlow 2.16. Its S3 client aborts the process as Python exits, so end
with `os._exit(0)` if the exit status matters.

## Values

A string column gets one text for a value, whatever its stored unit or scale: `8`, `True`, `-0.25`,
`2024-01-02` for a date or midnight, `2024-01-02 03:04:05.5` in UTC, and a duration's seconds. A
value that a vocabulary lists only in another spelling, such as `TRUE` for `True`, is an error.

A field's type may differ between files, but it holds lists only if it does in the first file. A
fixed-shape tensor fills a numeric column's shape, and other extension types are read as they are
stored. A sparse Spark vector may have 4,194,304 dense numbers.

A last row of totals is left out of a DataFrame or a small Parquet file as it is of a `Csv`, except
where each row gets a result: in `predict`, and in `read` without a label.

## Choosing rows

- In `where`, NaN, empty text and an empty list are null, so `rate != 3` keeps no row without a
  rate. Text is read as the number, boolean or ISO 8601 time that it is compared to; `cast` it to
  compare two CSV fields. A float32 equals the number that it prints as.
- For `split_by`, 7, 7.0 and "007" are one key, as are texts that differ only in case. All rows
  without a key are on one side.
- Without `split_by`, a file of under 384 rows among others also splits by its first bytes. It
  splits otherwise when it is read alone, or once it grows past that length.
- `sample` keeps the same rows in every epoch. To `adapt` on them, pass the same `label` and `seed`.

## Order

Shards are assigned before shuffling, so workers need no common seed. The shuffle buffer holds at
most 512 MiB. Shuffling opens fewer Parquet files at once where they would take over 320 MiB. `read`
cannot notice a file that is sorted by a label that you compute later.

`start_step` reads the current epoch again up to that step. To skip whole epochs it needs the number
of rows, so it reads a CSV, TFRecord or Avro source once. Ctrl-C ends a read within two seconds,
except while TFRecord files skip to `start_step`; it may surface as a `RuntimeError`.
"""

from tfext._learning import history, profile
from tfext._reading import (
    Avro,
    Csv,
    Format,
    Parquet,
    TFRecord,
    interleave,
    interleave_order,
    make_input_fn,
    mix,
    plot_interleave,
    read,
)

__all__ = [
    "Avro",
    "Csv",
    "Format",
    "Parquet",
    "TFRecord",
    "history",
    "interleave",
    "interleave_order",
    "make_input_fn",
    "mix",
    "plot_interleave",
    "profile",
    "read",
]
