"""Mixing datasets by weight."""

import math
from collections.abc import Iterable

import tensorflow as tf

from tfext._core.arguments import one_of, whole_number


def mix(
    datasets: Iterable[tf.data.Dataset],
    weights: Iterable[float] | None = None,
    *,
    on_exhausted: str = "stop",
    seed: int | None = None,
) -> tf.data.Dataset:
    """Takes elements from several datasets in proportion to their weights.

    Without a seed nothing is random: until a source runs out, every prefix holds each source's
    exact share to within less than one element. Each source keeps its own order.

    Args:
        datasets: Datasets whose elements have the same structure and types.
        weights: One number per dataset, in any scale; equal by default. A dataset of weight 0
            is never read.
        on_exhausted: What happens when it is the turn of a source that has run out. `"stop"` ends
            the mix. `"continue"` goes on without it until all have run out. `"repeat"` starts it
            again, so that the mix is endless; a source with no element at all is passed over.
        seed: If given, each element's source is drawn at random, the same way in every iteration.

    >>> zeros, ones = (tf.data.Dataset.from_tensors(x).repeat() for x in (0, 1))
    >>> [int(x) for x in tfext.data.mix([zeros, ones], [2, 1]).take(6)]
    [0, 1, 0, 0, 1, 0]
    """
    if isinstance(datasets, tf.data.Dataset):
        raise TypeError("`datasets` must be a list of datasets. Received a single dataset.")
    datasets = list(datasets)
    if not datasets or not all(isinstance(dataset, tf.data.Dataset) for dataset in datasets):
        kinds = [type(dataset).__name__ for dataset in datasets]
        raise ValueError(f"`datasets` must hold one or more tf.data.Dataset. Received: {kinds}")
    weights = [1.0] * len(datasets) if weights is None else [float(weight) for weight in weights]
    if len(weights) != len(datasets):
        raise ValueError(f"`weights` has {len(weights)} entries for {len(datasets)} datasets.")
    if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise ValueError(
            f"`weights` must be finite, not negative and not all 0. Received: weights={weights}"
        )
    one_of("on_exhausted", on_exhausted, ["stop", "continue", "repeat"])

    sources = [dataset for dataset, weight in zip(datasets, weights, strict=True) if weight]
    shares = [weight / sum(weights) for weight in weights if weight]
    if on_exhausted == "repeat":
        sources = [source.repeat() for source in sources]
    if len(sources) == 1:
        return sources[0]
    stop = on_exhausted == "stop"
    if seed is None:
        return tf.data.Dataset.choose_from_datasets(sources, _turns(shares), stop)
    seed = whole_number("seed", seed, minimum=0)
    return tf.data.Dataset.sample_from_datasets(sources, shares, seed, stop)


def _turns(shares: list[float]) -> tf.data.Dataset:
    """The endless order of sources, by Tijdeman's solution of the chairman assignment problem.

    Of the sources that are behind their share, the one that would soonest be a whole element
    behind goes next. Simply taking the one furthest behind can stray by more than one element.
    """
    margin = 1 / (2 * len(shares) - 2)

    @tf.autograph.experimental.do_not_convert
    def choose(taken: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        share = tf.constant(shares, tf.float64)
        behind = tf.cast(step, tf.float64) * share - taken >= margin - 1e-6
        deadline = (taken + (1 - margin)) / share
        source = tf.argmin(tf.where(behind, deadline, tf.constant(math.inf, tf.float64)))
        return taken + tf.one_hot(source, len(shares), dtype=tf.float64), source

    return tf.data.Dataset.counter(1).scan(tf.zeros(len(shares), tf.float64), choose)
