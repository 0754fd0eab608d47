import warnings

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tfext import feature_column as fc
from tfext.layers import DenseFeatures
from tfext.optimizers import LazyAdam


def hashed(key, size=11, dimension=2, **options):
    column = fc.categorical_column_with_hash_bucket(key, size)
    return fc.embedding_column(column, dimension, **options)


def identity(key, size=4, **options):
    return fc.embedding_column(fc.categorical_column_with_identity(key, size), 2, **options)


def toy_problem(rows=256):
    """The label depends on a word, an id and a number."""
    rng = np.random.default_rng(0)
    features = {
        "word": rng.choice(["a", "b", "c"], (rows, 1)).astype(object),
        "id": rng.integers(0, 4, (rows, 1)),
        "x": rng.normal(size=(rows, 1)).astype(np.float32),
    }
    label = (features["word"] == "a") * 2.0 - (features["id"] == 3) + features["x"]
    words = fc.categorical_column_with_vocabulary_list("word", ["a", "b"], num_oov_buckets=1)
    columns = [fc.embedding_column(words, 2), identity("id"), fc.numeric_column("x")]
    return columns, features, label.astype(np.float32)


class Subclassed(keras.Model):
    def __init__(self, columns, **kwargs):
        super().__init__(**kwargs)
        self.features, self.head = DenseFeatures(columns), keras.layers.Dense(1)

    def call(self, inputs):
        return self.head(self.features(inputs))

    def get_config(self):
        return {"columns": self.features.feature_columns}

    @classmethod
    def from_config(cls, config):
        return cls(keras.saving.deserialize_keras_object(config["columns"]))


def sequential(columns):
    return keras.Sequential([DenseFeatures(columns), keras.layers.Dense(1)])


def functional(columns):
    inputs = fc.make_inputs(columns)
    return keras.Model(inputs, keras.layers.Dense(1)(DenseFeatures(columns)(inputs)))


STYLES = [sequential, functional, Subclassed]


@pytest.mark.versions
@pytest.mark.parametrize("style", STYLES)
def test_every_style_of_model_learns_saves_and_loads(style, tmp_path):
    keras.utils.set_random_seed(0)
    columns, features, label = toy_problem()
    model = style(columns)
    model.compile(LazyAdam(0.05), "mse")
    dataset = tf.data.Dataset.from_tensor_slices((features, label)).batch(32)
    model.fit(dataset.repeat(15), verbose=0)
    predicted = model.predict(dataset, verbose=0)
    assert_allclose(predicted, label, atol=0.05)

    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras", {"Subclassed": Subclassed})
    assert_array_equal(loaded.predict(dataset, verbose=0), predicted)


@pytest.mark.versions
def test_fit_takes_tensors_and_extra_keys():
    columns, features, label = toy_problem()
    model = sequential(columns)
    model.compile("adam", "mse")
    tensors = {key: tf.constant(value) for key, value in features.items()}
    history = model.fit(tensors | {"unused": label}, label, epochs=3, verbose=0)
    assert history.history["loss"][-1] < history.history["loss"][0]


def test_the_first_call_may_be_inside_dataset_map():
    columns, features, _ = toy_problem(8)
    layer = DenseFeatures(columns)
    mapped = tf.data.Dataset.from_tensor_slices(features).batch(8).map(layer)
    assert_array_equal(next(iter(mapped)), layer(features))


@pytest.mark.versions
def test_a_layer_that_keras_builds_from_shapes_draws_its_first_values_once():
    draws = []

    def counted(shape, dtype):
        draws.append(shape)
        return tf.ones(shape)

    layer = DenseFeatures([identity("a", initializer=counted), identity("b")])
    with keras.StatelessScope():
        layer.build(None)
    assert len(draws) == 1
    assert_array_equal(layer({"a": [0], "b": [0]})[0, :2], [1, 1])


