"""The state manager of a layer, which also makes the tables."""

import copy
from collections.abc import Callable, Sequence
from typing import Self

import keras

from tfext._columns.bases import FeatureColumn, State
from tfext._columns.shared_table import SharedTable
from tfext._columns.state import StateManager, attribute_name
from tfext._tables import WEIGHTS, Table, TableFactory, TableSpec, make_table


class LayerState(StateManager):
    """Shows tfext all that it holds, and makes each table with `table_factory`."""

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

    def table(self, owner: FeatureColumn | None, name: str, specs: Sequence[TableSpec]) -> Table:
        """The table of a column or, for None, of the layer. Its `create` makes the variables."""
        return self.stand_in(self.table_factory(self, owner, name, specs))

    def shared_table(self, shared: SharedTable) -> Table:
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
                setattr(other, attribute_name(kind, number), value)


def shared_view(shared: SharedTable, state: State) -> Table:
    """A shared table, under any state manager."""
    return state.shared_table(shared) if isinstance(state, LayerState) else shared.view()


def own_view(column: FeatureColumn, spec: TableSpec, state: State) -> Table:
    """A column's own table, under any state manager."""
    if isinstance(state, LayerState):
        return state.table(column, WEIGHTS, [spec])
    return make_table(state, column, WEIGHTS, [spec])
