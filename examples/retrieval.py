"""Two-tower retrieval: which of all movies will a user rate next?

    python examples/retrieval.py ml-latest-small

The data is GroupLens's (Harper and Konstan, 2015): https://grouplens.org/datasets/movielens/
One tower makes a vector of a user's last movies, and the other of a movie and its genres. They
train on the first 72% of each user's ratings, and are tested on the last 20%. This needs pandas.
"""

import argparse
from pathlib import Path

import keras
import pandas as pd

import tfext
from tfext import feature_column as fc


def main(folder, epochs=3, seed=0):
    """Returns the recall at 100 of the towers, and that of the most rated movies."""
    keras.utils.set_random_seed(seed)
    movies = pd.read_csv(Path(folder, "movies.csv"), converters={"genres": lambda x: x.split("|")})
    rows = pd.read_csv(Path(folder, "ratings.csv")).merge(movies)
    age = rows.groupby("userId").timestamp.rank(method="first", pct=True).to_numpy()
    events = tfext.data.history(rows, by="userId", time="timestamp", fields="movieId", length=20)

    keys = "movieId_history", "movieId"
    ids = [fc.categorical_column_with_vocabulary_list(key, movies.movieId) for key in keys]
    seen, movie = fc.shared_embeddings(ids, 32)
    genres = fc.embedding_column(fc.categorical_column_with_hash_bucket("genres", 1000), 8)
    model = tfext.models.two_tower([seen], [movie, genres], item_id="movieId")
    model.fit(events.filter(age <= 0.72), batch_size=512, epochs=epochs, verbose=2)

    index = model.index(movies, id="movieId", k=100)
    report = tfext.evaluate(index, events.filter(age > 0.8), label="movieId", k=100)
    most_rated = rows.movieId[age <= 0.72].value_counts().index[:100]
    baseline = rows.movieId[age > 0.8].isin(most_rated).mean()
    print(f"{report}\nThe 100 most rated movies have a recall of {baseline:.3f}.")
    return report.metrics["recall"], baseline


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="holds ratings.csv and movies.csv")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
