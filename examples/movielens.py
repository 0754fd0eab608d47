"""Trains a MovieLens model with tf_keras, moves it to Keras 3, exports it, and compares.

    python examples/movielens.py ml-latest-small

The data is GroupLens's (Harper and Konstan, 2015): https://grouplens.org/datasets/movielens/
This needs pandas and tf_keras. The model predicts whether a user gives a movie four stars or
more, from its genres and from the user's last movies, which share their table with it.
"""

import argparse
import tempfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
import tf_keras

import tfext

HISTORY = 10
BATCH = 512


def load(folder):
    """Padded features and labels, oldest rating first, and the genres."""
    movies = pd.read_csv(folder / "movies.csv", index_col="movieId")
    ratings = pd.read_csv(folder / "ratings.csv").sort_values("timestamp", kind="stable")
    by_user = ratings.groupby("userId")["movieId"]
    history = pd.concat([by_user.shift(n) for n in range(1, HISTORY + 1)], axis=1)
    genres = movies["genres"].str.split("|", expand=True).fillna("").loc[ratings["movieId"]]
    features = {
        "user": tf.constant(ratings[["userId"]]),
        "movie": tf.constant(ratings[["movieId"]]),
        "history": tf.constant(history.fillna(-1).to_numpy(np.int64)),
        "genres": tf.constant(genres.to_numpy(object)),
    }
    labels = tf.constant(ratings[["rating"]] >= 4, tf.float32)
    return features, labels, sorted(set(genres.to_numpy().flat) - {""})


def make_columns(fc, genres):
    """The columns of a row and those of a history, from either library's functions."""
    user = fc.categorical_column_with_hash_bucket("user", 2_000, tf.int64)
    movie = fc.categorical_column_with_hash_bucket("movie", 20_000, tf.int64)
    history = fc.sequence_categorical_column_with_hash_bucket("history", 20_000, tf.int64)
    genre = fc.categorical_column_with_vocabulary_list("genres", genres)
    candidate, watched = fc.shared_embeddings([movie, history], 16)
    return [fc.embedding_column(user, 16), fc.embedding_column(genre, 8), candidate], [watched]


def make_model(library, row_layer, history_layer):
    """The same model for tf_keras and for Keras 3."""

    class Ranker(library.Model):
        def __init__(self):
            super().__init__()
            self.row, self.history = row_layer, history_layer
            self.rnn = library.layers.GRU(16)
            self.hidden = library.layers.Dense(32, "relu")
            self.score = library.layers.Dense(1, "sigmoid")

        def call(self, features):
            steps, lengths = self.history(features)
            # A user's first rating has no history, and the GRU needs one step to skip.
            steps = tf.pad(steps, [[0, 0], [0, 1], [0, 0]])
            taste = self.rnn(steps, mask=tf.sequence_mask(lengths, tf.shape(steps)[1]))
            return self.score(self.hidden(tf.concat([self.row(features), taste], 1)))

    return Ranker()


def train_old_model(features, labels, genres, epochs):
    with tf.Graph().as_default():  # The old shared_embeddings refuses to run eagerly.
        row, history = make_columns(tf.feature_column, genres)
    layers = tf_keras.layers.DenseFeatures(row), tf_keras.experimental.SequenceFeatures(history)
    model = make_model(tf_keras, *layers)
    batches = tf.data.Dataset.from_tensor_slices((features, labels)).shuffle(len(labels), seed=0)
    batches = batches.batch(BATCH)
    model(next(iter(batches))[0])
    optimizer = tf_keras.optimizers.legacy.Adam(0.003)

    # tf_keras does not count a shared table among a model's weights, so `fit` would not train it.
    @tf.function(input_signature=batches.element_spec)
    def step(features, labels):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf_keras.losses.binary_crossentropy(labels, model(features)))
        weights = tape.watched_variables()
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    for batch in batches.repeat(epochs):
        step(*batch)
    return model


def as_examples(features):
    """One serialized tf.Example per row, without the padding."""
    examples = [tf.train.Example() for _ in range(len(features["user"]))]
    for key, rows in features.items():
        for example, row in zip(examples, rows.numpy().tolist(), strict=True):
            feature = example.features.feature[key]
            values = feature.bytes_list if rows.dtype == tf.string else feature.int64_list
            values.value.extend(value for value in row if value not in (b"", -1))
    return tf.constant([example.SerializeToString() for example in examples])


def main(folder, epochs=2):
    """Returns the old model's AUC, and each later stage's largest difference from it."""
    tf_keras.utils.set_random_seed(0)
    features, labels, genres = load(Path(folder))
    held_out = np.random.default_rng(0).random(len(labels)) < 0.1
    train, test = ({k: v[rows] for k, v in features.items()} for rows in (~held_out, held_out))
    old = train_old_model(train, labels[~held_out], genres, epochs)
    expected = old(test).numpy()
    auc = float(keras.metrics.AUC()(labels[held_out], expected))
    print(f"tf_keras: AUC {auc:.3f} on {len(expected)} held-out ratings")

    row, history = make_columns(tfext.feature_column, genres)
    new = make_model(keras, tfext.layers.DenseFeatures(row), tfext.layers.SequenceFeatures(history))
    new(test)
    with tempfile.TemporaryDirectory() as scratch:
        old.save_weights(f"{scratch}/old")
        print(tfext.migrate.load_weights(new, f"{scratch}/old"))
        tfext.export_saved_model(new, f"{scratch}/served")
        served = tf.saved_model.load(f"{scratch}/served")
    found = {
        "Keras 3": new(test),
        "served tensors": served.signatures["serving_default"](**test)["output_0"],
        "served examples": served.signatures["serving_examples"](as_examples(test))["output_0"],
    }
    differences = {name: float(np.abs(value - expected).max()) for name, value in found.items()}
    for name, difference in differences.items():
        print(f"{name}: largest difference {difference:.1e}")
    return auc, differences


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="holds ratings.csv and movies.csv")
    parser.add_argument("--epochs", type=int, default=2)
    main(**vars(parser.parse_args()))
