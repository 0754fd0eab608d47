"""A two-tower model whose embedding sizes and combiners are set per tower.

python examples/towers.py
python examples/towers.py user/history/dimension=32 'item/*/combiner=sum'
"""

import sys

import keras
import numpy as np
import tensorflow as tf

import tfext
from tfext import feature_column as fc

DEFAULTS = {"dimension": 8, "combiner": "mean", "units": 16, "epochs": 3}
NUM_IDS = {"user_id": 50, "history": 40, "item_id": 40, "genres": 5}


def embedding(key, c):
    """A column in a scope of its own, so that an override can single it out."""
    with tf.name_scope(key):
        ids = fc.categorical_column_with_identity(key, NUM_IDS[key])
        return fc.embedding_column(ids, c["dimension"], c["combiner"])


def tower(keys, c):
    """The inputs of these features, and the vector that the tower makes of them."""
    columns = [embedding(key, c) for key in keys]
    inputs = fc.make_inputs(columns)
    x = tfext.layers.DenseFeatures(columns, name=f"{c.scope}_features")(inputs)
    return inputs, keras.layers.Dense(c["units"])(x)


def two_towers(c):
    with tf.name_scope("user"):
        c.update(dimension=16, combiner="sqrtn")
        user_inputs, user = tower(["user_id", "history"], c)
    with tf.name_scope("item"):
        item_inputs, item = tower(["item_id", "genres"], c)
    return keras.Model(user_inputs | item_inputs, keras.layers.Dot(axes=1)([user, item]))


def made_up_ratings(rows=2048):
    """Users with an even id like the items with an even id, and odd ones the odd."""
    rng = np.random.default_rng(0)
    features = {
        key: rng.integers(count, size=(rows, 1 if key.endswith("_id") else 3))
        for key, count in NUM_IDS.items()
    }
    liked = features["user_id"] % 2 == features["item_id"] % 2
    return features, liked.astype("float32")


def main(overrides):
    keras.utils.set_random_seed(0)
    c = tfext.Config(DEFAULTS, overrides=overrides)
    c.lock()
    model, epochs = two_towers(c), c["epochs"]
    if unused := c.unused_overrides():
        sys.exit(f"Nothing read these overrides: {unused}")
    print(c.record())

    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(
        keras.optimizers.Adam(0.01), loss, metrics=[keras.metrics.BinaryAccuracy(threshold=0)]
    )
    history = model.fit(*made_up_ratings(), epochs=epochs, verbose=0).history
    print(f"Training accuracy: {history['binary_accuracy'][-1]:.3f}")


if __name__ == "__main__":
    main(sys.argv[1:])
