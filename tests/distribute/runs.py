"""A model with every kind of layer, its data, and what the processes of the tests do with them."""

import functools
import os
import signal
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc

BATCH_SIZE = 16
# With 8 rows a step, the second shard has a short batch in step 2 and nothing from step 3 on.
FILE_ROWS = [37, 19]
UNSEEN_ITEM = 19


def write_files():
    rng = np.random.default_rng(0)
    for number, rows in enumerate(FILE_ROWS):
        table = {
            "price": rng.normal(size=rows),
            "city": rng.choice(["Oslo", "Lima", "Pune"], rows),
            "user": rng.integers(30, size=rows).astype(str),
            "item": rng.integers(UNSEEN_ITEM, size=rows),
            "history": [rng.integers(UNSEEN_ITEM, size=n) for n in rng.integers(1, 4, size=rows)],
            "label": rng.integers(2, size=rows),
            "weight": rng.uniform(0.5, 2, rows),
        }
        pq.write_table(pa.table(table), f"part-{number}.parquet")


def make_columns():
    city = fc.categorical_column_with_vocabulary_list("city", ["Oslo", "Lima"], num_oov_buckets=1)
    user = fc.categorical_column_with_hash_bucket("user", 50)
    history, item = fc.shared_embeddings(
        [
            fc.sequence_categorical_column_with_identity("history", UNSEEN_ITEM + 1),
            fc.categorical_column_with_identity("item", UNSEEN_ITEM + 1),
        ],
        dimension=3,
    )
    dense = [fc.numeric_column("price"), fc.indicator_column(city), fc.embedding_column(user, 3)]
    return [*dense, item], [history], [city, fc.crossed_column([city, "user"], 40)]


def input_fn(**options):
    columns = [column for part in make_columns() for column in part]
    options = {"label": "label", "weight": "weight", "batch_size": BATCH_SIZE} | options
    return tfext.data.make_input_fn("part-*.parquet", columns, **options)


def layered_model():
    """Weight decay would shrink the row of `UNSEEN_ITEM` if a gradient were ever made dense."""
    dense, sequence, wide = make_columns()
    inputs = fc.make_inputs(dense + sequence + wide)
    steps, _ = tfext.layers.SequenceFeatures(sequence)(inputs)
    vectors = [tfext.layers.DenseFeatures(dense, name="features")(inputs), keras.ops.sum(steps, 1)]
    logit = keras.layers.Dense(1, kernel_regularizer="l2")(keras.ops.concatenate(vectors, 1))
    model = keras.Model(
        inputs, keras.ops.sigmoid(logit + tfext.layers.LinearFeatures(wide)(inputs))
    )
    optimizer = tfext.optimizers.LazyAdam(0.05, weight_decay=0.1, global_clipnorm=0.5)
    model.compile(
        optimizer, "binary_crossentropy", weighted_metrics=[keras.metrics.AUC(name="auc")]
    )
    rng = np.random.default_rng(1)
    model.set_weights([rng.normal(0, 0.3, weight.shape) for weight in model.weights])
    model.get_layer("features").set_table("item_shared_embedding", np.ones([UNSEEN_ITEM + 1, 3]))
    return model


def ready_model():
    keras.utils.set_random_seed(0)
    dense, _, wide = make_columns()
    return tfext.models.wide_and_deep(wide, dense, hidden_units=[4], dropout=0.3)


def state(model):
    return [variable.numpy() for variable in model.weights + model.optimizer.variables]


def assert_same_state(actual, expected, tolerance=1e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=False)


def assert_stayed_sparse(model):
    table = model.get_layer("features").get_table("item_shared_embedding")
    assert (table[UNSEEN_ITEM] == 1).all()
    assert (table[:UNSEEN_ITEM] != 1).any()


def train_alone(batches, epochs):
    """The oracle: Keras's own loop on one device."""
    model = layered_model()
    history = model.fit(batches, epochs=epochs, verbose=0, shuffle=False).history
    return model, history


