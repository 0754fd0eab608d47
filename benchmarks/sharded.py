"""Sharded against replicated tables, in real processes on loopback: memory, time and traffic."""

import argparse
import contextlib
import functools
import itertools
import json
import os
import re
import resource
import signal
import socket
import stat
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import tfext
from benchmarks.batches import untuned
from benchmarks.memory import mapped_bytes, peak_bytes_during, resident_bytes
from benchmarks.workloads import (
    CATEGORICAL,
    DIMENSION,
    LABEL,
    click_columns,
    click_model,
    click_table,
)
from tfext import feature_column as fc
from tfext._compat import build_for
from tfext._training import Loop, WorkerInput
from tfext._training.workers.steps import train_step_of

BATCHES = 12
# How many times its share a worker may map above the idle process. The whole is 4, and oneDNN's
# allocator maps regions of doubling size, most of which it never touches.
CAP = 3.5
KINDS = {"replicated": False, "sharded": True}


def own_batches(rank: int, size: int) -> tf.data.Dataset:
    table = click_table(BATCHES * size, seed=rank)
    batches = list(tfext.data.read(table, click_columns(fc), label=LABEL, batch_size=size))
    stacked = tf.nest.map_structure(lambda *parts: tf.stack(parts), *batches)
    return tf.data.Dataset.from_tensor_slices(stacked).cache().repeat().with_options(untuned())


def bytes_sent() -> int:
    """What the kernel has sent through this process's TCP connections."""
    total = 0
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                with socket.socket(fileno=os.dup(descriptor)) as own:
                    info = own.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
                    total += struct.unpack_from("Q", info, 120)[0]  # tcpi_bytes_acked
    return total


def memory(strategy: Any, buckets: int, kind: str, folder: str) -> dict[str, float]:
    """Peaks above the idle process, under a cap."""
    workers, models = strategy.num_replicas_in_sync, []
    data = own_batches(strategy.cluster_resolver.task_id, 4096 // workers)
    share = len(CATEGORICAL) * buckets * DIMENSION * 8 // workers  # With Adagrad's state.
    idle, cap = resident_bytes(), mapped_bytes() + int(CAP * share)
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))

    def build() -> None:
        with strategy.scope():
            models.append(click_model(buckets=buckets, shard_tables=KINDS[kind]))

    def fit(**options: Any) -> Callable[[], Any]:
        options |= {"steps_per_epoch": BATCHES, "verbose": 0}
        return lambda: tfext.distribute.fit(models[0], lambda _: data, **options)

    phases = {
        "building": build,
        "training and saving": fit(epochs=2, checkpoint_dir=folder),
        "restoring and training": fit(epochs=3, checkpoint_dir=folder),
    }
    peaks = {name: peak_bytes_during(work) - idle for name, work in phases.items()}
    return {"share": share} | peaks


def export(strategy: Any, buckets: int, folder: str) -> dict[str, float]:
    def work() -> None:
        make_model = functools.partial(click_model, buckets=buckets, shard_tables=True)
        model = tfext.distribute.load(make_model, folder, tables="int8")
        tfext.export_saved_model(model, f"{folder}/served")

    idle = resident_bytes()
    return {
        "float32 tables": len(CATEGORICAL) * buckets * DIMENSION * 4,
        "peak": peak_bytes_during(work) - idle,
    }


