"""The same model in several ways, and the floor: its dense layers alone."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
import tf_keras

import tfext
from benchmarks.batches import BOUNDARIES, CROSS_BUCKETS, LONGEST, WORDS, Workload, untuned
from benchmarks.workloads import DIMENSION, HIDDEN_UNITS
from tfext import demo

LOSS = "binary_crossentropy"


@dataclasses.dataclass
class Contestant:
    """A compiled model, the form in which it likes lists, and its part of the input pipeline."""

    model: Any
    lists_as: str = "ragged"
    prepare: Callable[[tf.data.Dataset], tf.data.Dataset] = lambda dataset: dataset


def trainer(contestant: Contestant) -> Callable[[tf.data.Dataset], Callable[[int], None]]:
    """Gives, for a dataset, the function that takes training steps on it.

    The step holds its iterator, which keeps Python's handling of each key out of the time.
    """

    def on(dataset: tf.data.Dataset) -> Callable[[int], None]:
        batches = iter(contestant.prepare(dataset))
        step = tf.function(lambda: contestant.model.train_step(next(batches)), autograph=False)

        def run(steps: int) -> None:
            for _ in range(steps):
                step()

        return run

    return on


def dense_layers(api: Any) -> list[Any]:
    dense = api.layers.Dense
    return [*(dense(units, activation="relu") for units in HIDDEN_UNITS), dense(1, "sigmoid")]


def _compiled(api: Any, first: Any, optimizer: Any) -> Any:
    model = api.Sequential([first, *dense_layers(api)])
    model.compile(optimizer, LOSS)
    return model


def _our_optimizer(name: str) -> keras.Optimizer:
    return getattr(tfext.optimizers, name)()


def _nearest(name: str) -> str:
    """The peers have no lazy Adam."""
    return name.removeprefix("Lazy")


def _our_layer_with(optimizer: keras.Optimizer | str, workload: Workload) -> Contestant:
    layer = tfext.layers.DenseFeatures(workload.columns(tfext.feature_column))
    return Contestant(_compiled(keras, layer, optimizer), "padded")


def ours(workload: Workload, optimizer: str) -> Contestant:
    return _our_layer_with(_our_optimizer(optimizer), workload)


def ready(workload: Workload, optimizer: str) -> Contestant:
    """It also keeps its default metrics, accuracy and AUC, which no other contestant has."""
    model = tfext.models.dnn(workload.columns(tfext.feature_column), hidden_units=HIDDEN_UNITS)
    model.compile(_our_optimizer(optimizer))
    return Contestant(model, "padded")


def ours_on_ids(workload: Workload, optimizer: str) -> Contestant:
    fc = tfext.feature_column
    ids = [fc.categorical_column_with_identity(key, workload.buckets) for key in workload.hashed]
    columns = [fc.embedding_column(each, DIMENSION) for each in ids]
    layer = tfext.layers.DenseFeatures([*columns, *map(fc.numeric_column, workload.numeric)])
    return Contestant(_compiled(keras, layer, _our_optimizer(optimizer)))


def ours_with_keras_optimizer(workload: Workload, optimizer: str) -> Contestant:
    return _our_layer_with(_nearest(optimizer), workload)


def ours_with_dense_adam(workload: Workload, optimizer: str) -> Contestant:
    return _our_layer_with(tfext.optimizers.Adam(), workload)


def old_stack(workload: Workload, optimizer: str) -> Contestant:
    layer = tf_keras.layers.DenseFeatures(workload.columns(tf.feature_column))
    legacy = getattr(tf_keras.optimizers.legacy, _nearest(optimizer))()
    return Contestant(_compiled(tf_keras, layer, legacy), "sparse")


class Floor(keras.Sequential):
    def train_step(self, data: Any) -> Any:
        inputs, labels = data
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            loss = self.compute_loss(inputs, labels, self(inputs, training=True))
        of_inputs, *of_weights = tape.gradient(loss, [inputs, *self.trainable_weights])
        self.optimizer.apply(of_weights, self.trainable_weights)
        return {"loss": loss, "input gradient": of_inputs[0, 0]}


def floor(workload: Workload, optimizer: str) -> Contestant:
    model = Floor([keras.Input([workload.width]), *dense_layers(keras)])
    model.compile(_our_optimizer(optimizer), LOSS)

    def replace(dataset: tf.data.Dataset) -> tf.data.Dataset:
        _, labels = next(iter(dataset))
        inputs = tf.random.normal([len(labels), workload.width], stddev=0.25)
        return tf.data.Dataset.from_tensors((inputs, labels)).repeat().with_options(untuned())

    return Contestant(model, prepare=replace)


def _id_layers(workload: Workload) -> dict[str, tuple[Any, int]]:
    """For each embedded feature, the Keras layer that makes its ids, and how many there are."""
    layers, buckets = keras.layers, workload.buckets
    return {
        **{key: (layers.Hashing(buckets), buckets) for key in workload.hashed + workload.lists},
        **{key: (layers.StringLookup(vocabulary=WORDS), len(WORDS) + 1) for key in workload.words},
        **{
            "_".join(k): (layers.HashedCrossing(CROSS_BUCKETS), CROSS_BUCKETS)
            for k in workload.crosses
        },
    }


class KerasFeatures(keras.layers.Layer):
    """Keras 3's preprocessing layers, and an `Embedding` for each feature."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.supports_jit = False
        self.workload = workload
        made = _id_layers(workload)
        self.to_ids = {key: layer for key, (layer, _) in made.items()}
        self.cut = keras.layers.Discretization(BOUNDARIES, output_mode="one_hot")
        self.add_tables({key: size for key, (_, size) in made.items()})

    def add_tables(self, sizes: dict[str, int]) -> None:
        self.tables = {key: keras.layers.Embedding(size, DIMENSION) for key, size in sizes.items()}

    def ids(self, features: dict[str, Any]) -> dict[str, Any]:
        crossed = {
            "_".join(keys): [features[key] for key in keys] for keys in self.workload.crosses
        }
        raw = features | crossed
        return {
            key: tf.ragged.map_flat_values(layer, raw[key]) for key, layer in self.to_ids.items()
        }

    def embed(self, ids: dict[str, Any]) -> list[tf.Tensor]:
        def vectors(key: str) -> tf.Tensor:
            if key in self.workload.lists:
                return tf.reduce_mean(tf.ragged.map_flat_values(self.tables[key], ids[key]), 1)
            return tf.reshape(self.tables[key](ids[key]), [-1, DIMENSION])

        return [vectors(key) for key in self.tables]

    def build(self, input_shape: Any) -> None:
        for table in self.tables.values():
            table.build()

    def call(self, features: dict[str, Any]) -> tf.Tensor:
        numbers = [tf.reshape(features[key], [-1, 1]) for key in self.workload.numeric]
        cut = [self.cut(features[key]) for key in self.workload.cut]
        return tf.concat([*self.embed(self.ids(features)), *numbers, *cut], 1)


