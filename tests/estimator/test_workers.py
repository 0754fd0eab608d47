"""Real processes, which must end with the weights of one that trains on all of their rows."""

import contextlib
import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.estimator import cases
from tests.estimator.small import scalars, variables
from tfext import estimator

pytestmark = pytest.mark.slow
CASE = cases.SIX["DNNLinearCombinedClassifier"]
PROGRAM = """
import signal, sys
signal.alarm(400)
import tensorflow as tf
from tfext import estimator

strategy = None
if sys.argv[2] == "devices":
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
config = estimator.RunConfig(sys.argv[1], 1, save_checkpoints_steps=3, train_distribute=strategy)
from tests.estimator import test_workers
test_workers.work(config)
"""


def make(config):
    options = {"dnn_optimizer": "Adam", "batch_norm": True, "weight_column": "weight"}
    return CASE.make(estimator, None, config=config, **options)


def shard(input_context):
    """13 batches for two replicas, so that in the last step one has none."""
    batches = CASE.train_fn()().take(13)
    return batches.shard(input_context.num_input_pipelines, input_context.input_pipeline_id)


def work(config):
    model = make(config)
    if config.task_type != "evaluator":
        asks = iter([False, True])
        stop = estimator.experimental.make_early_stopping_hook(model, lambda: next(asks), None, 1)
        model.train(shard, hooks=[stop])
    judge = estimator.EvalSpec(CASE.test_fn(), start_delay_secs=0, throttle_secs=0)
    metrics, _ = estimator.train_and_evaluate(model, estimator.TrainSpec(shard, 9), judge)
    print(metrics and int(metrics["global_step"]))


def run_all(tmp_path, kind, tasks):
    with contextlib.ExitStack() as stack:
        processes = []
        for number, task in enumerate(tasks):
            process = subprocess.Popen(
                [sys.executable, "-c", PROGRAM, tmp_path / "run", kind],
                cwd=ROOT,
                env=os.environ | {"TF_CONFIG": json.dumps(task), "no_proxy": "localhost"},
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(open(tmp_path / f"errors-{number}", "w")),
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
        for number, process in enumerate(processes):
            assert process.wait() == 0, (tmp_path / f"errors-{number}").read_text()[-4000:]
        return [process.stdout.read().strip() for process in processes]


def assert_as_one_device(tmp_path):
    def whole():
        return CASE.train_fn()().take(13).unbatch().batch(2 * cases.ROWS)

    alone = make(estimator.RunConfig(tmp_path / "alone", 1)).train(whole, steps=2).train(whole)
    expected, found = variables(alone), variables(make(estimator.RunConfig(tmp_path / "run")))
    assert found.keys() == expected.keys() and found["global_step"] == 9
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=1e-5, err_msg=name)
    first_losses = [scalars(tmp_path / name, "loss")[1] for name in ["run", "alone"]]
    np.testing.assert_allclose(*first_losses, 1e-5)
    auc = alone.evaluate(CASE.test_fn())["auc"]
    assert scalars(tmp_path / "run/eval", "auc")[9] == pytest.approx(auc, abs=1e-3)


@pytest.mark.parametrize(
    ("jobs", "printed"),
    [
        (["worker", "worker"], ["9", "None"]),
        (["master", "worker", "evaluator"], ["None", "None", "9"]),
    ],
)
def test_workers_of_tf_config(jobs, printed, tmp_path):
    cluster, tasks = {}, []
    with contextlib.ExitStack() as stack:
        for job in jobs:
            port = stack.enter_context(socket.create_server(("localhost", 0))).getsockname()[1]
            tasks.append(
                {"cluster": cluster, "task": {"type": job, "index": len(cluster.get(job, []))}}
            )
            cluster.setdefault(job, []).append(f"localhost:{port}")
    assert run_all(tmp_path, "workers", tasks) == printed
    assert_as_one_device(tmp_path)


def test_two_devices_of_one_process(tmp_path):
    assert run_all(tmp_path, "devices", [{}]) == ["9"]
    assert_as_one_device(tmp_path)
