"""Runs the Python examples of each page from top to bottom, in an empty folder."""

import re
import runpy

import pytest

from tests.conftest import ROOT


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A real file, because AutoGraph reads the source of the functions that it converts.
    script = tmp_path / f"{page.stem}_examples.py"
    script.write_text("\n".join(examples(page)), "utf-8")
    runpy.run_path(str(script), run_name="__main__")
