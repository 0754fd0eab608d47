"""Input that once gave a wrong number, or one that depended on the rest of its batch."""

import math
import warnings

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tests.layers.test_dense import hashed, identity
from tests.serving import examples
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

REFUSED = (ValueError, tf.errors.InvalidArgumentError)
both_paths = pytest.mark.parametrize("fuse", [True, False])


def traced(layer, features):
    """Calls the layer in a graph that knows only the rank of each feature."""

    def spec(value):
        kind = type(tf.type_spec_from_value(value))
        return kind([None] * value.shape.rank, value.dtype)

    return tf.function(layer, input_signature=[{k: spec(v) for k, v in features.items()}])(features)


@both_paths
def test_nan_is_the_default_before_the_normalizer(fuse):
    columns = [
        fc.numeric_column("a", default_value=0),
        fc.numeric_column("b", default_value=3, normalizer_fn=tf.math.square),
        fc.numeric_column("c", 2, default_value=[4, 5]),
        fc.numeric_column("d", default_value=math.nan),
        fc.numeric_column("e", normalizer_fn=lambda x: tf.where(tf.math.is_nan(x), 6.0, x)),
        fc.numeric_column("f", default_value=7, dtype=tf.int64),
    ]
    features = {key: tf.constant([[math.nan], [1]]) for key in "abdef"}
    features["c"] = tf.constant([[math.nan, 2], [1, math.nan]])
    layer, expected = (
        DenseFeatures(columns, fuse=fuse),
        [[0, 9, 4, 2, math.nan, 6, 7], [1, 1, 1, 5, 1, 1, 1]],
    )
    assert_array_equal(layer(features), expected)
    assert_array_equal(traced(layer, features), expected)


@both_paths
def test_nan_without_a_default_names_its_column(fuse):
    columns = [fc.numeric_column("a"), fc.bucketized_column(fc.numeric_column("b"), [0])]
    with pytest.raises(REFUSED, match="Column .b. got NaN.*default_value"):
        DenseFeatures(columns, fuse=fuse)({"a": [math.inf, -math.inf], "b": [1, None]})


def test_a_list_means_the_same_beside_a_longer_one():
    layer = DenseFeatures([hashed("w"), fc.numeric_column("x", default_value=2)])
    alone = layer({"w": [["a", "", None]], "x": [[]]})
    assert_allclose(layer({"w": [["a", "", None], ["b"]], "x": [[], [1]]})[:1], alone)


@both_paths
@pytest.mark.parametrize("graph", [True, False])
@pytest.mark.parametrize("kind", [DenseFeatures, LinearFeatures])
def test_a_feature_with_fewer_rows_is_named(kind, graph, fuse):
    layer = kind([hashed(key) for key in "abcd"], fuse=fuse)
    for short in "ac":
        features = {key: tf.ragged.constant([["x"], ["y", "z"], []]) for key in "abcd"}
        features[short] = features[short][:2]
        with pytest.raises(REFUSED, match=f"Feature .{short}. has 2 rows, but ... has 3"):
            traced(layer, features) if graph else layer(features)


@both_paths
@pytest.mark.parametrize("pool", [lambda ids: fc.embedding_column(ids, 2), fc.indicator_column])
def test_dense_features_refuses_several_lists_in_a_row(pool, fuse):
    layer = DenseFeatures([pool(fc.categorical_column_with_identity("k", 4))], fuse=fuse)
    for call in layer, lambda features: traced(layer, features):
        with pytest.raises(REFUSED, match="Column .k_.*one list (of ids )?per row"):
            call({"k": tf.constant([[[0], [1], [2]]])})
        assert_allclose(call({"k": tf.constant([[[0, 1]]])}), layer({"k": [[0, 1]]}))


def test_get_dense_tensor_keeps_the_list_axis_as_tensorflows_does():
    ids = tf.constant(np.random.default_rng(0).integers(-1, 4, (2, 3, 2)))
    results = []
    for module in fc, tf.feature_column:
        values = tf.constant_initializer(np.arange(8.0))
        column = module.embedding_column(
            module.categorical_column_with_identity("k", 4), 2, "mean", values
        )
        column.create_state(state := fc.StateManager())
        results.append(column.get_dense_tensor(fc.FeatureTransformationCache({"k": ids}), state))
    assert results[0].shape == (2, 3, 2)
    assert_allclose(*results)


@pytest.mark.parametrize("ids", [[[-1]], [[-1, -1]]])
@pytest.mark.parametrize("path", ["fused", "plain", "split", "xla"])
def test_a_batch_without_ids_changes_no_row(path, ids):
    layer, features = DenseFeatures([identity("k")], fuse=path != "plain"), {"k": tf.constant(ids)}
    before = layer.get_table("k_embedding")
    if path in ("split", "xla"):
        to_ids, layer = layer.split()
        features = to_ids(features)
    model = keras.Sequential([layer])
    model.compile(tfext.optimizers.Ftrl(0.1), "mse", jit_compile=path == "xla")
    model.train_on_batch(features, tf.ones([1, 2]))
    assert_array_equal(layer.get_table("k_embedding"), before)


