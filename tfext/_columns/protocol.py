"""What layers, readers, `adapt` and the export ask of a column, so that none tests its type.

A `Column` has TensorFlow's members, which `bases.py` describes, and six more:

| Member | Answers | Asked by |
|---|---|---|
| `fields` | Which raw features does it read? | Readers, `make_inputs`, the export |
| `encoder` | How do its values become ids, together with other columns'? | Layers |
| `lookup` | How do those ids become its output? | Layers |
| `statistics` | What is there to learn or to count in its data? | `adapt`, `profile` |
| `fingerprint` | What do its ids stand for? | Saving and loading |
| `row_map` | Which ids of an earlier column meant the same? | `warm_start` |

Each has a default, with which the column runs alone. The built-in columns are `Column`s. `convert`
turns one of TensorFlow's into its built-in equal, and `adopt` wraps a user's own.
"""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfext._columns.bases import (
    Cache,
    CategoricalColumn,
    DenseColumn,
    FeatureColumn,
    IdsAndWeights,
    SequenceDenseColumn,
    Spec,
    State,
    StepsAndLengths,
    is_column,
)
from tfext._columns.running import Joined, LayerState, checked_ids, shared_table_in
from tfext._columns.tables import Initializer, SharedTable
from tfext._compat import columns as tf_columns
from tfext._core import Feature, Field
from tfext._tables import WEIGHTS, DynamicVocabulary, Pooling, Table, TableSpec, make_table

BUILT_IN: dict[str, type["Column"]] = {}  # By class name.
_MEMBERS = {"fields", "encoder", "lookup", "statistics", "fingerprint", "row_map"}


class Column(FeatureColumn):
    """A column that answers all of tfext's questions."""

    def __init_subclass__(cls) -> None:
        if hidden := _MEMBERS & inspect.get_annotations(cls).keys():
            raise TypeError(
                f"{cls.__name__} has a field {min(hidden)!r}, which hides a method of the built-in "
                "column that it derives from. Rename the field."
            )

    @classmethod
    def from_tensorflow(cls, **fields: Any) -> "Column":
        """The equal of a column of `tf.feature_column` that has these fields."""
        return cls(**fields)

    def create_state(self, state_manager: State) -> None:
        check_adapted(self)

    def fields(self) -> list[Field]:
        """The raw features that the column reads itself; by default as they are parsed."""
        keys, is_leaf = raw_keys(self), not self.parents
        specs = self.parse_example_spec if keys or is_leaf else {}
        return [_field(key, spec) for key, spec in specs.items() if is_leaf or key in keys]

    def encoder(self) -> "Encoder":
        """How a layer may compute the column's ids or numbers together with those of others."""
        inner = inner_column(self)
        if inner is None:
            return Encoder()
        of_ids = inner.encoder()
        return Encoder(is_sequence=of_ids.is_sequence, table_kind=of_ids.table_kind)

    def lookup(self) -> "Lookup | None":
        """How the column's output follows from ids, if it does."""
        return None

    def statistics(self) -> "Statistics":
        """What describes the column's data."""
        return Statistics()

    def fingerprint(self) -> "Fingerprint":
        """What the column's ids or outputs stand for."""
        ids = self.num_buckets if is_categorical(self) else False
        outputs = width_of(self) if is_dense(self) or has_steps(self) else False
        parents = [
            parent if isinstance(parent, str) else adopt(convert(parent)).fingerprint()
            for parent in self.parents or ()
        ]
        return Fingerprint([ids, outputs], self._id_rule(), parents)

    def _id_rule(self) -> object:
        """The `rule` of the column's fingerprint."""
        return None

    def row_map(self, old: "Column", state: State, old_state: State) -> np.ndarray:
        """For each id, or else output, the one of an earlier column that meant the same, or -1.

        Raises:
            Unmovable: None of them does.
        """
        check_alike(self, old, state, old_state)
        if _size(self) != _size(old):
            unit = "buckets" if is_categorical(old) else "outputs"
            raise Unmovable(f"it had {_size(old):,} {unit}")
        if self.fingerprint().rule != old.fingerprint().rule:
            raise Unmovable("it had other boundaries or another hash_key")
        return np.arange(_size(self))


@dataclasses.dataclass(frozen=True)
class Encoder:
    """How a layer may turn a column's batch into ids or numbers, together with other columns'."""

    # Turns values into int64 ids. Columns that have the same function are encoded together.
    encode: Callable[[Joined, State], tf.Tensor] = checked_ids
    # The batch's values for `encode`. Without them, the column makes its ids alone.
    read: Callable[[Cache, State], Feature | None] | None = None
    never_negative: bool = False  # Every value has an id.
    is_hash: bool = False  # The id is the value's fingerprint modulo `num_buckets`.
    drops: bool = False  # It gives other ids in training.
    is_sequence: bool = False

    table_kind: type[Table] = Table  # The class of every table that has a row for each id.
    # What must agree for columns to share such a table, if `num_buckets` does not say it.
    shared_size: str | None = None
    # If ids are admitted in training: what holds them.
    vocabulary: Callable[[State], DynamicVocabulary] | None = None

    # For numbers: transforms many such columns in a few ops.
    transform_all: Callable[[Sequence[Any], Cache, State], list[tf.Tensor]] | None = None
    padding: float = 0.0  # What fills a short sequence of them.


