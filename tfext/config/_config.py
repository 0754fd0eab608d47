"""The mapping whose contents follow `tf.name_scope`, and its snapshots."""

import argparse
import types
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import tensorflow as tf
from absl import flags

from tfext._compat import callers
from tfext._compat.scopes import ScopePath, is_control_flow
from tfext._core import suggest
from tfext.config._overrides import Override, Overrides, parse_overrides
from tfext.config._record import INITIAL, OVERRIDE, Record, Recorder
from tfext.config._scopes import ROOT, Scope, follow_scopes, open_scopes
from tfext.config._tracing import ConfigTraceType

_Method = TypeVar("_Method", bound=Callable[..., object])


def _plain_python(method: _Method) -> _Method:
    """Keeps AutoGraph from rewriting a method that traced code calls."""
    return tf.autograph.experimental.do_not_convert(method)


class _Setting(NamedTuple):
    value: object
    set_by: str
    override: Override | None = None


_Settings: TypeAlias = dict[str, _Setting | None]  # Those of one scope. None marks a deleted key.
_State: TypeAlias = tuple[_Settings, dict[str, list[Override]], frozenset[str] | None]


class Snapshot(dict[str, Any]):
    """What `Config.snapshot` returns: a dict that refuses changes.

    Being a dict, it goes into a layer's `get_config` as it is, and comes back from a saved model as
    a plain dict. The values themselves are not copied.

    >>> c = tfext.Config({"units": 64})
    >>> settings = c.snapshot()
    >>> c["units"] = 8
    >>> settings
    {'units': 64}
    """

    def __new__(cls, *values: object) -> Any:
        # `tf.nest` rebuilds a dict by filling an empty one of its type, so that one is plain.
        return super().__new__(cls) if values else {}

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("A snapshot is frozen. Change the Config and take another, or use dict().")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, object]]]:
        return type(self), (dict(self),)


