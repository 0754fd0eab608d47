"""Reading speed and memory on the click workload, shuffled: python -m benchmarks.read"""

import argparse
import concurrent.futures
import functools
import glob
import multiprocessing
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

import tfext
from benchmarks.workloads import (
    CATEGORICAL,
    LABEL,
    NUMERIC,
    WRITERS,
    click_columns,
    write_click_shards,
)

COLUMNS = click_columns(tfext.feature_column)
CSV_DEFAULTS = [0.0] * (1 + len(NUMERIC)) + [""] * len(CATEGORICAL)
AUTOTUNE = tf.data.AUTOTUNE
Reader = Callable[[str, int], tf.data.Dataset]


def read(pattern: str, batch_size: int) -> tf.data.Dataset:
    return tfext.data.read(pattern, COLUMNS, label=LABEL, batch_size=batch_size, shuffle=True)


def make_csv_dataset(pattern: str, batch_size: int) -> tf.data.Dataset:
    return tf.data.experimental.make_csv_dataset(
        pattern, batch_size, column_defaults=CSV_DEFAULTS, label_name=LABEL, num_epochs=1
    )


def tuned_decode_csv(pattern: str, batch_size: int) -> tf.data.Dataset:
    """Lines, shuffle, batch, `decode_csv`."""

    def decode(lines: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        label, *values = tf.io.decode_csv(lines, CSV_DEFAULTS)
        return dict(zip(NUMERIC + CATEGORICAL, values, strict=True)), label

    files = tf.data.Dataset.list_files(pattern)
    lines = files.interleave(lambda path: tf.data.TextLineDataset(path).skip(1), cycle_length=8)
    return lines.shuffle(10_000).batch(batch_size).map(decode, AUTOTUNE).prefetch(AUTOTUNE)


def make_batched_features_dataset(pattern: str, batch_size: int) -> tf.data.Dataset:
    spec = tfext.feature_column.make_parse_example_spec(COLUMNS)
    spec[LABEL] = tf.io.FixedLenFeature([], tf.int64)
    return tf.data.experimental.make_batched_features_dataset(
        glob.glob(pattern), batch_size, spec, label_key=LABEL, num_epochs=1
    )


CONTESTANTS: list[tuple[str, Reader]] = [
    ("csv", make_csv_dataset),
    ("csv", tuned_decode_csv),
    ("csv", read),
    ("parquet", read),
    ("tfrecord", make_batched_features_dataset),
    ("tfrecord", read),
]
RATIOS = [(2, 0), (2, 1), (3, 1), (5, 4)]


def seconds(dataset: tf.data.Dataset, rows: int) -> float:
    """The time to the last batch. Closing an autotuned iterator may take as long again."""
    start = end = time.perf_counter()
    seen = 0
    for _, labels in dataset:
        seen, end = seen + len(labels), time.perf_counter()
    assert seen == rows, f"{seen} of {rows} rows came"
    return end - start


def compare(shards: Callable[[str, int], str], rows: int, batch_size: int, rounds: int) -> None:
    names = [f"{reader.__name__} ({extension})" for extension, reader in CONTESTANTS]
    datasets = [reader(shards(extension, rows), batch_size) for extension, reader in CONTESTANTS]
    times = [[seconds(dataset, rows) for dataset in datasets] for _ in range(rounds)]
    speeds = [rows / statistics.median(column) for column in zip(*times, strict=True)]
    print(f"{rows:,} rows, batch {batch_size}, median of {rounds} alternating rounds")
    for name, speed in zip(names, speeds, strict=True):
        print(f"  {name:42}{speed:10,.0f} rows/s")
    for ours, peer in RATIOS:
        print(f"  {names[ours]} is {speeds[ours] / speeds[peer]:.1f} times {names[peer]}")


def one_pass(pattern: str, rows: int, batch_size: int) -> tuple[float, float]:
    """Returns the seconds of a pass after a short warm-up, and the process's peak memory in MB."""
    next(iter(tfext.data.read(pattern, COLUMNS)))
    elapsed = seconds(read(pattern, batch_size), rows)
    # Not getrusage, whose peak includes that of the parent process.
    [peak] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return elapsed, int(peak) / 1024


def scale(shards: Callable[[str, int], str], extension: str, rows: int, batch_size: int) -> None:
    results = []
    for count in rows, 10 * rows:
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, context) as fresh:
            job = fresh.submit(one_pass, shards(extension, count), count, batch_size)
            results.append(job.result())
    (short, small), (long, large) = results
    print(
        f"{extension}, {rows:,} to {10 * rows:,} rows: {short:.2f} to {long:.2f} s "
        f"({long / short:.1f} times), {small:.0f} to {large:.0f} MB ({large / small - 1:+.0%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--batch-size", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shards", type=int, default=8)
    parser.add_argument("--scale", nargs="+", choices=WRITERS, help="grow the rows ten times")
    parser.add_argument("--folder", type=Path, help="keep the files here for the next run")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:

        @functools.cache
        def shards(extension: str, rows: int) -> str:
            folder = (options.folder or Path(scratch)) / f"{extension}-{rows}-{options.shards}"
            if len(list(folder.glob("*"))) < options.shards:
                write_click_shards(folder, extension, rows, shards=options.shards)
            return str(folder) + "/*"

        for extension in options.scale or []:
            scale(shards, extension, options.rows, options.batch_size)
        if not options.scale:
            compare(shards, options.rows, options.batch_size, options.rounds)


if __name__ == "__main__":
    main()
