import gc
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

ROOT = Path(__file__).parent.parent


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing and tracing make many objects, which the garbage collector would visit often."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


def grid(versions=0, **axes):
    """Parametrizes over each combination. All but a diagonal, which has each value, are slow.

    The first `versions` cases of the diagonal get that marker.
    """
    lists = list(axes.values())
    quick = [tuple(each[n % len(each)] for each in lists) for n in range(max(map(len, lists)))]

    def marks(case):
        if case in quick[:versions]:
            return [pytest.mark.versions]
        return [] if case in quick else [pytest.mark.slow]

    cases = [pytest.param(*case, marks=marks(case)) for case in itertools.product(*lists)]
    return pytest.mark.parametrize(list(axes), cases)


def child_environment(**variables):
    """For a process that imports this checkout, and starts with tests/child/sitecustomize.py."""
    paths = [ROOT, ROOT / "tests" / "child", os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(p) for p in paths if p)} | variables


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a fresh process, in the test's folder, and returns what it printed."""

    def run(script, **variables):
        result = subprocess.run(
            [sys.executable, "-c", script],
            cwd=tmp_path,
            env=child_environment(**variables),
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def kernels_off(monkeypatch):
    """Turns the native kernels off for whatever the test traces."""
    monkeypatch.setenv("TFEXT_KERNELS", "off")
