"""`Plan`: a list of columns as two steps, `encode` to ids and `lookup` to vectors, without Keras.

Built-in columns are fused: embeddings of one dimension share a table, columns that count their ids
share one multi-hot, and numbers share their ops. Any other column runs alone, by its own methods.
"""

import collections
import contextlib
import copy
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import tensorflow as tf

from tfext._columns import (
    Column,
    FeatureColumn,
    Features,
    JointVocabulary,
    LayerState,
    Lookup,
    Settings,
    as_given,
    as_list,
    as_rows,
    call_with_training,
    check_layer,
    connect_vocabularies,
    is_built_in,
    is_dense,
    lineage,
    own,
    parent_columns,
    shared_table_of,
    update_vocabularies,
    width_of,
)
from tfext._core import multi_hot
from tfext._tables import (
    WEIGHTS,
    Rows,
    Table,
    TableFactory,
    is_worth_sharding,
    lookup_natively,
    make_table,
    shard_of,
    sharded_tables,
    workers_of,
)
from tfext.layers._batch import Group, GroupIds, IdSource, LayerBatch, OutputPiece
from tfext.layers._inputs import InputMemory, RawFeatures


class ColumnOutputs(NamedTuple):
    """The outputs of columns. For sequences they have a row for each step."""

    pieces: list[OutputPiece]
    lengths: tf.Tensor | None = None
    steps: tf.Tensor | None = None


class Encoded(NamedTuple):
    """A batch as ids for the fused tables, and the outputs that need none of those."""

    ids: list[GroupIds]
    finished: ColumnOutputs


class NamedWeight(NamedTuple):
    """A variable, or some of its rows, under the name that TensorFlow's columns gave it."""

    column: FeatureColumn | None  # As it was given. None for a linear layer's bias.
    name: str  # "embedding_weights", "weights", "bias_weights", or a custom column's own.
    variable: tf.Variable
    rows: range | None = None  # None for the whole variable.
    shared: str | None = None  # The table's name, if columns share it.


