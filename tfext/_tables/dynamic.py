"""A vocabulary that grows in training, and the table whose rows it hands from key to key.

A row belongs to one key. So a key is evicted only if no gradient is on its way to its row, and only
if all that was learned for the row can be reset.
"""

import functools
import weakref
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfext._compat import (
    TableLayout,
    UnsavedVariables,
    copies,
    has_own_tape,
    is_recording_gradients,
    is_watched,
    layout_of,
    note_layout,
)
from tfext._core import ABSENT_ID, guard
from tfext._tables.id_map import AddVariable, IdMap, Numbers, Sightings, look_up, masked
from tfext._tables.table import Rows, Table, write_rows

_FRESH_ROWS = 1024
_NEVER = tf.int64.max
# In each step one key in so many stands in for strangers, once so many values have been seen.
_STAND_IN_ONE_OF, _STAND_IN_AFTER = 16, 100
_GOLDEN = 0x61C8864680B583EB  # 2^64 times the golden section, whose multiples spread evenly.
_SCRAMBLE = 0x2545F4914F6CDD1D  # Keeps small integer keys apart from the numbers of rows.


class RowsInUse:
    """The rows of a vocabulary that the current step has looked up for a gradient.

    A step ends when an optimizer applies the gradient. Where no optimizer does, as when the caller
    subtracts gradients by hand, each `GradientTape` is a step.
    """

    # Entries that are no rows. Keys that were counted are in use by their time, which is cheaper.
    _HAS_OPTIMIZER = np.array([-1], np.int64)
    _START = np.array([-2], np.int64)
    _NOTHING = np.array([-3], np.int64)  # Never added.

    def __init__(self) -> None:
        with tf.init_scope():
            self._rows = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, _NEVER)
        self._on_last_tape: tf.Tensor | None = None

    def add(self, rows: tf.Tensor) -> None:
        self._rows.insert(rows, tf.ones_like(rows))

    def start(self, now: tf.Tensor, *, note: bool) -> tf.Tensor:
        """The time from which all keys that were seen are in use. `note` keeps it for the step."""
        start = tf.minimum(look_up(self._rows, self._START), now)
        if note:
            self._rows.insert(self._START, start)
        return tf.reshape(start, [])

    def holds(self, rows: Numbers) -> tf.Tensor:
        return look_up(self._rows, rows) < _NEVER

    def count(self) -> tf.Tensor:
        return tf.cast(self._rows.size(), tf.int32)

    def note_tape(self, table: tf.Variable) -> None:
        """Ends the last step if the tape that records `table` is new, and no optimizer will."""
        if self._on_last_tape is not None and is_watched(self._on_last_tape):
            return
        if tf.inside_function() and not has_own_tape():
            return  # The trace may run several times under its caller's tape.
        self._on_last_tape = tf.gather(table, tf.zeros([0], tf.int32))
        entries, _ = self._rows.export()  # All or none go, without the many ops of a `tf.cond`.
        self._rows.remove(tf.where(self.holds(self._HAS_OPTIMIZER), self._NOTHING, entries))

    def end_step(self) -> None:
        """Ends a step for an optimizer, which from now on is the only one to end steps."""
        entries = self._HAS_OPTIMIZER
        tf.raw_ops.LookupTableImportV2(
            table_handle=self._rows.resource_handle, keys=entries, values=np.ones_like(entries)
        )


