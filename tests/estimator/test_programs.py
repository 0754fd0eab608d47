"""Whole programs, run on the real Estimator and then on ours with only the import changed."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import ROOT

REAL = ROOT / ".venv-estimator/bin/python"
PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


@pytest.mark.slow
@pytest.mark.skipif(not REAL.exists(), reason="`make test-estimator` installs the real Estimator")
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_prints_what_it_did(program, real_data, tmp_path, run_python):
    old, new = tmp_path / "old", tmp_path / "new"
    run = subprocess.run([REAL, program, old, real_data], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    expected, source = json.loads(run.stdout), program.read_text()

    if "DNN" in source:  # Its first weights are random, so start from the real ones.
        new.mkdir()
        for path in old.glob("model.ckpt-0.*"):
            shutil.copy(path, new)
        (new / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-0"\n')
    moved = re.sub(r"tf(\.compat\.v1)?\.estimator", "tfext.estimator", source)
    (tmp_path / "moved.py").write_text(f"import tfext\n{moved}")
    start = f"import sys; sys.argv[1:] = {[str(new), str(real_data)]}; import moved"
    found = json.loads(run_python(start))

    assert found.keys() == expected.keys()
    for key, value in expected.items():
        close = pytest.approx(value, rel=1e-4, abs=1e-4) if isinstance(value, float) else value
        assert found[key] == close, key
    floats = [key for key, value in expected.items() if isinstance(value, float)]
    print(max(abs(found[key] - expected[key]) / max(1, abs(expected[key])) for key in floats))
