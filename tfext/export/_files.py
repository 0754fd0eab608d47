"""The files of an export: its folder and its graph. It replaces only an earlier export's."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext._compat import private
from tfext._core import atomic_write, files_in, read_bytes, real_path
from tfext._training import DESCRIPTION_FILE
from tfext.export._model import method_of
from tfext.export._signatures import Shape
from tfext.export._warm_up import WARM_UP_FILE, is_ours

_SAVED = re.compile(r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)")
GRAPH_FILE = "saved_model.pb"


@contextlib.contextmanager
def drafted(path: str | os.PathLike[str]) -> Iterator[str]:
    """Gives a new local folder for a SavedModel, whose files go to `path` if the block succeeds."""
    if not os.fsdecode(path).rstrip("/"):
        raise ValueError("path is empty. Name the folder to write, such as 'served/1'.")
    path = real_path(os.fsdecode(path).rstrip("/"))
    graphs = (GRAPH_FILE, f"{GRAPH_FILE}txt")  # A server loads nothing until it sees one.
    with atomic_write(path, replaces=functools.partial(_exported, path), last=graphs) as draft:
        yield draft
        if WARM_UP_FILE in files_in(path) and not is_ours(read_bytes(f"{path}/{WARM_UP_FILE}")):
            Path(draft, WARM_UP_FILE).unlink(missing_ok=True)  # The user's own serve better.


def _exported(path: str, files: set[str]) -> set[str]:
    """Those files that an earlier export wrote. Refuses a folder that holds no such export."""
    assets = _assets(path) if GRAPH_FILE in files else None
    if assets is None:
        raise ValueError(
            f"{path!r} exists and is not a SavedModel that export_saved_model wrote. "
            f"Export to a new folder, such as {path + '/1'!r}."
        )
    ours = {name for name in files if _SAVED.fullmatch(name) or name in assets}
    ours |= files & {DESCRIPTION_FILE}
    if WARM_UP_FILE in files and is_ours(read_bytes(f"{path}/{WARM_UP_FILE}")):
        ours.add(WARM_UP_FILE)
    return ours


def _assets(path: str) -> set[str] | None:
    """The assets of the graph in a folder, if export_saved_model wrote it."""
    with contextlib.suppress(DecodeError):
        for graph in _parsed(read_bytes(f"{path}/{GRAPH_FILE}")).meta_graphs:
            if {"serving_default", "serving_examples"} <= graph.signature_def.keys():
                return {f"assets/{asset.filename}" for asset in graph.asset_file_def}
    return None


def _parsed(serialized: bytes) -> Any:
    return private("tensorflow.core.protobuf.saved_model_pb2", "SavedModel").FromString(serialized)


def check_servable(graph: tf.compat.v1.GraphDef) -> None:
    """Refuses a graph with ops that need Python or a GPU."""
    for node in [*graph.node, *(node for f in graph.library.function for node in f.node_def)]:
        if "PyFunc" in node.op:
            raise ValueError(
                f"The export calls Python in {node.name!r}, which a model server cannot. Replace "
                "tf.py_function and tf.numpy_function with TensorFlow ops."
            )
        if node.op.startswith(("Cudnn", "Nccl")):
            raise ValueError(
                f"The export holds the op {node.op} in {node.name!r}, which runs only on a GPU. If "
                "the model has a tf.function of its own around a recurrent layer, remove that "
                "decorator, or give the layer use_cudnn=False."
            )


def declare(folder: str, shapes: Mapping[str, Mapping[str, Shape]]) -> None:
    """Gives each signature its method, and tells clients the shapes of its inputs."""
    file = Path(folder, GRAPH_FILE)
    saved = _parsed(file.read_bytes())
    for name, inputs in shapes.items():
        signature = saved.meta_graphs[0].signature_def[name]
        signature.method_name = method_of(name)
        for key, shape in inputs.items():
            signature.inputs[key].tensor_shape.CopyFrom(tf.TensorShape(shape).as_proto())
    file.write_bytes(saved.SerializeToString(deterministic=True))
