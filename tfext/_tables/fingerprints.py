"""Saves with the weights what their rows mean, so that they cannot be loaded as others."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfext._compat import Store, save_text
from tfext._core import some

_KEY = "fingerprints"


def digest(fingerprint: object) -> str:
    """A short text that stands for a column's fingerprint. Saved files hold these."""
    text = json.dumps(
        fingerprint, default=lambda x: repr(x) if isinstance(x, bytes) else x.tolist()
    )
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def save(store: Store, value: Mapping[str, Any], key: str = _KEY) -> None:
    """Writes JSON values into a layer's entries of a Keras file."""
    save_text(store, key, json.dumps(value))


def saved(store: Store, key: str = _KEY) -> dict[str, Any]:
    """What `save` wrote, or nothing if the file is of a format version without that key."""
    return json.loads(np.asarray(store[key]).tobytes()) if key in list(store.keys()) else {}


def check(saved: Mapping[str, str], current: Mapping[str, str]) -> None:
    """Refuses the current columns if their digests, by name, are not the saved ones."""
    changed = sorted(name for name in saved if current.get(name, saved[name]) != saved[name])
    problems = [f"Column {name!r} gives its rows another meaning or order" for name in changed]
    problems += [f"Column {name!r} is gone" for name in sorted(saved.keys() - current.keys())]
    refuse(problems)


def refuse(problems: list[str]) -> None:
    if problems:
        raise ValueError(
            f"The weights were saved for other columns. {some(problems, 5)}. Build the model with "
            "the columns and `fuse` that it was saved with: a .keras file has them, and "
            "keras.models.load_model brings them back. To go on with other columns, use "
            "tfext.warm_start, or move rows by hand with get_table and set_table."
        )
