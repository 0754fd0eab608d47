"""The loop itself, with no strategy. Keras's `fit` is the oracle."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.distribute.runs import assert_same_state, state
from tests.fixtures import write_sharded
from tfext import distribute, layers, models
from tfext import feature_column as fc

ROWS = np.random.default_rng(0).normal(size=(22, 3)).astype("float32")
DATA = tf.data.Dataset.from_tensor_slices((ROWS[:, :2], ROWS[:, 2]))


def ordered(context=None):
    return DATA.batch(5)


def shuffled(context=None):
    return DATA.shuffle(22, seed=1).batch(5)


def endless(context=None):
    return shuffled().repeat()


def make_model(units=2, kind=keras.Sequential, **options):
    keras.utils.set_random_seed(0)
    model = kind([keras.layers.Dense(units), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9, **options), "mse", metrics=["mae"])
    model.build((None, 2))
    return model


class Interrupt(keras.callbacks.Callback):
    def __init__(self, after):
        self.left = after

    def on_train_batch_end(self, step, logs):
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt


@pytest.mark.versions
def test_matches_keras_with_validation_and_averaged_weights():
    ours, theirs = make_model(use_ema=True), make_model(use_ema=True)
    history = distribute.fit(ours, ordered, epochs=2, validation_input_fn=ordered, verbose=0)
    expected = theirs.fit(ordered(), epochs=2, validation_data=ordered(), verbose=0, shuffle=False)
    assert_same_state(state(ours), state(theirs))
    assert history.history.keys() == expected.history.keys()
    for name, values in expected.history.items():
        np.testing.assert_allclose(history.history[name], values, rtol=1e-5)
    assert distribute.is_chief(ours)


@pytest.mark.parametrize(("input_fn", "length"), [(shuffled, None), (endless, 4)])
def test_continues_exactly_after_interruptions(input_fn, length, tmp_path):
    def run(**options):
        model = make_model()
        distribute.fit(model, input_fn, epochs=3, steps_per_epoch=length, verbose=0, **options)
        return state(model)

    saving = {"checkpoint_dir": tmp_path, "checkpoint_steps": 2}
    for steps in 6, 3:  # Just after an epoch's checkpoint, and then inside an epoch.
        with pytest.raises(KeyboardInterrupt):
            run(callbacks=[Interrupt(steps)], **saving)
    unbroken = run()
    assert_same_state(run(**saving), unbroken, tolerance=0)
    assert_same_state(run(**saving), unbroken, tolerance=0)  # Nothing is left to do.
    assert len(list(tmp_path.glob("*.index"))) == 2


def test_a_callback_stops_inside_an_epoch_and_the_rest_follows_later(tmp_path):
    model = make_model()

    def stop(step, logs):
        model.stop_training = step == 2

    stopper = keras.callbacks.LambdaCallback(on_train_batch_end=stop)
    distribute.fit(model, ordered, epochs=9, callbacks=[stopper], checkpoint_dir=tmp_path)
    assert int(model.optimizer.iterations) == 3
    distribute.fit(model, ordered, checkpoint_dir=tmp_path)
    assert int(model.optimizer.iterations) == 5

    with pytest.warns(UserWarning, match="give shuffling a seed"):
        distribute.fit(model, shuffled, checkpoint_dir=tmp_path)
    other_optimizer = make_model()
    other_optimizer.compile("adam", "mse")
    for other in make_model(units=3), other_optimizer:
        with pytest.raises(ValueError, match="another model or optimizer"):
            distribute.fit(other, ordered, checkpoint_dir=tmp_path)


def test_the_users_files_in_the_folder_stay(tmp_path):
    for number in 1, 3:
        tf.train.Checkpoint(own=tf.Variable(1)).write(str(tmp_path / f"ckpt-{number}"))
    (tmp_path / "checkpoint").write_text("notes")
    with pytest.raises(ValueError, match="'checkpoint' that is no list"):
        distribute.fit(make_model(), ordered, checkpoint_dir=tmp_path)
    (tmp_path / "checkpoint").unlink()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    distribute.fit(model := make_model(), ordered, epochs=3, checkpoint_dir=tmp_path, verbose=0)
    assert {path: path.read_bytes() for path in before} == before
    assert_same_state(distribute.load(make_model, tmp_path).get_weights(), model.get_weights(), 0)


def test_uses_a_custom_step_and_ends_with_the_dataset():
    class Counting(keras.Sequential):
        def train_step(self, data):
            return super().train_step(data) | {"rows": tf.shape(data[1])[0]}

    rows = []
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda _, logs: rows.append(logs["rows"])
    )
    model = make_model(kind=Counting)
    history = distribute.fit(model, ordered, epochs=9, steps_per_epoch=3, callbacks=[note])
    assert rows == [5, 5, 5, 5, 2]
    assert history.epoch == [0, 1]


@pytest.mark.parametrize("layout", [tf.identity, tf.sparse.from_dense])
def test_a_recurrent_model_takes_the_batch_of_a_shard_that_has_ended(layout):
    columns = [fc.embedding_column(fc.sequence_categorical_column_with_identity("seen", 5), 2)]
    inputs = fc.make_inputs(columns)
    model = keras.Model(inputs, keras.layers.GRU(1)(layers.SequenceFeatures(columns)(inputs)[0]))
    model.compile("sgd", "mse")
    before = model.get_weights()
    empty = tf.data.Dataset.range(1).map(
        lambda zero: ({"seen": layout(tf.zeros([zero, zero], tf.int64))}, tf.zeros([zero, 1]))
    )
    distribute.fit(model, lambda _: empty, verbose=0)
    assert int(model.optimizer.iterations) == 1
    assert_same_state(model.get_weights(), before, tolerance=0)


@pytest.mark.parametrize(
    ("input_fn", "options", "message"),
    [
        (ordered(), {}, "make_input_fn"),
        (lambda _: ROWS, {}, "must return a tf.data.Dataset"),
        (endless, {}, "steps_per_epoch"),
        (ordered, {"validation_input_fn": endless}, "never ends"),
        (ordered, {"checkpoint_steps": 0}, "checkpoint_steps"),
        (lambda _: ordered().take(0), {}, "no batches"),
    ],
)
def test_refuses(input_fn, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        distribute.fit(make_model(), input_fn, verbose=0, **options)


def test_refuses_an_uncompiled_model():
    with pytest.raises(ValueError, match="compile"):
        distribute.evaluate(keras.Sequential([keras.layers.Dense(1)]), ordered)


@pytest.mark.parametrize(("task", "writes"), [("chief", True), ("evaluator", False), ("ps", False)])
def test_only_a_training_task_can_be_the_chief(monkeypatch, task, writes):
    cluster = {name: ["localhost:0"] for name in ("chief", "evaluator", "ps")}
    config = {"cluster": cluster, "task": {"type": task, "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert distribute.is_chief(keras.Sequential()) == writes


def test_many_steps_a_call_end_as_single_ones_do(tmp_path):
    single, many, steps = make_model(clipnorm=0.1), make_model(clipnorm=0.1), []
    each = keras.callbacks.LambdaCallback(on_train_batch_end=lambda step, logs: steps.append(step))
    options = {"epochs": 2, "steps_per_epoch": 20, "checkpoint_steps": 7, "verbose": 0}
    first = distribute.fit(single, endless, callbacks=[each], **options)
    second = distribute.fit(many, endless, checkpoint_dir=tmp_path, **options)
    assert steps == [*range(20)] * 2 and first.history == second.history
    assert_same_state(state(many), state(single), tolerance=0)
    assert tf.train.latest_checkpoint(tmp_path).endswith("ckpt-6")  # At steps 7, 14 and 20.


@pytest.mark.versions
def test_moving_averages_in_validation_checkpoints_and_load(tmp_path):
    def make():
        return make_model(use_ema=True, ema_momentum=0.5)

    def run(epochs, folder, *callbacks, **options):
        options |= {"epochs": epochs, "checkpoint_dir": tmp_path / folder, "callbacks": callbacks}
        return (model := make()), distribute.fit(model, ordered, verbose=0, **options).history

    assert_same_state(run(0, "none")[0].get_weights(), make().get_weights(), 0)
    swap = keras.callbacks.SwapEMAWeights()
    model, history = run(2, "whole", swap, validation_input_fn=ordered)
    loss = np.mean((model(ROWS[:, :2]).numpy()[:, 0] - ROWS[:, 2]) ** 2)
    assert history["val_loss"][-1] == pytest.approx(loss)
    run(1, "halves")
    for other in run(2, "halves")[0], distribute.load(make, tmp_path / "whole"):
        assert_same_state(other.get_weights(), model.get_weights(), 1e-6)

    # Weights that a callback gave at the end are the result, and no average replaces them.
    def set_ones(logs):
        for weight in last.model.weights:
            weight.assign(tf.ones(weight.shape))

    run(2, "whole", last := keras.callbacks.LambdaCallback(on_train_end=set_ones))
    for other in run(2, "whole")[0], distribute.load(make, tmp_path / "whole", optimizer=True):
        assert all((weight == 1).all() for weight in other.get_weights())
    with pytest.raises(ValueError, match="swap_on_epoch"):
        run(3, "whole", keras.callbacks.SwapEMAWeights(swap_on_epoch=True))


@pytest.mark.parametrize("fault", ["settings", "damaged", "damaged shard"])
def test_a_refused_restore_changes_nothing(fault, tmp_path):
    data = tf.data.Dataset.from_tensors(({"id": [[0]]}, [1]))
    folder = shutil.copytree(write_sharded.PATH, tmp_path / "run")
    model = write_sharded.make_model()
    if fault == "settings":
        distribute.fit(model, lambda _: data, epochs=2, checkpoint_dir=folder, verbose=0)
        column = fc.embedding_column(fc.categorical_column_with_identity("id", 11), 2, "sum")
        model = models.dnn([column], hidden_units=[], shard_tables=True)
    else:
        name = "ckpt-1.part-1-of-2" if fault == "damaged shard" else "ckpt-1"
        path = folder / f"{name}.data-00000-of-00001"
        content = bytearray(path.read_bytes())
        content[0] ^= 1
        path.write_bytes(content)
    model.optimizer.build(model.trainable_variables)
    before = state(model)
    with pytest.raises(ValueError, match="combiner" if fault == "settings" else "is damaged"):
        distribute.fit(model, lambda _: data, epochs=3, checkpoint_dir=folder, verbose=0)
    assert_same_state(state(model), before, tolerance=0)


def test_predict_uses_the_model_s_own_predict_step():
    class Doubling(keras.Sequential):
        def predict_step(self, data):
            return {"twice": 2 * super().predict_step(data)}

    model = make_model(kind=Doubling)
    found = distribute.predict(model, ordered)
    np.testing.assert_allclose(found["twice"], 2 * model(ROWS[:, :2]), atol=1e-6)
