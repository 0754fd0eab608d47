"""What weights were trained for, which is saved with them and compared before they are used."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import tensorflow as tf

from tfext._columns import Column, Settings, changed_settings, samples_of, settings_of
from tfext._tables import fingerprints


@dataclasses.dataclass(frozen=True)
class Fingerprints:
    """Describes columns by name. Format version 2 saved only `rows`, and version 1 nothing."""

    rows: dict[str, str]  # A digest of what the rows or ids stand for.
    settings: dict[str, Settings] = dataclasses.field(default_factory=dict)
    samples: dict[str, Settings] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, columns: Mapping[str, Column], rows: dict[str, str], shared: Settings) -> Self:
        """With the settings of these columns, and those that their layer has for all."""
        settings = {name: settings_of(column) | shared for name, column in columns.items()}
        # A save that is traced once would repeat the first results of a function that trains.
        samples = {} if tf.inside_function() else {n: samples_of(c) for n, c in columns.items()}
        return cls(rows, settings, {name: each for name, each in samples.items() if each})

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**saved) if isinstance(saved.get("rows"), dict) else cls(dict(saved))

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    def check_settings(self, now: Self) -> None:
        """Refuses the present columns if they would make other numbers of the same rows."""
        problems = [f"Column {n!r} is gone" for n in self.settings if n not in now.settings]
        for name, settings in now.settings.items() if self.settings else ():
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
