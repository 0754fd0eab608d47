"""The local disk, TensorFlow's file systems and Arrow's, behind one interface."""

import abc
import functools
import os
import shutil
import stat
from typing import NamedTuple

import pyarrow as pa
import pyarrow.fs
import tensorflow as tf

from tfext._compat import tensorflow_io


class Entry(NamedTuple):
    """A file or a folder."""

    is_folder: bool
    size: int = 0
    changed: int | None = None
    inode: int | None = None


class FileSystem(abc.ABC):
    """Paths are whole ones or URIs, with nothing in them escaped."""

    @abc.abstractmethod
    def entry(self, path: str) -> Entry | None:
        """What lies at `path`, if anything."""

    @abc.abstractmethod
    def listing(self, folder: str, deep: bool) -> dict[str, dict[str, Entry]]:
        """The entries of `folder`, under that key. If `deep`, perhaps those of its folders too."""

    @abc.abstractmethod
    def open(self, path: str) -> pa.NativeFile:
        """Opens a file for reading bytes at any position."""

    @abc.abstractmethod
    def create(self, path: str) -> pa.NativeFile:
        """Opens a new file for writing, in a folder that is made if need be."""

    @abc.abstractmethod
    def move(self, path: str, target: str) -> None:
        """Puts a file in the place of `target`."""

    def upload(self, local: str, path: str) -> None:
        """Writes a copy of a local file, in place of any that is there."""
        tf.io.gfile.makedirs(path.rpartition("/")[0])
        tf.io.gfile.copy(local, path, overwrite=True)

    def remove(self, path: str) -> None:
        """Deletes a file."""
        tf.io.gfile.remove(path)


def real_path(path: str) -> str:
    """The one name of a local file, however it is spelled. Other URIs stay as they are."""
    path = path.removeprefix("file://")
    return path if "://" in path else os.path.realpath(os.path.expanduser(path))


def file_system(path: str) -> FileSystem:
    if "://" not in path:
        return Local()
    scheme, _, rest = path.partition("://")
    if scheme not in tf.io.gfile.get_registered_schemes():
        tensorflow_io.register_file_systems()
    if scheme in tf.io.gfile.get_registered_schemes():
        return TensorFlow()
    return connect(f"{scheme}://{rest.partition('/')[0]}/")


class Local(FileSystem):
    def entry(self, path: str) -> Entry | None:
        if not os.path.exists(path):
            return None
        found = os.stat(path)
        return Entry(stat.S_ISDIR(found.st_mode), found.st_size, found.st_mtime_ns, found.st_ino)

    def listing(self, folder: str, deep: bool) -> dict[str, dict[str, Entry]]:
        # A broken link stays, so that reading it fails.
        names = os.listdir(f"{folder}/")
        return {folder: {name: self.entry(f"{folder}/{name}") or Entry(False) for name in names}}

    def open(self, path: str) -> pa.NativeFile:
        return pa.OSFile(path)

    def create(self, path: str) -> pa.NativeFile:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return pa.OSFile(path, "wb")

    def move(self, path: str, target: str) -> None:
        if os.path.exists(target):
            shutil.copymode(target, path)
        os.replace(path, target)


class TensorFlow(FileSystem):
    def entry(self, path: str) -> Entry | None:
        try:
            found = tf.io.gfile.stat(path)
        except (tf.errors.NotFoundError, tf.errors.FailedPreconditionError):
            return Entry(True) if tf.io.gfile.isdir(path) else None
        return Entry(found.is_directory, found.length, found.mtime_nsec)

    def listing(self, folder: str, deep: bool) -> dict[str, dict[str, Entry]]:
        listed = tf.io.gfile.listdir(folder + "/" * (folder.count("/") == 2))  # For a bucket.
        names = filter(None, (name.strip("/") for name in listed))
        return {folder: {name: self.entry(f"{folder}/{name}") or Entry(False) for name in names}}

    def open(self, path: str) -> pa.NativeFile:
        return pa.PythonFile(_GFile(path, "rb"), "r")

    def create(self, path: str) -> pa.NativeFile:
        tf.io.gfile.makedirs(os.path.dirname(path))
        return pa.PythonFile(_GFile(path, "wb"), "w")

    def move(self, path: str, target: str) -> None:
        tf.io.gfile.rename(path, target, overwrite=True)


class _GFile(tf.io.gfile.GFile):
    closed = False  # Arrow asks every file for this.


class Arrow(FileSystem):
    """The file system under `root`, such as `s3://bucket/`."""

    def __init__(self, root: str) -> None:
        try:
            # No real path, since Arrow would take `%` in it for an escape and refuse a space.
            self._system, inside = pyarrow.fs.FileSystem.from_uri(f"{root}x")
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"{root} is on no file system that TensorFlow or Arrow can open ({error}). "
                f"tensorflow-io adds more. {tensorflow_io.VERSIONS}"
            ) from None
        self._root, self._base = root, inside.removesuffix("x")

    def _inside(self, uri: str) -> str:
        return (self._base + uri[len(self._root) :]).rstrip("/")

    def entry(self, path: str) -> Entry | None:
        return _entry(self._system.get_file_info(self._inside(path)))

    def listing(self, folder: str, deep: bool) -> dict[str, dict[str, Entry]]:
        inside = self._inside(folder)
        found: dict[str, dict[str, Entry]] = {folder: {}}
        infos = self._system.get_file_info(pyarrow.fs.FileSelector(inside, recursive=deep))
        # Folders last, since some stores mark one with an empty object of the same name.
        for info in sorted(infos, key=lambda info: not info.is_file):
            parent, _, name = (folder + info.path.removeprefix(inside)).rpartition("/")
            found.setdefault(parent, {})[name] = _entry(info) or Entry(False)
        return found

    def open(self, path: str) -> pa.NativeFile:
        return self._system.open_input_file(self._inside(path))

    def create(self, path: str) -> pa.NativeFile:
        return self._system.open_output_stream(self._inside(path), compression=None)

    def move(self, path: str, target: str) -> None:
        self._system.move(self._inside(path), self._inside(target))

    def upload(self, local: str, path: str) -> None:
        with (
            pa.OSFile(local) as file,
            self._system.open_output_stream(self._inside(path), None) as copy,
        ):
            copy.upload(file, buffer_size=2**23)

    def remove(self, path: str) -> None:
        self._system.delete_file(self._inside(path))


connect = functools.cache(Arrow)


def _entry(info: pyarrow.fs.FileInfo) -> Entry | None:
    if info.type == pyarrow.fs.FileType.NotFound:
        return None
    return Entry(not info.is_file, info.size or 0, info.mtime_ns)