@dataclasses.dataclass(frozen=True)
class Lookup:
    """A column's output as a function of some ids: their pooled rows, or else their multi-hot."""

    column: Column
    ids: Column
    pooling: Pooling | None = None  # None: the ids are counted, and there is no table.
    shared: SharedTable | None = None  # Holds the rows, unless the column has its own.

    @property
    def spec(self) -> TableSpec:
        """The rows of an embedding column that shares none."""
        column = self.column
        size, kind = int(self.ids.num_buckets), self.ids.encoder().table_kind
        values = Initializer(column.name, column)
        return TableSpec(column.name, size, column.dimension, kind, values, column.trainable)

    def table(self, state: State) -> Table:
        """The table that the column reads when it runs alone."""
        if self.shared is not None:
            return shared_table_in(state, self.shared)
        if isinstance(state, LayerState):
            return state.table(self.column, WEIGHTS, [self.spec])
        return make_table(state, self.column, WEIGHTS, [self.spec])


@dataclasses.dataclass(frozen=True)
class Statistics:
    """What `adapt` has to learn for a column, and what `profile` can find out about it."""

    kind: str | None = None  # "numbers", "categories", "buckets" or "combinations".
    unlearned: object = None  # The argument that `adapt` has yet to learn.
    derived: Field | None = None  # Describes the values of its key, if that is a derived feature.
    summary: str = ""  # What `profile` calls a categorical column.
    words: tuple[str | int, ...] = ()  # Its vocabulary.
    ids_may_swap: bool = False  # Whether adapting it to other data may give its values other ids.
    # Which values have an id of their own, if not all do.
    knows: Callable[[tf.Tensor, State], tf.Tensor] | None = None
    # Makes a column that gives the same values, and takes even the data that this one refuses.
    lenient: Callable[[], Column] | None = None


class Fingerprint(NamedTuple):
    """What a column's ids or outputs stand for, as JSON values. Saved files hold a digest of it."""

    sizes: list[int]  # Its numbers of ids and of outputs, with False for what it lacks.
    rule: object  # What decides its ids, beside sizes and parents.
    parents: list["str | Fingerprint"]


class Unmovable(Exception):
    """Says why a column cannot take over the weights of an earlier one."""


# Columns that are not ours.


@dataclasses.dataclass(frozen=True)
class CustomColumn(Column, DenseColumn, CategoricalColumn, SequenceDenseColumn):
    """A user's column, of which only TensorFlow's members are read. Its others are its own."""

    column: Any

    def __post_init__(self) -> None:
        try:
            hash(self.column)
        except TypeError as error:
            raise TypeError(
                f"Column {self.name!r} has no hash ({error}). Declare its class with "
                "@dataclasses.dataclass(frozen=True), and give it tuples in place of lists."
            ) from None

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def parse_example_spec(self) -> Spec:
        return self.column.parse_example_spec

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return self.column.parents

    @property
    def variable_shape(self) -> tf.TensorShape:
        return self.column.variable_shape

    @property
    def num_buckets(self) -> int:
        return self.column.num_buckets

    def create_state(self, state_manager: State) -> None:
        self.column.create_state(state_manager)

    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        return self.column.transform_feature(transformation_cache, state_manager)

    def get_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> tf.Tensor:
        return self.column.get_dense_tensor(transformation_cache, state_manager)

    def get_sparse_tensors(
        self, transformation_cache: Cache, state_manager: State
    ) -> IdsAndWeights:
        return self.column.get_sparse_tensors(transformation_cache, state_manager)

    def get_sequence_dense_tensor(
        self, transformation_cache: Cache, state_manager: State
    ) -> StepsAndLengths:
        return self.column.get_sequence_dense_tensor(transformation_cache, state_manager)

    def __repr__(self) -> str:
        return repr(self.column)


def adopt(column: FeatureColumn) -> Column:
    """The column as one that has the six members."""
    return column if isinstance(column, Column) else CustomColumn(column)


def as_given(column: FeatureColumn) -> FeatureColumn:
    """Undoes `adopt`: the object that the user's code, the cache and the state manager know."""
    return column.column if isinstance(column, CustomColumn) else column


def convert(column: Any) -> Any:
    """Our equal of a column made by `tf.feature_column`. Anything else stays as it is."""
    fields = tf_columns.tensorflow_fields(column) if is_column(column) else None
    if fields is None:
        return column
    converted = {name: convert(value) for name, value in fields.items()}
    return BUILT_IN[type(column).__name__.lstrip("_")].from_tensorflow(**converted)


