import gc
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

ROOT = Path(__file__).parent.parent


def pytest_collection_finish():
    """Tracing makes many objects, and each full collection would visit all that is imported."""
    gc.freeze()
    gc.set_threshold(20_000)


def grid(**axes):
    """Parametrizes over each combination. All but a diagonal, which has each value, are slow."""
    lists = list(axes.values())
    quick = [tuple(each[n % len(each)] for each in lists) for n in range(max(map(len, lists)))]
    cases = [
        pytest.param(*case, marks=() if case in quick else pytest.mark.slow)
        for case in itertools.product(*lists)
    ]
    return pytest.mark.parametrize(list(axes), cases)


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
        paths = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        result = subprocess.run(
            [sys.executable, "-c", script],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": paths, **variables},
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
