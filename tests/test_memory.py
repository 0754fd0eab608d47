"""Training tunes glibc's allocator. Importing does not, and the user's own setting stands."""

import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import ctypes
import keras
import tfext

def maps_a_large_block():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.POINTER(ctypes.c_size_t)
    return bool(libc.malloc(50 << 20)[-1] & 2)  # The IS_MMAPPED bit of the block's header.

print(maps_a_large_block())
tfext.optimizers.LazyAdam().build([keras.Variable(0.0)])
print(maps_a_large_block())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
@pytest.mark.parametrize(
    ("setting", "expected"),
    [({}, ["True", "False"]), ({"MALLOC_TRIM_THRESHOLD_": "131072"}, ["True", "True"])],
)
def test_large_blocks_come_from_the_heap_once_training_starts(setting, expected):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=inherited | setting)
    assert output.decode().split() == expected
