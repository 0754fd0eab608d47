"""Variables and lookup tables, held on a layer's behalf."""

import collections
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._columns.protocol import escape
from tfext._compat import columns as stock


class StateManager(stock.StateManager):
    """Owns what columns may not: their variables, lookup tables and inner layers.

    With a Keras `layer`, everything is attached to it, and so trains and saves with it.
    Without one the manager stands alone, which is enough to run columns by hand.
    """

    def __init__(self, layer: keras.layers.Layer | None = None, trainable: bool = True) -> None:
        self._layer = keras.layers.Layer() if layer is None else layer
        self._trainable = trainable
        self._variables: dict[Any, dict[str, Any]] = collections.defaultdict(dict)
        self._resources: dict[tuple[Any, str], Any] = {}
        self._weights: dict[str, keras.Variable] = {}
        self._attached: dict[str, list[Any]] = collections.defaultdict(list)

    def create_variable(
        self,
        feature_column: Any,
        name: str,
        shape: Sequence[int],
        dtype: Any = None,
        trainable: bool = True,
        use_resource: bool = True,
        initializer: Any = None,
    ) -> tf.Variable:
        """Creates the column's variable `name`, which must be new. It is never autocast."""
        if name in self._variables[feature_column]:
            raise ValueError(f"Column {feature_column.name!r} already has a variable {name!r}.")
        path = f"{feature_column.name}.{name}"
        variable = self._add_weight(path, shape, initializer, trainable, dtype)
        self._variables[feature_column][name] = variable
        return variable.value

    def add_variable(self, feature_column: Any, var: Any) -> None:
        """Adopts a `keras.Variable` or `tf.Variable`, under the variable's own name."""
        name = var.name.removesuffix(":0").rpartition("/")[2]
        if not isinstance(var, keras.Variable):
            var = keras.Variable(var, trainable=var.trainable, autocast=False, name=name)
        self._variables[feature_column][name] = self._attach("variable", var)

    def get_variable(self, feature_column: Any, name: str) -> tf.Variable:
        """The variable that the column created under `name`."""
        if name not in self._variables[feature_column]:
            raise ValueError(
                f"Column {feature_column.name!r} has no variable {name!r}. Create it in "
                "create_state, and call that first."
            )
        return self._variables[feature_column][name].value

    def add_resource(self, feature_column: Any, name: str, resource: Any) -> None:
        """Keeps a lookup table, a Keras layer or any other object for the column."""
        self._resources[feature_column, name] = resource
        if isinstance(resource, keras.layers.Layer):
            self._attach("layer", resource)
            if not self._layer.trainable:
                resource.trainable = False
        else:
            self._attach("resource", resource)

    def has_resource(self, feature_column: Any, name: str) -> bool:
        """Whether the column has added a resource under `name`."""
        return (feature_column, name) in self._resources

    def get_resource(self, feature_column: Any, name: str) -> Any:
        """The resource that the column added under `name`."""
        if not self.has_resource(feature_column, name):
            raise ValueError(
                f"Column {feature_column.name!r} has no resource {name!r}. Call add_resource first."
            )
        return self._resources[feature_column, name]

    def _add_weight(
        self, name: str, shape: Sequence[int], initializer: Any, trainable: bool, dtype: Any = None
    ) -> keras.Variable:
        dtype = tf.as_dtype(dtype or tf.float32)

        # Keras takes only its own initializers, and names dtypes as TensorFlow's do not.
        def initialize(shape: Sequence[int], dtype: Any = dtype) -> tf.Tensor:
            return tf.cast(initializer(tuple(shape), dtype=tf.as_dtype(dtype)), dtype)

        variable = self._layer.add_weight(
            name=escape(name),
            shape=tuple(shape),
            dtype=dtype.name,
            initializer=initialize if callable(initializer) else initializer,
            trainable=trainable and self._trainable,
            autocast=False,
        )
        self._weights[name] = variable
        return self._attach("variable", variable)

    def _trains(self, feature_column: Any) -> bool:
        """Whether the column has variables of its own that train."""
        layers = [r for (c, _), r in self._resources.items() if c == feature_column]
        inner = [w for r in layers if isinstance(r, keras.layers.Layer) for w in r.weights]
        return any(w.trainable for w in [*self._variables[feature_column].values(), *inner])

    def _attach_all(self, other: keras.layers.Layer) -> None:
        """Makes a second layer hold all that ours does, under the same names."""
        for kind, values in self._attached.items():
            for number, value in enumerate(values):
                setattr(other, _attribute(kind, number), value)

    def _attach(self, kind: str, value: Any) -> Any:
        attached = self._attached[kind]
        if not any(value is other for other in attached):
            setattr(self._layer, _attribute(kind, len(attached)), value)
            attached.append(value)
        return value


def _attribute(kind: str, number: int) -> str:
    # Checkpoints find objects by attribute, so these names are part of the saved format.
    return f"_column_{kind}_{number}"
