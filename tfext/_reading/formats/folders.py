"""From a path, glob or folder to its files, without the markers that writers leave among them."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfext._core import Entry, file_system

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


class Match(NamedTuple):
    """What one entry of a source leads to.

    Attributes:
        sizes: The bytes of each file.
        path: The file or folder that the entry is itself. Empty for a glob.
    """

    sizes: dict[str, int]
    path: str

    @property
    def is_file(self) -> bool:
        return self.path in self.sizes


class Folders:
    """Looks into each folder once, for the time that it takes to list one source."""

    def __init__(self) -> None:
        self._entries: dict[str, dict[str, Entry]] = {}
        self._real: dict[str, str] = {}

    def match(self, pattern: str) -> Match:
        """The files that a path, a glob or a folder leads to. Raises if there is none."""
        system, is_uri = file_system(pattern), "://" in pattern
        pattern = pattern if is_uri else os.path.expanduser(pattern).replace(os.sep, "/")
        root, parts = pattern, []
        entry = system.entry(pattern) if pattern else None
        if entry is None:  # Then it is a glob, whose `parts` follow the folder `root`.
            root = re.sub(r"[^/]*[*?[].*", "", pattern, flags=re.DOTALL)
            parts = [part for part in pattern[len(root) :].split("/") if part not in ("", ".")]
            entry = system.entry(root or ".") if parts else None
        # Reading starts later, perhaps in another working directory.
        root = (root if is_uri else os.path.abspath(root)).rstrip("/")
        sizes = dict(self._below(root, entry, parts)) if entry else {}
        if not sizes:
            problem = "holds no data file" if entry and not parts else "matches no file"
            where = "" if is_uri or os.path.isabs(pattern) else f" from {os.getcwd()}"
            raise ValueError(f"{pattern} {problem}{where}.")
        return Match(sizes, "" if parts else root)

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

    def _below(self, path: str, entry: Entry, parts: Sequence[str]) -> Iterator[tuple[str, int]]:
        """The files within `path` that `parts` of a glob match, or whose folders they match."""
        if not entry.is_folder:
            if set(parts) <= {"**"}:
                yield path, entry.size
            return
        part, *rest = parts or ["**"]
        if part == "**" and rest:
            yield from self._below(path, entry, rest)
        # A wildcard passes over markers, unless it asks for just such names.
        wants_markers = part.startswith((".", "_")) or is_marker_name(part)
        for name, child in self.entries(path, deep=part == "**").items():
            inner = f"{path}/{name}"
            is_match = fnmatch.fnmatchcase(name, part)
            if name == part or (is_match and (wants_markers or not _is_marker(inner, child))):
                yield from self._below(inner, child, parts if part == "**" else rest)


def is_marker_name(name: str) -> bool:
    """Whether a file of this name is one that writers, copying tools and stores leave."""
    return bool(_SET_ASIDE.fullmatch(name) or _MARKER_FILES.fullmatch(name))


def _is_marker(path: str, entry: Entry) -> bool:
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
