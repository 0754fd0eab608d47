"""The version of what tfext saves."""

from typing import Any, TypeAlias

Config: TypeAlias = dict[str, Any]

FORMAT_VERSION = 3
_KEY = "format_version"


def versioned(config: Config) -> Config:
    """The config as it is saved: with the format version."""
    return config | {_KEY: FORMAT_VERSION}


def upgraded(kind: str, config: Config) -> Config:
    """A saved config of a "layer" or a "model" in the newest format, without its version.

    No version so far has changed what a config means. The migration for one that does goes here.
    """
    config = dict(config)
    if (version := config.pop(_KEY, 1)) > FORMAT_VERSION:
        raise ValueError(
            f"The {kind} {config.get('name')!r} was saved in format version {version}, and this "
            f"tfext reads up to {FORMAT_VERSION}. Upgrade tfext."
        )
    return config