class Config(MutableMapping[str, Any]):
    """A dict of settings in which a value lasts until the `tf.name_scope` that set it ends.

    Inner scopes see the values of outer ones, and may replace or delete them for as long as they
    last. A `variable_scope` or a running Keras layer is a scope too. Outside all scopes is the
    root, which threads and asyncio tasks share. A copy or pickle holds the root, the overrides and
    the lock.

    Args:
        values: The root's values, even if a scope is open: a mapping, an `argparse.Namespace` or
            absl's `FLAGS`. They are read once. Keys are strings; values are any object.
        overrides: Anything that `override` takes.

    >>> c = tfext.Config({"units": 64})
    >>> with tf.name_scope("head"):
    ...     c["units"] = 1
    ...     c.set_default("activation", "sigmoid")
    ...     c.scope, c.to_dict()
    'sigmoid'
    ('head', {'units': 1, 'activation': 'sigmoid'})
    >>> c["units"], c.get("activation"), list(c.iteritems())
    (64, None, [('units', 64)])
    >>> c.override("head/units=10", "haed/units=20")
    >>> with tf.name_scope("head"):
    ...     c.snapshot("units")
    {'units': 10}
    >>> c.unused_overrides()
    ['haed/units']
    """

    def __init__(self, values: object = None, *, overrides: Overrides = ()) -> None:
        follow_scopes()
        # Weak keys free a scope's values as it ends.
        self._settings = weakref.WeakKeyDictionary[Scope, _Settings]()
        # The keys that the body of an `if` or a loop on a tensor assigns.
        self._carried = weakref.WeakKeyDictionary[Scope, set[str]]()
        self._overrides: dict[str, list[Override]] = {}
        self._used_overrides: set[str] = set()
        self._known_keys: frozenset[str] | None = None
        self._recorder = Recorder()
        initial = _as_dict(values)
        self._check_keys(initial)
        self._settings[ROOT] = {key: _Setting(value, INITIAL) for key, value in initial.items()}
        self.override(overrides)

    @property
    def scope(self) -> str:
        """The current scope's path, as overrides spell it. It is empty at the root."""
        return "/".join(open_scopes()[0].path)

    def __getitem__(self, key: str) -> Any:
        caller = callers.find_caller()
        if callers.is_carrying_state(caller):
            # Carried through the graph, the value would leak out of its scope as a tensor.
            self._carried.setdefault(open_scopes()[0], set()).add(key)
            return 0
        setting = self._find(key)[0] if callers.is_flattening(caller) else self._read(key)
        if setting is None:
            raise self._missing(key)
        return setting.value

    def __setitem__(self, key: str, value: object) -> None:
        caller, scope = callers.find_caller(), open_scopes()[0]
        if callers.is_carrying_state(caller):
            return
        self._check_keys([key])
        line, is_carried = callers.source_line(caller), key in self._carried.get(scope, ())
        if is_carried and is_control_flow(tf.compat.v1.get_default_graph()):
            warnings.warn(
                f"{line} sets {key!r} in an `if` or loop on a tensor. That happens once, while"
                " tracing, whatever the tensor holds. Open a name scope inside the body, or compute"
                " the value there and set it afterwards.",
                stacklevel=2,
            )
        self._settings.setdefault(scope, {})[key] = _Setting(value, line)

    def __delitem__(self, key: str) -> None:
        if self._find(key)[0] is None:
            raise self._missing(key)
        self._settings.setdefault(open_scopes()[0], {})[key] = None

    def __contains__(self, key: Any) -> bool:
        return self._read(key) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self._visible())

    def __len__(self) -> int:
        return len(self._visible())

    def __repr__(self) -> str:
        return f"<Config {self._where()}: {self._visible()}>"

    @_plain_python
    def get(self, key: str, default: object = None) -> Any:
        """The key's value in the current scope.

        Args:
            key: The setting's name.
            default: What to return if no open scope has the key.
        """
        setting = self._read(key)
        return default if setting is None else setting.value

    @_plain_python
    def set_default(self, key: str, default: object = None) -> Any:
        """Sets the key in the current scope unless it has a value there, and returns its value.

        Args:
            key: The setting's name.
            default: The value to set.
        """
        setting, searched = self._find(key)
        if setting is None:
            self[key] = default
            self._recorder.missed(key, searched[1:])
        return self[key]

    setdefault = set_default

    @_plain_python
    def clear(self) -> None:
        """Hides every visible key until the current scope ends."""
        for key in self:
            del self[key]

    @_plain_python
    def to_dict(self) -> dict[str, Any]:
        """A new dict of every visible value. All of them count as read."""
        return {key: found.value for key in self if (found := self._read(key)) is not None}

    @_plain_python
    def iteritems(self) -> Iterator[tuple[str, Any]]:
        """The `(key, value)` pairs visible now, even if the scope ends before they are used."""
        return iter(self.to_dict().items())

    @_plain_python
    def snapshot(self, *keys: str) -> Snapshot:
        """A frozen dict of the current values, for a layer to keep and save.

        Args:
            *keys: The keys to take; all, if none is named. They count as read, so
                `unused_overrides` finds more mistakes when you name them.
        """
        return Snapshot({key: self[key] for key in keys} if keys else self.to_dict())

    @_plain_python
    def override(self, *overrides: Overrides) -> None:
        """Adds values by scope path. They beat what the code sets in that scope, but not deeper.

        Paths start at the root, whichever scope is open. A lone `*` stands for any number of
        scopes, even none; inside a name it stands for any characters. Where several overrides match
        one scope, the last given wins. If one is malformed, none is added.

        Args:
            *overrides: Each is a `"scope/key=value"` string, whose value is a Python literal or
                else plain text; a mapping from `"scope/key"` to any object; such a mapping as JSON
                text or a JSON file's path; or a list of those.
        """
        parsed = list(parse_overrides(overrides))
        self._check_keys(override.key for override in parsed)
        by_key = self._overrides.copy()  # Other threads may be reading the old one.
        for new in parsed:
            others = [old for old in by_key.get(new.key, []) if old.address != new.address]
            by_key[new.key] = [*others, new]
            self._used_overrides.discard(new.address)
        self._overrides = by_key

    @_plain_python
    def unused_overrides(self) -> list[str]:
        """The addresses of overrides that have answered no read: misspelled, or always beaten."""
        addresses = (each.address for group in self._overrides.values() for each in group)
        return [address for address in addresses if address not in self._used_overrides]

    @_plain_python
    def lock(self, *more_keys: str) -> None:
        """From now on, setting or overriding an unknown key is a KeyError, in every thread.

        The known keys are those that the code has set in the open scopes. If an override already
        given has another key, this raises and the Config stays as it was.

        Args:
            *more_keys: Keys to allow besides those.

        >>> c = tfext.Config({"units": 64})
        >>> c.lock("activation")
        >>> c["unit"] = 8
        Traceback (most recent call last):
        KeyError: "'unit' is unknown to this locked Config. Did you mean 'units'? ..."
        """
        known = frozenset([*self._keys_set(), *more_keys, *(self._known_keys or ())])
        _require_known(self._overrides, known)
        self._known_keys = known

    @_plain_python
    def record(self) -> Record:
        """The values read so far, by all threads, with where each was set.

        >>> tfext.Config({"units": 64}).record()
        (nothing has been read)
        """
        return self._recorder.record()

    def __tf_tracing_type__(self, context: object) -> ConfigTraceType:
        return ConfigTraceType(self, open_scopes()[0].path, self._visible(), self._overrides)

    def __getstate__(self) -> _State:
        return self._settings[ROOT].copy(), self._overrides, self._known_keys

    def __setstate__(self, state: _State) -> None:
        Config.__init__(self)
        self._settings[ROOT], self._overrides, self._known_keys = state

    def _supply(self, key: str, value: object, set_by: str, *, is_default: bool) -> Any:
        """Sets a key for tfext's own code, and reads it.

        Neither a lock nor a subclass's `__setitem__` is meant for such a key.
        """
        setting, searched = self._find(key)
        if setting is None:
            self._recorder.missed(key, searched[1:])
        if setting is None or not is_default:
            self._settings.setdefault(open_scopes()[0], {})[key] = _Setting(value, set_by)
        return self[key]

    def _find(self, key: str) -> tuple[_Setting | None, list[ScopePath]]:
        """The key's innermost setting, and the scopes searched on the way to it."""
        searched = []
        for scope in open_scopes():
            searched.append(scope.path)
            settings = self._settings.get(scope, {})
            if key in settings and settings[key] is None:
                break
            for override in reversed(self._overrides.get(key, [])):
                if override.applies_to(scope.path):
                    return _Setting(override.value, OVERRIDE + override.address, override), searched
            if key in settings:
                return settings[key], searched
        return None, searched

    def _read(self, key: str) -> _Setting | None:
        setting, searched = self._find(key)
        if setting is None:
            self._recorder.missed(key, searched)
            return None
        self._recorder.found(key, searched, setting.value, setting.set_by)
        if setting.override:
            self._used_overrides.add(setting.override.address)
        return setting

    def _keys_set(self) -> list[str]:
        return [key for scope in open_scopes()[::-1] for key in list(self._settings.get(scope, ()))]

    def _visible(self) -> dict[str, object]:
        """Like `to_dict`, but leaves no mark on the record."""
        keys = dict.fromkeys([*self._keys_set(), *self._overrides])
        return {key: found.value for key in keys if (found := self._find(key)[0]) is not None}

    def _check_keys(self, keys: Iterable[str]) -> None:
        keys = list(keys)
        for key in keys:
            if not isinstance(key, str) or not key:
                raise TypeError(f"A Config's keys are non-empty strings. Received: {key!r}")
        if self._known_keys is not None:
            _require_known(keys, self._known_keys)

    def _where(self) -> str:
        return f"in scope {self.scope!r}" if self.scope else "at the root scope"

    def _missing(self, key: object) -> KeyError:
        return KeyError(f"{key!r} is not set {self._where()}. {suggest(key, sorted(self), 'keys')}")


def _require_known(keys: Iterable[str], known: frozenset[str]) -> None:
    for key in keys:
        if key not in known:
            raise KeyError(
                f"{key!r} is unknown to this locked Config. {suggest(key, sorted(known), 'keys')}"
                " To allow a new key, give it an initial value or name it in lock()."
            )


def _as_dict(values: Any) -> dict[str, object]:
    if isinstance(values, argparse.Namespace | types.SimpleNamespace):
        return vars(values)
    if isinstance(values, flags.FlagValues):
        if not values.is_parsed():
            warnings.warn(
                "The flags are not parsed yet, so this Config holds their defaults. Make it inside"
                " main(), or after FLAGS(sys.argv).",
                stacklevel=3,
            )
        return values.flag_values_dict()
    try:
        return {} if values is None else dict(values)
    except (TypeError, ValueError):
        raise TypeError(
            "A Config starts from a mapping, an argparse.Namespace or absl's FLAGS; pass"
            f" 'key=value' strings and files as overrides=. Received: {values!r}"
        ) from None
