"""What an Estimator writes into its `model_dir`: checkpoints, and event files for TensorBoard."""

import fnmatch
import glob
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Self

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.compat import v1

from tfext._core import file_system, files_in, local_copy, names_in
from tfext._training import MARK, ByName, CheckpointFolder, NamedCheckpoint
from tfext.estimator._config import RunConfig
from tfext.migrate import RESUMED, resumed_in


class ModelDir:
    """Adds checkpoints to a `model_dir`, and deletes the old ones that tfext wrote.

    Attributes:
        folder: Where they go: into a subfolder, if the `model_dir` has TensorFlow's own.
    """

    def __init__(self, config: RunConfig) -> None:
        top, resumed = config.model_dir, os.path.join(config.model_dir, RESUMED)
        stays = not resumed_in(top) and all(map(is_ours, _checkpoints_in(top)))
        self.folder = top if stays else resumed
        if not stays and any(map(_is_foreign, _checkpoints_in(resumed))):
            raise ValueError(
                f"New checkpoints would go to {resumed!r}, which holds some that tfext did not "
                "write. Move those, or give a new model_dir and this one as warm_start_from."
            )
        self._checkpoints = CheckpointFolder(
            self.folder,
            keep=config.keep_checkpoint_max,
            keep_every_hours=config.keep_checkpoint_every_n_hours,
        )

    def save(self, step: int, write: Callable[[str], object]) -> str:
        """Returns the prefix of a new checkpoint, which `write` has written at a local prefix."""
        return self._checkpoints.save(ByName(write), step)


def _checkpoints_in(folder: str) -> set[str]:
    names = [name for name in names_in(folder) if name.endswith(".index")]
    held = {os.path.join(folder, name.removesuffix(".index")) for name in names}
    if latest := CheckpointFolder(folder).latest():
        held.add(latest)
    return held


def _is_foreign(prefix: str) -> bool:
    """Whether another program wrote it. A damaged one must not keep a run from going on."""
    try:
        return not NamedCheckpoint(prefix).is_ours
    except ValueError:
        return False


def is_ours(path: str) -> bool:
    """Whether tfext wrote this checkpoint or export. Nothing else is ever deleted."""
    try:
        return NamedCheckpoint(path).is_ours
    except ValueError:
        return False


def mark_as_ours(prefix: str) -> None:
    """Adds to a local checkpoint the tensor which says that tfext may delete it."""
    if is_ours(prefix):
        return
    folder, name = os.path.split(prefix)
    with tempfile.TemporaryDirectory(dir=folder) as scratch, tf.Graph().as_default():
        for path in [f"{prefix}.index", *glob.glob(f"{glob.escape(prefix)}.data-*")]:
            shutil.move(path, scratch)
        parts = [os.path.join(scratch, name), os.path.join(scratch, MARK)]
        mark = tf.raw_ops.SaveV2(
            prefix=parts[1], tensor_names=[MARK], shape_and_slices=[""], tensors=["{}"]
        )
        with tf.control_dependencies([mark]), v1.Session() as session:
            session.run(
                tf.raw_ops.MergeV2Checkpoints(
                    checkpoint_prefixes=parts, destination_prefix=prefix, delete_old_dirs=False
                )
            )


class LogFolder:
    """Gives TensorFlow's writers a `path`: the folder or, if they cannot open it, a local one."""

    def __init__(self, folder: str) -> None:
        self._folder, self._system = folder, file_system(folder)
        is_direct = self._system.is_known_to_tensorflow
        self._local = None if is_direct else tempfile.TemporaryDirectory()
        self.path = self._local.name if self._local else folder

    def upload(self) -> None:
        """Copies what has been written so far to the folder."""
        if self._local is None:
            return
        for name in files_in(self.path):
            self._system.upload(os.path.join(self.path, name), os.path.join(self._folder, name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._local:
            with self._local:
                self.upload()


class Events(LogFolder):
    """A new event file in `folder`, made with the first event. TensorBoard need not be there."""

    _file: tf.io.TFRecordWriter | None = None

    def write(self, step: int, **content: object) -> None:
        if self._file is None:
            tf.io.gfile.makedirs(self.path)
            # TensorBoard reads a folder's files in the order of their names.
            name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"
            self._file = tf.io.TFRecordWriter(os.path.join(self.path, name))
            self.write(0, file_version="brain.Event:2")
        self._file.write(v1.Event(wall_time=time.time(), step=step, **content).SerializeToString())
        self._file.flush()

    def summarize(self, step: int, values: Mapping[str, np.ndarray | float | bytes]) -> None:
        """Writes numbers, arrays and serialized summaries, each under its key."""
        summary = v1.Summary()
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


def _parsed(serialized: bytes) -> list[v1.Summary.Value]:
    try:
        return list(v1.Summary.FromString(serialized).value)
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


def _events(path: str) -> Iterator[v1.Event]:
    with local_copy(path, "events") as copy:
        try:
            yield from v1.train.summary_iterator(copy)
        except tf.errors.DataLossError:  # Its writer was killed, or is still at work.
            return