class Evictions:
    """Tells a table's optimizer which rows went to other keys, so that it resets their state.

    Args:
        flags: Has a flag for each row whose optimizer state is still that of an evicted key.
        column: The name of one of the table's columns, for an error.
    """

    def __init__(self, flags: tf.Variable, column: str) -> None:
        self._flags, self._column = flags, column
        self._latest_optimizer = UnsavedVariables(number=(1,))
        # Those of the vocabularies that give out the table's rows.
        self.rows_in_use = weakref.WeakSet[RowsInUse]()

    def end_step(self, optimizer: int, among: tf.Tensor | None) -> tf.Tensor:
        """Hears that a step's lookups are done. Returns the rows whose state must start anew.

        Args:
            optimizer: A number, higher for one that took its first step later.
            among: It looks at these rows only, and keeps the others for a later step.
        """
        self._check_is_latest(optimizer)
        for in_use in self.rows_in_use:
            in_use.end_step()
        flags = self._flags.handle  # Which is this replica's.
        if among is None:
            rows = tf.where(tf.raw_ops.ReadVariableOp(resource=flags, dtype=tf.bool))
        else:
            among = tf.reshape(among, [-1])
            is_set = tf.raw_ops.ResourceGather(resource=flags, indices=among, dtype=tf.bool)
            rows = masked(among, is_set)
        rows = tf.cast(tf.reshape(rows, [-1]), tf.int32)
        tf.raw_ops.ResourceScatterUpdate(resource=flags, indices=rows, updates=False)
        return rows

    def _check_is_latest(self, optimizer: int) -> None:
        """The flags tell one optimizer of an eviction. Another would keep the old state."""
        if not self._latest_optimizer.exist:
            return
        message = (
            f"Two optimizers take turns on the table of column {self._column!r}, whose "
            "dynamic vocabulary can reset the state of only one. Give all its gradients to one "
            "optimizer. A new optimizer may take over, but an earlier one cannot come back."
        )
        latest, own = self._latest_optimizer["number"], tf.constant([optimizer], tf.float32)
        latest.assign(guard(own, latest[0] > optimizer, lambda: [message]), read_value=False)


class DynamicTable(Table):
    """Keeps some of each column's initial rows, for the rows that go to another key."""

    suffixes = ("", "_fresh", "_reset")

    def create(self) -> None:
        super().create()
        ids = [rows.start + np.arange(_FRESH_ROWS) % rows.size for rows in self.rows().values()]
        fresh = self.gather(tf.constant(np.concatenate(ids)))
        self.add_variable("_fresh", fresh.shape, lambda: fresh, trainable=False)
        self._add_flags()
        evictions = Evictions(self.variable("_reset"), self.specs[0].name)
        note_layout(self.variable(), TableLayout(list(self.starts.values()), evictions))

    def _add_flags(self) -> None:
        shape = (self.height + 1,)  # Saved files have the one more.
        self.add_variable(
            "_reset", shape, lambda: tf.zeros(shape, tf.bool), tf.bool, trainable=False
        )

    def reset(self, start: int, rows: tf.Tensor) -> None:
        """Starts rows anew, counted from the start of one of the columns."""
        column = list(self.starts.values()).index(start)
        fresh = tf.gather(self.variable("_fresh"), column * _FRESH_ROWS + rows % _FRESH_ROWS)
        self.write(rows + start, fresh)
        write_rows(self.variable("_reset"), rows + start, tf.ones_like(rows, tf.bool))


