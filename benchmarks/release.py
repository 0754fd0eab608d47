"""Races this checkout against another release of tfext, on the work of the other benchmarks.

python -m benchmarks.release FOLDER [--only WORD ...] [--rounds N]

FOLDER is a checkout of that release, with its kernels built. A ratio to a peer also moves with the
peer and the machine, so only such a race tells whether tfext has become slower.
"""

import argparse
import pkgutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.processes import Entrant, Process, started

ROOT = Path(__file__).resolve().parent.parent
ROWS = 200_000


class Case(NamedTuple):
    """A function of `benchmarks.jobs` with its arguments, and how many steps make a round."""

    title: str
    job: tuple[Any, ...]
    steps: int = 1


def cases(folder: str) -> Iterator[Case]:
    for workload, optimizer in [
        ("click", "Adagrad"),
        ("click", "LazyAdam"),
        ("wide", "Adagrad"),
        ("multi", "Adagrad"),
    ]:
        for batch, steps in (256, 60), (4096, 10):
            job = "steps", "tfext", workload, optimizer, batch
            yield Case(f"Step, {workload}, {optimizer}, batch {batch}", job, steps)
    dense = "steps", "tfext with Keras's Adam", "click", "LazyAdam", 256
    yield Case("Step, click, Keras's Adam, batch 256", dense, 6)
    for capacity in 10_000, 1_000_000:
        for batch, steps in (256, 120), (4096, 30):
            job = "dynamic_steps", capacity, batch
            yield Case(f"Step, dynamic, {capacity:,} rows, batch {batch}", job, steps)
    yield Case("First step, wide", ("first_step", "tfext"))
    for model, name in ("Keras model", "tfext"), ("ready model", "tfext's `dnn`"):
        for batch, steps in (512, 100), (4096, 20):
            job = "fit", name, "read", f"{folder}/8/*.csv", "Adagrad", batch
            yield Case(f"`fit` of a {model} from CSV, batch {batch}", job, steps)
    for extension in "csv", "parquet", "tfrecord":
        for count in 1, 8:
            for reader, order in ("read", "shuffled"), ("read_in_order", "in order"):
                job = "one_epoch", reader, f"{folder}/{count}/*.{extension}"
                yield Case(f"`read`, {count} {extension}, {order}", job)
    yield Case("`read`, one partition of 30", ("one_partition", f"{folder}/days"))
    yield Case("`adapt`, Parquet", ("adapt", f"{folder}/8/*.parquet"))
    yield Case("`predict`, Parquet", ("predict", f"{folder}/8/*.parquet"))
    for batch, steps in (1, 500), (256, 100):
        job = "requests", f"{folder}/8/*.tfrecord", batch
        yield Case(f"Serving `tf.Example`s, batch {batch}", job, steps)
    yield Case("Canned Estimator, batch 40", ("estimator_steps", f"{folder}/8/*.csv"), 500)


def job_of(checkout: str, name: str, *arguments: Any) -> Callable[[int], Any]:
    """Runs in a contestant's process, which has not imported tfext before its first job."""
    sys.path.insert(0, checkout)
    import tfext

    sys.path.remove(checkout)  # The benchmarks must be this checkout's on both sides.
    assert Path(tfext.__file__).is_relative_to(checkout), f"{checkout} holds no tfext."
    return pkgutil.resolve_name(f"benchmarks.jobs:{name}")(*arguments)


def medians(processes: dict[str, Process], case: Case, rounds: int) -> dict[str, float]:
    """The milliseconds of a step. The first round traces and warms up, and does not count."""
    times: dict[str, list[float]] = {name: [] for name in processes}
    for _ in range(rounds + 1):
        for name, process in processes.items():
            times[name].append(1000 * process.run(case.job, case.steps) / case.steps)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def main() -> None:
    from benchmarks.workloads import WRITERS, write_click_shards

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="words of the measures to take")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    entrants = {
        name: Entrant("benchmarks.release:job_of", [str(checkout)], python=sys.executable)
        for name, checkout in [("then", options.folder.resolve()), ("now", ROOT)]
    }
    with tempfile.TemporaryDirectory() as folder, started(entrants) as processes:
        for extension in WRITERS:
            for count in 1, 8:
                write_click_shards(Path(folder, str(count)), extension, ROWS, shards=count)
        for day in range(1, 31):
            write_click_shards(Path(folder, "days", f"day={day}"), "parquet", ROWS // 10, shards=2)
        print("| Measure | Now over then | Then, ms | Now, ms |\n|---|---|---|---|")
        for case in cases(folder):
            if any(word in case.title for word in options.only):
                then, now = medians(processes, case, options.rounds).values()
                print(f"| {case.title} | {now / then:.2f} | {then:.2f} | {now:.2f} |", flush=True)


if __name__ == "__main__":
    main()
