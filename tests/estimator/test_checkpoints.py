import copy
import inspect
import json
import pickle
import random
import shutil
import signal
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfext
from tests.conftest import ROOT
from tests.estimator import cases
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
    steps_in,
    variables,
)
from tests.fixtures.estimator_columns import LABELS, ROWS, wide_and_deep
from tfext import estimator
from tfext import feature_column as fc

OLD = ROOT / "tests/fixtures/estimators"


def test_steps_count_on_and_old_checkpoints_go(tmp_path):
    (tmp_path / "model.ckpt-2.notes").write_text("mine")
    model = line(tmp_path, save_checkpoints_steps=2, keep_checkpoint_max=3)
    assert model.latest_checkpoint() is None
    model.train(endless, steps=3).train(endless, max_steps=8).train(lambda: 1 / 0, max_steps=8)
    assert steps_in(tmp_path) == [5, 7, 8]
    assert model.latest_checkpoint() == tf.train.latest_checkpoint(tmp_path)
    assert (tmp_path / "model.ckpt-2.notes").read_text() == "mine"
    batches = list(XS.reshape(4, 2))
    np.testing.assert_allclose(fitted(model), descent(batches[:3] + batches + batches[:1]), 1e-5)

    earlier = model.predict(points, checkpoint_path=tmp_path / "model.ckpt-5")
    expected = [descent(batches[:3] + batches[:2]), fitted(model)]
    for x, *rows in zip(XS, earlier, model.predict(points), strict=True):
        found = [row["predictions"].item() for row in rows]
        np.testing.assert_allclose(found, [slope * x + bias for slope, bias in expected], 1e-5)

    shutil.rmtree(tmp_path)
    np.testing.assert_allclose(fitted(model.train(points)), descent(batches), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: keras.optimizers.AdamW(0.01, weight_decay=0.1),
        lambda: keras.optimizers.Nadam(keras.optimizers.schedules.CosineDecay(0.01, 20)),
        lambda: tfext.optimizers.LazyAdam(0.01),
        lambda: tfext.optimizers.RowwiseAdagrad(0.1),
        lambda: tf.compat.v1.train.AdamOptimizer(0.01),
    ],
)
def test_a_new_object_goes_on_as_an_unbroken_run(optimizer, tmp_path):
    case, instance = cases.SIX["DNNLinearCombinedClassifier"], optimizer()

    def make(name):
        config = estimator.RunConfig(tmp_path / name, tf_random_seed=3)
        options = {"linear_optimizer": instance, "dnn_optimizer": instance, "dnn_dropout": 0.3}
        return case.make(estimator, None, config=config, batch_norm=True, **options)

    whole = variables(make("whole").train(case.train_fn()))
    make("broken").train(case.train_fn(), steps=7)
    resumed = variables(make("broken").train(case.train_fn(first=7)))
    assert whole.keys() == resumed.keys() and whole["global_step"] == 20
    for name, value in whole.items():
        np.testing.assert_allclose(resumed[name], value, atol=1e-7, err_msg=name)


@pytest.mark.slow
def test_the_seed_fixes_a_run_and_no_other_randomness(tmp_path):
    shuffled = estimator.inputs.numpy_input_fn({"x": XS, "id": np.arange(8)}, XS, 2, shuffle=True)
    ids = tf.feature_column.categorical_column_with_identity("id", 8)
    columns = [X, tf.feature_column.embedding_column(ids, 2)]

    def run(name, seed, input_fn):
        config = estimator.RunConfig(tmp_path / name, tf_random_seed=seed)
        model = estimator.DNNRegressor([9], columns, dropout=0.5, config=config).train(input_fn)
        return np.concatenate([np.ravel(value) for value in variables(model).values()])

    def own():
        return (
            tf.data.Dataset.from_tensor_slices(({"x": XS, "id": range(8)}, XS)).shuffle(8).batch(2)
        )

    seed_before = tf.compat.v1.get_seed(5)
    for number, input_fn in enumerate([shuffled, own]):
        first = run(f"a{number}", 0, input_fn)
        np.testing.assert_array_equal(first, run(f"b{number}", 0, input_fn))
    draw = random.random()
    assert not np.allclose(first, run("c", 1, own))
    run("d", 0, own)
    assert random.random() != draw and tf.compat.v1.get_seed(5) == seed_before


