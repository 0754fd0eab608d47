"""Puts an export in its place, so that a server never loads a part and no user's file is lost."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from tfext._core.file_systems import real_path
from tfext.export._store import Store, files_in
from tfext.export._warm_up import WARM_UP_FILE


@contextlib.contextmanager
def drafted(path: str | os.PathLike[str]) -> Iterator[str]:
    """Gives a new local folder, whose files go to `path` if the block succeeds."""
    path = os.fsdecode(path).rstrip("/")
    if not path:
        raise ValueError("path is empty. Name the folder to write, such as 'served/1'.")
    place = _destination(real_path(path))
    place.ours()  # Refuses before the work is done.
    with place.draft() as draft:
        yield draft
        ours = place.ours()
        for name in sorted(place.files() - ours):
            if name == WARM_UP_FILE:  # The user's own serve better.
                Path(draft, name).unlink(missing_ok=True)
            elif os.path.lexists(os.path.join(draft, name)):
                raise ValueError(f"{path!r} holds your own {name!r}, as the export does. Move it.")
        place.put(draft, ours)


def _destination(path: str) -> Store:
    if "://" in path:
        return Store(path)
    is_fixed = os.path.ismount(path) or path == os.getcwd()
    return Store(f"file://{path}") if is_fixed else Folder(path)


class Folder(Store):
    """A local folder. The draft lies beside it, and is renamed."""

    @contextlib.contextmanager
    def draft(self) -> Iterator[str]:
        parent, name = os.path.split(self.path)
        draft = os.path.join(parent, f".{name}.{uuid.uuid4().hex}")
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def files(self, inside: str = "") -> set[str]:
        return files_in(self.path)

    def put(self, draft: str, earlier: set[str]) -> None:
        if not os.path.exists(self.path):
            tf.io.gfile.rename(draft, self.path)
            return
        shutil.copymode(self.path, draft)
        tf.io.gfile.rename(self.path, aside := f"{draft}.earlier")
        try:
            tf.io.gfile.rename(draft, self.path)
        except BaseException:
            tf.io.gfile.rename(aside, self.path)
            raise
        for name in earlier:
            Path(aside, name).unlink()
        _move_into(Path(aside), Path(self.path))


def _move_into(source: Path, target: Path) -> None:
    for entry in list(source.iterdir()):
        if (target / entry.name).is_dir():
            _move_into(entry, target / entry.name)
        else:
            entry.rename(target / entry.name)
    source.rmdir()
