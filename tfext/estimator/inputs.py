"""Input functions over NumPy arrays and pandas frames."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._core.arguments import whole_number

__all__ = ["numpy_input_fn", "pandas_input_fn"]


def numpy_input_fn(
    x: Mapping[str, np.ndarray],
    y: np.ndarray | None = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    shuffle: bool | None = None,
    queue_capacity: int | None = 1000,
    num_threads: int = 1,
) -> Callable[[], tf.data.Dataset]:
    """An `input_fn` over arrays. Batches run across epochs, so only the last one is short.

    Args:
        x: An array for each feature, by its key.
        y: The labels, or None to predict.
        batch_size: The rows in a batch.
        num_epochs: How often to give each row; None for ever.
        shuffle: True or False. Each epoch is shuffled as a whole.
        queue_capacity: The most rows to prepare ahead.
        num_threads: How many batches are prepared at once. Their order does not depend on it.

    >>> rows = {"x": np.array([1.0, 2.0, 3.0])}
    >>> input_fn = tfext.estimator.inputs.numpy_input_fn(rows, batch_size=2, shuffle=False)
    >>> [batch["x"].numpy().tolist() for batch in input_fn()]
    [[1.0, 2.0], [3.0]]
    """
    if not isinstance(shuffle, bool):
        raise ValueError(f"shuffle must be True (to train) or False, but is {shuffle!r}.")
    if not isinstance(x, Mapping) or not x:
        raise ValueError(f"x must be a dict of arrays by feature key, but is {type(x).__name__}.")
    batch_size = whole_number("batch_size", batch_size)
    epochs = None if num_epochs is None else whole_number("num_epochs", num_epochs)
    threads = whole_number("num_threads", num_threads)
    ahead = whole_number("queue_capacity", queue_capacity or batch_size) // batch_size

    def input_fn() -> tf.data.Dataset:
        seed = tf.compat.v1.get_default_graph().seed  # The RunConfig's.
        with tf.init_scope():  # Keeps the arrays out of the graph.
            features = {key: _tensor(f"Feature {key!r}", values) for key, values in x.items()}
            whole = features if y is None else (features, _tensor("y", y))
            sizes = {key: len(values) for key, values in features.items()}
            sizes |= {} if y is None else {"the labels": len(y)}
            if len(set(sizes.values())) > 1:
                raise ValueError(f"All arrays must have as many rows, but they have {sizes}.")
            count = max(sizes.values())
            rows = tf.data.Dataset.range(count)
            if shuffle and count:
                rows = rows.shuffle(count, seed=seed)
            batches = rows.repeat(epochs).batch(batch_size)
            return batches.map(
                lambda ids: tf.nest.map_structure(lambda values: tf.gather(values, ids), whole),
                num_parallel_calls=threads,
            ).prefetch(ahead)

    return input_fn


def pandas_input_fn(
    x: Any,
    y: Any = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    shuffle: bool | None = None,
    queue_capacity: int | None = 1000,
    num_threads: int = 1,
    target_column: str = "target",
) -> Callable[[], tf.data.Dataset]:
    """An `input_fn` over a copy of a DataFrame. Otherwise like `numpy_input_fn`.

    Args:
        x: A DataFrame with a column for each feature. A missing string becomes "".
        y: The labels as a Series with the index of `x`, or None to predict.
        batch_size: The rows in a batch.
        num_epochs: How often to give each row; None for ever.
        shuffle: True or False. Each epoch is shuffled as a whole.
        queue_capacity: The most rows to prepare ahead.
        num_threads: How many batches are prepared at once.
        target_column: A name for the labels, which `x` must not use.

    >>> frame = pa.table({"x": [1.0, 2.0], "y": [0, 1]}).to_pandas()
    >>> input_fn = tfext.estimator.inputs.pandas_input_fn(frame[["x"]], frame.y, shuffle=False)
    >>> [labels.numpy().tolist() for _, labels in input_fn()]
    [[0, 1]]
    """
    if not hasattr(x, "columns"):
        raise TypeError(f"x must be a DataFrame, but is {type(x).__name__}. Use numpy_input_fn.")
    if y is not None:
        if target_column in x:
            raise ValueError(
                f"x has a column {target_column!r}, which may be the labels. Drop it, or give "
                "another target_column."
            )
        if not np.array_equal(x.index, getattr(y, "index", [])):
            raise ValueError("y must be a Series with the index of x, so that their rows pair up.")
        y = np.array(y)
    arrays = {key: _array(x[key]) for key in x.columns}
    return numpy_input_fn(arrays, y, batch_size, num_epochs, shuffle, queue_capacity, num_threads)


def _array(series: Any) -> np.ndarray:
    values, is_missing = np.array(series), np.asarray(series.isna())
    if values.dtype == object and all(isinstance(v, str | bytes) for v in values[~is_missing]):
        values[is_missing] = ""
    return values


def _tensor(subject: str, values: Any) -> tf.Tensor:
    try:
        return tf.constant(np.asarray(values))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{subject} cannot become a tensor: {error} Give numbers or strings of one type, or "
            "leave it out."
        ) from None
