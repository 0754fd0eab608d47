"""Files by path or URI, through `pyarrow.fs`, to which a handler adds TensorFlow's file systems."""

import contextlib
import dataclasses
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.fs
import tensorflow as tf
from pyarrow.fs import FileInfo, FileSelector, FileType

from tfext._compat import tensorflow_io
from tfext._core.drafts import DRAFT_NAME


class Entry(NamedTuple):
    """A file or a folder. `changed` is in nanoseconds since 1970."""

    is_folder: bool
    size: int = 0
    changed: int | None = None


@dataclasses.dataclass(frozen=True)
class FileSystem:
    """One of Arrow's file systems, taking whole paths or URIs with nothing in them escaped.

    Attributes:
        root: How its URIs start, such as `s3://bucket/`.
        base: What Arrow calls that root, such as `bucket/`.
    """

    arrow: pyarrow.fs.FileSystem
    root: str = ""
    base: str = ""

    @property
    def is_known_to_tensorflow(self) -> bool:
        """Whether TensorFlow's own ops can open its files."""
        return not self.root

    def entry(self, path: str) -> Entry | None:
        """What lies at `path`, if anything."""
        return _entry(self.arrow.get_file_info(self._inside(path)))

    def listing(self, folder: str, deep: bool) -> dict[str, dict[str, Entry]]:
        """The entries of `folder`, under that key, and if `deep` in a store, those of its folders.

        An object store lists a whole tree in the time that it takes for one folder.
        """
        inside = self._inside(folder)
        if self.arrow.type_name == "local":
            # Arrow's listing leaves out a broken link, and fails on any name that is no UTF-8.
            with os.scandir(inside) as entries:
                return {folder: {each.name: _local_entry(each) for each in entries}}
        found: dict[str, dict[str, Entry]] = {folder: {}}
        infos = self.arrow.get_file_info(FileSelector(inside, recursive=deep and bool(self.root)))
        # Folders last, since some stores mark one with an empty object of the same name.
        for info in sorted(infos, key=lambda info: not info.is_file):
            parent, _, name = (folder + info.path.removeprefix(inside)).rpartition("/")
            found.setdefault(parent, {})[name] = _entry(info) or Entry(False)
        return found

    def open(self, path: str) -> pa.NativeFile:
        """Opens a file for reading bytes at any position."""
        return self.arrow.open_input_file(self._inside(path))

    def upload(self, source: str, path: str) -> None:
        """Writes a copy of any file in place of what is at `path`, whose folder is made."""
        inside = self._inside(path)
        with file_system(source).open(source) as file:
            if self.arrow.type_name not in ("s3", "gcs"):  # There a folder is one more object.
                self.arrow.create_dir(os.path.dirname(inside))
            with self.arrow.open_output_stream(inside, compression=None) as copy:
                shutil.copyfileobj(file, copy, 1 << 23)

    def move(self, path: str, target: str) -> None:
        """Puts a file in the place of `target`."""
        self.arrow.move(self._inside(path), self._inside(target))

    def remove(self, path: str) -> None:
        """Deletes a file."""
        self.arrow.delete_file(self._inside(path))

    def remove_folder(self, path: str) -> None:
        """Deletes a folder and all that it holds."""
        self.arrow.delete_dir(self._inside(path))

    def _inside(self, path: str) -> str:
        return (self.base + path[len(self.root) :]).rstrip("/") or "/"


def real_path(path: str) -> str:
    """The one name of a local file, however it is spelled. Other URIs stay as they are."""
    path = path.removeprefix("file://")
    return path if "://" in path else os.path.realpath(os.path.expanduser(path))


def file_system(path: str) -> FileSystem:
    """The local disk, TensorFlow's file system for a scheme that it knows, or else Arrow's."""
    if "://" not in path:
        return _LOCAL
    scheme, _, rest = path.partition("://")
    if scheme not in tf.io.gfile.get_registered_schemes():
        tensorflow_io.register_file_systems()
    if scheme in tf.io.gfile.get_registered_schemes():
        return FileSystem(pyarrow.fs.PyFileSystem(_GFileHandler()))
    return _connect(f"{scheme}://{rest.partition('/')[0]}/")


def exists(path: str) -> bool:
    """Whether there is a file or a folder at a local path or a URI."""
    return file_system(path).entry(path) is not None


def names_in(folder: str) -> list[str]:
    """The names of the files and folders in a folder, if it is one."""
    return list(_entries_in(folder))


def _entries_in(folder: str) -> dict[str, Entry]:
    """The files and folders in a folder by their names, if it is one."""
    folder = folder.rstrip("/") or "/"
    system = file_system(folder)
    entry = system.entry(folder)
    return system.listing(folder, deep=False)[folder] if entry and entry.is_folder else {}


