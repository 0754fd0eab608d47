"""The click workload: 13 numbers and 26 hashed strings a row, shaped like Criteo's logs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import tensorflow as tf

import tfext

LABEL = "label"
NUMERIC = [f"I{number}" for number in range(1, 14)]
CATEGORICAL = [f"C{number}" for number in range(1, 27)]
BUCKETS = 100_000
DIMENSION = 16
HIDDEN_UNITS = (256, 128)
ZIPF = 1.1


def click_columns(fc: Any, *, buckets: int = BUCKETS) -> list[Any]:
    """The columns, made by `fc`: either `tfext.feature_column` or `tf.feature_column`."""
    hashed = [fc.categorical_column_with_hash_bucket(key, buckets) for key in CATEGORICAL]
    numeric = [fc.numeric_column(key) for key in NUMERIC]
    return numeric + [fc.embedding_column(column, DIMENSION) for column in hashed]


def click_model(*, buckets: int = BUCKETS, **options: Any) -> keras.Model:
    columns = click_columns(tfext.feature_column, buckets=buckets)
    return tfext.models.dnn(columns, hidden_units=HIDDEN_UNITS, **options)


def click_table(rows: int, *, seed: int = 0) -> pa.Table:
    """Random rows. Strings are 8 hex digits of Zipf-distributed ids; the label can be learned."""
    random = np.random.default_rng(seed)
    numbers = random.standard_normal((len(NUMERIC), rows)).round(3).astype(np.float32)
    ranks = random.zipf(ZIPF, (len(CATEGORICAL), rows)).astype(np.uint32)
    ids = (ranks + np.arange(len(CATEGORICAL), dtype=np.uint32)[:, None] * 7919) * 2654435761
    digits = np.frombuffer(ids.astype(">u4").tobytes().hex().encode(), "S8").reshape(ids.shape)
    logit = numbers[0] - numbers[1] / 2 + ranks[0] % 2 - ranks[1] % 3 / 2 - 1
    return pa.table(
        {
            LABEL: (random.logistic(size=rows) < logit).astype(np.int64),
            **dict(zip(NUMERIC, numbers, strict=True)),
            **{key: pa.array(digits[i], pa.string()) for i, key in enumerate(CATEGORICAL)},
        }
    )


def write_csv(table: pa.Table, path: Path) -> None:
    with path.open("wb") as file:
        file.write(",".join(table.column_names).encode() + b"\n")
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(table, file, options)


def write_parquet(table: pa.Table, path: Path) -> None:
    pyarrow.parquet.write_table(table, path)


def write_tfrecord(table: pa.Table, path: Path) -> None:
    """Writes one `tf.Example` a row, in bulk: one at a time takes minutes for a million."""

    def encode(message: str, **fields: tf.Tensor) -> tf.Tensor:
        values = [tf.reshape(value, [len(value), -1]) for value in fields.values()]
        sizes = tf.tile([[value.shape[1] for value in values]], [len(values[0]), 1])
        return tf.io.encode_proto(sizes, values, list(fields), f"tensorflow.{message}")

    def feature(column: pa.ChunkedArray) -> tf.Tensor:
        values = tf.constant(column.to_numpy())
        kind = {tf.string: "Bytes", tf.int64: "Int64", tf.float32: "Float"}[values.dtype]
        return encode("Feature", **{f"{kind.lower()}_list": encode(f"{kind}List", value=values)})

    entries = [
        encode("Features.FeatureEntry", key=tf.fill([len(table)], key), value=feature(table[key]))
        for key in table.column_names
    ]
    records = encode("Example", features=encode("Features", feature=tf.stack(entries, 1)))
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records.numpy():
            writer.write(record)


WRITERS: dict[str, Callable[[pa.Table, Path], None]] = {
    "csv": write_csv,
    "parquet": write_parquet,
    "tfrecord": write_tfrecord,
}


def write_click_shards(folder: Path, extension: str, rows: int, *, shards: int = 8) -> str:
    """Writes `rows` rows, the same for each extension in `WRITERS`, and returns their glob."""
    folder.mkdir(parents=True, exist_ok=True)
    for shard in range(shards):
        table = click_table(len(range(shard, rows, shards)), seed=shard)
        WRITERS[extension](table, folder / f"click-{shard:03}.{extension}")
    return str(folder / f"click-*.{extension}")
