"""The kinds of target, each with its activation, loss and metrics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import metrics

from tfext._core.arguments import one_of, whole_number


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


def check_task(task: str, num_outputs: int) -> int:
    """`num_outputs` as an int, if it suits the task."""
    one_of("task", task, list(TASKS))
    if task == "binary" and num_outputs != 1:
        raise ValueError(
            'A binary task has one output. For more classes, give task="multiclass". '
            f"Received: num_outputs={num_outputs!r}"
        )
    minimum, counted = (2, "classes") if task == "multiclass" else (1, "targets")
    owner = f"The number of {counted} of a {task} task"
    return whole_number("num_outputs", num_outputs, minimum=minimum, owner=owner)
