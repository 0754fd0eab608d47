"""Keeps a training step's scratch memory in the process for the next step."""

import ctypes
import platform
import warnings

import tensorflow as tf

_MEBIBYTE = 1 << 20
# By name: mallopt's number for the setting, and our value.
_SETTINGS = {
    "M_TRIM_THRESHOLD": (-1, 256 * _MEBIBYTE),
    "M_TOP_PAD": (-2, 64 * _MEBIBYTE),  # A thread's heaps are this large. Less drops them.
    "M_MMAP_THRESHOLD": (-3, 32 * _MEBIBYTE),  # The most that glibc before 2.35 accepts.
}


def keep_freed_memory() -> None:
    """Speeds up training in a process that uses `tf.data.Dataset.from_generator`.

    On seeing a generator, TensorFlow has glibc return every freed block of 128 KiB to the system,
    so each step has to fetch its memory anew. After this call, the whole process reuses blocks of
    up to 32 MiB, and may hold on to memory that it has freed. Call it once, after setting up any
    devices or strategy. Without glibc, as on macOS and Windows, it does nothing.

    >>> tfext.keep_freed_memory()
    """
    if platform.libc_ver()[0] != "glibc":
        return
    # TensorFlow makes its change with the first generator only, which must not come after ours.
    list(tf.data.Dataset.from_generator(list, output_signature=tf.TensorSpec([])))
    for name, (setting, value) in _SETTINGS.items():
        if not ctypes.CDLL(None).mallopt(setting, value):
            warnings.warn(f"The allocator refused {name}={value}.", stacklevel=2)
