"""`load_weights` gives a fresh ready model the saved optimizer's state, and no other's."""

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.fixtures.write_ready_1 import BATCH, PATH, make_model
from tfext.optimizers import Adagrad, Ftrl, LazyAdam, RowwiseAdagrad

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def compiled(optimizer=None, policy="float32"):
    keras.config.set_dtype_policy(policy)
    try:
        model = make_model(dropout=0.3)
    finally:
        keras.config.set_dtype_policy("float32")
    model.compile(optimizer, run_eagerly=True)
    return model


def trained(model, steps=2):
    for _ in range(steps):
        model.train_on_batch(*BATCH)
    return model


def assert_equal(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(one.numpy(), other.numpy())


@pytest.mark.parametrize(
    ("optimizer", "policy"),
    [
        pytest.param(None, "mixed_float16", marks=pytest.mark.versions),
        ("adam", "float32"),
        pytest.param(None, "float32", marks=pytest.mark.slow),
        pytest.param("sgd", "mixed_float16", marks=pytest.mark.slow),
    ],
)
def test_training_continues_exactly(tmp_path, optimizer, policy):
    model = trained(compiled(optimizer, policy), steps=5)  # Loss scaling may skip the first few.
    model.optimizer.learning_rate = 0.02
    model.save(tmp_path / "m.keras")
    model.save_weights(tmp_path / "m.weights.h5")
    model.save_weights(tmp_path / "m.weights.json", max_shard_size=1e-7)
    assert model.optimizer.iterations.numpy() > 0
    trained(model)
    for name in "m.keras", "m.weights.h5", "m.weights.json":
        fresh = compiled(optimizer, policy)
        fresh.load_weights(tmp_path / name)
        trained(fresh)
        assert_equal(fresh.weights, model.weights)
        assert_equal(fresh.optimizer.variables, model.optimizer.variables)


@pytest.mark.versions
def test_a_file_of_format_version_1():
    model = make_model()
    model.load_weights(PATH)
    with h5py.File(PATH) as file:
        for part in "wide", "deep":
            saved, variables = (
                file[f"optimizer/{part}/vars"],
                getattr(model.optimizer, part).variables,
            )
            assert len(saved) == len(variables) > 2
            for number, variable in enumerate(variables):
                np.testing.assert_array_equal(variable.numpy(), saved[str(number)])
    model = make_model()
    model.compile({"wide": LazyAdam(0.5)})  # As many variables as Ftrl, of the same shapes.
    with pytest.warns(UserWarning, match="only the weights are loaded"):
        model.load_weights(PATH)
    assert model.optimizer.wide.learning_rate.numpy() == 0.5
    assert model.wide.get_table("id").any()


@pytest.mark.parametrize("steps", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("saved", "other", "policy"),
    [
        (lambda: Ftrl(name="same"), lambda: keras.optimizers.Adam(name="same"), "float32"),
        (Ftrl, LazyAdam, "mixed_float16"),
        (Adagrad, RowwiseAdagrad, "float32"),
        (keras.optimizers.SGD, dict, "float32"),
    ],
)
def test_the_state_of_another_optimizer_is_left_out(tmp_path, saved, other, policy, steps):
    model = trained(compiled(saved(), policy))
    model.optimizer.learning_rate = 0.5
    model.save_weights(tmp_path / "m.weights.h5")
    fresh = trained(compiled(other(), policy), steps)
    before = [(variable, variable.numpy()) for variable in fresh.optimizer.variables]
    with pytest.warns(UserWarning, match="no state for this model's optimizer"):
        fresh.load_weights(tmp_path / "m.weights.h5")
    assert_equal(fresh.weights, model.weights)
    for variable, value in before:
        np.testing.assert_array_equal(variable.numpy(), value)


def test_no_state_is_made_for_an_untrained_file_or_without_compiling(tmp_path):
    model, fresh = compiled(), compiled()
    model.save_weights(tmp_path / "m.weights.h5")
    fresh.load_weights(tmp_path / "m.weights.h5")
    trained(model).save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras", compile=False)
    assert not fresh.optimizer.built and not loaded.optimizer.built
    assert_equal(loaded.weights, model.weights)


@pytest.mark.versions
def test_loss_scaling_around_two_optimizers_sees_an_overflow_in_a_repeated_row():
    model = compiled(policy="mixed_float16")
    model.optimizer.build(model.trainable_variables)
    rows = tf.IndexedSlices(
        tf.constant([[np.inf], [1.0]]), tf.constant([1, 1]), tf.constant([4, 1])
    )
    assert not model.optimizer.check_finite([rows])
