"""`make notebooks` executes them. This checks what is committed."""

import json
import re
import shlex

import pytest

from tests.conftest import ROOT


@pytest.fixture(params=sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def path(request):
    return request.param


def installed_by_first_cell(path, source=""):
    """Runs the cell with this SOURCE entered, and returns what it hands to pip for tfext."""
    cell = "".join(json.loads(path.read_text("utf-8"))["cells"][0]["source"])
    code, _, arguments = cell.replace('SOURCE = ""', f"SOURCE = {source!r}").partition("%pip ")
    names = {}
    exec(f"{code}arguments = f{arguments!r}", names)  # IPython fills in braces as an f-string does.
    return shlex.split(names["arguments"])[2]


def test_the_first_cell_installs_the_checkout_that_it_is_in(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    assert installed_by_first_cell(path) == str(ROOT.resolve())


def test_in_colab_the_first_cell_installs_a_copy_or_says_what_to_enter(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source in ["", "..", "tfext"]:
        with pytest.raises(RuntimeError, match="Set SOURCE"):
            installed_by_first_cell(path, source)
    url = "git+https://example.com/tfext.git"
    assert installed_by_first_cell(path, url) == url
    (tmp_path / "my copy.whl").touch()
    assert installed_by_first_cell(path, "my copy.whl") == str(tmp_path / "my copy.whl")
    (tmp_path / "tfext/tfext").mkdir(parents=True)
    (tmp_path / "tfext/tfext/py.typed").touch()
    for source in ["", "tfext"]:  # Never the bare name, which pip would look up on PyPI.
        assert installed_by_first_cell(path, source) == str(tmp_path / "tfext")


def test_outputs_are_present_small_and_free_of_paths(path):
    cells = [c for c in json.loads(path.read_text("utf-8"))["cells"] if c["cell_type"] == "code"]
    assert all(cell["execution_count"] for cell in cells)
    assert path.stat().st_size < 200_000
    outputs = [output for cell in cells for output in cell["outputs"]]
    for output in outputs:
        output.get("data", {}).pop("image/png", None)
    assert not re.search(r"/(tmp|home|root|usr|work|Users|content)/", json.dumps(outputs))
