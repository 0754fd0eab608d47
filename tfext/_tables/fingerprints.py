"""Saves with the weights what their rows mean, so that they cannot be loaded as others."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._compat.names import private

_KEY = "fingerprints"
_Trackable: Any = tf.__internal__.tracking.Trackable


def digest(meaning: Any) -> str:
    text = json.dumps(
        meaning, default=lambda value: repr(value) if isinstance(value, bytes) else value.tolist()
    )
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def save(store: Any, fingerprints: Mapping[str, str]) -> None:
    store[_KEY] = np.frombuffer(json.dumps(fingerprints).encode(), np.uint8)


def saved(store: Any) -> dict[str, str]:
    """The fingerprints by column name. Format version 1 has none."""
    return json.loads(np.asarray(store[_KEY]).tobytes()) if _KEY in list(store.keys()) else {}


def check(saved: Mapping[str, str], current: Mapping[str, str]) -> None:
    """Refuses weights that were saved for other columns than the current ones."""
    changed = sorted(name for name in saved if current.get(name, saved[name]) != saved[name])
    problems = [f"Column {name!r} gives its rows another meaning or order." for name in changed]
    problems += [f"Column {name!r} is gone." for name in sorted(saved.keys() - current.keys())]
    if problems:
        raise ValueError(
            f"The weights were saved for other columns. {' '.join(problems)} Build the model "
            "with the vocabularies, sizes, boundaries, cross keys and `fuse` that it was saved "
            "with, or move rows by hand with get_table and set_table."
        )


class InCheckpoints(_Trackable):
    """Takes fingerprints into a `tf.train.Checkpoint`, and checks them before anything is read.

    They are the names of children that hold nothing. A value would be missed in the checkpoints
    of format version 1, and be read only together with the weights.
    """

    def __init__(self, fingerprints: Callable[[], Mapping[str, str]]) -> None:
        for hook in "_trackable_children", "_lookup_dependency":
            private(_Trackable, hook)
        self.fingerprints, self._nothing = fingerprints, _Trackable()

    def _trackable_children(self, save_type: Any = "checkpoint", **unused: Any) -> dict[str, Any]:
        pairs = self.fingerprints().items() if save_type == "checkpoint" else ()
        return {json.dumps(pair): self._nothing for pair in pairs}

    def _lookup_dependency(self, name: str, cached_dependencies: Any = None) -> Any:
        check(dict([json.loads(name)]), self.fingerprints())
        return self._nothing
