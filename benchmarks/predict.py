"""Times `tfext.predict` against `model.predict(read(...))`, and takes its memory and `infer`'s.

python -m benchmarks.predict [--rows N] [--rounds N] [--only speed predict-memory infer-memory]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import tfext
from benchmarks.memory import peak_bytes
from benchmarks.processes import in_fresh_process
from benchmarks.timing import median_seconds
from benchmarks.workloads import LABEL, click_model, click_table
from tfext import feature_column as fc

FILE_ROWS = 100_000
PEER = "model.predict(read(...))"


def write_files(folder: Path, rows: int) -> str:
    """Click rows, each with an id."""
    folder.mkdir()
    for number, start in enumerate(range(0, rows, FILE_ROWS)):
        table = click_table(min(FILE_ROWS, rows - start), seed=number)
        ids = pa.array(np.arange(start, start + len(table))).cast(pa.string())
        pyarrow.parquet.write_table(table.append_column("id", ids), folder / f"{number:04}.parquet")
    return str(folder / "*.parquet")


def speed(folder: Path, rows: int, rounds: int) -> None:
    """The peer is traced beforehand and writes nothing. `predict` traces in the first round."""
    files, model = write_files(folder / "speed", rows), click_model()

    def peer(batch_size: int) -> np.ndarray:
        data = tfext.data.read(files, model.feature_columns, batch_size=batch_size)
        return model.predict(data, verbose=0)

    def ours(to: Path | None) -> pa.Table | None:
        return tfext.predict(model, files, keep=["id"], to=to, progress=False)

    runs = {f"{PEER}, batch {size}": partial(peer, size) for size in (256, 1024, 4096)}
    runs["tfext.predict, to a table"] = partial(ours, None)
    for end in "parquet", "csv":
        runs[f"tfext.predict, to {end}"] = partial(ours, folder / f"s.{end}")
    expected = [peer(size) for size in (256, 1024, 4096)][0]
    times = median_seconds(runs, rounds)
    written = pyarrow.parquet.read_table(folder / "s.parquet")["score"]
    np.testing.assert_allclose(written, expected[:, 0], atol=1e-5)
    rates = {name: rows / seconds for name, seconds in times.items()}
    best = max(rate for name, rate in rates.items() if name.startswith(PEER))
    for name, rate in rates.items():
        print(f"{name:38} {rate:9,.0f} rows/s  {rate / best:4.2f} x")


def peak(function: str, files: str, to: Path) -> float:
    """Runs in a fresh process, and returns its peak memory in MB."""
    if function == "infer":
        fc.infer(files, exclude=[LABEL], progress=False)
    else:
        tfext.predict(click_model(), files, keep=["id"], to=to, progress=False)
    return peak_bytes() / 2**20


def memory(folder: Path, rows: int, functions: list[str]) -> None:
    sources = [write_files(folder / str(count), count) for count in (rows, 10 * rows)]
    for function in functions:
        to = folder / "s.parquet"
        small, large = (in_fresh_process(peak, function, files, to) for files in sources)
        print(f"{function}: {small:,.0f} MB, then {large:,.0f} MB: {large / small:.2f} x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["speed", "predict-memory", "infer-memory"]
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "speed" in options.only:
            speed(Path(folder), options.rows, options.rounds)
        if functions := [part.removesuffix("-memory") for part in options.only if part != "speed"]:
            memory(Path(folder), options.rows, functions)


if __name__ == "__main__":
    main()
