"""Files and folders on any file system, and the markers that writers leave among the data."""

import contextlib
import dataclasses
import lzma
import os
import re
import time
import zipfile
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core import Entry, file_system
from tfext._reading.formats.errors import DataError

CHANGED = "was changed while it was being read. Write new data under new names, and read again."
_CHECK_SECONDS = 5
_PIECE_BYTES = 1 << 14
_SAMPLE_BYTES = 1 << 19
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
# Hidden and unfinished things, whether files or folders.
_SET_ASIDE = re.compile(r"\..*|.*\.(tmp|inprogress)|_tmp\..*", re.DOTALL)
_MARKER_FOLDERS = re.compile(
    r"_(temporary|delta_log|change_data|spark_metadata|symlink_format_manifest|logs)"
    r"|_impala_insert_staging|__(MACOSX|magic.*|pycache__)|beam-temp-.*|lost\+found"
)
_MARKER_FILES = re.compile(
    r"_(SUCCESS|README|(common_)?metadata|manifest|schema)(\.(json|md|txt|yaml))?"
    r"|_(started|committed)_\w+|~\$.*|Thumbs\.db|desktop\.ini"
    r"|.*(\.(crc|pending|partial|crdownload|metadata|_COPYING_|gstmp)"
    r"|_\$folder\$|:Zone\.Identifier|~)"
)
# Athena lists the files that it wrote line by line, and Redshift in JSON.
_MANIFEST = re.compile(rb'\s*\{\s*"entries"|\w+://[^,;\t\r\n]*(\r?\n|$)')


@dataclasses.dataclass(frozen=True)
class File:
    """A file on any file system. It also serves as a path, as in `open(file)`.

    Attributes:
        path: A local path or a URI.
        expected: What the file must still be when it is read, if that matters.
    """

    path: str
    expected: Entry | None = None

    def __fspath__(self) -> str:
        return self.path

    def open(self) -> contextlib.AbstractContextManager[pa.NativeFile]:
        """Opens it for reading bytes, which are unpacked if its name tells a compression."""
        return open_file(self.path, compression_of(self.path))

    def pinned(self) -> "File":
        """The file as it is now, for those who remember places in it."""
        return File(self.path, file_system(self.path).entry(self.path))


def compression_of(path: str) -> str:
    return _COMPRESSIONS.get(os.path.splitext(path)[1].lower(), "none")


@contextlib.contextmanager
def open_file(path: str, compression: str = "none") -> Iterator[pa.NativeFile]:
    """Opens a file for reading bytes. Only an uncompressed one can seek."""
    with file_system(path).open(path) as file, _unpacked(file, compression) as contents:
        yield contents


@contextlib.contextmanager
def _unpacked(file: pa.NativeFile, compression: str) -> Iterator[pa.NativeFile]:
    if compression == "none":
        yield file
    elif compression == "xz":
        with lzma.open(file) as contents:
            yield pa.PythonFile(contents, "r")
    elif compression == "zip":
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if name[-1] != "/"]
        names = [name for name in names if not is_marker_name(name.rpartition("/")[2])]
        if len(names) != 1:
            raise OSError(f"the archive holds {len(names)} files instead of one; unpack it")
        yield pa.PythonFile(archive.open(names[0]), "r")
    else:
        # Arrow's gzip codec reads both framings of deflate.
        yield pa.CompressedInputStream(file, "gzip" if compression == "zlib" else compression)


def size_of(path: str) -> int:
    """The bytes of a file as it is stored."""
    with open_file(path) as file:
        return file.size()


def extrapolate(path: str, compression: str, count: Callable[[bytes], int]) -> float:
    """How many of something a file holds, from a `count` that is fed the start of its contents."""
    with file_system(path).open(path) as file, _unpacked(file, compression) as contents:
        found = 0
        passed = file.tell()
        while data := contents.read(_PIECE_BYTES):
            # Just when more is fetched, all that was fetched before has been unpacked.
            if file.tell() > passed >= _SAMPLE_BYTES:
                return found * file.size() / passed
            found, passed = found + count(data), file.tell()
        return found


