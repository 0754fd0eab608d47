"""Times `adapt` against `keras.utils.FeatureSpace.adapt`, and checks that they learn the same.

python -m benchmarks.adapt [--rows N] [--batch-size N] [--rounds N]
"""

import argparse
import contextlib
import functools
import io
import tempfile
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from benchmarks.timing import median_seconds
from benchmarks.workloads import CATEGORICAL, NUMERIC, WRITERS, click_table
from tfext import feature_column as fc

TOP_K = 10_000
BUCKETS = 32
PEER = "FeatureSpace.adapt, cached dataset"


def open_columns() -> dict[str, object]:
    columns: dict[str, object] = {}
    for key in CATEGORICAL:
        columns[key] = fc.categorical_column_with_vocabulary_list(key, fc.Vocabulary(top_k=TOP_K))
    for key in NUMERIC:
        columns[key] = fc.numeric_column(key, normalizer_fn=fc.Standardize())
        columns[f"{key}_bin"] = fc.bucketized_column(fc.numeric_column(key), fc.Quantiles(BUCKETS))
    return columns


def feature_space() -> keras.utils.FeatureSpace:
    space = keras.utils.FeatureSpace
    # Its limit counts the token for unknown values.
    features = {key: space.string_categorical(TOP_K + 1, output_mode="int") for key in CATEGORICAL}
    for key in NUMERIC:
        features[key] = space.float_normalized()
        features[f"{key}_bin"] = space.float_discretized(BUCKETS, output_mode="int")
    return space(features, output_mode="dict")


def check(columns: dict, space: keras.utils.FeatureSpace, table: pa.Table) -> None:
    theirs = space.preprocessors
    for key in CATEGORICAL:  # The two break ties differently, so compare the counts.
        counts = dict(zip(*table[key].value_counts().flatten(), strict=True))
        counts = {word.as_py(): count.as_py() for word, count in counts.items()}
        words = columns[key].vocabulary_list, theirs[key].get_vocabulary()[1:]
        np.testing.assert_equal(*([counts[word] for word in each] for each in words))
    for key in NUMERIC:
        ours = columns[key].normalizer_fn
        expected = np.ravel([theirs[key].mean, theirs[key].variance])
        np.testing.assert_allclose([ours.mean, ours.variance], expected, atol=1e-4)
        cuts = columns[f"{key}_bin"].boundaries, theirs[f"{key}_bin"].bin_boundaries
        ranks = np.searchsorted(np.sort(table[key]), cuts) / len(table)
        np.testing.assert_allclose(*ranks, atol=0.02)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--batch-size", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    table = click_table(options.rows)
    tensors = {key: tf.constant(table[key].to_numpy()[:, None]) for key in NUMERIC + CATEGORICAL}
    tensors |= {f"{key}_bin": tensors[key] for key in NUMERIC}  # It learns one thing per key.
    dataset = tf.data.Dataset.from_tensor_slices(tensors).batch(options.batch_size).cache()
    for _ in dataset:  # Fills the cache, so that neither pays for batching.
        pass

    spaces = [feature_space() for _ in range(options.rounds)]
    unadapted = iter(spaces)
    results = []

    def ours(source: object) -> None:
        results.append(fc.adapt(open_columns(), source, progress=False))

    # FeatureSpace draws a bar for each feature.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        sources = {"cached dataset": dataset, "Arrow table": table}
        for extension in ("parquet", "csv"):
            sources[extension] = Path(folder, f"click.{extension}")
            WRITERS[extension](table, sources[extension])
        runs = {PEER: lambda: next(unadapted).adapt(dataset)}
        runs |= {f"adapt, {name}": functools.partial(ours, each) for name, each in sources.items()}
        times = median_seconds(runs, options.rounds)

    for name, seconds in times.items():
        print(f"{name:36} {seconds:6.2f} s  {times[PEER] / seconds:5.1f} x")
    assert all(result == results[0] for result in results)
    check(results[0], spaces[-1], table)


if __name__ == "__main__":
    main()
