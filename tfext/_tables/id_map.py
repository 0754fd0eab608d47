"""Gives each of a limited number of keys a row, and finds the least deserving rows quickly."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfext._compat import copies, private
from tfext._core import ABSENT_ID

AddVariable: TypeAlias = Callable[[str, np.ndarray], tf.Variable]  # From a name and values.
Numbers: TypeAlias = tf.Tensor | np.ndarray

_NO_KEY = np.array([ABSENT_ID], np.int64)
_FAN = 16
_MAX_ROOTS = 4096
# A row's priority holds its count and the time of its last use, the one that decides on top.
COUNT_BITS, _TIME_BITS = 20, 42
_REUSED = 2**62  # Added to the leaf of a row that has had an earlier key. It does not rank.


class Sightings(NamedTuple):
    """Distinct keys, each with how often it was seen and when last."""

    keys: Numbers
    counts: Numbers
    times: Numbers

    def only(self, keep: tf.Tensor) -> "Sightings":
        return Sightings(*(masked(each, keep) for each in self))

    def first(self, count: tf.Tensor | int) -> "Sightings":
        return Sightings(*(each[:count] for each in self))


def masked(values: tf.Tensor, keep: tf.Tensor) -> tf.Tensor:
    """`values[keep]` of a vector, in two ops instead of ten. A step's time is in their number."""
    return tf.gather_nd(values, tf.where(keep))


def look_up(table: tf.lookup.experimental.MutableHashTable, keys: Numbers) -> tf.Tensor:
    """`table.lookup`, which by itself does not know the shape of its result."""
    values = table.lookup(keys)
    values.set_shape(keys.shape)
    return values


