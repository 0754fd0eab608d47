"""Input functions over NumPy arrays and pandas frames."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._compat import eager_mode
from tfext._core import as_tensor, is_pandas, to_arrow, whole_number

__all__ = ["numpy_input_fn", "pandas_input_fn"]


def numpy_input_fn(
    x: Mapping[str, np.ndarray] | np.ndarray,
    y: np.ndarray | Mapping[str, np.ndarray] | None = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    shuffle: bool | None = None,
    queue_capacity: int | None = 1000,
    num_threads: int = 1,
) -> Callable[[], tf.data.Dataset]:
    """An `input_fn` over arrays. Batches run across epochs, so only the last one is short.

    Args:
        x: An array for each feature, by its key. A `model_fn` may take a single array.
        y: The labels, a dict of them for several heads, or None to predict.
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
    if not isinstance(x, Mapping | np.ndarray) or not len(x):
        raise ValueError(f"x must be a dict of arrays by feature key, but is {type(x).__name__}.")
    batch_size = whole_number("batch_size", batch_size)
    epochs = None if num_epochs is None else whole_number("num_epochs", num_epochs)
    threads = whole_number("num_threads", num_threads)
    ahead = whole_number("queue_capacity", queue_capacity or batch_size) // batch_size

    def input_fn() -> tf.data.Dataset:
        seed = tf.compat.v1.get_default_graph().seed  # The RunConfig's.
        with eager_mode():
            whole = _tensors(x, "x") if y is None else (_tensors(x, "x"), _tensors(y, "y"))
        sizes = _lengths(x, "x") | ({} if y is None else _lengths(y, "the labels"))
        if len(set(sizes.values())) > 1:
            raise ValueError(f"All arrays must have as many rows, but they have {sizes}.")
        count = max(sizes.values())
        with tf.init_scope():  # The arrays must stay out of any graph, which is saved as text too.
            rows = tf.data.Dataset.range(count)
            if shuffle and count:
                rows = rows.shuffle(count, seed=seed)
            take = _gathering(whole) if tf.executing_eagerly() else _calling_python(whole)
            return rows.repeat(epochs).batch(batch_size).map(take, threads).prefetch(ahead)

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
        y: The labels as a Series with the index of `x`, a DataFrame for a dict of them, or None.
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
    if not is_pandas(x) or x.ndim != 2:
        raise TypeError(f"x must be a DataFrame, but is {type(x).__name__}. Use numpy_input_fn.")
    if y is not None:
        if target_column in x:
            raise ValueError(
                f"x has a column {target_column!r}, which may be the labels. Drop it, or give "
                "another target_column."
            )
        if not is_pandas(y) or not np.array_equal(x.index, y.index):
            raise ValueError("y must be a Series with the index of x, so that their rows pair up.")
        y = dict(y.copy().items()) if y.ndim == 2 else y.copy()
    arrays = {key: _with_missing_as_nan(key, series) for key, series in x.copy().items()}
    return numpy_input_fn(arrays, y, batch_size, num_epochs, shuffle, queue_capacity, num_threads)


def _with_missing_as_nan(key: str, series: Any) -> Any:
    """No column is known here, and the -1 that marks a gap among ids would count as a number."""
    if not series.hasnans:
        return series
    try:
        kind = to_arrow(key, series).type
    except ValueError:  # `as_tensor` will name the fault.
        return series
    return series.astype(float) if pa.types.is_integer(kind) else series


def _gathering(whole: Any) -> Callable[[tf.Tensor], Any]:
    return lambda ids: tf.nest.map_structure(lambda values: tf.gather(values, ids), whole)


def _calling_python(whole: Any) -> Callable[[tf.Tensor], Any]:
    """Like `_gathering`, for a TensorFlow 1 graph, which would hold the arrays as constants."""
    tensors = tf.nest.flatten(whole)
    arrays, dtypes = [each.numpy() for each in tensors], [each.dtype for each in tensors]
    shapes = [[None, *each.shape[1:]] for each in arrays]

    def take(ids: tf.Tensor) -> Any:
        found = tf.numpy_function(lambda ids: [each[ids] for each in arrays], [ids], dtypes)
        shaped = map(tf.ensure_shape, tf.nest.flatten(found), shapes)
        return tf.nest.pack_sequence_as(whole, list(shaped))

    return take


def _tensors(arrays: Any, name: str) -> Any:
    if isinstance(arrays, Mapping):
        return {key: as_tensor(key, values) for key, values in arrays.items()}
    return as_tensor(name, arrays)


def _lengths(arrays: Any, name: str) -> dict[str, int]:
    named = arrays if isinstance(arrays, Mapping) else {name: arrays}
    return {key: len(values) for key, values in named.items()}
