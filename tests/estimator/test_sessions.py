"""Canned Estimators where they need a Session, and in programs for TensorFlow 1."""

import logging
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.conftest import ROOT
from tests.estimator.small import (
    BIAS,
    SLOPE,
    XS,
    X,
    descent,
    endless,
    fitted,
    line,
    points,
    variables,
)
from tests.fixtures import write_model_dirs
from tfext import estimator
from tfext.estimator.v1 import contrib

V1 = tf.compat.v1
BATCHES = list(XS.reshape(4, 2))


@pytest.mark.parametrize(
    "name", ["old", *(pytest.param(name, marks=pytest.mark.slow) for name in ["same", "new"])]
)
def test_a_model_dir_of_release_0_3_goes_on_in_the_loop_and_in_a_session(name, tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/model_dirs_0_3.zip", tmp_path)
    model = write_model_dirs.model(name, tmp_path / name).train(write_model_dirs.input_fn, steps=1)
    model.train(write_model_dirs.input_fn, [estimator.SessionRunHook()], steps=1)
    found, expected = variables(model), np.load(tmp_path / f"{name}.npz")
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, atol=1e-6, err_msg=key)

    shutil.rmtree(model.model_dir)  # The seed also gives the first weights that it gave.
    for key, value in variables(model.train(write_model_dirs.input_fn, steps=5)).items():
        np.testing.assert_allclose(value, expected[key], atol=1e-6, err_msg=key)


def test_hooks_fetch_and_feed_in_every_call(tmp_path, caplog):
    class Feeder(estimator.SessionRunHook):
        """Starts an iterator over a placeholder, as programs did to keep data out of the graph."""

        def input_fn(self):
            self.xs = V1.placeholder(tf.float32, [None])
            rows = tf.data.Dataset.from_tensor_slices(({"x": self.xs}, 2 * self.xs + 1))
            self.iterator = V1.data.make_initializable_iterator(rows.batch(2))
            return self.iterator.get_next()

        def after_create_session(self, session, coord):
            session.run(self.iterator.initializer, {self.xs: XS})

    descend = V1.train.GradientDescentOptimizer(0.1)  # On the sum of two rows' losses.
    model, feeder = estimator.v1.LinearRegressor([X], tmp_path, optimizer=descend), Feeder()
    names = {"mean": "linear/head/truediv", "sum": "linear/head/weighted_loss/Sum"}
    with caplog.at_level(logging.INFO, "tensorflow"):
        model.train(feeder.input_fn, [feeder, estimator.LoggingTensorHook(names, 100)])
    assert "mean = 1.28125, sum = 2.5625" in caplog.text
    slope, bias = descent(BATCHES)
    np.testing.assert_allclose(fitted(model), [slope, bias], 1e-5)
    assert model.evaluate(feeder.input_fn, hooks=[feeder]) == pytest.approx(model.evaluate(points))
    rows = model.predict(feeder.input_fn, hooks=[feeder])
    np.testing.assert_allclose([r["predictions"][0] for r in rows], slope * XS + bias, 1e-5)


def test_a_session_config_is_honoured_and_so_is_a_warm_start_there(tmp_path):
    class Listener(estimator.CheckpointSaverListener):
        def end(self, session, step):
            self.devices = [device.device_type for device in session.list_devices()]

    start, listener = line(tmp_path / "old").train(points), Listener()
    settings = estimator.WarmStartSettings(start.model_dir, BIAS)
    config = V1.ConfigProto(device_count={"CPU": 2, "GPU": 0})
    model = line(tmp_path / "new", warm_start_from=settings, session_config=config)
    model.train(points, steps=1, saving_listeners=[listener])
    assert listener.devices == ["CPU", "CPU"]
    first = [tf.train.load_variable(f"{model.model_dir}/model.ckpt-0", n) for n in (SLOPE, BIAS)]
    assert [each.item() for each in first] == [0, fitted(start)[1]]


def test_added_metrics_and_forwarded_features(tmp_path):
    def metric_fn(labels, predictions):
        return {"mae": V1.metrics.mean_absolute_error(labels, predictions["predictions"][:, 0])}

    model = contrib.forward_features(estimator.add_metrics(line(tmp_path), metric_fn), "x")
    assert isinstance(model.train(points), estimator.Estimator)
    slope, bias = descent(BATCHES)
    errors, metrics = slope * XS + bias - 2 * XS - 1, model.evaluate(points)
    assert metrics["mae"] == pytest.approx(np.mean(np.abs(errors)), 1e-5)
    assert metrics["average_loss"] == pytest.approx(np.mean(errors**2), 1e-5)
    assert [row["x"] for row in model.predict(points)] == list(XS)