def keras_layers(workload: Workload, optimizer: str) -> Contestant:
    return Contestant(_compiled(keras, KerasFeatures(workload), _nearest(optimizer)))


def keras_layers_with_our_optimizer(workload: Workload, optimizer: str) -> Contestant:
    return Contestant(_compiled(keras, KerasFeatures(workload), _our_optimizer(optimizer)))


class GivenIds(KerasFeatures):
    def ids(self, features: dict[str, Any]) -> dict[str, Any]:
        return features


def feature_space(workload: Workload, optimizer: str) -> Contestant:
    """In the input pipeline, as its guide advises. It has no multi-valued features."""
    space = keras.utils.FeatureSpace
    hashed = {key: space.string_hashed(workload.buckets, "int") for key in workload.hashed}
    preprocess = space(hashed | dict.fromkeys(workload.numeric, "float"), output_mode="dict")

    def prepare(dataset: tf.data.Dataset) -> tf.data.Dataset:
        return dataset.map(lambda x, y: (preprocess(x), y), tf.data.AUTOTUNE).prefetch(2)

    return Contestant(_compiled(keras, GivenIds(workload), _nearest(optimizer)), prepare=prepare)


class KerasRsFeatures(KerasFeatures):
    def add_tables(self, sizes: dict[str, int]) -> None:
        from keras_rs import layers

        def feature(key: str, size: int) -> Any:
            table = layers.TableConfig(key, size, DIMENSION, placement="default_device")
            shape = (None, LONGEST if key in self.workload.lists else 1)
            return layers.FeatureConfig(key, table, shape, (None, DIMENSION))

        self.lookup = layers.DistributedEmbedding({k: feature(k, n) for k, n in sizes.items()})

    def build(self, input_shape: Any) -> None:
        self.lookup.build(dict.fromkeys(self.to_ids, (None, None)))

    def embed(self, ids: dict[str, Any]) -> list[tf.Tensor]:
        return list(self.lookup(ids).values())


def keras_rs(workload: Workload, optimizer: str) -> Contestant:
    return Contestant(_compiled(keras, KerasRsFeatures(workload), _nearest(optimizer)))


def trained_on_flights(optimizer: type[keras.Optimizer]) -> tuple[keras.Model, tf.data.Dataset]:
    """The demo's model, and the rows that it has not seen."""
    columns = demo.flight_columns()
    training, held_out = demo.read_flights(columns)
    model = demo.make_model(columns, optimizer(demo.LEARNING_RATE))
    model.fit(training, epochs=demo.EPOCHS, shuffle=False, verbose=0)
    return model, held_out


BY_NAME: dict[str, Callable[[Workload, str], Contestant]] = {
    "tfext": ours,
    "tfext's `dnn`": ready,
    "tfext with Keras's Adam": ours_with_keras_optimizer,
    "tfext with its Adam": ours_with_dense_adam,
    "floor": floor,
    "tf_keras": old_stack,
    "Keras 3": keras_layers,
    "Keras 3 with tfext's optimizers": keras_layers_with_our_optimizer,
    "FeatureSpace": feature_space,
    "keras-rs": keras_rs,
}
