"""Times `tfext.evaluate`, with a group and intervals, against `tfext.predict`; and its memory.

python -m benchmarks.evaluate [--rows N] [--only clicks ratings]
"""

import argparse
import time
from collections.abc import Callable

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

import tfext
from benchmarks.memory import peak_bytes_during, resident_bytes
from benchmarks.workloads import LABEL, NUMERIC, click_columns, click_model, click_table
from tfext import feature_column as fc

ROWS = {"ratings": 10_000_000, "clicks": 2_500_000}
CHUNK_ROWS = 250_000
ROWS_PER_USER = 50


def make_table(rows: int) -> pa.Table:
    """Chunks share most features, to save memory. Their scores, users and labels are their own."""
    random, chunk = np.random.default_rng(1), click_table(min(rows, CHUNK_ROWS))
    chunks = []
    for _ in range(-(-rows // len(chunk))):
        own = {
            NUMERIC[0]: random.standard_normal(len(chunk), np.float32),
            LABEL: random.random(len(chunk)) < 0.3,
            "user": random.integers(rows // ROWS_PER_USER, size=len(chunk)),
        }
        chunks.append(pa.table(dict(zip(chunk.column_names, chunk.columns, strict=True)) | own))
    return pa.concat_tables(chunks)[:rows]


def make_model(name: str) -> keras.Model:
    """The click model has 39 features. That for ratings has 5, and so scores far more quickly."""
    if name == "clicks":
        return click_model()
    user = fc.categorical_column_with_hash_bucket("user", 100_000, tf.int64)
    return tfext.models.dnn(
        [fc.embedding_column(user, 16), *click_columns(fc)[:2], *click_columns(fc)[-2:]]
    )


def measured(run: Callable[[], object]) -> tuple[float, float, float]:
    """Seconds on the clock and of the processor, and by how many MB the memory grew at its peak."""
    before, start, used = resident_bytes(), time.perf_counter(), time.process_time()
    grown = peak_bytes_during(run) - before
    return time.perf_counter() - start, time.process_time() - used, grown / 2**20


def compare(name: str, table: pa.Table) -> None:
    model = make_model(name)
    tfext.predict(model, table[:100], progress=False)  # Traces it for both.
    runs = {
        "predict": lambda: tfext.predict(model, table, keep=["user", LABEL], progress=False),
        "evaluate": lambda: tfext.evaluate(model, table, label=LABEL, group="user", progress=False),
    }
    found = {function: measured(run) for function, run in runs.items()}
    for function, (seconds, used, memory) in found.items():
        print(
            f"{name:8} {len(table):10,} rows  {function:9} {seconds:5.1f} s  "
            f"{seconds / found['predict'][0]:4.2f} x  "
            f"{used:5.1f} CPU-s  +{memory:,.0f} MB, {memory * 2**20 / len(table):.0f} bytes a row"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help=f"by default {ROWS}")
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS)
    options = parser.parse_args()
    for name in options.only:
        compare(name, make_table(options.rows or ROWS[name]))


if __name__ == "__main__":
    main()