class DynamicVocabulary:
    """Which key has which row. Keys wait in a second map until they were seen often enough."""

    def __init__(self, capacity: int, min_count: int, by_count: bool, add: AddVariable) -> None:
        self.capacity, self._min_count = capacity, min_count
        self._admitted, self._waiting = IdMap(capacity, by_count, add), None
        if min_count > 1:
            self._waiting = IdMap(capacity, False, lambda name, x: add(f"waiting_{name}", x))
        self.maps = [each for each in (self._admitted, self._waiting) if each]
        self._totals = add("totals", np.zeros(3, np.int64))  # Sightings, admissions, evictions.
        self._in_use = RowsInUse()
        self._tables: list[tuple[DynamicTable, int, Callable[[], bool]]] = []  # See `add_table`.
        self._fixed_by: list[str] = []
        self._just_learned = weakref.WeakSet[tf.Graph]()  # The traces whose last call did.

    # Who reads it.

    def add_table(self, rows: Rows, is_trainable: Callable[[], bool]) -> None:
        """Makes evictions reset these rows of a `DynamicTable`, while it is trainable."""
        table, start, layout = rows.table, rows.start, layout_of(rows.table.variable())
        assert isinstance(table, DynamicTable) and layout and isinstance(layout.evicted, Evictions)
        layout.evicted.rows_in_use.add(self._in_use)
        known = [(id(each.variable()), its_start) for each, its_start, _ in self._tables]
        if (id(table.variable()), start) not in known:
            self._tables.append((table, start, is_trainable))

    def stop_evicting(self, column: str) -> None:
        """Says that weights beyond its reach are learned for the rows, by way of this column."""
        self._fixed_by.append(column)

    def _unresettable(self) -> list[str]:
        """The columns for whose sake no key is evicted."""
        frozen = [
            name
            for table, start, is_trainable in self._tables
            for name, own_start in table.starts.items()
            if own_start == start and not is_trainable()
        ]
        return self._fixed_by + frozen

    # Lookups.

    def ids(self, keys: tf.Tensor, *, with_stand_ins: bool = False) -> tf.Tensor:
        """Each key's row, or for an unknown one the row after them.

        That row has to be trained. So `with_stand_ins`, a few known keys get it too if a gradient
        is taken. They follow from the saved state, and so all workers and a resumed run agree.
        """
        has_learned = tf.compat.v1.get_default_graph() in self._just_learned
        rows = self._admitted.find(keys, is_current=has_learned)
        is_unknown = rows < 0
        if with_stand_ins and is_recording_gradients():
            now = self._totals[0]
            lots = tf.abs(keys * _GOLDEN + now * now * _SCRAMBLE)  # They wrap around.
            is_unknown |= (lots < 2**63 // _STAND_IN_ONE_OF) & (now > _STAND_IN_AFTER)
        return tf.where(is_unknown, np.int64(self.capacity), rows)

    def lasting_ids(self, ids: tf.Tensor) -> tf.Tensor:
        """Ids that never pass from one key to another, for a cross, whose rows cannot be reset.

        The first key in a row goes by the row's number, and any later one by itself.
        """
        rows = tf.minimum(ids, self.capacity - 1)
        is_heir = self._admitted.is_reused(rows) & (ids < self.capacity)
        return tf.where(is_heir, tf.bitwise.bitwise_xor(self._admitted.keys(rows), _SCRAMBLE), ids)

    # Training.

    def learn(self, keys: tf.Tensor) -> None:
        """Counts all keys of one call of a layer, and admits those that are due."""
        self._with_all_replicas(functools.partial(self._learn, holds=self._starts_use()), keys)
        if tf.inside_function():
            self._just_learned.add(tf.compat.v1.get_default_graph())

    def hold(self, get_keys: Callable[[], tf.Tensor]) -> None:
        """Holds the rows of a call that admits nothing, if a gradient is taken through them."""
        self._just_learned.discard(tf.compat.v1.get_default_graph())
        if self._starts_use():
            self._with_all_replicas(self._hold, get_keys())

    def _starts_use(self) -> bool:
        """Whether a gradient may come back to the rows that are looked up now."""
        if not self._tables or not is_recording_gradients():
            return False
        if not tf.distribute.has_strategy():  # Replicas have a tape each, and need an optimizer.
            self._in_use.note_tape(copies(self._tables[0][0].variable())[0])
        return True

    def _hold(self, keys: tf.Tensor) -> None:
        rows = self._admitted.find(keys)
        self._in_use.add(masked(rows, rows >= 0))

    def _with_all_replicas(self, work: Callable[[tf.Tensor], None], keys: tf.Tensor) -> None:
        """Does the work once, on the keys of all replicas, so that they agree."""
        keys = masked(keys, tf.not_equal(keys, ABSENT_ID))
        replica = tf.distribute.get_replica_context()
        if replica is None or replica.num_replicas_in_sync == 1:
            work(keys)
        else:
            everyone = replica.all_gather(keys, 0)
            replica.merge_call(lambda _, gathered: work(copies(gathered)[0]), (everyone,))

    def _learn(self, keys: tf.Tensor, holds: bool) -> None:
        now = self._totals[0]
        distinct, places, counts = tf.unique_with_counts(keys, tf.int64)
        times = tf.range(now, now + tf.size(keys, tf.int64))
        times = tf.math.unsorted_segment_max(times, places, tf.size(distinct))
        seen, found = Sightings(distinct, counts, times), self._admitted.find(distinct)
        is_known = found >= 0
        known_rows, new = masked(found, is_known), seen.only(~is_known)
        self._admitted.count(known_rows, seen.only(is_known))

        start = self._in_use.start(now, note=holds)
        seen_since = tf.size(known_rows) + tf.cast(tf.minimum(now - start, self.capacity), tf.int32)
        rows_for = functools.partial(self._rows_to_give, start=start, seen=seen_since)
        if self._waiting:
            rows, admitted = self._let_wait(self._waiting, new, rows_for)
        else:
            rows = rows_for(tf.size(new.keys))
            admitted = new.first(tf.size(rows))
        evicted = self._admitted.admit(rows, admitted)
        if not self._unresettable():
            for table, first_row, _ in self._tables:
                table.reset(first_row, evicted)

        added = tf.cast(tf.stack([tf.size(keys), tf.size(rows), tf.size(evicted)]), tf.int64)
        for totals in copies(self._totals):
            totals.assign_add(added, read_value=False)

    def _let_wait(
        self, waiting: IdMap, new: Sightings, rows_for: Callable[[tf.Tensor], tf.Tensor]
    ) -> tuple[tf.Tensor, Sightings]:
        """Rows, and the keys that get them: those seen often enough. The other new ones wait."""
        places = waiting.find(new.keys)
        waited = places >= 0
        earlier = tf.where(waited, waiting.counts(tf.maximum(places, 0)), np.int64(0))
        in_all = new._replace(counts=new.counts + earlier)
        is_due = in_all.counts >= self._min_count
        due = tf.cast(is_due, tf.int32)
        rows = rows_for(tf.reduce_sum(due))
        is_admitted = is_due & (tf.cumsum(due) <= tf.size(rows))

        waiting.release(masked(places, waited & is_admitted))
        waits_on = waited & ~is_admitted
        waiting.count(masked(places, waits_on), new.only(waits_on))
        arrivals = new.only(~waited & ~is_admitted).first(waiting.capacity)
        free_places, _ = waiting.lowest(tf.size(arrivals.keys))
        waiting.admit(free_places, arrivals)
        return rows, in_all.only(is_admitted)

    def _rows_to_give(self, wanted: tf.Tensor, start: tf.Tensor, seen: tf.Tensor) -> tf.Tensor:
        """Up to `wanted` rows, the least deserving first. None is in use.

        At most `seen` rows were seen from the time `start` on.
        """
        if self._unresettable():
            rows, times = self._admitted.lowest(wanted)
            return masked(rows, times < 0)
        # As many more are looked at as may be in use among them. By time, those seen come last.
        count = wanted + self._in_use.count()
        if self._admitted.by_count:
            count += seen
        rows, times = self._admitted.lowest(count)
        return masked(rows, (times < start) & ~self._in_use.holds(rows))[:wanted]

    # Warm starts and reports.

    def rows_from(self, other: "DynamicVocabulary") -> np.ndarray:
        """For each id, the other's id that it is to take over, or -1."""
        return np.append(self._admitted.rows_from(other._admitted), other.capacity)

    def take_over(self, other: "DynamicVocabulary") -> None:
        for ours, theirs in zip(self.maps, other.maps, strict=False):
            ours.take_over(theirs)
        sightings, admissions, _ = other._totals.numpy()
        held = np.count_nonzero(self._admitted.contents().keys != ABSENT_ID)
        self._totals.assign([sightings, admissions, admissions - held])

    def __str__(self) -> str:
        _, admitted, evicted = self._totals.numpy()
        fill = f"{admitted - evicted:,} of {self.capacity:,} rows in use"
        text = f"{fill}, {admitted:,} admitted, {evicted:,} evicted"
        if columns := self._unresettable():
            return f"{text}. It evicts none, since the weights of {columns[0]} cannot be reset"
        return text
