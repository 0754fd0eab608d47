"""Layers that let the features' vectors interact. They know nothing of columns."""

from typing import Any, TypeAlias

import keras
import tensorflow as tf
from keras import ops

from tfext._core import whole_number

Shape: TypeAlias = tuple[Any, ...]

# Of `InBatchNegatives`.
COUNTERS = 1 << 19
_ROWS_A_COUNTER = 8  # Beyond so many all counts are halved, so that they follow the recent data.
_MASKED = -1e9


@keras.saving.register_keras_serializable("tfext")
class CrossNetwork(keras.Layer):
    """Multiplies its inputs with each other, as in DCN-v2 (Wang and others, 2021).

    Each layer turns `x` into `x + inputs * (x @ kernel + bias)`, and so adds one degree to the
    products. The output has the shape of the input.

    >>> tfext.layers.CrossNetwork(3, rank=2)(tf.ones([4, 10])).shape
    TensorShape([4, 10])

    Args:
        num_layers: How many such layers it has.
        rank: Makes each kernel the product of two matrices of this rank, for wide inputs.
        **kwargs: Those of every Keras layer, such as `name`.
    """

    def __init__(self, num_layers: int = 2, *, rank: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_layers = whole_number("num_layers", num_layers)
        self.rank = None if rank is None else whole_number("rank", rank)

    @property
    def input_axes(self) -> list[tuple[int, ...]]:
        """For each weight, the axes that have an entry for each input. A warm start moves those."""
        return [(1, 2), (1,)] if self.rank is None else [(1,), (2,), (1,)]

    def build(self, input_shape: Shape) -> None:
        count, width = self.num_layers, input_shape[-1]

        def matrices(name: str, rows: int | None, columns: int | None) -> keras.Variable:
            glorot = keras.initializers.VarianceScaling(count, "fan_avg", "uniform")  # For each.
            return self.add_weight((count, rows, columns), glorot, name=name)

        self.kernels = matrices("kernels", width, self.rank or width)
        self.expansions = matrices("expansions", self.rank, width) if self.rank else None
        self.biases = self.add_weight((count, width), "zeros", name="biases")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """`inputs`, plus the weighted products of its entries."""
        factors = [self.kernels] if self.expansions is None else [self.kernels, self.expansions]
        crossed = inputs
        for bias, *matrices in zip(*map(ops.unstack, [self.biases, *factors]), strict=True):
            mixed = crossed
            for matrix in matrices:
                mixed = ops.matmul(mixed, matrix)
            crossed = crossed + inputs * (mixed + bias)
        return crossed

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"num_layers": self.num_layers, "rank": self.rank}


