"""The files of an export: its folder, its graph, and its variables and lookup tables.

An export replaces only an earlier export's files. Large vocabularies become assets.
"""

import contextlib
import functools
import os
import re
import uuid
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext._compat import private
from tfext._core import atomic_write, files_in, read_bytes, real_path
from tfext._tables import copies
from tfext._training import DESCRIPTION_FILE
from tfext.export._model import method_of
from tfext.export._signatures import Shape
from tfext.export._warm_up import WARM_UP_FILE, is_ours

_SAVED = re.compile(r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)")
GRAPH_FILE = "saved_model.pb"
_Resource: Any = tf.saved_model.experimental.TrackableResource
_MOST_IN_A_GRAPH = 1000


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


def captured_by(
    functions: Collection[tf.types.experimental.ConcreteFunction],
    held: list[object],
    scratch: str,
) -> tf.Module:
    """What to save beside them: no optimizer, metric or Keras object, and no table that is unread.

    Args:
        functions: All that are to be saved.
        held: Objects among which, or in whose containers and modules, the lookup tables are.
        scratch: A folder that lasts until the saving is done.
    """
    read = {id(handle) for function in functions for handle in function.captured_inputs}
    # A function also lists a variable that was only read to be copied.
    listed = {id(each): each for function in functions for each in function.variables}
    root = tf.Module()
    root.weights = [x for x in listed.values() if any(id(v.handle) in read for v in copies(x))]
    root.tables = []
    for number, each in enumerate(_resources_in(held)):
        if not isinstance(each, tf.lookup.StaticHashTable):
            root.tables.append(each)
        elif id(each.resource_handle) in read:
            is_large, path = (
                each.size() > _MOST_IN_A_GRAPH,
                os.path.join(scratch, f"lookup_{number}"),
            )
            root.tables.append(_TableFromAssets(each, path) if is_large else each)
    return root


def move_words_to_assets(scratch: str) -> None:
    """For a TensorFlow 1 graph that no Session has seen. `scratch` must last until it is saved."""
    keys = tf.compat.v1.GraphKeys
    for number, op in enumerate(tf.compat.v1.get_collection(keys.TABLE_INITIALIZERS)):
        if not (isinstance(op, tf.Operation) and op.type == "LookupTableImportV2"):
            continue
        words = op.inputs[1]
        is_own_constant = words.op.type == "Const" and len(words.consumers()) == 1
        if not is_own_constant or words.shape.num_elements() <= _MOST_IN_A_GRAPH:
            continue
        value, path = words.op.get_attr("value"), os.path.join(scratch, f"lookup_{number}.keys")
        with open(path, "wb") as file:
            file.write(value.SerializeToString())
        tf.compat.v1.add_to_collection(keys.ASSET_FILEPATHS, asset := tf.constant(path))
        private(op, "_update_input")(1, tf.io.parse_tensor(tf.io.read_file(asset), words.dtype))
        # A graph cannot lose an op, so the constant keeps its shape and gives up its contents.
        blank = {"dtype": value.dtype, "tensor_shape": value.tensor_shape}
        private(words.op, "_set_attr")("value", tf.compat.v1.AttrValue(tensor=blank))


def _resources_in(pending: list[object]) -> list[_Resource]:
    """The resources among these values, and in their containers and modules."""
    found, seen = [], set()
    while pending:
        value = pending.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, _Resource):
            found.append(value)
        elif isinstance(value, Mapping):
            pending.extend(value.values())
        elif isinstance(value, list | tuple):
            pending.extend(value)
        elif isinstance(value, tf.Module):
            pending.extend(vars(value).values())
    return found


class _TableFromAssets(_Resource):
    """Is saved in a table's place, since graphs know a table only by its handle."""

    def __init__(self, table: tf.lookup.StaticHashTable, prefix: str) -> None:
        super().__init__()
        self._resource_handle, self._name = table.resource_handle, uuid.uuid4().hex
        self._dtypes = {"key_dtype": table.key_dtype, "value_dtype": table.value_dtype}
        self._files = []
        # As tensors, since a word may hold any byte, a line break too.
        for part, tensor in zip(("keys", "values"), table.export(), strict=True):
            tf.io.write_file(f"{prefix}.{part}", tf.io.serialize_tensor(tensor))
            file = tf.saved_model.Asset(f"{prefix}.{part}")
            self._files.append(private(self, "_track_trackable")(file, part))

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.HashTableV2(shared_name=self._name, **self._dtypes)

    def _initialize(self) -> tf.Operation:
        dtypes = self._dtypes["key_dtype"], self._dtypes["value_dtype"]
        keys, values = (
            tf.io.parse_tensor(tf.io.read_file(file.asset_path), dtype)
            for file, dtype in zip(self._files, dtypes, strict=True)
        )
        return tf.raw_ops.LookupTableImportV2(
            table_handle=self.resource_handle, keys=keys, values=values
        )
