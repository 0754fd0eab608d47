"""Each step of Keras's `fit` stands for one batch, and `steps_taken` counts them."""

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc

pytestmark = pytest.mark.versions
COLUMNS = [fc.numeric_column("row")]


class Noting(keras.Model):
    """Notes its rows, and counts its steps with an op that needs no batch."""

    def __init__(self):
        super().__init__()
        self.features, self.last = tfext.layers.DenseFeatures(COLUMNS), keras.layers.Dense(1)
        self.seen = self.add_weight((64,), "zeros", trainable=False, autocast=False)
        self.steps = self.add_weight((), "zeros", trainable=False, autocast=False)
        self({"row": tf.zeros([1, 1])})

    def call(self, features):
        return self.last(self.features(features))

    def train_step(self, data):
        self.steps.assign_add(1)
        self.seen.assign_add(
            tf.reduce_sum(tf.one_hot(tf.cast(data[0]["row"], "int32"), 64), [0, 1])
        )
        return super().train_step(data)


def test_the_end_of_a_dataset_of_unknown_length_is_no_step():
    rows = tf.data.Dataset.range(6).filter(lambda _: True).batch(2, drop_remainder=True)
    data = rows.map(lambda row: ({"row": tf.cast(row[:, None], tf.float32)}, tf.ones(2)))
    model = Noting()
    model.compile(keras.optimizers.SGD(0.0), "mse")
    loss = model.fit(data, epochs=2, shuffle=False, verbose=0).history["loss"]
    assert model.steps.numpy() == model.optimizer.iterations.numpy() == 6
    expected = np.mean((model({"row": np.arange(6.0)[:, None]}) - 1) ** 2)
    assert [*loss, model.evaluate(data, verbose=0)] == pytest.approx([expected] * 3)


def test_keras_has_no_false_warnings_for_a_plain_dataset(recwarn):
    data = tf.data.Dataset.from_tensors(({"row": [[1.0]]}, [1.0])).filter(lambda *_: True)
    model = keras.Sequential([tfext.layers.LinearFeatures(COLUMNS)])
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(data, epochs=2, validation_data=data, verbose=0)
    model.predict(data, verbose=0)
    assert not [each for each in recwarn if each.category is UserWarning]
    with pytest.warns(UserWarning, match="ran out of data"):
        model.fit(data, steps_per_epoch=2, verbose=0)


def test_resuming_reads_every_row_once_under_accumulation_and_loss_scaling(tmp_path):
    table = pa.table({"row": np.arange(64), "y": np.ones(64)})
    for steps in 9, 7:
        model = Noting()
        inner = keras.optimizers.SGD(1e-6, gradient_accumulation_steps=4)
        # The first steps overflow, and are skipped.
        model.compile(keras.optimizers.LossScaleOptimizer(inner, initial_scale=2.0**127), "mse")
        model.optimizer.build(model.trainable_variables)
        if steps == 7:
            model.load_weights(tmp_path / "m.weights.h5")
        start = tfext.optimizers.steps_taken(model.optimizer)
        options = {"label": "y", "batch_size": 4, "shuffle": True, "seed": 1, "epochs": None}
        data = tfext.data.read(table, COLUMNS, start_step=start, **options)
        model.fit(data, steps_per_epoch=steps, shuffle=False, verbose=0)
        model.save_weights(tmp_path / "m.weights.h5")
    assert model.optimizer.dynamic_scale.numpy() < 2.0**126
    assert model.seen.numpy().tolist() == [1] * 64
