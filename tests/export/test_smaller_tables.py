import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tests.serving import batch, examples
from tfext import feature_column as fc
from tfext._tables import quantized_tables
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures, tables_from

ROWS = [
    {"a": [0, 3], "b": [1], "n": [0.5], "u": ["x"]},
    {"a": [], "b": [2, 2], "n": [2.0], "u": []},
]
FEATURES = batch(ROWS, "dense")


def rounded(table, kind):
    if kind == "float16" or table.shape[1] <= 4:
        return table.astype(np.float16).astype(np.float32)
    scales = np.abs(table).max(1, keepdims=True) / 127
    return np.round(table / np.where(scales, scales, 1)) * scales


def make_model(fuse):
    """Every user of a table: embedding, shared, dynamic, sequence and linear columns."""
    a = fc.categorical_column_with_identity("a", 4)
    b = fc.sequence_categorical_column_with_identity("b", 4)
    u = fc.categorical_column_with_dynamic_vocabulary("u", 3)
    shared, shared_steps = fc.shared_embeddings([a, b], 8)
    embedded = [fc.embedding_column(a, 8, max_norm=2), fc.embedding_column(u, 6), shared]
    layers = [
        DenseFeatures(embedded, fuse=fuse),
        LinearFeatures([a, fc.numeric_column("n")], fuse=fuse),
        SequenceFeatures([fc.embedding_column(b, 8), shared_steps], fuse=fuse),
    ]
    inputs = fc.make_inputs([a, b, u, fc.numeric_column("n")])
    deep, wide, (steps, _) = (layer(inputs) for layer in layers)
    model = keras.Model(inputs, keras.ops.concatenate([deep, wide, keras.ops.sum(steps, 1)], 1))
    model(FEATURES, training=True)
    return model, layers


def fill(layers, change=lambda table: table):
    for layer in layers:
        for name, table in layer.get_tables().items():
            values = np.random.default_rng(0).normal(size=table.shape).astype(np.float32)
            values[-1] = 0
            layer.set_table(name, values if name == "n" else change(values))


def stored_types(path):
    reader = tf.train.load_checkpoint(f"{path}/variables/variables")
    types, shapes = reader.get_variable_to_dtype_map(), reader.get_variable_to_shape_map()
    return {types[name].name for name, shape in shapes.items() if shape[1:] in ([6], [8])}


@pytest.mark.parametrize(
    "kind, fuse", [pytest.param("int8", True, marks=pytest.mark.versions), ("float16", False)]
)
def test_an_export_scores_as_the_model_would_with_rounded_tables(kind, fuse, tmp_path):
    model, layers = make_model(fuse)
    fill(layers)
    exact = model(FEATURES)
    tfext.export_saved_model(model, tmp_path, tables=kind)
    assert_array_equal(model(FEATURES), exact)
    assert stored_types(tmp_path) == {kind}

    served = tf.saved_model.load(tmp_path)
    found = served.signatures["serving_examples"](examples(ROWS))["output_0"]
    fill(layers, lambda table: rounded(table, kind))
    assert_allclose(found, model(FEATURES), atol=1e-6)
    assert np.abs(found - exact).max() > 1e-5


def test_a_model_can_have_smaller_tables_from_the_start(tmp_path):
    model, layers = make_model(fuse=True)
    fill(layers, lambda table: rounded(table, "int8"))
    with tables_from(lambda *where: quantized_tables("int8", [where[-1][0].name])(*where)):
        small, small_layers = make_model(fuse=False)
    fill(small_layers)
    assert {w.dtype for w in small.weights if w.shape[1:] in ([6], [8])} == {"int8"}
    tfext.export_saved_model(small, tmp_path)
    served = tf.saved_model.load(tmp_path)
    found = served.signatures["serving_default"](**FEATURES)["output_0"]
    assert_allclose(found, model(FEATURES), atol=1e-6)


def test_refusals(tmp_path):
    columns = [fc.embedding_column(fc.categorical_column_with_identity(k, 4), 1) for k in "ab"]
    model = keras.Sequential([DenseFeatures(columns)])
    model(FEATURES)
    model.layers[0].set_table("b_embedding", [[1e6], [0], [0], [0]])
    with pytest.raises(ValueError, match="'b_embedding' holds 1e.06"):
        tfext.export_saved_model(model, tmp_path / "served", tables="float16")
    with pytest.raises(ValueError, match="tables.*int4"):
        tfext.export_saved_model(model, tmp_path / "served", tables="int4")
    assert not list(tmp_path.iterdir())


def test_a_function_of_the_model_cannot_keep_a_smaller_table(tmp_path):
    layer = DenseFeatures([fc.embedding_column(fc.categorical_column_with_identity("b", 4), 8)])

    class Decorated(keras.Model):
        @tf.function
        def call(self, features):
            return self.layer(features)

    model = Decorated()
    model.layer, model.built = layer, True
    with pytest.raises(ValueError, match="tf.function of its own"):
        tfext.export_saved_model(model, tmp_path, tables="int8")
