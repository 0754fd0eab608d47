"""Finding the files that a path, a glob or a folder stands for, on any file system."""

import fnmatch
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfext._core import file_systems
from tfext._core.file_systems import Entry, FileSystem
from tfext._reading.formats.errors import reason

# What writers, copying tools and stores leave beside the data. Spark's `_key=value` is data.
_BOOKKEEPING = re.compile(
    r"(\.|_[^=]*$|~\$|beam-temp-|(Thumbs\.db|desktop\.ini|lost\+found|manifest)$)"
    r"|.*(\.(crc|tmp|inprogress|pending|partial|crdownload|metadata|_COPYING_|gstmp)"
    r"|_\$folder\$|:Zone\.Identifier|-manifest\.csv|~)$"
)
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def list_files(source: object) -> list[tuple[str, int]]:
    """The files of `source` with their sizes: a list's entries in order, and each one's sorted.

    A file comes once, where it is first found, unless it is itself named several times.
    """
    given: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(each, str | bytes | os.PathLike) for each in given):
        raise ValueError(
            "`source` must be a path, glob or folder, a non-empty list of those, a DataFrame, "
            f"an Arrow table or a dict of arrays. Received: {source!r:.200}"
        )
    file_systems.connect.cache_clear()  # The endpoint or the keys may have changed.
    found = [_expand(pattern) for pattern in map(os.fsdecode, given)]
    # A file that is named keeps its place, whatever folders or globs also lead to it.
    taken = {_real(path) for sizes, is_file in found if is_file for path in sizes}
    files = []
    for sizes, is_file in found:
        real = {path: _real(path) for path in sorted(sizes)}
        # Of several ways to one file, the one without a link.
        once = {real[path]: path for path in sorted(real, key=lambda path: real[path] == path)}
        paths = sorted(path for target, path in once.items() if is_file or target not in taken)
        files += [(path, sizes[path]) for path in paths]
        taken.update(once)
    return files


def is_data(name: str) -> bool:
    return not _BOOKKEEPING.match(name)


def _real(path: str) -> str:
    """The path without links among its folders, such as a `latest` that leads to a sibling."""
    folder, name = os.path.split(path)
    return path if "://" in path else os.path.join(os.path.realpath(folder), name)


def _expand(pattern: str) -> tuple[dict[str, int], bool]:
    try:
        return _found(pattern)
    except (OSError, tf.errors.OpError) as error:
        raise ValueError(f"{pattern} cannot be listed ({reason(error)}).") from None


def _found(pattern: str) -> tuple[dict[str, int], bool]:
    """Returns the size of each file found, and whether `pattern` is itself the path of a file."""
    system, is_uri = file_systems.file_system(pattern), "://" in pattern
    pattern = pattern if is_uri else os.path.expanduser(pattern).replace(os.sep, "/")
    root, parts = pattern, []
    if (entry := system.entry(pattern)) is None:
        root = re.sub(r"[^/]*[*?[].*", "", pattern, flags=re.DOTALL)
        parts = [part for part in pattern.removeprefix(root).split("/") if part not in ("", ".")]
        entry = system.entry(root or ".") if parts else None
    # Reading starts later, perhaps in another working directory.
    root = (root if is_uri else os.path.abspath(root)).rstrip("/")
    found = dict(_Search(system).below(root, entry, parts)) if entry else {}
    if not found:
        problem = "holds no data file" if entry and not parts else "matches no file"
        where = "" if is_uri or os.path.isabs(pattern) else f" from {os.getcwd()}"
        raise ValueError(f"{pattern} {problem}{where}.")
    return found, root in found


class _Search:
    def __init__(self, system: FileSystem) -> None:
        self._system = system
        self._listed: dict[str, dict[str, Entry]] = {}

    def below(self, path: str, entry: Entry, parts: Sequence[str]) -> Iterator[tuple[str, int]]:
        """The files within `path` that `parts` of a glob match, or whose folders they match."""
        if not entry.is_folder:
            yield from [(path, entry.size)] * (set(parts) <= {"**"})
            return
        part, *rest = parts or ["**"]
        if part == "**" and rest:
            yield from self.below(path, entry, rest)
        if path not in self._listed:
            self._listed |= self._system.listing(path, deep=part == "**")
        for log in _TABLE_LOGS.keys() & self._listed[path].keys():
            warnings.warn(
                f"{path} is a {_TABLE_LOGS[log]} table, and keeps the files of rows that were "
                "replaced or deleted. Those are read too: pass its current files as a list.",
                stacklevel=1,
            )
        for name, child in self._listed[path].items():
            # A wildcard passes over bookkeeping, unless it asks for just that.
            if name == part or fnmatch.fnmatchcase(name, part) and is_data(name) >= is_data(part):
                yield from self.below(f"{path}/{name}", child, parts if part == "**" else rest)
