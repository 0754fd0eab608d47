import json
import pickle
from copy import deepcopy

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures
from tfext.optimizers import LazyAdam

FEATURES = {"a": [["x"], ["y"], ["q"]], "b": [["y"], [""], ["x"]], "n": [[1.0], [2.0], [30.0]]}
TENSORS = {key: tf.constant(value) for key, value in FEATURES.items()}


def words(key):
    return fc.categorical_column_with_vocabulary_list(key, ["x", "y"], num_oov_buckets=1)


def built(*columns):
    model = keras.Sequential([DenseFeatures(columns)])
    model(TENSORS)
    return model


def reloaded(model, folder):
    model.save(folder / "m.keras")
    return keras.models.load_model(folder / "m.keras")


@pytest.mark.versions
@pytest.mark.slow
def test_a_fresh_process_predicts_and_trains_on_without_the_files(tmp_path, run_python):
    vocabulary = tmp_path / "words.txt"
    vocabulary.write_text("x\ny\n")
    checkpoint = tf.train.Checkpoint(t=tf.Variable(tf.ones([2, 4]))).write(f"{tmp_path}/start")
    source = {
        "ckpt_to_load_from": checkpoint,
        "tensor_name_in_ckpt": "t/.ATTRIBUTES/VARIABLE_VALUE",
    }
    a, b = (fc.categorical_column_with_vocabulary_file(key, vocabulary) for key in "ab")
    n = fc.numeric_column("n", normalizer_fn=tf.math.log1p)
    columns = [
        n,
        fc.embedding_column(a, 4, **source),
        fc.embedding_column(fc.crossed_column([fc.bucketized_column(n, [1]), "b"], 9), 4),
        *fc.shared_embeddings([a, b], 4, **source),
    ]
    model = keras.Sequential([DenseFeatures(columns), keras.layers.Dense(1)])
    model.compile(LazyAdam(0.1), "mse")
    model.train_on_batch(TENSORS, tf.ones([3, 1]))
    model.save(tmp_path / "m.keras")
    expected = [model(TENSORS).numpy().tolist()]
    model.train_on_batch(TENSORS, tf.ones([3, 1]))
    expected.append(model(TENSORS).numpy().tolist())
    for file in [vocabulary, *tmp_path.glob("start*")]:
        file.unlink()

    printed = run_python(f"""
import sys, keras, tensorflow as tf, tfext
model = keras.models.load_model("m.keras")
features = {{key: tf.constant(value) for key, value in {FEATURES}.items()}}
before = model(features).numpy().tolist()
model.train_on_batch(features, tf.ones([3, 1]))
print([before, model(features).numpy().tolist()])
assert "tensorflow_io" not in sys.modules
""")
    assert json.loads(printed) == expected


def not_registered(x):
    return x + 1


@keras.saving.register_keras_serializable("tests")
def registered(x):
    return x + 1


@pytest.mark.parametrize("normalizer", [lambda x: x + 1, not_registered])
def test_an_unsavable_normalizer_copies_but_fails_at_save_time(normalizer, tmp_path):
    model = built(fc.bucketized_column(fc.numeric_column("n", normalizer_fn=normalizer), [2.5]))
    assert_array_equal(keras.models.clone_model(model)(TENSORS), [[1, 0], [0, 1], [0, 1]])
    with pytest.raises(ValueError, match="'n' cannot be saved.*register_keras_serializable"):
        model.save(tmp_path / "m.keras")


def test_registered_functions_and_layers_save_as_normalizers(tmp_path):
    scale = keras.layers.Normalization()
    scale.adapt(np.array([[0.0], [4.0]]))
    for normalizer, expected in [(registered, [2, 3, 31]), (scale, [-0.5, 0, 14])]:
        model = built(fc.numeric_column("n", normalizer_fn=normalizer))
        assert_allclose(reloaded(model, tmp_path)(TENSORS)[:, 0], expected)


def test_any_initializer_saves(tmp_path):
    model = built(
        fc.embedding_column(words("a"), 2, initializer=lambda shape, dtype: tf.fill(shape, 2.0)),
        fc.embedding_column(words("b"), 2, initializer=tf.constant_initializer(3)),
        tf.feature_column.embedding_column(
            tf.feature_column.categorical_column_with_hash_bucket("a", 3), 1
        )._replace(categorical_column=tf.feature_column.crossed_column(["a", "b"], 5)),
    )
    json.dumps(model.layers[0].get_config())
    assert_array_equal(model(TENSORS)[0, 1:], [2, 2, 3, 3])
    assert_array_equal(reloaded(model, tmp_path)(TENSORS), model(TENSORS))
    assert_array_equal(keras.models.clone_model(model)(TENSORS)[0, 1:], [2, 2, 3, 3])


def two_towers(nested=False):
    a, b = fc.shared_embeddings([words("a"), words("b")], 2)
    inputs = fc.make_inputs([a, b])
    towers = [DenseFeatures([a]), LinearFeatures([b]), DenseFeatures([b])]
    if nested:
        towers = [keras.Sequential([tower]) for tower in towers]
    return keras.Model(inputs, [tower(inputs) for tower in towers])


def shared_tables(model):
    return [weight for weight in model.weights if tuple(weight.shape) == (3, 2)]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("route", ["load", "clone", "config", "json"])