def global_batches():
    """What two workers see in each step, joined."""
    shards = [list(input_fn()(tf.distribute.InputContext(2, index, 2))) for index in range(2)]

    def join(*parts):
        if isinstance(parts[0], tf.SparseTensor):
            return tf.sparse.concat(0, list(parts), expand_nonconcat_dims=True)
        if parts[0].shape.rank == 2:
            width = max(part.shape[1] for part in parts)
            padding = "" if parts[0].dtype == tf.string else -1
            parts = [
                tf.pad(p, [[0, 0], [0, width - p.shape[1]]], "CONSTANT", padding) for p in parts
            ]
        return tf.concat(parts, 0)

    batches = [
        tf.nest.map_structure(join, *[shard[step] for shard in shards if step < len(shard)])
        for step in range(max(map(len, shards)))
    ]
    assert [len(labels) for _, labels, _ in batches] == [16, 16, 11, 8, 5]
    dataset = tf.data.Dataset.from_generator(
        lambda: iter(batches), output_signature=input_fn()().element_spec
    )
    return dataset.apply(tf.data.experimental.assert_cardinality(len(batches)))


def fit_with_checkpoints(strategy, folder, callbacks=()):
    with strategy.scope():
        model = ready_model()
    shuffled = input_fn(shuffle=True, seed=3)
    history = tfext.distribute.fit(
        model, shuffled, epochs=3, checkpoint_dir=folder, checkpoint_steps=2, callbacks=callbacks
    )
    return model, history


def report(name, model, **more):
    worker = "chief" if tfext.distribute.is_chief(model) else "other"
    np.save(f"{name}-{worker}.npy", {"state": state(model), **more})


def reported(name, worker):
    return np.load(Path(f"{name}-{worker}.npy"), allow_pickle=True).item()


def assert_learns_the_scale(strategy, fit):
    """Every worker has that of all rows, however they are divided."""
    with strategy.scope():
        model = tfext.models.linear(make_columns()[2][:1], task="regression")
    fit(model, input_fn(label="item"))
    rows = pq.read_table([f"part-{number}.parquet" for number in range(2)]).to_pydict()
    centre = np.average(rows["item"], weights=rows["weight"])
    scale = np.average((rows["item"] - centre) ** 2, weights=rows["weight"]) ** 0.5
    np.testing.assert_allclose(model.weights[-1].numpy(), [[centre], [scale]], rtol=1e-5)
    return tfext.optimizers.steps_taken(model.optimizer)


def first_life(strategy):
    fit = functools.partial(tfext.distribute.fit, verbose=0)
    assert assert_learns_the_scale(strategy, fit) == 5
    with strategy.scope():
        model = layered_model()
        history = tfext.distribute.fit(model, input_fn(), epochs=2, verbose=0).history
    assert_stayed_sparse(model)
    report("layered", model, history=history, scores=tfext.distribute.evaluate(model, input_fn()))

    def die(step, logs):
        if model_steps.pop() == 0 and not tfext.distribute.is_chief(model):
            os.kill(os.getpid(), signal.SIGKILL)

    model_steps = list(range(8))  # The third step of the second epoch is the last.
    killer = keras.callbacks.LambdaCallback(on_train_batch_end=die)
    fit_with_checkpoints(strategy, "broken", [killer])


def second_life(strategy):
    steps = []
    counter = keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, logs: steps.append(n))
    model, history = fit_with_checkpoints(strategy, "broken", [counter])
    report("resumed", model, epochs=history.epoch, steps=steps)
    model, _ = fit_with_checkpoints(strategy, "unbroken")
    report("unbroken", model)
    with pytest.raises(ValueError, match="all of them share"):
        folder = "unbroken" if tfext.distribute.is_chief(model) else "elsewhere"
        tfext.distribute.fit(model, input_fn(shuffle=True, seed=3), checkpoint_dir=folder)
    if tfext.distribute.is_chief(model):
        model.save("model.keras")
        tfext.export_saved_model(model, "served")


