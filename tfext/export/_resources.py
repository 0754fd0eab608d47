"""The variables and lookup tables of an export. The words of a large table go to an asset file."""

import os
import uuid
from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from tfext._compat import private
from tfext._tables import copies

_Resource: Any = tf.saved_model.experimental.TrackableResource
_MOST_IN_A_GRAPH = 1000


def module_to_save(
    functions: Collection[tf.types.experimental.ConcreteFunction], held: list[object], scratch: str
) -> tf.Module:
    """A module of the variables and tables that the functions read, with no Keras object in it.

    Args:
        functions: All the functions that are to be saved.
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
            is_large = each.size() > _MOST_IN_A_GRAPH
            root.tables.append(_TableFromAssets(each, scratch, number) if is_large else each)
    return root


def _resources_in(pending: list[object]) -> list[_Resource]:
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


class _TensorFile(tf.Module):
    """A serialized tensor as an asset, and not as lines, since a word may hold a line break.

    In a TensorFlow 1 graph it enters that graph's assets.
    """

    def __init__(self, serialized: bytes, dtype: tf.DType, path: str) -> None:
        super().__init__(name="tensor_file")
        with open(path, "wb") as file:
            file.write(serialized)
        self.asset, self._dtype = tf.saved_model.Asset(path), dtype
        if not tf.executing_eagerly():
            assets = tf.compat.v1.GraphKeys.ASSET_FILEPATHS
            tf.compat.v1.add_to_collection(assets, self.asset.asset_path)

    def read(self) -> tf.Tensor:
        return tf.io.parse_tensor(tf.io.read_file(self.asset.asset_path), self._dtype)


class _TableFromAssets(_Resource):
    """Is saved in a table's place, since graphs know a table only by its handle."""

    def __init__(self, table: tf.lookup.StaticHashTable, scratch: str, number: int) -> None:
        super().__init__()
        self._resource_handle, self._name = table.resource_handle, uuid.uuid4().hex
        self._dtypes = {"key_dtype": table.key_dtype, "value_dtype": table.value_dtype}
        self._files = {}
        for part, tensor in zip(("keys", "values"), table.export(), strict=True):
            path = os.path.join(scratch, f"lookup_{number}.{part}")
            file = _TensorFile(tf.io.serialize_tensor(tensor).numpy(), tensor.dtype, path)
            self._files[part] = private(self, "_track_trackable")(file, part)

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.HashTableV2(shared_name=self._name, **self._dtypes)

    def _initialize(self) -> tf.Operation:
        parts = {part: file.read() for part, file in self._files.items()}
        return tf.raw_ops.LookupTableImportV2(table_handle=self.resource_handle, **parts)


def move_words_to_assets(scratch: str) -> None:
    """Moves large vocabularies to files, in a TensorFlow 1 graph that no Session has seen."""
    initializers = tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS)
    for number, op in enumerate(initializers):
        if not (isinstance(op, tf.Operation) and op.type == "LookupTableImportV2"):
            continue
        words = op.inputs[1]
        is_own_constant = words.op.type == "Const" and len(words.consumers()) == 1
        if not is_own_constant or words.shape.num_elements() <= _MOST_IN_A_GRAPH:
            continue
        value, path = words.op.get_attr("value"), os.path.join(scratch, f"lookup_{number}.keys")
        file = _TensorFile(value.SerializeToString(), words.dtype, path)
        private(op, "_update_input")(1, file.read())
        # A graph cannot lose an op, so the constant keeps its shape and gives up its contents.
        blank = {"dtype": value.dtype, "tensor_shape": value.tensor_shape}
        private(words.op, "_set_attr")("value", tf.compat.v1.AttrValue(tensor=blank))
