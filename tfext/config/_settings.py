"""How tfext's own functions read their settings from a Config."""

import contextlib
import difflib
import warnings
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfext._compat.scopes import ScopePath, split
from tfext._core import fold
from tfext.config import _literals
from tfext.config._config import Config
from tfext.config._overrides import Override, address_of, parse_overrides

_CLOSE = 0.8  # How alike a key must be to one of ours, to count as a slip for it.


class ScopedSettings:
    """The settings of the function `name`, in scopes below its own. Without a Config, defaults."""

    def __init__(self, config: Config | None, name: str) -> None:
        if config is not None and not isinstance(config, Config):
            raise TypeError(
                "`config` must be a tfext.Config, such as Config(overrides=['*/dropout=0.1']). "
                f"Received: config={config!r}"
            )
        self._config, self._name = config, name
        self._read: dict[tuple[ScopePath, str], None] = {}

    def get(
        self,
        scopes: tuple[str, ...],
        key: str,
        value: object,
        check: Callable[[str, Any], Any] = lambda name, value: value,
        *,
        is_default: bool = True,
    ) -> Any:
        """A setting, as `check` returns it.

        A default gives way to a value of any outer scope. Any other `value` is the caller's choice,
        which only an override in this very scope beats.
        """
        if self._config is None:
            return check(key, value)
        with contextlib.ExitStack() as stack:
            for name in self._name, *scopes:
                # A name that is empty or ends in a slash would leave the scopes around it.
                stack.enter_context(tf.name_scope("/".join(split(name)) or "_"))
            path = split(self._config.scope)
            set_by = f"default of {self._name}" if is_default else f"given to {self._name}"
            found = self._config._supply(key, value, set_by, is_default=is_default)
        self._read[path, key] = None
        if found is not value:
            found = _as_typed(found, value)
        return check(address_of(path, key), found)

    def report_slips(self, stacklevel: int) -> None:
        """Warns of the unused overrides that seem meant for this function."""
        if self._config is None:
            return
        addresses = [address_of(path, key) for path, key in self._read]
        for override in parse_overrides(dict.fromkeys(self._config.unused_overrides())):
            if self._is_meant(override):
                [nearest] = difflib.get_close_matches(override.address, addresses, 1, 0)
                warnings.warn(
                    f"The override {override.address!r} changed nothing in {self._name}, whose "
                    f"nearest setting is {nearest!r}. config.record() lists them all.",
                    stacklevel=stacklevel + 1,
                )

    def _is_meant(self, override: Override) -> bool:
        """Whether it has a key of ours, or names a scope of ours. Others may be for later code."""
        scopes = override.address.split("/")[:-1]
        paths = {path[:n] for path, _ in self._read for n in range(1, len(path) + 1)}
        if scopes and "*" not in scopes[-1] and any(map(override.applies_to, paths)):
            return True
        inner = {path[-1] for path, _ in self._read}
        may_be_here = not scopes or "*" in scopes[0] or scopes[0] in inner or self._name in scopes
        keys = {key for _, key in self._read}
        return may_be_here and bool(difflib.get_close_matches(override.key, keys, 1, _CLOSE))


def _as_typed(found: object, default: object) -> object:
    """Here the default tells what text means: "3" is a number, and " ReLU" a keyword."""
    if isinstance(found, list):
        return [_as_typed(item, default) for item in found]
    if not isinstance(found, str):
        return found
    if isinstance(default, str):  # But not the name of something registered with Keras.
        return fold(found) if found.strip().isidentifier() else found
    with contextlib.suppress(ValueError):
        return _literals.parse(found.strip())
    return found
