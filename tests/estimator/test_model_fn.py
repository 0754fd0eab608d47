"""`Estimator(model_fn)`. test_programs.py compares whole programs with the real Estimator."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tests.conftest import ROOT
from tfext import estimator
from tfext import feature_column as fc
from tfext.estimator import Estimator, EstimatorSpec, ModeKeys, RunConfig, export

v1 = tf.compat.v1
X, Y = np.float32([1, 2]), np.float32([2, 4])


def batches(count=3):
    return lambda: tf.data.Dataset.from_tensors(({"x": X}, Y)).repeat(count)


def slope_after(steps):
    """Plain gradient descent on the mean squared error."""
    slope = 0.0
    for _ in range(steps):
        slope -= 0.05 * np.mean(2 * (slope * X - Y) * X)
    return slope


def regress(guess, labels, mode, **more):
    if mode == ModeKeys.PREDICT:
        return EstimatorSpec(mode, {"y": guess}, **more)
    loss = v1.losses.mean_squared_error(labels, guess)
    step = v1.train.GradientDescentOptimizer(0.05).minimize(loss, v1.train.get_global_step())
    return EstimatorSpec(mode, {"y": guess}, loss, step, **more)


def line(features, labels, mode):
    return regress(features["x"] * v1.get_variable("slope", initializer=0.0), labels, mode)


def raw_receiver():
    return export.build_raw_serving_input_receiver_fn({"x": tf.TensorSpec([None])})()


@pytest.mark.versions
def test_each_call_goes_on_from_the_checkpoint(tmp_path):
    Estimator(line, tmp_path).train(batches(), steps=2)
    model = Estimator(line, tmp_path).train(batches()).train(batches(), max_steps=5)
    slope = slope_after(5)
    assert tf.train.latest_checkpoint(tmp_path) == model.latest_checkpoint()
    assert model.evaluate(batches()) == pytest.approx(
        {"loss": np.mean((slope * X - Y) ** 2), "global_step": 5}, rel=1e-4
    )
    for row, x in zip(model.predict(batches(1)), X, strict=True):
        assert tf.executing_eagerly()
        assert row == pytest.approx({"y": slope * x})
    served = tf.saved_model.load(model.export_saved_model(tmp_path / "served", raw_receiver))
    assert_allclose(
        served.signatures["serving_default"](x=tf.constant(X))["y"], slope * X, rtol=1e-6
    )
    tags = {
        value.tag
        for path in tmp_path.glob("events.*")
        for event in v1.train.summary_iterator(str(path))
        for value in event.summary.value
    }
    assert "loss" in tags
    assert (tmp_path / "graph.pbtxt").exists()
    with tf.Graph().as_default(), v1.Session() as session:
        path = model.latest_checkpoint()
        v1.train.import_meta_graph(f"{path}.meta").restore(session, path)
        assert session.run(v1.trainable_variables()) == pytest.approx([slope])


def test_a_folder_that_tfext_did_not_write_is_resumed_and_never_changed(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.create_global_step()
        spec = line({"x": tf.constant(X)}, tf.constant(Y), ModeKeys.TRAIN)
        session.run(v1.global_variables_initializer())
        session.run(spec.train_op)
        v1.train.Saver().save(session, str(tmp_path / "model.ckpt"), 1)
    (tmp_path / "graph.pbtxt").write_text("theirs")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    config = RunConfig(save_checkpoints_steps=1, keep_checkpoint_max=2)
    model = Estimator(line, tmp_path, config).train(batches(4))
    assert model.get_variable_value("slope") == pytest.approx(slope_after(5))
    assert {path: path.read_bytes() for path in before} == before
    kept = {path.name.split(".")[1] for path in (tmp_path / "tfext").glob("model.*")}
    assert kept == {"ckpt-4", "ckpt-5"}

    # The folder stands for its newest checkpoint in a Keras model too.
    layer = keras.layers.Layer()
    slope = layer.add_weight((), "zeros", name="slope")
    layer.build(None)
    tfext.migrate.load_weights(layer, tmp_path, names={"slope": "slope"})
    assert slope.numpy() == pytest.approx(slope_after(5))


def test_a_save_that_breaks_off_loses_nothing(tmp_path):
    class Failing(v1.train.Saver):
        def save(self, session, path, **options):
            super().save(session, path, **options)
            for file in Path(path).parent.glob(f"{Path(path).name}.data*"):
                file.write_bytes(b"")
            raise KeyboardInterrupt

    def failing(features, labels, mode):
        return line(features, labels, mode)._replace(scaffold=v1.train.Scaffold(saver=Failing()))

    config = RunConfig(keep_checkpoint_max=1)
    Estimator(line, tmp_path, config).train(batches(2))
    with pytest.raises(KeyboardInterrupt):
        Estimator(failing, tmp_path, config).train(batches(2))
    model = Estimator(line, tmp_path, config).train(batches(1))
    assert model.get_variable_value("slope") == pytest.approx(slope_after(3))
    assert model.latest_checkpoint() == str(tmp_path / "model.ckpt-3")


class Watcher(v1.train.SessionRunHook):
    def __init__(self):
        self.seen = []

    def before_run(self, context):
        return v1.train.SessionRunArgs("slope:0")

    def after_run(self, context, values):
        self.seen.append(values.results)


KILLED = """
import os, signal, sys
from tests.estimator.test_model_fn import Estimator, RunConfig, batches, estimator, line
class Kill(estimator.SessionRunHook):
    steps = 0
    def after_run(self, *_):
        self.steps += 1
        if self.steps == 5:
            os.kill(os.getpid(), signal.SIGKILL)