@pytest.mark.parametrize("pool", [lambda column: column, fc.indicator_column])
def test_a_label_has_the_same_ids_whichever_class_is_commoner(pool):
    def adapted(answers, **options):
        column = fc.categorical_column_with_vocabulary_list("y", fc.Vocabulary(**options))
        return fc.adapt(column, {"y": answers})

    table, columns = pa.table({"x": [1.0], "y": ["yes"]}), [fc.numeric_column("x")]
    with pytest.raises(ValueError, match='label \'y.*order="sorted"'):
        tfext.data.read(table, columns, label=pool(adapted(["yes", "yes", "no"])))
    [(_, label)] = tfext.data.read(table, columns, label=pool(adapted(["no", "no", "yes"])))
    assert label.numpy().tolist() in ([1], [[0, 1]])
    for answers in ["yes", "yes", "no"], ["no", "no", "yes"]:
        label = adapted(answers, order="sorted")
        assert label.vocabulary_list == ("no", "yes")
        with warnings.catch_warnings(action="error"):
            tfext.data.read(table, columns, label=pool(label))
    assert adapted(["b", "c", "c", "a", "b"], order="sorted", top_k=2).vocabulary_list == ("b", "c")


@pytest.mark.parametrize("keep_empty", [True, False])
def test_a_model_trained_on_parsed_examples_can_keep_empty_strings(keep_empty, tmp_path):
    columns, records = (
        [fc.indicator_column(fc.crossed_column(["a", "b"], 9))],
        examples([{"a": [""], "b": ["x"]}]),
    )
    model = keras.Sequential([DenseFeatures(columns)])
    trained = model(tf.io.parse_example(records, fc.make_parse_example_spec(columns)))
    tfext.export_saved_model(model, tmp_path / "m", keep_empty=keep_empty)
    served = tf.saved_model.load(tmp_path / "m")
    assert trained.numpy().sum() == 1
    assert_array_equal(
        served.signatures["serving_examples"](records)["output_0"], trained * keep_empty
    )


def test_an_empty_list_of_numbers_is_missing():
    with pytest.raises(REFUSED, match="Column .x. got NaN"):
        DenseFeatures([fc.numeric_column("x")])({"x": [[], [1.0]]})


def test_a_gap_in_integers_that_are_ids_and_numbers_is_never_the_number_minus_one():
    ids = fc.indicator_column(fc.categorical_column_with_identity("n", 3))
    layer = DenseFeatures([fc.numeric_column("n", default_value=2), ids])
    assert_array_equal(layer({"n": [None]}), [[2, 0, 0, 1]])
    with pytest.raises(ValueError, match="'n' cannot become a tensor: it has a gap"):
        DenseFeatures([fc.numeric_column("n"), ids])({"n": [None, 1]})


def test_serving_neither_pads_nor_narrows_integers_in_silence(tmp_path):
    ids = fc.categorical_column_with_identity("k", 3, default_value=0)
    weighted = fc.indicator_column(fc.weighted_categorical_column(ids, "w", tf.int64))
    both = [
        fc.numeric_column("x", default_value=2),
        fc.indicator_column(fc.crossed_column(["k", "x"], 99)),
    ]

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = DenseFeatures([weighted, *both])
            self.steps = SequenceFeatures([fc.sequence_numeric_column("s", dtype=tf.int64)])

        def call(self, features):
            return {"dense": self.dense(features), "lengths": self.steps(features)[1]}

    model, one = Model(), tf.constant([[1]], tf.int64)
    model({"k": tf.ragged.constant([[1]]), "w": one, "s": one, "x": tf.ones([1, 1])})
    tfext.export_saved_model(model, tmp_path / "m")
    served = tf.saved_model.load(tmp_path / "m")
    serve, row = served.signatures["serving_examples"], {"k": [1], "w": [4], "s": [5], "x": [2.0]}
    longer = {"k": [0, 1, 2], "w": [1, 1, 1], "s": [1, 2, 3], "x": [1.0]}
    found = serve(examples([row, row | {"x": [math.nan]}, longer]))
    assert_array_equal(found["lengths"], [1, 1, 3])
    assert_array_equal(found["dense"][0], found["dense"][1])
    for bad, message in [({"k": [1, 2]}, "lacks a weight"), ({"k": [2**32 + 1]}, "was int32")]:
        with pytest.raises(REFUSED, match=message):
            serve(examples([row | bad, longer]))
