"""Whole programs print through the launcher what they printed on the real Estimator."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.conftest import ROOT, child_environment
from tests.estimator.record_programs import DATA, FOLDER, PROGRAMS

QUICK = {"two_tasks"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """`make test-estimator` records them afresh."""
    folder = tmp_path_factory.mktemp("programs")
    archive = os.environ.get("TFEXT_PROGRAMS_RECORD", ROOT / "tests/fixtures/programs.zip")
    shutil.unpack_archive(archive, folder)
    return folder


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in PROGRAMS],
)
def test_a_program_prints_what_it_did(name, recorded):
    program = PROGRAMS[name]
    if "{data}" in program.command and not DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    launcher = [sys.executable, "-m", "tfext.run", *(["--v1"] if program.is_v1 else [])]
    run = subprocess.run(
        [*launcher, *program.arguments(recorded / name)],
        cwd=FOLDER,
        env=child_environment(),
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr[-4000:]
    found, expected = json.loads(run.stdout), json.loads((recorded / f"{name}.json").read_text())
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        is_float = np.asarray(value).dtype.kind == "f"
        assert found[key] == (pytest.approx(value, rel=1e-4, abs=1e-4) if is_float else value), key
