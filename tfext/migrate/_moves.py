"""What a warm start is going to do, collected before anything changes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfext._tables import copies, fetch, rows_at_once, shard_of, write_rows

Step: TypeAlias = Callable[[], object]


class Move(NamedTuple):
    """Entries of one variable that go to another: all, or `sources` to `places` along an axis."""

    new: keras.Variable
    old: keras.Variable
    places: np.ndarray | None = None
    sources: np.ndarray | None = None
    axis: int = 0
    clears: bool = False  # Whether the entries that get nothing become zero.

    def run(self) -> None:
        if self.places is None:
            self.new.assign(self.old.numpy())
            return
        if self.clears:
            self.new.assign(tf.zeros(self.new.shape, self.new.dtype))
        if self.axis == 0:
            new, old = self.new.value, self.old.value
            read = functools.partial(fetch, old) if shard_of(old) else copies(old)[0].sparse_read
            self.by_pieces(read, functools.partial(write_rows, new))
        else:
            values, earlier = self.new.numpy(), self.old.numpy().swapaxes(0, self.axis)
            values.swapaxes(0, self.axis)[self.places] = earlier[self.sources]
            self.new.assign(values)

    def by_pieces(
        self,
        read: Callable[[tf.Tensor], tf.Tensor],
        write: Callable[[tf.Tensor, tf.Tensor], None],
    ) -> None:
        """Moves rows without a copy of a whole table. A worker reads only those it is to hold."""
        places, sources = np.asarray(self.places), np.asarray(self.sources)
        step = rows_at_once(self.new.shape)
        for start in range(0, len(places), step):
            to, of = (tf.constant(each[start : start + step]) for each in (places, sources))
            if shard := shard_of(self.new):
                to, of = (tf.boolean_mask(each, shard.owns(to)) for each in (to, of))
            write(to, read(of))

    def of_state(self, new: keras.Variable, old: keras.Variable) -> "Move":
        """The same move between two variables of optimizers, which may lack the moved axis."""
        along = slice(self.axis, self.axis + 1)
        if new.shape[along] != self.new.shape[along]:
            return Move(new, old)
        return self._replace(new=new, old=old, clears=False)


@dataclasses.dataclass(frozen=True)
class Change:
    """How many of a column's rows, or without any its outputs, were kept, are new or are gone."""

    layer: str
    column: str
    kept: int
    new: int
    dropped: int
    note: str = ""


@dataclasses.dataclass
class Transfer:
    """The steps that give a model its weights, and what is to be reported of them."""

    steps: list[Step] = dataclasses.field(default_factory=list)
    moves: list[Move] = dataclasses.field(default_factory=list)  # For the optimizer to follow.
    changes: list[Change] = dataclasses.field(default_factory=list)
    # The old row of each new one, by variable and first row, since columns may share a table.
    row_maps: dict[tuple[int, int], np.ndarray] = dataclasses.field(default_factory=dict)

    def add(self, move: Move, step: Step | None = None) -> None:
        """Adds a move, which `step` makes if its own `run` cannot."""
        self.steps.append(step or move.run)
        self.moves.append(move)
