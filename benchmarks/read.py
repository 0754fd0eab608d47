"""Reading speed and memory on the click workload: python -m benchmarks.read"""

import argparse
import functools
import glob
import itertools
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import tensorflow as tf

import tfext
from benchmarks.memory import peak_bytes
from benchmarks.processes import in_fresh_process
from benchmarks.workloads import (
    CATEGORICAL,
    LABEL,
    NUMERIC,
    WRITERS,
    click_columns,
    click_table,
    write_click_shards,
)

COLUMNS = click_columns(tfext.feature_column)
CSV_DEFAULTS = [0.0] * (1 + len(NUMERIC)) + [""] * len(CATEGORICAL)
AUTOTUNE = tf.data.AUTOTUNE
Reader = Callable[[str, int], tf.data.Dataset]
Shards = Callable[[str, int], str]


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


def read_in_order(pattern: str, batch_size: int) -> tf.data.Dataset:
    return tfext.data.read(pattern, COLUMNS, label=LABEL, batch_size=batch_size)


def parse_example(pattern: str, batch_size: int, shuffle: bool = True) -> tf.data.Dataset:
    """Records, shuffle, batch, `parse_example`."""
    spec = tfext.feature_column.make_parse_example_spec(COLUMNS)
    spec[LABEL] = tf.io.FixedLenFeature([], tf.int64)

    def parse(records: tf.Tensor) -> tuple[dict[str, Any], tf.Tensor]:
        features = tf.io.parse_example(records, spec)
        return features, features.pop(LABEL)

    records = tf.data.TFRecordDataset(sorted(glob.glob(pattern)))
    if shuffle:
        files = tf.data.Dataset.list_files(pattern)
        records = files.interleave(tf.data.TFRecordDataset, cycle_length=8).shuffle(10_000)
    return records.batch(batch_size).map(parse, AUTOTUNE).prefetch(AUTOTUNE)


def parse_example_in_order(pattern: str, batch_size: int) -> tf.data.Dataset:
    return parse_example(pattern, batch_size, shuffle=False)


Contestant = tuple[str, Reader]
RATIOS: dict[str, list[tuple[Contestant, Contestant]]] = {
    "csv": [
        (("csv", read), ("csv", make_csv_dataset)),
        (("csv", read), ("csv", tuned_decode_csv)),
    ],
    "parquet": [(("parquet", read), ("csv", tuned_decode_csv))],
    "tfrecord": [
        (("tfrecord", read), ("tfrecord", make_batched_features_dataset)),
        (("tfrecord", read), ("tfrecord", parse_example)),
        (("tfrecord", read_in_order), ("tfrecord", parse_example_in_order)),
    ],
}
PARTS = [*RATIOS, "arrow", "table", "where", "wide", "vocabulary", "memory"]


def seconds(dataset: tf.data.Dataset, rows: int) -> float:
    """The time to the last batch. Closing an autotuned iterator may take as long again."""
    start = end = time.perf_counter()
    seen = 0
    for _, labels in dataset:
        seen, end = seen + len(labels), time.perf_counter()
    assert seen == rows, f"{seen} of {rows} rows came"
    return end - start


def cpu_seconds(run: Callable[..., object], *arguments: object) -> float:
    """Of all threads together."""
    start = time.process_time()
    run(*arguments)
    return time.process_time() - start


def medians(runs: Mapping[Any, Callable[[], float]], rounds: int) -> dict[Any, float]:
    times = [[run() for run in runs.values()] for _ in range(rounds)]
    return dict(zip(runs, map(statistics.median, zip(*times, strict=True)), strict=True))


def compare(shards: Shards, parts: list[str], rows: int, batch_size: int, rounds: int) -> None:
    pairs = [pair for part in parts for pair in RATIOS[part]]
    names = {each: f"{each[1].__name__} ({each[0]})" for pair in pairs for each in pair}
    datasets = {(kind, reader): reader(shards(kind, rows), batch_size) for kind, reader in names}
    times = medians({k: functools.partial(seconds, d, rows) for k, d in datasets.items()}, rounds)
    print(f"{rows:,} rows, batch {batch_size}, median of {rounds} alternating rounds")
    for each, name in names.items():
        print(f"  {name:42}{rows / times[each]:10,.0f} rows/s")
    for ours, peer in pairs:
        print(f"  {names[ours]} is {times[peer] / times[ours]:.2f} times {names[peer]}")


def over_arrow(pattern: str, rows: int, batch_size: int, rounds: int) -> None:
    def arrow_alone() -> None:
        for path in glob.glob(pattern):
            table = pyarrow.parquet.read_table(path, use_threads=False)
            table.take(np.random.default_rng(0).permutation(len(table)))

    dataset = read(pattern, batch_size)
    runs = {
        "read": lambda: cpu_seconds(seconds, dataset, rows),
        "Arrow": lambda: cpu_seconds(arrow_alone),
    }
    ours, arrow = (1e9 * each / (40 * rows) for each in medians(runs, 2 * rounds).values())
    print(
        f"shuffled Parquet, CPU time a cell: {ours:.0f} ns by `read`, {arrow:.0f} ns by Arrow "
        f"alone ({ours / arrow:.2f} times)"
    )


def small_table(rounds: int) -> None:
    """What a call and an epoch cost however few the rows are."""
    table = click_table(100)
    call = functools.partial(tfext.data.read, table, COLUMNS, label=LABEL, shuffle=True)
    dataset = call()
    runs = {"call": lambda: cpu_seconds(call), "epoch": lambda: cpu_seconds(list, dataset)}
    opening, epoch = (1e3 * each for each in medians(runs, rounds).values())
    print(f"a table of 100 rows, CPU time: {opening:.0f} ms to call, {epoch:.0f} ms an epoch")


