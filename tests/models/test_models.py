import itertools
import pickle

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc
from tfext import models

A = fc.categorical_column_with_vocabulary_list("a", list("pqrs"))
B = fc.categorical_column_with_identity("b", 4)
X = fc.numeric_column("x")
WIDE = [A, B, X, fc.crossed_column([A, B], 500)]
DEEP = [fc.embedding_column(A, 4), fc.embedding_column(B, 4), X]
RECIPES = {
    "linear": lambda **options: models.linear(WIDE, **options),
    "dnn": lambda **options: models.dnn(DEEP, hidden_units=[32], **options),
    "wide_and_deep": lambda **options: models.wide_and_deep(
        WIDE, DEEP, hidden_units=[8], **options
    ),
    "deep_fm": lambda **options: models.deep_fm(DEEP, hidden_units=[32], **options),
}


def make_table(rows=512):
    """No target follows from `a` or `b` alone."""
    rng = np.random.default_rng(0)
    a, b, x = rng.integers(4, size=rows), rng.integers(4, size=rows), rng.normal(size=rows)
    targets = {"binary": (a + b) % 2, "multiclass": (a + b) % 4, "regression": (a + b) % 2 + x}
    return pa.table({"a": np.array(list("pqrs"))[a], "b": b, "x": x, "w": 1 + a, **targets})


def read(model, **options):
    options = {"label": model.task, "batch_size": 32} | options
    return tfext.data.read(make_table(), model.feature_columns, **options)


def first_batch(model, **options):
    return next(iter(read(model, **options)))


def randomize(model):
    rng = np.random.default_rng(1)
    model.set_weights([rng.normal(0, 0.5, weight.shape) for weight in model.weights])


@pytest.fixture(autouse=True)
def seed():
    keras.utils.set_random_seed(0)


@pytest.mark.parametrize(
    ("recipe", "task"),
    list(zip(RECIPES, ["multiclass", "binary", "regression", "multiclass"], strict=True)),
)
@pytest.mark.slow
def test_learns_an_interaction_with_the_defaults(recipe, task):
    model = RECIPES[recipe](task=task, num_outputs=4 if task == "multiclass" else 1)
    data = read(model, weight="w", keep=["regression"], epochs=4)
    history = model.fit(data, epochs=4, shuffle=False, verbose=0).history
    last = {name: values[-1] for name, values in history.items()}
    if task == "regression":
        assert last["mae"] < 0.1
    else:
        assert last["accuracy"] > 0.98
    assert ("auc" in last) == (task == "binary")


@pytest.mark.parametrize("recipe", RECIPES)
def test_output_follows_the_formula(recipe):
    model = RECIPES[recipe](task="multiclass", num_outputs=3)
    randomize(model)
    features, _ = first_batch(model)
    a = np.array(["pqrs".index(value.decode()) for value in features["a"].numpy()[:, 0]])
    b, x = features["b"].numpy()[:, 0], features["x"].numpy()
    logits = np.zeros([32, 3])
    if model.wide:
        logits += model.wide(features).numpy()
    if model.deep:
        tables = (model.fields or model.deep).get_tables()
        vectors = [tables["a_embedding"][a], tables["b_embedding"][b]]
        kernel, bias = model.hidden.get_weights()
        inputs = np.hstack([x, *vectors] if model.fields else [*vectors, x])
        top_kernel, top_bias = model.deep_logits.get_weights()
        logits += np.maximum(inputs @ kernel + bias, 0) @ top_kernel + top_bias
    if model.fields:
        assert model.wide.get_tables().keys() == {"a", "b", "x"}
        pairs = sum(u * v for u, v in itertools.combinations(vectors, 2))
        logits += pairs @ model.pair_logits.get_weights()[0]
    expected = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(model(features), expected, atol=1e-5)


