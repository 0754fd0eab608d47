"""What the workers of test_sharded.py do. A start is costly, so each does several things."""

import itertools
import os
import pickle
import signal
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import tfext
from tests.distribute import sharded_models as models
from tests.distribute.sharded_models import input_fn
from tfext import distribute
from tfext import feature_column as fc
from tfext._tables import sharded
from tfext._training import WorkerInput, sum_over_replicas
from tfext._training.checkpoints import shard_files
from tfext._training.workers.resuming import RunCheckpoints

OLD_WORDS, NEW_WORDS = range(5000), [*range(6000, 2, -1), models.ITEMS - 1]


def rank(strategy):
    return strategy.cluster_resolver.task_id


def report(strategy, name, **values):
    Path(f"{name}-{rank(strategy)}").write_bytes(pickle.dumps(values))


def reported(name, workers):
    return [pickle.loads(Path(f"{name}-{rank}").read_bytes()) for rank in range(workers)]


def checkpoint(model, folder):
    """A step that changes nothing would do too, but has to be traced."""
    data = WorkerInput(model.distribute_strategy, input_fn)
    with model.distribute_strategy.scope():
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
    RunCheckpoints(folder, model, data).save(0, 0)


def train_every_kind(strategy, name="layered", make=models.layered):
    with strategy.scope():
        model = make()
    history = distribute.fit(model, input_fn, epochs=2, checkpoint_dir=name, verbose=0).history
    scores, kept = distribute.predict(model, input_fn, keep=["row"])
    report(
        strategy,
        name,
        history=history,
        loss=distribute.evaluate(model, input_fn)["loss"],
        scores=scores,
        rows=kept["row"],
        shapes=[tuple(v.shape) for v in model.weights + model.optimizer.variables],
    )
    return model


def refuse_one_worker_alone(model):
    batch, features = models.everything(), model.get_layer("features")
    data = tf.data.Dataset.from_tensors((batch, models.LABELS))
    calls = {
        "cannot read it alone": [
            lambda: model(batch),
            lambda: model.predict_on_batch({k: v for k, v in batch.items() if k != "row"}),
            lambda: features.get_table("user_embedding"),
            lambda: tfext.export_saved_model(model, "never", tables="int8"),
        ],
        "Call tfext.distribute.": [
            lambda: model.fit(data),
            lambda: model.evaluate(data),
            lambda: model.predict(data),
            lambda: model.train_on_batch(batch, models.LABELS),
            lambda: model.test_on_batch(batch, models.LABELS),
        ],
        "only a part": [
            lambda: model.save("never.keras"),
            lambda: model.save("never.h5"),
            lambda: model.save_weights("never.weights.h5"),
            lambda: pickle.dumps(model),
            lambda: tf.train.Checkpoint(model).write("never"),
            lambda: distribute.fit(
                model, input_fn, callbacks=[keras.callbacks.ModelCheckpoint("never.keras")]
            ),
        ],
    }
    for message, refused in calls.items():
        for call in refused:
            with pytest.raises(ValueError, match=message):
                call()
    assert not list(Path().glob("never*"))
    assert features.get_table("city_embedding").shape == (3, 2)
    assert "over 3 workers" in str(features.describe())


