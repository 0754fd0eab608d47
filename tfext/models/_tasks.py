"""The kinds of target, each with its activation, loss and metrics."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import metrics


class Task(NamedTuple):
    activation: Callable[[Any], Any]
    loss: str
    metrics: Callable[[], list[keras.Metric]]


TASKS = {
    "binary": Task(
        keras.activations.sigmoid,
        "binary_crossentropy",
        # Keras's 200 thresholds cannot rank the small probabilities of a rare event.
        lambda: [metrics.BinaryAccuracy("accuracy"), metrics.AUC(2000, name="auc")],
    ),
    "multiclass": Task(
        keras.activations.softmax,
        "sparse_categorical_crossentropy",
        lambda: [metrics.SparseCategoricalAccuracy("accuracy")],
    ),
    "regression": Task(
        keras.activations.linear,
        "mean_squared_error",
        lambda: [metrics.MeanAbsoluteError("mae")],
    ),
}


def check_task(task: str, num_outputs: int) -> None:
    if task not in TASKS:
        raise ValueError(f"`task` must be one of {list(TASKS)}. Received: task={task!r}")
    least = 2 if task == "multiclass" else 1
    if task == "binary" and num_outputs != 1:
        raise ValueError(
            'A binary task has one output. For more classes, give task="multiclass". '
            f"Received: num_outputs={num_outputs!r}"
        )
    if not isinstance(num_outputs, numbers.Integral) or num_outputs < least:
        meaning = "classes" if task == "multiclass" else "targets"
        raise ValueError(
            f"A {task} task needs `num_outputs`, the number of {meaning}, of at least {least}. "
            f"Received: num_outputs={num_outputs!r}"
        )
