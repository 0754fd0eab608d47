"""Tells an export's files from a user's, so that an export replaces only an earlier export."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from tfext._core import atomic_write, files_in, read_bytes, real_path
from tfext.export._graphs import GRAPH_FILE, parsed
from tfext.export._warm_up import WARM_UP_FILE, is_ours

_SAVED = re.compile(r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)")


@contextlib.contextmanager
def drafted(path: str | os.PathLike[str]) -> Iterator[str]:
    """Gives a new local folder for a SavedModel, whose files go to `path` if the block succeeds."""
    if not os.fsdecode(path).rstrip("/"):
        raise ValueError("path is empty. Name the folder to write, such as 'served/1'.")
    path = real_path(os.fsdecode(path).rstrip("/"))
    graphs = (GRAPH_FILE, f"{GRAPH_FILE}txt")  # A server loads nothing until it sees one.
    with atomic_write(path, replaces=functools.partial(_exported, path), last=graphs) as draft:
        yield draft
        if WARM_UP_FILE in files_in(path) and not is_ours(read_bytes(f"{path}/{WARM_UP_FILE}")):
            Path(draft, WARM_UP_FILE).unlink(missing_ok=True)  # The user's own serve better.


def _exported(path: str, files: set[str]) -> set[str]:
    """Those files that an earlier export wrote. Refuses a folder that holds no such export."""
    assets = _assets(path) if GRAPH_FILE in files else None
    if assets is None:
        raise ValueError(
            f"{path!r} exists and is not a SavedModel that export_saved_model wrote. "
            f"Export to a new folder, such as {path + '/1'!r}."
        )
    ours = {name for name in files if _SAVED.fullmatch(name) or name in assets}
    if WARM_UP_FILE in files and is_ours(read_bytes(f"{path}/{WARM_UP_FILE}")):
        ours.add(WARM_UP_FILE)
    return ours


def _assets(path: str) -> set[str] | None:
    """The assets of the graph in a folder, if export_saved_model wrote it."""
    with contextlib.suppress(DecodeError):
        for graph in parsed(read_bytes(f"{path}/{GRAPH_FILE}")).meta_graphs:
            if {"serving_default", "serving_examples"} <= graph.signature_def.keys():
                return {f"assets/{asset.filename}" for asset in graph.asset_file_def}
    return None
