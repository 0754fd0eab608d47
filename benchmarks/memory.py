"""This process's memory in bytes, as Linux counts it."""

import re
from collections.abc import Callable
from pathlib import Path


def _status(field: str) -> int:
    [kilobytes] = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


def resident_bytes() -> int:
    return _status("VmRSS")


def mapped_bytes() -> int:
    """What counts against `RLIMIT_DATA`, touched or not."""
    return _status("VmData")


def peak_bytes() -> int:
    """Not from `getrusage`, whose peak includes that of the parent process."""
    return _status("VmHWM")


def peak_bytes_during(work: Callable[[], object]) -> int:
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the earlier peak.
    work()
    return peak_bytes()
