"""Trains under a distribution strategy and checks every copy against one unreplicated run."""

import tempfile

import keras
import numpy as np
import tensorflow as tf

from tfext import optimizers
from tfext.optimizers._adam import WEIGHTS_WORTH_COMPILING

CASES = [
    (optimizers.LazyAdam, {"global_clipnorm": 0.5, "weight_decay": 0.1}, 500),
    (optimizers.Adagrad, {"clipnorm": 0.5}, 50),
    (optimizers.RowwiseAdagrad, {"clipvalue": 0.5, "use_ema": True}, 50),
    (optimizers.Ftrl, {}, 50),
    (optimizers.Adam, {}, WEIGHTS_WORTH_COMPILING // 2),
]


def train(strategy, kind, options, rows):
    """Returns each local copy of the weights and the state. The last row is never touched."""
    with strategy.scope():
        table = keras.Variable("ones", shape=(rows, 2))
        kernel = keras.Variable("ones", shape=(2,))
        optimizer = kind(keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5), **options)

    @tf.autograph.experimental.do_not_convert
    def step(ids, owners):
        replica = tf.distribute.get_replica_context()
        ids = ids[owners % replica.num_replicas_in_sync == replica.replica_id_in_sync_group]
        with tf.GradientTape() as tape:
            scores = tf.gather(table.value, ids) * kernel
            loss = tf.reduce_mean(tf.reduce_sum(tf.square(scores), axis=0)) / rows
        optimizer.apply(tape.gradient(loss, [table, kernel]), [table, kernel])

    signature = [tf.TensorSpec([None], "int64"), tf.TensorSpec([None], "int32")]
    run = tf.function(lambda *batch: strategy.run(step, batch), signature, autograph=False)
    rng = np.random.default_rng(0)
    # The replicas get unequal shares, and in the last step one of them gets nothing.
    for count, owners in [(rows, 3), (7, 3), (5, 1)]:
        run(rng.integers(rows - 1, size=count), np.arange(count, dtype="int32") % owners)
    with tempfile.TemporaryDirectory() as folder, strategy.scope():
        holder = keras.Model()
        holder.compile(optimizer)
        holder.built = True
        holder.save_weights(f"{folder}/state.weights.h5")
        for slot in optimizer.variables:
            slot.assign(tf.zeros(slot.shape, slot.dtype))
        holder.load_weights(f"{folder}/state.weights.h5")
    assert all(slot.numpy().any() for slot in optimizer.variables)
    variables = [table, kernel, *optimizer.variables]
    return [strategy.experimental_local_results(each.value) for each in variables]


def check(strategy, cases):
    assert strategy.num_replicas_in_sync == 2
    for case in cases:
        results = train(strategy, *case)
        expected = train(tf.distribute.get_strategy(), *case)
        for copies, (alone,) in zip(results, expected, strict=True):
            assert len(copies) == len(strategy.extended.worker_devices)
            for copy in copies:
                np.testing.assert_allclose(copy.numpy(), alone.numpy(), rtol=1e-5, atol=1e-6)
        # Weight decay or Ftrl would have changed this row, had the gradient become dense.
        assert results[0][0].numpy()[-1].tolist() == [1, 1]
        print(case[0].__name__)
