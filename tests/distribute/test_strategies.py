"""Real strategies. Each needs fresh processes, so a few of them check several things."""

import signal
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.distribute import cluster, runs
from tests.distribute.cluster import TIMEOUT, errors


@pytest.mark.slow
def test_two_workers(tmp_path, monkeypatch):
    """Two workers train, one is killed, and both are started again."""
    monkeypatch.chdir(tmp_path)
    runs.write_files()
    with cluster.workers(2, "runs.first_life") as (_, victim):
        assert victim.wait(TIMEOUT) == -signal.SIGKILL, errors()
    check_uneven_shards_match_one_device()
    cluster.run(2, "runs.second_life")
    check_restart_matches_unbroken_run()


def check_uneven_shards_match_one_device():
    batches = runs.global_batches()
    alone, history = runs.train_alone(batches, epochs=2)
    scores = alone.evaluate(batches, return_dict=True, verbose=0)
    for worker in "chief", "other":
        result = runs.reported("layered", worker)
        runs.assert_same_state(result["state"], runs.state(alone))
        assert result["scores"] == pytest.approx(scores, abs=1e-5)
        assert result["history"].keys() == history.keys()
        for name, values in history.items():
            np.testing.assert_allclose(result["history"][name], values, atol=1e-5)


def check_restart_matches_unbroken_run():
    unbroken = runs.reported("unbroken", "chief")["state"]
    for worker in "chief", "other":
        resumed = runs.reported("resumed", worker)
        assert resumed["epochs"] == [1, 2]
        assert resumed["steps"] == [2, 3, 4, 0, 1, 2, 3, 4]
        runs.assert_same_state(resumed["state"], unbroken, tolerance=0)
    loaded = keras.saving.load_model("model.keras")
    runs.assert_same_state(runs.state(loaded), unbroken, tolerance=0)
    features = {"price": [[0.5]], "city": [["Oslo"]], "user": [["4"]], "item": [[3]]}
    features = {key: tf.constant(value) for key, value in features.items()}
    features["item"] = tf.cast(features["item"], tf.int64)
    served = tf.saved_model.load("served").signatures["serving_default"](**features)
    np.testing.assert_allclose(served["output_0"], loaded(features), atol=1e-6)
    assert "Epoch 3/3" in Path("out-0").read_text()
    assert not Path("out-1").read_text()


@pytest.mark.versions
@pytest.mark.slow
def test_two_logical_devices(run_python):
    script = f"""
import signal
signal.alarm({TIMEOUT})
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from tests.distribute import runs
runs.write_files()
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
runs.mirrored(strategy)
runs.mirrored_with_scales(strategy)
runs.mirrored_with_an_empty_replica(strategy)
print("done")
"""
    assert run_python(script).split()[-1] == "done"


@pytest.mark.slow
def test_workers_and_replicas_agree_on_a_dynamic_vocabulary(tmp_path, monkeypatch, run_python):
    monkeypatch.chdir(tmp_path)
    cluster.run(2, "runs.dynamic")
    run_python("""
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from tests.distribute import runs
runs.dynamic(tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]))
""")
    runs.dynamic(tf.distribute.get_strategy())
    [alone] = [np.load(path) for path in tmp_path.glob("dynamic-1-*")]
    others = [np.load(path) for path in tmp_path.glob("dynamic-2-*")]
    assert len(others) == 3
    for other in others:
        np.testing.assert_allclose(other, alone, atol=1e-5)
