"""`dcn`, `din` and `two_tower` with sharded tables. The oracle is one process on joined batches."""

import functools

import pytest
from numpy.testing import assert_allclose

import tfext
from tests.distribute import cluster
from tests.distribute.recommender_runs import JOINED, NAMES, batches, sharded
from tests.distribute.sharded_runs import checkpoint

pytestmark = pytest.mark.slow


def test_two_workers_take_the_steps_of_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = {name: sharded(name) for name in NAMES}
    for name, model in models.items():
        checkpoint(model, f"{name}-start")
    cluster.run(2, "recommender_runs.train")
    for name, alone in models.items():
        for rows in JOINED:
            alone.train_step(next(iter(batches(alone, rows, 32))))
        together = tfext.distribute.load(functools.partial(sharded, name), name)
        for found, expected in zip(together.get_weights(), alone.get_weights(), strict=True):
            assert_allclose(found, expected, atol=2e-5, err_msg=name)