class Plan:
    """Decides which dense columns run together, creates their tables, and runs them.

    Args:
        feature_columns: The columns, as the user gave them.
        state: Holds the variables, and makes the tables.
        fuse: Whether built-in columns run together.
        grouping: The embedding columns of each fused table, in row order. It decides the variables
            and their order, so it is saved, and its default is part of the saved format.
    """

    concatenates = True  # Whether the layer's output is that of the columns, side by side.

    def __init__(
        self,
        feature_columns: Iterable[FeatureColumn],
        state: LayerState,
        fuse: bool = True,
        grouping: list[list[str]] | None = None,
    ) -> None:
        self.given = _sorted(feature_columns)
        self.state, self.fuse = state, fuse
        self.settings: Settings = {}  # The layer's own arguments, which hold for every column.
        self._set_columns(own(self.given))
        self.raw = RawFeatures(self.lineage)
        self.inputs = InputMemory(self.raw.fields)
        self.grouping = self._default_grouping() if grouping is None else grouping
        # Once the state exists:
        self.groups: list[Group] = []  # The fused lookups.
        self.embeddings: dict[str, Rows] = {}  # Where each embedding column keeps its rows.
        self.tables: dict[str, Rows] = {}  # All columns' rows, by the name that `get_table` takes.

    def _set_columns(self, columns: list[Column]) -> None:
        self.columns = columns  # Sorted by name.
        self.lineage = lineage(columns)  # With all that they derive from.
        self.dense = {column.name: column for column in self._dense_columns(columns)}
        self._counted: list[IdSource] = []  # The columns whose outputs are one multi-hot.
        self._counted_width = 0
        for column in self.dense.values():
            if self.fuse and (ids := counted_ids(column)):
                self._counted.append(IdSource(column.name, ids, self._counted_width, strict=False))
                self._counted_width += ids.num_buckets

    def _dense_columns(self, columns: list[Column]) -> list[Column]:
        """Checks the columns, and returns those whose dense output is needed."""
        for column in columns:
            check_layer(column, sequence=False)
            if not is_dense(column):
                raise ValueError(
                    f"DenseFeatures takes a DenseColumn, but got {column!r}. Wrap a categorical "
                    "column in embedding_column or indicator_column."
                )
        return columns

    def _fusable(self) -> dict[str, Lookup]:
        """The lookups of the embedding columns that may run together."""
        lookups = [c.lookup() for c in self.dense.values() if self.fuse and is_built_in(c)]
        return {each.column.name: each for each in lookups if each and each.pooling}

    def _default_grouping(self) -> list[list[str]]:
        """One table for each kind, dimension and trainability, its columns in output order."""
        # A column that a custom one reads needs a variable of its own.
        parents = {p for column in lineage(self.dense.values()) for p in parent_columns(column)}
        tables = collections.defaultdict(list)
        for name, lookup in self._fusable().items():
            if lookup.shared is None and lookup.column not in parents:
                tables[lookup.spec.layout].append(name)
        return list(tables.values())

    # The variables.

    def create_state(self, *, shard_tables: bool) -> None:
        """Creates the tables, and whatever else the columns ask for."""
        is_in_graph = not tf.compat.v1.executing_eagerly_outside_functions()
        for column in self.lineage:
            if is_in_graph and column.encoder().vocabulary:
                raise ValueError(
                    f"Column {column.name!r} has a dynamic vocabulary, which cannot run in a "
                    "TensorFlow 1 graph, such as a tf.Graph() or a model_fn. Make the layer where "
                    "TensorFlow runs eagerly, or use a vocabulary list or hash buckets."
                )
        has_usual_tables = self.state.table_factory is make_table
        if shard_tables and has_usual_tables and workers_of(tf.distribute.get_strategy()):
            self.state.table_factory = _sharding_factory(self.lineage)
        self._create_variables()
        for column in self.columns:
            connect_vocabularies(column, list(self.tables_of(column).values()), self.state)

    def _create_variables(self) -> None:
        lookups = self._fusable()
        fused: dict[str, Rows] = {}
        for number, names in enumerate(self.grouping):
            table = self.state.table(None, f"table_{number}", [lookups[n].spec for n in names])
            table.create()
            fused |= table.rows()
        fused_columns = [self.dense[name] for name in fused]
        for column in lineage([*self.dense.values(), *self.columns]):
            # A custom column may have created its parent's variables, as TensorFlow requires.
            if column not in fused_columns and not self.state.variables[as_given(column)]:
                column.create_state(self.state)
        self.embeddings = fused | self._own_tables(self.dense.keys() - fused.keys())
        self.tables = dict(self.embeddings)

        groups: dict[object, Group] = {}
        for name in [*fused, *(name for name, lookup in lookups.items() if lookup.shared)]:
            (table, start, _), pooling = self.embeddings[name], lookups[name].pooling
            assert pooling is not None
            group = groups.setdefault((id(table.variable()), pooling), Group(table, pooling, []))
            group.sources.append(IdSource(name, lookups[name].ids, start))
        self.groups = list(groups.values())

    def _own_tables(self, names: set[str]) -> dict[str, Rows]:
        """The rows of those of these columns that read a whole table, alone or shared."""
        found = {}
        for name, column in self.dense.items():
            if name in names and (lookup := column.lookup()) and lookup.pooling:
                table = lookup.table(self.state)
                with contextlib.suppress(ValueError):  # A subclass may have variables of its own.
                    table.variable()
                    found[name] = Rows(table, 0, table.height)
        return found

    def tables_of(self, column: Column) -> dict[str, Rows]:
        """One column's tables, by the name of TensorFlow's variable for each."""
        return {WEIGHTS: self.embeddings[column.name]} if column.name in self.embeddings else {}

    def named_weights(self) -> list[NamedWeight]:
        """The columns' variables. A shared table comes once for each column that reads it."""
        weights = []
        for given, column in zip(self.given, self.columns, strict=True):
            for name, (table, start, size) in self.tables_of(column).items():
                rows = None if size == table.height else range(start, start + size)
                shared = shared_table_of(column) if name == WEIGHTS else None
                table_name = None if shared is None else shared.table_name
                weights.append(NamedWeight(given, name, table.variable(), rows, table_name))
        listed = {id(weight.variable) for weight in weights}
        return weights + [
            NamedWeight(owner, name, variable.value)
            for owner, variables in self.state.variables.items()
            for name, variable in variables.items()
            if owner is not None and id(variable.value) not in listed
        ]

    # Running a batch.

    def encode(self, features: Features, training: bool | None, *, admit: bool = False) -> Encoded:
        """The ids, and the outputs that need no fused table. `admit` lets vocabularies grow."""
        with self.batch(features, training) as batch:
            update_vocabularies(self.lineage, batch.cache, self.state, admit=admit)
            finished = self._finished_outputs(batch)
            return Encoded([group.encode(batch) for group in self.groups], finished)

    @contextlib.contextmanager
    def batch(self, features: Features, training: bool | None) -> Iterator[LayerBatch]:
        """Starts a batch of what `raw.select` gave. Ops in this scope wait for its checks."""
        batch = LayerBatch(self.raw.unwrap(features), self.state, training)
        self.raw.fill_defaults(features, batch.cache)
        with (
            batch.checked(self.raw.by_row),
            tf.control_dependencies(self.inputs.align(features, batch.cache)),
        ):
            if self.fuse:
                batch.transform_in_bulk(self.lineage)
            yield batch

    def _finished_outputs(self, batch: LayerBatch) -> ColumnOutputs:
        """The outputs that need no fused table. Numeric columns find theirs in the cache."""
        counted = [self.dense[source.name] for source in self._counted]
        if any(column in batch.keys for column in counted):  # The caller gave its output.
            pieces, alone = [], self._alone + counted
        else:
            pieces, alone = self._counted_outputs(batch), self._alone
        return ColumnOutputs(
            pieces + [OutputPiece([c.name], dense_output(c, batch)) for c in alone]
        )

    @property
    def looked_up(self) -> set[str]:
        """The names of the columns that a fused lookup serves."""
        return {source.name for group in self.groups for source in group.sources}

    @property
    def _alone(self) -> list[Column]:
        """The dense columns that run by their own methods."""
        fused = self.looked_up | {source.name for source in self._counted}
        return [column for name, column in self.dense.items() if name not in fused]

    def _counted_outputs(self, batch: LayerBatch) -> list[OutputPiece]:
        """The outputs of the fused indicator and bucketized columns."""
        if not self._counted:
            return []
        names = [source.name for source in self._counted]
        return [OutputPiece(names, multi_hot(batch.encode(self._counted), self._counted_width))]

    def lookup(self, encoded: Encoded) -> ColumnOutputs:
        """The outputs of all columns. Where the kernels look up, they also join the pieces."""
        pieces, native_outputs, native_terms = [], [], []
        for group, blocks, is_native in encoded.ids:
            if not is_native:
                pieces += group.lookup(blocks)
            elif group.sources[0].name in self.dense:
                native_outputs += [(group.table, group.pooling, block) for block in blocks]
            else:  # A linear layer also has terms of its sum, which are no dense column's output.
                native_terms += [(group.table, group.pooling, block) for block in blocks]
        pieces += encoded.finished.pieces
        if native_terms:
            widths = {name: table.dimension for table, _, ids in native_terms for name in ids.names}
            values = lookup_natively(native_terms, _slices(widths), {})
            pieces.append(OutputPiece(list(widths), values))
        if native_outputs:
            runs = self._ordered_runs(piece for piece in pieces if piece.names[0] in self.dense)
            pieces = [piece for piece in pieces if piece.names[0] not in self.dense]
            values = lookup_natively(native_outputs, self.slices, runs)
            pieces.append(OutputPiece(list(self.dense), values))
        return encoded.finished._replace(pieces=pieces)

    def outputs_from(self, values: tf.Tensor) -> ColumnOutputs:
        """Outputs that are these `[B, total width]` values of the dense columns."""
        return ColumnOutputs([OutputPiece(list(self.dense), values)])

    # Other plans over the same variables.

    def subset(self, columns: Sequence[Column]) -> Self | None:
        """The plan of some of the columns, or None if they cannot run without the others."""
        names, other = {column.name for column in columns}, copy.copy(self)
        other.given = [column for column in self.given if column.name in names]
        other._set_columns([column for column in self.columns if column.name in names])
        other.groups = [
            group._replace(sources=sources)
            for group in self.groups
            if (sources := [source for source in group.sources if source.name in names])
        ]
        return other

    def for_export(
        self, stand_in: Callable[[Table], Table] | None, vocabulary: JointVocabulary | None
    ) -> Self:
        """The plan that reads its rows from `stand_in(table)`, and its words from `vocabulary`."""
        other = copy.copy(self)
        other.state = copy.copy(self.state)
        if stand_in:
            other.state.stand_in = stand_in
            other.groups = [group._replace(table=stand_in(group.table)) for group in self.groups]
        if vocabulary:
            other.state.joint_positions = vocabulary.positions
        return other

    # The order of the outputs.

    @property
    def widths(self) -> dict[str, int]:
        return {name: width_of(column) for name, column in self.dense.items()}

    @property
    def slices(self) -> dict[str, slice]:
        """Where each dense column lies in the concatenated output."""
        return _slices(self.widths)

    def in_order(self, pieces: Iterable[OutputPiece], *, apart: bool = False) -> list[tf.Tensor]:
        return list(self._ordered_runs(pieces, apart=apart).values())

    def _ordered_runs(
        self, pieces: Iterable[OutputPiece], *, apart: bool = False
    ) -> dict[str, tf.Tensor]:
        """The pieces cut into runs of columns, in output order, each under its first column's name.

        A piece is cut only where that order needs it or, with `apart`, at every column.
        """
        order = list(self.dense)
        follower = dict(itertools.pairwise(order))
        runs: dict[str, tf.Tensor] = {}
        for names, values in pieces:
            widths: dict[str, int] = {}  # Of each run in the piece, by its first column.
            for at, name in enumerate(names):
                if apart or at == 0 or follower.get(names[at - 1]) != name:
                    first = name
                widths[first] = widths.get(first, 0) + width_of(self.dense[name])
            parts = tf.split(values, list(widths.values()), 1) if len(widths) > 1 else [values]
            runs.update(zip(widths, parts, strict=True))
        return {name: runs[name] for name in order if name in runs}


