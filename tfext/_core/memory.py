"""Keeps a training step's scratch memory in the process for the next step.

glibc gives large freed blocks back to the kernel, so each step takes a page fault for every 4 KiB
of its tensors. On a virtual machine that can be half of its time. `Dataset.from_generator` makes it
worse: TensorFlow 2.22 then has glibc give back every block of 128 KiB, in the whole process.
"""

import ctypes
import os
import platform

_MEBIBYTE = 1 << 20
# By the variable with which a user sets it: mallopt's number for the setting, and our value.
_SETTINGS = {
    "MALLOC_TRIM_THRESHOLD_": (-1, 256 * _MEBIBYTE),
    "MALLOC_TOP_PAD_": (-2, 64 * _MEBIBYTE),  # A thread's heaps are this large. Less drops them.
    "MALLOC_MMAP_THRESHOLD_": (-3, 60 * _MEBIBYTE),
}


def keep_freed_memory() -> None:
    """Tunes glibc's allocator, unless the user has."""
    is_tuned = _SETTINGS.keys() & os.environ or "glibc.malloc" in os.getenv("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        for setting, value in _SETTINGS.values():
            ctypes.CDLL(None).mallopt(setting, value)