class IdMap:
    """Maps keys to rows. All that it knows is in variables, which are saved like any weights.

    A hash table finds a key's row. It is only an index, and is rebuilt whenever its stamp is not
    that of the variables, as after loading. Priorities are the leaves of a tree whose every node
    holds the least beneath it, so no step passes over all rows.
    """

    def __init__(self, capacity: int, by_count: bool, add: AddVariable) -> None:
        self.capacity, self.by_count = capacity, by_count
        self._sizes = [capacity]  # Of the tree's levels, which lie end to end in blocks of _FAN.
        while self._sizes[-1] > _MAX_ROOTS:
            self._sizes.append(math.ceil(self._sizes[-1] / _FAN))
        self._starts = np.cumsum([0, *(math.ceil(size / _FAN) for size in self._sizes)]).tolist()
        self._keys = add("keys", np.full(capacity, ABSENT_ID))
        self._tree = add("priorities", self._grown(np.arange(-capacity, 0)))  # Empty rows go first.
        self._stamp = add("stamp", _NO_KEY)
        with tf.init_scope():  # It keeps its stamp under the one key that is never admitted.
            self.index = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, ABSENT_ID)

    def find(self, keys: tf.Tensor, *, is_current: bool = False) -> tf.Tensor:
        """Each key's row, or -1. `is_current` says that the index has only just been checked."""
        if not is_current:
            self._check_index()
        rows = look_up(self.index, keys)
        return tf.where(tf.equal(keys, ABSENT_ID), keys, rows)

    def _check_index(self) -> None:

        def rebuild() -> None:
            held = tf.concat([self._keys, _NO_KEY], 0)
            rows = tf.concat([tf.range(self.capacity, dtype=tf.int64), self._stamp], 0)
            tf.raw_ops.LookupTableImportV2(
                table_handle=self.index.resource_handle, keys=held, values=rows
            )

        is_current = tf.reduce_all(tf.equal(look_up(self.index, _NO_KEY), self._stamp))
        tf.cond(is_current, lambda: None, rebuild)

    def keys(self, rows: tf.Tensor) -> tf.Tensor:
        """Each row's key, or -1."""
        return tf.gather(copies(self._keys)[0], rows)

    def counts(self, rows: tf.Tensor) -> tf.Tensor:
        return self._decoded(self._leaves(rows))[0]

    def is_reused(self, rows: Numbers) -> tf.Tensor:
        """Whether each row had another key before its present one."""
        return self._leaves(rows) >= _REUSED

    def lowest(self, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The rows of lowest priority in order, and when each was last seen, or -1 if it is empty.

        They lie beneath as many of the lowest nodes.
        """
        nodes = tf.range(self._starts[-1] - self._starts[-2], dtype=tf.int64)
        for size, start in zip(self._sizes[::-1], self._starts[-2::-1], strict=True):
            beneath = tf.reshape(self._blocks(nodes + start), [-1])
            negated, best = tf.math.top_k(-beneath, tf.minimum(count, size), sorted=start == 0)
            nodes = tf.gather(nodes, best // _FAN) * _FAN + tf.cast(best % _FAN, tf.int64)
        return nodes, tf.where(negated > 0, np.int64(-1), self._decoded(-negated)[1])

    def count(self, rows: tf.Tensor, seen: Sightings) -> None:
        """Adds further sightings of the keys in these rows to their priorities."""
        leaves = self._leaves(rows)
        seen = seen._replace(counts=seen.counts + self._decoded(leaves)[0])
        self._set(rows, self._encoded(seen) + tf.bitwise.bitwise_and(leaves, _REUSED))

    def admit(self, rows: tf.Tensor, seen: Sightings) -> tf.Tensor:
        """Gives these rows to new keys. Returns the rows that had another key."""
        was_taken = tf.not_equal(self._assign(rows, seen.keys), ABSENT_ID)
        self._set(rows, self._encoded(seen) + tf.cast(was_taken, tf.int64) * _REUSED)
        return masked(rows, was_taken)

    def release(self, rows: tf.Tensor) -> None:
        self._assign(rows, tf.fill(tf.shape(rows), np.int64(ABSENT_ID)))
        self._set(rows, rows - self.capacity)

    def contents(self) -> Sightings:
        """Arrays with an entry for each row. An empty one has the key -1."""
        return Sightings(
            self._keys.numpy(), *self._decoded(self._tree.numpy().ravel()[: self.capacity])
        )

    def rows_from(self, other: "IdMap") -> np.ndarray:
        """For each row, the other's row that it is to take over, or -1. The best ones fit."""
        held = other.contents()
        rows = np.where(held.keys == ABSENT_ID, -1, np.arange(other.capacity))
        if self.capacity < other.capacity:
            priorities = np.where(rows < 0, -1, self._encoded(held))
            return rows[np.sort(np.argsort(priorities)[-self.capacity :])]
        return np.pad(rows, (0, self.capacity - other.capacity), constant_values=-1)

    def take_over(self, other: "IdMap") -> None:
        rows = self.rows_from(other)
        held = Sightings(*(each[rows] for each in other.contents()))
        keys = np.where(rows < 0, ABSENT_ID, held.keys)
        empty = np.arange(-self.capacity, 0)
        reused = other.is_reused(np.maximum(rows, 0)).numpy() * _REUSED
        self._tree.assign(self._grown(np.where(rows < 0, empty, self._encoded(held) + reused)))
        self._keys.assign(keys)
        self._stamp.assign(_digest([keys]))

    def _encoded(self, seen: Sightings) -> Numbers:
        counts = tf.minimum(seen.counts, 2**COUNT_BITS - 1)
        if self.by_count:
            return counts * 2**_TIME_BITS + seen.times
        return seen.times * 2**COUNT_BITS + counts

    def _decoded(self, leaves: Numbers) -> tuple[Numbers, Numbers]:
        """The counts and times."""
        priorities = leaves % _REUSED
        if self.by_count:
            return priorities // 2**_TIME_BITS, priorities % 2**_TIME_BITS
        return priorities % 2**COUNT_BITS, priorities // 2**COUNT_BITS

    def _leaves(self, rows: Numbers) -> tf.Tensor:
        tree = copies(self._tree)[0]
        # Unlike other reads, gather_nd does not tell a traced function, so an export would lack it.
        private("tensorflow.python.ops.resource_variable_ops", "variable_accessed")(tree)
        return tree.gather_nd(_place(rows, 0))

    def _blocks(self, numbers: tf.Tensor) -> tf.Tensor:
        return _priorities(tf.gather(self._tree, numbers))

    def _grown(self, leaves: np.ndarray) -> np.ndarray:
        levels = []
        for _ in self._sizes:
            padded = np.pad(leaves, (0, -len(leaves) % _FAN), constant_values=tf.int64.max)
            levels.append(padded.reshape(-1, _FAN))
            leaves = _priorities(levels[-1]).numpy().min(1)
        return np.concatenate(levels)

    def _set(self, nodes: tf.Tensor, priorities: tf.Tensor) -> None:
        for level, start in enumerate(self._starts[:-1]):
            if level:
                nodes = nodes // _FAN
                priorities = tf.reduce_min(self._blocks(nodes + self._starts[level - 1]), 1)
            for tree in copies(self._tree):
                tf.raw_ops.ResourceScatterNdUpdate(
                    ref=tree.handle, indices=_place(nodes, start), updates=priorities
                )

    def _assign(self, rows: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        """Returns the keys that the rows had."""
        before, stamp = tf.gather(self._keys, rows), _digest([self._stamp, rows, keys])
        self.index.remove(before)
        self.index.insert(tf.concat([keys, _NO_KEY], 0), tf.concat([rows, stamp], 0))
        for held, own_stamp in zip(copies(self._keys), copies(self._stamp), strict=True):
            tf.raw_ops.ResourceScatterUpdate(resource=held.handle, indices=rows, updates=keys)
            own_stamp.assign(stamp, read_value=False)
        return before


def _priorities(nodes: Numbers) -> tf.Tensor:
    """What ranks the nodes. Empty rows, which are negative, keep their order."""
    return tf.bitwise.bitwise_and(nodes, ~_REUSED)


def _place(nodes: tf.Tensor, start: int) -> tf.Tensor:
    return tf.stack([nodes // _FAN + start, nodes % _FAN], 1)


def _digest(parts: list[Numbers]) -> tf.Tensor:
    return tf.bitcast(tf.fingerprint(tf.concat(parts, 0)[None]), tf.int64)
