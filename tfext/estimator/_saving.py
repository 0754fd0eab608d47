"""Writes a Session's variables: as a checkpoint in a `ModelDir`, or as a SavedModel."""

import functools
import glob
import os
import shutil
import tempfile
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from tensorflow.compat import v1

from tfext._training import MARK
from tfext.estimator._events import LogFolder
from tfext.estimator._model_dir import ModelDir, is_ours
from tfext.estimator._spec import EstimatorSpec
from tfext.estimator.export import ExportOutput, ServingInputReceiver
from tfext.export import check_servable


class ModelDirSaver:
    """Stands in for the scaffold's saver, so that a kill during a save loses no checkpoint."""

    def __init__(
        self,
        scaffold: v1.train.Scaffold,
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
        self, session: v1.Session, _path: str, global_step: int, write_meta_graph: bool
    ) -> None:
        # The hook also saves the checkpoint that it has just restored, which could only harm it.
        is_restored, self._saved_step = global_step == self._saved_step, None
        if not is_restored:
            write = functools.partial(self._write, session, write_meta_graph)
            self._model_dir.save(int(global_step), write)
            self._logs.upload()

    def _write(self, session: v1.Session, write_meta_graph: bool, prefix: str) -> None:
        saver = self._scaffold.saver
        saver.save(session, prefix, write_meta_graph=write_meta_graph, write_state=False)
        _mark_as_ours(prefix)


def _mark_as_ours(prefix: str) -> None:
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


def write_saved_model(
    folder: str,
    session: v1.Session,
    spec: EstimatorSpec,
    receiver: ServingInputReceiver,
    saver: v1.train.Saver,
    as_text: bool,
) -> None:
    """Saves the session's graph and weights, with a signature for each output and receiver."""
    signatures = _signatures(receiver.receiver_tensors, spec.export_outputs)
    for group, inputs in (receiver.receiver_tensors_alternatives or {}).items():
        for name, signature in _signatures(inputs, spec.export_outputs).items():
            signatures[f"{group}:{name}"] = signature
    if not signatures:
        raise ValueError(
            f"None of the export_outputs {list(spec.export_outputs)} can be served from the inputs "
            f"{list(receiver.receiver_tensors)}. Classify and Regress need one input of strings, "
            "and every placeholder that an output reads must be among the receiver's tensors."
        )
    check_servable(session.graph.as_graph_def())
    initialize = spec.scaffold.local_init_op
    builder = v1.saved_model.Builder(folder)
    builder.add_meta_graph_and_variables(
        session,
        [tf.saved_model.SERVING],
        signatures,
        assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
        main_op=v1.train.Scaffold.default_local_init_op() if initialize is None else initialize,
        strip_default_attrs=True,
        saver=saver,
    )
    builder.save(as_text)
    _mark_as_ours(os.path.join(folder, "variables", "variables"))


def _signatures(
    inputs: Mapping[str, tf.Tensor], outputs: Mapping[str, ExportOutput]
) -> dict[str, Any]:
    """The signatures that a server could answer. The others are logged and left out."""
    found = {}
    for name, output in outputs.items():
        try:
            signature = output.as_signature_def(inputs)
            _check_servable(signature, inputs)
        except ValueError as error:
            tf.get_logger().info("The signature %r is left out: %s", name, error)
        else:
            found[str(name)] = signature
    return found


def _check_servable(signature: Any, inputs: Mapping[str, tf.Tensor]) -> None:
    if not v1.saved_model.is_valid_signature(signature):
        raise ValueError("Its outputs have types that its method does not allow.")
    graph = v1.get_default_graph()
    seen = {each.op for each in tf.nest.flatten(dict(inputs), expand_composites=True)}
    waiting = [graph.get_tensor_by_name(each.name).op for each in signature.outputs.values()]
    while waiting:
        op = waiting.pop()
        if op not in seen:
            if op.type == "Placeholder":
                raise ValueError(f"It needs the placeholder {op.name!r}, which is no input.")
            seen.add(op)
            waiting += [tensor.op for tensor in op.inputs]
