"""Reports the name scopes that the user's code opens and closes.

TensorFlow's own current name cannot serve: it is empty at the top of a traced function, renames a
second `x` to `x_1`, and looks the same after a scope is left and entered again. So `watch` wraps
the three scope classes. The wrappers only watch: arguments, results and errors pass through.
"""

import functools
import gc
import re
import sys
import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfext._compat.graphs import is_control_flow
from tfext._compat.names import private, wrap

ScopePath = tuple[str, ...]

_CLASSES = (tf.name_scope, tf.compat.v1.name_scope, tf.compat.v1.variable_scope)


def split(name: str) -> ScopePath:
    return tuple(filter(None, name.split("/")))


def watch(
    before: Callable[[], object],
    entered: Callable[[object, str | None, str], None],
    leaving: Callable[[object], None],
) -> None:
    """From now on calls these. `entered` gets the scope, the name it adds, and TensorFlow's."""
    # TensorFlow opens scopes of its own, and different ones eagerly and in a graph, so they do not
    # count. These two modules open scopes on the user's behalf.
    proxies = (tf.Module.__module__, private("tensorflow.python.autograph.impl.api", "__name__"))

    def enter(original: Callable[..., Any], scope: object) -> Any:
        before()
        caller = sys._getframe(2).f_globals.get("__name__") or ""
        if caller.startswith("tensorflow.") and caller not in proxies:
            return original(scope)
        name, result = _name_of(scope), original(scope)
        entered(scope, name, result if isinstance(result, str) else result.original_name_scope)
        return result

    def leave(original: Callable[..., Any], scope: object, *args: Any, **kwargs: Any) -> Any:
        leaving(scope)
        return original(scope, *args, **kwargs)

    for scope_class in _CLASSES:
        wrap(scope_class, "__enter__", enter)
        wrap(scope_class, "__exit__", leave)


def already_open() -> list[tuple[str, Callable[[], bool]]]:
    """The user's scopes in this thread's current name, each with a test of whether it still is.

    Scopes older than the wrappers end unseen, since `with` looks up `__exit__` on entry.
    """
    found: list[tuple[str, Callable[[], bool]]] = []
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    for source in _name_sources(graph):
        parts = source()
        for depth, part in enumerate(parts, 1):
            name = part if part in _given_names() else re.sub(r"_\d+$", "", part)
            if name in _given_names():
                found.append((name, functools.partial(_is_open, source, parts[:depth])))
    return found


def _name_sources(graph: tf.Graph | None) -> list[Callable[[], ScopePath]]:
    """What gives the current name outside all graphs, and in each graph down to this one."""
    if graph is None:
        return [_eager_name]
    is_nested = isinstance(graph, tf.__internal__.FuncGraph)
    outer = private(graph, "outer_graph") if is_nested else None
    # The name in a branch or a loop's body starts with the one around it.
    start = len(split(outer.get_name_scope())) if outer and is_control_flow(graph) else 0
    weak = weakref.ref(graph)
    return [
        *_name_sources(outer),
        lambda: split(g.get_name_scope())[start:] if (g := weak()) else (),
    ]


def _is_open(source: Callable[[], ScopePath], parts: ScopePath) -> bool:
    return source()[: len(parts)] == parts


def _eager_name() -> ScopePath:
    # Unlike the public getter, this answers inside a trace too, and creates no eager context.
    eager = private("tensorflow.python.eager.context", "context_safe")()
    return split((eager and private(eager, "scope_name")) or "")


@functools.cache
def _given_names() -> set[str]:
    """The names of the scope objects alive, to tell the user's from those that a graph made up."""
    kinds = [kind for base in _CLASSES for kind in [base, *base.__subclasses__()]]
    scopes = (each for each in gc.get_referrers(*kinds) if type(each) in kinds)
    return {part for scope in scopes for part in split(_name_of(scope) or "")}


def _name_of(scope: Any) -> str | None:
    """The name that the scope adds to the path, or None if it stays where it is."""
    if not isinstance(scope, tf.compat.v1.variable_scope):
        return tf.compat.as_str(scope.name or "")
    given = private(scope, "_name_or_scope")
    if isinstance(given, tf.compat.v1.VariableScope):
        is_current = given.name == tf.compat.v1.get_variable_scope().name
        return None if is_current else given.name.rpartition("/")[2] or None
    return (private(scope, "_default_name") if given is None else given) or None
