"""Reading leaves the process as it found it, and lets it end."""

import gc
import platform
import signal
import subprocess
import sys
import threading
import time

import pyarrow as pa
import pytest

from tests.conftest import ROOT
from tests.data.files import integer, scalars, write
from tfext._reading import threads
from tfext.data import Parquet, read

ID = [integer("id")]


@pytest.mark.slow
@pytest.mark.versions
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The fault was glibc's mallopt.")
def test_freed_memory_goes_back_and_busy_iterators_let_python_exit(run_python):
    script = """
import atexit, ctypes, signal, time
signal.alarm(120)  # The other way to fail is to hang.
atexit.register(time.sleep, 0.2)  # Runs last, while the readers would go on.
import numpy as np, pyarrow as pa, tfext

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096 >> 20

def is_mapped():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.POINTER(ctypes.c_size_t)
    libc.free(libc.malloc(8 << 20))  # By default, glibc now takes such blocks from the heap.
    return any(libc.malloc(7 << 20)[-1] & 2 for _ in range(20))

table = pa.table({"x": np.arange(100_000)})
list(tfext.data.read(table, [], keep=["x"]))
before = resident()
arrays = [np.ones(40_000_000, np.uint8) for _ in range(40)]
del arrays[:39]
print(resident() - before, is_mapped())
endless = tfext.data.read(table, [], keep=["x"], epochs=None, shuffle=True, batch_size=50_000)
iterators = [iter(endless.prefetch(500)) for _ in range(3)]
[next(iterator) for iterator in iterators]
"""
    kept, is_mapped = run_python(script).split()[:2]
    assert int(kept) < 200
    assert is_mapped == "False"


@pytest.mark.versions
def test_iterators_are_independent_and_a_dropped_one_closes_its_file(tmp_path):
    closed = threading.Event()

    class Endless(Parquet):
        def chunks(self, file, keys):
            try:
                while True:
                    yield pa.record_batch({"id": range(10_000)})
            finally:
                closed.set()

    path = write(tmp_path, "parquet", {"id": list(range(6))})
    dataset = read(path, ID, batch_size=2)
    first, second = iter(dataset), iter(dataset)
    gc.collect()
    assert [int(next(each)["id"][0, 0]) for each in (first, first, second, first)] == [0, 2, 0, 4]

    iterator = iter(read(path, ID, format=Endless(), epochs=None))
    next(iterator)
    assert not closed.is_set()
    del iterator
    assert scalars(dataset)["id"] == list(range(6))
    assert closed.wait(10)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["shuffle=True", "where=pc.field('x') < 0", "start_step=10**9"])
def test_ctrl_c_ends_the_process_also_while_no_batch_comes(tmp_path, options):
    (tmp_path / "rows.csv").write_text("x\n" + "1\n" * 1_000_000)
    script = f"""
import signal, pyarrow.compute as pc, tfext
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
dataset = tfext.data.read([r"{tmp_path}/rows.csv"] * 2000, [], keep=["x"], {options})
print(flush=True)
for batch in dataset:
    pass
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes) as process:
        try:
            process.stdout.readline()
            time.sleep(2)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode in (1, -signal.SIGINT)  # And no abort.


def test_exit_waits_also_for_a_thread_that_a_stopping_one_starts(monkeypatch):
    monkeypatch.setattr(threads, "_EXIT_SECONDS", 60)
    is_running, is_decoding, has_decoded = threading.Event(), threading.Event(), threading.Event()

    def decode():
        is_decoding.set()
        time.sleep(0.2)
        has_decoded.set()
        yield

    def interleave():
        is_running.set()
        while not threading.current_thread().is_unwanted:
            time.sleep(0.01)
        following = threads.one_ahead(decode())
        is_decoding.wait()
        yield following

    windows = threads.one_ahead(interleave())
    is_running.wait()
    threads.stop_all()
    assert has_decoded.is_set()
    windows.close()
