"""The scopes that the running code is in.

A stack is a tuple that never changes, so that an asyncio task can start from its parent's. Each
thread and task holds one in a context variable. A generator shares its caller's context, so one
that opens a scope holds a stack of its own, which counts only while the generator runs. Nothing
but Python's frames tells which generator that is.
"""

import contextlib
import contextvars
import dis
import inspect
import sys
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

from tfext._compat import scopes
from tfext._compat.scopes import ScopePath, split

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


@dataclass(eq=False, slots=True, weakref_slot=True)
class Scope:
    """One visit to a scope. Entering the same name again makes a new one."""

    path: ScopePath
    # Only the innermost of the scopes that one `with` opened has these.
    tf_name: str | None = None
    opener: object = None
    generator: FrameType | None = None  # The one that opened it, if any.
    before: "Stack" = ()  # What that generator, or else the context, held until then.


Stack = tuple[Scope, ...]  # From the innermost scope to ROOT.
ROOT = Scope(())


class _OlderScopes(threading.local):
    """The scopes that this thread had open before the first Config."""

    def __init__(self) -> None:
        self._stack: Stack = (ROOT,)
        self._is_current = lambda: threading.get_ident() not in _older_threads

    def stack(self) -> Stack:
        if not self._is_current():
            found = scopes.already_open()
            kept = {s.path: s for s in self._stack}
            paths = [tuple(name for name, _ in found[:n]) for n in range(len(found), -1, -1)]
            self._stack = tuple(kept.get(path) or Scope(path) for path in paths)
            self._is_current = found[-1][1] if found else lambda: True
        return self._stack


_lock = threading.Lock()
_older_threads: set[int] = set()
_older = _OlderScopes()
_of_context: contextvars.ContextVar[Stack] = contextvars.ContextVar("tfext_scopes", default=())
_of_generators: dict[FrameType, Stack] = {}
_is_following = False


def follow_scopes() -> None:
    """Starts to follow TensorFlow's scopes, unless that has been done."""
    global _is_following
    with _lock:
        if _is_following:
            return
        _check_this_python()
        _older_threads.update(sys._current_frames())
        path = _older.stack()[0].path
        scopes.watch(_older.stack, _push, _pop)
        _is_following = True
    if path and _may_pause_in_scope():
        warnings.warn(
            f"The first Config is made while a task or generator has {'/'.join(path)!r} open, so"
            " this whole thread counts as inside it. Make a Config before that scope opens.",
            stacklevel=3,
        )


def open_scopes() -> Stack:
    """The scopes around the running code, from the innermost to `ROOT`."""
    stack = _of_context.get()
    if _of_generators:
        for frame in _frames():
            if held := _of_generators.get(frame):
                # The context's is the newer if the generator runs an event loop.
                return stack if held[0] in stack else held
    return stack or _older.stack()


def _push(opener: object, name: str | None, tf_name: str) -> None:
    """Opens one scope for each new part of the path, and at least one."""
    stack, generator = open_scopes(), _running_generator()
    here = stack[0].path
    if name is None:
        path = here
    elif name and not name.endswith("/"):
        path = here + split(name)
    else:  # An absolute name, which a graph may have spelled its own way.
        path = next((s.path for s in stack if name and s.tf_name == name), split(name))
    between = [Scope(path[:n]) for n in range(len(path) - 1, 0, -1) if path[:n] != here[:n]]
    before = _of_generators.get(generator, ()) if generator else _of_context.get()
    _hold(generator, (Scope(path, tf_name, opener, generator, before), *between, *stack))


def _pop(opener: object) -> None:
    """Ends the opener's newest visit and, as TensorFlow does, any left open inside it."""
    for scope in open_scopes():
        if scope.opener is opener:
            _hold(scope.generator, scope.before)
            return


def _hold(generator: FrameType | None, stack: Stack) -> None:
    if generator is None:
        _of_context.set(stack)
    elif stack:
        _of_generators[generator] = stack
    else:
        _of_generators.pop(generator, None)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _running_generator() -> FrameType | None:
    """This task's innermost generator, other than a `contextmanager`, which lends its scope."""
    for frame in _frames():
        code = frame.f_code
        if code.co_flags & _GENERATOR:
            if code.co_name != "<genexpr>" and not _acts_for(frame.f_back):
                return frame
        elif code.co_flags & inspect.CO_COROUTINE and not _is_awaiting(frame.f_back):
            break  # Beyond it lies the event loop.
    return None


def _may_pause_in_scope() -> bool:
    """Whether a running generator or coroutine has code that opens a scope."""
    coroutines = [frame for frame in _frames() if frame.f_code.co_flags & inspect.CO_COROUTINE]
    codes = [frame.f_code for frame in [*coroutines, _running_generator()] if frame]
    return any({"name_scope", "variable_scope"} & {*code.co_names} for code in codes)


def _check_this_python() -> None:
    """Raises if this Python's frames do not read as expected, since scopes would then leak."""

    def inner() -> Iterator[FrameType | None]:
        yield _running_generator()

    def outer() -> Iterator[FrameType | None]:
        yield from inner()

    with contextlib.contextmanager(inner)() as lender:
        found = [next(inner()), next(outer()), lender]
    around = _running_generator()
    expected = [inner.__code__, outer.__code__, around and around.f_code]
    if [frame and frame.f_code for frame in found] != expected:
        raise RuntimeError(
            f"A Config cannot follow generators on Python {sys.version.split()[0]}. Upgrade tfext, "
            "or use a release of Python that its README lists as tested."
        )


def _acts_for(caller: FrameType | None) -> bool:
    """Whether a generator's caller is a `contextmanager`, or a generator in `yield from`."""
    if caller and caller.f_code.co_flags & inspect.CO_GENERATOR:
        return _is_awaiting(caller)
    return caller is not None and caller.f_globals.get("__name__") == "contextlib"


def _is_awaiting(frame: FrameType | None) -> bool:
    """Whether the frame is in an `await`, `async for` or `yield from`."""
    opcodes = frame.f_code.co_code[: frame.f_lasti + 1 : 2] if frame else b""
    return opcodes.rstrip(b"\0").endswith(bytes([dis.opmap["SEND"]]))  # Zeros are padding.