Estimator(line, sys.argv[1], RunConfig(save_checkpoints_steps=2)).train(batches(9), [Kill()])
"""


@pytest.mark.slow
def test_a_killed_run_goes_on_from_its_last_checkpoint(tmp_path):
    run = subprocess.run([sys.executable, "-c", KILLED, tmp_path], cwd=ROOT)
    assert run.returncode == -signal.SIGKILL
    model = Estimator(line, tmp_path)
    assert model.get_variable_value("global_step") == 4
    model.train(batches(9), max_steps=7)
    assert model.get_variable_value("slope") == pytest.approx(slope_after(7))


def test_a_fraction_of_a_step_counts_as_a_whole_one(tmp_path):
    model = Estimator(line, tmp_path, RunConfig(save_checkpoints_steps=9 / 2))
    specs = estimator.TrainSpec(batches(9), 5 / 2), estimator.EvalSpec(batches(), 1 / 2)
    assert estimator.train_and_evaluate(model, *specs)[0]["global_step"] == 3
    assert model.config.save_checkpoints_steps == 5


def test_hooks_of_the_call_and_of_the_spec_run_with_a_scaffold_and_a_session_config(tmp_path):
    names = ["training", "training_chief", "evaluation", "prediction"]
    own, given, devices = {name: Watcher() for name in names}, Watcher(), []

    def model_fn(features, labels, mode, params, config):
        slope = v1.get_variable("slope", initializer=0.0)
        start = slope.assign(params["start"])

        def init_fn(scaffold, session):
            session.run(start)
            devices.extend(each for each in session.list_devices() if each.device_type == "CPU")

        hooks = {f"{name}_hooks": [hook] for name, hook in own.items()}
        scaffold = v1.train.Scaffold(init_fn=init_fn)
        return regress(features["x"] * slope, labels, mode, scaffold=scaffold, **hooks)

    config = RunConfig(session_config=v1.ConfigProto(device_count={"CPU": 3}))
    model = Estimator(model_fn, tmp_path, config, {"start": 2.0}).train(batches(4), [given])
    assert model.evaluate(batches(), steps=2, hooks=[given])["loss"] == 0
    assert len(list(model.predict(batches(1), hooks=[given]))) == 2
    assert [len(hook.seen) for hook in [*own.values(), given]] == [4, 4, 2, 1, 7]
    assert (model.get_variable_value("slope"), len(devices)) == (2, 3)


def test_a_saver_hook_of_the_user_saves_and_train_and_evaluate_exports(tmp_path):
    model = Estimator(line, tmp_path)
    exporter = estimator.LatestExporter("latest", raw_receiver, exports_to_keep=1)
    metrics, [folder] = estimator.train_and_evaluate(
        model,
        estimator.TrainSpec(batches(9), 4, [estimator.CheckpointSaverHook(str(tmp_path), None, 2)]),
        estimator.EvalSpec(batches(), exporters=exporter, throttle_secs=0),
    )
    assert metrics["global_step"] == 4
    assert os.listdir(tmp_path / "export/latest") == [os.path.basename(folder).decode()]
    warm = Estimator(line, tmp_path / "warm", warm_start_from=folder)
    assert warm.train(batches(1)).get_variable_value("slope") == pytest.approx(slope_after(5))
    assert warm.get_variable_value("global_step") == 1


def test_the_evaluator_hook_evaluates_between_checkpoints(tmp_path):
    model = Estimator(line, tmp_path)
    hook = estimator.experimental.InMemoryEvaluatorHook(model, batches(1), every_n_iter=2)
    model.train(batches(3), [hook])
    losses = {
        event.step: value.simple_value
        for path in (tmp_path / "eval").iterdir()
        for event in v1.train.summary_iterator(str(path))
        for value in event.summary.value
    }
    expected = {step: np.mean((slope_after(step) * X - Y) ** 2) for step in (0, 2, 3)}
    assert losses == pytest.approx(expected, rel=1e-5)


@pytest.mark.versions
def test_metrics_of_tensorflow_1_and_both_keras_start_from_zero(tmp_path):
    tf_keras = pytest.importorskip("tf_keras")

    def metric_fn(labels, predictions):
        metrics = {"v1": v1.metrics.mean_absolute_error(labels, predictions["y"])}
        for name, library in {"keras": keras, "tf_keras": tf_keras}.items():
            metrics[name] = library.metrics.MeanAbsoluteError()
            metrics[name].update_state(labels, predictions["y"])
        return metrics

    plain = Estimator(line, tmp_path).train(batches(1))
    two = lambda: tf.data.Dataset.from_tensor_slices(({"x": X}, Y)).batch(1)  # noqa: E731
    results = estimator.add_metrics(plain, metric_fn).evaluate(two)
    error = np.mean(np.abs(slope_after(1) * X - Y))
    assert [results[name] for name in ("v1", "keras", "tf_keras")] == pytest.approx([error] * 3)


@pytest.mark.versions
def test_keras_3_layers_keep_their_names_statistics_and_randomness(tmp_path):
    masks = Watcher()

    def model_fn(features, labels, mode):
        training = mode == ModeKeys.TRAIN
        rows = keras.layers.BatchNormalization(momentum=0.5)(
            features["x"][:, None], training=training
        )
        mask = keras.layers.Dropout(0.5)(tf.ones([64]), training=training)
        masks.before_run = lambda context: v1.train.SessionRunArgs(mask)
        return regress(keras.layers.Dense(1)(rows)[:, 0], labels, mode)

    model = Estimator(model_fn, tmp_path).train(batches(4), [masks])
    assert model.evaluate(batches())["global_step"] == 4
    [mean] = model.get_variable_value("batch_normalization/moving_mean")
    assert mean == pytest.approx(X.mean() * (1 - 0.5**4))
    assert len({mask.tobytes() for mask in masks.seen}) == 4


def test_our_reader_and_columns_work_in_a_model_fn_and_its_export(tmp_path):
    (tmp_path / "cities.txt").write_text("oslo\nlima\n")
    city = fc.categorical_column_with_vocabulary_file("city", tmp_path / "cities.txt")
    columns = [fc.embedding_column(city, 1, initializer=tf.zeros_initializer())]
    table = pa.table({"city": ["oslo", "lima"], "y": Y})

    def model_fn(features, labels, mode):
        guess = fc.input_layer(features, columns)
        outputs = {
            "serving_default": export.RegressionOutput(guess),
            "classify": export.ClassificationOutput(guess, tf.as_string(guess)),
            "predict": export.PredictOutput({("head", "y"): guess}),
        }
        return regress(
            guess[:, 0],
            tf.reshape(labels, [-1]) if labels is not None else None,
            mode,
            export_outputs=outputs,
        )

    def input_fn():
        return tfext.data.read(table, columns, label="y", batch_size=2)

    model = Estimator(model_fn, tmp_path / "run").train(input_fn)
    assert_allclose([row["y"] for row in model.predict(input_fn)], 0.05 * Y)
    parsing = export.build_parsing_serving_input_receiver_fn(fc.make_parse_example_spec(columns))
    raw = export.build_raw_serving_input_receiver_fn({"city": tf.constant(["a"]), "n": tf.ones(1)})
    folders = [model.export_saved_model(tmp_path / "served", fn) for fn in (parsing, raw)]
    (tmp_path / "cities.txt").unlink()
    parsed, plain = [tf.saved_model.load(folder) for folder in folders]
    assert (len(parsed.signatures), list(plain.signatures)) == (3, ["predict"])
    example = tf.train.Example(features={"feature": {"city": {"bytes_list": {"value": [b"lima"]}}}})
    request = tf.constant([example.SerializeToString()])
    assert_allclose(parsed.signatures["serving_default"](request)["outputs"], [[0.2]])
    assert_allclose(parsed.signatures["predict"](request)["head/y"], [[0.2]])


def test_a_warm_start_moves_rows_to_a_new_vocabulary(tmp_path):
    def model_fn(features, labels, mode, params):
        table = v1.get_variable("table", initializer=np.float32(params["rows"]))
        return EstimatorSpec(
            mode, table + 0, tf.zeros([]), v1.train.get_global_step().assign_add(1)
        )

    for name, words in {"old": "a\nb\n", "new": "b\nc\na\n"}.items():
        (tmp_path / f"{name}.txt").write_text(words)
    Estimator(model_fn, tmp_path / "old", params={"rows": [[1], [2]]}).train(batches(), steps=1)
    info = estimator.VocabInfo(str(tmp_path / "new.txt"), 3, 0, str(tmp_path / "old.txt"))
    settings = estimator.WarmStartSettings(tmp_path / "old", None, {"table": info})
    new = Estimator(model_fn, tmp_path / "new", None, {"rows": [[9]] * 3}, settings)
    assert_array_equal(next(new.predict(batches(), yield_single_examples=False)), [[2], [0], [1]])


def spec_of(**fields):
    return lambda features, labels, mode: EstimatorSpec(mode, **{k: v() for k, v in fields.items()})


FAULTS = {
    "needs `train_op`": spec_of(loss=lambda: tf.zeros([])),
    "one number": spec_of(loss=lambda: tf.zeros([2]), train_op=tf.no_op),
    "pair of its value": spec_of(
        loss=lambda: tf.zeros([]), train_op=tf.no_op, eval_metric_ops=lambda: {"a": tf.zeros([])}
    ),
    "no EstimatorSpec": lambda features, labels: None,
    "argument `labels`": lambda features: None,
    "argument named `features`": lambda labels: None,
    "takes `rate`": lambda features, rate: None,
    "NaN loss": spec_of(loss=lambda: tf.constant(np.nan), train_op=tf.no_op),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_model_fn_is_named(message, tmp_path):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        Estimator(FAULTS[message], tmp_path).train(batches(), steps=1)


def test_several_replicas_and_no_data_are_refused(tmp_path, monkeypatch):
    one = RunConfig(train_distribute=tf.distribute.MirroredStrategy(["cpu:0"]))
    model = Estimator(line, tmp_path, one).train(batches(1))
    with pytest.raises(ValueError, match="no batches"):
        model.evaluate(batches(0))
    monkeypatch.setattr(type(one.train_distribute), "num_replicas_in_sync", 2)
    with pytest.raises(NotImplementedError, match="trains on one device"):
        model.train(batches())
