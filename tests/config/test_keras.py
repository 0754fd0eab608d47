import keras
import numpy as np
import pytest
import tensorflow as tf

from tfext import Config

pytestmark = pytest.mark.versions

X = np.ones((2, 2), "float32")


class Probe(keras.layers.Layer):
    def __init__(self, c, seen, **kwargs):
        super().__init__(**kwargs)
        self.look = lambda when: seen.add((when, c.scope, c["k"]))

    def build(self, input_shape):
        self.weight = self.add_weight(shape=(), initializer="ones")
        self.look("build")

    def call(self, x):
        self.look("call")
        return x * self.weight


class Outer(keras.layers.Layer):
    def __init__(self, c, seen):
        super().__init__(name="outer")
        self.c, self.probe = c, Probe(c, seen, name="probe")

    def call(self, x):
        self.c["k"] = "from outer"
        return self.probe(x)


class Subclassed(keras.Model):
    def __init__(self, layer):
        super().__init__(name="model")
        self.layer = layer

    def call(self, x):
        return self.layer(x)


def functional(layer):
    inputs = keras.Input((2,))
    return keras.Model(inputs, layer(inputs), name="model")


def sequential(layer):
    return keras.Sequential([layer], name="model")


@pytest.mark.parametrize("wrap", [lambda layer: layer, tf.function], ids=["eager", "traced"])
def test_build_and_call_see_the_scopes_open_when_they_run(wrap):
    c, seen = Config({"k": "root"}), set()
    with tf.name_scope("made"):
        c["k"] = "made"
        layer = Probe(c, seen, name="probe")
    with tf.name_scope("run"):
        c["k"] = "run"
        wrap(layer)(X)
    assert seen == {("build", "run/probe", "run"), ("call", "run/probe", "run")}


@pytest.mark.parametrize("make", [functional, sequential, Subclassed])
def test_paths_inside_models(make):
    c, seen = Config(), set()
    model = make(Outer(c, seen))
    model.compile("sgd", "mse")
    model.fit(X, X, verbose=0)
    model(X)
    # A functional model's layers are built before the model exists.
    early = "outer/probe" if make is functional else "model/outer/probe"
    expected = [("build", early), ("call", early), ("call", "model/outer/probe")]
    assert seen == {(when, path, "from outer") for when, path in expected}
    assert not c


def test_a_leading_star_reaches_a_layer_with_or_without_its_model():
    c, seen = Config(overrides="*/outer/k=overridden"), set()
    functional(Outer(c, seen))(X)
    assert {value for _, _, value in seen} == {"overridden"}


class Scale(keras.layers.Layer):
    def __init__(self, settings, **kwargs):
        super().__init__(**kwargs)
        self.settings = settings

    def call(self, x):
        return x * self.settings["factors"][1]

    def get_config(self):
        return {**super().get_config(), "settings": self.settings}


def test_a_snapshot_is_saved_with_its_layer(tmp_path):
    c = Config({"factors": [1.0, 1.0], "unsaveable": object()})
    with tf.name_scope("x"):
        c["factors"] = [2.0, 3.0]
        model = functional(Scale(c.snapshot("factors")))
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras", custom_objects={"Scale": Scale})
    assert loaded.layers[1].settings == {"factors": [2.0, 3.0]}
    np.testing.assert_array_equal(loaded(X), 3 * X)
    model.export(tmp_path / "served", verbose=False)
    np.testing.assert_array_equal(tf.saved_model.load(str(tmp_path / "served")).serve(X), 3 * X)
