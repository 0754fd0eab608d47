"""Starts a script or a module as `python` would, after `install`."""

import argparse
import importlib.machinery
import os
import runpy
import sys
import types

from tfext.run._install import install


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m tfext.run",
        description="Runs a program that was written for tf.estimator, with no edit.",
        allow_abbrev=False,
    )
    parser.add_argument("--v1", action="store_true", help="it was written for TensorFlow 1")
    parser.add_argument("-m", action="store_true", help="the program is a module, as in python -m")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a script, and its arguments")
    options = parser.parse_args()
    if not options.program:
        parser.error("name the script to run")
    name = options.program[0]
    if not options.m and not os.path.exists(name):
        parser.error(f"can't open file {name!r}: no such file")
    install(v1=options.v1)
    sys.argv = options.program
    try:
        if options.m:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        elif os.path.isdir(name):
            runpy.run_path(name, run_name="__main__")
        else:
            _run_script(os.path.abspath(name))
    except Exception as error:
        _report(error)
        sys.exit(1)


def _run_script(path: str) -> None:
    """Makes the script `__main__` for good, as threads, pickles and exit handlers expect."""
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__, module.__loader__ = path, loader
    with open(path, "rb") as file:
        source = file.read()
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _report(error: Exception) -> None:
    """Prints the traceback without the launcher's own frames."""
    kept = []
    entry = error.__traceback__
    while entry is not None:
        if entry.tb_frame.f_globals.get("__name__") not in _PLUMBING:
            kept.append(entry)
        entry = entry.tb_next
    for entry, following in zip(kept, [*kept[1:], None], strict=False):
        entry.tb_next = following
    error.__traceback__ = kept[0] if kept else None
    sys.excepthook(type(error), error, error.__traceback__)


_PLUMBING = {__name__, "runpy", "tfext.run._install"}
