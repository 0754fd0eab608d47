"""How a layer's calls run its plan: whole, in two stages, for an export, or with given outputs.

An ordinary call needs only `select` and the last line of `run`.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import (
    Column,
    Features,
    JointVocabulary,
    as_given,
    is_built_in,
    lineage,
    parent_columns,
    raw_keys,
)
from tfext._compat import enclosing_graphs
from tfext._core import Ids, Repeats, escape, missing_feature, repeated
from tfext._tables import Table
from tfext.layers._batch import Group, OutputPiece
from tfext.layers._plan import ColumnOutputs, Plan

LayerOutput: TypeAlias = tf.Tensor | tuple[tf.Tensor, tf.Tensor] | dict[str, tf.Tensor]
# Makes the layer's output of the columns'.
Finish: TypeAlias = Callable[[ColumnOutputs], LayerOutput]


class _Export(NamedTuple):
    tables: Callable[[Table], Table] | None
    repeats: Repeats
    vocabulary: JointVocabulary | None


class Calls:
    """Runs a plan for the named layer. With `takes_ids`, that is the second stage of a split."""

    def __init__(self, plan: Plan, layer: str, takes_ids: bool) -> None:
        self._plan, self._layer, self.takes_ids = plan, layer, takes_ids
        self.id_prefix = f"{escape(layer)}."  # So that the ids of several layers fit one dict.
        self._exports: dict[tf.Graph, _Export] = {}
        self._given_outputs: np.ndarray | None = None  # Set within `giving`.

    def select(self, features: Features) -> Features:
        """The needed features as tensors. Keras would stumble over lists and over other keys."""
        if self._given_outputs is not None:
            return {"rows": tf.zeros(len(self._given_outputs))}
        if self.takes_ids:
            return self._select_ids(features)
        return self._plan.raw.select(features)

    def run(
        self, features: Features, training: bool | None, admit: bool, finish: Finish
    ) -> LayerOutput:
        """The layer's output for what `select` gave."""
        plan, export = self._plan, self._export()
        if self._given_outputs is not None:
            return finish(plan.outputs_from(tf.constant(self._given_outputs, tf.float32)))
        if export:
            plan = plan.for_export(export.tables, export.vocabulary)
        if self.takes_ids:
            if training is True:
                plan.inputs.settle()
            return finish(self._from_ids(plan, features))
        if export and (output := _with_repeats(plan, features, export.repeats, finish)) is not None:
            return output
        return finish(plan.lookup(plan.encode(features, training, admit=admit)))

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
        self._given_outputs = values
        try:
            yield
        finally:
            self._given_outputs = None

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

    # The two stages of a split: features to ids on the host, and ids to vectors anywhere.

    def check_splittable(self) -> None:
        plan, layer = self._plan, self._layer
        if not plan.fuse:
            raise ValueError(f"Layer {layer!r} cannot be split with fuse=False. Leave it out.")
        for column in plan.lineage:
            if column.encoder().vocabulary:
                raise ValueError(
                    f"Layer {layer!r} cannot be split: column {column.name!r} admits ids in the "
                    "training step, which the input pipeline runs ahead of. Give it a layer of its "
                    "own."
                )
        looked_up = plan.looked_up
        parents = [parent for column in plan.columns for parent in parent_columns(column)]
        for column in lineage([*(c for c in plan.columns if c.name not in looked_up), *parents]):
            if plan.state.trains(as_given(column)):
                raise ValueError(
                    f"Layer {layer!r} cannot be split: column {column.name!r} would run in the "
                    "input pipeline, where its variables cannot train. Give it a layer of its own."
                )

    def to_ids(self, features: Features, training: bool | None) -> dict[str, tf.Tensor]:
        """Everything that needs no table, as dense numbers whose first axis is the batch."""
        plan = self._plan
        if training is None and (asking := [c for c in plan.lineage if c.encoder().drops]):
            raise ValueError(
                f"Column {asking[0].name!r} gives other ids in training, and the input pipeline "
                "cannot tell when that is. Call to_ids(features, training=True) for the data to "
                "train on, and to_ids(features, training=False) for all other data."
            )
        ids, finished = plan.encode(plan.raw.select(features), training)
        packed: dict[str, tf.Tensor] = {}
        for number, (group, blocks, _) in enumerate(ids):
            packed |= {f"{key}_{number}": value for key, value in _pack(blocks, group).items()}
        if finished.pieces:
            packed["dense"] = tf.concat(plan.in_order(finished.pieces), 1)
        packed = {key: _as_bits(value) for key, value in packed.items()}
        if finished.lengths is not None:
            leading = tf.stack([tf.size(finished.lengths, tf.int64), finished.steps])
            for key, value in packed.items():
                shape = tf.concat([leading, tf.shape(value, tf.int64)[1:]], 0)
                by_step = tf.reshape(value, shape)
                packed[key] = tf.ensure_shape(by_step, [None, None, value.shape[1]])
            packed["lengths"] = finished.lengths
        return {self.id_prefix + key: value for key, value in packed.items()}

    def _select_ids(self, ids: Features) -> Features:
        """This layer's part of a dict of ids."""
        keys = [k for k in ids if k.startswith(self.id_prefix)] if isinstance(ids, Mapping) else []
        if not keys:
            raise ValueError(
                f"Layer {self._layer!r} is the second stage of a split, and got none of its "
                "ids. Map the features through the first stage, layer.split()[0]."
            )
        return {key: ids[key] for key in keys}

    def _from_ids(self, plan: Plan, ids: Mapping[str, tf.Tensor]) -> ColumnOutputs:
        """The outputs of all columns, for what `to_ids` gave. An export has its own `plan`."""
        packed = {key.removeprefix(self.id_prefix): value for key, value in ids.items()}
        lengths, steps = packed.pop("lengths", None), None
        if lengths is not None:
            steps = tf.shape(next(iter(packed.values())), tf.int64)[1]
            packed = {key: _by_step(value) for key, value in packed.items()}
        pieces = []
        for number, group in enumerate(plan.groups):
            if f"ids_{number}" not in packed:
                raise missing_feature(f"{self.id_prefix}ids_{number}", ids)
            own = {k.rpartition("_")[0]: v for k, v in packed.items() if k.endswith(f"_{number}")}
            if "weights" in own:
                own["weights"] = tf.bitcast(own["weights"], tf.float32)
            pieces.append(_lookup(own, group))
        looked_up = plan.looked_up
        if widths := {name: width for name, width in plan.widths.items() if name not in looked_up}:
            dense = tf.bitcast(packed["dense"], tf.float32)
            pieces.append(OutputPiece(list(widths), tf.reshape(dense, [-1, sum(widths.values())])))
        return ColumnOutputs(pieces, lengths, steps)


