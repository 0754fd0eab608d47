"""The protocol that every column follows.

Its public half is TensorFlow's. The private half is what layers, readers, `adapt` and the export
ask of a column, so that none of them needs to know its type.
"""

import abc
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import serialization
from tfext._columns.encoding import Input
from tfext._compat import columns as stock
from tfext._core.fields import Field
from tfext._tables.pooling import Pooling
from tfext._tables.table import WEIGHTS, Part, Table

if TYPE_CHECKING:
    from tfext._columns.shared_table import SharedTable
    from tfext._columns.state import StateManager as State
    from tfext._tables.dynamic import DynamicVocabulary
else:
    State = stock.StateManager  # Columns also run under TensorFlow's own.

# Shapes in this package: B rows in the batch, T steps, N values present, D the dimension.
Spec = dict[str, Any]


class Cache(Protocol):
    def get(self, key: "str | FeatureColumn", state_manager: State, /) -> Any: ...


class Lookup(NamedTuple):
    """Says that a column's output is just the pooled rows of some ids, so a layer may fuse it."""

    ids: "CategoricalColumn"
    pooling: Pooling
    part: Part | None  # None: the rows are in a table that it shares.


class Unmovable(Exception):
    """Says why a column cannot take over the weights of an earlier one."""


class FeatureColumn(stock.FeatureColumn):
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
        self._check_adapted()

    @abc.abstractmethod
    def transform_feature(self, transformation_cache: Cache, state_manager: State) -> Any:
        """Computes the column's value.

        Args:
            transformation_cache: Gives the values of its parents.
            state_manager: Holds what `create_state` made.
        """

    def get_config(self) -> dict[str, Any]:
        """The arguments that rebuild the column; by default its dataclass fields."""
        return serialization.encode_fields(self)

    @classmethod
    def from_config(
        cls,
        config: dict[str, Any],
        custom_objects: dict[str, Any] | None = None,
        columns_by_name: dict[str, Any] | None = None,
    ) -> Self:
        """The column that `get_config` described."""
        with keras.saving.custom_object_scope(custom_objects or {}):
            return cls(**serialization.decode(config, sequence=tuple))

    @classmethod
    def _from_stock(cls, **fields: Any) -> "FeatureColumn":
        return cls(**fields)

    # What it is.

    _is_v2_column = property(lambda self: True)
    _is_dense = property(lambda self: isinstance(self._as_given, stock.DenseColumn))
    _is_categorical = property(lambda self: isinstance(self._as_given, stock.CategoricalColumn))
    _has_steps = property(lambda self: isinstance(self._as_given, stock.SequenceDenseColumn))
    # False for a subclass, which may compute something else, and so is never fused.
    _is_built_in = property(lambda self: "_built_in" in vars(type(self)))
    # The object that the user's code, the cache and the state manager know.
    _as_given = property(lambda self: self)

    @property
    def _parent_columns(self) -> list["FeatureColumn"]:
        return [adopt(parent) for parent in self.parents or () if not isinstance(parent, str)]

    @property
    def _raw_keys(self) -> list[str]:
        return [parent for parent in self.parents or () if isinstance(parent, str)]

    @property
    def _inner_column(self) -> "CategoricalColumn | None":
        """The categorical column that this one pools, weights or puts in order."""
        inner = getattr(self._as_given, "categorical_column", None)
        return adopt(inner) if isinstance(inner, stock.FeatureColumn) else None

    @property
    def _id_source(self) -> Any:
        return self if self._inner_column is None else self._inner_column._id_source

    @property
    def _is_sequence(self) -> bool:
        return self._inner_column is not None and self._inner_column._is_sequence

    def _check_layer(self, sequence: bool) -> None:
        if self._is_sequence and not sequence:
            raise ValueError(
                f"Column {self.name!r} is a sequence. Give it to SequenceFeatures, or make it "
                "from a categorical_column_with_* function."
            )

    # What it reads.

    @property
    def _raw_fields(self) -> list[Field]:
        """The features that it reads itself. By default as `tf.io.parse_example` gives them."""
        keys, is_leaf = self._raw_keys, not self.parents
        specs = self.parse_example_spec if keys or is_leaf else {}
        return [_field(key, spec) for key, spec in specs.items() if is_leaf or key in keys]

    # How a layer may run it. With these defaults it runs alone, by its public methods.

    @property
    def _lookup_rule(self) -> Lookup | None:
        return None

    _counted_ids: "CategoricalColumn | None" = None  # If its output is their multi-hot.
    # Transforms a list of such columns in fewer ops than each would take alone.
    _in_bulk: Callable[[Sequence[Any], Cache, State], list[Any]] | None = None
    _step_padding: float = 0.0
    _differs_in_training = False

    def _takes_lengths(self, cache: Cache, state: State) -> bool:
        """Whether its feature is padded in a way that only other sequences can tell."""
        return False

    def _own_table(self, state: State) -> Table | None:
        """The table that it reads when it runs alone."""
        return None

    # If it admits ids in training: what holds them, and the step that admits a batch's.
    _growing_vocabulary: "Callable[[State], DynamicVocabulary] | None" = None

    def _learn_ids(self, cache: Cache, state: State) -> None:
        pass

    # What is saved about it.

    _id_rule: Any = None  # JSON values: what decides its ids, beside sizes and parents.

    _old_scope_name = property(lambda self: self.name)

    @property
    def _old_table_names(self) -> tuple[str, ...]:
        return (f"{self.name}/{WEIGHTS}",)

    @property
    def _id_count(self) -> int:
        """How many ids or, if it has none, outputs it has."""
        if self._is_categorical:
            return int(self.num_buckets)
        has_outputs = self._is_dense or self._has_steps
        return tf.TensorShape(self.variable_shape).num_elements() if has_outputs else 0

    def _rows_from(self, old: "FeatureColumn", state: State, old_state: State) -> np.ndarray:
        """For each of those, the one of an earlier column that meant the same, or -1."""
        if self._inner_column and old._inner_column and self._wraps_like(old):
            return self._inner_column._rows_from(old._inner_column, state, old_state)
        self._check_like(old, state, old_state)
        if self._id_count != old._id_count:
            raise Unmovable(
                f"it had {old._id_count:,} {'buckets' if old._is_categorical else 'outputs'}"
            )
        if self._id_rule != old._id_rule:
            raise Unmovable("it had other boundaries or another hash_key")
        return np.arange(self._id_count)

    def _wraps_like(self, old: "FeatureColumn") -> bool:
        has_rows = self._is_built_in or hasattr(self, "_pooling")
        return has_rows and type(self).__name__ == type(old).__name__

    def _check_like(
        self, old: "FeatureColumn", state: State, old_state: State, *, same_class: bool = True
    ) -> None:
        """Raises unless an earlier column was of this kind, and was given the same values."""
        if same_class and type(self._as_given).__name__ != type(old._as_given).__name__:
            raise Unmovable(f"it was a {type(old._as_given).__name__}")
        names = ([getattr(p, "name", p) for p in column.parents or ()] for column in (self, old))
        if next(names) != (before := next(names)):
            raise Unmovable(f"it read {before}")
        for ours, theirs in zip(self._parent_columns, old._parent_columns, strict=True):
            rows = ours._rows_from(theirs, state, old_state)
            rows = rows[: len(getattr(theirs, "_words", ())) or theirs._id_count - 1]
            if ((rows != np.arange(len(rows))) & (rows >= 0)).any():
                raise Unmovable(f"the ids of {ours.name!r} have moved")

    # What `adapt` and `profile` find out about it.

    _summarized_as: str | None = None  # The kind of statistics that describe its data.
    _unlearned: Any = None  # The argument that `adapt` has yet to learn.
    _table_in_common: "SharedTable | None" = None  # Whose size follows its vocabulary.

    def _forgiving(self) -> Self:
        """A column that gives the same values, and takes even the data that this one refuses."""
        return self

    def _check_adapted(self) -> None:
        if self._unlearned is not None:
            raise not_adapted(f"Column {self.name!r}", self._unlearned)


