"""Writes files and folders so that readers see the earlier ones or the new ones, and no part."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import tensorflow as tf

from tfext._core.drafts import DRAFT_NAME, IDLE_SECONDS, Draft, draft_name
from tfext._core.file_systems import file_system, files_in, read_bytes, real_path

_UNFINISHED = ".tfext-unfinished"  # Lists our files in a folder that is being copied into.


@contextlib.contextmanager
def atomic_write(
    path: str | os.PathLike[str],
    *,
    replaces: Callable[[set[str]], set[str]] | None = None,
    last: str | tuple[str, ...] = (),
) -> Iterator[str]:
    """Gives a local path to write, whose contents go to `path` only if the block succeeds.

    The path that is given out has the base name of `path`. Files that are written next to it,
    such as those of a checkpoint's prefix, go next to `path`.

    Args:
        path: A local path or a URI. Its parent is made if need be.
        replaces: Needed to write a folder. It gets the names of the files in an existing folder,
            and returns those that may be deleted, or raises. All other files stay.
        last: How the names end that tell a reader that all is there. These files arrive last.
    """
    path = os.fsdecode(path).rstrip("/")
    target = real_path(path)
    if "://" in target:
        parent = tempfile.gettempdir()
    else:
        parent = target if _is_fixed(target) else os.path.dirname(target)
    with Draft.inside(parent) as draft:
        if replaces:
            _replaceable(target, replaces)  # Refuses before the work is done.
            folder = draft.new / os.path.basename(target)
            yield str(folder)
            _put_folder(draft, folder, target, _replaceable(target, replaces), last)
        else:
            yield str(draft.new / os.path.basename(path))
            for name in sorted(files_in(str(draft.new)), key=lambda name: name.endswith(last)):
                _put_file(draft.new / name, real_path(os.path.join(os.path.dirname(path), name)))


def _is_fixed(path: str) -> bool:
    """Whether a local folder cannot be renamed, or must not be."""
    return os.path.isdir(path) and (os.path.ismount(path) or path == os.getcwd())


def _put_file(file: Path, target: str) -> None:
    if "://" in target:
        _upload(file, target)
        return
    if os.path.isdir(target):
        raise IsADirectoryError(f"{target} is a folder. Name a file to write.")
    if os.path.exists(target):
        shutil.copymode(target, file)
        with contextlib.suppress(PermissionError, AttributeError):  # Windows has no chown.
            os.chown(file, -1, os.stat(target).st_gid)
            os.chown(file, os.stat(target).st_uid, -1)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.move(file, target)


def _upload(file: Path, target: str) -> None:
    """Copies under a draft's name and renames, since an upload that breaks off leaves a part."""
    system, parent = file_system(target), os.path.dirname(target)
    copy = f"{parent}/{draft_name()}"
    try:
        system.upload(str(file), copy)
        system.move(copy, target)
    finally:
        if system.entry(copy):
            system.remove(copy)
    with contextlib.suppress(OSError, tf.errors.OpError):  # A writer need not be allowed to list.
        for name, entry in system.listing(parent, deep=False)[parent].items():
            idle = time.time() - entry.changed / 1e9 if entry.changed else 0
            if DRAFT_NAME.fullmatch(name) and not entry.is_folder and idle > IDLE_SECONDS:
                system.remove(f"{parent}/{name}")


def _replaceable(target: str, replaces: Callable[[set[str]], set[str]]) -> set[str]:
    entry = file_system(target).entry(target)
    files = files_in(target) if entry is None or entry.is_folder else {""}
    if _UNFINISHED in files:
        return files & {_UNFINISHED, *json.loads(read_bytes(f"{target}/{_UNFINISHED}"))}
    return replaces(files) if files else set()


def _put_folder(
    draft: Draft, folder: Path, target: str, replaced: set[str], last: str | tuple[str, ...]
) -> None:
    for name in sorted(files_in(target) - replaced):
        if os.path.lexists(folder / name):
            raise ValueError(f"{target!r} holds your own {name!r}, which would be lost. Move it.")
    if "://" in target or _is_fixed(target):
        _copy_folder(folder, target, replaced, last)
    elif os.path.exists(target):
        draft.swap(folder, Path(target), replaced)
    else:
        folder.rename(target)


def _copy_folder(
    folder: Path, target: str, replaced: set[str], last: str | tuple[str, ...]
) -> None:
    """Replaces file by file. The `last` files go first and come last, so no part looks whole."""
    system, names = file_system(target), files_in(str(folder))
    Path(folder, _UNFINISHED).write_text(json.dumps(sorted(names | replaced)))
    system.upload(f"{folder}/{_UNFINISHED}", f"{target}/{_UNFINISHED}")
    for name in sorted(replaced - {_UNFINISHED}, key=lambda name: not name.endswith(last)):
        system.remove(f"{target}/{name}")
    for name in sorted(names, key=lambda name: name.endswith(last)):
        system.upload(f"{folder}/{name}", f"{target}/{name}")
    system.remove(f"{target}/{_UNFINISHED}")
