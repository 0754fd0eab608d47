"""A ready model takes many steps in a call, and nobody can tell but by the clock."""

import gc
import warnings
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc
from tfext._training import loop

pytestmark = pytest.mark.versions
ROWS = np.random.default_rng(0).random((46, 1), np.float32)
LABELS = (ROWS[:, 0] > 0.4).astype(np.float32)
COLUMNS = [fc.numeric_column("x")]


class Counted(keras.layers.Dropout):
    """Counts how often it is traced."""

    traces = 0

    def call(self, inputs, training=False):
        Counted.traces += 1
        return super().call(inputs, training)


class Hearing(keras.callbacks.Callback):
    def __init__(self):
        self.trained, self.tested = [], []

    def on_batch_end(self, batch, logs=None):
        self.trained.append((batch, int(self.model.optimizer.iterations)))

    def on_test_batch_begin(self, batch, logs=None):
        self.tested.append(batch)


def new_model(**options):
    deep = tfext.layers.DenseFeatures(COLUMNS)
    model = tfext.models.FeatureModel(deep=deep, hidden=Counted(0.3, seed=1))
    model.compile(metrics=["mae"], **options)
    model.classes = 0, 1  # Or else the first `fit` would read ahead for them.
    return model


@pytest.fixture(scope="module")
def traced():
    model = new_model()
    model.optimizer.build(model.trainable_variables)
    variables = [*model.variables, *model.optimizer.variables]
    return model, [(each, each.numpy()) for each in variables]


def restarted(traced):
    model, start = traced
    for variable, value in start:
        variable.assign(value)
    return model


def batches(is_counted=True):
    """23 batches."""
    rows = tf.data.Dataset.from_tensor_slices(({"x": ROWS}, LABELS))
    return (rows if is_counted else rows.filter(lambda *_: True)).batch(2)


@pytest.fixture
def calls(monkeypatch):
    """The limit of each call that may take many steps."""
    limits, take = [], loop.Loop.run

    def noting(function, batches, limit):
        limits.append(limit)
        return take(function, batches, limit)

    monkeypatch.setattr(loop, "_SECONDS_A_CALL", 1000)
    monkeypatch.setattr(loop.Loop, "run", noting)
    return limits


@pytest.mark.parametrize(
    ("is_counted", "steps", "expected"),
    [(True, None, 69), (False, None, 69), (False, 7, 21), (True, 12, 35), (False, 12, 35)],
)
def test_the_numbers_are_those_of_one_step_a_call(traced, calls, is_counted, steps, expected):
    def train(callbacks):
        model, data = restarted(traced), batches(is_counted)
        options = {"steps_per_epoch": steps, "validation_steps": steps, "validation_data": data}
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            history = model.fit(
                data, epochs=3, shuffle=False, verbose=0, callbacks=callbacks, **options
            )
        assert any("ran out of data" in str(each.message) for each in said) == (steps == 12)
        return history.history, model.get_weights(), int(model.optimizer.iterations)

    hearing = Hearing()
    singly = train([hearing])
    assert not calls
    assert [taken for _, taken in hearing.trained] == list(range(1, expected + 1))
    assert hearing.tested[:7] == list(range(7))
    np.testing.assert_equal(train([]), singly)
    assert 0 < len(calls) < expected


def test_only_callbacks_that_hear_batches_get_a_call_for_each(traced, calls, tmp_path, capsys):
    model, path, made = restarted(traced), tmp_path / "m.weights.h5", keras.callbacks
    deaf = [
        made.EarlyStopping("loss"),
        made.ModelCheckpoint(path, save_weights_only=True),
        made.LambdaCallback(on_epoch_end=lambda *_: None),
    ]
    model.fit(batches(False), shuffle=False, callbacks=deaf)
    assert calls == [1, 8, 64, 512]
    assert "23/23" in capsys.readouterr().out
    calls.clear()
    for callback in (
        made.ModelCheckpoint(path, save_weights_only=True, save_freq=20),
        made.LambdaCallback(on_train_batch_begin=lambda batch, logs: None),
        made.CallbackList([made.TerminateOnNaN()], add_history=True, model=model),
    ):
        model.fit(batches(), shuffle=False, verbose=0, callbacks=callback)
    assert not calls

    hearing = Hearing()
    evaluate = made.LambdaCallback(
        on_epoch_end=lambda *_: model.evaluate(batches(), verbose=0, callbacks=[hearing])
    )
    model.fit(batches(), shuffle=False, verbose=0, callbacks=[evaluate])
    assert (calls, hearing.tested) == ([1, 8, 14], list(range(23)))


def test_a_function_that_the_user_has_put_in_is_called_for_each_batch(traced, monkeypatch):
    model, seen = restarted(traced), []
    original = model.make_test_function()
    monkeypatch.setattr(model, "test_function", lambda data: seen.append(0) or original(data))
    model.evaluate(batches(), verbose=0)
    assert len(seen) == 23


def test_a_batch_that_cannot_be_read_leaves_the_steps_before_it_whole(traced, calls):
    def spoil(number, batch):
        tf.raw_ops.Assert(condition=number < 5, data=["Spoiled"])
        return batch

    model = restarted(traced)
    model.fit(batches().take(5), shuffle=False, verbose=0)
    expected = model.get_weights()
    with pytest.raises(tf.errors.InvalidArgumentError, match="Spoiled"):
        restarted(traced).fit(batches().enumerate().map(spoil), shuffle=False, verbose=0)
    np.testing.assert_equal(model.get_weights(), expected)


def test_functions_may_run_eagerly(traced):
    model, data = restarted(traced), batches(False).take(1)  # Its second call takes no step.
    expected = model.evaluate(data, verbose=0)
    tf.config.run_functions_eagerly(True)
    try:
        with warnings.catch_warnings(action="ignore"):
            found = model.evaluate(data, verbose=0)
    finally:
        tf.config.run_functions_eagerly(False)
    np.testing.assert_allclose(found, expected, 1e-6)


def test_the_step_is_traced_once_for_all_ways_to_call_it_and_the_model_can_be_freed():
    model = new_model()
    before = Counted.traces
    for callbacks in [], [Hearing()]:
        model.fit(batches(), shuffle=False, verbose=0, callbacks=callbacks)
    assert Counted.traces == before + 1
    reference = weakref.ref(model)
    del model, callbacks
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("is_ready", [True, False])
def test_steps_per_execution_traces_predict_once(is_ready):
    if is_ready:
        model = new_model(steps_per_execution=8)
    else:
        model = keras.Sequential([tfext.layers.DenseFeatures(COLUMNS), Counted(0.3)])
        model.compile("sgd", "mse", steps_per_execution=8)
    expected, before, ends = model({"x": ROWS}), Counted.traces, []
    note = keras.callbacks.LambdaCallback(on_predict_batch_end=lambda step, logs: ends.append(step))
    found = model.predict(batches(), verbose=0, callbacks=[note])
    np.testing.assert_allclose(found, expected, 1e-6)
    assert (Counted.traces, ends) == (before + 1, [7, 15, 23])
