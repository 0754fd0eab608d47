"""Finding and opening files, on any file system."""

import contextlib
import fnmatch
import glob
import lzma
import os
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import tensorflow as tf

from tfext._compat import tensorflow_io

_COMPRESSIONS = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".zlib": "zlib",
    ".zz": "zlib",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".lz4": "lz4",
    ".xz": "xz",
    ".zip": "zip",
}
COMPRESSIONS = ["none", *dict.fromkeys(_COMPRESSIONS.values())]


def list_files(source: Any) -> list[str]:
    """Returns the sorted files that a path, glob, folder or list of those stands for."""
    entries = source if isinstance(source, list | tuple) else [source]
    if not entries or not all(isinstance(entry, str | bytes | os.PathLike) for entry in entries):
        raise ValueError(
            "`source` must be a path, glob or folder, a non-empty list of those, a DataFrame or "
            f"an Arrow table. Received: {source!r:.200}"
        )
    return sorted(path for entry in entries for path in _expand(os.fsdecode(entry)))


def _expand(entry: str) -> list[str]:
    system = _file_system(entry)
    entry = entry if "://" in entry else os.path.expanduser(entry)
    if system.exists(entry):
        matches = [entry]
    else:
        # A wildcard passes over bookkeeping files, unless the pattern itself asks for them.
        matches = [path for path in system.glob(entry) if _is_data(path) or not _is_data(entry)]
    files = [path for match in matches for path in _walk(system, match)]
    if not files:
        problem = "holds no data file" if matches else "matches no file"
        where = "" if "://" in entry or os.path.isabs(entry) else f" from {os.getcwd()}"
        raise ValueError(f"{entry} {problem}{where}.")
    # Reading starts later, perhaps in another working directory.
    return [path if "://" in path else os.path.abspath(path) for path in files]


def _walk(system: Any, path: str) -> list[str]:
    if not system.isdir(path):
        return [path]
    children = [f"{path.rstrip('/')}/{name.strip('/')}" for name in system.listdir(path)]
    return [file for child in children if _is_data(child) for file in _walk(system, child)]


def _is_data(path: str) -> bool:
    name = os.path.basename(path.rstrip("/"))
    return not name.startswith((".", "_")) and not name.endswith(".crc")


def compression_of(path: str) -> str:
    return _COMPRESSIONS.get(os.path.splitext(path)[1].lower(), "none")


@contextlib.contextmanager
def open_file(path: str, compression: str = "none") -> Iterator[pa.NativeFile]:
    """Opens a file for reading bytes. Only an uncompressed one can seek."""
    with _file_system(path).open(path) as file:
        if compression == "none":
            yield file
        elif compression == "xz":
            with lzma.open(file) as contents:
                yield pa.PythonFile(contents, "r")
        elif compression == "zip":
            archive = zipfile.ZipFile(file)
            names = [name for name in archive.namelist() if _is_data(name) and name[-1] != "/"]
            if len(names) != 1:
                raise OSError(f"the archive holds {len(names)} files instead of one; unpack it")
            yield pa.PythonFile(archive.open(names[0]), "r")
        else:
            # Arrow's gzip codec reads both framings of deflate.
            yield pa.CompressedInputStream(file, "gzip" if compression == "zlib" else compression)


def _file_system(path: str) -> Any:
    if "://" not in path:
        return _Local
    scheme = path.partition("://")[0]
    if scheme not in tf.io.gfile.get_registered_schemes():
        tensorflow_io.register_file_systems()
    return _TensorFlow if scheme in tf.io.gfile.get_registered_schemes() else _Arrow(path)


class _Local:
    exists = staticmethod(os.path.exists)
    isdir = staticmethod(os.path.isdir)
    listdir = staticmethod(os.listdir)
    open = staticmethod(pa.OSFile)

    @staticmethod
    def glob(pattern: str) -> list[str]:
        # A final `**` would match each file once itself and again through its folders.
        return glob.glob(re.sub(r"\*\*/?$", "*", pattern), recursive=True)


class _TensorFlow:
    exists = staticmethod(tf.io.gfile.exists)
    isdir = staticmethod(tf.io.gfile.isdir)
    listdir = staticmethod(tf.io.gfile.listdir)

    @staticmethod
    def glob(pattern: str) -> list[str]:
        try:
            return tf.io.gfile.glob(pattern)
        except tf.errors.NotFoundError:
            return []

    @staticmethod
    def open(path: str) -> pa.NativeFile:
        return pa.PythonFile(_GFile(path, "rb"), "r")


class _GFile(tf.io.gfile.GFile):
    closed = False  # Arrow asks every file for this.


class _Arrow:
    """One of Arrow's file systems, addressed by URI as `tf.io.gfile` is."""

    def __init__(self, uri: str) -> None:
        from pyarrow import fs

        self._kinds = fs.FileType
        self._selector = fs.FileSelector
        self._root = re.sub(r"[^/]*[*?[].*", "", uri)
        try:
            self._system, inside = fs.FileSystem.from_uri(self._root)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(
                f"{uri} is on no file system that TensorFlow or Arrow can open ({error}). "
                f"tensorflow-io adds more. {tensorflow_io.VERSIONS}"
            ) from None
        self._prefix = self._root.rstrip("/").removesuffix(inside.rstrip("/"))

    def _inside(self, uri: str) -> str:
        return uri.removeprefix(self._prefix).rstrip("/")

    def exists(self, uri: str) -> bool:
        return self._system.get_file_info(self._inside(uri)).type != self._kinds.NotFound

    def isdir(self, uri: str) -> bool:
        return self._system.get_file_info(self._inside(uri)).type == self._kinds.Directory

    def listdir(self, uri: str) -> list[str]:
        selector = self._selector(self._inside(uri))
        return [info.base_name for info in self._system.get_file_info(selector)]

    def glob(self, pattern: str) -> list[str]:
        matches = [self._root.rstrip("/")] if pattern != self._root else []
        for part in pattern.removeprefix(self._root).split("/"):
            matches = [
                f"{folder}/{name}"
                for folder in filter(self.isdir, matches)
                for name in fnmatch.filter(self.listdir(folder), part)
            ]
        return matches

    def open(self, uri: str) -> pa.NativeFile:
        return self._system.open_input_file(self._inside(uri))
