"""Running a small tf.data pipeline from inside `read`'s Python."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf


def iterate(dataset: tf.data.Dataset) -> Iterator[Any]:
    """Yields the elements, using no thread of the shared pool.

    The caller may be holding the last of those threads, and waiting for one would never end.
    """
    options = tf.data.Options()
    options.threading.private_threadpool_size = 2
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return iter(dataset.with_options(options))
