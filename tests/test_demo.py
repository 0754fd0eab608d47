import re

import pytest


@pytest.mark.slow
def test_the_demo_learns_the_flights(run_python):
    printed = run_python("import runpy; runpy.run_module('tfext.demo', run_name='__main__')")
    assert float(re.search(r"AUC on the held-out fifth: (\S+)", printed)[1]) >= 0.78
    assert "predictions are identical" in printed
