"""A copy of the label stops `fit`, and a field that is only strong does not."""

import numpy as np
import pytest
import tensorflow as tf

import tfext
from tfext._auto.blocks import RawBlock
from tfext._auto.copies import refuse_copies
from tfext._auto.labels import Label
from tfext._training import Task

RNG, ROWS = np.random.default_rng(0), 2000
NOISE = RNG.normal(size=ROWS)
SOLD, RARE = RNG.random(ROWS) < 0.3, np.arange(ROWS) % 400 == 399
GRADE, PRICE = RNG.integers(0, 5, ROWS), RNG.lognormal(10, 1, ROWS).round()
WORDS = np.array(["e", "b", "a", "d", "c"])


def check(values, label, kind):
    values = np.asarray(values)[:, None]
    features = {"field": tf.constant(np.float32(values) if values.dtype == float else values)}
    sample = RawBlock(features, np.float32(label)[:, None], np.ones(len(label)), 0)
    refuse_copies([], sample, [Label("label", "label", Task(kind), None, len(label))])


COPIES = {
    "renamed": (SOLD * 1.0, SOLD, "binary"),
    "the other way round": (1 - SOLD, SOLD, "binary"),
    "as words, spelled in several ways": (
        np.where(SOLD, RNG.choice(["Y", "y "], ROWS), "n"),
        SOLD,
        "binary",
    ),
    "as a tick box": (np.where(SOLD, "x", ""), SOLD, "binary"),
    "with gaps": (np.where(NOISE > 1, np.nan, SOLD), SOLD, "binary"),
    "of a label with gaps": (SOLD * 1.0, np.where(NOISE > 1, np.nan, SOLD), "binary"),
    "of a rare class": (RARE * 1.0, RARE, "binary"),
    "of thirty rows": (SOLD[:30] * 1.0, SOLD[:30], "binary"),
    "recoded": (WORDS[GRADE], GRADE, "multiclass"),
    "stars as words": (WORDS[GRADE], GRADE, "regression"),
    "rescaled": (32 - 1.8 * PRICE, PRICE, "regression"),
    "in thousands": ((PRICE / 1000).round(), PRICE, "regression"),
    "its logarithm": (np.log10(PRICE), PRICE, "regression"),
    "of a logarithm": (PRICE, np.log1p(PRICE), "regression"),
}
OTHERS = {
    "right in all rows but a few": (np.where(RARE, ~SOLD, SOLD) * 1.0, SOLD, "binary"),
    "a threshold that tells the classes apart": (NOISE, NOISE > 0, "binary"),
    "a finer category": (WORDS[GRADE], GRADE > 2, "binary"),
    "a coarser one": (GRADE > 2, GRADE, "multiclass"),
    "an id": (np.arange(ROWS), SOLD, "binary"),
    "a constant": (np.ones(ROWS), PRICE, "regression"),
    "nothing": (np.full(ROWS, np.nan), SOLD, "binary"),
    "a flag that meets the one positive": (np.eye(30)[3], np.eye(30)[3], "binary"),
    "an estimate within 1%": (PRICE * (1 + NOISE / 100), PRICE, "regression"),
    "a flag with a large effect": (SOLD * 1.0, 100 * SOLD + NOISE, "regression"),
    "the ids of rows that occur twice": (
        np.tile(np.arange(1000), 2),
        np.tile(NOISE[:1000], 2),
        "regression",
    ),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_is_named(name):
    with pytest.raises(
        ValueError, match=r"(?s)'field' is a copy of the label.*exclude=\['field'\]"
    ):
        check(*COPIES[name])


@pytest.mark.parametrize("name", OTHERS)
def test_a_strong_field_is_no_copy(name):
    check(
        *[np.asarray(each) * 1 if np.asarray(each).dtype == bool else each for each in OTHERS[name]]
    )


def test_a_copy_that_is_written_for_people_stops_fit():
    table = {"size": NOISE, "shown": [f"${each:,.2f}" for each in PRICE], "price": PRICE}
    with pytest.raises(ValueError, match="'shown' is a copy of the label 'price'"):
        tfext.fit(table, label="price")
