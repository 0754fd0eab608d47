"""The layers that know no columns, against NumPy versions of their papers' formulas."""

import collections
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfext.layers import CandidateAttention, CrossNetwork, InBatchNegatives


def randomized(layer, *inputs):
    """A copy of the layer from its config, with no weight left at zero."""
    layer = layer.from_config(layer.get_config())
    layer(*inputs)
    rng = np.random.default_rng(1)
    layer.set_weights([rng.normal(0, 0.4, each.shape) for each in layer.weights])
    return layer


@pytest.mark.parametrize("rank", [None, 2])
def test_cross_network(rank):
    first = np.random.default_rng(0).normal(size=(6, 5)).astype("float32")
    layer = randomized(CrossNetwork(3, rank=rank), first)
    *factors, biases = layer.get_weights()
    expected = first
    for kernel, bias in zip(np.matmul(*factors) if rank else factors[0], biases, strict=True):
        expected = first * (expected @ kernel + bias) + expected
    assert_allclose(layer(first), expected, rtol=1e-4, atol=1e-5)
    assert layer.count_params() == 3 * (5 + (20 if rank else 25))


@pytest.mark.versions
def test_attention_sees_no_padding():
    rng, lengths = np.random.default_rng(0), np.array([4, 0, 2])
    candidates, steps = rng.normal(size=(3, 2)), rng.normal(size=(3, 4, 3))
    steps[np.arange(4) >= lengths[:, None]] = np.nan
    layer = randomized(CandidateAttention(5), candidates, steps, lengths)
    kernel, bias, last, last_bias = layer.get_weights()
    expected = np.zeros((3, 3))
    for row, (candidate, length) in enumerate(zip(candidates, lengths, strict=True)):
        for step in steps[row, :length]:
            hidden = np.maximum(
                np.hstack([step, candidate, step[:2] * candidate]) @ kernel + bias, 0
            )
            expected[row] += (1 + hidden @ last + last_bias) * step / length
    assert_allclose(layer(candidates, steps, lengths), expected, atol=1e-5)

    inputs = keras.Input((2,)), keras.Input((None, 3)), keras.Input((), dtype="int64")
    assert layer(*inputs).shape == (None, 3)


def softmax_losses(queries, items, ids, counts):
    """Each distinct item is in the softmax once, less the log of its chance to be in the batch."""
    total, losses = sum(counts.values()), []
    for query, item, own in zip(queries, items, ids, strict=True):
        vectors = dict(zip(ids[::-1], items[::-1], strict=True)) | {own: item}
        chances = {key: 1 - (1 - counts[key] / total) ** len(ids) for key in vectors}
        logits = {key: query @ vectors[key] - np.log(chances[key]) for key in vectors}
        losses.append(np.logaddexp.reduce(list(logits.values())) - logits[own])
    return losses


@pytest.mark.versions
@pytest.mark.parametrize("spell", [str, lambda n: 2**62 + n], ids=["text", "int64"])
def test_negatives_are_corrected_from_the_first_batch_and_repeats_are_masked(spell):
    rng, layer, seen = np.random.default_rng(0), InBatchNegatives(), collections.Counter()
    for size, training in (8, True), (8, False), (8, True), (3, True), (1, True):
        ids = [spell(int(n)) for n in rng.zipf(1.5, size) % 9]
        queries, items = rng.normal(size=(2, size, 3))
        logits = layer(queries, items, tf.constant(ids), training=training)
        expected = softmax_losses(queries, items, ids, seen + collections.Counter(ids))
        assert_allclose(-tf.nn.log_softmax(logits)[:, 0], expected, atol=1e-5)
        seen.update(ids if training else [])


def test_the_counts_follow_the_recent_batches():
    layer, zeros = InBatchNegatives(64), tf.zeros([100, 1])
    for item, batches in ("old", 20), ("new", 20):
        for _ in range(batches):
            layer(zeros, zeros, tf.fill([100], item), training=True)
    chances = np.exp(-layer(zeros[:2], zeros[:2], tf.constant(["old", "new"]))[:, 0])
    assert chances[0] < 0.05 and chances[1] > 0.99


@pytest.mark.parametrize(
    ("module", "make"),
    [
        ("_cross", lambda: CrossNetwork(3)),
        ("_attention", lambda: CandidateAttention(5)),
        ("_negatives", lambda: InBatchNegatives(8)),
    ],
)
def test_a_pickle_that_names_the_module_of_0_5_0_opens(module, make):
    layer = make()
    saved = pickle.dumps(layer, protocol=2)  # Which has names as lines of text.
    earlier = saved.replace(b"ctfext.layers._interactions", f"ctfext.layers.{module}".encode())
    assert earlier != saved
    assert pickle.loads(earlier).get_config() == layer.get_config()