@keras.saving.register_keras_serializable("tfext")
class CandidateAttention(keras.Layer):
    """The mean of a history's steps, each weighted by how much it bears on a candidate.

    A small network gives each weight, from the step, the candidate and their product. As in the
    Deep Interest Network (Zhou and others, 2018) the weights need not sum to 1, so the result also
    tells how strong the interest is. Padding does not count, nor does a step whose item has a
    vector of zeros, as a missing or unknown one has. An empty history gives zeros.

    >>> candidate, steps = tf.ones([2, 4]), tf.ones([2, 7, 5])
    >>> tfext.layers.CandidateAttention()(candidate, steps, tf.constant([7, 0])).shape
    TensorShape([2, 5])

    Args:
        units: The width of that network's hidden layer.
        **kwargs: Those of every Keras layer, such as `name`.
    """

    def __init__(self, units: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = whole_number("units", units)
        self.hidden = keras.layers.Dense(units, "relu", dtype=self.dtype_policy, name="hidden")
        self.weigh = keras.layers.Dense(1, dtype=self.dtype_policy, name="weigh")

    def build(self, candidate_shape: Shape, steps_shape: Shape) -> None:
        if steps_shape[-1] < candidate_shape[-1]:
            raise ValueError(
                f"Each step must start with a vector like the candidate's, which has "
                f"{candidate_shape[-1]} numbers, but has only {steps_shape[-1]}."
            )
        self.hidden.build((None, None, steps_shape[-1] + 2 * candidate_shape[-1]))
        self.weigh.build((None, None, self.units))

    def call(self, candidate: tf.Tensor, steps: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """The weighted mean, `[batch, step width]`.

        Args:
            candidate: `[batch, width]`.
            steps: `[batch, steps, step width]`. The first `width` numbers of a step compare with
                the candidate, and any others describe the step.
            lengths: Each row's number of steps, as `SequenceFeatures` gives it.
        """
        width, zero = candidate.shape[-1], tf.zeros([], steps.dtype)
        has_item = tf.reduce_any(tf.not_equal(steps[..., :width], zero), 2)
        is_step = (has_item & tf.sequence_mask(lengths, tf.shape(steps)[1]))[..., None]
        steps = tf.where(is_step, steps, zero)
        seen = steps[..., :width]
        candidate = tf.broadcast_to(candidate[:, None], tf.shape(seen))
        # Around 1, so that training starts from the plain mean.
        weights = 1 + self.weigh(self.hidden(tf.concat([steps, candidate, seen * candidate], -1)))
        counts = tf.reduce_sum(tf.cast(is_step, steps.dtype), 1)
        return tf.reduce_sum(weights * steps, 1) / tf.maximum(counts, 1)

    def compute_mask(self, inputs: object, previous_mask: object) -> None:
        """None, since the steps are gone."""

    def compute_output_shape(self, candidate_shape: Shape, steps_shape: Shape) -> Shape:
        return steps_shape[0], steps_shape[-1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}


@keras.saving.register_keras_serializable("tfext")
class InBatchNegatives(keras.Layer):
    """Scores each query against its own item and against the other items of the batch.

    Each distinct item counts once, so a repeat of a query's own item is no wrong answer. A common
    item is in more batches than a rare one, so each score is lowered by the log of the item's
    chance to be in one: the logQ correction (Yi and others, 2019). That chance follows from counts
    of the ids in training, the present batch included, which are weights of the layer. Under a
    strategy the batch is that of all replicas.

    >>> vectors, ids = tf.eye(3), tf.constant(["a", "b", "a"])
    >>> logits = tfext.layers.InBatchNegatives()(vectors, vectors, ids, training=True)
    >>> tf.nn.softmax(logits)[:, 0].numpy().round(1).tolist()
    [0.6..., 0.8..., 0.6...]

    Args:
        counters: Each id is hashed to one of so many counters in each of two tables, and the lower
            count is taken. Give at least as many as there are items.
        **kwargs: Those of every Keras layer, such as `name`.
    """

    def __init__(self, counters: int = COUNTERS, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.counters = whole_number("counters", counters)
        # The two tables end to end, and last the number of rows.
        self.counts = self.add_weight((2 * counters + 1,), "zeros", trainable=False, name="counts")
        self.built = True

    def call(
        self, queries: tf.Tensor, items: tf.Tensor, ids: tf.Tensor, training: bool | None = None
    ) -> tf.Tensor:
        """Logits for a softmax, `[batch, 1 + batch]`, in which the right answer comes first.

        Args:
            queries: `[batch, width]`.
            items: `[batch, width]`, the right answer of each query.
            ids: `[batch]`, the strings or integers that tell the items apart.
            training: Whether to keep the batch's counts.
        """
        text = ids if ids.dtype == tf.string else tf.as_string(ids)
        keys = tf.strings.to_hash_bucket_fast(text, tf.int64.max)
        all_keys, all_items, start = _of_all_replicas(keys, items)
        distinct, groups, repeats = tf.unique_with_counts(all_keys)
        shares = self._shares(distinct, tf.cast(repeats, tf.float32), training and self.trainable)
        places = tf.range(tf.size(all_keys))
        chances = -tf.math.expm1(tf.cast(tf.size(places), tf.float32) * tf.math.log1p(-shares))
        corrections = tf.gather(tf.math.log(chances), groups)

        own = tf.reduce_sum(queries * items, 1) - corrections[start : start + tf.size(keys)]
        others = tf.matmul(queries, all_items, transpose_b=True) - corrections
        firsts = tf.math.unsorted_segment_min(places, groups, tf.size(distinct))
        is_first = tf.equal(places, tf.gather(firsts, groups))
        is_negative = is_first & tf.not_equal(keys[:, None], all_keys)
        return tf.concat([own[:, None], tf.where(is_negative, others, _MASKED)], 1)

    def _shares(self, keys: tf.Tensor, repeats: tf.Tensor, keeps: bool | None) -> tf.Tensor:
        """Each distinct key's share of the rows so far, with its `repeats` in this batch."""
        counts, size = self.counts.value, self.counters
        cells = tf.stack([keys % size, keys // 2**32 % size + size])
        last = tf.constant([2 * size], tf.int64)
        rows = tf.reduce_sum(repeats, keepdims=True)
        total = tf.gather(counts, last) + rows
        shares = tf.minimum((tf.reduce_min(tf.gather(counts, cells), 0) + repeats) / total, 1.0)
        if keeps:
            places = tf.concat([tf.reshape(cells, [-1]), last], 0)
            counts.scatter_add(tf.IndexedSlices(tf.concat([repeats, repeats, rows], 0), places))
            is_full = total[0] > _ROWS_A_COUNTER * size
            tf.cond(is_full, lambda: tf.group(counts.assign(counts / 2)), tf.no_op)
        return shares

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"counters": self.counters}


def _of_all_replicas(keys: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The rows of all replicas end to end, and where this replica's start.

    They are summed with zeros, since the gradient of `all_gather` needs batches of one size.
    """
    replica = tf.distribute.get_replica_context()
    if replica is None or replica.num_replicas_in_sync == 1:
        return keys, items, tf.constant(0)
    number = replica.replica_id_in_sync_group
    own = tf.one_hot(number, replica.num_replicas_in_sync) * tf.cast(tf.size(keys), tf.float32)
    sizes = tf.cast(replica.all_reduce("sum", own), tf.int32)
    around = [tf.reduce_sum(sizes[:number]), tf.reduce_sum(sizes[number + 1 :])]
    all_keys = replica.all_reduce("sum", tf.pad(keys, [around]))
    return all_keys, replica.all_reduce("sum", tf.pad(items, [around, [0, 0]])), around[0]
