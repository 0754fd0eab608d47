"""What tfext's layers give the columns that they run: a cache, a state, and joined batches."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfext._columns.bases import (
    Cache,
    CategoricalColumn,
    FeatureColumn,
    Features,
    FeatureTransformationCache,
    State,
    StateManager,
    attribute_name,
)
from tfext._columns.tables import SharedTable
from tfext._core import Feature, guard, is_present, is_serving
from tfext._tables import Table, TableFactory, TableSpec, make_table


class CrossInput(NamedTuple):
    """A raw key's values as a cross is to hash them."""

    feature: Feature
    as_dense: bool  # TensorFlow hashes dense inputs after sparse ones.


class LayerCache(FeatureTransformationCache):
    """The cache of a layer's call, which knows whether the batch trains."""

    def __init__(self, features: Features, training: bool | tf.Tensor | None) -> None:
        super().__init__(features)
        self.training = training
        # Keys that came otherwise than in training, as crosses and as categories are to read them.
        self.for_crosses: dict[str, CrossInput] = {}
        self.for_categories: dict[str, Feature] = {}

    def put(self, key: str | FeatureColumn, value: Feature) -> None:
        """Takes what `get` is to give for a key."""
        self._computed[key] = value


def training_of(cache: Cache) -> bool | tf.Tensor:
    """Whether the batch trains. Outside our layers none does."""
    return cache.training if isinstance(cache, LayerCache) and cache.training is not None else False


class Joined:
    """Columns' features of one layout, end to end: `[B, total width]` if dense, else `[N]`."""

    def __init__(self, columns: Sequence[CategoricalColumn], features: Sequence[Feature]) -> None:
        self.columns = columns
        self.is_sparse = isinstance(features[0], tf.SparseTensor)
        self.parts = [each.values if self.is_sparse else each for each in features]
        self.is_grid = all(part.shape[1:] == [1] for part in self.parts)  # One value a row each.
        self._has_few_values = self.is_grid and is_serving()

    @functools.cached_property
    def values(self) -> tf.Tensor:
        return self.join(self.parts)

    @property
    def integers(self) -> tf.Tensor:
        return tf.cast(self.values, tf.int64)

    @property
    def limits(self) -> tf.Tensor:
        return self.spread([column.num_buckets for column in self.columns])

    def join(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        """Tensors that are shaped like the features, end to end."""
        # Side by side they are copied value by value, which is faster only for a small batch.
        if self.is_grid and len(parts) > 1 and not self._has_few_values:
            return tf.transpose(tf.squeeze(tf.stack(parts), 2))
        return tf.concat(parts, -1)

    @functools.cached_property
    def owners(self) -> tf.Tensor:
        """The column behind each place along the last axis."""
        numbers = tf.range(len(self.parts))
        if self.is_grid:
            return numbers
        return tf.repeat(numbers, tf.stack(tf.shape_n(self.parts))[:, -1])

    def spread(self, settings: Sequence[int], dtype: tf.DType = tf.int64) -> tf.Tensor:
        """One setting per column, shaped to broadcast against the values."""
        if len(set(settings)) == 1:
            return tf.constant(settings[0], dtype)
        constant = tf.constant(settings, dtype)
        return constant if self.is_grid else tf.gather(constant, self.owners)

    def is_present(self) -> tf.Tensor:
        """Where dense values are not padding."""
        if self.parts[0].dtype != tf.string or self._has_few_values:
            return is_present(self.values)
        return self.join([tf.strings.length(part) for part in self.parts]) > 0

    def hash(self, sizes: Sequence[int]) -> tf.Tensor:
        if self._has_few_values and len(set(sizes)) == 1:
            return tf.strings.to_hash_bucket_fast(as_text(self.values), sizes[0])
        # Column by column, since joining strings costs more than hashing them.
        pairs = zip(map(as_text, self.parts), sizes, strict=True)
        return self.join([tf.strings.to_hash_bucket_fast(*pair) for pair in pairs])

    def in_range(self, least: int | None) -> tf.Tensor:
        """The values as ids, or an error naming the first outside `[least, num_buckets)`."""
        ids, limits = self.integers, self.limits
        owners = self.owners if len(self.parts) > 1 else 0
        outside = ids >= limits if least is None else (ids >= limits) | (ids < least)

        def message() -> list[str | tf.Tensor]:
            def first(values: tf.Tensor | int) -> tf.Tensor:
                return tf.gather_nd(tf.broadcast_to(values, tf.shape(ids)), tf.where(outside)[0])

            name = tf.gather([column.name for column in self.columns], first(owners))
            fix = "). Raise num_buckets, or set default_value to an id in that range."
            return ["Column '", name, "': id ", first(ids), " is outside [0, ", first(limits), fix]

        return guard(ids, tf.reduce_any(outside), message)


def checked_ids(joined: Joined, state: State) -> tf.Tensor:
    """Encodes ids that columns made alone. One that is too large would reach a neighbour's rows."""
    return joined.in_range(None)


def trusted_ids(joined: Joined, state: State) -> tf.Tensor:
    """Encodes ids that are known to be in range."""
    return joined.integers


def as_text(values: tf.Tensor) -> tf.Tensor:
    """Integers are hashed as their decimal digits."""
    return values if values.dtype == tf.string else tf.as_string(values)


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
        # An export sets the next two on a copy of the state. This one replaces each table.
        self.stand_in: Callable[[Table], Table] = lambda table: table
        # This one looks up the values of some vocabulary columns, or leaves that to them with None.
        self.joint_positions: Callable[[Joined], tf.Tensor | None] = lambda joined: None

    def table(self, owner: FeatureColumn | None, name: str, specs: Sequence[TableSpec]) -> Table:
        """The table of a column or, for None, of the layer. Its `create` makes the variables."""
        return self.stand_in(self.table_factory(self, owner, name, specs))

    def shared_table(self, shared: SharedTable) -> Table:
        return self.stand_in(shared.view(self.table_factory))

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


def shared_table_in(state: State, shared: SharedTable) -> Table:
    """A shared table, as the columns of any state manager read it."""
    return state.shared_table(shared) if isinstance(state, LayerState) else shared.view()
