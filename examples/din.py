"""Ranks movies with attention over each user's history, or with DCN-v2.

    python examples/din.py ml-latest-small
    python examples/din.py ml-latest-small --model dcn

The data is GroupLens's (Harper and Konstan, 2015): https://grouplens.org/datasets/movielens/
The model predicts whether a user gives a movie four stars or more. Each user's ratings are split by
time: 72% to train on, 8% to tell when to stop, and 20% to test. This needs pandas.
"""

import argparse
from pathlib import Path

import keras
import pandas as pd

import tfext
from tfext import feature_column as fc


def load(folder):
    """The ratings with their user's earlier ones, as training, validation and test rows."""
    movies = pd.read_csv(folder / "movies.csv", converters={"genres": lambda text: text.split("|")})
    movies["year"] = movies.title.str.extract(r"\((\d{4})\)\s*$")[0].astype(float)
    rows = pd.read_csv(folder / "ratings.csv").merge(movies).sort_values(["userId", "timestamp"])
    rows = rows.assign(liked=rows.rating >= 4, stars=rows.rating - 3.5)
    by_user = rows.groupby("userId").stars
    so_far = pd.DataFrame({"count": by_user.cumcount(), "sum": by_user.cumsum() - rows.stars})
    earlier = so_far.groupby([rows.userId, rows.timestamp]).transform("first")
    rows = rows.assign(count=earlier["count"], mean=earlier["sum"] / earlier["count"].clip(1))
    age = (so_far["count"] / by_user.transform("size")).to_numpy()
    fields = ["movieId", "stars"]
    rows = tfext.data.history(rows, by="userId", time="timestamp", fields=fields, length=20)
    return [rows.filter((a <= age) & (age < b)) for a, b in [(0, 0.72), (0.72, 0.8), (0.8, 1)]]


def make_model(name, train):
    user = fc.categorical_column_with_hash_bucket("userId", 20_000, "int64")
    genres = fc.categorical_column_with_vocabulary_list("genres", fc.Vocabulary())
    year = fc.bucketized_column(
        fc.numeric_column("year", default_value=2000), [*range(1940, 2020, 5)]
    )
    columns = [fc.embedding_column(user, 16), fc.indicator_column(genres), year]
    columns = fc.adapt(columns, train, progress=False)
    movie = fc.categorical_column_with_hash_bucket("movieId", 200_000, "int64")
    if name == "dcn":
        logged = fc.Chain([fc.Log1p(), fc.Standardize()])
        running = [fc.numeric_column("mean"), fc.numeric_column("count", normalizer_fn=logged)]
        running = fc.adapt(running, train, progress=False)
        return tfext.models.dcn([*columns, fc.embedding_column(movie, 16), *running])
    seen = fc.sequence_categorical_column_with_hash_bucket("movieId_history", 200_000, "int64")
    movie, seen = fc.shared_embeddings([movie, seen], 16)
    stars = fc.sequence_numeric_column("stars_history")
    return tfext.models.din(columns, history=[seen, stars], candidate=[movie])


def main(folder, model="din", epochs=10, seed=0):
    """Returns the metrics on the test rows."""
    keras.utils.set_random_seed(seed)
    train, validation, test = load(Path(folder))
    ranker = make_model(model, train)
    stop = keras.callbacks.EarlyStopping("val_auc", mode="max", restore_best_weights=True)
    options = {"batch_size": 256, "epochs": epochs, "callbacks": [stop], "verbose": 2}
    ranker.fit(train, "liked", validation_data=(validation, "liked"), **options)
    report = tfext.evaluate(ranker, test, label="liked", group="userId")
    print(report)
    return report.metrics


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="holds ratings.csv and movies.csv")
    parser.add_argument("--model", choices=["din", "dcn"], default="din")
    parser.add_argument("--epochs", type=int, default=10, help="at most")
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