def one_partition(folder: Path, rows: int, batch_size: int, rounds: int) -> None:
    """From the call of `read` to its last batch."""
    for day in range(1, 31):
        if not (folder / f"day={day}").exists():
            write_click_shards(folder / f"day={day}", "parquet", rows, shards=2)

    def run(source: Path, **options: Any) -> float:
        start = time.perf_counter()
        dataset = tfext.data.read(source, COLUMNS, label=LABEL, batch_size=batch_size, **options)
        return time.perf_counter() - start + seconds(dataset, rows)

    runs = {
        "where": lambda: run(folder, where=pc.field("day") == 17),
        "folder": lambda: run(folder / "day=17"),
    }
    where, alone = medians(runs, rounds).values()
    print(
        f"one partition of 30, {rows:,} rows: {where:.2f} s by `where`, {alone:.2f} s by its "
        f"folder ({where / alone:.2f} times)"
    )


def many_fields(folder: Path, cells: int, batch_size: int) -> None:
    """The click rows' fields, and the same fields 50 times over, in a second pass each."""
    tables = {copies: click_table(cells // (40 * copies)) for copies in (1, 50)}
    for extension, shuffle in itertools.product(["parquet", "csv"], [False, True]):
        times = []
        for copies, table in tables.items():
            path = folder / f"wide-{cells}-{copies}.{extension}"
            label, *keys = (f"{key}_{n}" for n in range(copies) for key in table.column_names)
            if not path.exists():
                WRITERS[extension](pa.table(table.columns * copies, [label, *keys]), path)
            fc = tfext.feature_column
            hashed = functools.partial(fc.categorical_column_with_hash_bucket, hash_bucket_size=9)
            wanted = [hashed(key) if key[0] == "C" else fc.numeric_column(key) for key in keys]
            dataset = tfext.data.read(
                path, wanted, label=label, batch_size=batch_size, shuffle=shuffle
            )
            seconds(dataset, len(table))
            start = time.process_time()
            times.append([seconds(dataset, len(table)), time.process_time() - start])
        (narrow, narrow_cpu), (wide, wide_cpu) = 1e9 * np.array(times) / cells
        print(
            f"{extension}, shuffle={shuffle}, {cells:,} cells: {narrow:.0f} ns each with 40 "
            f"fields, {wide:.0f} ns with 2,000 ({wide / narrow:.2f} times; in CPU time "
            f"{wide_cpu / narrow_cpu:.2f})"
        )


def large_vocabulary(size: int, rounds: int) -> None:
    """From the call of `read` to its last batch, for a column that has been read before."""
    table, runs, peaks = pa.table({"word": ["w1", "w2", "other", "007"]}), {}, []
    for count in 20, size:
        words = [f"w{number}" for number in range(count)]
        column = tfext.feature_column.categorical_column_with_vocabulary_list("word", words)

        def run(column: Any = column) -> None:
            list(tfext.data.read(table, [column]))

        run()
        tracemalloc.start()
        run()
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
        runs[count] = functools.partial(cpu_seconds, run)
    few, many = (1e3 * each for each in medians(runs, 2 * rounds).values())
    print(
        f"a later `read` with 20 to {size:,} words: {few:.0f} to {many:.0f} ms "
        f"({many / few:.2f} times), {peaks[0]:.1f} to {peaks[1]:.1f} MB of Python's memory"
    )


def one_pass(pattern: str, rows: int, batch_size: int) -> tuple[float, float]:
    """Returns the seconds of a pass after a short warm-up, and the process's peak memory in MB."""
    next(iter(tfext.data.read(pattern, COLUMNS)))
    elapsed = seconds(read(pattern, batch_size), rows)
    return elapsed, peak_bytes() / 2**20


def scale(shards: Shards, extension: str, rows: int, batch_size: int) -> None:
    results = []
    for count in rows, 10 * rows:
        results.append(in_fresh_process(one_pass, shards(extension, count), count, batch_size))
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
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", nargs="+", choices=WRITERS, help="only grow the rows ten times")
    parser.add_argument("--folder", type=Path, help="keep the files here for the next run")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        root, parts = options.folder or Path(scratch), [] if options.scale else options.only
        sizes = options.batch_size, options.rounds

        @functools.cache
        def shards(extension: str, rows: int) -> str:
            folder = root / f"{extension}-{rows}-{options.shards}"
            if len(list(folder.glob("*"))) < options.shards:
                write_click_shards(folder, extension, rows, shards=options.shards)
            return str(folder) + "/*"

        if races := [part for part in parts if part in RATIOS]:
            compare(shards, races, options.rows, *sizes)
        if "arrow" in parts:
            over_arrow(shards("parquet", options.rows), options.rows, *sizes)
        if "table" in parts:
            small_table(options.rounds)
        if "where" in parts:
            one_partition(root / f"lake-{options.rows}", options.rows // 10, *sizes)
        if "wide" in parts:
            many_fields(root, 200 * options.rows, options.batch_size)
        if "vocabulary" in parts:
            large_vocabulary(10 * options.rows, options.rounds)
        for extension in options.scale or ["parquet"] * ("memory" in parts):
            scale(shards, extension, options.rows, options.batch_size)


if __name__ == "__main__":
    main()
