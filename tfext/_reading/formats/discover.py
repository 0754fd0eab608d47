"""The discover stage: from a path, glob, folder or table, as users give it, to its fragments."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._core import Entry, columns_of, file_system, fold, forget_connections, is_table
from tfext._reading.formats import table
from tfext._reading.formats.avro import Avro
from tfext._reading.formats.csv import Csv
from tfext._reading.formats.errors import error_context, reason
from tfext._reading.formats.files import File, Folders, compression_of, is_marker, is_marker_name
from tfext._reading.formats.format import Format, decoder_of
from tfext._reading.formats.fragment import Fragment, folder_values
from tfext._reading.formats.parquet import Parquet
from tfext._reading.formats.table_logs import TableLogs
from tfext._reading.formats.tfrecord import TFRecord

_FORMATS: dict[str, Format] = {
    **dict.fromkeys(["csv", "tsv", "tab", "psv", "txt"], Csv()),
    **dict.fromkeys(["parquet", "parq", "pq"], Parquet()),
    **dict.fromkeys(["tfrecord", "tfrecords", "tfrec", "tfr"], TFRecord()),
    "avro": Avro(),
}


def discover(source: object, keys: Sequence[str], format: Format | None = None) -> list[Fragment]:
    """A fragment for each file of `source`, or one for a table, from which `keys` will be read."""
    if not isinstance(format, Format | None):
        raise ValueError(
            "`format` must be tfext.data.Csv(...), Parquet(), TFRecord(...), Avro() or an instance "
            f"of your own tfext.data.Format. Received: format={format!r}"
        )
    keys = list(dict.fromkeys(keys))
    if not is_table(source):
        return [_of_file(path, size, keys, format) for path, size in list_files(source)]
    if format is not None:
        raise ValueError("`format` describes files, and `source` is a table in memory.")
    name = f"the {type(source).__name__}"
    with error_context(name):
        decoder = table.TableDecoder(source, keys)
    return [Fragment(name, None, 1, keys, decoder)]


def field_names(source: object, format: Format | None, unwanted: Sequence[str]) -> list[str]:
    """The keys of the first file that has any, and of its folders, or those of a table.

    Columns of a table that are `unwanted` are named but not looked into, so they may hold anything.
    """
    if is_table(source):
        passed = set(map(fold, unwanted))
        names = [str(name) for name, _ in columns_of(source)]
        [fragment] = discover(source, [name for name in names if fold(name) not in passed], format)
        return fragment.decoder.field_names() + [name for name in names if fold(name) in passed]
    fragments = discover(source, [], format)
    for fragment in fragments:
        with error_context(fragment.name):
            names = fragment.decoder.field_names() if fragment.size else []
        if names:
            known = set(map(fold, names))
            return names + [k for k in dict.fromkeys(fragment.folder_keys) if fold(k) not in known]
    raise all_empty(fragments)


def all_empty(fragments: Sequence[Fragment]) -> ValueError:
    others = ", and so is every other file" if len(fragments) > 1 else ""
    return ValueError(f"{fragments[0].name} is empty{others}.")


def _of_file(path: str, size: int, keys: list[str], format: Format | None) -> Fragment:
    file, format = File(path, compression_of(path)), format or _format_of(path)
    in_folders = folder_values(path, keys)
    stored = [key for key in keys if key not in in_folders]
    return Fragment(path, format, size, keys, decoder_of(format, file, stored))


def _format_of(path: str) -> Format:
    # The last telling word, so that train.csv.gz and train.tfrecord-00000-of-00002 both work.
    for word in reversed(re.findall("[a-z]+", os.path.basename(path).lower())):
        if word in _FORMATS:
            return _FORMATS[word]
    raise ValueError(
        f"The name of {path} does not tell its format. Pass format=tfext.data.Csv(), Parquet(), "
        "TFRecord() or Avro(), or a glob that leaves this file out."
    )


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
    given: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if not given or not all(isinstance(each, str | bytes | os.PathLike) for each in given):
        raise ValueError(
            "`source` must be a path, glob or folder, a non-empty list of those, a DataFrame, "
            "an Arrow table or a dict of arrays. Make a table of records with "
            f"pyarrow.Table.from_pylist([{{...}}]). Received: {source!r:.200}"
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
