"""Weights that the old stack really wrote give the same predictions in the new one."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tests.conftest import ROOT
from tests.fixtures.estimator_columns import ROWS, wide_and_deep
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures
from tfext.migrate import load_weights

pytestmark = pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")

ESTIMATORS = ROOT / "tests" / "fixtures" / "estimators"
FEATURES = {key: tf.constant(value) for key, value in ROWS.items()}
LABELS = tf.constant([[1.0], [0.0], [0.5], [-1.0]])


def close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-6)


def like_estimator(name):
    wide, deep = wide_and_deep(fc)
    if name.startswith("linear"):
        return keras.Sequential([LinearFeatures(wide)])
    inputs = fc.make_inputs(wide + deep)
    hidden = DenseFeatures(deep)(inputs)
    for _ in range(3 if name == "dnn" else 1):
        hidden = keras.layers.Dense(4, "relu")(hidden)
        hidden = keras.layers.BatchNormalization()(hidden) if name == "dnn" else hidden
    logits = keras.layers.Dense(1)(hidden)
    return keras.Model(inputs, logits if name == "dnn" else logits + LinearFeatures(wide)(inputs))


PREDICTIONS = json.loads((ESTIMATORS / "predictions.json").read_text())


@pytest.mark.versions
@pytest.mark.parametrize("name", PREDICTIONS)
def test_estimator_checkpoints(name):
    model = like_estimator(name)
    assert np.abs(model(FEATURES) - PREDICTIONS[name]).max() > 1e-3
    report = load_weights(model, ESTIMATORS / name)
    close(model(FEATURES), PREDICTIONS[name])
    assert not report.missing and not report.unused


def test_one_layer_takes_its_part_and_reports_the_rest():
    layer = DenseFeatures(wide_and_deep(fc)[1], name="deep", fuse=False)
    report = load_weights(layer, ESTIMATORS / "wide_and_deep.index")
    name = "dnn/input_from_feature_columns/input_layer/job/title_embedding/embedding_weights"
    assert report.matched["deep/job/title_embedding"] == name
    assert report.unused["dnn/logits/kernel"] == (4, 1)
    assert f"matched  deep/job/title_embedding <- {name}" in str(report)
    saved = tf.train.load_variable(str(ESTIMATORS / "wide_and_deep"), name)
    assert_array_equal(layer.get_table("job/title_embedding"), saved)


def test_an_embedding_in_the_wide_part_is_not_taken_for_one_in_the_deep_part():
    layer = DenseFeatures([fc.embedding_column(fc.categorical_column_with_identity("seen", 7), 2)])
    with pytest.raises(ValueError, match="no old name ends in 'seen_embedding/embedding_weights'"):
        load_weights(layer, ESTIMATORS / "linear")


def test_a_model_folder_that_was_copied(tmp_path):
    for name, step in [("linear_v1_partitioned", 9), ("linear", 20)]:
        for file in ESTIMATORS.glob(f"{name}.*"):
            shutil.copy(file, tmp_path / f"model.ckpt-{step}{file.suffix}")
    model = like_estimator("linear")
    model(FEATURES)
    with pytest.raises(ValueError, match="holds 2 checkpoints.*model.ckpt-9"):
        load_weights(model, tmp_path)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/gone/model.ckpt-20"\n')
    load_weights(model, tmp_path)
    close(model(FEATURES), PREDICTIONS["linear"])


def stock_columns(seen=7):
    stock = tf.feature_column
    return [
        stock.numeric_column("age"),
        stock.embedding_column(stock.categorical_column_with_hash_bucket("job/title", 11), 3),
        stock.embedding_column(stock.categorical_column_with_identity("seen", seen), 3),
    ]


def library(is_old):
    return (tf_keras, tf_keras.layers.DenseFeatures) if is_old else (keras, DenseFeatures)


def sequential(is_old, columns=None):
    k, features = library(is_old)
    stack = [k.layers.Dense(7, "tanh"), k.layers.BatchNormalization(), k.layers.Dense(7, "tanh")]
    return k.Sequential([features(columns or stock_columns()), *stack, k.layers.Dense(1)])


def functional(is_old, names=("left", "right"), named=True):
    """Two towers that look alike, each a chain of two layers that look alike too."""
    k, features = library(is_old)
    shapes = {"age": (1, "float32"), "job/title": (1, "string"), "seen": (2, "int32")}
    inputs = {key: k.Input((size,), dtype=dtype) for key, (size, dtype) in shapes.items()}
    towers = {}
    for name, side in zip(names, ("left", "right"), strict=True):
        values = features(stock_columns(), name=f"{name}_features")(inputs)
        stack = [k.layers.Dense(7, "tanh", name=f"{name}_{n}" if named else None) for n in (1, 2)]
        towers[side] = k.Sequential(stack, name=name)(values)
    # The new model lists its towers the other way round.
    if is_old:
        difference = k.layers.subtract([towers["left"], towers["right"]])
    else:
        difference = -k.layers.subtract([towers["right"], towers["left"]])
    return k.Model(inputs, k.layers.Dense(1)(k.layers.Dense(7)(difference)))


def subclassed(is_old):
    k, features = library(is_old)

    class Model(k.Model):
        def __init__(self):
            super().__init__()
            self.features = features(stock_columns())
            for name in ("first", "second") if is_old else ("second", "first"):
                setattr(self, name, [k.layers.Dense(7), k.layers.Dense(7, "tanh")])
            self.attention = k.layers.MultiHeadAttention(2, 3)
            self.rnn = k.layers.Bidirectional(k.layers.SimpleRNN(2))
            self.scale = k.layers.Normalization()
            self.scale.build((None, 4))
            if is_old:
                self.scale.adapt(np.arange(12.0).reshape(3, 4))

        def call(self, inputs):
            values = self.features(inputs)
            steps = tf.stack([layer(values) for layer in [*self.first, *self.second]], 1)
            return self.scale(self.rnn(self.attention(steps, steps)))[:, :1]

    return Model()


INPUTS = {key: FEATURES[key] for key in ("age", "job/title", "seen")}


def trained(make, optimizer="adam"):
    old = make(True)
    old.compile(optimizer, "mse", metrics=[tf_keras.metrics.MeanAbsoluteError()], run_eagerly=True)
    old.train_on_batch(INPUTS, LABELS)
    return old


def called(model):
    model(INPUTS)
    return model


@pytest.mark.parametrize(
    "make", [sequential, functional, pytest.param(subclassed, marks=pytest.mark.versions)]
)
def test_tf_keras_models_live_and_saved(make, tmp_path):
    old = trained(make, "adam" if make is functional else tf_keras.optimizers.legacy.Adagrad())
    old.save_weights(tmp_path / "weights")
    tf.train.CheckpointManager(tf.train.Checkpoint(net=old), tmp_path / "run", 1).save()
    old.save(tmp_path / "saved", save_traces=False)
    for source in [old, tmp_path / "weights", tmp_path / "run", tmp_path / "saved"]:
        new = called(make(False))
        load_weights(new, source)
        close(new(INPUTS), old(INPUTS))


def test_layers_that_look_alike_and_share_no_name_are_not_guessed():
    old, new = functional(True, named=False), functional(False, ("a", "b"), named=False)
    with pytest.raises(ValueError, match=r"missing  a/dense.*/kernel: cannot tell.*alike are"):
        load_weights(new, old)
    load_weights(new, old, names={"a_features": "left_features", "a": "left", "b": "right"})
    close(new(INPUTS), old(INPUTS))
    new = functional(False, named=False)
    load_weights(new, old)  # A live model knows the names of its towers.
    close(new(INPUTS), old(INPUTS))


def test_shared_and_sequence_tables(tmp_path):
    def columns(module):
        seen = module.sequence_categorical_column_with_identity("seen", 7)
        offered = module.categorical_column_with_identity("offered", 7)
        return *module.shared_embeddings([seen, offered], 2), module.embedding_column(seen, 3)

    with tf.Graph().as_default():  # The old function refuses to run eagerly.
        seen, offered, own = columns(tf.feature_column)
    old = tf.Module()
    old.steps = tf_keras.experimental.SequenceFeatures([seen, own])
    old.item = tf_keras.layers.DenseFeatures([offered])
    expected = [old.steps(FEATURES)[0], old.item(FEATURES)]
    for source in [old, tf.train.Checkpoint(old).write(f"{tmp_path}/old")]:
        seen, offered, own = columns(fc)
        inputs = fc.make_inputs([seen, offered])
        outputs = (
            tfext.layers.SequenceFeatures([seen, own])(inputs)[0],
            DenseFeatures([offered])(inputs),
        )
        new = keras.Model(inputs, outputs)
        assert len(load_weights(new, source).matched) == 2
        found = new({key: FEATURES[key] for key in inputs})
        close(found[0], expected[0])
        close(found[1], expected[1])


def renamed():
    *columns, _ = stock_columns()
    return [*columns, fc.embedding_column(fc.categorical_column_with_identity("viewed", 7), 3)]


@pytest.mark.parametrize(
    "columns, message",
    [
        (lambda: stock_columns(seen=8), r"seen_embedding: has shape \(8, 3\), but .* has \(7, 3\)"),
        (renamed, r"(?s)viewed_embedding: no old name ends in.*unused   \S*seen_embedding"),
        (lambda: stock_columns()[1:], r"no old layer has just bias \(7,\), kernel \(6, 7\)"),
    ],
)
def test_a_mismatch_changes_nothing_unless_partial(columns, message):
    old, new = called(sequential(True)), sequential(False, columns())
    new(INPUTS | {"viewed": INPUTS["seen"]})
    before = new.get_weights()
    with pytest.raises(ValueError, match=message):
        load_weights(new, old)
    for weight, earlier in zip(new.get_weights(), before, strict=True):
        assert_array_equal(weight, earlier)
    assert load_weights(new, old, partial=True).missing
    assert_array_equal(new.layers[-1].kernel, old.layers[-1].kernel)


def test_a_renamed_column():
    old, new = called(sequential(True)), sequential(False, renamed())
    features = INPUTS | {"viewed": INPUTS["seen"]}
    new(features)
    with pytest.raises(ValueError, match="'seen', which is in no old weight's name"):
        load_weights(new, old, names={"viewed_embedding": "seen"})
    load_weights(new, old, names={"viewed_embedding": "seen_embedding"})
    close(new(features), old(INPUTS))


def moved_by_names():
    """The old columns, under names that sort the other way round."""
    job = fc.categorical_column_with_hash_bucket("job/title", 11)
    return [
        fc.numeric_column("age", name="years"),
        fc.embedding_column(job, 3, name="trade"),
        fc.embedding_column(fc.categorical_column_with_identity("seen", 7), 3, name="history"),
    ]


@pytest.mark.parametrize("is_live", [True, False])
def test_the_next_layer_follows_columns_that_a_rename_moves(is_live, tmp_path):
    def make(is_old, columns):
        k, features = library(is_old)
        layers = [features(columns), k.layers.BatchNormalization(), k.layers.Dense(2)]
        return called(k.Sequential(layers))

    old, new = make(True, stock_columns()), make(False, moved_by_names())
    old.layers[1].set_weights(np.random.default_rng(0).uniform(1, 2, (4, 7)))
    old.save_weights(tmp_path / "old")
    names = {"trade": "job/title_embedding", "history": "seen_embedding", "years": "age"}
    load_weights(new, old if is_live else tmp_path / "old", names=names)
    assert_allclose(new(INPUTS), old(INPUTS), atol=1e-5)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda: fc.numeric_column("age", name="a"), "/a: no old column has this name"),
        (lambda: fc.numeric_column("age", default_value=3), "/age: has default_value="),
        (lambda: fc.embedding_column(stock_columns()[2][0], 3, "sum"), "has combiner='sum', but"),
        (
            lambda: fc.embedding_column(
                fc.categorical_column_with_hash_bucket("seen", 7, tf.int32), 3
            ),
            "/seen_embedding: the old column has another vocabulary",
        ),
    ],
)
def test_the_columns_of_a_live_model_are_compared(column, message):
    columns, changed = stock_columns(), column()
    columns[2 if changed.name.startswith("seen") else 0] = changed
    with pytest.raises(ValueError, match=message):
        load_weights(called(sequential(False, columns)), called(sequential(True)))


def test_an_old_weight_without_a_place_in_the_model_is_a_mismatch():
    model = keras.Sequential([LinearFeatures(wide_and_deep(fc)[0][1:])])
    model(FEATURES)
    with pytest.raises(ValueError, match=r"unused   linear/linear_model/age/weights \(1, 1\)"):
        load_weights(model, ESTIMATORS / "linear")


def test_a_damaged_checkpoint_changes_nothing(tmp_path):
    for file in ESTIMATORS.glob("linear.*"):
        shutil.copy(file, tmp_path)
    data = tmp_path / "linear.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:100])
    layer = LinearFeatures(wide_and_deep(fc)[0])
    with pytest.raises(ValueError, match="damaged"):
        load_weights(layer, tmp_path)
    assert not layer.get_table("age").any()


def test_refusals(tmp_path):
    layer = DenseFeatures(stock_columns())
    (tmp_path / "old.h5").write_bytes(b"")
    with pytest.raises(ValueError, match="Open an .h5 or .keras file with tf_keras"):
        load_weights(layer, tmp_path / "old.h5")
    with pytest.raises(ValueError, match="no checkpoint or SavedModel at"):
        load_weights(layer, tmp_path / "absent")
    with pytest.raises(ValueError, match="Call it on one batch"):
        load_weights(sequential(False), ESTIMATORS / "dnn")
    with pytest.raises(TypeError, match="first argument is the new"):
        load_weights(sequential(True), layer)
    with pytest.raises(TypeError, match="source must be a tf_keras model"):
        load_weights(layer, layer)


def towers(is_old, embedded, order="ab"):
    k, features = library(is_old)
    inputs, outputs = {key: k.Input((1,), dtype="int32", name=key) for key in "ab"}, {}
    for key in "ab" if is_old else "ba":
        column = tf.feature_column.numeric_column(key)
        if embedded:
            ids = tf.feature_column.categorical_column_with_identity(key, 3)
            column = tf.feature_column.embedding_column(ids, 3)
        outputs[key] = k.layers.Dense(3)(k.layers.Dense(3, "tanh")(features([column])(inputs)))
    joined = k.layers.add([outputs[key] for key in order])
    return k.Model(inputs, k.layers.Dense(1)(joined))


@pytest.mark.parametrize(("embedded", "order"), [(True, "ab"), (True, "ba"), (False, "ba")])
def test_parallel_towers_are_told_apart_by_their_columns(embedded, order, tmp_path):
    old, inputs = towers(True, embedded), {"a": tf.constant([[1]]), "b": tf.constant([[2]])}
    old.save_weights(f"{tmp_path}/old")
    new = towers(False, embedded, order)
    load_weights(new, old)
    close(new(inputs), old(inputs))

    new = towers(False, embedded, order)
    if order == "ab":
        load_weights(new, tmp_path / "old")
        close(new(inputs), old(inputs))
    else:  # A file shows only the order of the layers, which is now another.
        with pytest.raises(ValueError, match="cannot tell which weight is its own"):
            load_weights(new, tmp_path / "old")