ROWS = [["a", "b", "a"], [], ["c"]]
PADDED = [["a", "b", "a"], ["", "", ""], ["c", "", ""]]


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    "feature",
    [
        tf.ragged.constant(ROWS),
        tf.ragged.constant(ROWS).to_sparse(),
        tf.SparseTensor([[2, 0], [0, 1], [0, 0], [0, 2]], ["c", "b", "a", "a"], [3, 3]),
        tf.constant(PADDED),
        np.array(PADDED),
        np.array(PADDED, object),
        np.array([["a", "b", "a"], [None] * 3, ["c", None, np.nan]], object),
        PADDED,
        ROWS,
        pd.Series(ROWS),
        pd.Series([np.array(ROWS[0]), None, np.array(ROWS[2])], index=[7, 5, 6]),
    ],
    ids=lambda feature: type(feature).__name__,
)
def test_every_container_of_lists_gives_the_same_output(feature, fuse):
    words = fc.categorical_column_with_vocabulary_list("w", ["a", "b", "c"])
    layer = DenseFeatures([fc.embedding_column(words, 1), fc.indicator_column(words)], fuse=fuse)
    layer.set_table("w_embedding", [[3], [6], [9]])
    assert_allclose(layer({"w": feature}), [[4, 2, 1, 0], [0, 0, 0, 0], [9, 0, 0, 1]])


@pytest.mark.parametrize(
    "features",
    [
        {"w": ["b", ""], "n": [-1, 2], "x": [1, 2.5]},
        {"w": ["b", None], "n": [None, 2], "x": (1, 2.5)},
        {"w": np.array([b"b", b""]), "n": np.array([np.nan, 2]), "x": np.array([1, 2.5])},
        pd.DataFrame({"w": ["b", None], "n": [None, 2], "x": [1, 2.5], "other": [[], {}]}),
        {
            "w": pd.Series(["b", None], dtype="category"),
            "n": pd.Series([None, 2], dtype="Int16"),
            "x": pd.Series([1, 2.5]),
        },
        {
            "w": tf.SparseTensor([[0]], ["b"], [2]),
            "n": tf.ragged.constant([[-1], [2]]),
            "x": tf.SparseTensor([[1, 0]], [2.5], [2, 1]),
        },
    ],
)
def test_every_container_of_single_values_gives_the_same_output(features):
    layer = DenseFeatures(
        [
            fc.indicator_column(fc.categorical_column_with_identity("n", 3)),
            fc.indicator_column(fc.categorical_column_with_vocabulary_list("w", ["a", "b"])),
            fc.numeric_column("x", default_value=1),
        ]
    )
    assert_array_equal(layer(features), [[0, 0, 0, 0, 1, 1], [0, 0, 1, 0, 0, 2.5]])


def test_a_rank_known_only_at_run_time():
    layer = DenseFeatures([hashed("w"), fc.numeric_column("x")])
    specs = {"w": tf.TensorSpec(None, tf.string), "x": tf.TensorSpec(None)}
    traced = tf.function(layer, input_signature=[specs])
    for features in ({"w": ["a", ""], "x": [1.0, 2]}, {"w": PADDED, "x": [[1.0], [2], [3]]}):
        assert_allclose(traced(features), layer(features), atol=1e-6)