def files_in(folder: str) -> set[str]:
    """The names of the files at any depth of a folder, without drafts. A link counts as a file."""
    if "://" in folder:
        are_folders = {name: entry.is_folder for name, entry in _entries_in(folder).items()}
    else:
        paths = Path(folder).iterdir() if os.path.isdir(folder) else ()
        are_folders = {path.name: path.is_dir() and not path.is_symlink() for path in paths}
    found = set()
    for name, is_folder in are_folders.items():
        if not is_folder:
            found.add(name)
        elif not DRAFT_NAME.fullmatch(name):
            found |= {f"{name}/{inner}" for inner in files_in(f"{folder}/{name}")}
    return found


def read_bytes(path: str) -> bytes:
    """The contents of a local file or a URI."""
    with file_system(path).open(path) as file:
        return file.read()


def copy_file(source: str, target: str) -> None:
    """Copies a file between any two file systems, into a folder that is made if need be."""
    file_system(target).upload(source, target)


@contextlib.contextmanager
def local_copy(path: str, name: str) -> Iterator[str]:
    """A file or folder on this machine. One from elsewhere is copied under `name`, for a while."""
    if "://" not in path:
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = os.path.join(scratch, name)
        for inner in [f"/{each}" for each in files_in(path)] or [""]:
            copy_file(path + inner, copy + inner)
        yield copy


def forget_connections() -> None:
    """Makes the next use of a store look at its endpoint and keys anew."""
    _connect.cache_clear()


@functools.cache
def _connect(root: str) -> FileSystem:
    try:
        # No real path, since Arrow would take `%` in it for an escape and refuse a space.
        system, inside = pyarrow.fs.FileSystem.from_uri(f"{root}x")
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"{root} is on no file system that TensorFlow or Arrow can open ({error}). "
            f"tensorflow-io adds more. {tensorflow_io.VERSIONS}"
        ) from None
    return FileSystem(system, root, inside.removesuffix("x"))


def _entry(info: FileInfo) -> Entry | None:
    if info.type == FileType.NotFound:
        return None
    return Entry(info.type == FileType.Directory, info.size or 0, info.mtime_ns)


def _local_entry(found: os.DirEntry[str]) -> Entry:
    if not os.path.exists(found):
        return Entry(is_folder=False)  # Reading it will fail, so that no rows are lost in silence.
    return Entry(found.is_dir(), found.stat().st_size, found.stat().st_mtime_ns)


class _GFile(tf.io.gfile.GFile):
    closed = False  # Arrow asks every file for this.

    def write(self, file_content: bytes | pa.Buffer) -> None:
        super().write(bytes(file_content))


class _GFileHandler(pyarrow.fs.FileSystemHandler):
    """`tf.io.gfile` as one of Arrow's file systems, as far as `FileSystem` uses those."""

    def get_type_name(self) -> str:
        return "gfile"

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: Sequence[str]) -> list[FileInfo]:
        return list(map(self._info, paths))

    def get_file_info_selector(self, selector: FileSelector) -> list[FileInfo]:
        folder = selector.base_dir
        names = (name.strip("/") for name in tf.io.gfile.listdir(_slash_after_bucket(folder)))
        return [self._info(f"{folder}/{name}") for name in names if name]

    def open_input_file(self, path: str) -> pa.NativeFile:
        return pa.PythonFile(_GFile(path, "rb"), "r")

    def open_output_stream(self, path: str, metadata: object) -> pa.NativeFile:
        file = _GFile(path, "wb")
        file.write(b"")  # TensorFlow makes a file only once it is written to.
        return pa.PythonFile(file, "w")

    def create_dir(self, path: str, recursive: bool) -> None:
        tf.io.gfile.makedirs(path)

    def move(self, src: str, dest: str) -> None:
        tf.io.gfile.rename(src, dest, overwrite=True)

    def delete_file(self, path: str) -> None:
        tf.io.gfile.remove(path)

    def delete_dir(self, path: str) -> None:
        tf.io.gfile.rmtree(path)

    def _info(self, path: str) -> FileInfo:
        try:
            found = tf.io.gfile.stat(_slash_after_bucket(path))
        except (tf.errors.NotFoundError, tf.errors.FailedPreconditionError):
            is_folder = tf.io.gfile.isdir(_slash_after_bucket(path))
            return FileInfo(path, FileType.Directory if is_folder else FileType.NotFound)
        kind = FileType.Directory if found.is_directory else FileType.File
        return FileInfo(path, kind, mtime_ns=found.mtime_nsec, size=found.length)

    def _unused(self, *arguments: object, **options: object) -> NoReturn:
        raise NotImplementedError

    copy_file = delete_dir_contents = delete_root_dir_contents = _unused
    open_append_stream = open_input_stream = _unused


def _slash_after_bucket(uri: str) -> str:
    """TensorFlow's object stores know a bucket only as `s3://bucket/`."""
    return f"{uri}/" if uri.count("/") == 2 and not uri.startswith("ram:") else uri


_LOCAL = FileSystem(pyarrow.fs.LocalFileSystem())
