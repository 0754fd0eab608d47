"""What a layer saves beside its variables: what their rows mean, and custom columns' state."""

import json
import pathlib
import tempfile
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import adopt, as_given, is_built_in, is_categorical, lineage
from tfext._compat.layers import load_variables, own_variables
from tfext._compat.optimizers import save_without_copies
from tfext._tables import WEIGHTS, Rows, fingerprints

if TYPE_CHECKING:
    from tfext.layers._base import FeatureLayer

_STATE = "state"
_INPUTS = "inputs"


def meanings(layer: "FeatureLayer") -> dict[str, str]:
    """A fingerprint of each column that has ids or weights, by name.

    Files find a variable by its position, so the place of the rows counts too.
    """
    if not layer.built:
        layer.build(None)
    tables, found = layer.plan.tables, {}
    orders = [own_variables(layer), layer.plan.state.attached["variable"]]
    positions = [{id(each.value): at for at, each in enumerate(order)} for order in orders]

    def place(rows: Rows) -> list[int | None]:
        return [rows.start, *(each.get(id(rows.table.variable())) for each in positions)]

    for column in layer.plan.columns:
        places = [
            place(tables[key]) for key in (column.name, f"{column.name}/{WEIGHTS}") if key in tables
        ]
        if places or any(is_categorical(each) for each in lineage([column])):
            found[column.name] = fingerprints.digest([column.fingerprint(), places])
    return found


def save(layer: "FeatureLayer", store: Any) -> None:
    save_without_copies(own_variables(layer), store)
    if not layer.built:
        return
    for rows in layer.plan.tables.values():
        rows.table.check_savable()
    fingerprints.save(store, meanings(layer))
    store[_INPUTS] = np.frombuffer(json.dumps(layer.plan.inputs.get_state()).encode(), np.uint8)
    held = held_objects(layer)
    for name in sorted(held.keys() - layer.plan.state.held_at_build):
        if _files({name: held.pop(name)}):
            raise ValueError(
                f"Layer {layer.name!r} cannot be saved: {name!r} has state, but does not exist "
                "until the column runs, so it could not be loaded. Create it in create_state."
            )
    for name, content in _files(held).items():
        store[name] = content


def load(layer: "FeatureLayer", store: Any) -> None:
    if saved := fingerprints.saved(store):
        fingerprints.check(saved, meanings(layer))
    load_variables(layer, store)
    has_inputs = _INPUTS in list(store.keys())  # From format version 3 on.
    inputs = json.loads(np.asarray(store[_INPUTS]).tobytes()) if has_inputs else None
    layer.plan.inputs.set_state(inputs)
    names = [key for key in list(store.keys()) if key.startswith(f"{_STATE}.")]
    _restore(held_objects(layer), {name: store[name] for name in names})


def copy_held(layer: "FeatureLayer", old: "FeatureLayer") -> None:
    ours, theirs = held_objects(layer), held_objects(old)
    both = sorted(ours.keys() & theirs.keys())
    _restore({key: ours[key] for key in both}, _files({key: theirs[key] for key in both}))


def _restore(objects: dict[str, Any], files: Mapping[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            np.asarray(content).tofile(pathlib.Path(folder, pathlib.Path(name).name))
        if files:
            _checkpoint(objects).read(f"{folder}/{_STATE}").assert_consumed()


def held_objects(layer: "FeatureLayer") -> dict[str, Any]:
    """What custom columns keep that Keras does not save, such as a `MutableHashTable`."""
    held = [(adopt(column), name, x) for (column, name), x in layer.plan.state.resources.items()]
    for column in lineage(layer.plan.columns):
        attributes: Iterable[tuple[str, Any]] = getattr(as_given(column), "__dict__", {}).items()
        trackable = tf.__internal__.tracking.Trackable
        held += [(column, name, x) for name, x in attributes if isinstance(x, trackable)]
    return {
        f"{column.name}/{name}": value
        for column, name, value in held
        if not (is_built_in(column) or isinstance(value, keras.layers.Layer | keras.Variable))
    }


def _checkpoint(objects: dict[str, Any]) -> tf.train.Checkpoint:
    holder = tf.Module()
    holder.objects = objects
    return tf.train.Checkpoint(holder)


def _files(objects: dict[str, Any]) -> dict[str, np.ndarray]:
    """A checkpoint's files by name, if the objects have any state."""
    with tempfile.TemporaryDirectory() as folder:
        if (
            objects
            and tf.train.list_variables(_checkpoint(objects).write(f"{folder}/{_STATE}"))[1:]
        ):
            return {
                file.name: np.fromfile(file, np.uint8) for file in pathlib.Path(folder).iterdir()
            }
    return {}