@pytest.mark.parametrize("fuse", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_any_feature_key_works_in_a_graph_and_a_saved_model(fuse, tmp_path):
    keys = ["two words", "a/b", "a_b", "城市", "_x:0"]
    vocabularies = [fc.categorical_column_with_vocabulary_list(key, ["a"]) for key in keys]
    columns = [fc.embedding_column(column, 2) for column in vocabularies]
    columns += [*fc.shared_embeddings(vocabularies, 2), fc.numeric_column("价 格/$")]
    features = {key: tf.constant([["a"], ["b"]]) for key in keys} | {"价 格/$": tf.ones([2, 1])}
    layer, inputs = DenseFeatures(columns, fuse=fuse), fc.make_inputs(columns)
    with warnings.catch_warnings(action="ignore"):  # Keras would like names to equal keys.
        model = keras.Model(inputs, layer(inputs))
        model.compile(LazyAdam(), "mse")
        model.train_on_batch(features, tf.zeros([2, 21]))
        model.save(tmp_path / "m.keras")
        loaded = keras.models.load_model(tmp_path / "m.keras")
    assert_array_equal(loaded.predict_on_batch(features), layer(features))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("graph", [True, False])
@pytest.mark.parametrize("ids", [[0, 4], [[0, 1], [-3, -1]], tf.ragged.constant([[1, 2], [4]])])
def test_an_identity_id_out_of_range_names_its_column(ids, graph, fuse):
    layer = DenseFeatures([identity("a", 9), identity("b", 4), identity("c", 9)], fuse=fuse)
    good = tf.zeros_like(ids) + 5
    message = r"Column 'b': id (4|-3) is outside \[0, 4\).*default_value"
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        (tf.function(layer) if graph else layer)({"a": good, "b": good - 5 + ids, "c": good})


def test_a_vocabulary_default_past_the_end_never_reads_a_neighbour():
    words = fc.categorical_column_with_vocabulary_list("a", ["x"], default_value=1)
    features = {"a": ["y"], "b": [0]}
    with pytest.raises(tf.errors.InvalidArgumentError, match="Column 'a': id 1 is outside"):
        DenseFeatures([fc.embedding_column(words, 2), identity("b")])(features)
    others = fc.categorical_column_with_identity("b", 2)
    layer = DenseFeatures([fc.indicator_column(words), fc.indicator_column(others)])
    assert_array_equal(layer(features), [[0, 1, 0]])


def test_a_missing_value_touches_no_further_row():
    layer = DenseFeatures([identity("a"), identity("b")])
    with tf.GradientTape() as tape:
        output = layer({"a": [2, -1], "b": [-1, 1]})
    assert set(tape.gradient(output, layer.weights[0]).indices.numpy()) == {2, 4 + 1}


def test_a_column_among_the_keys_supplies_its_value():
    words = fc.categorical_column_with_vocabulary_list("w", ["a", "b"])
    x, tags = (
        fc.numeric_column("x"),
        fc.indicator_column(fc.categorical_column_with_identity("t", 2)),
    )
    layer = DenseFeatures([fc.embedding_column(words, 1), x, tags])
    layer.set_table("w_embedding", [[3], [6]])
    supplied = {words: tf.SparseTensor([[0, 0]], [1], [1, 1]), x: [5.0], tags: [[7.0, 8.0]]}
    assert_array_equal(layer(supplied | {"w": ["a"]}), [[7, 8, 6, 5]])


def test_outputs_by_column():
    columns = [hashed("c"), fc.numeric_column("b", 2), tf.feature_column.numeric_column("d", 2)]
    columns.append(hashed("a"))
    features = {"a": ["x"], "b": [[1, 2]], "c": ["y"], "d": [[3, 4]]}
    layer, by_column = DenseFeatures(columns), {}
    output = layer(features)

    assert_array_equal(layer(features, by_column), output)
    assert list(layer.output_slices) == ["a_embedding", "b", "c_embedding", "d"]
    assert_array_equal(by_column[columns[2]], [[3, 4]])
    as_dict = layer(features, output_mode="dict")
    for column in columns:
        assert_array_equal(by_column[column], output[:, layer.output_slices[column.name]])
        assert_array_equal(by_column[column], as_dict[column.name])
    assert_array_equal(layer(features, output_mode="stack"), np.reshape(output, (1, 4, 2)))


def test_outputs_by_column_in_a_functional_model():
    columns, features = [hashed("a"), hashed("b")], {"a": [["x"]], "b": [["y"]]}
    features = {key: tf.constant(value) for key, value in features.items()}
    inputs, layer, by_column = (
        fc.make_inputs(columns),
        DenseFeatures(columns, output_mode="stack"),
        {},
    )
    stacked = layer(inputs, cols_to_output_tensors=by_column)
    assert stacked.shape == layer(inputs).shape == (None, 2, 2)
    both = keras.Model(inputs, [stacked, by_column[columns[1]]])(features)
    assert_array_equal(both[0], layer(features))
    assert_array_equal(both[1], both[0][:, 1])


def test_tables_move_between_plans_by_column():
    columns = [hashed("a", 5), hashed("b", 7), hashed("c", 3, trainable=False), hashed("d", 4, 3)]
    fused, plain = DenseFeatures(columns), DenseFeatures(columns, fuse=False)
    for name, table in plain.get_tables().items():
        fused.set_table(name, table)
    features = {key: ["x", "y", "z"] for key in "abcd"}
    assert_array_equal(fused(features), plain(features))
    assert [tuple(w.shape) for w in fused.trainable_weights] == [(12, 2), (4, 3)]
    assert fused.get_table(columns[1]).shape == (7, 2)
    with pytest.raises(ValueError, match=r"'b_embedding' has a table of shape \(7, 2\)"):
        fused.set_table(columns[1], np.zeros((5, 2)))
    with pytest.raises(ValueError, match="no table for column 'b_embeding'.*'b_embedding'"):
        fused.get_table("b_embeding")


def test_a_frozen_layer_has_nothing_to_train_until_it_thaws():
    columns = [hashed("a"), hashed("b", trainable=False)]
    columns += fc.shared_embeddings([fc.categorical_column_with_hash_bucket("a", 3)], 2)
    layer = DenseFeatures(columns, trainable=False)
    model = keras.Sequential([layer])
    model({"a": tf.constant(["x"]), "b": tf.constant(["y"])})
    assert model.trainable_weights == []
    layer.trainable = True
    assert [tuple(w.shape) for w in model.trainable_weights] == [(11, 2), (3, 2)]


@pytest.mark.parametrize(
    "spec",
    [
        tf.TensorSpec([None, 1], tf.string),
        tf.TensorSpec([None, None], tf.string),
        tf.SparseTensorSpec([None, None], tf.string),
    ],
)
def test_the_graph_grows_by_few_ops_per_column(spec):
    def ops(count):
        layer = DenseFeatures([hashed(f"c{i}", size=10 + i) for i in range(count)])
        specs = {f"c{i}": spec for i in range(count)}
        graph = tf.function(layer).get_concrete_function(specs).graph
        return sum(op.type != "Placeholder" for op in graph.get_operations())

    assert ops(25) - ops(5) <= 20 * 2


@pytest.fixture
def mixed_policy():
    keras.config.set_dtype_policy("mixed_float16")
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.versions
@pytest.mark.parametrize("style", STYLES)
def test_mixed_precision_casts_only_the_output(style, mixed_policy):
    columns = [fc.numeric_column("x", normalizer_fn=lambda x: x - 70000), hashed("w")]
    features = {"x": tf.constant([[70001.0]]), "w": tf.constant([["a"]])}
    model = style(columns)
    if style is not functional:
        with pytest.raises(ValueError, match="'x' arrived as float16.*autocast = False"):
            model(features)
        model.autocast = False
    model.compile(LazyAdam(), "mse")
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    assert np.isfinite(model.train_on_batch(features, tf.zeros([1, 1])))

    layer = next(layer for layer in model.layers if isinstance(layer, DenseFeatures))
    output = layer(features)
    assert (output.dtype, layer.weights[0].dtype) == (tf.float16, "float32")
    assert output[0, 2] == 1


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([], "empty"),
        ({"a": hashed("a")}, "got a dict"),
        (["a"], "Expected a FeatureColumn, but got 'a'"),
        ([hashed("a"), hashed("a", 5)], "Duplicate column name 'a_embedding'"),
        ([fc.categorical_column_with_identity("a", 2)], "embedding_column or indicator_column"),
        ([fc.sequence_numeric_column("a")], "'a' is a sequence. Give it to SequenceFeatures"),
    ],
)
def test_bad_column_lists(columns, message):
    with pytest.raises(ValueError, match=message):
        DenseFeatures(columns)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"word": [1]}, "Column 'word' takes strings, but its feature is int64"),
        ({"id": tf.constant([1.5])}, "Column 'id' takes integers, but its feature is float32"),
        ({"id": [1.5]}, "Feature 'id' cannot become a tensor.*1.5"),
        ({"word": ["a", 1]}, "Feature 'word' cannot become a tensor"),
        ({"x": ["1"]}, "Column 'x' takes numbers"),
        ({"x": [[1, 2]]}, r"Column 'x' has 1 values per row, but got shape \(1, 2\)"),
        ({"x": 1.0}, "Feature 'x' cannot have rank 0"),
        ({"word": None, "Words": ["a"]}, "Feature 'word' is not in .* Did you mean 'Words'"),
    ],
)
def test_bad_features(changes, message):
    features = {"word": ["a"], "id": [1], "x": [1.0]} | changes
    with pytest.raises(ValueError, match=message):
        DenseFeatures(toy_problem()[0])({k: v for k, v in features.items() if v is not None})


def test_bad_calls():
    layer = DenseFeatures(toy_problem()[0])
    with pytest.raises(ValueError, match="Expected a dict of features"):
        layer(tf.zeros([1, 3]))
    with pytest.raises(ValueError, match="columns of one width"):
        DenseFeatures(layer.feature_columns, output_mode="stack")