class DenseColumn(FeatureColumn, stock.DenseColumn):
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


class CategoricalColumn(FeatureColumn, stock.CategoricalColumn):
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

    def get_sparse_tensors(self, transformation_cache: Cache, state_manager: State) -> Any:
        """An `IdWeightPair` of `tf.SparseTensor`s; by default the transformed ids and None.

        Args:
            transformation_cache: Holds the batch.
            state_manager: Holds what `create_state` made.
        """
        return self.IdWeightPair(transformation_cache.get(self, state_manager), None)

    _ids_may_swap = False  # Whether adapting it to other data may give its values other ids.

    @property
    def _table_kind(self) -> type[Table]:
        """The class of every table that has a row for each of its ids."""
        return Table if self._inner_column is None else self._inner_column._table_kind

    @property
    def _shared_size(self) -> int | str:
        """The number of ids or, until `adapt` has learned that, all that decides it."""
        return self.num_buckets if self._inner_column is None else self._inner_column._shared_size

    def _sharing(self, table: "SharedTable") -> Self:
        """The column as a reader of that table, which may have to hold its vocabulary."""
        inner = self._inner_column and self._inner_column._sharing(table)
        return (
            self
            if inner == self._inner_column
            else dataclasses.replace(self, categorical_column=inner)
        )

    def _to_encode(self, cache: Cache, state: State) -> Input | None:
        """What a layer can turn into its ids together with other columns', if anything."""
        return None