# What follows from TensorFlow's members, or from the six.


def is_built_in(column: Column) -> bool:
    """False also for a subclass, which may compute something else, and so is never fused."""
    return BUILT_IN.get(type(column).__name__) is type(column)


def is_dense(column: Column) -> bool:
    return isinstance(as_given(column), tf_columns.DenseColumn)


def is_categorical(column: Column) -> bool:
    return isinstance(as_given(column), tf_columns.CategoricalColumn)


def has_steps(column: Column) -> bool:
    return isinstance(as_given(column), tf_columns.SequenceDenseColumn)


def is_sequence(column: Column) -> bool:
    return column.encoder().is_sequence


def pools_rows(column: Column) -> bool:
    """Whether the column is an embedding, with a table of its own or a shared one."""
    lookup = column.lookup()
    return lookup is not None and lookup.pooling is not None


def shared_table_of(column: Column) -> SharedTable | None:
    lookup = column.lookup()
    return None if lookup is None else lookup.shared


def width_of(column: Column) -> int:
    return tf.TensorShape(column.variable_shape).num_elements()


def parent_columns(column: Column) -> list[Column]:
    return [adopt(parent) for parent in column.parents or () if not isinstance(parent, str)]


def raw_keys(column: Column) -> list[str]:
    return [parent for parent in column.parents or () if isinstance(parent, str)]


def inner_column(column: Column) -> Column | None:
    """The column that this one pools, weights or puts in order.

    A user's column has no way to say so but TensorFlow's name for it, which ours use too.
    """
    inner = getattr(as_given(column), "categorical_column", None)
    return adopt(inner) if isinstance(inner, tf_columns.FeatureColumn) else None


def id_source(column: Column) -> Column:
    """The innermost column, which makes the ids."""
    inner = inner_column(column)
    return column if inner is None else id_source(inner)


def lenient(column: Column) -> Column:
    """A column that gives the same values, and takes even the data that this one refuses."""
    make = column.statistics().lenient
    return column if make is None else make()


def check_adapted(column: Column) -> None:
    if (unlearned := column.statistics().unlearned) is not None:
        raise not_adapted(f"Column {column.name!r}", unlearned)


def not_adapted(subject: str, placeholder: object) -> ValueError:
    return ValueError(
        f"{subject} is not adapted: its {placeholder!r} has yet to be learned from data. Use "
        "the columns that tfext.feature_column.adapt(columns, data) returns."
    )


def check_layer(column: Column, *, sequence: bool) -> None:
    """Refuses a sequence in a layer of rows, and a pooled list in a layer of sequences."""
    if is_sequence(column) and not sequence:
        raise ValueError(
            f"Column {column.name!r} is a sequence. Give it to SequenceFeatures, or make it "
            "from a categorical_column_with_* function."
        )
    if sequence and column.lookup() is not None and not is_sequence(column):
        raise ValueError(
            f"Column {column.name!r} is not a sequence. Make it from a sequence_categorical_"
            "column_with_* function, or give it to DenseFeatures."
        )


def check_alike(
    column: Column, old: Column, state: State, old_state: State, *, same_class: bool = True
) -> None:
    """Raises `Unmovable` unless an earlier column was of this kind, and got the same values."""
    if same_class and type(as_given(column)).__name__ != type(as_given(old)).__name__:
        raise Unmovable(f"it was a {type(as_given(old)).__name__}")
    if _parent_names(column) != _parent_names(old) or raw_keys(column) != raw_keys(old):
        raise Unmovable(f"it read {_parent_names(old)}")
    for ours, theirs in zip(parent_columns(column), parent_columns(old), strict=True):
        # The ids for unknown values come last, and may move.
        known = len(theirs.statistics().words) or _size(theirs) - 1
        rows = ours.row_map(theirs, state, old_state)[:known]
        if ((rows != np.arange(len(rows))) & (rows >= 0)).any():
            raise Unmovable(f"the ids of {ours.name!r} have moved")


def _parent_names(column: Column) -> list[str]:
    return [parent if isinstance(parent, str) else parent.name for parent in column.parents or ()]


def _size(column: Column) -> int:
    """How many ids or, if it has none, outputs the column has."""
    if is_categorical(column):
        return int(column.num_buckets)
    return width_of(column) if is_dense(column) or has_steps(column) else 0


def _field(key: str, spec: Any) -> Field:
    if isinstance(spec, tf.io.FixedLenFeature):
        return Field(
            key, spec.dtype, tuple(tf.TensorShape(spec.shape).as_list()), spec.default_value
        )
    sequence = isinstance(spec, tf.io.FixedLenSequenceFeature)
    return Field(key, spec.dtype, None, sequence=sequence, sparse=True, hashed=True)
