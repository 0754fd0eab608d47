"""Races a training step with dynamic vocabularies against the same step with hashed columns."""

import keras
import numpy as np
import tensorflow as tf

import tfext
from benchmarks.contestants import Contestant, trainer
from benchmarks.timing import race
from tfext import feature_column as fc

KEYS = ["user", "item"]
CAPACITIES = [10_000, 1_000_000]
BATCHES = 400


def contestant(ids: list[fc.CategoricalColumn]) -> Contestant:
    features = tfext.layers.DenseFeatures([fc.embedding_column(each, 16) for each in ids])
    dense = [keras.layers.Dense(units, "relu") for units in (256, 128)]
    model = keras.Sequential([features, *dense, keras.layers.Dense(1, "sigmoid")])
    model.compile(tfext.optimizers.Adagrad(), "binary_crossentropy")
    return Contestant(model)


def filled(capacity: int) -> Contestant:
    """A model whose vocabularies are full, so that every new id evicts another."""
    made = contestant([fc.categorical_column_with_dynamic_vocabulary(k, capacity) for k in KEYS])
    others = tf.strings.join(["old", tf.as_string(tf.range(capacity))])
    made.model.layers[0](dict.fromkeys(KEYS, others), training=True)
    return made


def stream(batch: int) -> tf.data.Dataset:
    """Zipf-distributed ids. Those past the first 10,000 never come again, even in a later pass."""
    ranks = np.random.default_rng(0).zipf(1.1, (BATCHES, len(KEYS), batch, 1)) % 2**40

    def named(step: tf.Tensor, ids: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        ids = tf.where(ids > 10_000, ids + step * 2**40, ids)
        features = dict(zip(KEYS, tf.unstack(tf.as_string(ids)), strict=True))
        return features, tf.cast(ids[0] % 2, tf.float32)

    return tf.data.Dataset.from_tensor_slices(ranks).repeat().enumerate().map(named).prefetch(2)


def main() -> None:
    for capacity in CAPACITIES:
        hashed = [fc.categorical_column_with_hash_bucket(key, capacity) for key in KEYS]
        steps = {"hashed": trainer(contestant(hashed)), "dynamic": trainer(filled(capacity))}
        for batch in 256, 4096:
            times = race({name: on(stream(batch)) for name, on in steps.items()}, 0.3, rounds=5)
            shown = " | ".join(f"{1000 * each:.2f}" for each in times.values())
            print(
                f"| {capacity:,} | {batch} | {shown} | {times['dynamic'] / times['hashed']:.2f} |"
            )


if __name__ == "__main__":
    main()
