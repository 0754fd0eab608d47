"""The layers of an Estimator: a linear side, a deep side, or both."""

import contextlib
import dataclasses
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._compat.names import private
from tfext._core.arguments import one_of, whole_number
from tfext.estimator._parts import Part, fingerprints, parts_of, with_new_tables
from tfext.estimator._rules import Choice
from tfext.layers import DenseFeatures, LinearFeatures

Activation = Callable[[tf.Tensor], tf.Tensor] | str | None


@dataclasses.dataclass
class Side:
    """Columns whose logits are added to the other side's, with an optimizer of their own."""

    columns: Sequence[Any]
    optimizer: Choice

    def __post_init__(self) -> None:
        if not self.columns:
            raise ValueError("feature_columns is empty. Give at least one column.")
        for column in filter(_learns_its_ids, self.columns):
            raise NotImplementedError(
                f"Column {column.name!r} has a dynamic vocabulary, which an Estimator can neither "
                "train nor export. Use tfext.models, or a vocabulary list or hash buckets."
            )

    def tower(self, columns: Sequence[Any], units: int) -> "Tower":
        raise NotImplementedError


def _learns_its_ids(column: Any) -> bool:
    parents = getattr(column, "parents", None) or ()
    return hasattr(column, "evict") or any(map(_learns_its_ids, parents))


@dataclasses.dataclass
class Linear(Side):
    combiner: str

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("sparse_combiner", self.combiner, ["sum", "mean", "sqrtn"])

    def tower(self, columns: Sequence[Any], units: int) -> "Tower":
        layer = LinearFeatures(columns, units, self.combiner, name="linear", dtype="float32")
        layer.plan.inputs.remembers = False
        return Tower(layer, "linear/linear_model")


@dataclasses.dataclass
class Deep(Side):
    hidden_units: Sequence[int]
    activation: Activation
    dropout: float | None
    batch_norm: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.hidden_units, str):
            raise TypeError(f"hidden_units must be a list, such as {self.hidden_units.split(',')}.")
        widths = [int(each) if isinstance(each, str) else each for each in self.hidden_units]
        self.hidden_units = [whole_number("hidden_units", each) for each in widths]
        self.activation = keras.activations.get(self.activation)
        if not 0 <= (self.dropout or 0) < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, but is {self.dropout!r}.")

    def tower(self, columns: Sequence[Any], units: int) -> "Tower":
        features = DenseFeatures(columns, name="dnn", dtype="float32")
        features.plan.inputs.remembers = False
        tower = Tower(features, "dnn/input_from_feature_columns/input_layer")
        for number, width in enumerate(self.hidden_units):
            scope = f"dnn/hiddenlayer_{number}"
            tower.add(scope, keras.layers.Dense, units=width, activation=self.activation)
            if self.dropout:
                tower.add(f"{scope}/dropout", _Dropout, rate=self.dropout)
            if self.batch_norm:
                tower.add(
                    f"{scope}/batchnorm_{number}",
                    keras.layers.BatchNormalization,
                    momentum=0.999,
                    synchronized=tf.distribute.get_strategy().num_replicas_in_sync > 1,
                )
        tower.add("dnn/logits", keras.layers.Dense, units=units)
        return tower


class Tower:
    """A feature layer and the layers after it, with their weights under the old names."""

    def __init__(self, features: DenseFeatures | LinearFeatures, scope: str) -> None:
        self.layers: list[keras.layers.Layer] = [features]
        self.parts = parts_of(features, scope)
        self._shape = features.compute_output_shape(None)

    def add(self, scope: str, kind: type[keras.layers.Layer], **options: Any) -> None:
        layer = kind(name=scope.replace("/", "_"), dtype="float32", **options)
        layer.build(self._shape)
        self._shape = layer.compute_output_shape(self._shape)
        # The rows of the first kernel stand for the columns' outputs.
        meanings = {} if self.layers[1:] else fingerprints(self.layers[0])
        self.layers.append(layer)
        for weight in layer.weights:
            part = Part(f"{scope}/{weight.name}", weight.value)
            self.parts.append(part._replace(meanings=meanings) if weight.ndim == 2 else part)

    def __call__(self, values: Any, step: tf.Variable | None) -> tf.Tensor:
        for layer in self.layers:
            if isinstance(layer, _Dropout):
                values = values if step is None else layer(values, step)
            else:
                values = layer(values, training=step is not None)
        return values


class _Dropout(keras.layers.Layer):
    """Draws its masks from the step, so that a run that resumes goes on as an unbroken one."""

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rate, self.seed = rate, random.getrandbits(30)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def call(self, values: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        seed = tf.stack([self.seed + tf.cast(replica, tf.int64), step])
        return tf.nn.experimental.stateless_dropout(values, self.rate, seed)


class Network:
    """Newly initialized towers, and the count of the steps that trained them."""

    def __init__(self, sides: Sequence[Side], units: int, seed: int | None) -> None:
        columns = with_new_tables([side.columns for side in sides])
        with _seeded(seed):
            self.towers = [s.tower(each, units) for s, each in zip(sides, columns, strict=True)]
        self.step = tf.Variable(0, dtype=tf.int64, trainable=False)
        parts: dict[str, Part] = {}
        for tower in self.towers:
            # A table that both sides share is trained by the first.
            tower.parts = [p for p in tower.parts if parts.setdefault(p.name, p) is p]
        self.weights = list(parts.values())
        self.parts = [*self.weights, Part("global_step", self.step)]

    def __call__(self, features: Mapping[str, Any], training: bool = False) -> tf.Tensor:
        return tf.add_n([tower(features, self.step if training else None) for tower in self.towers])


@contextlib.contextmanager
def _seeded(seed: int | None) -> Iterator[None]:
    """Seeds what initializers draw from, and leaves the process's own seeds as they were."""
    state = random.getstate()
    context = private("tensorflow.python.eager.context", "context")()
    earlier = private(context, "_seed"), getattr(context, "_rng", None)
    try:
        if seed is not None:
            random.seed(seed)
            tf.random.set_seed(seed)
        yield
    finally:
        if seed is not None:
            random.setstate(state)
            tf.random.set_seed(earlier[0])
            context._rng = earlier[1]
