"""Times contestants in alternating rounds, since the machine's speed drifts."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from benchmarks.contestants import Contestant

WARM_UP = 30  # Steps, in which the largest table here is traced and moves to huge pages.


def seconds(run: Callable[..., Any], *args: Any) -> float:
    """How long `run` takes. It may return the seconds itself, to leave some of its work out."""
    start = time.perf_counter()
    return run(*args) or time.perf_counter() - start


def race(
    runs: dict[str, Callable[[int], Any]], turn: float, rounds: int, is_warm: bool = False
) -> dict[str, float]:
    """The median seconds per step. `run(n)` takes n steps, as many as fit into `turn` seconds."""
    steps = {}
    for name, run in runs.items():
        if not is_warm:
            run(WARM_UP)
        steps[name] = 4
        while (taken := seconds(run, steps[name])) < turn / 4:
            steps[name] *= min(16, math.ceil(turn / 3 / taken))
        steps[name] = max(4, round(steps[name] * turn / taken))
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            times[name].append(seconds(run, steps[name]) / steps[name])
    return {name: statistics.median(each) for name, each in times.items()}


def trainer(contestant: Contestant) -> Callable[[tf.data.Dataset], Callable[[int], None]]:
    """Gives, for a dataset, the function that takes training steps on it.

    The step holds its iterator, which keeps Python's handling of each key out of the time.
    """

    def on(dataset: tf.data.Dataset) -> Callable[[int], None]:
        batches = iter(contestant.prepare(dataset))
        step = tf.function(lambda: contestant.model.train_step(next(batches)), autograph=False)

        def run(steps: int) -> None:
            for _ in range(steps):
                step()

        return run

    return on
