"""Finds the generators and coroutines on the call stack, which may pause with a scope open."""

import contextlib
import dis
import inspect
import sys
from collections.abc import Iterator
from types import FrameType

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def running_generator() -> FrameType | None:
    """This task's innermost generator, other than a `contextmanager`, which lends its scope."""
    for frame in frames():
        code = frame.f_code
        if code.co_flags & _GENERATOR:
            if code.co_name != "<genexpr>" and not _acts_for(frame.f_back):
                return frame
        elif code.co_flags & inspect.CO_COROUTINE and not _is_awaiting(frame.f_back):
            break  # Beyond it lies the event loop.
    return None


def may_pause_in_scope() -> bool:
    """Whether a running generator or coroutine has code that opens a scope."""
    coroutines = [frame for frame in frames() if frame.f_code.co_flags & inspect.CO_COROUTINE]
    codes = [frame.f_code for frame in [*coroutines, running_generator()] if frame]
    return any({"name_scope", "variable_scope"} & {*code.co_names} for code in codes)


def check_this_python() -> None:
    """Raises if this Python's frames do not read as expected, since scopes would then leak."""

    def inner() -> Iterator[FrameType | None]:
        yield running_generator()

    def outer() -> Iterator[FrameType | None]:
        yield from inner()

    with contextlib.contextmanager(inner)() as lender:
        found = [next(inner()), next(outer()), lender]
    around = running_generator()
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