def mirrored(strategy):
    # Keras's own loop weighs the replicas alike, so its batches have to divide evenly.
    batches = input_fn()()
    alone, history = train_alone(batches, epochs=2)
    with strategy.scope():
        model = layered_model()
    losses = model.fit(batches, epochs=2, verbose=0, shuffle=False).history["loss"]
    np.testing.assert_allclose(losses, history["loss"], rtol=1e-5)
    assert_same_state(state(model), state(alone))
    assert_stayed_sparse(model)
    for weight in model.weights:
        first, second = strategy.experimental_local_results(weight.value)
        np.testing.assert_array_equal(first.numpy(), second.numpy())
    with strategy.scope():
        saved, fresh = ready_model(), ready_model()
        saved.optimizer.build(saved.trainable_variables)
    for variable in saved.optimizer.variables:
        variable.assign(np.full(variable.shape, 3))
    saved.save_weights("ready.weights.h5")
    fresh.load_weights("ready.weights.h5")
    assert_same_state(state(fresh), state(saved), tolerance=0)
    assert all(
        isinstance(v.value, tf.distribute.DistributedValues) for v in fresh.optimizer.variables
    )
    resumed = input_fn(epochs=None, start_step=tfext.optimizers.steps_taken(model.optimizer))()
    unbroken = input_fn(epochs=None)().skip(2 * len(list(batches)))
    np.testing.assert_array_equal(next(iter(resumed))[2], next(iter(unbroken))[2])
    predictions = model.predict(batches, verbose=0)
    np.testing.assert_allclose(
        predictions, np.vstack([alone(features) for features, _, _ in batches]), atol=1e-5
    )


def mirrored_with_scales(strategy):
    """Keras's `fit` learns a label's scale, loses no row, and counts the steps that are skipped."""

    def fit(model, data):
        with strategy.scope():
            scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), 2.0**127)
            model.compile(scaled)
        stream = iter(data())  # Of unknown length, and to be read only once.
        once = tf.data.Dataset.from_generator(lambda: stream, output_signature=stream.element_spec)
        model.fit(once, shuffle=False, verbose=0)
        assert model.optimizer.iterations.numpy() < 4

    assert assert_learns_the_scale(strategy, fit) == 4


def mirrored_with_an_empty_replica(strategy):
    """Three batches make two steps, so the second replica has no rows in the last."""
    rows = np.random.default_rng(0).normal(size=(11, 2)).astype("float32")
    data = tf.data.Dataset.from_tensor_slices((rows, rows[:, 0]))

    def make(synchronized=True):
        keras.utils.set_random_seed(0)
        normalize = keras.layers.BatchNormalization(synchronized=synchronized)
        model = keras.Sequential([keras.Input((2,)), normalize, keras.layers.Dense(1)])
        model.compile("sgd", keras.losses.MeanSquaredError("sum"))
        return model

    with strategy.scope():
        model, unsynchronized = make(), make(synchronized=False)
    alone = make()
    alone.set_weights(model.get_weights())
    alone.fit(data.batch(8), verbose=0, shuffle=False)
    tfext.distribute.fit(model, lambda _: data.batch(4), verbose=0)
    assert_same_state(state(model), state(alone))

    with pytest.raises(ValueError, match="synchronized=True"):
        tfext.distribute.fit(unsynchronized, lambda _: data.batch(4))
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="strategy.scope"):
        tfext.distribute.fit(model, lambda _: data.batch(4))


def dynamic(strategy):
    """Trains on the same global batches of 8 under any strategy, and saves each key's vector."""
    keys = np.random.default_rng(0).integers(0, 30, (12, 8))
    column = fc.categorical_column_with_dynamic_vocabulary("k", 10, dtype=tf.int64, min_count=2)
    with strategy.scope():
        vectors = fc.embedding_column(column, 1, initializer=keras.initializers.Ones())
        model = keras.Sequential([tfext.layers.DenseFeatures([vectors])])
        model.compile(tfext.optimizers.Adagrad(0.5), "mse")

    def own_part(context):
        parts = np.split(keys, context.num_input_pipelines, 1)[context.input_pipeline_id].ravel()
        rows = tf.data.Dataset.from_tensor_slices(({"k": parts}, np.float32(parts)))
        return rows.batch(context.get_per_replica_batch_size(8))

    tfext.distribute.fit(model, own_part, verbose=0)
    assert " 0 evicted" not in str(model.layers[0].describe())
    np.save(f"dynamic-{strategy.num_replicas_in_sync}-{os.getpid()}", model({"k": tf.range(30)}))
