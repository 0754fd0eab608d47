"""Starts real workers, on loopback."""

import contextlib
import json
import socket
import subprocess
import sys
from pathlib import Path

from tests.conftest import child_environment

TIMEOUT = 240
WORKER = """
import signal
signal.alarm({timeout})
import tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
from tests.distribute import {module}
{module}.{function}(strategy)
"""


@contextlib.contextmanager
def workers(count, function):
    """Each calls `function`, such as "runs.dynamic", with its strategy. None outlives the block."""
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("localhost", 0))) for _ in range(count)
        ]
        cluster = {"worker": [f"localhost:{each.getsockname()[1]}" for each in servers]}
    module, function = function.split(".")
    script = WORKER.format(timeout=TIMEOUT, module=module, function=function)
    with contextlib.ExitStack() as stack:
        started = []
        for index in range(count):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            worker = subprocess.Popen(
                [sys.executable, "-c", script],
                env=child_environment(TF_CONFIG=config, no_proxy="localhost"),
                stdout=stack.enter_context(open(f"out-{index}", "w")),
                stderr=stack.enter_context(open(f"errors-{index}", "w")),
            )
            stack.callback(worker.wait)
            stack.callback(worker.kill)
            started.append(worker)
        yield started


def run(count, function):
    with workers(count, function) as started:
        for worker in started:
            assert worker.wait(TIMEOUT) == 0, errors()


def errors():
    return "\n".join(path.read_text()[-6000:] for path in sorted(Path().glob("errors-*")))