def test_a_model_fn_may_wrap_a_canned_one_and_add_variables(tmp_path):
    canned = line(tmp_path).train(points)

    def model_fn(features, labels, mode, config):
        spec = canned.model_fn(features, labels, mode, config)
        seen = V1.get_variable("seen", initializer=0, trainable=False)
        train_op = tf.group(spec.train_op, seen.assign_add(tf.size(labels)))
        return estimator.EstimatorSpec(mode, loss=spec.loss, train_op=train_op)

    model = estimator.Estimator(model_fn, tmp_path).train(points, steps=1).train(points, steps=2)
    assert model.get_variable_value("seen") == 6
    np.testing.assert_allclose(fitted(canned), descent(BATCHES + BATCHES[:1] + BATCHES[:2]), 1e-5)


def _stepped_rate():
    step = V1.train.get_global_step()
    return V1.train.GradientDescentOptimizer(tf.where(step < 2, 0.2, 0.0))


@pytest.mark.parametrize("hooks", [[], [estimator.SessionRunHook()]], ids=["loop", "session"])
def test_a_rate_that_is_computed_from_the_step_follows_it(hooks, tmp_path):
    model = line(tmp_path, _stepped_rate).train(endless, hooks, steps=4)
    np.testing.assert_allclose(fitted(model), descent(BATCHES[:2]), 1e-5)


@pytest.mark.parametrize("hooks", [[], [estimator.SessionRunHook()]], ids=["loop", "session"])
def test_an_optimizer_may_keep_its_rate_in_a_variable(hooks, tmp_path):
    model = line(tmp_path, tf_keras.optimizers.SGD(0.1)).train(points, hooks)
    np.testing.assert_allclose(fitted(model), descent(XS.reshape(4, 2), 0.1), 1e-5)


def test_clipped_gradients_in_a_canned_estimator_and_in_a_model_fn(tmp_path):
    optimizer = contrib.clip_gradients_by_norm(V1.train.GradientDescentOptimizer(1.0), 0.5)

    def model_fn(features, labels, mode):
        slope, bias = (V1.get_variable(name, initializer=0.0) for name in (SLOPE, BIAS))
        logits = slope * features["x"][:, None] + bias
        head = contrib.regression_head()
        return head.create_estimator_spec(features, mode, logits, labels, optimizer)

    gradient = np.array([np.mean((2 * XS[:2] + 1) * XS[:2]), np.mean(2 * XS[:2] + 1)])
    for model in line(tmp_path / "a", optimizer), estimator.Estimator(model_fn, tmp_path / "b"):
        found = fitted(model.train(points, steps=1))
        np.testing.assert_allclose(found, 0.5 * gradient / np.linalg.norm(gradient), 1e-5)


WITHOUT_V2 = """
import pathlib, shutil
import tensorflow as tf
tf.compat.v1.disable_v2_behavior()
from tests.estimator import cases, test_oracle
from tfext import estimator

name, recorded = "v1 DNNLinearCombinedClassifier", pathlib.Path("RECORDED")
case = cases.CASES[name]
shutil.copytree(recorded / name, "run")
model = case.make(estimator.v1, None, config=estimator.RunConfig("run"))

def input_fn():
    batches = tf.compat.v1.data.make_one_shot_iterator(case.train_fn(first=10)())
    features, labels = batches.get_next()
    assert features["x"].shape[1].value == 2
    return features, labels

model.train(input_fn, steps=5).train(case.train_fn(first=15), [estimator.SessionRunHook()])
found = cases.results(model, case) | cases.served(model, estimator, "served")
test_oracle.assert_same(found, recorded / f"{name}.npz", is_tf1=True, is_served=True)
in_session = model.evaluate(case.test_fn(), hooks=[estimator.SessionRunHook()])
print(in_session["auc"] - found["metric auc"])
"""


@pytest.mark.slow
def test_a_program_may_disable_v2_behavior(recorded, run_python):
    printed = run_python(WITHOUT_V2.replace("RECORDED", str(recorded)))
    assert float(printed.split()[-1]) == pytest.approx(0, abs=1e-6)
