"""Event files for TensorBoard, which need not be installed."""

import fnmatch
import os
import pathlib
import re
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext._core import file_system, files_in, read_bytes

_Event = tf.compat.v1.Event


class LogFolder:
    """Gives TensorFlow's writers a `path`: the folder or, if they cannot open it, a local one."""

    def __init__(self, folder: str) -> None:
        self._folder, self._system = folder, file_system(folder)
        is_direct = self._system.is_known_to_tensorflow
        self._local = None if is_direct else tempfile.TemporaryDirectory()
        self.path = self._local.name if self._local else folder

    def upload(self) -> None:
        """Copies what has been written so far to the folder."""
        for name in files_in(self.path) if self._local else ():
            self._system.upload(os.path.join(self.path, name), os.path.join(self._folder, name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._local:
            with self._local:
                self.upload()


class Events(LogFolder):
    """A new event file in `folder`, which is made with the first event."""

    _file: tf.io.TFRecordWriter | None = None

    def write(self, step: int, **content: Any) -> None:
        if self._file is None:
            tf.io.gfile.makedirs(self.path)
            # TensorBoard reads a folder's files in the order of their names.
            name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"
            self._file = tf.io.TFRecordWriter(os.path.join(self.path, name))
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

    def __exit__(self, *error: object) -> None:
        if self._file is not None:
            self._file.close()
        super().__exit__(*error)


def _parsed(serialized: bytes) -> list[Any]:
    try:
        return list(tf.compat.v1.Summary.FromString(serialized).value)
    except DecodeError:  # The metric is plain text.
        return []


def read_scalars(folder: str, pattern: str) -> dict[int, dict[str, float]]:
    """The values in the event files whose paths within `folder` match, by step and in order."""
    found: dict[int, dict[str, float]] = {}
    fixed = os.path.dirname(re.split(r"[*?[]", pattern)[0])  # No other folder need be listed.
    folder, pattern = os.path.join(folder, fixed).rstrip("/"), pattern[len(fixed) :].lstrip("/")
    for name in sorted(fnmatch.filter(files_in(folder), pattern)):
        for event in _events(os.path.join(folder, name)):
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    found.setdefault(event.step, {})[value.tag] = value.simple_value
    return dict(sorted(found.items()))


def _events(path: str) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as scratch:
        (copy := pathlib.Path(scratch, "events")).write_bytes(read_bytes(path))
        try:
            yield from tf.compat.v1.train.summary_iterator(str(copy))
        except tf.errors.DataLossError:  # Its writer was killed, or is still at work.
            return