class Sometimes(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = models.ready()
        self.built = True

    def call(self, features):
        return tf.cond(tf.size(features["row"]) > 0, lambda: self.inner(features), lambda: 0.0)


def refuse_on_all_workers(strategy):
    optimizers = {
        "Adam cannot train the sharded": lambda: keras.optimizers.Adam(),
        "Compile the model with LazyAdam": tfext.optimizers.Adam,
        "with use_ema": lambda: tfext.optimizers.Adagrad(use_ema=True),
    }
    for message, optimizer in optimizers.items():
        with strategy.scope(), pytest.raises(ValueError, match=message):
            distribute.fit(models.sequential(optimizer()), input_fn)
    with strategy.scope():
        ids = [fc.categorical_column_with_identity(key, models.ITEMS) for key in ("a", "b")]
        first, second = fc.shared_embeddings(ids, 8)
        tfext.layers.DenseFeatures([first]).build()
        with pytest.raises(ValueError, match="to every layer that reads it"):
            tfext.layers.DenseFeatures([second], shard_tables=True).build()
        with pytest.raises(RuntimeError, match="must build the same model"):
            models.ready(words=models.USERS + rank(strategy))
        sometimes = Sometimes()
    with pytest.raises(ValueError, match="outside any tf.cond"):
        distribute.predict(sometimes, input_fn)
    with pytest.raises(RuntimeError, match="something else"):
        (distribute.evaluate if rank(strategy) else distribute.predict)(sometimes.inner, input_fn)
    with pytest.raises(RuntimeError, match="fit with epochs=1.*something else"):
        distribute.fit(sometimes.inner, input_fn, checkpoint_dir=None if rank(strategy) else "own")
    with strategy.scope():
        reordered = models.worded(OLD_WORDS[:: -1 if rank(strategy) else 1])
        with pytest.raises(ValueError, match="outside a strategy's scope"):
            distribute.load(models.layered, "layered", tables="int8")
    with pytest.raises(ValueError, match="item_embedding.* gives other ids on another worker"):
        distribute.evaluate(reordered, input_fn)
    with pytest.raises(RuntimeError, match="something else"):
        if rank(strategy):
            distribute.evaluate(reordered, input_fn)
        tfext.warm_start(reordered, "yesterday.keras")
    with pytest.raises(ValueError, match="all of them share"):
        checkpoint(sometimes.inner, f"own-{rank(strategy)}")


def warm_start(strategy):
    """From a file into a sharded model, and from that into another."""
    with strategy.scope():
        first, second = models.worded(OLD_WORDS), models.worded(NEW_WORDS)
    tfext.warm_start(first, "yesterday.keras")
    tfext.warm_start(second, first)
    checkpoint(second, "warm")


def three_workers(strategy):
    model = train_every_kind(strategy)
    if rank(strategy) == 2:
        refuse_one_worker_alone(model)
    refuse_on_all_workers(strategy)
    warm_start(strategy)


def fit_ready(strategy, folder, loss=None):
    with strategy.scope():
        model = models.ready()
        model.compile(loss=loss)
    steps = []
    counter = keras.callbacks.LambdaCallback(on_train_batch_end=lambda n, logs: steps.append(n))
    options = {"checkpoint_dir": folder, "checkpoint_steps": 2, "callbacks": [counter]}
    distribute.fit(model, input_fn, epochs=2, verbose=0, **options)
    return steps


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def killed_in_a_step(strategy):
    """Worker 1 dies in the fourth step, after it got its rows and before it returns gradients."""
    fit_ready(strategy, "unbroken")
    calls = itertools.count(1)

    def count(scores):
        if next(calls) == 4 and rank(strategy):
            die()

    def loss(labels, scores):
        with tf.control_dependencies([tf.numpy_function(count, [scores], [])]):
            return keras.losses.binary_crossentropy(tf.identity(labels), scores)

    fit_ready(strategy, "broken", loss)


def killed_in_a_save(strategy):
    """Worker 1 dies with half of its part of the fourth checkpoint written."""
    write = shard_files.write

    def write_half(path, variables):
        write(path, variables)
        if path.endswith("ckpt-4") and rank(strategy):
            data = f"{path}.part-1-of-2.data-00000-of-00001"
            os.truncate(data, os.path.getsize(data) // 2)
            die()

    shard_files.write = write_half
    fit_ready(strategy, "broken")


def finishing(strategy):
    report(strategy, "resumed", steps=fit_ready(strategy, "broken"))
    with strategy.scope():
        model = models.ready()
    # The chief alone stops, and every worker goes back to the weights of the first epoch.
    stop = keras.callbacks.EarlyStopping("loss", mode="max", restore_best_weights=True)
    stop.patience = 9 if rank(strategy) else 1
    options = {"checkpoint_dir": "best", "callbacks": [stop], "verbose": 0}
    assert distribute.fit(model, input_fn, epochs=5, **options).epoch == [0, 1]
    reset = keras.callbacks.LambdaCallback(
        on_train_end=lambda _: model.set_weights([0 * each for each in model.get_weights()])
    )
    with pytest.raises(ValueError, match="on only some workers"):
        distribute.fit(model, input_fn, epochs=0, callbacks=[reset] * rank(strategy), verbose=0)


def restoring(strategy):
    with strategy.scope():
        checkpoint(distribute.load(models.layered, "layered", optimizer=True), "from-three")
        model = distribute.load(models.ready, "replicated", optimizer=True)
    checkpoint(model, "from-one")
    sum_over_replicas(strategy, [0])
    if rank(strategy) == 0:
        sharded._PATIENCE_SECONDS = 1
        with pytest.raises(RuntimeError, match="every worker must make that call"):
            distribute.evaluate(model, input_fn)
        Path("refused").touch()
    signal.pause()
