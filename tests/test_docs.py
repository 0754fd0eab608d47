"""Runs the Python examples of each page from top to bottom, in an empty folder.

A `text` block right after a `python` block shows what that prints. White space does not count, and
`...` stands for any text. Numbers that come from training differ between machines, so below a line
`<!-- trained -->` each number need only be near the printed one; the words must still be equal.

To rewrite the outputs that differ: python -m tests.test_docs docs/data.md
"""

import contextlib
import io
import math
import re
import runpy
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from tests.conftest import ROOT

EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n(?P<trained><!-- trained -->\n+)?```text\n(?P<shown>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)
NUMBER = r"(-?\d[\d,]*(?:\.\d*)?(?:e[-+]\d+)?)"
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(page.read_text("utf-8"))
]


def write_houses(folder):
    """The README's examples read these, in the place of the user's own files."""
    rng = np.random.default_rng(0)
    area, city = rng.integers(30, 200, 1000), rng.integers(3, size=1000)
    price = area * (city + 2) * 1000 + rng.normal(0, 20_000, 1000).round()
    names = np.array(["Lima", "Pune", "Oslo"])[city]
    houses = pa.table({"id": range(1000), "city": names, "area": area, "price": price})
    pyarrow.csv.write_csv(houses, folder / "train.csv")
    pyarrow.csv.write_csv(houses.drop_columns("price")[:10], folder / "new.csv")
    pyarrow.csv.write_csv(houses.append_column("sold", [price < 300_000]), folder / "offers.csv")


def run(page, folder):
    """Each example of the page, with what it prints."""
    examples = list(EXAMPLE.finditer(page.read_text("utf-8")))
    # A real file, because AutoGraph reads the source of the functions that it converts.
    script = folder / "example.py"
    script.write_text("print(end='\\f')\n".join(each["code"] for each in examples), "utf-8")
    if page.name == "README.md":
        write_houses(folder)
    keras.utils.set_random_seed(0)
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(script), run_name="__main__")
    return list(zip(examples, output.getvalue().split("\f"), strict=True))


def words(text, trained):
    if trained:  # A bar of a chart stands for a number, and is not compared.
        text = re.sub(NUMBER, r" \1 ", re.sub("[─•█]", "", text))
    # The lines of a table are as long as its cells.
    return " ".join(re.sub("--+", "--", text).split())


def is_shown(shown, printed, trained=False):
    numbers, pattern = [], []
    for piece in shown.split("..."):
        piece = words(piece, trained)
        parts = re.split(NUMBER, piece) if trained else [piece]
        numbers += parts[1::2]
        pattern.append(rf"(?<!\S){NUMBER}(?!\S)".join(map(re.escape, parts[::2])))
    match = re.fullmatch(".*?".join(pattern), words(printed, trained))
    return bool(match) and all(
        math.isclose(*(float(each.replace(",", "")) for each in pair), rel_tol=0.25, abs_tol=0.05)
        for pair in zip(numbers, match.groups(), strict=True)
    )


def untrue(page, folder):
    return [
        (example, printed)
        for example, printed in run(page, folder)
        if example["shown"] is not None
        and not is_shown(example["shown"], printed, bool(example["trained"]))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_what_the_page_shows(page, tmp_path):
    faults = [f"{each['shown']}but it prints\n{text}" for each, text in untrue(page, tmp_path)]
    assert not faults, "The page shows\n" + "\nThe page shows\n".join(faults)


@pytest.mark.parametrize(
    ("shown", "printed", "exactly", "trained"),
    [
        ("a  1\n--- -", "a 1 \n-- -\n", True, True),
        ("auc 0.81 ... rows 12", "auc 0.81 in 3 s, rows 12", True, True),
        ("[0.81 0.1 ] of 1,000", "[0.8  0.12] of 1,000", False, True),
        ("auc 0.81", "auc 0.51", False, False),
        ("auc 0.81", "loss 0.81", False, False),
        ("auc 0.81", "auc 0.81 loss 0.3", False, False),
        ("0.25 " * 60, "0.25 " * 61, False, False),
        ("age 0.4 ████", "age 0.41 █████", False, True),
    ],
)
def test_only_trained_numbers_may_differ(shown, printed, exactly, trained):
    assert is_shown(shown, printed) == exactly
    assert is_shown(shown, printed, trained=True) == trained


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            text = page.read_text("utf-8")
            for example, printed in reversed(untrue(page, Path(folder))):
                start, end = example.span("shown")
                text = text[:start] + re.sub(r" +\n", "\n", printed) + text[end:]
        page.write_text(text, "utf-8")
