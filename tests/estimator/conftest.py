import os
import shutil

import pytest

from tests.conftest import ROOT


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """The real Estimator's folders and results. `make test-estimator` records them afresh."""
    folder = tmp_path_factory.mktemp("recorded")
    archive = os.environ.get("TFEXT_ESTIMATOR_RECORD", ROOT / "tests/fixtures/estimator.zip")
    shutil.unpack_archive(archive, folder)
    return folder
