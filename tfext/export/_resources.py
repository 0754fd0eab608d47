"""The variables and lookup tables of an export. Large vocabularies become assets."""

import os
import uuid
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfext._compat import all_layers, private
from tfext._tables import copies

_Resource: Any = tf.saved_model.experimental.TrackableResource
_MOST_IN_A_GRAPH = 1000


def variables_of(
    functions: Collection[tf.types.experimental.ConcreteFunction],
) -> list[tf.Variable]:
    """Those that their graphs read. A function also lists one that was only read to be copied."""
    read = {id(handle) for function in functions for handle in function.captured_inputs}
    listed = {id(each): each for function in functions for each in function.variables}
    return [each for each in listed.values() if any(id(v.handle) in read for v in copies(each))]


def resources_of(layers: Iterable[keras.layers.Layer], scratch: str) -> list[_Resource]:
    """What to save for the resources that they hold. `scratch` must last until that is done."""
    held = _held(
        [value for top in layers for each in all_layers(top) for value in vars(each).values()]
    )
    return [
        _TableFromAssets(each, os.path.join(scratch, f"lookup_{number}"))
        if _is_large(each)
        else each
        for number, each in enumerate(held)
    ]


def _held(pending: list[object]) -> list[_Resource]:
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


def _is_large(resource: _Resource) -> bool:
    return isinstance(resource, tf.lookup.StaticHashTable) and resource.size() > _MOST_IN_A_GRAPH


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