def _slices(widths: dict[str, int]) -> dict[str, slice]:
    edges = itertools.pairwise(itertools.accumulate(widths.values(), initial=0))
    return {name: slice(*edge) for name, edge in zip(widths, edges, strict=True)}


def _sorted(feature_columns: Iterable[FeatureColumn]) -> list[FeatureColumn]:
    columns = sorted(as_list(feature_columns), key=lambda column: column.name)
    if not columns:
        raise ValueError("feature_columns is empty. Give at least one column.")
    for first, second in itertools.pairwise(columns):
        if first.name == second.name:
            raise ValueError(
                f"Duplicate column name {first.name!r}: {first!r} and {second!r}. Remove one, "
                "or give one another `name=`."
            )
    return columns


def _sharding_factory(columns: list[Column]) -> TableFactory:
    """The factory for `shard_tables=True` in a cluster."""
    for shared in filter(None, map(shared_table_of, columns)):
        is_whole = shared.built and not shard_of(shared.view().variable())
        if is_whole and is_worth_sharding([shared.spec]):
            raise ValueError(
                f"A layer cannot shard {shared!r}, which another layer has made whole. Give "
                "shard_tables=True to every layer that reads it."
            )
    # Other code may read the variable of these columns, and take it for the whole table.
    whole = set()
    for column in lineage([column for column in columns if not is_built_in(column)]):
        if (lookup := column.lookup()) and lookup.pooling and lookup.shared is None:
            whole.add(column.name)
            if is_worth_sharding([lookup.spec]):
                warnings.warn(
                    f"The table of column {column.name!r} is not sharded, because a custom column "
                    "may read its variable. Every worker holds all of it.",
                    stacklevel=2,
                )
    return sharded_tables(whole)


def counted_ids(column: Column) -> Column | None:
    """The ids whose multi-hot is the column's output, if it is built in."""
    lookup = column.lookup() if is_built_in(column) else None
    return None if lookup is None or lookup.pooling else lookup.ids


def dense_output(column: Column, batch: LayerBatch) -> tf.Tensor:
    """What a column gives when it runs alone, as `[B, width]`."""
    dense = call_with_training(
        as_given(column).get_dense_tensor, batch.cache, batch.state, training=batch.training
    )
    return as_rows(column.name, tf.cast(dense, tf.float32), width_of(column))
