"""The model of a canned Estimator, with its variables under the names that TensorFlow gave them.

A feature layer keeps many columns in one variable, and an Estimator kept one for each. Checkpoints
hold the Estimator's, so they do not depend on how a layer lays out its tables.
"""

import collections
import contextlib
import dataclasses
import json
import random
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import keras
import tensorflow as tf

from tfext._columns import (
    FeatureColumn,
    adopt,
    convert,
    lineage,
    settings_of,
    shared_table_of,
    with_new_tables,
)
from tfext._core import one_of, whole_number
from tfext._training import NamedTensor
from tfext.estimator._conventions import Features
from tfext.estimator._heads import Optimizer
from tfext.layers import DenseFeatures, FeatureLayer, LinearFeatures, feature_layers
from tfext.models import FeatureModel

Activation: TypeAlias = Callable[[tf.Tensor], tf.Tensor] | str | None
MakeOptimizer: TypeAlias = Callable[[], Optimizer]
OptimizerChoice: TypeAlias = str | Optimizer | MakeOptimizer


class Tower(NamedTuple):
    """The weights that one optimizer looks after, under their old names."""

    optimizer: MakeOptimizer
    weights: list[NamedTensor]
    trainable: list[keras.Variable]
    shared: set[str]  # The names of the tables that columns share.


class Network(Protocol):
    """A Keras model that returns logits, and knows its towers."""

    def towers(self) -> list[Tower]: ...

    def __call__(self, features: Features, training: bool) -> tf.Tensor: ...


# Makes a new network from the number of logits and the global step.
MakeNetwork: TypeAlias = Callable[[int, tf.Variable], Network]


@dataclasses.dataclass
class LinearSide:
    """The arguments of a linear side."""

    columns: Sequence[FeatureColumn]
    optimizer: MakeOptimizer
    combiner: str

    def __post_init__(self) -> None:
        _check_columns(self.columns)
        one_of("sparse_combiner", self.combiner, ["sum", "mean", "sqrtn"])


@dataclasses.dataclass
class DeepSide:
    """The arguments of a deep side."""

    columns: Sequence[FeatureColumn]
    optimizer: MakeOptimizer
    hidden_units: Iterable[int | str]
    activation: Activation
    dropout: float | None
    batch_norm: bool

    def __post_init__(self) -> None:
        _check_columns(self.columns)
        if isinstance(self.hidden_units, str):
            raise TypeError(f"hidden_units must be a list, such as {self.hidden_units.split(',')}.")
        widths = [int(each) if isinstance(each, str) else each for each in self.hidden_units]
        self.hidden_units = [whole_number("hidden_units", each) for each in widths]
        self.activation = keras.activations.get(self.activation)
        if not 0 <= (self.dropout or 0) < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, but is {self.dropout!r}.")

    def hidden_layers(self, step: tf.Variable) -> dict[str, keras.Layer]:
        """New layers, by the scopes of their variables."""
        layers = {}
        for number, width in enumerate(self.hidden_units):
            scope = f"dnn/hiddenlayer_{number}"
            layers[scope] = keras.layers.Dense(width, self.activation, dtype="float32")
            if self.dropout:
                layers[f"{scope}/dropout"] = _Dropout(self.dropout, step, f"dropout_{number}")
            if self.batch_norm:
                layers[f"{scope}/batchnorm_{number}"] = keras.layers.BatchNormalization(
                    momentum=0.999,
                    synchronized=tf.distribute.get_strategy().num_replicas_in_sync > 1,
                    dtype="float32",
                )
        return layers


class CannedModel(FeatureModel):
    """Returns its logits, and leaves all else to the Estimator's head and optimizers."""

    def __init__(
        self, linear: LinearSide | None, dnn: DeepSide | None, units: int, step: tf.Variable
    ) -> None:
        # A shared table belongs to its columns, so each model needs copies of them.
        deep_columns = dnn.columns if dnn else []
        copies = with_new_tables([*deep_columns, *(linear.columns if linear else [])])
        deep_columns, wide_columns = copies[: len(deep_columns)], copies[len(deep_columns) :]
        wide, deep, hidden = None, None, {}
        if dnn:
            with _in_keras_3():
                deep = DenseFeatures(deep_columns, name="dnn", dtype="float32")
            _build(deep)
            hidden = dnn.hidden_layers(step)
        if linear:
            with _in_keras_3():
                wide = LinearFeatures(
                    wide_columns, units, linear.combiner, name="linear", dtype="float32"
                )
            _build(wide)
        super().__init__(
            wide=wide,
            deep=deep,
            hidden=keras.Sequential(list(hidden.values())) if hidden else None,
            task="multiclass" if units > 1 else "binary",
            num_outputs=units,
            dtype="float32",
        )
        self._sides, self._hidden = (linear, dnn), hidden
        if dnn:
            self.deep_logits.dtype_policy = "float32"

    def towers(self) -> list[Tower]:
        linear, dnn = self._sides
        found = []
        if dnn and self.deep:
            layers = {**self._hidden, "dnn/logits": self.deep_logits}
            found.append(_deep_tower(dnn, self.deep, layers))
        if linear and self.wide:
            found.append(_linear_tower(linear, self.wide, found[0].shared if found else set()))
        return found

    def compile(self, *args: object, **kwargs: object) -> None:
        """Does nothing, since it is never given to `fit`."""

    def call(self, features: Features, training: bool | None = None) -> tf.Tensor:
        return self.logits(features, training)


