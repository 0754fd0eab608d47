"""Lets TensorFlow's checkpoint hook write into a `ModelDir`."""

import functools
import glob
import os
import shutil
import tempfile
from typing import Any

import tensorflow as tf

from tfext._training import MARK
from tfext.estimator._events import LogFolder
from tfext.estimator._model_dir import ModelDir, is_ours

_V1 = tf.compat.v1


class ModelDirSaver:
    """Stands in for the scaffold's saver, so that a kill during a save loses no checkpoint."""

    def __init__(
        self,
        scaffold: _V1.train.Scaffold,
        model_dir: ModelDir,
        logs: LogFolder,
        saved_step: int | None,
    ) -> None:
        self._scaffold, self._model_dir, self._logs = scaffold, model_dir, logs
        self._saved_step = saved_step

    @property
    def saver_def(self) -> Any:
        return self._scaffold.saver.saver_def

    def save(
        self, session: _V1.Session, _path: str, global_step: int, write_meta_graph: bool
    ) -> None:
        # The hook also saves the checkpoint that it has just restored, which could only harm it.
        is_restored, self._saved_step = global_step == self._saved_step, None
        if not is_restored:
            write = functools.partial(self._write, session, write_meta_graph)
            self._model_dir.save(int(global_step), write)
            self._logs.upload()

    def _write(self, session: _V1.Session, write_meta_graph: bool, prefix: str) -> None:
        saver = self._scaffold.saver
        saver.save(session, prefix, write_meta_graph=write_meta_graph, write_state=False)
        mark_as_ours(prefix)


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
        with tf.control_dependencies([mark]), _V1.Session() as session:
            session.run(
                tf.raw_ops.MergeV2Checkpoints(
                    checkpoint_prefixes=parts, destination_prefix=prefix, delete_old_dirs=False
                )
            )
