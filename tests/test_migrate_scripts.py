"""Whole scripts: typical old ones with only the layer's import changed, and the example."""

import runpy

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from numpy.testing import assert_allclose

import tfext
from tests.conftest import ROOT


@pytest.fixture
def dataset(tmp_path):
    """Features of shape `[batch]` in int32, float32 and text, with keys that no column reads."""
    rng = np.random.default_rng(0)
    lines = ["aaa_id,age,chol,note,slope,thal,zip,target"]
    for number in range(64):
        age, thal = rng.integers(20, 80), rng.choice(["fixed", "normal", ""])
        cells = [number, age, rng.normal(), "x", number % 3, thal, 900 + number % 5, int(age > 50)]
        lines.append(",".join(map(str, cells)))
    (tmp_path / "heart.csv").write_text("\n".join(lines))
    return tf.data.experimental.make_csv_dataset(
        str(tmp_path / "heart.csv"), 16, label_name="target", num_epochs=1, shuffle=False
    )


def script(keras, DenseFeatures, style):
    fc = tf.feature_column
    ages = fc.bucketized_column(fc.numeric_column("age"), [35, 50, 65])
    thal = fc.categorical_column_with_vocabulary_list("thal", ["fixed", "normal"])
    columns = [
        ages,
        fc.numeric_column("chol"),
        fc.indicator_column(thal),
        fc.indicator_column(fc.categorical_column_with_identity("slope", 3)),
        fc.embedding_column(fc.categorical_column_with_hash_bucket("zip", 10, tf.int32), 4),
        fc.embedding_column(fc.crossed_column([ages, thal, "zip"], 50), 4),
    ]
    layers = [DenseFeatures(columns), keras.layers.Dense(8, "relu"), keras.layers.Dense(1)]
    if style == "sequential":
        model = keras.Sequential(layers)
    else:
        dtypes = {"age": "int32", "chol": "float32", "slope": "int32", "thal": "string"}
        dtypes |= {"zip": "int32"} | ({"note": "string"} if style == "unused input" else {})
        inputs = {key: keras.Input((), dtype=dtype, name=key) for key, dtype in dtypes.items()}
        outputs = layers[2](layers[1](layers[0](inputs)))
        model = keras.Model(list(inputs.values()) if style == "list" else inputs, outputs)
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.5), loss, metrics=["accuracy"])
    return model


@pytest.mark.filterwarnings("ignore:Input dict contained keys")
@pytest.mark.parametrize("style", ["sequential", "dict", "list", "unused input"])
@pytest.mark.slow
def test_an_old_script_trains_to_the_same_predictions(style, dataset, tmp_path):
    old = script(tf_keras, tf_keras.layers.DenseFeatures, style)
    new = script(keras, tfext.layers.DenseFeatures, style)
    features, _ = next(iter(dataset))
    before = old(features)
    new(features)
    tfext.migrate.load_weights(new, old)
    for model in (old, new):
        model.fit(dataset, epochs=2, verbose=0)
    expected = old(features)
    assert np.abs(expected - before).max() > 0.1
    new.save(tmp_path / "new.keras")
    loaded = keras.models.load_model(tmp_path / "new.keras")
    assert_allclose(loaded.predict(dataset, verbose=0)[:16], expected, atol=1e-5)


@pytest.mark.slow
def test_movielens_moves_over_and_is_served_unchanged(real_data):
    example = runpy.run_path(str(ROOT / "examples" / "movielens.py"))
    auc, differences = example["main"](real_data / "movielens", epochs=1)
    assert auc > 0.7
    assert len(differences) == 3 and max(differences.values()) <= 1e-6
