"""One record gives one number, by every route, or every route refuses it.

The exceptions are two quirks of the old stack, which concern only tensors that the user makes.
`test_quirk_*` shows each, and `as_tensors` steers round them.
"""

import math

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf
import tf_keras
from numpy.testing import assert_allclose

import tfext
from tests.data import files
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

POOLS = {str: ["a", "b", "cat", "你好", ""], int: [0, 1, 2, 4, -1], float: [-1.5, 0.0, 0.5, 3.0]}
PADDING = {str: "", int: -1, float: math.nan}
DTYPES = {str: tf.string, int: tf.int64, float: tf.float32}
ARROW = {str: pa.string(), int: pa.int64(), float: pa.float32()}


def is_absent(value):
    return value in ("", -1) and not isinstance(value, float) or value != value


class Case:
    """Random columns, as recipes for either module, and records: a list of values for each key."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.types, self.draws, self.spoilers = {}, [], []
        self.singles, self.shapes, self.crossed = set(), {}, set()
        ids = [self.keyed(), self.keyed(), self.weighted(), self.cross(), self.bucketized()]
        self.wide = ids + [self.numeric()]
        self.deep = [self.pooled(each) for each in ids] + [self.numeric(), self.numeric(2)]
        self.steps = self.sequences()

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def key(self, kind):
        key = f"{self.pick(*'qwerty')}{len(self.types)}"
        self.types[key] = kind
        return key

    def values(self, kind, count):
        return [self.pick(*POOLS[kind]) for _ in range(count)]

    def categories(self, kind, single):
        key = self.key(kind)
        lengths = (0, 1, 1) if single else (0, 1, 2, 3, 40)
        self.singles |= {key} if single else set()
        self.draws.append(lambda row: {key: self.values(kind, self.pick(*lengths))})
        return key

    def keyed(self, key=None, prefix=""):
        key = key or self.categories(self.pick(str, int), self.pick(True, False))
        kind = self.types[key]
        words = [word for word in POOLS[kind] if not is_absent(word)][1:]
        name, options = self.pick(
            ("hash_bucket", {"hash_bucket_size": 7, "dtype": DTYPES[kind]}),
            ("vocabulary_list", {"vocabulary_list": words, "num_oov_buckets": self.pick(0, 2)}),
            *[("identity", {"num_buckets": 5, "default_value": self.pick(None, 3)})]
            * (kind is int),
        )
        if name == "identity" and options["default_value"] is None and not prefix:
            self.spoilers.append({key: [5]})
        return lambda fc: getattr(fc, f"{prefix}categorical_column_with_{name}")(key, **options)

    def weighted(self):
        key, weights = self.categories(self.pick(str, int), False), self.key(float)
        self.draws.append(
            lambda row: {weights: self.values(float, len(row[key]) + self.pick(0, 1))}
        )
        two = POOLS[self.types[key]][:2]
        self.spoilers += [{key: two, weights: each} for each in ([1.0], [], [math.nan, 1.0])]
        ids = self.keyed(key)
        return lambda fc: fc.weighted_categorical_column(ids(fc), weights)

    def cross(self):
        keys = [self.categories(str, self.pick(True, False)), self.categories(int, False)]
        self.crossed |= set(keys)
        beside = fc.categorical_column_with_identity(keys[1], 5)  # Which makes it an integer.
        self.extra = [beside]
        return lambda fc: fc.crossed_column(keys, 1000)

    def numeric(self, size=1):
        key, default = self.key(float), self.pick(None, 0.0, 2.5)
        self.singles |= {key} if size == 1 else set()
        self.shapes[key] = size, default
        gaps = [[], [math.nan] + [1.0] * (size - 1)]
        self.spoilers += [{key: gap} for gap in gaps if default is None]
        self.draws.append(
            lambda row: {key: self.pick(self.values(float, size), *gaps * (default is not None))}
        )
        normalizer = self.pick(None, tf.math.square)
        return lambda fc: fc.numeric_column(key, size, default, normalizer_fn=normalizer)

    def bucketized(self):
        source = self.numeric()
        return lambda fc: fc.bucketized_column(source(fc), [0.25, 2.0])

    def pooled(self, ids):
        if self.pick(True, False, False):
            return lambda fc: fc.indicator_column(ids(fc))
        table = self.rng.normal(size=(ids(fc).num_buckets, 2)).astype(np.float32)
        options = self.pick("mean", "sum", "sqrtn"), lambda shape, dtype: table
        return lambda fc: fc.embedding_column(ids(fc), 2, *options)

    def sequences(self):
        kind = self.pick(str, int)
        key, numbers = self.key(kind), self.key(float)

        def draw(row):
            count = self.pick(0, 1, 3, 40)
            gaps = [self.pick(each, each, math.nan) for each in self.values(float, count - 1)]
            last = {key: [POOLS[kind][1]], numbers: [0.0]} if count else {key: [], numbers: []}
            return {key: self.values(kind, count - 1) + last[key], numbers: gaps + last[numbers]}

        self.draws.append(draw)
        return [
            self.pooled(self.keyed(key, "sequence_")),
            lambda fc: fc.sequence_numeric_column(numbers, default_value=7.0),
        ]

    def record(self):
        row = {}
        for draw in self.draws:
            row |= draw(row)
        return row

    def as_tensors(self, records, sparse):
        features = {}
        for key, kind in self.types.items():
            rows = [record[key] for record in records]
            width = self.shapes[key][0] if key in self.shapes else max(1, *map(len, rows))
            padded = [row + [PADDING[kind]] * (width - len(row)) for row in rows]
            features[key] = dense = tf.constant(padded, DTYPES[kind])
            # A cross takes dense padding for values, and so does any column a sparse "" or -1.
            if key not in self.shapes and (sparse or (sparse is not None and key in self.crossed)):
                present = np.argwhere([[not is_absent(v) for v in row] for row in padded])
                features[key] = tf.SparseTensor(present, tf.gather_nd(dense, present), dense.shape)
        return features

    def as_table(self, records):
        def cells(key):
            if key in self.singles:
                return pa.array([(r[key] or [None])[0] for r in records], ARROW[self.types[key]])
            return pa.array([r[key] for r in records], pa.list_(ARROW[self.types[key]]))

        return pa.table({key: cells(key) for key in self.types})


class Model(keras.Model):
    def __init__(self, case, fuse):
        super().__init__()
        self.deep = DenseFeatures([each(fc) for each in case.deep], fuse=fuse)
        self.steps = SequenceFeatures([each(fc) for each in case.steps], fuse=fuse)
        self.wide = LinearFeatures(
            [each(fc) for each in case.wide] + case.extra, 1, "mean", fuse=fuse
        )
        for name, table in self.wide.get_tables().items():
            self.wide.set_table(name, np.random.default_rng(0).normal(size=table.shape))
        self.columns = [
            c for part in (self.deep, self.steps, self.wide) for c in part.feature_columns
        ]

    def call(self, features):
        values, lengths = self.steps(features)
        place = tf.cumsum(
            tf.sequence_mask(lengths, tf.shape(values)[1], tf.float32), 1, reverse=True
        )
        steps = tf.reduce_sum(values * tf.math.log1p(place)[..., None], 1)
        return tf.concat([self.deep(features), self.wide(features), steps], 1)


def serialized(records, leave_out_empty):
    rows = [
        {k: files.feature(v) for k, v in r.items() if v or not leave_out_empty} for r in records
    ]
    return [tf.train.Example(features={"feature": row}) for row in rows]


def file_routes(case, columns, folder):
    """Functions from records and a batch size to the batches that `read` gives."""

    def csv(records):
        lists = dict.fromkeys(case.types.keys() - case.singles, "|")
        return files.write_csv(
            folder / "r.csv", case.as_table(records).to_pydict()
        ), tfext.data.Csv(lists=lists)

    def parquet(records):
        pyarrow.parquet.write_table(case.as_table(records), folder / "r.parquet")
        return folder / "r.parquet", None

    def tfrecord(records):
        return files.write_records(folder / "r.tfrecord", serialized(records, False)), None

    def frame(records):
        return pd.DataFrame(case.as_table(records).to_pydict()), None

    def through(write):
        def read(records, size):
            source, format = write(records)
            return list(tfext.data.read(source, columns, batch_size=size, format=format))

        return read

    return {write.__name__: through(write) for write in (csv, parquet, tfrecord, frame)}


def routes(case, model, folder):
    """Functions from records and a batch size to their scores."""
    found = {
        name: lambda records, size, read=read: np.concatenate(
            [model(b) for b in read(records, size)]
        )
        for name, read in file_routes(case, model.columns, folder).items()
    }
    found["parquet"]([case.record()], 1)  # The export goes by how the features arrived.
    tfext.export_saved_model(model, folder / "served")
    served = tf.saved_model.load(folder / "served")

    def from_examples(records):
        messages = serialized(records, leave_out_empty=len(records) % 2)
        examples = tf.constant([message.SerializeToString() for message in messages])
        return served.signatures["serving_examples"](examples)["output_0"]

    def from_lists(records):
        features = {key: [record[key] for record in records] for key in case.types}
        tensors = case.as_tensors(records, sparse=False)
        return model.call(features | {key: tensors[key] for key in [*case.crossed, *case.shapes]})

    by_batch = {
        "dense tensors": lambda records: model(case.as_tensors(records, sparse=False)),
        "sparse tensors": lambda records: model(case.as_tensors(records, sparse=True)),
        "lists": from_lists,
        "serving_examples": from_examples,
        "serving_default": lambda records: served.signatures["serving_default"](
            **case.as_tensors(records, sparse=None)
        )["output_0"],
    }
    for name, score in by_batch.items():
        found[name] = lambda records, size, score=score: np.concatenate(
            [score(records[at : at + size]) for at in range(0, len(records), size)]
        )
    return found


def old_stack(case, records):
    """The deep part's values from tf_keras, with all that is absent taken out beforehand."""
    features = case.as_tensors(records, sparse=True)
    for key, (_, default) in case.shapes.items():
        features[key] = tf.where(tf.math.is_nan(features[key]), default or 0.0, features[key])
    columns = [each(tf.feature_column) for each in case.deep]
    for column in columns:
        if weights := getattr(
            getattr(column, "categorical_column", None), "weight_feature_key", None
        ):
            ids, dense = (
                features[column.categorical_column.categorical_column.key],
                features[weights],
            )
            features[weights] = ids.with_values(
                tf.gather_nd(tf.sparse.to_dense(dense), ids.indices)
            )
    return tf_keras.layers.DenseFeatures(columns)(features).numpy()


