"""TensorFlow's half of the protocol: the classes on which users write columns, and their cache."""

import abc
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import keras
import tensorflow as tf

from tfext._columns import serialization
from tfext._columns.serialization import Config
from tfext._compat import columns as tf_columns
from tfext._core import Feature, as_tensor, guard, missing_feature

# Shapes in this package: B rows in the batch, T steps, N values present, D the dimension.
Spec: TypeAlias = dict[str, Any]
State: TypeAlias = tf_columns.StateManager  # Ours, or TensorFlow's own.

IdsAndWeights: TypeAlias = tf_columns.CategoricalColumn.IdWeightPair
StepsAndLengths: TypeAlias = tf_columns.SequenceDenseColumn.TensorSequenceLengthPair


class Cache(Protocol):
    def get(self, key: "str | FeatureColumn", state_manager: State, /) -> Any: ...


class FeatureColumn(tf_columns.FeatureColumn):
    """An immutable description of how raw features become a model's input.

    Write a subclass as a frozen dataclass: that gives it equality, a hash, a repr and its
    config. A column holds no variable itself; it asks the state manager for them.

    >>> price = fc.numeric_column("price")
    >>> state = fc.StateManager()
    >>> price.create_state(state)
    >>> price.transform_feature(fc.FeatureTransformationCache({"price": [2]}), state).numpy()
    array([[2.]], dtype=float32)
    >>> type(price).from_config(price.get_config()) == price
    True
    """

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """Unique within a layer, whose output is sorted by it."""

    @property
    @abc.abstractmethod
    def parse_example_spec(self) -> Spec:
        """The raw features that the column reads, as `tf.io.parse_example` takes them."""

    @property
    def parents(self) -> list["FeatureColumn | str"]:
        """The columns and raw keys that this column reads directly; by default its raw keys."""
        return list(self.parse_example_spec)

    def create_state(self, state_manager: State) -> None:
        """Creates the column's variables and lookup tables. The layer calls it once.

        Args:
            state_manager: Holds them.
        """

    @abc.abstractmethod
    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        """Computes the column's value.

        Args:
            transformation_cache: Gives the values of its parents.
            state_manager: Holds what `create_state` made.
        """

    def get_config(self) -> Config:
        """The arguments that rebuild the column; by default its dataclass fields."""
        return serialization.encode_fields(self)

    @classmethod
    def from_config(
        cls,
        config: Config,
        custom_objects: dict[str, object] | None = None,
        columns_by_name: dict[str, object] | None = None,
    ) -> Self:
        """The column that `get_config` described."""
        with keras.saving.custom_object_scope(custom_objects or {}):
            return cls(**serialization.decode(config, sequence=tuple))

    @property
    def _is_v2_column(self) -> bool:
        """TensorFlow's layers ask for this."""
        return True


class DenseColumn(FeatureColumn, tf_columns.DenseColumn):
    """A column that gives each row a fixed number of floats.

    >>> cache = fc.FeatureTransformationCache({"xy": [[1, 2]]})
    >>> fc.numeric_column("xy", 2).get_dense_tensor(cache, fc.StateManager()).numpy()
    array([[1., 2.]], dtype=float32)
    """

    @property
    @abc.abstractmethod
    def variable_shape(self) -> tf.TensorShape:
        """The shape of one row's output."""

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        """A `[batch, *variable_shape]` tensor; by default the transformed feature.

        Args:
            transformation_cache: Holds the batch.
            state_manager: Holds what `create_state` made.
        """
        return transformation_cache.get(self, state_manager)


class CategoricalColumn(FeatureColumn, tf_columns.CategoricalColumn):
    """A column that gives each row any number of ids.

    >>> size = fc.categorical_column_with_vocabulary_list("size", ["S", "M"])
    >>> cache = fc.FeatureTransformationCache({"size": ["M", "S"]})
    >>> size.get_sparse_tensors(cache, fc.StateManager()).id_tensor.values.numpy()
    array([1, 0])
    """

    @property
    @abc.abstractmethod
    def num_buckets(self) -> int:
        """Ids lie in `[0, num_buckets)`. A negative id stands for no value."""

    def get_sparse_tensors(
        self, transformation_cache: Cache, state_manager: State
    ) -> IdsAndWeights:
        """An `IdWeightPair` of `tf.SparseTensor`s; by default the transformed ids and None.

        Args:
            transformation_cache: Holds the batch.
            state_manager: Holds what `create_state` made.
        """
        return self.IdWeightPair(transformation_cache.get(self, state_manager), None)