@pytest.mark.versions
def test_each_part_follows_its_own_optimizer():
    model = RECIPES["wide_and_deep"]()
    assert isinstance(model.optimizer.wide, tfext.optimizers.Ftrl)
    assert isinstance(model.optimizer.deep, tfext.optimizers.Adagrad)
    model.compile({"wide": keras.optimizers.SGD(0.5), "deep": keras.optimizers.SGD(1.0)})
    model.optimizer.learning_rate, model.run_eagerly = 0.01, True
    randomize(model)
    features, labels, weights = first_batch(model, weight="w")
    with tf.GradientTape() as tape:
        p = model(features)[:, 0]
        loss = -tf.reduce_mean(weights * tf.math.log(tf.where(labels == 1, p, 1 - p)))
    gradients = map(tf.convert_to_tensor, tape.gradient(loss, model.weights))
    wide = set(map(id, model.wide.weights))
    rates = [0.5 if id(weight) in wide else 0.01 for weight in model.weights]
    expected = [w.numpy() - r * g for w, r, g in zip(model.weights, rates, gradients, strict=True)]

    logs = model.train_on_batch(features, labels, weights, return_dict=True)
    for weight, value in zip(model.weights, expected, strict=True):
        np.testing.assert_allclose(weight.numpy(), value, atol=1e-5)
    right = (p.numpy() > 0.5) == labels.numpy()
    assert logs["accuracy"] == pytest.approx(np.average(right, weights=weights))


def test_compile_overrides_only_what_it_is_given():
    model = RECIPES["wide_and_deep"](task="regression")
    model.compile({"deep": "adam"}, loss="huber")
    assert isinstance(model.optimizer.wide, tfext.optimizers.Ftrl)
    assert isinstance(model.optimizer.deep, keras.optimizers.Adam)
    assert model.loss == "huber"
    model.compile("sgd", metrics=["mape"], run_eagerly=True)
    assert isinstance(model.optimizer, keras.optimizers.SGD)
    assert model.loss == "mean_squared_error"
    assert model.test_on_batch(*first_batch(model), return_dict=True).keys() == {"loss", "mape"}


def test_several_regression_targets():
    model = models.linear([X], task="regression", num_outputs=2)
    x = tf.constant([[1.0], [-1.0]])
    data = tf.data.Dataset.from_tensors(({"x": x}, x * [1, -1] + 0.5, [1.0, 2.0])).repeat(400)
    model.fit(data, shuffle=False, verbose=0)
    np.testing.assert_allclose(model({"x": x}), [[1.5, -0.5], [-0.5, 1.5]], atol=0.02)


def test_a_confident_mistake_keeps_its_loss():
    model = models.linear([X])
    model.wide.set_table("x", [[100.0]])
    logs = model.test_on_batch({"x": tf.ones([1, 1])}, tf.zeros([1]), return_dict=True)
    assert logs["loss"] == pytest.approx(100)


def test_mixed_precision_keeps_features_and_outputs_whole(tmp_path):
    large = fc.bucketized_column(X, [70_000, 70_002])
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = models.wide_and_deep([large], [large], task="regression")
    finally:
        keras.config.set_dtype_policy("float32")
    features = {"x": tf.constant([[70_001.0]])}
    model.train_on_batch(features, tf.constant([0.1]))
    assert np.flatnonzero(model.wide.get_table(large)).tolist() == [1]
    assert model(features).dtype == tf.float32
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for ours, theirs in zip(loaded.optimizer.variables, model.optimizer.variables, strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())


@pytest.mark.slow
def test_training_continues_exactly_in_a_fresh_process(tmp_path, run_python):
    shared = fc.shared_embeddings([fc.categorical_column_with_identity("multiclass", 4), B], 4)
    made = {name: recipe() for name, recipe in RECIPES.items()}
    made["deep_fm"] = models.deep_fm([*shared, X], hidden_units=[])
    made["dnn"] = RECIPES["dnn"](dropout=0.5)
    made["wide_and_deep"].compile({"deep": tfext.optimizers.LazyAdam(0.02)}, loss="mse")
    batch = first_batch(made["dnn"], keep={"multiclass": tf.int64})
    (tmp_path / "batch").write_bytes(pickle.dumps(batch))
    for name, model in made.items():
        model.train_on_batch(*batch)
        model.save(tmp_path / f"{name}.keras")
        model.train_on_batch(*batch)
    run_python(f"""
import pickle, warnings, keras, numpy, tfext
warnings.simplefilter("error", UserWarning)
for name in {list(made)}:
    model = keras.saving.load_model(name + ".keras")
    model.train_on_batch(*pickle.load(open("batch", "rb")))
    numpy.savez(name, *[each.numpy() for each in model.weights + model.optimizer.variables])
""")
    for name, model in made.items():
        continued = np.load(tmp_path / f"{name}.npz").values()
        for theirs, ours in zip(continued, model.weights + model.optimizer.variables, strict=True):
            np.testing.assert_array_equal(theirs, ours.numpy())


