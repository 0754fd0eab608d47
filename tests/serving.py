"""Requests for an exported model, made from rows: dicts of one list of values per key."""

import tensorflow as tf


def feature(values):
    if not values:
        return tf.train.Feature()
    if isinstance(values[0], str):
        return tf.train.Feature(bytes_list={"value": [value.encode() for value in values]})
    kind = "float_list" if isinstance(values[0], float) else "int64_list"
    return tf.train.Feature(**{kind: {"value": values}})


def examples(rows):
    """Serialized tf.Examples, which leave out a key that has no values."""
    return tf.constant(
        [
            tf.train.Example(
                features={"feature": {key: feature(v) for key, v in row.items() if v}}
            ).SerializeToString()
            for row in rows
        ]
    )


def batch(rows, layout):
    """The rows as "dense", "sparse" or "ragged" tensors. Full rows of floats are always dense."""
    features = {}
    for key in rows[0]:
        ragged = tf.ragged.constant([row[key] for row in rows], ragged_rank=1)
        ragged = tf.cast(ragged, tf.int64) if ragged.dtype.is_integer else ragged
        is_full = ragged.dtype.is_floating and len({len(row[key]) for row in rows}) == 1
        if layout == "dense" or is_full:
            padding = {tf.string: "", tf.int64: -1, tf.float32: 0.0}[ragged.dtype]
            features[key] = ragged.to_tensor(padding)
        else:
            features[key] = ragged.to_sparse() if layout == "sparse" else ragged
    return features
