import keras
import numpy as np
import pyarrow as pa
import pytest

import tfext
from tfext import feature_column as fc


def copying(key, loss, width=1, then=lambda x: x):
    """A model whose output is the field `key`, so that a test decides each score."""
    columns = [fc.numeric_column(key, width)]
    inputs = fc.make_inputs(columns)
    model = keras.Model(inputs, then(tfext.layers.DenseFeatures(columns)(inputs)))
    if loss:
        model.compile(loss=loss)
    return model


@pytest.fixture(scope="session")
def chance():
    return copying("p", "binary_crossentropy")


@pytest.fixture(scope="session")
def other_chance():
    return copying("q", "binary_crossentropy")


@pytest.fixture(scope="session")
def value():
    return copying("p", "mse")


def clicks(rows=600, users=40, seed=0):
    """With many ties, users in no order, and weights of which some are 0."""
    random = np.random.default_rng(seed)
    p = np.float32(random.integers(1, 20, rows) / 20)
    return {
        "p": p,
        "q": np.float32((p + random.random(rows)) / 2),
        "y": np.int64(random.random(rows) < p),
        "w": np.float32(random.choice([0, 0.5, 1, 3.25], rows)),
        "user": random.zipf(1.4, rows) % users,
        "city": random.choice(["Oslo", "Lima", "Pune"], rows),
    }


def table(columns):
    return pa.table({k: list(v) if np.ndim(v) == 2 else v for k, v in columns.items()})
