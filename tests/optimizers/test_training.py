"""The optimizers in ordinary Keras models: fit, saving, mixed precision and costly options."""

import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.optimizers.reference import ALL, Reference
from tfext.optimizers import Adagrad, Adam, Ftrl, LazyAdam

ROWS = 1009  # No other dimension has this size.
IDS = np.random.default_rng(0).integers(1, 20, (20, 3))
LABELS = (IDS[:, :1] % 2).astype("float32")


def make_model(optimizer, constraint=None, jit_compile=False):
    keras.utils.set_random_seed(0)
    table = keras.layers.Embedding(ROWS, 4, embeddings_constraint=constraint)
    layers = [keras.Input([3], dtype="int64"), table, keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential(layers)
    model.compile(optimizer, "mse", jit_compile=jit_compile)
    return model


def fit(model):
    model.fit(IDS, LABELS, batch_size=8, shuffle=False, verbose=0)
    return flat_weights(model)


def flat_weights(model):
    return np.concatenate([each.ravel() for each in model.get_weights()])


def gradients_of(model, ids=IDS, labels=LABELS):
    with tf.GradientTape() as tape:
        loss = model.optimizer.scale_loss(model.compute_loss(y=labels, y_pred=model(ids)))
    return tape.gradient(loss, model.trainable_weights)


def ops_as_large_as_the_table(model):
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_weights)
    step = tf.function(lambda: model.optimizer.apply(gradients_of(model)), autograph=False)
    graph = step.get_concrete_function().graph.as_graph_def(add_shapes=True)
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    # The forward pass of Keras's layer reads the whole table, which is no optimizer's doing.
    return [
        node.name
        for node in nodes
        if "embedding" not in node.name.rpartition("/")[0] and not node.name.endswith("resource")
        for shape in node.attr["_output_shapes"].list.shape
        if ROWS in [dimension.size for dimension in shape.dim]
    ]


@pytest.fixture
def mixed_float16():
    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.versions
@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_matches_numpy(jit_compile):
    model = make_model(LazyAdam(0.01, clipnorm=0.5), jit_compile=jit_compile)
    twin = make_model("sgd")
    reference = Reference(LazyAdam, twin.get_weights(), 0.01, clipnorm=0.5)
    for start in range(0, len(IDS), 8):
        reference.apply(gradients_of(twin, IDS[start : start + 8], LABELS[start : start + 8]))
        twin.set_weights(reference.arrays)
    np.testing.assert_allclose(fit(model), flat_weights(twin), atol=2e-6)
    assert model.jit_compile == jit_compile


@pytest.mark.slow
def test_training_continues_exactly_in_a_fresh_process(tmp_path, run_python):
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
    expected = []
    for index, kind in enumerate(ALL):
        model = make_model(kind(schedule, weight_decay=0.1))
        model.train_on_batch(IDS, LABELS)
        model.save(tmp_path / f"{index}.keras")
        model.train_on_batch(IDS, LABELS)
        expected.append(model.get_weights()[0])
    np.savez(tmp_path / "data.npz", ids=IDS, labels=LABELS)
    printed = run_python(
        """
import keras, numpy as np, tfext
data = np.load("data.npz")
for index in range(4):
    model = keras.models.load_model(f"{index}.keras")
    model.train_on_batch(data["ids"], data["labels"])
    np.save(str(index), model.get_weights()[0])
    print(keras.saving.get_registered_name(type(model.optimizer)))
"""
    )
    assert printed.split() == [f"tfext>{kind.__name__}" for kind in ALL]
    for index, table in enumerate(expected):
        np.testing.assert_array_equal(np.load(tmp_path / f"{index}.npy"), table)


@pytest.mark.parametrize("build_first", [False, True])
def test_a_checkpoint_holds_the_state(tmp_path, build_first):
    model, restored = make_model(LazyAdam(0.1)), make_model(LazyAdam(0.1))
    model.optimizer.apply(gradients_of(model), model.trainable_weights)
    path = tf.train.Checkpoint(model=model, optimizer=model.optimizer).save(tmp_path / "step")
    if build_first:
        restored.optimizer.build(restored.trainable_weights)
    tf.train.Checkpoint(model=restored, optimizer=restored.optimizer).restore(path)
    for each in (model, restored):
        each.optimizer.apply(gradients_of(each), each.trainable_weights)
    np.testing.assert_array_equal(flat_weights(restored), flat_weights(model))


