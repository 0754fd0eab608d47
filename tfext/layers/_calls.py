"""How a layer's calls are answered: by its plan, or in another way for an export or a probe."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import Column, Features, JointVocabulary, is_built_in, lineage, raw_keys
from tfext._compat import enclosing_graphs
from tfext._core import Repeats, repeated
from tfext._tables import Table
from tfext.layers._batch import OutputPiece
from tfext.layers._plan import Outputs, Plan
from tfext.layers._stages import Stages

LayerOutput: TypeAlias = tf.Tensor | tuple[tf.Tensor, tf.Tensor] | dict[str, tf.Tensor]
Finish: TypeAlias = Callable[[Outputs], LayerOutput]  # Makes the layer's output of the columns'.


class _Export(NamedTuple):
    tables: Callable[[Table], Table] | None
    repeats: Repeats
    vocabulary: JointVocabulary | None


class Calls:
    """Runs a plan for the named layer. With `takes_ids`, that is the second stage of a split."""

    def __init__(self, plan: Plan, layer: str, takes_ids: bool) -> None:
        self._plan, self._layer, self.takes_ids = plan, layer, takes_ids
        self.stages = Stages(plan, layer)
        self.id_prefix = self.stages.prefix
        self._exports: dict[tf.Graph, _Export] = {}
        self._given: np.ndarray | None = None

    @contextlib.contextmanager
    def serving(
        self,
        tables: Callable[[Table], Table] | None,
        repeats: Repeats | None,
        vocabulary: JointVocabulary | None,
    ) -> Iterator[None]:
        """Changes the calls that are traced into the present graph, and no others.

        Args:
            tables: Gives the table to read in the place of each of the layer's.
            repeats: Knows the features that are the same in every row. A column that reads only
                such runs on one row.
            vocabulary: Stands in for the lookup tables of the columns that it holds.
        """
        graph = tf.compat.v1.get_default_graph()
        self._exports[graph] = _Export(tables, repeats or Repeats(), vocabulary)
        try:
            yield
        finally:
            del self._exports[graph]

    @contextlib.contextmanager
    def giving(self, values: np.ndarray) -> Iterator[None]:
        """Makes the layer pass over its features, and give these outputs of its dense columns."""
        self._given = values
        try:
            yield
        finally:
            self._given = None

    def select(self, features: Features) -> Features:
        """Keras would take a list for several inputs, and stumble over keys that we do not need."""
        if self._given is not None:
            return {"rows": tf.zeros(len(self._given))}
        if self.takes_ids:
            return self.stages.select(features)
        return self._plan.raw.select(features)

    def run(
        self, features: Features, training: bool | None, admit: bool, finish: Finish
    ) -> LayerOutput:
        """The layer's output for what `select` gave."""
        plan, export = self._plan, self._export()
        if self._given is not None:
            return finish(plan.outputs_from(tf.constant(self._given, tf.float32)))
        if export:
            plan = plan.for_export(export.tables, export.vocabulary)
        if self.takes_ids:
            if training is True:
                plan.inputs.settle()
            return finish(self.stages.from_ids(plan, features))
        if export and (output := _with_repeats(plan, features, export.repeats, finish)) is not None:
            return output
        return finish(plan.lookup(plan.encode(features, training, admit=admit)))

    def _export(self) -> _Export | None:
        for graph, is_same_function in enclosing_graphs():
            if export := self._exports.get(graph):
                if export.tables and not is_same_function and self._plan.tables:
                    raise ValueError(
                        f"Layer {self._layer!r} reads a table in a tf.function of its own model, "
                        "which would keep the smaller table after the export. Remove that "
                        "decorator."
                    )
                return export if is_same_function else None
        return None


def _with_repeats(
    plan: Plan, features: Features, repeats: Repeats, finish: Finish
) -> LayerOutput | None:
    """The layer's output, or None if it has to compute every row of every column."""
    found = {key: repeat for key, value in features.items() if (repeat := repeats.find(value))}
    if not found or plan.raw.unwrap(features).keys() != features.keys():
        return None
    rows, times = {key: each.row for key, each in found.items()}, found[min(found)].times
    once = [column for column in plan.columns if _keys([column], features) <= rows.keys()]
    if len(once) == len(plan.columns):
        outputs = finish(plan.lookup(plan.encode(rows, False)))
        return keras.tree.map_structure(lambda each: repeats.repeat(each, times), outputs)
    first, second = plan.subset(once), plan.subset([c for c in plan.columns if c not in once])
    if not once or first is None or second is None:
        return None
    shared = [OutputPiece(names, repeated(row, times)) for names, row in _pieces(first, rows)]
    return finish(Outputs(shared + _pieces(second, features)))


def _keys(columns: Iterable[Column], given: Collection[str]) -> set[str]:
    """The features that the columns read. A custom one may read some that it does not declare."""
    return {key for c in lineage(columns) for key in (raw_keys(c) if is_built_in(c) else given)}


def _pieces(plan: Plan, features: Features) -> list[OutputPiece]:
    read = {key: features[key] for key in _keys(plan.columns, features)}
    return plan.lookup(plan.encode(read, False)).pieces