KILLED = """
import os, pathlib, signal, sys
import tensorflow as tf
from tfext._core import FileSystem
from tests.estimator.small import endless, line

folder, moment = sys.argv[1:]
model = line(folder, save_checkpoints_steps=2, keep_checkpoint_max=1).train(endless, steps=2)
def die(*args, **kwargs):
    if moment == "tensors":  # As the kernel leaves them when it is killed.
        open(kwargs["prefix"] + ".data-00000-of-00001", "w").write("half")
    os.kill(os.getpid(), signal.SIGKILL)
owner, name = {
    "tensors": (tf.raw_ops, "SaveV2"),
    "state": (pathlib.Path, "write_text"),
    "tidy": (FileSystem, "remove"),
}[moment]
setattr(owner, name, die)
model.train(endless, steps=4)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("moment", "step"), [("tensors", 2), ("state", 2), ("tidy", 4)])
def test_a_kill_during_a_save_loses_no_checkpoint(moment, step, tmp_path):
    run = subprocess.run([sys.executable, "-c", KILLED, tmp_path, moment], cwd=ROOT)
    assert run.returncode == -signal.SIGKILL
    model, first = line(tmp_path, save_checkpoints_steps=2), list(XS.reshape(4, 2)[:2])
    assert model.get_variable_value("global_step") == step
    model.train(endless, steps=2)
    np.testing.assert_allclose(fitted(model), descent(first * (step // 2 + 1)), 1e-5)
    assert model.latest_checkpoint() == str(tmp_path / f"model.ckpt-{step + 2}")
    assert all(path.is_file() and path.name[0] in "cem" for path in tmp_path.iterdir())


def test_a_checkpoint_of_another_model_is_refused_by_name(tmp_path):
    def model(words, folder="run", **options):
        town = fc.categorical_column_with_vocabulary_list("town", words)
        return estimator.LinearClassifier([town], tmp_path / folder, **options)

    def input_fn():
        return tf.data.Dataset.from_tensors(({"town": ["a"]}, [1]))

    model(["a", "b"]).train(input_fn)
    for other, message in [
        (model(["b", "a"]), "ids of 'town' had another meaning"),
        (model(["b", "a"], "new", warm_start_from=tmp_path / "run"), "'town' had another meaning"),
        (model(["a", "b", "c"]), r"town/weights has shape \[2, 1\], not \[3, 1\]"),
        (model(["a", "b"], sparse_combiner="mean"), 'column .town. was "sum" and is "mean"'),
        (model(["a", "b"], optimizer="Adam"), "lacks training/Adam/.*warm_start_from"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.train(input_fn)
    assert steps_in(tmp_path / "run") == [0, 1]


def test_a_damaged_folder_is_not_taken_for_an_empty_one(tmp_path):
    model = line(tmp_path).train(points)
    data = tmp_path / "model.ckpt-4.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:5])
    with pytest.raises(ValueError, match="model.ckpt-4' is damaged"):
        model.train(points)
    (tmp_path / "model.ckpt-4.index").unlink()
    with pytest.raises(ValueError, match="names 'model.ckpt-4', which is not there"):
        model.train(points)


@pytest.mark.slow
def test_a_warm_start_takes_the_chosen_weights_only(tmp_path):
    old = line(tmp_path / "old").train(points)
    slope, bias = fitted(old)

    def first_prediction(column=X, **settings):
        start = estimator.WarmStartSettings(old.model_dir, **settings)
        model = estimator.LinearRegressor([column], tmp_path / "new", warm_start_from=start)
        row = next(model.predict(lambda: tf.data.Dataset.from_tensors({column.key: [1.0]})))
        return row["predictions"].item()

    assert first_prediction(vars_to_warm_start=".*bias") == pytest.approx(bias)
    renamed = {"var_name_to_prev_var_name": {SLOPE.replace("x", "z"): SLOPE}}
    assert first_prediction(fc.numeric_column("z"), **renamed) == pytest.approx(slope + bias)
    with pytest.raises(ValueError, match="lacks linear/linear_model/z/weights"):
        first_prediction(fc.numeric_column("z"))
    with pytest.raises(ValueError, match="'dnn' matches no variable"):
        first_prediction(vars_to_warm_start=[BIAS, "dnn"])


def test_a_warm_start_moves_rows_to_a_new_vocabulary(tmp_path):
    def model(name, words, **options):
        (path := tmp_path / f"{name}.txt").write_text("\n".join(words))
        town = fc.categorical_column_with_vocabulary_file("town", path, num_oov_buckets=1)
        return estimator.LinearRegressor([town], tmp_path / name, **options)

    table = "linear/linear_model/town/weights"
    old = model("old", "ab").train(lambda: ({"town": ["a", "b", "z"]}, [1.0, -2.0, 3.0]), steps=2)
    paths = [str(tmp_path / f"{name}.txt") for name in ["new", "old"]]
    info = estimator.VocabInfo(paths[0], 3, 1, paths[1], backup_initializer=tf.ones_initializer())
    start = estimator.WarmStartSettings(old.model_dir, None, {table: info})
    rows = model("new", "bca", warm_start_from=start).predict(
        lambda: tf.data.Dataset.from_tensors({"town": ["a", "b", "c", "z"]})
    )
    expected = [*old.get_variable_value(table)[:2, 0], 1, 1]
    assert [row["predictions"].item() for row in rows] == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", json.loads((OLD / "predictions.json").read_text()))
def test_real_checkpoints_with_shared_and_partitioned_tables_go_on(name, tmp_path):
    for path in OLD.glob(f"{name}.*"):
        shutil.copy(path, tmp_path)
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "/since/moved/{name}"\n')
    wide, deep = wide_and_deep(fc)
    model = {
        "dnn": lambda: estimator.DNNRegressor([4, 4, 4], deep, tmp_path, batch_norm=True),
        "linear": lambda: estimator.LinearRegressor(wide, tmp_path),
        "wide": lambda: estimator.DNNLinearCombinedRegressor(
            tmp_path, wide, "Ftrl", deep, "Adagrad", [4]
        ),
    }[name.partition("_")[0]]()

    def input_fn():
        return tf.data.Dataset.from_tensors((ROWS, LABELS))

    expected = json.loads((OLD / "predictions.json").read_text())[name]
    earlier = model.predict(input_fn)
    assert model.train(input_fn).get_variable_value("global_step") == 21
    np.testing.assert_allclose([row["predictions"] for row in earlier], expected, atol=1e-5)
    if name == "dnn":
        shared = "offered_seen_shared_embedding"
        before = tf.train.load_variable(str(tmp_path / name), shared)
        assert 0 < np.abs(model.get_variable_value(shared) - before).max() < 0.01


@pytest.mark.slow
def test_a_keras_model_can_take_the_weights(tmp_path):
    model, layer = line(tmp_path).train(points), tfext.layers.LinearFeatures([X])
    tfext.migrate.load_weights(layer, model.model_dir)
    assert layer({"x": [1.0]}).numpy().item() == pytest.approx(sum(fitted(model)))


@pytest.mark.slow
def test_a_keras_model_finds_a_column_whose_name_the_estimator_changed(tmp_path):
    columns, row = [fc.numeric_column("größe in m")], {"größe in m": [1.0]}
    model = estimator.LinearRegressor(columns, tmp_path).train(lambda: (row, [2.0]), steps=1)
    layer = tfext.layers.LinearFeatures(columns)
    tfext.migrate.load_weights(layer, tmp_path)
    expected = next(model.predict(lambda: row))["predictions"]
    np.testing.assert_allclose(layer(row)[0], expected, 1e-6)


def test_a_users_own_folder_named_tfext_keeps_its_checkpoints(tmp_path):
    def save(folder):
        state = tf.train.Checkpoint(weight=tf.Variable(1.0))
        return tf.train.CheckpointManager(state, folder, None).save()

    def contents(folder):
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    save(tmp_path / "free/tfext")
    before = contents(tmp_path / "free/tfext")
    line(tmp_path / "free", keep_checkpoint_max=1).train(points)
    assert steps_in(tmp_path / "free") == [4]
    assert contents(tmp_path / "free/tfext") == before

    # With another's checkpoint in the model_dir too, there is no place for new ones.
    save(tmp_path / "taken/tfext")
    before = contents(tmp_path / "taken/tfext")
    tf.train.Checkpoint(weight=tf.Variable(1.0)).write(tmp_path / "taken/mine")
    with pytest.raises(ValueError, match="holds some that tfext did not write"):
        line(tmp_path / "taken", keep_checkpoint_max=1).train(points)
    assert contents(tmp_path / "taken/tfext") == before


def test_tensorflows_private_names_for_the_input_and_the_warm_start_take_effect(tmp_path):
    class OneBatch(estimator.LinearRegressor):
        def _call_input_fn(self, input_fn, mode):
            return super()._call_input_fn(input_fn, mode).take(1)

    first = OneBatch([X], tmp_path / "first", optimizer="SGD").train(points)
    second = OneBatch([X], tmp_path / "second", optimizer="SGD")
    second._warm_start_settings = estimator.WarmStartSettings(first.model_dir)
    np.testing.assert_allclose(fitted(second.train(points)), descent([XS[:2]] * 2), 1e-5)


def test_a_warm_start_that_is_set_late_reaches_a_session_and_only_that_copy(tmp_path):
    first, cold = line(tmp_path / "first").train(points), line(tmp_path / "second")
    warm = estimator.add_metrics(cold, lambda: {})
    warm._warm_start_settings = estimator.WarmStartSettings(first.model_dir)
    slope, bias = fitted(first)
    expected = np.mean((slope * XS + bias - (2 * XS + 1)) ** 2)
    assert warm.evaluate(points)["loss"] == pytest.approx(expected, 1e-4)
    assert cold._warm_start_settings is None


def test_a_copy_may_train_in_another_folder_while_the_original_trains(tmp_path):
    class Interrupt(estimator.CheckpointSaverListener):
        def after_save(self, session, step):
            if step == 2:
                twin.train(points)

    model = line(tmp_path / "model", save_checkpoints_steps=1).train(points, steps=1)
    twin = copy.copy(model)
    twin._config = model.config.replace(model_dir=shutil.copytree(model.model_dir, tmp_path / "b"))
    model.train(points, saving_listeners=[Interrupt()])
    batches = list(XS.reshape(4, 2))
    np.testing.assert_allclose(fitted(model), descent(batches[:1] + batches), 1e-5)


def test_params_may_hold_the_model_fn_of_a_trained_estimator(tmp_path):
    model = line(tmp_path / "teacher").train(points)
    student = estimator.Estimator(lambda features, params: 0, tmp_path, params=[model.model_fn])
    assert list(inspect.signature(student.params[0]).parameters)[:2] == ["features", "labels"]


def test_a_subclass_saves_in_the_model_dir_and_by_the_config_that_it_reports(tmp_path):
    class Elsewhere(estimator.LinearRegressor):
        model_dir = str(tmp_path / "own")

        @property
        def config(self):
            return super().config.replace(keep_checkpoint_max=1)

    model = Elsewhere([X], tmp_path / "given").train(points)
    model.train(points, [estimator.SessionRunHook()])
    assert steps_in(tmp_path / "own") == [8] and not (tmp_path / "given").exists()


def test_a_frozen_graph_or_a_tfext_subfolder_does_not_hide_a_folders_checkpoint(tmp_path):
    first = line(tmp_path / "tfext").train(points)
    (tmp_path / "tfext/saved_model.pb").write_bytes(b"")
    assert first.evaluate(points, checkpoint_path=first.model_dir)["global_step"] == 4

    table = tf.Variable([[3.0], [5.0]], name="day_embedding/embedding_weights")
    tf.train.Checkpoint(table=table).save(tmp_path / "ckpt")
    day = fc.embedding_column(fc.categorical_column_with_identity("day", 2), 1)
    layer = tfext.layers.DenseFeatures([day])
    tfext.migrate.load_weights(layer, tmp_path)
    assert layer({"day": [1]}).numpy().item() == 5


def test_a_resumed_run_goes_back_past_a_damaged_checkpoint(tmp_path):
    model = line(tmp_path)
    shutil.copytree(line(tmp_path / "first").train(points).model_dir, tmp_path / "tfext")
    (tmp_path / "tfext/model.ckpt-6.index").write_bytes(b"")
    assert model.train(points).latest_checkpoint() == str(tmp_path / "tfext/model.ckpt-8")


def no_model(features):
    raise NotImplementedError


def test_estimators_and_heads_open_from_pickles_that_name_the_modules_of_0_5(tmp_path):
    head = estimator.MultiHead([estimator.LogisticRegressionHead(name="a")])
    saved = pickle.dumps([estimator.Estimator(no_model, tmp_path), head], protocol=0)
    earlier = {"_estimator": "_graph", "_heads": "_heads.multi", "_task_heads": "_heads.tasks"}
    for new, old in earlier.items():
        saved = saved.replace(f"estimator.{new}\n".encode(), f"estimator.{old}\n".encode())
    model, head = pickle.loads(saved)
    assert model.model_dir == str(tmp_path)
    assert float(head.loss({"a": [1.0]}, [[0.0]])) == pytest.approx(np.log(2))