def _pack(blocks: Sequence[Ids], group: Group) -> dict[str, tf.Tensor]:
    """`[B, C]` ids if every column has one per row; else `[B, W]` ids, weights and columns.

    Gaps hold -1. Weights are already divided as the combiner asks. W is a power of two,
    because XLA compiles once for each shape.
    """
    place = {source.name: number for number, source in enumerate(group.sources)}
    if len(blocks) == 1 and blocks[0].cells is None:
        order = tf.math.invert_permutation([place[name] for name in blocks[0].names])
        return {"ids": tf.gather(blocks[0].values, order, axis=1)}
    parts = []
    for ids in [group.pooling.without_skipped(block.with_cells()) for block in blocks]:
        divisors = tf.gather(group.pooling.divisors(ids), ids.cells)
        weights = tf.math.divide_no_nan(ids.weights_or_ones, divisors)
        row, column = ids.places
        parts.append((row, ids.values, weights, tf.gather([place[n] for n in ids.names], column)))
    rows, values, weights, columns = (tf.concat(each, 0) for each in zip(*parts, strict=True))

    order = tf.argsort(rows, stable=True)
    rows = tf.gather(rows, order)
    slots = tf.range(tf.size(rows)) - tf.searchsorted(rows, rows)
    powers = 2 ** tf.range(31)
    shape = tf.stack([ids.rows, tf.reduce_min(powers[powers > tf.reduce_max(slots)])])

    def by_row(flat: tf.Tensor) -> tf.Tensor:
        return tf.scatter_nd(tf.stack([rows, slots], 1), tf.gather(flat, order), shape)

    return {"ids": by_row(values + 1) - 1, "weights": by_row(weights), "columns": by_row(columns)}


def _lookup(packed: Mapping[str, tf.Tensor], group: Group) -> OutputPiece:
    """The pooled vectors for what `_pack` gave."""
    names = [source.name for source in group.sources]
    ids = Ids(names, tf.shape(packed["ids"])[0], packed["ids"])
    if "columns" in packed:
        cells = tf.range(ids.rows)[:, None] * len(names) + packed["columns"]
        flat = (tf.reshape(each, [-1]) for each in (ids.values, cells, packed["weights"]))
        ids = Ids(names, ids.rows, *flat)._replace(is_padded=True)
    summing = dataclasses.replace(group.pooling, combiner="sum")
    return group.piece(names, group.table.lookup(ids, summing))


def _as_bits(value: tf.Tensor) -> tf.Tensor:
    """Floats travel as integers, which a model under a mixed policy does not halve."""
    return tf.bitcast(value, tf.int32) if value.dtype == tf.float32 else value


def _by_step(value: tf.Tensor) -> tf.Tensor:
    return tf.reshape(value, [-1, value.shape[2] or tf.shape(value)[2]])


# An export whose rows share some features.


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
    return finish(ColumnOutputs(shared + _pieces(second, features)))


def _keys(columns: Iterable[Column], given: Collection[str]) -> set[str]:
    """The features that the columns read. A custom one may read some that it does not declare."""
    return {key for c in lineage(columns) for key in (raw_keys(c) if is_built_in(c) else given)}


def _pieces(plan: Plan, features: Features) -> list[OutputPiece]:
    read = {key: features[key] for key in _keys(plan.columns, features)}
    return plan.lookup(plan.encode(read, False)).pieces
