"""The state managers, which hold columns' variables, lookup tables and embedding tables."""

import collections
import copy
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import keras
import tensorflow as tf

from tfext._columns.bases import FeatureColumn
from tfext._compat import columns as tf_columns
from tfext._core import escape
from tfext._tables import Table, TableFactory, TableSpec, make_table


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
            setattr(self._layer, _attribute_name(kind, len(attached)), value)
            attached.append(value)
        return value


def _owner(column: FeatureColumn | None) -> str:
    return "The layer" if column is None else f"Column {column.name!r}"


def _attribute_name(kind: str, number: int) -> str:
    # Checkpoints find objects by attribute, so these names are part of the saved format.
    return f"_column_{kind}_{number}"


class SharedRows(Protocol):
    """A table that several columns share, and that holds its own variables."""

    table_name: str

    @property
    def spec(self) -> TableSpec: ...

    def view(self, factory: TableFactory = make_table) -> Table: ...

    def __hash__(self) -> int: ...


class LayerState(StateManager):
    """A layer's state manager. It shows tfext all that it holds, and makes the tables."""

    def __init__(
        self,
        layer: keras.layers.Layer | None = None,
        trainable: bool = True,
        table_factory: TableFactory = make_table,
    ) -> None:
        super().__init__(layer, trainable)
        self.table_factory = table_factory
        self.variables = self._variables  # By column, or None for the layer's own, and by name.
        self.resources = self._resources  # By column and name.
        self.attached = self._attached  # By kind, in the order in which checkpoints know them.
        self.held_at_build: set[str] = set()  # The custom columns' objects that a load finds.
        self.stand_in: Callable[[Table], Table] = lambda table: table
        # Looks up the values of some vocabulary columns, or leaves that to them with None.
        self.joint_positions: Callable[[Any], tf.Tensor | None] = lambda joined: None

    def table(self, owner: FeatureColumn | None, name: str, specs: Sequence[TableSpec]) -> Table:
        """The table of a column or, for None, of the layer. Its `create` makes the variables."""
        return self.stand_in(self.table_factory(self, owner, name, specs))

    def shared_table(self, shared: SharedRows) -> Table:
        return self.stand_in(shared.view(self.table_factory))

    def reading(self, stand_in: Callable[[Table], Table]) -> Self:
        """The same state, with `stand_in(table)` in the place of each table."""
        other = copy.copy(self)
        other.stand_in = stand_in
        return other

    def trains(self, feature_column: FeatureColumn) -> bool:
        """Whether the column has variables of its own that train."""
        layers = [r for (c, _), r in self.resources.items() if c == feature_column]
        inner = [w for r in layers if isinstance(r, keras.layers.Layer) for w in r.weights]
        return any(w.trainable for w in [*self.variables[feature_column].values(), *inner])

    def is_trainable(self, table: Table) -> bool:
        """Whether one of the layer's tables trains now, which only Keras's variable says."""
        return any(weight.value is table.variable() for weight in self._layer.trainable_weights)

    def attach_all(self, other: keras.layers.Layer) -> None:
        """Makes a second layer hold all that ours does, under the same names."""
        for kind, values in self.attached.items():
            for number, value in enumerate(values):
                setattr(other, _attribute_name(kind, number), value)
