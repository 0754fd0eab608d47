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

from tfext._examples import stored_dtype
from tfext.export._interface import Interface, ServedFeature
from tfext.export._model import method_of
from tfext.export._signatures import Signature

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"
_MODEL_NAME = b"tfext warm-up"  # A server ignores it. It tells our file from a user's.
_LOG_FIELDS = {tf.saved_model.CLASSIFY_METHOD_NAME: 2, tf.saved_model.REGRESS_METHOD_NAME: 3}
_PREDICT_LOG = 6
_LISTS = {tf.string: "bytes_list", tf.float32: "float_list", tf.int64: "int64_list"}
# A text and a number for all features, tried in turn, since a model may refuse some values.
_MADE_UP = [("1", 1), ("", 1), ("", 0)]
_TIME = "2000-01-01T00:00:00"


def write(folder: str, interface: Interface, signatures: Mapping[str, Signature]) -> None:
    """Each request is one row, which no limit on a server's batches refuses."""
    for text, number in _MADE_UP:
        row = {key: _made_up(each, text, number) for key, each in interface.features.items()}
        # A server would not load a model whose warm-up fails.
        with contextlib.suppress(tf.errors.OpError):
            records = list(_records(row, interface, signatures))
            break
    else:
        warnings.warn(
            "The export has no warm-up requests, since the model refuses a made-up row. Its first "
            f"call will be slow, unless you add your own as {WARM_UP_FILE}.",
            stacklevel=3,
        )
        return
    os.makedirs(os.path.dirname(path := os.path.join(folder, WARM_UP_FILE)), exist_ok=True)
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)


def is_ours(content: bytes) -> bool:
    """Whether we wrote every record of such a file."""
    while True:
        end = 16 + int.from_bytes(content[:8], "little")  # With its length and two checksums.
        if _MODEL_NAME not in content[:end]:
            return False
        if not (content := content[end:]):
            return True


def _made_up(feature: ServedFeature, text: str, number: int) -> np.ndarray:
    """A batch of one row, whose lists have one step."""
    field, shape = feature.field, [1, *(size or 1 for size in feature.row)]
    if None in feature.row and math.prod(shape) % field.step_size:
        shape[len(feature.row) - feature.row[::-1].index(None)] = field.step_size
    if feature.dtype == tf.string:
        return np.full(shape, (_TIME if text and field.is_time else text).encode(), object)
    is_id = field.categorical and not field.is_time
    return np.full(shape, 0 if is_id else number, feature.dtype.as_numpy_dtype)


def _records(
    row: Mapping[str, np.ndarray], interface: Interface, signatures: Mapping[str, Signature]
) -> Iterator[bytes]:
    """The serialized requests, each of which has been tried."""
    names = interface.names
    tensors = {
        names[key]: tf.constant(value, interface.features[key].dtype) for key, value in row.items()
    }
    for each in interface.lengths:
        tensors[names[each]] = tf.constant([row[each.key].shape[each.axis]])
    parts = {"examples": interface.per_row, "context": interface.context}
    examples = {name: tf.constant([_example(row, interface, keys)]) for name, keys in parts.items()}
    for name, (function, shapes) in signatures.items():
        spec = _field(1, _field(1, _MODEL_NAME), _field(3, name.encode()))
        if log := _LOG_FIELDS.get(method_of(name)):
            example = _example(row, interface, row)
            yield _field(log, _field(1, spec, _field(2, _field(1, _field(1, example)))))
            continue
        inputs = {key: (examples if name == "serving_examples" else tensors)[key] for key in shapes}
        function(list(inputs.values()))
        protos = {key: tf.make_tensor_proto(x).SerializeToString() for key, x in inputs.items()}
        pairs = [_field(2, _field(1, key.encode()), _field(2, x)) for key, x in protos.items()]
        yield _field(_PREDICT_LOG, _field(1, spec, *pairs))


def _example(row: Mapping[str, np.ndarray], interface: Interface, keys: Iterable[str]) -> bytes:
    features = {}
    for key in keys:
        dtype = interface.stored.get(key, stored_dtype(interface.features[key].field.dtype))
        values = row[key].ravel()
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