@pytest.mark.versions
@pytest.mark.filterwarnings("error::UserWarning")
def test_saves_and_exports_before_any_call(tmp_path):
    model = RECIPES["deep_fm"]()
    randomize(model)
    model.save(tmp_path / "model.keras")
    tfext.export_saved_model(keras.saving.load_model(tmp_path / "model.keras"), tmp_path / "served")
    features, _ = first_batch(model)
    served = tf.saved_model.load(str(tmp_path / "served")).signatures["serving_default"]
    np.testing.assert_allclose(served(**features)["output_0"], model(features), atol=1e-6)


def test_refuses_binary_labels_that_are_not_and_data_without_labels():
    model = models.linear([X])
    with pytest.raises(ValueError, match='task="multiclass", num_outputs=4'):
        model.fit(read(model, label="multiclass"), shuffle=False, verbose=0)
    with pytest.raises(ValueError, match="no labels"):
        model.fit(read(model, label=None), shuffle=False, verbose=0)


def _same_optimizer_twice():
    RECIPES["wide_and_deep"]().compile(dict.fromkeys(["wide", "deep"], keras.optimizers.SGD()))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.linear(WIDE, task="classify"), "must be one of"),
        (lambda: models.linear(WIDE, task="multiclass"), "number of classes"),
        (lambda: models.dnn(DEEP, num_outputs=3), 'task="multiclass"'),
        (lambda: models.dnn(DEEP, task="regression", num_outputs=0), "number of targets"),
        (lambda: models.dnn(DEEP, hidden_units=64), "is a list"),
        (lambda: models.dnn(WIDE), "embedding_column"),
        (lambda: models.deep_fm([DEEP[0], X]), "two or more"),
        (lambda: models.deep_fm([DEEP[0], fc.embedding_column(B, 3)]), "'b_embedding': 3"),
        (lambda: models.dnn(DEEP).compile({"wide": "sgd"}), r"keys \['deep'\]"),
        (lambda: models.FeatureModel(), "Give `deep`"),
        (lambda: models.FeatureModel(wide=tfext.layers.LinearFeatures(WIDE, 2)), "units=2"),
        (_same_optimizer_twice, "same optimizer"),
    ],
)
def test_refuses(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@keras.saving.register_keras_serializable("tests")
class Product(keras.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.vectors = tfext.layers.DenseFeatures(DEEP[:2])

    def call(self, features):
        return keras.ops.prod(self.vectors(features, output_mode="stack"), axis=1)


def test_any_body_gets_the_head_and_is_saved(tmp_path):
    model = models.FeatureModel(wide=tfext.layers.LinearFeatures([X]), body=Product())
    assert model.feature_columns == [X, *DEEP[:2]]
    randomize(model)
    model.save(tmp_path / "model.keras")
    rows, tables = make_table(8).to_pandas(), model.body.vectors.get_tables()
    vectors = tables["a_embedding"][rows.a.map("pqrs".index)] * tables["b_embedding"][rows.b]
    logits = model.deep_logits(vectors) + model.wide({"x": rows.x.to_numpy()})
    found = tfext.predict(keras.saving.load_model(tmp_path / "model.keras"), rows)["score"]
    np.testing.assert_allclose(found, tf.sigmoid(logits)[:, 0], atol=1e-6)
