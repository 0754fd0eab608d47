"""From the real Estimator's weights and on its batches, ours must end where it did."""

import shutil

import keras
import numpy as np
import pytest

from tests.estimator import cases
from tfext import estimator

QUICK = ["DNNLinearCombinedClassifier"]  # It resumes, and the other five start afresh.


def each(names, quick):
    return [
        pytest.param(n, marks=pytest.mark.versions if n in quick else pytest.mark.slow)
        for n in names
    ]


def assert_same(found, path, is_tf1=False, is_served=False):
    expected = dict(np.load(path))
    if not is_served:
        kinds = ("variable", "metric", "prediction")
        expected = {name: value for name, value in expected.items() if name.startswith(kinds)}
    if is_tf1:  # Its optimizers' state has other names, and its areas other definitions.
        found = {n: v for n, v in found.items() if "training/" not in n and "auc" not in n}
        expected = {name: expected[name] for name in found}
    elif missing := expected.keys() - found.keys():
        raise AssertionError(f"Missing: {sorted(missing)}")
    assert found.keys() == expected.keys()
    largest = {}
    for name, value in expected.items():
        assert (found[name].dtype, found[name].shape) == (value.dtype, value.shape), name
        if value.dtype.kind != "f":
            np.testing.assert_array_equal(found[name], value, name)
            continue
        # Sums of squared gradients and of losses are large, and float32 has seven digits.
        is_sum = "training/" in name or name == "metric loss"
        scale = max(1, np.abs(value).max()) if is_sum else 1
        np.testing.assert_allclose(found[name] / scale, value / scale, 0, 1e-5, err_msg=name)
        kind = "state" if "training/" in name else name.split()[0]
        largest[kind] = max(largest.get(kind, 0), np.abs(found[name] - value).max() / scale)
    print(path.stem, {kind: f"{value:.1e}" for kind, value in largest.items()})


@pytest.mark.parametrize("name", each(cases.SIX | cases.OTHERS, cases.SIX.keys() - QUICK))
def test_twenty_steps_from_equal_weights(name, recorded, tmp_path):
    case, start = cases.CASES[name], recorded / name / "model.ckpt-0"
    config = estimator.RunConfig(tmp_path)
    model = case.make(estimator, keras.optimizers, config=config, warm_start_from=start)
    model.train(case.train_fn())
    assert_same(cases.results(model, case), recorded / f"{name}.npz", case.is_tf1)


@pytest.mark.parametrize("name", each(cases.SIX | cases.OTHERS, QUICK))
def test_a_real_folder_goes_on_with_its_optimizer_and_stays_untouched(name, recorded, tmp_path):
    case, folder = cases.CASES[name], tmp_path / "copy"
    shutil.copytree(recorded / name, folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    config = estimator.RunConfig(folder, keep_checkpoint_max=1, save_checkpoints_steps=4)
    model = case.make(estimator, keras.optimizers, config=config)
    assert model.latest_checkpoint() == str(folder / "model.ckpt-10")
    model.train(case.train_fn(first=10), steps=5).train(case.train_fn(first=15))
    found = cases.results(model, case)
    if is_served := name in cases.SIX:
        found |= cases.served(model, estimator, tmp_path / "served")
    assert_same(found, recorded / f"{name}.npz", case.is_tf1, is_served)
    assert {path: path.read_bytes() for path in before} == before
    assert [path.name for path in folder.glob("tfext/*.index")] == ["model.ckpt-20.index"]