def steps(strategy: Any, buckets: int, rounds: int) -> dict[str, Any]:
    """By global batch: the steps of `fit`, for the two kinds in alternating rounds."""
    workers, runs, results = strategy.num_replicas_in_sync, {}, {}
    for kind, shard_tables in KINDS.items():
        with strategy.scope():
            model = click_model(buckets=buckets, shard_tables=shard_tables)
            model.optimizer.build(model.trainable_variables)
        runs[kind] = Loop(train_step_of(model), strategy), model
    for batch in 256, 4096:
        data = own_batches(strategy.cluster_resolver.task_id, batch // workers)
        shard, streams = WorkerInput(strategy, lambda _, data=data: data), {}
        for kind, (run, model) in runs.items():
            build_for(model, data.element_spec)
            streams[kind] = map(run.run, itertools.repeat(shard.batches()), itertools.repeat(1))
        seconds, sent = {kind: [] for kind in KINDS}, {}
        for _ in range(rounds + 1):  # The first traces and warms up.
            for kind, stream in streams.items():
                before, start = bytes_sent(), time.perf_counter()
                for _ in range(BATCHES):
                    next(stream)
                seconds[kind].append((time.perf_counter() - start) / BATCHES)
                sent[kind] = (bytes_sent() - before) / BATCHES
        results[batch] = {
            "seconds": {kind: statistics.median(each[1:]) for kind, each in seconds.items()},
            "sent": sent,
            "formula": formula(model, data, buckets, workers),
        }
    return results


def formula(model: Any, data: tf.data.Dataset, buckets: int, workers: int) -> dict[str, float]:
    """The bytes of docs/performance.md, for a worker whose batch has that many distinct ids."""
    distinct = sum(
        len(np.unique(tf.strings.to_hash_bucket_fast(features[key], buckets)))
        for features, _ in data.take(BATCHES)
        for key in CATEGORICAL
    )
    distinct /= BATCHES
    dense = model.count_params() - model.deep.count_params()
    total = (workers - 1) / workers * (distinct * (8 * DIMENSION + 4) + 8 * dense)
    return {"distinct": distinct, "dense": dense, "bytes": total}


def on_workers(count: int, job: Callable[..., Any], **arguments: Any) -> list[Any]:
    """Each worker's result. If one fails, the error holds its output."""
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("localhost", 0))) for _ in range(count)
        ]
        cluster = {"worker": [f"localhost:{each.getsockname()[1]}" for each in servers]}
    command = [sys.executable, "-m", __spec__.name, "--job", json.dumps([job.__name__, arguments])]
    with contextlib.ExitStack() as stack:
        started = []
        for index in range(count):
            config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
            variables = {"TF_CONFIG": json.dumps(config)} if count > 1 else {}
            variables |= {"no_proxy": "localhost", "TF_CPP_MIN_LOG_LEVEL": "2"}
            log = stack.enter_context(tempfile.TemporaryFile("w+"))
            worker = subprocess.Popen(command, env=os.environ | variables, stdout=log, stderr=log)
            stack.callback(worker.wait)
            stack.callback(worker.kill)
            started.append((worker, log))
        while None in (codes := [worker.poll() for worker, _ in started]) and not any(codes):
            time.sleep(0.1)
        texts = [log.seek(0) or log.read() for _, log in started]
    if any(codes):
        raise ChildProcessError(next(text for text, code in zip(texts, codes, strict=True) if code))
    return [json.loads(re.findall("^result (.*)", text, re.MULTILINE)[0]) for text in texts]


def show_memory(buckets: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        try:
            on_workers(4, memory, buckets=buckets, kind="replicated", folder=f"{folder}/other")
            print("Replicated: trains under the cap.")
        except ChildProcessError as error:
            if not re.search("OOM when allocating|ResourceExhausted|bad_alloc", str(error)):
                raise
            print("Replicated: runs out of memory under the cap.")
        results = on_workers(4, memory, buckets=buckets, kind="sharded", folder=folder)
        for name in results[0]:
            most = max(each[name] for each in results)
            print(f"| {name} | {most / 1e9:.2f} GB | {most / results[0]['share']:.2f} |")
        for name, size in on_workers(1, export, buckets=buckets, folder=folder)[0].items():
            print(f"| int8 export, {name} | {size / 1e9:.2f} GB |")


def show_steps(workers: int, buckets: int, rounds: int) -> None:
    results = on_workers(workers, steps, buckets=buckets, rounds=rounds)
    for batch, first in results[0].items():
        replicated, sharded = first["seconds"].values()
        cells = [workers, batch, f"{replicated * 1e3:.1f}", f"{sharded * 1e3:.1f}"]
        cells += [f"{sharded / replicated:.2f}", f"{first['formula']['distinct']:,.0f}"]
        sizes = [statistics.mean(each[batch]["sent"][kind] for each in results) for kind in KINDS]
        sizes.append(statistics.mean(each[batch]["formula"]["bytes"] for each in results))
        print("|", " | ".join(map(str, [*cells, *(f"{size / 1e6:.2f}" for size in sizes)])), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["memory", "steps"])
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 4], help="for the steps")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--buckets", type=int, default=1_000_000, help="for the memory")
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        signal.alarm(600)  # A worker outlives its parent, and TensorFlow catches SIGTERM.
        name, arguments = options.job
        strategy = "TF_CONFIG" in os.environ and tf.distribute.MultiWorkerMirroredStrategy()
        print("result", json.dumps(globals()[name](strategy, **arguments)), flush=True)
        return
    if options.only != "steps":
        show_memory(options.buckets)
    if options.only != "memory":
        print("| Workers | Batch | Replicated, ms | Sharded, ms | Ratio | Distinct ids ", end="")
        print("| Replicated, MB | Sharded, MB | Formula, MB |")
        for workers in options.workers:
            show_steps(workers, 100_000, options.rounds)


if __name__ == "__main__":
    main()
