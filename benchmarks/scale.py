"""What grows with the columns or the vocabulary: `infer`, the export, and a second `predict`.

python -m benchmarks.scale [--only infer export again vocabulary] [--columns N] [--words N]

All times are CPU seconds.
"""

import argparse
import statistics
import tempfile
import tracemalloc
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.csv

import tfext
from benchmarks.memory import peak_bytes
from benchmarks.processes import in_fresh_process
from benchmarks.timing import cpu_seconds
from benchmarks.workloads import click_columns, click_table
from tfext import feature_column as fc


def wide_table(fields: int, rows: int) -> pa.Table:
    """Numbers and categories in turn, of which `infer` makes three columns for two fields."""
    rng, words = np.random.default_rng(0), np.array([f"word {n}" for n in range(30)])
    return pa.table(
        {
            f"f{n}": rng.normal(size=rows).round(2) if n % 2 else rng.choice(words, rows)
            for n in range(fields)
        }
    )


def infer(fields: int) -> None:
    """From CSV files of 2,000 rows. The narrow one goes before and after, as speeds drift."""
    with tempfile.TemporaryDirectory() as folder:
        narrow, wide = Path(folder, "narrow.csv"), Path(folder, "wide.csv")
        pyarrow.csv.write_csv(wide_table(fields // 10, 2000), narrow)
        pyarrow.csv.write_csv(wide_table(fields, 2000), wide)

        def seconds(path: Path) -> float:
            return cpu_seconds(lambda: fc.infer(path, progress=False))

        seconds(narrow)
        before, large, after = seconds(narrow), seconds(wide), seconds(narrow)
    small = (before + after) / 2
    print(f"infer: {small:.1f} s, and {large:.1f} s for {fields:,} fields: {large / small:.1f} x")


def export_alone(columns: int) -> tuple[float, float]:
    """Runs in a fresh process, and returns the time of the export and the peak memory in GB."""
    table = wide_table(2 * columns // 3 + 1, 200)
    model = tfext.models.dnn(fc.infer(table, progress=False)[:columns])
    model(next(iter(tfext.data.read(table, model.feature_columns))))  # As training shows its forms.
    with tempfile.TemporaryDirectory() as folder:
        seconds = cpu_seconds(lambda: tfext.export_saved_model(model, Path(folder, "1")))
    return seconds, peak_bytes() / 2**30


def export(columns: int) -> None:
    small, _ = in_fresh_process(export_alone, columns // 10)
    large, peak = in_fresh_process(export_alone, columns)
    print(
        f"export: {small:.1f} s, and {large:.1f} s for {columns:,} columns: {large / small:.1f} x, "
        f"in a process of {peak:.2f} GB"
    )


def first_and_later(model: keras.Model, rows: pa.Table) -> tuple[float, float]:
    """The time of the first `predict`, and the median of the next five."""
    first, *later = (
        cpu_seconds(lambda: tfext.predict(model, rows, progress=False)) for _ in range(6)
    )
    return first, statistics.median(later)


def again() -> None:
    """Another model goes first, so that no first call pays for starting TensorFlow."""
    rows, mixed = click_table(10), wide_table(14, 200)
    first_and_later(tfext.models.linear(click_columns(fc)), rows)
    cases = {
        "click": (tfext.models.dnn(click_columns(fc)), rows),
        "14 inferred fields": (tfext.models.dnn(fc.infer(mixed, progress=False)), mixed[:10]),
    }
    for name, (model, source) in cases.items():
        first, later = first_and_later(model, source)
        print(
            f"predict of 10 rows, {name}: {first:.2f} s, then {later:.4f} s: {later / first:.3f} x"
        )


def vocabulary(words: int) -> None:
    rows = pa.table({"word": [f"word {n}" for n in range(10)]})
    for size in 1000, words:
        listed = [f"word {n}" for n in range(size)]
        model = tfext.models.linear([fc.categorical_column_with_vocabulary_list("word", listed)])
        _, later = first_and_later(model, rows)
        tracemalloc.start()
        tfext.predict(model, rows, progress=False)
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        print(f"a later predict with {size:,} words: {later:.4f} s, {peak:.2f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=2000)
    parser.add_argument("--words", type=int, default=2_000_000)
    parts = {
        "again": again,
        "vocabulary": lambda: vocabulary(options.words),
        "infer": lambda: infer(options.columns),
        "export": lambda: export(options.columns),
    }
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name]()


if __name__ == "__main__":
    main()
