"""A new kind of table, and a column that chooses it, need no edit anywhere else."""

import dataclasses
import re

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfext
from tests.serving import examples
from tfext import feature_column as fc
from tfext._columns import Column
from tfext._tables import Table
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures


class ScaledTable(Table):
    """Keeps each row as a quarter of itself, and a factor of 4."""

    def create(self):
        self.add_variable("", (self.height, self.dimension), lambda: self.initial_rows() / 4)
        self.add_variable("_factors", (self.height, 1), lambda: tf.fill([self.height, 1], 4.0))

    def gather(self, ids):
        return tf.gather(self.variable(), ids) * tf.gather(self.variable("_factors"), ids)

    def write(self, ids, rows):
        super().write(ids, rows / tf.gather(self.variable("_factors"), ids))


@dataclasses.dataclass(frozen=True)
class Ids(fc.CategoricalColumn):
    key: str

    name = property(lambda self: self.key)
    parse_example_spec = property(lambda self: {self.key: tf.io.VarLenFeature(tf.int64)})
    num_buckets = 4

    def transform_feature(self, transformation_cache, state_manager):
        return transformation_cache.get(self.key, state_manager)


class ScaledIds(Column, Ids):
    def encoder(self):
        return dataclasses.replace(super().encoder(), table_kind=ScaledTable)


ROWS = [{"a": [0, 3], "b": [1]}, {"a": [], "b": [2, 2]}]


def make_model(ids, fuse):
    a, b = ids("a"), ids("b")
    in_order = type(fc.sequence_categorical_column_with_identity("b", 4))(b)
    shared, shared_steps = fc.shared_embeddings([a, in_order], 2)
    ordinary = fc.categorical_column_with_identity("b", 4)
    layers = [
        DenseFeatures([fc.embedding_column(c, 2) for c in (a, ordinary)] + [shared], fuse=fuse),
        LinearFeatures([a, ordinary], fuse=fuse),
        SequenceFeatures([fc.embedding_column(in_order, 2), shared_steps], fuse=fuse),
    ]
    for layer in layers:
        for name, table in layer.get_tables().items():
            layer.set_table(name, np.random.default_rng(0).normal(size=table.shape))
    inputs = fc.make_inputs([a, b])
    deep, wide, (steps, _) = (layer(inputs) for layer in layers)
    return keras.Model(inputs, keras.ops.concatenate([deep, wide, keras.ops.sum(steps, 1)], 1))


@pytest.mark.parametrize("fuse", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_toy_table_reads_trains_saves_and_serves(fuse, tmp_path):
    [features] = tfext.data.read(pa.Table.from_pylist(ROWS), [ScaledIds("a"), ScaledIds("b")])
    model = make_model(ScaledIds, fuse)
    factors = [weight for weight in model.weights if weight.name.endswith("_factors")]
    assert len(factors) == 4  # Of the embedding, the shared, the linear and the sequence table.
    assert_allclose(model(features), make_model(Ids, fuse)(features), atol=1e-6)

    model.compile(tfext.optimizers.Adagrad(0.1), "mse")
    model.train_on_batch(features, tf.zeros([2, 11]))
    assert all((weight.numpy() != 4).any() for weight in factors)
    model.save(tmp_path / "m.keras")
    tfext.export_saved_model(keras.models.load_model(tmp_path / "m.keras"), tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    found = served.signatures["serving_examples"](examples(ROWS))["output_0"]
    assert_allclose(found, model(features), atol=1e-6)


# Those whose GPU kernels raise under enable_op_determinism in some release, by TensorFlow's source.
NOT_DETERMINISTIC = {
    *("Bincount", "DenseBincount", "SparseBincount", "RaggedBincount", "SparseTensorDenseMatMul"),
    *("SegmentSum", "SegmentProd", "UnsortedSegmentSum", "UnsortedSegmentProd"),
}


@pytest.mark.parametrize("path", ["fused", "plain", "split"])
def test_the_manual_names_the_ops_that_a_deterministic_gpu_may_refuse(path):
    columns = [fc.embedding_column(fc.categorical_column_with_identity("k", 9), 2)]
    layer, features = DenseFeatures(columns, fuse=path != "plain"), {"k": tf.constant([[1, 2]])}
    if path == "split":
        to_ids, layer = layer.split()
        features = to_ids(features)

    @tf.function
    def step(features):
        with tf.GradientTape() as tape:
            output = layer(features)
        return tape.gradient(output, layer.weights)

    graph = step.get_concrete_function(features).graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    label = {"fused": "Lists", "plain": "`fuse=False`", "split": "`split"}[path]
    [line] = re.findall(rf"^\| {re.escape(label)}.*", tfext.layers.__doc__, re.M)
    assert {n.op for n in nodes} & NOT_DETERMINISTIC == set(re.findall(r"`([A-Z]\w+)`", line))
