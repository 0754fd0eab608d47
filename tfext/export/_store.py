"""Tells an export's files from a user's, and replaces them one by one."""

import contextlib
import json
import os
import re
import tempfile
from pathlib import Path

from google.protobuf.message import DecodeError

from tfext._core.file_systems import file_system
from tfext.export._graphs import GRAPH_FILE, parsed
from tfext.export._warm_up import WARM_UP_FILE, is_ours

_SAVED = re.compile(r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)")
_UNFINISHED = ".tfext-unfinished"  # Lists our files in a folder that has no graph yet.


class Store:
    """A folder that cannot be renamed at once. A server loads nothing until it sees the graph."""

    def __init__(self, path: str) -> None:
        self.path, self._system = path, file_system(path)

    def draft(self) -> contextlib.AbstractContextManager[str]:
        return tempfile.TemporaryDirectory()

    def files(self, inside: str = "") -> set[str]:
        folder = f"{self.path}/{inside}".rstrip("/")
        if not inside and not self._system.entry(folder):
            return set()
        found: set[str] = set()
        for name, entry in self._system.listing(folder, deep=False)[folder].items():
            found |= self.files(f"{inside}{name}/") if entry.is_folder else {inside + name}
        return found

    def ours(self) -> set[str]:
        """The files of an earlier export. Refuses a folder that has files, and no such export."""
        entry = self._system.entry(self.path)
        files = self.files() if entry is None or entry.is_folder else {""}
        if _UNFINISHED in files:
            return files & {_UNFINISHED, *json.loads(self._read(_UNFINISHED))}
        assets = self._assets() if GRAPH_FILE in files else None
        if files and assets is None:
            raise ValueError(
                f"{self.path!r} exists and is not a SavedModel that export_saved_model wrote. "
                f"Export to a new folder, such as {self.path + '/1'!r}."
            )
        ours = {name for name in files if _SAVED.fullmatch(name) or name in (assets or ())}
        warms_up = WARM_UP_FILE in files and is_ours(self._read(WARM_UP_FILE))
        return ours | {WARM_UP_FILE} if warms_up else ours

    def _assets(self) -> set[str] | None:
        """The graph's assets, if it is one of ours."""
        with contextlib.suppress(DecodeError):
            for graph in parsed(self._read(GRAPH_FILE)).meta_graphs:
                if {"serving_default", "serving_examples"} <= graph.signature_def.keys():
                    return {f"assets/{asset.filename}" for asset in graph.asset_file_def}
        return None

    def _read(self, name: str) -> bytes:
        with self._system.open(f"{self.path}/{name}") as file:
            return file.read()

    def put(self, draft: str, earlier: set[str]) -> None:
        names = files_in(draft)
        Path(draft, _UNFINISHED).write_text(json.dumps(sorted(names | earlier)))
        self._system.upload(f"{draft}/{_UNFINISHED}", f"{self.path}/{_UNFINISHED}")
        for name in sorted(earlier - {_UNFINISHED}, key=lambda name: not _is_graph(name)):
            self._system.remove(f"{self.path}/{name}")
        for name in sorted(names, key=_is_graph):
            self._system.upload(f"{draft}/{name}", f"{self.path}/{name}")
        self._system.remove(f"{self.path}/{_UNFINISHED}")


def _is_graph(name: str) -> bool:
    return name.startswith(GRAPH_FILE)  # An Estimator may write it as text.


def files_in(folder: str) -> set[str]:
    """A link counts as a file."""
    paths = [Path(top, name) for top, folders, files in os.walk(folder) for name in folders + files]
    return {p.relative_to(folder).as_posix() for p in paths if p.is_symlink() or not p.is_dir()}
