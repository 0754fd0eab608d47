"""One file on any file system: opening and unpacking it, and noticing that it changes."""

import contextlib
import dataclasses
import lzma
import os
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

from tfext._core import Entry, file_system
from tfext._reading.formats.errors import DataError
from tfext._reading.formats.folders import is_marker_name

Item = TypeVar("Item")

CHANGED = "was changed while it was being read. Write new data under new names, and read again."
SAMPLE_BYTES = 1 << 19  # From so many of a file's bytes, its rows are estimated.
_CHECK_SECONDS = 5  # Between two looks at a file in a store.
_PIECE_BYTES = 1 << 14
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


@dataclasses.dataclass(frozen=True)
class File:
    """A file on any file system. It also serves as a path, as in `open(file)`.

    Attributes:
        path: A local path or a URI.
        compression: One of `COMPRESSIONS`.
    """

    path: str
    compression: str = "none"

    def __fspath__(self) -> str:
        return self.path

    @contextlib.contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Opens it for reading its contents, which are unpacked if it is compressed."""
        with self.open_stored() as stored, self._unpacked(stored) as contents:
            yield contents

    def open_stored(self) -> pa.NativeFile:
        """Opens it for reading its bytes as they are stored, at any position."""
        return file_system(self.path).open(self.path)

    def size(self) -> int:
        """How many bytes are stored."""
        with self.open_stored() as stored:
            return stored.size()

    def extrapolate(self, count: Callable[[bytes], int]) -> float:
        """How many of something it holds, from a `count` that is fed the start of its contents."""
        with self.open_stored() as stored, self._unpacked(stored) as contents:
            found, passed = 0, stored.tell()
            while data := contents.read(_PIECE_BYTES):
                # Just when more is fetched, all that was fetched before has been unpacked.
                if stored.tell() > passed >= SAMPLE_BYTES:
                    return found * stored.size() / passed
                found += count(data)
                passed = stored.tell()
            return found

    def _unpacked(self, stored: pa.NativeFile) -> pa.NativeFile:
        if self.compression == "none":
            return stored
        if self.compression == "xz":
            return pa.PythonFile(lzma.LZMAFile(stored), "r")
        if self.compression == "zip":
            archive = zipfile.ZipFile(stored)
            names = [name for name in archive.namelist() if not name.endswith("/")]
            names = [name for name in names if not is_marker_name(name.rpartition("/")[2])]
            if len(names) != 1:
                raise OSError(f"the archive holds {len(names)} files instead of one; unpack it")
            return pa.PythonFile(archive.open(names[0]), "r")
        # Arrow's gzip codec reads both framings of deflate.
        codec = "gzip" if self.compression == "zlib" else self.compression
        return pa.CompressedInputStream(stored, codec)


def compression_of(path: str) -> str:
    return _COMPRESSIONS.get(os.path.splitext(path)[1].lower(), "none")


def fingerprint(path: str, is_text: bool) -> bytes:
    """Bytes that tell a file from others. Those of text stay the same when rows are added."""
    file = File(path, compression_of(path))
    with file.open() as contents:
        start = contents.read(1 << 16)
        if is_text:
            return b"\n".join(start.splitlines()[:3])
        return start + str(contents.size()).encode() if file.compression == "none" else start


def while_unchanged(items: Iterable[Item], path: str, expected: Entry | None) -> Iterator[Item]:
    """Yields what is read from a file, or raises if that is not as `expected` or is written to."""
    system = file_system(path)
    before, inode = system.entry(path), _inode(path)
    if expected not in (None, before):
        raise DataError(CHANGED)

    def check() -> None:
        # An open local file stays whole when it is deleted or another takes its name.
        if before and system.entry(path) not in (None, before) and _inode(path) == inode:
            raise DataError(CHANGED)

    checked = time.monotonic()
    try:
        for item in items:
            if "://" not in path or time.monotonic() > checked + _CHECK_SECONDS:
                check()
                checked = time.monotonic()
            yield item
    except Exception:
        check()  # The likelier cause.
        raise
    check()


def _inode(path: str) -> int | None:
    return os.stat(path).st_ino if os.path.exists(path) else None
