"""A request for each signature, which TensorFlow Serving runs before it takes any other.

They are its `PredictionLog` messages, which are few enough to need no package of its own. Their one
row is made up, so that no record of a user's gets into an export.
"""

import contextlib
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from tfext._core import read_bytes
from tfext.export._features import ServedFeature
from tfext.export._requests import Requests
from tfext.export._signatures import Signature

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"
_MODEL_NAME = b"tfext warm-up"  # A server ignores it. It tells our file from a user's.
_LOG_FIELDS = {
    tf.saved_model.CLASSIFY_METHOD_NAME: 2,
    tf.saved_model.REGRESS_METHOD_NAME: 3,
    tf.saved_model.PREDICT_METHOD_NAME: 6,
}
_LISTS = {tf.string: "bytes_list", tf.float32: "float_list", tf.int64: "int64_list"}
# A text and a number for all features, tried in turn, since a model may refuse some values.
_MADE_UP = [("1", 1), ("", 1), ("", 0)]
_TIME = "2000-01-01T00:00:00"


def write_warm_up(folder: str, requests: Requests, signatures: Mapping[str, Signature]) -> None:
    """Writes requests to warm a server up: of one row, which no limit on batches refuses."""
    for text, number in _MADE_UP:
        row = {key: _made_up(each, text, number) for key, each in requests.features.items()}
        # A server would not load a model whose warm-up fails.
        with contextlib.suppress(tf.errors.OpError):
            records = list(_records(row, requests, signatures))
            break
    else:
        warnings.warn(
            "The export has no warm-up requests, since the model refuses a made-up row. Its first "
            f"call will be slow, unless you add your own as {WARM_UP_FILE}.",
            stacklevel=3,
        )
        return
    path = os.path.join(folder, WARM_UP_FILE)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)


def has_our_warm_up(folder: str) -> bool:
    """Whether we wrote every record of the folder's file of requests."""
    content = read_bytes(f"{folder}/{WARM_UP_FILE}")
    while True:
        end = 16 + int.from_bytes(content[:8], "little")  # With its length and two checksums.
        if _MODEL_NAME not in content[:end]:
            return False
        content = content[end:]
        if not content:
            return True


def _made_up(feature: ServedFeature, text: str, number: int) -> np.ndarray:
    """A batch of one row, whose lists have one step."""
    field, shape = feature.field, [1, *(size or 1 for size in feature.row)]
    if None in feature.row and math.prod(shape) % field.step_size:
        last_open = max(axis for axis, size in enumerate(feature.row, 1) if size is None)
        shape[last_open] = field.step_size
    if feature.dtype == tf.string:
        return np.full(shape, (_TIME if text and field.is_time else text).encode(), object)
    is_id = field.categorical and not field.is_time
    return np.full(shape, 0 if is_id else number, feature.dtype.as_numpy_dtype)


def _records(
    row: Mapping[str, np.ndarray], requests: Requests, signatures: Mapping[str, Signature]
) -> Iterator[bytes]:
    """The serialized requests, each of which has been tried."""
    tensors = {
        requests.names[key]: tf.constant(value, requests.features[key].dtype)
        for key, value in row.items()
    }
    for length in requests.lengths:
        tensors[length.name] = tf.constant([row[length.key].shape[length.axis]])
    records = {
        "examples": tf.constant([_example(row, requests, requests.per_row)]),
        "context": tf.constant([_example(row, requests, requests.context)]),
    }
    for name, (function, shapes, method) in signatures.items():
        model_spec = _field(1, _field(1, _MODEL_NAME), _field(3, name.encode()))
        if method == tf.saved_model.PREDICT_METHOD_NAME:
            given = records if name == "serving_examples" else tensors
            function([given[key] for key in shapes])
            inputs = [_field(2, _named_tensor(key, given[key])) for key in shapes]
        else:
            example_list = _field(1, _field(1, _example(row, requests, row)))
            inputs = [_field(2, example_list)]
        yield _field(_LOG_FIELDS[method], _field(1, model_spec, *inputs))


def _named_tensor(name: str, tensor: tf.Tensor) -> bytes:
    return _field(1, name.encode()) + _field(2, tf.make_tensor_proto(tensor).SerializeToString())


def _example(row: Mapping[str, np.ndarray], requests: Requests, keys: Iterable[str]) -> bytes:
    features = {}
    for key in keys:
        dtype, values = requests.example_dtype(key), row[key].ravel()
        if values.dtype == object and dtype != tf.string:  # Its records store numbers.
            values = np.ones(values.shape)
        listed = {"value": values.astype(dtype.as_numpy_dtype).tolist()}
        features[key] = tf.train.Feature(**{_LISTS[dtype]: listed})
    return tf.train.Example(features={"feature": features}).SerializeToString()


def _field(number: int, *parts: bytes) -> bytes:
    """A field of a protocol buffer that holds text, or a message of these fields."""
    content = b"".join(parts)
    head, size = [number << 3 | 2], len(content)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + content