@pytest.mark.parametrize(
    ("kind", "name"),
    [(LazyAdam, "adam"), (Adam, "adam"), (Adagrad, "adagrad"), (Ftrl, "ftrl")],
)
def test_state_moves_over_from_the_keras_optimizer(tmp_path, kind, name):
    old, new = make_model(name), make_model(kind())
    old.optimizer.apply(list(map(tf.convert_to_tensor, gradients_of(old))), old.trainable_weights)
    old.save_weights(tmp_path / "old.weights.h5")
    new.optimizer.build(new.trainable_weights)
    new.load_weights(tmp_path / "old.weights.h5")
    for ours, theirs in zip(new.optimizer.variables, old.optimizer.variables, strict=True):
        assert ours.name.rpartition("_")[2] == theirs.name.rpartition("_")[2]
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


@pytest.mark.versions
@pytest.mark.parametrize("max_shard_size", [None, 2e-5])
def test_a_weights_file_holds_the_state_at_the_time_of_saving(tmp_path, max_shard_size):
    model = make_model(LazyAdam(0.1))
    model.optimizer.apply(gradients_of(model), model.trainable_weights)
    path = tmp_path / ("step.weights.json" if max_shard_size else "step.weights.h5")
    model.save_weights(path, max_shard_size=max_shard_size)
    model.optimizer.apply(gradients_of(model))
    expected = flat_weights(model)
    model.load_weights(path)
    model.optimizer.apply(gradients_of(model))
    np.testing.assert_array_equal(flat_weights(model), expected)


def test_two_optimizers_share_a_model():
    model = make_model("sgd")
    initial, gradients = model.get_weights(), gradients_of(model)
    for kind, part in [(Ftrl, slice(1)), (Adagrad, slice(1, None))]:
        kind(0.1).apply(gradients[part], model.trainable_weights[part])
        reference = Reference(kind, initial[part], 0.1)
        reference.apply(gradients[part])
        for array, expected in zip(model.get_weights()[part], reference.arrays, strict=True):
            np.testing.assert_allclose(array, expected, atol=1e-6)


@pytest.mark.versions
@pytest.mark.parametrize(
    ("kind", "option"),
    list(zip(ALL, ["global_clipnorm", "clipnorm", "clipvalue", "loss_scale_factor"], strict=True)),
)
def test_no_op_visits_the_whole_table(kind, option):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert not ops_as_large_as_the_table(make_model(kind(weight_decay=0.1, **{option: 2.0})))


def test_a_table_is_not_copied_by_the_next_forward_pass():
    table = tf.Variable(tf.zeros([ROWS, 4]))
    Adagrad().apply([tf.IndexedSlices(tf.ones([1, 4]), tf.constant([0]))], [table])
    first, second = [np.asarray(memoryview(table.read_value())) for _ in range(2)]
    assert np.shares_memory(first, second)


@pytest.mark.versions
def test_loss_scaling_does_not_visit_the_whole_table(mixed_float16):
    model = make_model(LazyAdam())
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    assert not ops_as_large_as_the_table(model)
    assert ops_as_large_as_the_table(make_model("sgd"))


@pytest.mark.versions
def test_a_loss_scaler_of_the_user_is_sparse_and_saved_as_keras_own(tmp_path):
    model = make_model(keras.optimizers.LossScaleOptimizer(LazyAdam(), initial_scale=4.0))
    assert not ops_as_large_as_the_table(model)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert type(loaded.optimizer) is keras.optimizers.LossScaleOptimizer
    assert not ops_as_large_as_the_table(loaded)


def test_loss_scaling_skips_a_step_whose_rows_overflow():
    table = keras.Variable(np.zeros((3, 1), "float32"))
    inner = Adagrad(1.0, initial_accumulator_value=16.0)
    optimizer = keras.optimizers.LossScaleOptimizer(inner, initial_scale=8.0)
    for rows in [[[np.inf], [1.0]], [[4.0], [8.0]]]:
        gradient = tf.IndexedSlices(tf.constant(rows), tf.constant([1, 1]), tf.constant([3, 1]))
        optimizer.apply([gradient], [table])
    np.testing.assert_allclose(table.numpy(), [[0], [-0.6], [0]], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "constraint", "cause"),
    [
        ({"gradient_accumulation_steps": 2}, None, "gradient_accumulation_steps"),
        ({"use_ema": True, "ema_momentum": 0.5}, None, "use_ema"),
        ({}, "non_neg", "its constraint"),
    ],
)
def test_options_that_cost_the_whole_table_work_and_warn(options, constraint, cause):
    def train(kind, convert):
        model = make_model(kind(0.1, **options), constraint)
        for _ in range(2):
            model.optimizer.apply(list(map(convert, gradients_of(model))), model.trainable_weights)
        model.optimizer.finalize_variable_values(model.trainable_weights)
        return flat_weights(model)

    with pytest.warns(UserWarning, match=f"all 1,009 rows of .*embeddings.* because of {cause}"):
        weights = train(Adagrad, lambda gradient: gradient)
    expected = train(keras.optimizers.Adagrad, tf.convert_to_tensor)
    np.testing.assert_allclose(weights, expected, atol=1e-6)