SEEDS = [pytest.param(0, True, marks=pytest.mark.versions)]
SEEDS += [pytest.param(1, False, marks=pytest.mark.slow)]
SEEDS += [pytest.param(seed, seed % 3 > 0, marks=pytest.mark.slow) for seed in range(2, 8)]


@pytest.mark.parametrize(("seed", "fuse"), SEEDS)
def test_every_route_gives_one_number_or_refuses(seed, fuse, tmp_path):
    case = Case(seed)
    records = [case.record() for _ in range(6)]
    expected = Model(case, not fuse)(case.as_tensors(records, sparse=True)).numpy()
    old = old_stack(case, records)
    assert_allclose(expected[:, : old.shape[1]], old, atol=1e-4)

    spoiled = [
        records[0] | case.spoilers[at] for at in case.rng.permutation(len(case.spoilers))[:3]
    ]
    for name, score in routes(case, Model(case, fuse), tmp_path).items():
        for size in 1, len(records):
            assert_allclose(score(records, size), expected, 1e-5, 1e-4, err_msg=f"{name}, {size}")
        for batch in [spoiled[:1], *([*records, each] for each in spoiled)]:
            with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=REFUSAL):
                score(batch, len(batch))


REFUSAL = "is outside|a missing value|is missing|values per example|not line up|lacks a weight"


def both_stacks(recipe, features):
    old = tf_keras.layers.DenseFeatures([recipe(tf.feature_column)])(features)
    assert_allclose(DenseFeatures([recipe(fc)])(features), old)
    return old.numpy().sum()


def test_quirk_a_cross_takes_dense_padding_for_a_value():
    def cross(fc):
        return fc.indicator_column(fc.crossed_column(["a", "b"], 9))

    assert both_stacks(cross, {"a": tf.constant([["x", ""]]), "b": tf.constant([["y"]])}) == 2


def test_quirk_a_sparse_tensor_holds_only_values():
    def hashed(fc):
        return fc.indicator_column(fc.categorical_column_with_hash_bucket("a", 9))

    assert both_stacks(hashed, {"a": tf.SparseTensor([[0, 0], [0, 1]], ["x", ""], [1, 2])}) == 2
    assert both_stacks(hashed, {"a": tf.constant([["x", ""]])}) == 1
