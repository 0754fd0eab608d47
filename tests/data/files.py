"""Writes rows in each format, and reads batches back as plain Python."""

import csv
import itertools

import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf

from tfext import feature_column as fc


def text(key):
    return fc.categorical_column_with_hash_bucket(key, 100)


def integer(key):
    return fc.categorical_column_with_hash_bucket(key, 100, tf.int64)


def rows_of(tensor):
    """Each row as a list. A sparse tensor's gaps are None, and it has no padding."""
    if not isinstance(tensor, tf.SparseTensor):
        return decoded(tensor.numpy().tolist())
    rows = [[] for _ in range(int(tensor.dense_shape[0]))]
    for (row, position), value in zip(tensor.indices.numpy(), rows_of(tensor.values), strict=True):
        rows[row] += [None] * (position - len(rows[row])) + [value]
    return rows


def decoded(value):
    if isinstance(value, list):
        return [decoded(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


def collect(dataset):
    """All rows of a dataset of features, by key."""
    rows = {key: [] for key in dataset.element_spec}
    for batch in dataset:
        for key, tensor in batch.items():
            rows[key] += rows_of(tensor)
    return rows


def scalars(dataset):
    return {key: [value for [value] in rows] for key, rows in collect(dataset).items()}


def fault(dataset):
    """The message that ends the iteration."""
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        list(dataset)
    return caught.value.message


def write_csv(path, columns):
    def cell(value):
        return "|".join(map(str, value)) if isinstance(value, list) else value

    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(cell, row) for row in zip(*columns.values(), strict=True))
    return path


def write_parquet(path, columns):
    pyarrow.parquet.write_table(pa.table(columns), path, row_group_size=7)
    return path


def feature(value):
    values = value if isinstance(value, list) else [] if value is None else [value]
    if not values:
        return tf.train.Feature()
    if isinstance(values[0], str):
        return tf.train.Feature(bytes_list={"value": [item.encode() for item in values]})
    kind = "float_list" if isinstance(values[0], float) else "int64_list"
    return tf.train.Feature(**{kind: {"value": values}})


def write_records(path, messages, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for message in messages:
            writer.write(message.SerializeToString())
    return path


def write_tfrecord(path, columns, compression=""):
    rows = (zip(columns, row, strict=True) for row in zip(*columns.values(), strict=True))
    features = ({key: feature(value) for key, value in row if value is not None} for row in rows)
    examples = (tf.train.Example(features=tf.train.Features(feature=row)) for row in features)
    return write_records(path, examples, compression)


WRITERS = {"csv": write_csv, "parquet": write_parquet, "tfrecord": write_tfrecord}


def write(folder, extension, columns, name="rows"):
    return WRITERS[extension](folder / f"{name}.{extension}", columns)


def shards(folder, lengths, extension="csv"):
    """Writes files whose ids count up from 0 across them."""
    edges = itertools.pairwise([0, *itertools.accumulate(lengths)])
    for number, edge in enumerate(edges):
        write(folder, extension, {"id": list(range(*edge))}, f"part-{number:02}")
    return folder


def batches(dataset):
    return [batch["id"].ravel().tolist() for batch in dataset.as_numpy_iterator()]


def ids(dataset):
    return sum(batches(dataset), [])
