"""Seeded random column lists and batches, built alike from tfext and from tf.feature_column."""

import numpy as np
import tensorflow as tf

WORDS = ["", "a", "b", "cat", "dog", "你好", "two words", "a long word that is not stored inline"]
EXTREMES = {
    np.int32: [-(2**31), 2**31 - 1],
    np.int64: [-(2**63), 2**63 - 1, 2**53 + 1],
}


class Scenario:
    """Recipes for columns, and the rows that they read.

    `layout` is how categorical features arrive: "single" or "padded" dense, "sparse", or "mixed".
    """

    def __init__(self, seed, layout, batch=None):
        self.rng = np.random.default_rng(seed)
        self.layout = layout
        self.batch = int(self.rng.integers(1, 7)) if batch is None else batch
        self.features = {}
        self.lengths = None

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def _new_key(self):
        return f"{self.pick(*'qwerty')}{len(self.features)}"

    def _add(self, pool, dtype, weighted=False):
        """Adds a categorical feature, and maybe its weights, with values from `pool`."""
        layout = self.pick("single", "padded", "sparse") if self.layout == "mixed" else self.layout
        longest = 1 if layout == "single" else 4
        lengths = self.lengths
        if lengths is None:
            lengths = self.rng.integers(0, longest + 1, self.batch) * self.pick(0, *[1] * 7)
        if layout != "sparse":
            pool = [value for value in pool if value not in ("", -1)]
        key = self._new_key()
        values = np.array([self.pick(*pool) for _ in range(lengths.sum())], dtype)
        absent = "" if dtype is object else -1
        self.features[key] = self._lay_out(values, lengths, layout, longest, absent)
        if weighted:
            # The old stack takes a dense zero for a missing weight, and then fails.
            choices = [0.5, 2.0, 1.25, -1.0] + [0.0] * (layout == "sparse")
            weights = np.array([self.pick(*choices) for _ in values], np.float32)
            self.features[f"{key}w"] = self._lay_out(weights, lengths, layout, longest, 0.0)
        return key

    def _lay_out(self, values, lengths, layout, width, absent):
        values = tf.constant(values, tf.string if values.dtype == object else None)
        rows = tf.RaggedTensor.from_row_lengths(values, lengths)
        if layout == "sparse":
            return tf.SparseTensor(rows.to_sparse().indices, values, [self.batch, width])
        return rows.to_tensor(tf.constant(absent, values.dtype), [self.batch, width])

    def numeric(self, shapes=((1,), (2,), (2, 2))):
        key, shape = self._new_key(), self.pick(*shapes)
        values = self.rng.integers(-4, 5, (self.batch, *shape)).astype(np.float32) / 2
        self.features[key] = tf.constant(values[:, 0] if shape == (1,) else values)
        normalizer = self.pick(None, None, lambda x: 2 * x - 1)
        return lambda fc: fc.numeric_column(key, shape, normalizer_fn=normalizer)

    def bucketized(self):
        source = self.numeric(shapes=((1,), (1,), (2,)))
        boundaries = self.pick([0.0], [-1, 0.5, 1], [-0.1, 0.1])
        return lambda fc: fc.bucketized_column(source(fc), boundaries)

    def keyed(self, kinds=("hash", "identity", "vocabulary"), weighted=False, prefix=""):
        kind, size = self.pick(*kinds), self.pick(1, 5, 7, 7, 33)
        dtype = self.pick(np.int32, np.int64, *[object, object] * (kind != "identity"))
        pool = WORDS if dtype is object else [-7, -1, 0, 1, 2, 3, 40, *EXTREMES[dtype]]
        tf_dtype = tf.string if dtype is object else tf.as_dtype(dtype)
        if kind == "hash":
            name, arguments = "hash_bucket", {"hash_bucket_size": size, "dtype": tf_dtype}
        elif kind == "identity":
            default = self.pick(None, size - 1)
            pool = list(range(size)) if default is None else pool
            name, arguments = "identity", {"num_buckets": size, "default_value": default}
        else:
            unknown = self.pick({}, {"default_value": 1}, {"num_oov_buckets": self.pick(1, 3)})
            words = [pool[i] for i in self.rng.permutation(len(pool))[:4]]
            name, arguments = "vocabulary_list", {"vocabulary_list": words, **unknown}
        key = self._add(pool, dtype, weighted)

        def make(fc):
            column = getattr(fc, f"{prefix}categorical_column_with_{name}")(key, **arguments)
            return fc.weighted_categorical_column(column, f"{key}w") if weighted else column

        return make

    def crossed(self, depth=0):
        def raw():
            dtype = self.pick(object, np.int32, np.int64)
            key = self._add(WORDS if dtype is object else [0, 5, *EXTREMES[dtype]], dtype)
            return lambda fc: key

        makers = [raw, raw, self.bucketized, lambda: self.keyed(("identity", "vocabulary"))]
        makers += [lambda: self.crossed(1)] * (depth == 0)
        keys = [self.pick(*makers)() for _ in range(self.pick(2, 2, 3))]
        size, hash_key = self.pick(5, 101), self.pick(None, 12345)
        return lambda fc: fc.crossed_column([key(fc) for key in keys], size, hash_key)

    def categorical(self):
        weighted = lambda: self.keyed(weighted=True)  # noqa: E731
        return self.pick(*[self.keyed] * 4, weighted, self.crossed, self.bucketized)()

    def pooled(self, inner):
        if self.pick(True, False, False):
            return lambda fc: fc.indicator_column(inner(fc))
        options = {
            "dimension": self.pick(2, 3, 3, 3),
            "combiner": self.pick("mean", "mean", "sum", "sqrtn"),
            "max_norm": self.pick(None, None, None, 0.7),
            "trainable": self.pick(*[True] * 7, False),
        }
        return lambda fc: fc.embedding_column(inner(fc), **options)

    def dense(self):
        pooled = lambda: self.pooled(self.categorical())  # noqa: E731
        return self.pick(self.numeric, self.bucketized, *[pooled] * 6)()

    def sequence(self):
        if self.lengths is None:
            self.lengths = self.rng.integers(0, 5, self.batch)
        if self.pick(True, True, True, False):
            return self.pooled(self.keyed(prefix="sequence_"))
        key = self._new_key()
        values = self.rng.integers(-1, 2, self.lengths.sum()).astype(np.float32)
        self.features[key] = self._lay_out(values, self.lengths, "sparse", 4, 0.0)
        return lambda fc: fc.sequence_numeric_column(key, default_value=9.0)
