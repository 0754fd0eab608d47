"""Gives each of a limited number of keys a row, and finds the least deserving rows quickly."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfext._core.fields import ABSENT_ID
from tfext._tables.table import copies

_NO_KEY = np.array([ABSENT_ID], np.int64)
_FAN = 16
_MAX_ROOTS = 4096
# A row's priority holds its count and the time of its last use, the one that decides on top.
COUNT_BITS, _TIME_BITS = 20, 42


class Seen(NamedTuple):
    """Distinct keys, each with how often it was seen and when last."""

    keys: Any
    counts: Any
    times: Any

    def only(self, keep: tf.Tensor) -> "Seen":
        places = tf.where(keep)
        return Seen(*(tf.gather_nd(each, places) for each in self))


class Roster:
    """All that it knows is in variables, so that it is saved and mirrored like any weights.

    A hash table finds a key's row. It is only an index, and is rebuilt whenever its stamp is not
    that of the variables, as after loading. Priorities are the leaves of a tree whose every node
    holds the least beneath it, so no step passes over all rows.
    """

    def __init__(
        self, capacity: int, by_count: bool, add: Callable[[str, np.ndarray], tf.Variable]
    ):
        self.capacity, self._by_count = capacity, by_count
        self._sizes = [capacity]  # Of the tree's levels, which lie end to end in blocks of _FAN.
        while self._sizes[-1] > _MAX_ROOTS:
            self._sizes.append(math.ceil(self._sizes[-1] / _FAN))
        self._starts = np.cumsum([0, *(math.ceil(size / _FAN) for size in self._sizes)]).tolist()
        self._keys = add("keys", np.full(capacity, ABSENT_ID))
        self._tree = add("priorities", self._grown(np.arange(-capacity, 0)))  # Empty rows go first.
        self._stamp = add("stamp", _NO_KEY)
        with tf.init_scope():  # It keeps its stamp under the one key that is never admitted.
            self.index = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, ABSENT_ID)

    def find(self, keys: tf.Tensor) -> tf.Tensor:
        """Each key's row, or -1."""

        def rebuild() -> None:
            held = tf.concat([self._keys, _NO_KEY], 0)
            rows = tf.concat([tf.range(self.capacity, dtype=tf.int64), self._stamp], 0)
            tf.raw_ops.LookupTableImportV2(
                table_handle=self.index.resource_handle, keys=held, values=rows
            )

        tf.cond(
            tf.reduce_all(tf.equal(self.index.lookup(_NO_KEY), self._stamp)), lambda: None, rebuild
        )
        rows = tf.ensure_shape(self.index.lookup(keys), keys.shape)
        return tf.where(tf.equal(keys, ABSENT_ID), keys, rows)

    def counts(self, rows: tf.Tensor) -> tf.Tensor:
        return self._decoded(copies(self._tree)[0].gather_nd(_place(rows, 0)))[0]

    def rank(self, rows: tf.Tensor, seen: Seen) -> None:
        """Sets the priority of these rows."""
        self._set(rows, self._encoded(seen))

    def admit(self, seen: Seen) -> tf.Tensor:
        """Gives new keys the rows of lowest priority. Returns those that had another key."""
        seen = Seen(*(each[: self.capacity] for each in seen))
        rows = self._lowest(tf.size(seen.keys))
        before = self._assign(rows, seen.keys)
        self.rank(rows, seen)
        return rows[tf.not_equal(before, ABSENT_ID)]

    def release(self, rows: tf.Tensor) -> None:
        self._assign(rows, tf.fill(tf.shape(rows), np.int64(ABSENT_ID)))
        self._set(rows, rows - self.capacity)

    def contents(self) -> Seen:
        """Arrays with an entry for each row. An empty one has the key -1."""
        return Seen(self._keys.numpy(), *self._decoded(self._tree.numpy().ravel()[: self.capacity]))

    def rows_from(self, other: "Roster") -> np.ndarray:
        """For each row, the other's row that it is to take over, or -1. The best ones fit."""
        held = other.contents()
        rows = np.where(held.keys == ABSENT_ID, -1, np.arange(other.capacity))
        if self.capacity < other.capacity:
            priorities = np.where(rows < 0, -1, self._encoded(held))
            return rows[np.sort(np.argsort(priorities)[-self.capacity :])]
        return np.pad(rows, (0, self.capacity - other.capacity), constant_values=-1)

    def take_over(self, other: "Roster") -> None:
        rows = self.rows_from(other)
        held = Seen(*(each[rows] for each in other.contents()))
        keys = np.where(rows < 0, ABSENT_ID, held.keys)
        empty = np.arange(-self.capacity, 0)
        self._tree.assign(self._grown(np.where(rows < 0, empty, self._encoded(held))))
        self._keys.assign(keys)
        self._stamp.assign(_digest([keys]))

    def _encoded(self, seen: Seen) -> Any:
        counts = tf.minimum(seen.counts, 2**COUNT_BITS - 1)
        return (
            counts * 2**_TIME_BITS + seen.times
            if self._by_count
            else seen.times * 2**COUNT_BITS + counts
        )

    def _decoded(self, priorities: Any) -> tuple[Any, Any]:
        if self._by_count:
            return priorities // 2**_TIME_BITS, priorities % 2**_TIME_BITS
        return priorities % 2**COUNT_BITS, priorities // 2**COUNT_BITS

    def _grown(self, leaves: np.ndarray) -> np.ndarray:
        levels = []
        for _ in self._sizes:
            padded = np.pad(leaves, (0, -len(leaves) % _FAN), constant_values=tf.int64.max)
            levels.append(padded.reshape(-1, _FAN))
            leaves = levels[-1].min(1)
        return np.concatenate(levels)

    def _set(self, nodes: tf.Tensor, priorities: tf.Tensor) -> None:
        for level, start in enumerate(self._starts[:-1]):
            if level:
                nodes = nodes // _FAN
                priorities = tf.reduce_min(
                    tf.gather(self._tree, nodes + self._starts[level - 1]), 1
                )
            for tree in copies(self._tree):
                tf.raw_ops.ResourceScatterNdUpdate(
                    ref=tree.handle, indices=_place(nodes, start), updates=priorities
                )

    def _lowest(self, count: tf.Tensor) -> tf.Tensor:
        """The lowest leaves can only lie beneath as many of the lowest nodes."""
        nodes = tf.range(self._starts[-1] - self._starts[-2], dtype=tf.int64)
        for size, start in zip(self._sizes[::-1], self._starts[-2::-1], strict=True):
            beneath = tf.reshape(tf.gather(self._tree, nodes + start), [-1])
            best = tf.math.top_k(-beneath, tf.minimum(count, size), sorted=start == 0).indices
            nodes = tf.gather(nodes, best // _FAN) * _FAN + tf.cast(best % _FAN, tf.int64)
        return nodes

    def _assign(self, rows: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        """Returns the keys that the rows had."""
        before, stamp = tf.gather(self._keys, rows), _digest([self._stamp, rows, keys])
        self.index.remove(before)
        self.index.insert(tf.concat([keys, _NO_KEY], 0), tf.concat([rows, stamp], 0))
        for held, own_stamp in zip(copies(self._keys), copies(self._stamp), strict=True):
            tf.raw_ops.ResourceScatterUpdate(resource=held.handle, indices=rows, updates=keys)
            own_stamp.assign(stamp, read_value=False)
        return before


def _place(nodes: tf.Tensor, start: int) -> tf.Tensor:
    return tf.stack([nodes // _FAN + start, nodes % _FAN], 1)


def _digest(parts: list[Any]) -> tf.Tensor:
    return tf.bitcast(tf.fingerprint(tf.concat(parts, 0)[None]), tf.int64)
