"""The version of what tfext saves, and the migrations that bring earlier configs up to it."""

from collections.abc import Callable
from typing import Any, TypeAlias

Config: TypeAlias = dict[str, Any]

FORMAT_VERSION = 3
_KEY = "format_version"

# For each kind of config, the function that turns version `n - 1` into version `n`, under `n`.
# A version that left a kind of config as it was has no entry.
_MIGRATIONS: dict[str, dict[int, Callable[[Config], Config]]] = {
    "layer": {},
    "model": {},
}


def versioned(config: Config) -> Config:
    """The config as it is saved: with the format version."""
    return config | {_KEY: FORMAT_VERSION}


def upgraded(kind: str, config: Config, *, unmarked: int = FORMAT_VERSION) -> Config:
    """A saved config in the newest format, without its version.

    Args:
        kind: Whose config it is, as a key of `_MIGRATIONS`.
        config: The config as it was saved.
        unmarked: The version of a config that names none.
    """
    config = dict(config)
    version = config.pop(_KEY, unmarked)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The {kind} {config.get('name')!r} was saved in format version {version}, and this "
            f"tfext reads up to {FORMAT_VERSION}. Upgrade tfext."
        )
    for target, migrate in sorted(_MIGRATIONS[kind].items()):
        if version < target:
            config = migrate(config)
    return config