class SequenceDenseColumn(FeatureColumn, stock.SequenceDenseColumn):
    """A column that gives each step of each row a fixed number of floats.

    >>> cache = fc.FeatureTransformationCache({"paid": [[3.0, 4.0], [5.0]]})
    >>> paid = fc.sequence_numeric_column("paid")
    >>> values, lengths = paid.get_sequence_dense_tensor(cache, fc.StateManager())
    >>> values.shape.as_list(), lengths.numpy()
    ([2, 2, 1], array([2, 1]))
    """

    @abc.abstractmethod
    def get_sequence_dense_tensor(self, transformation_cache: Cache, state_manager: State) -> Any:
        """A `TensorSequenceLengthPair`: `[batch, steps, *variable_shape]` and `[batch]`.

        Args:
            transformation_cache: Holds the batch.
            state_manager: Holds what `create_state` made.
        """


def _forwarded(name: str) -> Any:
    return property(lambda self: getattr(self._as_given, name))


@dataclasses.dataclass(frozen=True)
class _Adopted(DenseColumn, CategoricalColumn, SequenceDenseColumn):
    """A column that was written on TensorFlow's bases, with our private half added."""

    column: Any
    _as_given = property(lambda self: self.column)
    name, parse_example_spec = _forwarded("name"), _forwarded("parse_example_spec")
    parents, create_state = _forwarded("parents"), _forwarded("create_state")
    variable_shape, num_buckets = _forwarded("variable_shape"), _forwarded("num_buckets")
    transform_feature = _forwarded("transform_feature")
    get_dense_tensor = _forwarded("get_dense_tensor")
    get_sparse_tensors = _forwarded("get_sparse_tensors")
    get_sequence_dense_tensor = _forwarded("get_sequence_dense_tensor")

    def __repr__(self) -> str:
        return repr(self.column)


def adopt(column: Any) -> Any:
    """A column that answers all of our questions, for any that answers TensorFlow's."""
    return column if isinstance(column, FeatureColumn) else _Adopted(column)


def _field(key: str, spec: Any) -> Field:
    if isinstance(spec, tf.io.FixedLenFeature):
        return Field(key, spec.dtype, tuple(tf.TensorShape(spec.shape)), spec.default_value)
    sequence = isinstance(spec, tf.io.FixedLenSequenceFeature)
    return Field(key, spec.dtype, None, sequence=sequence, sparse=True)


def not_adapted(subject: str, placeholder: object) -> ValueError:
    return ValueError(
        f"{subject} is not adapted: its {placeholder!r} has yet to be learned from data. Use "
        "the columns that tfext.feature_column.adapt(columns, data) returns."
    )


def call_with_training(method: Callable[..., Any], *args: Any, training: bool | None) -> Any:
    """Calls a column's method, passing `training` only if the method asks for it."""
    if training is not None and "training" in inspect.signature(method).parameters:
        return method(*args, training=training)
    return method(*args)
