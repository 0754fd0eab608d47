import keras
import pytest

import tfext

COLUMNS = [tfext.feature_column.numeric_column("x")]


@pytest.mark.parametrize(
    "make",
    [lambda: tfext.layers.DenseFeatures(COLUMNS), lambda: tfext.optimizers.LazyAdam().build([])],
)
def test_another_backend_is_refused_with_the_fix(make, monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(RuntimeError, match="backend is jax. Set KERAS_BACKEND=tensorflow"):
        make()


@pytest.mark.versions
@pytest.mark.slow
def test_with_legacy_keras_a_keras_3_model_works_and_tf_keras_is_explained(run_python):
    script = """
import warnings, keras, tensorflow as tf, tfext
with warnings.catch_warnings(record=True) as caught:
    layer = tfext.layers.DenseFeatures([tfext.feature_column.numeric_column("x")])
model = keras.Sequential([layer, keras.layers.Dense(1, kernel_initializer="zeros")])
model.compile(tfext.optimizers.LazyAdam(), "mse")
print(model.train_on_batch({"x": tf.ones([1])}, tf.fill([1], 2.0)), caught[0].message)
"""
    printed = run_python(script, TF_USE_LEGACY_KERAS="1")
    assert printed.startswith("4.0 DenseFeatures is a Keras 3 layer, but TF_USE_LEGACY_KERAS")
