"""Columns that users write, on our bases and on TensorFlow's."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures


@dataclasses.dataclass(frozen=True)
class Scaled(fc.DenseColumn):
    source: fc.DenseColumn

    name = property(lambda self: f"{self.source.name}_scaled")
    parents = property(lambda self: [self.source])
    parse_example_spec = property(lambda self: self.source.parse_example_spec)
    variable_shape = property(lambda self: self.source.variable_shape)

    def create_state(self, state_manager):
        state_manager.create_variable(self, "scale", (), initializer=tf.ones_initializer())

    def transform_feature(self, transformation_cache, state_manager):
        values = self.source.get_dense_tensor(transformation_cache, state_manager)
        return values * state_manager.get_variable(self, "scale")


@dataclasses.dataclass(frozen=True)
class Length(fc.CategoricalColumn):
    key: str
    dtype: tf.DType = tf.string
    num_buckets = 3

    name = property(lambda self: f"{self.key}_length")
    parse_example_spec = property(lambda self: {self.key: tf.io.FixedLenFeature([1], self.dtype)})

    def transform_feature(self, transformation_cache, state_manager):
        words = transformation_cache.get(self.key, state_manager)
        return tf.sparse.from_dense(tf.strings.length(words))


class ThirdParty(tf.__internal__.feature_column.DenseColumn):
    """Written for TensorFlow: no dataclass, a `training` argument, a config of its own."""

    _is_v2_column, variable_shape = True, tf.TensorShape([1])

    def __init__(self, source):
        self.source, self.name, self.parents = source, "third", [source]
        self.parse_example_spec = source.parse_example_spec

    name = parents = parse_example_spec = None

    def transform_feature(self, transformation_cache, state_manager):
        return transformation_cache.get(self.source, state_manager)

    def get_dense_tensor(self, transformation_cache, state_manager, training=None):
        return transformation_cache.get(self, state_manager) * (2 if training else 1)

    def get_config(self):
        return {"source": tf.__internal__.feature_column.serialize_feature_column(self.source)}

    @classmethod
    def from_config(cls, config, custom_objects=None, columns_by_name=None):
        return cls(tf.__internal__.feature_column.deserialize_feature_column(config["source"]))


FEATURES = {"w": tf.constant([["a"], ["bb"]]), "x": tf.constant([[1.0], [2.0]])}


@pytest.mark.versions
def test_custom_columns_train_save_and_load_beside_fused_ones(tmp_path):
    embedded = fc.embedding_column(fc.categorical_column_with_hash_bucket("w", 5), 2)
    columns = [Scaled(fc.numeric_column("x")), embedded, Scaled(embedded)]
    columns += [
        fc.embedding_column(Length("w"), 2),
        ThirdParty(tf.feature_column.numeric_column("x")),
    ]
    layer = DenseFeatures(columns)
    model = keras.Sequential([layer])
    model.compile(keras.optimizers.SGD(0.5), "mse")
    target = np.ones([2, 8], np.float32)
    target[:, layer.output_slices["x_scaled"]] = [[3], [6]]
    model.fit(tf.data.Dataset.from_tensors((FEATURES, target)).repeat(150), verbose=0)
    target[:, layer.output_slices["third"]] = [[1], [2]]
    assert_allclose(model(FEATURES), target, atol=0.02)
    assert len(layer.weights) == 4

    model.save(tmp_path / "m.keras")
    assert_array_equal(keras.models.load_model(tmp_path / "m.keras")(FEATURES), model(FEATURES))


@dataclasses.dataclass(frozen=True)
class Sum(fc.DenseColumn):
    name, variable_shape = "sum", tf.TensorShape([1])

    @property
    def parse_example_spec(self):
        return {
            "x": tf.io.FixedLenFeature([1], tf.float32, 20.0),
            "w": tf.io.FixedLenFeature([1], tf.string, "none"),
        }

    def transform_feature(self, transformation_cache, state_manager):
        x, w = (transformation_cache.get(key, state_manager) for key in "xw")
        return tf.cast(x, tf.float32) + tf.cast(tf.strings.length(w), tf.float32)


def test_the_defaults_of_a_custom_column_hold_on_every_route(tmp_path):
    rows, expected = {"x": [1.0, np.nan], "w": ["ab", ""]}, [[3], [24]]
    model = keras.Sequential([DenseFeatures([Sum()])])
    [batch] = tfext.data.read(rows, [Sum()])
    assert_array_equal(model(batch), expected)
    assert_array_equal(model({key: tf.constant(each) for key, each in rows.items()}), expected)
    tfext.export_saved_model(model, tmp_path / "1")
    served = tf.saved_model.load(tmp_path / "1")
    assert_array_equal(served.signatures["serving_default"](**rows)["output_0"], expected)
    # Its default never takes the place of another column's own.
    layer = DenseFeatures([Sum(), fc.numeric_column("x", default_value=7)])
    assert_array_equal(layer(rows)[:, 1], [1, 7])


def test_a_column_that_holds_a_list_is_told_to_hold_a_tuple():
    with pytest.raises(TypeError, match="'w_length' has no hash .* tuples"):
        DenseFeatures([fc.indicator_column(Length("w", [tf.string]))])


def test_training_reaches_a_column_that_asks_for_it():
    layer = DenseFeatures([ThirdParty(tf.feature_column.numeric_column("x"))])
    assert_array_equal(layer(FEATURES, training=True), [[2], [4]])


@pytest.mark.parametrize("fuse", [True, False])
def test_a_custom_id_out_of_range_names_its_column(fuse):
    layer = LinearFeatures([Length("w"), Length("z")], fuse=fuse)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Column 'w_length': id 4"):
        layer({"w": ["long"], "z": ["a"]})


def test_a_subclass_that_overrides_a_method_is_not_fused_past_it():
    hashed = fc.categorical_column_with_hash_bucket("w", 100)

    class Lowercased(type(hashed)):
        def transform_feature(self, transformation_cache, state_manager):
            words = tf.strings.lower(transformation_cache.get(self.key, state_manager))
            return super().transform_feature(fc.FeatureTransformationCache({"w": words}), None)

    class Doubled(type(fc.embedding_column(hashed, 1))):
        def get_dense_tensor(self, transformation_cache, state_manager):
            return 2 * super().get_dense_tensor(transformation_cache, state_manager)

    lowered = DenseFeatures([fc.indicator_column(Lowercased("w", 100))])({"w": ["ABC"]})
    assert_array_equal(lowered, DenseFeatures([fc.indicator_column(hashed)])({"w": ["abc"]}))
    doubled = DenseFeatures([Doubled(hashed, 1, initializer=keras.initializers.Ones())])
    assert_array_equal(doubled({"w": ["a"]}), [[2]])


def test_a_subclass_has_the_features_that_it_declares():
    class Defaulted(type(fc.categorical_column_with_hash_bucket("w", 5))):
        parse_example_spec = {
            "w": tf.io.FixedLenFeature([1], tf.string, "none"),
            "x": tf.io.FixedLenFeature([2], tf.float32),
        }

    inputs = fc.make_inputs([Defaulted("w", 5)])
    assert {key: each.shape for key, each in inputs.items()} == {"w": (None, 1), "x": (None, 2)}


def test_a_column_without_a_config_says_how_to_get_one():
    class Plain(fc.DenseColumn):
        name, parse_example_spec, variable_shape, transform_feature = "plain", {}, [1], None

    with pytest.raises(NotImplementedError, match="make Plain a frozen dataclass"):
        DenseFeatures([Plain()]).get_config()


def test_the_state_manager_alone():
    state, column = fc.StateManager(trainable=False), fc.numeric_column("x")
    variable = state.create_variable(column, "v", (2,), tf.int64, initializer="ones")
    assert state.get_variable(column, "v") is variable
    assert (variable.trainable, variable.numpy().tolist()) == (False, [1, 1])
    state.add_variable(column, adopted := tf.Variable(3.0, name="own"))
    assert state.get_variable(column, "own") is adopted
    with pytest.raises(ValueError, match="already has a variable 'v'"):
        state.create_variable(column, "v", (2,))
    with pytest.raises(ValueError, match="has no variable 'w'"):
        state.get_variable(column, "w")
    with pytest.raises(ValueError, match="has no resource 'r'"):
        state.get_resource(column, "r")


@pytest.mark.versions
def test_our_columns_train_in_the_old_layer():
    words = fc.categorical_column_with_vocabulary_list("w", ["a"], num_oov_buckets=1)
    buckets = fc.bucketized_column(fc.numeric_column("x"), [1.5])
    columns = [fc.embedding_column(words, 2), fc.indicator_column(words), buckets]
    columns += [fc.embedding_column(fc.crossed_column([buckets, words], 7), 2)]
    model = tf_keras.Sequential([tf_keras.layers.DenseFeatures(columns)])
    before = model(FEATURES).numpy()
    model.compile(tf_keras.optimizers.legacy.SGD(1.0), "mse")
    model.train_on_batch(FEATURES, tf.ones([2, 8]))
    assert not np.allclose(model(FEATURES), before)

    ours = DenseFeatures(columns)
    for name, table in zip(ours.get_tables(), model.get_weights(), strict=True):
        ours.set_table(name, table)
    assert_allclose(ours(FEATURES), model(FEATURES), atol=1e-6)


@dataclasses.dataclass(frozen=True)
class Crowded(fc.CategoricalColumn):
    """Its fields have the names that tfext asks its own columns for."""

    fields: str
    encoder: int
    lookup: int
    statistics: int
    fingerprint: int
    row_map: int
    table: int
    evict: str

    name = property(lambda self: self.fields)
    parse_example_spec = property(lambda self: {self.fields: tf.io.VarLenFeature(tf.int64)})
    num_buckets = 3

    def transform_feature(self, transformation_cache, state_manager):
        return transformation_cache.get(self.fields, state_manager)


def test_a_custom_columns_fields_may_have_any_names():
    column = fc.embedding_column(Crowded("k", 1, 2, 3, 4, 5, 6, "never"), 1, "sum", tf.ones)
    layer, features = DenseFeatures([column]), {"k": tf.ragged.constant([[0, 2], []])}
    to_ids, to_vectors = layer.split()  # Which refuses a dynamic vocabulary.
    assert to_vectors(to_ids(features)).numpy().tolist() == [[2], [0]]
    assert DenseFeatures.from_config(layer.get_config()).feature_columns == [column]
    assert fc.input_layer(features, [column]).numpy().tolist() == [[2], [0]]
    assert list(fc.make_inputs([column])) == ["k"]


def test_a_field_may_not_hide_a_method_of_a_built_in_column():
    with pytest.raises(TypeError, match="Mine has a field 'encoder'.*Rename"):

        class Mine(type(fc.numeric_column("x"))):
            encoder: int
