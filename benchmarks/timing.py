"""Times contestants in alternating rounds, since the machine's speed drifts.

This file imports no framework, since PyTorch's contestant has an environment of its own.
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

WARM_UP = 30  # Steps, in which the largest table here is traced and moves to huge pages.


def cpu_seconds(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


def step_seconds(run: Callable[[int], Any], steps: int) -> float:
    """How long the steps take. `run` may return the seconds itself, to leave some work out."""
    start = time.perf_counter()
    return run(steps) or time.perf_counter() - start


def race(
    runs: dict[str, Callable[[int], Any]], turn: float, rounds: int, is_warm: bool = False
) -> dict[str, float]:
    """The median seconds per step. `run(n)` takes n steps, as many as fit into `turn` seconds."""
    steps = {}
    for name, run in runs.items():
        if not is_warm:
            run(WARM_UP)
        steps[name] = 4
        while (taken := step_seconds(run, steps[name])) < turn / 4:
            steps[name] *= min(16, math.ceil(turn / 3 / taken))
        steps[name] = max(4, round(steps[name] * turn / taken))
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            times[name].append(step_seconds(run, steps[name]) / steps[name])
    return {name: statistics.median(each) for name, each in times.items()}


def median_seconds(runs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """For work that has no steps: each runs whole, once a round."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}
