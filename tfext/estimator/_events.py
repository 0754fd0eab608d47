"""Event files for TensorBoard, which need not be installed."""

import os
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

_Event = tf.compat.v1.Event


class Events:
    """A new event file in `folder`, which is made with the first event."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._file: tf.io.TFRecordWriter | None = None

    def write(self, step: int, **content: Any) -> None:
        if self._file is None:
            tf.io.gfile.makedirs(self._folder)
            # TensorBoard reads a folder's files in the order of their names.
            name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"
            self._file = tf.io.TFRecordWriter(os.path.join(self._folder, name))
            self.write(0, file_version="brain.Event:2")
        self._file.write(_Event(wall_time=time.time(), step=step, **content).SerializeToString())
        self._file.flush()

    def summarize(self, step: int, values: Mapping[str, Any]) -> None:
        """Writes numbers, arrays and serialized summaries, each under its key."""
        summary = tf.compat.v1.Summary()
        for tag, value in values.items():
            if isinstance(value, bytes):
                for number, each in enumerate(_parsed(value)):
                    each.tag = f"{tag}/{number}"
                    summary.value.append(each)
            elif np.ndim(value) == 0:
                summary.value.add(tag=tag, simple_value=float(value))
            else:
                summary.value.add(tag=tag, tensor=tf.make_tensor_proto(value))
        self.write(step, summary=summary)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._file is not None:
            self._file.close()


def _parsed(serialized: bytes) -> list[Any]:
    try:
        return list(tf.compat.v1.Summary.FromString(serialized).value)
    except DecodeError:  # The metric is plain text.
        return []


def read_scalars(pattern: str) -> dict[int, dict[str, float]]:
    """The values in the event files that match, by step, in the order of the steps."""
    found: dict[int, dict[str, float]] = {}
    for event in _events(pattern):
        for value in event.summary.value:
            if value.HasField("simple_value"):
                found.setdefault(event.step, {})[value.tag] = value.simple_value
    return dict(sorted(found.items()))


def _events(pattern: str) -> Iterator[Any]:
    for path in sorted(tf.io.gfile.glob(pattern)):
        try:
            yield from tf.compat.v1.train.summary_iterator(path)
        except tf.errors.DataLossError:  # Its writer was killed, or is still at work.
            continue