def _deep_tower(side: DeepSide, deep: DenseFeatures, layers: dict[str, keras.Layer]) -> Tower:
    weights = _column_weights(deep, "dnn/input_from_feature_columns/input_layer")
    inputs, trainable = deep.saved_state.row_digests(), list(deep.trainable_weights)
    for scope, layer in layers.items():
        weights += _layer_weights(layer, scope, inputs)
        trainable += layer.trainable_weights
        inputs = {}
    return Tower(side.optimizer, weights, trainable, _shared_tables(deep))


def _linear_tower(side: LinearSide, wide: LinearFeatures, taken: set[str]) -> Tower:
    """A table that both sides share is the deep side's, and its name is among `taken`."""
    weights = _column_weights(wide, "linear/linear_model")
    weights = [weight for weight in weights if weight.name not in taken]
    own = {id(weight.variable) for weight in weights}
    trainable = [weight for weight in wide.trainable_weights if id(weight.value) in own]
    return Tower(side.optimizer, weights, trainable, _shared_tables(wide))


class BiasOnly(keras.Model):
    """The network of the baselines, which has the same logits for every row."""

    def __init__(self, optimizer: MakeOptimizer, units: int, step: tf.Variable) -> None:
        super().__init__(name="baseline", dtype="float32", autocast=False)
        self.bias = self.add_weight((units,), "zeros", name="bias")
        self._make_optimizer, self.built = optimizer, True

    def towers(self) -> list[Tower]:
        named = NamedTensor("baseline/bias", self.bias.value)
        return [Tower(self._make_optimizer, [named], [self.bias], set())]

    def call(self, features: Features, training: bool | None = None) -> tf.Tensor:
        first = next(iter(features.values()))
        rows = first.nrows() if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]
        return tf.tile(self.bias.value[None], [rows, 1])


class _Dropout(keras.Layer):
    """Draws its masks from the step, so that a run that resumes goes on as an unbroken one."""

    def __init__(self, rate: float, step: tf.Variable, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.rate, self.seed, self.step = rate, random.getrandbits(30), step

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def call(self, values: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not training:
            return values
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        seed = tf.stack([self.seed + tf.cast(replica, tf.int64), self.step])
        return tf.nn.experimental.stateless_dropout(values, self.rate, seed)


def _build(layer: FeatureLayer) -> None:
    """TensorFlow took each batch as it came, whatever the layout of the batches before."""
    layer.plan.inputs.remembers = False
    layer.build(None)


def _check_columns(columns: Sequence[FeatureColumn]) -> None:
    if not columns:
        raise ValueError("feature_columns is empty. Give at least one column.")
    for column in lineage(adopt(convert(each)) for each in columns):
        if column.encoder().vocabulary is not None:
            raise NotImplementedError(
                f"Column {column.name!r} has a dynamic vocabulary, which an Estimator can neither "
                "train nor export. Use tfext.models, or a vocabulary list or hash buckets."
            )


@contextlib.contextmanager
def _in_keras_3() -> Iterator[None]:
    """Spares an old program the warning that a feature layer does not fit into `tf.keras`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is a Keras 3 layer")
        yield


def _column_weights(layer: FeatureLayer, scope: str) -> list[NamedTensor]:
    """All weights of a built feature layer. A shared table comes once."""
    found: dict[str, NamedTensor] = {}
    owners: dict[str, str] = {}
    fingerprints, readers = layer.saved_state.row_digests(), collections.Counter[str]()
    for column, name, variable, rows, shared in layer.plan.named_weights():
        if column is None:
            found[name] = NamedTensor(f"{scope}/{name}", variable, rows)
            continue
        is_linear = isinstance(layer, LinearFeatures)
        folder = re.sub(r"[^\w.-]", "_", column.name) if is_linear else column.name
        own = {column.name: fingerprints[column.name]} if column.name in fingerprints else {}
        weight = NamedTensor(f"{scope}/{folder}/{name}", variable, rows, None, column, own)
        if shared:
            alias = f"(.*/)?{re.escape(shared)}(/embedding_weights)?"
            found.setdefault(shared, weight._replace(name=shared, alias=alias))
            continue
        if name == "weights" and (table := shared_table_of(adopt(convert(column)))):
            # TensorFlow 1 numbered the linear weights of a shared table's readers.
            ending = f"_{readers[table.table_name]}" if readers[table.table_name] else ""
            readers[table.table_name] += 1
            weight = weight._replace(alias=re.escape(f"{scope}/{table.table_name}{ending}/weights"))
        owners.setdefault(weight.name, column.name)
        if found.setdefault(weight.name, weight) is not weight:
            raise ValueError(
                f"Columns {owners[weight.name]!r} and {column.name!r} would both be saved as "
                f"{weight.name!r}. Give one of their features another key."
            )
    return list(found.values())


def _shared_tables(layer: FeatureLayer) -> set[str]:
    """The names of the tables that the layer's columns share."""
    return {weight.shared for weight in layer.plan.named_weights() if weight.shared}


def column_settings(model: keras.Model) -> dict[str, str]:
    """The arguments, such as a combiner, that decide what the columns make of their rows."""
    return {
        f"{key} of the {layer.name} column {column.name!r}": json.dumps(value)
        for layer in feature_layers(model)
        for column in layer.plan.columns
        for key, value in (settings_of(column) | layer.saved_state.settings).items()
    }


def _layer_weights(layer: keras.Layer, scope: str, inputs: Mapping[str, str]) -> list[NamedTensor]:
    """`inputs` has the fingerprints of the columns that the rows of a kernel stand for, if any."""
    return [
        NamedTensor(
            f"{scope}/{weight.name}", weight.value, fingerprints=inputs if weight.ndim == 2 else {}
        )
        for weight in layer.weights
    ]
