"""Variables and lookup tables, held on a layer's behalf."""

import collections
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._columns.bases import FeatureColumn
from tfext._compat import columns as tf_columns
from tfext._core import escape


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
        self._resources: dict[tuple[Any, str], Any] = {}
        self._attached: dict[str, list[Any]] = collections.defaultdict(list)

    def create_variable(
        self,
        feature_column: FeatureColumn | None,
        name: str,
        shape: Sequence[int],
        dtype: Any = None,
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

    def add_variable(self, feature_column: FeatureColumn, var: Any) -> None:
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

    def add_resource(self, feature_column: FeatureColumn, name: str, resource: Any) -> None:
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
