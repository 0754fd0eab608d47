"""Drafts: the hidden folders in which files are written before they take their place.

A writer holds a lock on its draft, which the operating system lifts when the process ends. The
next writer in the same folder can thus tell a killed writer's draft from a live one's.
"""

import contextlib
import json
import os
import re
import shutil
import socket
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

DRAFT_NAME = re.compile(r"\.tfext-draft-[0-9a-f]{32}")
# A lock may not reach other machines, so their drafts count as live until they lie idle this long.
IDLE_SECONDS = 24 * 3600
_OURS: set[str] = set()  # The live drafts of this process, whose own locks NFS would let it take.


def draft_name() -> str:
    """A new name. Readers and model servers pass over it, since it starts with a dot."""
    return f".tfext-draft-{uuid.uuid4().hex}"


class Draft:
    """A local folder with the new files and, while two folders are swapped, the earlier one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.new = folder / "new"
        self._owner = folder / "owner"  # The locked file. It names the writer's machine.
        self._earlier = folder / "earlier"
        self._swap = folder / "swap.json"  # Says where the earlier folder came from.

    @classmethod
    @contextlib.contextmanager
    def inside(cls, parent: str) -> Iterator["Draft"]:
        """A new draft for the length of the block. Abandoned ones in `parent` are cleared first."""
        os.makedirs(parent, exist_ok=True)
        for name in set(filter(DRAFT_NAME.fullmatch, os.listdir(parent))) - _OURS:
            with contextlib.suppress(OSError):  # It is another user's, or has just gone.
                cls(Path(parent, name))._clear_if_abandoned()
        name = draft_name()
        draft = cls(Path(parent, name))
        _OURS.add(name)
        try:
            draft.new.mkdir(parents=True)
            with draft._owner.open("x") as owner:
                # The name comes after the lock, so a free file with a name has been left behind.
                if _lock(owner):
                    print(socket.gethostname(), end="", file=owner, flush=True)
                try:
                    yield draft
                finally:
                    draft._settle()
        finally:
            draft._remove()
            _OURS.remove(name)

    def swap(self, folder: Path, target: Path, replaced: Iterable[str]) -> None:
        """Puts `folder` in the place of `target`, whose files stay unless they are `replaced`."""
        shutil.copymode(target, folder)
        self._swap.write_text(json.dumps({"name": target.name, "replaced": sorted(replaced)}))
        target.rename(self._earlier)
        folder.rename(target)

    def _settle(self) -> None:
        """Undoes or completes a swap, so that no user's file goes with the draft."""
        if self._earlier.exists():
            swap = json.loads(self._swap.read_text())
            target = self._folder.with_name(swap["name"])
            if target.exists():
                for name in swap["replaced"]:
                    Path(self._earlier, name).unlink(missing_ok=True)
                _move_into(self._earlier, target)
            else:
                self._earlier.rename(target)

    def _remove(self) -> None:
        if not self._earlier.exists():
            shutil.rmtree(self.new, ignore_errors=True)  # First, since it may take long.
            shutil.rmtree(self._folder, ignore_errors=True)

    def _clear_if_abandoned(self) -> None:
        if self._folder.is_symlink():
            return
        with self._owner.open("r+") as owner:
            is_free = _lock(owner)
            host = owner.read()
            if host and not is_free:
                return
            if host != socket.gethostname() and not self._is_idle():
                return
            self._settle()
        self._remove()

    def _is_idle(self) -> bool:
        changed = max(path.lstat().st_mtime for path in self._folder.rglob("*"))
        return time.time() - changed > IDLE_SECONDS


def _lock(file: TextIO) -> bool:
    """Locks a file until it is closed. False if it is locked already, or there are no locks."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _move_into(source: Path, target: Path) -> None:
    for entry in list(source.iterdir()):
        place = target / entry.name
        if not os.path.lexists(place):
            entry.rename(place)
        elif place.is_dir() and entry.is_dir() and not entry.is_symlink():
            _move_into(entry, place)
        else:
            raise FileExistsError(f"{entry} cannot go back to {place}, which exists. Move it.")
    source.rmdir()
