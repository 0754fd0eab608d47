"""Every kind of column gives the same values through every way of running and saving a model."""

import dataclasses
import functools
import itertools
import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfext
from tests.conftest import ROOT
from tests.fixtures import write_format_1, write_format_2
from tests.serving import batch, examples
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

ROWS = [
    {"n": [0.5, -1.0], "word": ["a", "zz"], "id": [3, 0], "w": [2.0, 0.5], "x": [0.0, 1.5]},
    {"n": [2.0, 0.0], "word": [], "id": [], "w": [], "x": []},
    {"n": [-3.0, 1.0], "word": ["b"], "id": [1], "w": [1.5], "x": [-2.0]},
]
COPIES = ["word_2", "word_3", "word_4", "word_5", "word_6", "id_2", "w_2"]
for row, gap in zip(ROWS, [1.0, float("nan"), 0.0], strict=True):
    row["gap"] = [gap]
    row |= {key: row[key.partition("_")[0]] for key in COPIES}
FEATURES = batch(ROWS, "sparse")


@keras.saving.register_keras_serializable("tests")
@dataclasses.dataclass(frozen=True)
class Scaled(fc.DenseColumn):
    """Someone's own column, with a variable."""

    key: str

    name = property(lambda self: f"{self.key}_scaled")
    variable_shape = tf.TensorShape([2])
    parse_example_spec = property(lambda self: {self.key: tf.io.FixedLenFeature([2], tf.float32)})

    def create_state(self, state_manager):
        state_manager.create_variable(self, "scale", [2], initializer=tf.random.normal)

    def transform_feature(self, transformation_cache, state_manager):
        scale = state_manager.get_variable(self, "scale")
        return transformation_cache.get(self.key, state_manager) * scale


def all_columns(vocabulary):
    """Columns for each layer. A sequence reads a key of its own, and so does each kind of id."""
    n = fc.numeric_column("n", 2, normalizer_fn=tf.math.tanh)
    buckets = fc.bucketized_column(n, [-0.5, 0.5])
    missing = fc.missing_indicator_column(fc.numeric_column("gap", default_value=float("nan")))
    listed = fc.categorical_column_with_vocabulary_list("word", ["a", "b"], num_oov_buckets=2)
    identity = fc.categorical_column_with_identity("id", 4)
    categorical = [
        listed,
        identity,
        fc.categorical_column_with_hash_bucket("word_2", 7),
        fc.categorical_column_with_vocabulary_file("word_3", vocabulary, default_value=0),
        fc.weighted_categorical_column(identity, "w"),
        fc.crossed_column([buckets, "word"], 11),
    ]
    history = fc.sequence_categorical_column_with_identity("id_2", 4)
    sequences = [
        history,
        fc.sequence_categorical_column_with_hash_bucket("word_4", 7),
        fc.sequence_categorical_column_with_vocabulary_list(
            "word_5", ["a", "b"], num_oov_buckets=1
        ),
        fc.sequence_categorical_column_with_vocabulary_file("word_6", vocabulary, default_value=1),
        fc.weighted_categorical_column(history, "w_2"),
    ]
    shared, shared_steps = fc.shared_embeddings([identity, history], 2)
    [alone] = fc.shared_embedding_columns([listed], 2)

    def pooled(columns):
        embedded = [fc.embedding_column(column, 2, "sqrtn") for column in columns]
        return embedded + [fc.indicator_column(column) for column in columns]

    return {
        DenseFeatures: [n, buckets, missing, Scaled("n"), shared, *pooled([*categorical, buckets])],
        SequenceFeatures: [fc.sequence_numeric_column("x"), shared_steps, *pooled(sequences)],
        LinearFeatures: [n, buckets, shared, alone, *categorical, *pooled([listed])],
    }


def make_model(vocabulary, fuse):
    """A model whose outputs are its layers' own, so that no column's fault can hide."""
    columns = all_columns(vocabulary)
    inputs = fc.make_inputs([column for listed in columns.values() for column in listed])
    dense, (steps, _), linear = (kind(c, fuse=fuse)(inputs) for kind, c in columns.items())
    return keras.Model(inputs, {"dense": dense, "steps": steps, "linear": linear})


def same(found, expected):
    assert found.keys() == expected.keys()
    for key in expected:
        assert_allclose(found[key], expected[key], rtol=1e-6, atol=1e-6, err_msg=key)


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    path = tmp_path_factory.mktemp("conformance") / "words.txt"
    path.write_text("b\na\n")
    return path


@pytest.fixture(scope="module")
def trained(vocabulary):
    """A model after one step of `fit`, and a copy from before."""
    model, before = make_model(vocabulary, True), make_model(vocabulary, True)
    rng = np.random.default_rng(0)  # Linear weights start at zero, which would hide faults.
    model.set_weights([rng.normal(0, 0.5, weight.shape) for weight in model.weights])
    before.set_weights(model.get_weights())
    outputs = model(FEATURES)
    model.compile(keras.optimizers.SGD(0.5), dict.fromkeys(outputs, "mse"))
    labels = {key: tf.ones_like(value) for key, value in outputs.items()}
    model.fit(tf.data.Dataset.from_tensors((FEATURES, labels)), verbose=0)
    return model, before


