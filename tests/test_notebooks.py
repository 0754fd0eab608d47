"""`make notebooks` executes them. This checks what is committed."""

import json
import re

import pytest

from tests.conftest import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_outputs_are_present_small_and_free_of_paths(path):
    cells = [c for c in json.loads(path.read_text("utf-8"))["cells"] if c["cell_type"] == "code"]
    assert all(cell["execution_count"] for cell in cells)
    assert path.stat().st_size < 200_000
    outputs = [output for cell in cells for output in cell["outputs"]]
    for output in outputs:
        output.get("data", {}).pop("image/png", None)
    assert not re.search(r"/(tmp|home|root|usr|work|Users|content)/", json.dumps(outputs))
