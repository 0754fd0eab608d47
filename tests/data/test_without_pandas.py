"""`make test-installs` runs the same script in clean environments."""

import pytest

from tests.conftest import ROOT


@pytest.mark.slow
@pytest.mark.versions
def test_nothing_needs_pandas(run_python):
    assert "without pandas" in run_python((ROOT / "tests/without_pandas.py").read_text("utf-8"))
