"""Each argument is honoured, or refused with the way forward."""

import json
import logging

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.estimator.small import XS, X, endless, fitted, line, points, scalars, steps_in
from tfext import estimator
from tfext import feature_column as fc

V1 = tf.compat.v1
REFUSED = {
    "trees": (lambda: estimator.BoostedTreesClassifier, "XGBoost"),
    "sdca": (lambda: estimator.experimental.LinearSDCA, "Ftrl"),
    "protocol": (lambda: estimator.RunConfig(protocol="grpc+verbs"), "'grpc'"),
    "session_config": (lambda: estimator.RunConfig(session_config={}), "ConfigProto"),
    "one string": (lambda: estimator.DNNRegressor("16,8", [X]), r"such as \['16', '8'\]"),
    "replaced": (lambda: estimator.EvalSpec(points)._replace(steps=0), "at least 1"),
    "strategy": (lambda: estimator.RunConfig(train_distribute=object()), "MirroredStrategy"),
    "periods": (
        lambda: estimator.RunConfig(save_checkpoints_secs=1, save_checkpoints_steps=1),
        "not both",
    ),
    "two folders": (
        lambda: estimator.LinearRegressor([X], "a", config=estimator.RunConfig("b")),
        "one model_dir",
    ),
    "no columns": (lambda: estimator.DNNLinearCombinedRegressor("a"), "linear_feature_columns"),
    "no layers": (
        lambda: estimator.DNNLinearCombinedRegressor("a", dnn_feature_columns=[X]),
        "dnn_hidden_units",
    ),
    "dynamic vocabulary": (
        lambda: estimator.DNNRegressor(
            [1], [fc.embedding_column(fc.categorical_column_with_dynamic_vocabulary("u", 9), 2)]
        ),
        "Use tfext.models",
    ),
    "dropout": (lambda: estimator.DNNRegressor([1], [X], "a", dropout=1), "below 1"),
    "classes": (lambda: estimator.LinearClassifier([X], "a", 3, None, ["a", "b"]), "n_classes=3"),
    "reduction": (lambda: estimator.LinearRegressor([X], "a", loss_reduction="none"), "'sum'"),
    "name": (lambda: line("a", "adam"), "'Adam'"),
    "averages": (lambda: line("a", keras.optimizers.SGD(use_ema=True)), "without use_ema"),
    "optimizer": (lambda: line("a", tf_keras.optimizers.Nadam()), "keras.optimizers"),
    "steps": (lambda: line("a").train(points, steps=1, max_steps=1), "not both"),
    "no steps": (lambda: line("a").train(points, steps=0), "at least 1"),
    "no hook": (lambda: line("a").predict(points, hooks=[object()]), "SessionRunHooks"),
    "keys": (lambda: line("a").predict(points, ["predictions", "logits"]), "'predictions'"),
    "untrained": (lambda: line("a").get_variable_names(), "Call train first"),
    "exporters": (lambda: estimator.EvalSpec(points, exporters=[print]), "must be Exporters"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_honoured_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    attempt, message = REFUSED[name]
    with pytest.raises((ValueError, TypeError, NotImplementedError, AttributeError), match=message):
        attempt()
    assert not list(tmp_path.iterdir())


def test_specs_are_like_named_tuples():
    spec = estimator.EvalSpec(points, 5)._replace(name="first", throttle_secs=1)
    assert tuple(spec) == (points, 5, "first", (), (), 120, 1) and spec[1] == 5
    assert estimator.TrainSpec(points, 3)._asdict()["max_steps"] == 3


def test_tf_config_gives_the_task(monkeypatch):
    def config(cluster, kind):
        described = {"cluster": cluster, "task": {"type": kind, "index": 0}, "model_dir": "run"}
        monkeypatch.setenv("TF_CONFIG", json.dumps(described))
        return estimator.RunConfig()

    alone = config({"master": ["a"]}, "master")
    assert (alone.is_chief, alone.num_worker_replicas, alone.model_dir) == (True, 1, "run")
    judge = config({"chief": ["a"], "worker": ["b"]}, "evaluator")
    assert (judge.is_chief, judge.num_worker_replicas, judge.task_type) == (False, 2, "evaluator")
    with pytest.raises(ValueError, match="train_and_evaluate"):
        estimator.LinearRegressor([X], config=judge).train(points)
    assert (alone.master, judge.master, judge.global_id_in_cluster) == ("", "", None)
    assert (alone.global_id_in_cluster, alone.num_ps_replicas) == (0, 0)
    with pytest.raises(NotImplementedError, match="Remove the 'ps' tasks"):
        config({"chief": ["a"], "ps": ["b"]}, "chief")
    with pytest.raises(ValueError, match="not in its cluster"):
        config({"chief": ["a"]}, "worker")


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, [0, 2], r"must be 0 to 1, but some are\] \[2\]"),
        ({}, ["a", "b"], "label_vocabulary that lists them"),
        ({"n_classes": 3}, [0.0, 1.0], "Give integers"),
        ({"n_classes": 3}, [[1, 0, 0], [0, 1, 0]], "not one-hot"),
        (
            {"label_vocabulary": ["a", "b"]},
            ["a", "c"],
            r"in label_vocabulary, but some are\] \[c\]",
        ),
        ({"weight_column": "X"}, [0, 1], "Did you mean 'x'"),
    ],
)
def test_faulty_labels_are_named_and_nothing_is_saved(options, labels, message, tmp_path):
    model = estimator.LinearClassifier([X], tmp_path, **options)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        model.train(lambda: tf.data.Dataset.from_tensors(({"x": [1.0, 2.0]}, labels)))
    assert steps_in(tmp_path) == [0]