def test_a_copy_has_one_shared_table_of_its_own(route, nested, tmp_path):
    model = two_towers(nested)
    copy = {
        "load": lambda: reloaded(model, tmp_path),
        "clone": lambda: keras.models.clone_model(model, recursive=True),
        "config": lambda: keras.Model.from_config(model.get_config()),
        "json": lambda: keras.models.model_from_json(model.to_json()),
    }[route]
    first, second = copy(), copy()
    tables = [table for each in (model, first, second) for table in shared_tables(each)]
    assert len(tables) == len(set(map(id, tables))) == 3
    if route == "load":
        assert_array_equal(tables[1], tables[0])
    tables[1].assign(tf.fill([3, 2], 7.0))
    outputs = first({"a": tf.constant([["x"]]), "b": tf.constant([["y"]])})
    assert_array_equal([outputs[0], outputs[2]], np.full([2, 1, 2], 7))


def test_a_shared_table_is_one_across_retraces_and_sums_both_gradients():
    a, b = fc.shared_embeddings([words("a"), words("b")], 1, "sum")
    first, second = DenseFeatures([a]), DenseFeatures([b], fuse=False)

    @tf.function
    def gradient(features):
        with tf.GradientTape() as tape:
            loss = first(features) + 10 * second(features)
        return tape.gradient(loss, second.trainable_weights[0])

    assert_array_equal(tf.convert_to_tensor(gradient(TENSORS)), [[11], [11], [1]])
    fewer = {key: value[:1] for key, value in TENSORS.items()}
    assert_array_equal(tf.convert_to_tensor(gradient(fewer)), [[1], [10], [0]])


def test_loading_follows_the_saved_grouping():
    layer = DenseFeatures([fc.embedding_column(words(key), 2) for key in "ab"])
    config = layer.get_config()
    assert config["tables"] == [["a_embedding", "b_embedding"]]
    swapped = DenseFeatures.from_config(config | {"tables": [["b_embedding", "a_embedding"]]})
    swapped.build(None)
    swapped.set_weights([np.arange(12.0).reshape(6, 2)])
    assert_array_equal(swapped({"a": ["x"], "b": ["x"]}), [[6, 7, 0, 1]])


def test_a_newer_format_is_refused():
    config = DenseFeatures([fc.numeric_column("n")]).get_config()
    with pytest.raises(ValueError, match="format version 99.*Upgrade tfext"):
        DenseFeatures.from_config(config | {"format_version": 99})


@pytest.mark.versions
@pytest.mark.parametrize("called", [True, False])
def test_a_checkpoint_holds_the_layers_of_a_sequential_model(called, tmp_path):
    def make():
        columns = [fc.embedding_column(words("a"), 2, trainable=False)]
        columns += fc.shared_embeddings([words("a"), words("b")], 2)
        return keras.Sequential([DenseFeatures(columns), keras.layers.Dense(1)])

    model, restored = make(), make()
    expected = model(TENSORS)
    if called:
        restored(TENSORS)
    path = tf.train.Checkpoint(model=model).write(f"{tmp_path}/m")
    status = tf.train.Checkpoint(model=restored).read(path)
    assert_array_equal(restored(TENSORS), expected)
    status.assert_consumed()


class Shifted(fc.CategoricalColumn):
    """Not a dataclass, so it equals only itself. It has a variable."""

    name, num_buckets = "shifted", 3
    parse_example_spec = property(lambda self: words("a").parse_example_spec)

    def create_state(self, state_manager):
        state_manager.create_variable(self, "shift", (), tf.int64, False, initializer="zeros")

    def transform_feature(self, transformation_cache, state_manager):
        shift = state_manager.get_variable(self, "shift")
        return tf.sparse.from_dense(tf.ones([3, 1], tf.int64) + shift)

    def get_config(self):
        return {}


@pytest.mark.versions
def test_an_object_that_several_columns_share_loads_as_one(tmp_path):
    scale = keras.layers.Normalization()
    scale.adapt(np.array([[0.0], [4.0]]))
    n, custom = fc.numeric_column("n", normalizer_fn=scale), Shifted()
    band = fc.bucketized_column(n, [-0.25])
    inputs = fc.make_inputs([n, custom])
    layers = [
        DenseFeatures([n, band, fc.indicator_column(custom), fc.embedding_column(custom, 2)]),
        DenseFeatures([n]),
    ]
    model = keras.Model(inputs, keras.layers.Concatenate()([layer(inputs) for layer in layers]))
    features = {key: TENSORS[key] for key in inputs}
    loaded = reloaded(model, tmp_path)
    assert len(loaded.weights) == len(model.weights)
    assert_array_equal(loaded(features), model(features))


@pytest.mark.parametrize("duplicate", [deepcopy, lambda c: pickle.loads(pickle.dumps(c))])
def test_shared_columns_in_use_are_copied_with_their_table(duplicate):
    columns = fc.shared_embeddings([words("a"), words("b")], 2)
    model = built(*columns)
    twin = built(*duplicate(columns))
    assert_array_equal(twin(TENSORS), model(TENSORS))
    [table] = twin.weights
    assert table is not model.weights[0]


def test_a_normalizer_layer_must_keep_full_precision():
    halved = keras.layers.Rescaling(0.5, dtype="mixed_float16")
    with pytest.raises(ValueError, match="'n'.*computes in float16.*float32"):
        built(fc.numeric_column("n", normalizer_fn=halved))


def test_a_function_of_tf_math_is_saved_whatever_it_calls_itself(tmp_path):
    model = built(fc.numeric_column("n", normalizer_fn=tf.math.negative))
    assert_array_equal(reloaded(model, tmp_path)(TENSORS), [[-1], [-2], [-30]])