class SequenceDenseColumn(FeatureColumn, tf_columns.SequenceDenseColumn):
    """A column that gives each step of each row a fixed number of floats.

    >>> cache = fc.FeatureTransformationCache({"paid": [[3.0, 4.0], [5.0]]})
    >>> paid = fc.sequence_numeric_column("paid")
    >>> values, lengths = paid.get_sequence_dense_tensor(cache, fc.StateManager())
    >>> values.shape.as_list(), lengths.numpy()
    ([2, 2, 1], array([2, 1]))
    """

    @abc.abstractmethod
    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: State
    ) -> StepsAndLengths:
        """A `TensorSequenceLengthPair`: `[batch, steps, *variable_shape]` and `[batch]`.

        Args:
            transformation_cache: Holds the batch.
            state_manager: Holds what `create_state` made.
        """


def is_column(value: object) -> bool:
    return isinstance(value, tf_columns.FeatureColumn | tf_columns.SharedColumnV1)


def call_with_training(method: Callable[..., Any], *args: Any, training: bool | None) -> Any:
    """Calls a column's method, passing `training` only if the method asks for it."""
    if training is not None and "training" in inspect.signature(method).parameters:
        return method(*args, training=training)
    return method(*args)


Features: TypeAlias = Mapping[Any, Any]  # By name, or by a column whose value it supplies.


class FeatureTransformationCache:
    """One batch of raw features, and the columns computed from it so far.

    >>> fc.FeatureTransformationCache({"age": [31, 58]}).get("age", None).numpy().tolist()
    [[31], [58]]

    Args:
        features: Dense, sparse or ragged tensors, arrays, Series or lists, by name. A column may
            be a key too, and then supplies its own transformed value. The mapping is copied.
    """

    def __init__(self, features: Features) -> None:
        self._features = dict(features)
        self._computed: dict[str | FeatureColumn, Any] = {}

    def get(
        self, key: str | FeatureColumn, state_manager: State | None, training: bool | None = None
    ) -> Any:
        """A raw feature, or the transformed value of a column.

        Args:
            key: A column, or a feature's name. That gives a `tf.Tensor` or `tf.SparseTensor` of
                rank 2 or more: ragged input becomes sparse, and rank 1 becomes `[batch, 1]`.
            state_manager: Holds the columns' state.
            training: Goes to a column whose `transform_feature` takes it.
        """
        if not (isinstance(key, str) or is_column(key)):
            raise TypeError(f"key must be a feature's name or a FeatureColumn, but got {key!r}.")
        if key not in self._computed:
            self._computed[key] = self._compute(key, state_manager, training)
        return self._computed[key]

    def _compute(
        self, key: str | FeatureColumn, state_manager: State | None, training: bool | None
    ) -> Any:
        if key in self._features:
            return _batched(key, as_tensor(key, self._features[key]))
        if isinstance(key, str):
            raise missing_feature(key, self._features)
        value = call_with_training(key.transform_feature, self, state_manager, training=training)
        if value is None:
            raise ValueError(
                f"Column {key.name!r} is not supported: {type(key).__name__}.transform_feature "
                "returned None. Return the transformed tensor."
            )
        return value


class CrossInput(NamedTuple):
    """A raw key's values as a cross is to hash them."""

    feature: Feature
    as_dense: bool  # TensorFlow hashes dense inputs after sparse ones.


class LayerCache(FeatureTransformationCache):
    """The cache of a layer's call, which knows whether the batch trains."""

    def __init__(self, features: Features, training: bool | tf.Tensor | None) -> None:
        super().__init__(features)
        self.training = training
        self.for_crosses: dict[str, CrossInput] = {}  # Keys that came otherwise than in training.

    def put(self, key: str | FeatureColumn, value: Feature) -> None:
        """Takes what `get` is to give for a key."""
        self._computed[key] = value


def training_of(cache: Cache) -> bool | tf.Tensor:
    """Whether the batch trains. Outside our layers none does."""
    return cache.training if isinstance(cache, LayerCache) and cache.training is not None else False


def _batched(key: str | FeatureColumn, value: Feature | tf.RaggedTensor) -> Feature:
    if isinstance(value, tf.RaggedTensor):
        return value.to_sparse()
    is_sparse = isinstance(value, tf.SparseTensor)
    feature = value if is_sparse else tf.convert_to_tensor(value)
    message = f"Feature {key!r} cannot have rank 0. Give one value per row: batch the dataset."
    match feature.shape.rank:
        case 0:
            raise ValueError(message)
        case 1 if not is_sparse:
            return tf.expand_dims(feature, -1)
        case 1 | None:
            shape = tf.shape(feature, tf.int64)
            shape = guard(shape, tf.equal(tf.size(shape), 0), lambda: [message])
            shape = tf.concat([shape, tf.ones([tf.maximum(2 - tf.size(shape), 0)], tf.int64)], 0)
            if not is_sparse:
                return tf.reshape(feature, shape)
            indices = tf.pad(feature.indices, [[0, 0], [0, tf.size(shape) - tf.rank(feature)]])
            if feature.shape.rank:
                shape = tf.ensure_shape(shape, [2])
            return tf.SparseTensor(indices, feature.values, shape)
    return feature
