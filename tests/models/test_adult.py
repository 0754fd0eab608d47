"""The example, which these tests never run on the real adult.test."""

import runpy

import numpy as np
import pytest

from tests.conftest import ROOT


def main(*arguments):
    return runpy.run_path(str(ROOT / "examples" / "adult.py"))["main"](list(map(str, arguments)))


@pytest.mark.slow
def test_reaches_its_scores_on_a_split_of_the_training_file(real_data):
    scores = main(real_data / "adult")
    assert scores["auc"] >= 0.92
    assert scores["accuracy"] >= 0.865


def test_reads_both_spellings_of_the_files(tmp_path):
    def lines(count, end):
        for age in np.random.default_rng(count).choice([25, 30, 50, 55], count):
            income = ">50K" if age > 40 else "<=50K"
            yield f"{age}, ?, 1, 9th, 5, Widowed, ?, Wife, Other, Male, 0, 0, 40, ?, {income}{end}"

    (tmp_path / "adult.data").write_text("\n".join(lines(1000, "")) + "\n\n")
    (tmp_path / "adult.test").write_text("|1x3 Cross validator\n" + "\n".join(lines(50, ".")))
    assert main(tmp_path, "--test")["accuracy"] == 1
