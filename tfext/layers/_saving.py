"""What a layer saves beside its variables: fingerprints, how it was fed, and columns' objects."""

import dataclasses
import pathlib
import tempfile
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import (
    Settings,
    adopt,
    as_given,
    changed_settings,
    is_built_in,
    is_categorical,
    lineage,
    samples_of,
    settings_of,
)
from tfext._compat import (
    NoteInCheckpoints,
    Store,
)
from tfext._tables import WEIGHTS, Rows, fingerprints
from tfext.layers._plan import Plan


@dataclasses.dataclass(frozen=True)
class Fingerprints:
    """Describes columns by name. Format version 2 saved only `rows`, and version 1 nothing."""

    rows: dict[str, str]  # A digest of what the rows or ids stand for.
    settings: dict[str, Settings] = dataclasses.field(default_factory=dict)
    samples: dict[str, Settings] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**saved) if isinstance(saved.get("rows"), dict) else cls(dict(saved))

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    def check_settings(self, now: Self) -> None:
        """Refuses the present columns if they would make other numbers of the same rows."""
        if not self.settings:
            return
        problems = [f"Column {n!r} is gone" for n in self.settings if n not in now.settings]
        for name, settings in now.settings.items():
            if (saved := self.settings.get(name)) is None:
                problems.append(f"Column {name!r} is new")
            elif changed := changed_settings(saved, settings):
                key = changed[0]
                problems.append(
                    f"Column {name!r} has {key}={settings[key]!r:.60}, and had {saved[key]!r:.60}"
                )
            elif changed_settings(
                self.samples.get(name, {}), now.samples.get(name, {}), tolerance=1e-5
            ):
                problems.append(f"Column {name!r} has a normalizer_fn with other results")
        fingerprints.refuse(problems)


Files: TypeAlias = dict[str, np.ndarray]  # The bytes of a checkpoint's files, by name.

# The keys of a layer's entries in a file, beside the numbers of its variables.
_FINGERPRINTS, _INPUTS, _STATE = "fingerprints", "inputs", "state"
_TRACKABLE = tf.__internal__.tracking.Trackable


