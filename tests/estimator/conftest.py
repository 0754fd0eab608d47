import os
import shutil

import pytest

from tests.conftest import ROOT


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The real Estimator's folders and results. `make test-estimator` records them afresh."""
    folder = tmp_path_factory.mktemp("recorded")
    kept = [ROOT / "tests/fixtures" / name for name in ["estimator.zip", "estimator_heads.zip"]]
    for archive in [fresh] if (fresh := os.environ.get("TFEXT_ESTIMATOR_RECORD")) else kept:
        shutil.unpack_archive(archive, folder)
    return folder