def test_a_loss_of_nan_stops_training_before_a_save(tmp_path):
    model = line(tmp_path, keras.optimizers.SGD(1e6))
    with pytest.raises(estimator.NanLossDuringTrainingError):
        model.train(endless)
    assert steps_in(tmp_path) == [0]


def test_summaries_logs_and_saves_keep_their_periods(tmp_path, caplog):
    periods = {"save_summary_steps": 3, "log_step_count_steps": 5, "save_checkpoints_secs": 1e-9}
    model = line(tmp_path, keep_checkpoint_max=1, keep_checkpoint_every_n_hours=1e-12, **periods)
    with caplog.at_level(logging.INFO, "tensorflow"):
        model.train(endless, hooks=[estimator.StopAtStepHook(last_step=8)], steps=100)
    losses = scalars(tmp_path, "loss")
    assert list(losses) == [1, 4, 7] and losses[1] == pytest.approx(np.mean((2 * XS[:2] + 1) ** 2))
    assert list(scalars(tmp_path, "global_step/sec")) == [6] and "step = 6" in caplog.text
    assert {0, 1, 4, 6, 7, 8} <= set(steps_in(tmp_path))
    results = model.evaluate(points, steps=1, name="first")
    assert results["label/mean"] == 1.125
    assert scalars(tmp_path / "eval_first", "average_loss") == {8: results["average_loss"]}


@pytest.mark.slow
def test_no_data_and_no_checkpoint_are_told(tmp_path):
    model = line(tmp_path)
    with pytest.warns(UserWarning, match="untrained"):
        batches = model.predict(points, "predictions", yield_single_examples=False)
    np.testing.assert_equal(list(batches), [{"predictions": np.zeros((2, 1))}] * 4)
    with pytest.warns(UserWarning, match="nothing was trained"):
        model.train(lambda: points().take(0))
    with pytest.raises(ValueError, match="no batches"):
        model.evaluate(lambda: points().take(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {"learning_rate": 0.1, "decay": 0.5, "beta_1": 0.5}),
        ("SGD", {"learning_rate": lambda: 0.05, "momentum": 0.5}),
        ("Ftrl", {"learning_rate": 0.3, "l2_shrinkage_regularization_strength": 0.2}),
        ("RMSprop", {"learning_rate": 0.1, "rho": 0.5}),
        ("Nadam", {"learning_rate": 0.1}),
        ("Adagrad", {"learning_rate": 0.1, "initial_accumulator_value": 2.0}),
    ],
)
def test_an_optimizer_of_keras_2_trains_as_it_does_there(name, options, tmp_path):
    kind = getattr(tf_keras.optimizers.legacy, name)
    line(tmp_path, kind(**options)).train(points, steps=2)
    model = line(tmp_path, kind(**options)).train(lambda: points().skip(2))
    optimizer, slope, bias = kind(**options), tf.Variable(0.0), tf.Variable(0.0)
    for x in XS.reshape(4, 2):
        optimizer.minimize(
            lambda x=x: tf.reduce_mean((slope * x + bias - 2 * x - 1) ** 2), [slope, bias]
        )
    np.testing.assert_allclose(fitted(model), [slope.numpy(), bias.numpy()], 1e-5)


@pytest.mark.slow
def test_dropout_drops_its_share_in_training_only(tmp_path):
    """A unit that is dropped passes no gradient, so its bias stays 0 in that step."""
    model = estimator.DNNRegressor([2000], [X], tmp_path, activation_fn=None, dropout=0.25)
    model.train(lambda: points().unbatch().batch(1), steps=1)
    biases = model.get_variable_value("dnn/hiddenlayer_0/bias")
    assert np.mean(biases == 0) == pytest.approx(0.25, abs=0.05)
    first, second = (
        model.get_variable_value(f"dnn/{n}/kernel") for n in ["hiddenlayer_0", "logits"]
    )
    expected = (XS[:, None] @ first + biases) @ second + model.get_variable_value("dnn/logits/bias")
    np.testing.assert_allclose(
        [r["predictions"] for r in model.predict(points)], expected, atol=1e-5
    )


@pytest.mark.slow
def test_any_key_can_name_a_variable_but_two_cannot_share_one(tmp_path):
    def train(*keys):
        model = estimator.LinearRegressor(map(fc.numeric_column, keys), tmp_path / keys[0])
        return model.train(lambda: (dict.fromkeys(keys, [1.0]), [1.0]), steps=1)

    names = train("größe", "grüße", "a b").get_variable_names()
    assert {f"linear/linear_model/{key}/weights" for key in ["größe", "grüße", "a_b"]} < set(names)
    with pytest.raises(ValueError, match="'a b' and 'a_b' would both be saved"):
        train("a b", "a_b")