class SavedState:
    """Saves, checks and restores all that a plan's numbers depend on, apart from its variables.

    Args:
        plan: The plan.
        layer: The name of its layer.
        variables: Gives the layer's variables in the order of a file, once it has made them.
    """

    def __init__(
        self, plan: Plan, layer: str, variables: Callable[[], list[keras.Variable]]
    ) -> None:
        self._plan, self._layer, self._variables = plan, layer, variables
        self.settings = plan.settings
        self.unchecked: Fingerprints | None = None  # Of a load whose settings wait for their check.
        self.in_checkpoints = NoteInCheckpoints(self._note, self._read_note)

    def save(self, store: Store) -> None:
        """Writes the layer's entries of a Keras file."""
        plan, held = self._plan, self.held_objects()
        for rows in plan.tables.values():
            rows.table.check_savable()
        for name in sorted(held.keys() - plan.state.held_at_build):
            if _files({name: held.pop(name)}):
                raise ValueError(
                    f"Layer {self._layer!r} cannot be saved: {name!r} has state, but does not "
                    "exist until the column runs, so it could not be loaded. Create it in "
                    "create_state."
                )
        for key, value in self._note().items():
            fingerprints.save(store, value, key)
        for name, content in _files(held).items():
            store[name] = content

    def load(self, store: Store) -> None:
        """Reads the entries of `save`, before the variables are loaded. Old files have fewer."""
        self._expect({key: fingerprints.saved(store, key) for key in (_FINGERPRINTS, _INPUTS)})
        names = [key for key in list(store.keys()) if key.startswith(f"{_STATE}.")]
        self.restore_held({name: store[name] for name in names})

    def check_settings(self) -> None:
        """Ends a load. This check comes last, since a normalizer may have weights of its own."""
        saved, self.unchecked = self.unchecked, None
        if saved and saved.settings:
            saved.check_settings(self.described({}))

    def described(self, rows: dict[str, str]) -> Fingerprints:
        """The layer's settings, with these digests of its rows."""
        columns = self._plan.columns
        settings = {column.name: settings_of(column) | self.settings for column in columns}
        if tf.inside_function():  # A traced save would repeat the first results of what trains.
            return Fingerprints(rows, settings)
        samples = {column.name: each for column in columns if (each := samples_of(column))}
        return Fingerprints(rows, settings, samples)

    def _note(self) -> dict[str, Any]:
        described = self.described(self.row_digests()).to_json()
        return {_FINGERPRINTS: described, _INPUTS: self._plan.inputs.get_state()}

    def _read_note(self, saved: Any, ours: dict[str, Any]) -> None:
        if isinstance(saved, dict):
            self._expect(saved)
            return
        rows = ours[_FINGERPRINTS]["rows"]
        fingerprints.check(dict([saved]), rows)  # Version 2 has a note for each column.
        if saved[0] == next(iter(rows)):
            self._plan.inputs.set_state(None)

    def _expect(self, note: Mapping[str, Any]) -> None:
        saved = Fingerprints.from_json(note[_FINGERPRINTS])
        if saved.rows:
            fingerprints.check(saved.rows, self.row_digests())
        self.unchecked = saved
        self._plan.inputs.set_state(note[_INPUTS] or None)

    def row_digests(self) -> dict[str, str]:
        """A digest for each column that has ids or weights.

        Files find a variable by its position, so the place of the rows counts too.
        """
        plan, variables = self._plan, self._variables()
        tables, found = plan.tables, {}
        orders = [variables, plan.state.attached["variable"]]
        positions = [{id(each.value): at for at, each in enumerate(order)} for order in orders]

        def place(rows: Rows) -> list[int | None]:
            return [rows.start, *(each.get(id(rows.table.variable())) for each in positions)]

        for column in plan.columns:
            keys = column.name, f"{column.name}/{WEIGHTS}"
            places = [place(tables[key]) for key in keys if key in tables]
            if places or any(is_categorical(each) for each in lineage([column])):
                found[column.name] = fingerprints.digest([column.fingerprint(), places])
        return found

    def held_objects(self) -> dict[str, Any]:
        """What custom columns keep that Keras does not save, such as a `MutableHashTable`."""
        plan = self._plan
        held = [(adopt(column), name, x) for (column, name), x in plan.state.resources.items()]
        for column in plan.lineage:
            attributes = vars(as_given(column)).items()
            held += [(column, name, x) for name, x in attributes if isinstance(x, _TRACKABLE)]
        return {
            f"{column.name}/{name}": value
            for column, name, value in held
            if not (is_built_in(column) or isinstance(value, keras.layers.Layer | keras.Variable))
        }

    def note_held_objects(self) -> tf.Module | None:
        """Notes which of those exist when the layer is built. Returns a holder of the trackable."""
        held = self.held_objects()
        self._plan.state.held_at_build = set(held)
        trackable = {name: each for name, each in held.items() if isinstance(each, _TRACKABLE)}
        return _holder(trackable) if trackable else None

    def held_files(self) -> Files:
        """A copy of the state of those objects, for `restore_held`."""
        return _files(self.held_objects())

    def restore_held(self, files: Files) -> None:
        _restore(self.held_objects(), files)

    def copy_held(self, source: "SavedState") -> None:
        """Takes over the state of the objects that another layer has under the same names."""
        ours, theirs = self.held_objects(), source.held_objects()
        both = sorted(ours.keys() & theirs.keys())
        _restore({key: ours[key] for key in both}, _files({key: theirs[key] for key in both}))


def _holder(objects: dict[str, Any]) -> tf.Module:
    holder = tf.Module()
    holder.objects = objects
    return holder


def _files(objects: dict[str, Any]) -> Files:
    """A checkpoint of the objects, or no files if they have no state."""
    if not objects:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        path = tf.train.Checkpoint(_holder(objects)).write(f"{folder}/{_STATE}")
        if not tf.train.list_variables(path)[1:]:
            return {}
        return {file.name: np.fromfile(file, np.uint8) for file in pathlib.Path(folder).iterdir()}


def _restore(objects: dict[str, Any], files: Files) -> None:
    if not files:
        return
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            np.asarray(content).tofile(pathlib.Path(folder, pathlib.Path(name).name))
        tf.train.Checkpoint(_holder(objects)).read(f"{folder}/{_STATE}").assert_consumed()
