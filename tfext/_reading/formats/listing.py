"""Finding the files that a path, a glob or a folder stands for, on any file system."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfext._core import Entry, file_system, forget_connections
from tfext._reading.formats.errors import reason
from tfext._reading.formats.folders import Folders, is_marker, is_marker_name
from tfext._reading.formats.table_logs import TableLogs


class _Match(NamedTuple):
    """What one entry of a source leads to.

    Attributes:
        sizes: The bytes of each file.
        path: The file or folder that the entry is itself, or None for a glob.
    """

    sizes: dict[str, int]
    path: str | None

    @property
    def is_file(self) -> bool:
        return self.path in self.sizes


def list_files(source: object) -> list[tuple[str, int]]:
    """The files of `source` with their sizes: a list's entries in order, and each one's sorted.

    A file comes once, where it is first found, unless it is itself named several times.
    """
    given = source if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(each, str | bytes | os.PathLike) for each in given):
        raise ValueError(
            "`source` must be a path, glob or folder, a non-empty list of those, a DataFrame, "
            f"an Arrow table or a dict of arrays. Received: {source!r:.200}"
        )
    forget_connections()
    folders = Folders()
    logs = TableLogs(folders)
    matches = [_current(pattern, folders, logs) for pattern in map(os.fsdecode, given)]
    # A file that is named keeps its place, whatever folders or globs also lead to it.
    taken = {folders.real(path) for match in matches if match.is_file for path in match.sizes}
    files = []
    for match in matches:
        real = {path: folders.real(path) for path in sorted(match.sizes)}
        # Of several ways to one file, the one without a link.
        once = {real[path]: path for path in sorted(real, key=lambda path: real[path] == path)}
        paths = [path for target, path in once.items() if match.is_file or target not in taken]
        files += [(path, match.sizes[path]) for path in sorted(paths)]
        taken.update(once)
    return files


def _current(pattern: str, folders: Folders, logs: TableLogs) -> _Match:
    """What `pattern` leads to, less the files that the log of their table has dropped."""
    try:
        match = _expand(pattern, folders)
        current = logs.current(match.sizes, match.path)
    except (OSError, tf.errors.OpError) as error:
        raise ValueError(f"{pattern} cannot be listed ({reason(error)}).") from None
    if not current:
        raise ValueError(
            f"{pattern} has only rows that are not in its table any more, or not yet. Name the "
            "table's folder, or a folder or glob within it, to read the current files."
        )
    return _Match({path: match.sizes[path] for path in current}, match.path)


def _expand(pattern: str, folders: Folders) -> _Match:
    system, is_uri = file_system(pattern), "://" in pattern
    pattern = pattern if is_uri else os.path.expanduser(pattern).replace(os.sep, "/")
    root, parts = pattern, []
    if (entry := system.entry(pattern) if pattern else None) is None:
        root = re.sub(r"[^/]*[*?[].*", "", pattern, flags=re.DOTALL)
        parts = [part for part in pattern.removeprefix(root).split("/") if part not in ("", ".")]
        entry = system.entry(root or ".") if parts else None
    # Reading starts later, perhaps in another working directory.
    root = (root if is_uri else os.path.abspath(root)).rstrip("/")
    sizes = dict(_below(root, entry, parts, folders)) if entry else {}
    if not sizes:
        problem = "holds no data file" if entry and not parts else "matches no file"
        where = "" if is_uri or os.path.isabs(pattern) else f" from {os.getcwd()}"
        raise ValueError(f"{pattern} {problem}{where}.")
    return _Match(sizes, None if parts else root)


def _below(
    path: str, entry: Entry, parts: Sequence[str], folders: Folders
) -> Iterator[tuple[str, int]]:
    """The files within `path` that `parts` of a glob match, or whose folders they match."""
    if not entry.is_folder:
        if set(parts) <= {"**"}:
            yield path, entry.size
        return
    part, *rest = parts or ["**"]
    if part == "**" and rest:
        yield from _below(path, entry, rest, folders)
    # A wildcard passes over markers, unless it asks for just such names.
    wants_markers = part.startswith((".", "_")) or is_marker_name(part)
    for name, child in folders.entries(path, deep=part == "**").items():
        inner = f"{path}/{name}"
        is_match = fnmatch.fnmatchcase(name, part) and (
            wants_markers or not is_marker(inner, child)
        )
        if name == part or is_match:
            yield from _below(inner, child, parts if part == "**" else rest, folders)
