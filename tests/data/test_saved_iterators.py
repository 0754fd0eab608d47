"""Iterators over TFRecord files that earlier releases saved in a checkpoint."""

import itertools
import shutil

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from tests.fixtures import write_iterators
from tests.fixtures.write_iterators import CASES, STEPS_BEFORE, dataset

STEPS_AFTER = 1950  # The rest of an epoch, which is more than was in transit.


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("iterators")
    write_iterators.write_files(folder)
    for release in "0_4", "0_5":
        shutil.unpack_archive(write_iterators.archive(release), folder / release)
    return folder


def restored(folder, release, case):
    iterator = iter(dataset(folder, case))
    tf.train.Checkpoint(iterator=iterator).read(str(folder / release / case)).assert_consumed()
    return iterator


@pytest.mark.parametrize("case", CASES)
def test_one_of_0_5_goes_on_where_it_was(folder, case):
    passed = 2 * (STEPS_BEFORE + CASES[case][1].get("start_step", 0))
    # The order is the same for each batch size that divides the shuffle buffer.
    whole = dataset(folder, case, batch_size=400, start_step=0).take(13)
    expected = np.concatenate([features["id"] for features, _ in whole]).ravel()[passed:]

    batches = list(itertools.islice(restored(folder, "0_5", case), STEPS_AFTER))
    ids = np.concatenate([features["id"] for features, _ in batches]).ravel()
    assert_array_equal(ids, expected[: 2 * STEPS_AFTER])
    assert_array_equal(np.concatenate([labels for _, labels in batches]), ids % 2)
    assert_array_equal(np.concatenate([each["x"] for each, _ in batches]).ravel(), ids % 2 / 2)
    tags = [b"".join(row) for features, _ in batches for row in features["tags"].numpy()]
    assert tags == [[b"", b"a", b"abc"][id % 3] for id in ids]


@pytest.mark.parametrize("case", ["in_order", "shuffled"])
def test_one_of_0_4_is_refused_and_never_misread(folder, case):
    """A checkpoint names each state by the chain of ops above it, which was another in 0.4."""
    with pytest.raises(tf.errors.NotFoundError):
        restored(folder, "0_4", case)
