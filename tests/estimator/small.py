"""A model that traces quickly."""

import numpy as np
import tensorflow as tf

from tfext import estimator
from tfext import feature_column as fc

X = fc.numeric_column("x")
BIAS, SLOPE = "linear/linear_model/bias_weights", "linear/linear_model/x/weights"
XS = np.arange(8, dtype=np.float32) / 8


def line(folder, optimizer="SGD", warm_start_from=None, **options):
    config = estimator.RunConfig(folder, **options)
    return estimator.LinearRegressor(
        [X], optimizer=optimizer, config=config, warm_start_from=warm_start_from
    )


def points():
    """Four batches on the line y = 2x + 1."""
    return tf.data.Dataset.from_tensor_slices(({"x": XS}, 2 * XS + 1)).batch(2)


def endless():
    return points().repeat()


def descent(batches, rate=0.2):
    """The slope and bias that gradient descent reaches on these batches of x."""
    slope = bias = 0.0
    for x in batches:
        error = slope * x + bias - (2 * x + 1)
        slope, bias = slope - rate * 2 * np.mean(error * x), bias - rate * 2 * np.mean(error)
    return [slope, bias]


def fitted(model):
    return [model.get_variable_value(name).item() for name in (SLOPE, BIAS)]


def variables(model):
    return {name: model.get_variable_value(name) for name in model.get_variable_names()}


def steps_in(folder):
    return sorted(int(path.stem.rpartition("-")[2]) for path in folder.glob("*.index"))


def scalars(folder, tag):
    paths = sorted(folder.glob("events.out.tfevents.*"))
    events = [e for path in paths for e in tf.compat.v1.train.summary_iterator(str(path))]
    return {e.step: v.simple_value for e in events for v in e.summary.value if v.tag == tag}
