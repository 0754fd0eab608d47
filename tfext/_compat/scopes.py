"""Keeps, for each thread, the stack of name scopes that the user's code has open.

TensorFlow's own current name cannot serve: it is empty at the top of a traced function, renames a
second `x` to `x_1`, and looks the same after a scope is left and entered again. So importing this
module wraps `__enter__` and `__exit__` of the three scope classes. The wrappers only watch:
arguments, results and errors pass through.
"""

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

ScopePath = tuple[str, ...]

# TensorFlow opens scopes of its own, and different ones eagerly and in a graph, so they do not
# count. These two modules open scopes on the user's behalf.
_PROXIES = ("tensorflow.python.module.module", "tensorflow.python.autograph.impl.api")


@dataclass(eq=False, slots=True, weakref_slot=True)
class Scope:
    """One visit to a scope. Entering the same name again makes a new one."""

    path: ScopePath
    opener: object = None  # Set on the outermost of the scopes that one `with` opened.
    tf_name: str | None = None  # Set on the innermost: what TensorFlow called it.


ROOT = Scope(())


class _Stack(threading.local):
    def __init__(self) -> None:
        self.scopes = [ROOT]
        # Scopes older than the wrappers end unseen, since `with` looks up `__exit__` on entry.
        # Each has a test of whether it is still open.
        self.adopted: list[Callable[[], bool]] = []
        self.adopt(_eager_name)

    def adopt(self, current_name: Callable[[], str]) -> None:
        def is_open(parts: ScopePath) -> bool:
            return _split(current_name())[: len(parts)] == parts

        parts = _split(current_name())
        for depth, part in enumerate(parts, 1):
            self.scopes.append(Scope((*self.scopes[-1].path, part)))
            self.adopted.append(functools.partial(is_open, parts[:depth]))

    def drop_ended(self) -> None:
        while self.adopted and len(self.scopes) == len(self.adopted) + 1:
            if self.adopted[-1]():
                return
            del self.adopted[-1], self.scopes[-1]

    def push(self, opener: object, name: str | None, tf_name: str | None) -> None:
        """Opens one scope for each new part of the path, and at least one."""
        here = self.scopes[-1].path
        if name is None:
            path = here
        elif name and not name.endswith("/"):
            path = here + _split(name)
        else:  # An absolute name, which a graph may have spelled its own way.
            reopened = (s.path for s in reversed(self.scopes) if name and s.tf_name == name)
            path = next(reopened, _split(name))
        opened = [Scope(path[:n]) for n in range(1, len(path)) if path[:n] != here[:n]]
        opened.append(Scope(path, tf_name=tf_name))
        opened[0].opener = opener
        self.scopes += opened

    def pop(self, opener: object) -> None:
        """Ends the opener's newest visit and, as TensorFlow does, any left open inside it."""
        scopes = self.scopes
        for index in range(len(scopes) - 1, 0, -1):
            if scopes[index].opener is opener:
                del scopes[index:]
                return


def open_scopes() -> list[Scope]:
    """This thread's open scopes, from the innermost to `ROOT`."""
    _stack.drop_ended()
    return _stack.scopes[::-1]


def _split(name: str) -> ScopePath:
    return tuple(filter(None, name.split("/")))


def _eager_name() -> str:
    # Unlike the public getter, this answers inside a trace too, and creates no eager context.
    eager = context.context_safe()
    return (eager and eager.scope_name) or ""


def _name_scope_name(scope: Any) -> str:
    return tf.compat.as_str(scope.name or "")


def _variable_scope_name(scope: Any) -> str | None:
    """The name that the scope adds to the path, or None if it stays where it is."""
    given = scope._default_name if scope._name_or_scope is None else scope._name_or_scope
    if isinstance(given, tf.compat.v1.VariableScope):
        is_current = given.name == tf.compat.v1.get_variable_scope().name
        given = None if is_current else given.name.rpartition("/")[2]
    return given or None


def _watch(scope_class: Any, name_of: Callable[[Any], str | None]) -> None:
    enter, leave = scope_class.__enter__, scope_class.__exit__

    @functools.wraps(enter)
    def watched_enter(self: Any) -> Any:
        _stack.drop_ended()
        caller = sys._getframe(1).f_globals.get("__name__") or ""
        if caller.startswith("tensorflow.python.") and caller not in _PROXIES:
            return enter(self)
        name = name_of(self)
        result = enter(self)
        _stack.push(self, name, getattr(result, "original_name_scope", result))
        return result

    @functools.wraps(leave)
    def watched_exit(self: Any, *args: Any, **kwargs: Any) -> Any:
        _stack.pop(self)
        return leave(self, *args, **kwargs)

    scope_class.__enter__, scope_class.__exit__ = watched_enter, watched_exit


def _adopt_graph_scopes() -> None:
    graph = weakref.ref(tf.compat.v1.get_default_graph())
    _stack.adopt(lambda: alive.get_name_scope() if (alive := graph()) else "")


_stack = _Stack()
if not tf.executing_eagerly():
    _adopt_graph_scopes()
_watch(tf.name_scope, _name_scope_name)
_watch(tf.compat.v1.name_scope, _name_scope_name)
_watch(tf.compat.v1.variable_scope, _variable_scope_name)
