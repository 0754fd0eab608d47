"""From the real Estimator's weights and on its batches, ours must end where it did."""

import dataclasses
import json
import operator
import re
import shutil

import keras
import numpy as np
import pytest
import tf_keras

from tests.estimator import cases
from tfext import estimator

STATE = re.compile(r"training/|beta\d_power|/(Ada|Ftrl|Momentum|Proximal|RMSProp)\w*$")
QUICK = ["DNNLinearCombinedClassifier"]  # It resumes, and the other five start afresh.
# The others show in their first test that their optimizers' state has the real one's names.
RESUMED = [name for name, case in cases.CASES.items() if case.is_tf1 or name not in cases.OTHERS]


def each(names, quick):
    """The case with both sides stands for the others on the older version sets."""
    marks = {name: [pytest.mark.versions] if name in QUICK else [] for name in quick}
    return [pytest.param(name, marks=marks.get(name, [pytest.mark.slow])) for name in names]


def make(case, **options):
    """Keras 3's optimizers stand in for the legacy ones, where they have a rule of old."""
    optimizers = tf_keras.optimizers.legacy if case in cases.HEADS.values() else keras.optimizers
    return case.make(estimator.v1 if case.is_tf1 else estimator, optimizers, **options)


def assert_same(found, path, is_tf1=False, is_served=False):
    found, expected = (  # The scope of an optimizer has a number if there are several heads.
        {re.sub(r"training_\d+", "training", name): value for name, value in each.items()}
        for each in (found, np.load(path))
    )
    if not is_served:
        kinds = ("variable", "metric", "prediction")
        expected = {name: value for name, value in expected.items() if name.startswith(kinds)}
    if is_tf1:  # Its optimizers' state has other names.
        found, expected = (
            {name: value for name, value in each.items() if not STATE.search(name)}
            for each in (found, expected)
        )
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
    model = make(case, config=config, warm_start_from=start)
    model.train(case.train_fn())
    assert_same(cases.results(model, case), recorded / f"{name}.npz", case.is_tf1)


@pytest.mark.parametrize("name", each(RESUMED, QUICK))
def test_a_real_folder_goes_on_with_its_optimizer_and_stays_untouched(name, recorded, tmp_path):
    case, folder = cases.CASES[name], tmp_path / "copy"
    shutil.copytree(recorded / name, folder)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    config = estimator.RunConfig(folder, keep_checkpoint_max=1, save_checkpoints_steps=4)
    model = make(case, config=config)
    assert model.latest_checkpoint() == str(folder / "model.ckpt-10")
    model.train(case.train_fn(first=10), steps=5).train(case.train_fn(first=15))
    found = cases.results(model, case)
    if is_served := name not in cases.OTHERS:
        found |= cases.served(model, estimator, tmp_path / "served")
    assert_same(found, recorded / f"{name}.npz", case.is_tf1, is_served)
    assert {path: path.read_bytes() for path in before} == before
    assert [path.name for path in folder.glob("tfext/*.index")] == ["model.ckpt-20.index"]


# What tfext lacks on purpose. Each of these names, or its owner, gets an error with advice.
GONE = re.compile(
    r"(tpu|experimental\.(KMeans|RNNClassifier|RNNEstimator|LinearSDCA)|export\.EvalOutput"
    r"|experimental\.(make_stop_at_checkpoint_step_hook|build_raw_supervised_input_receiver_fn))"
)
# These belong to an instance, or say nothing of an Estimator.
NOT_ON_A_CLASS = re.compile(r".*(\.count|\.index|Exporter\.name|Output\.[a-z]+|Config\._replace)")


def faults_of(module, path, arguments):
    owner_path, _, name = path.rpartition(".")
    owner = operator.attrgetter(owner_path)(module) if owner_path else module
    fields = (
        [field.name for field in dataclasses.fields(owner)]
        if dataclasses.is_dataclass(owner)
        else []
    )
    if name in fields or NOT_ON_A_CLASS.fullmatch(path):
        return []
    if not hasattr(owner, name):
        return [f"{path} is missing"]
    if arguments in (None, ["args", "kwargs"]) or name.startswith("_"):
        return []
    if name == "update_metrics":  # Only the abstract one took a mode.
        arguments = [each for each in arguments if each != "mode=None"]
    ours = cases.arguments(getattr(owner, name))
    return [] if ours[: len(arguments)] == arguments else [f"{path} takes {ours}, not {arguments}"]


@pytest.mark.parametrize(("version", "module"), [("v2", estimator), ("v1", estimator.v1)])
def test_every_public_name_of_the_real_one_is_there_with_its_arguments(version, module, recorded):
    faults = []
    for path, arguments in json.loads((recorded / "names.json").read_text())[version].items():
        if gone := GONE.match(path):
            with pytest.raises(AttributeError, match=r"'\. \w"):
                operator.attrgetter(gone[0])(module)
        else:
            faults += faults_of(module, path, arguments)
    assert faults == []