def test_every_function_that_makes_a_column_is_covered(vocabulary, monkeypatch):
    makers = {name for name in fc.__all__ if "column" in name or name == "shared_embeddings"}
    # Training changes their ids, so feature_column/test_dynamic.py has these checks for them.
    makers -= {name for name in makers if name.endswith("dynamic_vocabulary")}
    for name in list(makers):

        def noting(*args, name=name, maker=getattr(fc, name), **kwargs):  # noqa: B008
            makers.discard(name)
            return maker(*args, **kwargs)

        monkeypatch.setattr(fc, name, noting)
    all_columns(vocabulary)
    assert not makers


def test_fit_takes_the_step_that_eager_gradients_give(trained):
    model, before = trained
    with tf.GradientTape() as tape:
        error = keras.losses.MeanSquaredError()  # It leaves out masked steps, as `fit` does.
        total = sum(error(tf.ones_like(x), x) for x in before(FEATURES).values())
    gradients = tape.gradient(total, before.trainable_weights)
    for start, gradient, end in zip(before.weights, gradients, model.weights, strict=True):
        step = 0.5 * tf.convert_to_tensor(gradient)
        assert np.any(step), start.path
        assert_allclose(end, start - step, atol=1e-6, err_msg=start.path)


def test_tf_function(trained):
    model = trained[0]
    specs = {
        key: tf.SparseTensorSpec([None, None], value.dtype)
        if isinstance(value, tf.SparseTensor)
        else tf.TensorSpec([None, *value.shape[1:]])
        for key, value in FEATURES.items()
    }
    same(tf.function(model, input_signature=[specs])(FEATURES), model(FEATURES))


def through_config(model, make, folder):
    copy = keras.models.model_from_json(model.to_json())
    copy.set_weights(model.get_weights())
    return copy


def through_keras_file(model, make, folder):
    model.save(folder / "m.keras")
    return keras.models.load_model(folder / "m.keras")


def through_weights_file(model, make, folder):
    model.save_weights(folder / "m.weights.h5")
    copy = make()
    copy.load_weights(folder / "m.weights.h5")
    return copy


def through_checkpoint(model, make, folder):
    path = tf.train.Checkpoint(model=model).write(f"{folder}/m")
    copy = make()
    tf.train.Checkpoint(model=copy).read(path).expect_partial()
    return copy


@pytest.mark.parametrize(
    "route", [through_config, through_keras_file, through_weights_file, through_checkpoint]
)
@pytest.mark.parametrize("fuse", [True, False])
def test_saving(route, fuse, trained, vocabulary, tmp_path):
    make = functools.partial(make_model, vocabulary, fuse)
    model = trained[0] if fuse else make()
    copy = route(model, make, tmp_path)
    assert len(copy.weights) == len(model.weights)
    same(copy(FEATURES), model(FEATURES))


def test_saved_model(trained, tmp_path):
    model = trained[0]
    tfext.export_saved_model(model, tmp_path)
    served = tf.saved_model.load(tmp_path)
    same(served.signatures["serving_examples"](examples(ROWS)), model(FEATURES))
    same(served.signatures["serving_default"](**batch(ROWS, "dense")), model(FEATURES))


FORMAT_1 = ROOT / "tests" / "fixtures" / "format_1"
# The older version sets open each kind of file, and each format version, once.
ON_OLDER_SETS = [(1, "checkpoint"), (2, "model.weights.h5"), (3, "model.keras")]


@pytest.mark.parametrize(
    ("version", "file"),
    [
        pytest.param(*case, marks=pytest.mark.versions) if case in ON_OLDER_SETS else case
        for case in itertools.product([1, 2, 3], ["model.keras", "model.weights.h5", "checkpoint"])
    ],
)
def test_every_format_version_opens_and_trains_on(version, file, tmp_path):
    folder = FORMAT_1.with_name(f"format_{version}")
    if file == "model.keras":
        model = keras.models.load_model(folder / file)
    else:
        model = write_format_1.make_model(tmp_path)
        model.optimizer.build(model.trainable_variables)
        if file == "checkpoint":
            status = tf.train.Checkpoint(model=model).read(str(folder / file))
            status.assert_existing_objects_matched()
        else:
            model.load_weights(folder / file)
    expected = json.loads((folder / "predictions.json").read_text())
    assert_allclose(model(write_format_1.FEATURES), expected["saved"], atol=1e-6)
    # The next step depends on the optimizer's state.
    model.train_on_batch(write_format_1.FEATURES, write_format_1.LABELS)
    assert_allclose(model(write_format_1.FEATURES), expected["one step later"], atol=1e-5)


def test_a_lookup_table_of_format_version_2_opens_whole():
    model = keras.models.load_model(FORMAT_1.with_name("format_2") / "stock.keras")
    assert isinstance(model.layers[0].feature_columns[0], write_format_2.Stock)
    assert_allclose(model({"item": write_format_1.FEATURES["item"]}), [[0], [7], [0]])


def test_a_file_of_a_newer_format_is_refused(tmp_path):
    with (
        zipfile.ZipFile(FORMAT_1 / "model.keras") as saved,
        zipfile.ZipFile(tmp_path / "newer.keras", "w") as newer,
    ):
        for name in saved.namelist():
            changed = saved.read(name).replace(b'"format_version": 1', b'"format_version": 99')
            newer.writestr(name, changed)
    with pytest.raises((ValueError, TypeError), match="format version 99.*Upgrade tfext"):
        keras.models.load_model(tmp_path / "newer.keras")
