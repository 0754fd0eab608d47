"""How many files shuffling keeps open."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from tfext._reading.formats.format import Bounds, error_context
from tfext._reading.pipeline.part import Part
from tfext._reading.pipeline.threads import stop_if_unwanted

MAX_OPEN = 16
_MEMORY = 320 << 20
_MAX_ASKED = 32


def affordable(parts: Sequence[Part]) -> int:
    """Fewer than the most where open files take much memory, unless their values differ."""
    footprints = []
    for at in np.unique(np.linspace(0, len(parts) - 1, _MAX_ASKED, dtype=int)) if parts[2:] else ():
        stop_if_unwanted()
        part = parts[at]
        with contextlib.suppress(ValueError), error_context(part.name):  # Reading it will tell.
            own = [key for key in part.keys if key not in part.supplied]
            footprints.append(part.format._footprint(part.location, own))
        if (
            footprints[1:]
            and max(size for size, _ in footprints) * min(len(parts), MAX_OPEN) <= _MEMORY
        ):
            return MAX_OPEN
    memory = np.mean([size for size, _ in footprints] or [0])
    in_folders = {tuple(part.folder_values(part.keys).items()) for part in parts}
    if not memory or len(in_folders) > 1 or _are_sorted([bounds for _, bounds in footprints]):
        return MAX_OPEN
    return int(np.clip(_MEMORY // memory, 2, MAX_OPEN))


def _are_sorted(files: Sequence[Mapping[str, Bounds]]) -> bool:
    """Whether some field has one value in a file and others elsewhere, or ranges apart."""
    for key in set().union(*files):
        known = [file[key] for file in files if key in file and file[key].least.is_valid]
        ranges = {(each.least.as_py(), each.greatest.as_py()) for each in known}
        with contextlib.suppress(TypeError):  # The files store it as different types.
            if len(ranges) > 1 and (
                any(least == greatest for least, greatest in ranges)
                or max(least for least, _ in ranges) >= min(greatest for _, greatest in ranges)
            ):
                return True
    return False
