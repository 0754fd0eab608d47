"""Training and reading tune the allocator. Importing does not, and a user's setting stands."""

import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import ctypes
import keras
import pyarrow
import tfext

def maps_a_large_block():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.POINTER(ctypes.c_size_t)
    blocks = [libc.malloc(31 << 20) for _ in range(8)]  # More than the heap has to spare.
    return any(block[-1] & 2 for block in blocks)  # The IS_MMAPPED bit of its header.

print(maps_a_large_block())
{action}
print(maps_a_large_block())
"""
TRAIN = "tfext.optimizers.LazyAdam().build([keras.Variable(0.0)])"
READ = "list(tfext.data.read(pyarrow.table({'x': [1]}), [], keep=['x']))"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
@pytest.mark.parametrize(
    ("action", "setting", "is_mapped"),
    [
        (TRAIN, {}, False),
        (f"{TRAIN}; {READ}", {}, False),
        (f"{TRAIN}; {READ}", {"MALLOC_TRIM_THRESHOLD_": "131072"}, True),
    ],
)
def test_large_blocks_come_from_the_heap(action, setting, is_mapped):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    command = [sys.executable, "-c", SCRIPT.format(action=action)]
    output = subprocess.check_output(command, env=inherited | setting, text=True)
    assert output.split() == ["True", str(is_mapped)]
