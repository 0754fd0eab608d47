"""TensorFlow's half of the protocol: all that a user needs to write a column.

These are the base classes, the cache that holds a batch, and the manager that holds the variables.
"""

import abc
import collections
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self, TypeAlias

import keras
import tensorflow as tf

from tfext._columns import serialization
from tfext._columns.serialization import Config
from tfext._compat import columns as tf_columns
from tfext._core import Feature, as_tensor, escape, guard, missing_feature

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


class StateManager(tf_columns.StateManager):
    """Owns what columns may not: their variables, lookup tables and inner layers.

    >>> state, price = fc.StateManager(), fc.numeric_column("price")
    >>> scale = state.create_variable(price, "scale", (), initializer="ones")
    >>> state.add_variable(price, tf.Variable(0.0, name="shift"))
    >>> state.add_resource(price, "unit", "EUR")
    >>> state.get_variable(price, "scale") is scale, state.has_resource(price, "unit")
    (True, True)
    >>> state.get_resource(price, "unit")
    'EUR'

    Args:
        layer: A Keras layer to attach everything to, so that it trains and saves with it. Without
            one the manager stands alone, which is enough to run columns by hand.
        trainable: False makes every variable untrainable.
    """

    def __init__(self, layer: keras.layers.Layer | None = None, trainable: bool = True) -> None:
        self._layer = keras.layers.Layer() if layer is None else layer
        self._trainable = trainable
        # By column, and under None for the layer's own.
        self._variables: dict[Any, dict[str, keras.Variable]] = collections.defaultdict(dict)
        self._resources: dict[tuple[FeatureColumn, str], Any] = {}
        self._attached: dict[str, list[Any]] = collections.defaultdict(list)

    def create_variable(
        self,
        feature_column: FeatureColumn | None,
        name: str,
        shape: Sequence[int],
        dtype: tf.DType | str | None = None,
        trainable: bool = True,
        use_resource: bool = True,
        initializer: Any = None,
    ) -> tf.Variable:
        """Creates a variable, which is never autocast.

        Args:
            feature_column: Its owner, or None for the layer itself.
            name: A name that is new for that column.
            shape: Its shape.
            dtype: By default float32.
            trainable: Whether it trains.
            use_resource: Unused: all variables are resource variables.
            initializer: A Keras initializer's name, or a function of a shape and `dtype`.
        """
        if name in self._variables[feature_column]:
            raise ValueError(f"{_owner(feature_column)} already has a variable {name!r}.")

        # Keras takes only its own initializers, and names dtypes as TensorFlow's do not.
        def initialize(shape: Sequence[int], dtype: str) -> tf.Tensor:
            return tf.cast(initializer(tuple(shape), dtype=tf.as_dtype(dtype)), dtype)

        variable = self._layer.add_weight(
            name=escape(name if feature_column is None else f"{feature_column.name}.{name}"),
            shape=tuple(shape),
            dtype=tf.as_dtype(dtype or tf.float32).name,
            initializer=initialize if callable(initializer) else initializer,
            trainable=trainable and self._trainable,
            autocast=False,
        )
        self._variables[feature_column][name] = self._attach("variable", variable)
        return variable.value

    def add_variable(
        self, feature_column: FeatureColumn, var: keras.Variable | tf.Variable
    ) -> None:
        """Adopts a variable, under its own name.

        Args:
            feature_column: Its owner.
            var: A `keras.Variable` or `tf.Variable`.
        """
        name = var.name.removesuffix(":0").rpartition("/")[2]
        if not isinstance(var, keras.Variable):
            var = keras.Variable(var, trainable=var.trainable, autocast=False, name=name)
        self._variables[feature_column][name] = self._attach("variable", var)

    def get_variable(self, feature_column: FeatureColumn | None, name: str) -> tf.Variable:
        """A variable that was created or added.

        Args:
            feature_column: Its owner.
            name: Its name.
        """
        if name not in self._variables[feature_column]:
            raise ValueError(
                f"{_owner(feature_column)} has no variable {name!r}. Create it in "
                "create_state, and call that first."
            )
        return self._variables[feature_column][name].value

    def add_resource(self, feature_column: FeatureColumn, name: str, resource: object) -> None:
        """Keeps an object. One that has state is saved with the model, if `create_state` adds it.

        Args:
            feature_column: Its owner.
            name: Its name.
            resource: A lookup table, a Keras layer or anything else.
        """
        self._resources[feature_column, name] = resource
        if isinstance(resource, keras.layers.Layer):
            self._attach("layer", resource)
            if not self._layer.trainable:
                resource.trainable = False
        else:
            self._attach("resource", resource)

    def has_resource(self, feature_column: FeatureColumn, name: str) -> bool:
        """Whether a resource was added.

        Args:
            feature_column: Its owner.
            name: Its name.
        """
        return (feature_column, name) in self._resources

    def get_resource(self, feature_column: FeatureColumn, name: str) -> Any:
        """A resource that was added.

        Args:
            feature_column: Its owner.
            name: Its name.
        """
        if not self.has_resource(feature_column, name):
            raise ValueError(
                f"{_owner(feature_column)} has no resource {name!r}. Call add_resource first."
            )
        return self._resources[feature_column, name]

    def _attach(self, kind: str, value: Any) -> Any:
        attached = self._attached[kind]
        if not any(value is other for other in attached):
            setattr(self._layer, attribute_name(kind, len(attached)), value)
            attached.append(value)
        return value


def _owner(column: FeatureColumn | None) -> str:
    return "The layer" if column is None else f"Column {column.name!r}"


def attribute_name(kind: str, number: int) -> str:
    # Checkpoints find objects by attribute, so these names are part of the saved format.
    return f"_column_{kind}_{number}"
