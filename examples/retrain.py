"""Retrains a MovieLens model period by period in four ways, and scores each on the next period.

    python examples/retrain.py ml-latest-small

The data is GroupLens's (Harper and Konstan, 2015): https://grouplens.org/datasets/movielens/
This needs pandas. The model predicts whether a user gives a movie four stars or more.
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import tfext
from tfext import feature_column as fc

ROWS = {"userId": 1_000, "movieId": 10_000}  # A little more than there are in the end.


def make_model(ids):
    keras.utils.set_random_seed(0)
    return tfext.models.wide_and_deep(ids, [fc.embedding_column(each, 8) for each in ids])


def learned(key):
    words = fc.Vocabulary()
    return fc.categorical_column_with_vocabulary_list(key, words, tf.int64, num_oov_buckets=1)


def from_nothing(model, today, history):
    """New vocabularies and weights, from all periods so far."""
    return make_model(fc.adapt([learned(key) for key in ROWS], history, progress=False)), history


def hashed(model, today, history):
    ids = [fc.categorical_column_with_hash_bucket(key, ROWS[key], tf.int64) for key in ROWS]
    return model or make_model(ids), today


def warm_start(model, today, history):
    ids = model.wide.feature_columns if model else [learned(key) for key in ROWS]
    new = make_model(fc.adapt(ids, today, extend=True, progress=False))
    if model:
        tfext.warm_start(new, model)
    return new, today


def dynamic(model, today, history):
    column = fc.categorical_column_with_dynamic_vocabulary
    return model or make_model([column(key, ROWS[key], dtype=tf.int64) for key in ROWS]), today


def retrain(way, periods, epochs):
    """The AUC on each period after the first, and the seconds that all training took."""
    model, scores, seconds = None, [], 0.0
    for day, tomorrow in enumerate(periods[1:]):
        start = time.perf_counter()
        model, rows = way(model, periods[day], pd.concat(periods[: day + 1]))
        columns = model.feature_columns
        batches = tfext.data.read(
            rows, columns, label="liked", shuffle=True, seed=day, epochs=epochs
        )
        model.fit(batches, shuffle=False, verbose=0)
        seconds += time.perf_counter() - start
        test = tfext.data.read(tomorrow, columns, label="liked", batch_size=4096)
        scores.append(model.evaluate(test, return_dict=True, verbose=0)["auc"])
    return scores, seconds


def main(folder, count=10, epochs=2):
    ratings = pd.read_csv(Path(folder) / "ratings.csv").sort_values("timestamp", kind="stable")
    ratings["liked"] = ratings["rating"] >= 4
    periods = [ratings.iloc[rows] for rows in np.array_split(np.arange(len(ratings)), count)]
    results = {}
    for way in from_nothing, hashed, warm_start, dynamic:
        scores, seconds = results[way.__name__] = retrain(way, periods, epochs)
        each = " ".join(f"{score:.3f}" for score in scores)
        print(f"{way.__name__:12} AUC {np.mean(scores):.4f} ({each}), {seconds:.1f} s of training")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="holds ratings.csv")
    main(parser.parse_args().folder)