def fingerprint(path: str, is_text: bool) -> bytes:
    """Bytes that tell a file from others. Those of text stay the same when rows are added."""
    with open_file(path, compression_of(path)) as file:
        start = file.read(1 << 16)
        if is_text:
            return b"\n".join(start.splitlines()[:3])
        return start + (str(file.size()).encode() if compression_of(path) == "none" else b"")


def lines_in(text: bytes | bytearray) -> int:
    """How many line breaks it has. NumPy counts them many times faster than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))) or text.count(b"\r")


def count_lines(path: str, compression: str) -> float:
    """About how many lines a file has."""
    with open_file(path) as file:
        if compression != "none" or file.size() <= _SAMPLE_BYTES:
            return extrapolate(path, compression, lines_in)
        # From several places, since lines grow longer as their ids do.
        found = 0
        for eighth in 1, 3, 5, 7:
            file.seek(file.size() * eighth // 8)
            found += lines_in(file.read(_SAMPLE_BYTES // 8))
        return found * file.size() / (_SAMPLE_BYTES // 2)


@contextlib.contextmanager
def unchanged(file: File) -> Iterator[Callable[[], None]]:
    """Raises if the file is written to meanwhile. What it yields checks that in between."""
    path, system = file.path, file_system(file.path)
    before, inode, checked = system.entry(path), _inode(path), time.monotonic()
    if file.expected not in (None, before):
        raise DataError(CHANGED)

    def check(always: bool = False) -> None:
        nonlocal checked
        if before and (always or "://" not in path or time.monotonic() > checked + _CHECK_SECONDS):
            now, checked = system.entry(path), time.monotonic()
            # An open local file stays whole when it is deleted or another takes its name.
            if now not in (None, before) and _inode(path) == inode:
                raise DataError(CHANGED)

    try:
        yield check
    except Exception:
        check(always=True)
        raise
    check(always=True)


def _inode(path: str) -> int | None:
    return os.stat(path).st_ino if os.path.exists(path) else None


def is_marker_name(name: str) -> bool:
    """Whether a file of this name is one that writers, copying tools and stores leave."""
    return bool(_SET_ASIDE.fullmatch(name) or _MARKER_FILES.fullmatch(name))


def is_marker(path: str, entry: Entry) -> bool:
    """Whether a file or a folder lies beside the data without being any."""
    name = path.rpartition("/")[2]
    if entry.is_folder:
        # A partition's value may end in anything.
        is_partition = "=" in name and not name.startswith(".")
        return not is_partition and bool(
            _SET_ASIDE.fullmatch(name) or _MARKER_FOLDERS.fullmatch(name)
        )
    if is_marker_name(name) or (name.startswith("_") and not entry.size):
        return True
    if not name.endswith(("manifest", "-manifest.csv")):
        return False
    with file_system(path).open(path) as file:
        return bool(_MANIFEST.match(file.read(4096)))


class Folders:
    """Looks into each folder once, for the time that it takes to list one source."""

    def __init__(self) -> None:
        self._entries: dict[str, dict[str, Entry]] = {}
        self._real: dict[str, str] = {}

    def entries(self, folder: str, deep: bool = False) -> dict[str, Entry]:
        """What `folder` holds. `deep` says that its folders will be asked for too."""
        if folder not in self._entries:
            self._entries |= file_system(folder).listing(folder, deep)
        return self._entries[folder]

    def has_folder(self, folder: str, name: str) -> bool:
        """Whether `folder` has one of this name, as far as one is allowed to look."""
        entry, path = self._entries.get(folder, {}).get(name), f"{folder}/{name}"
        if folder not in self._entries:
            with contextlib.suppress(OSError, tf.errors.OpError):
                entry = file_system(path).entry(path)
        return bool(entry and entry.is_folder)

    def real(self, path: str) -> str:
        """The path without links among its folders, such as a `latest` that leads to a sibling."""
        path = path.removeprefix("file://")
        folder, _, name = path.rpartition("/")
        if "://" in path or not folder:
            return path
        if folder not in self._real:
            self._real[folder] = os.path.realpath(folder).replace(os.sep, "/")
        return f"{self._real[folder]}/{name}"
