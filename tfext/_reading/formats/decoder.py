"""How one file becomes Arrow batches: the interface behind every format."""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext._core import fold
from tfext._reading.formats.errors import Problems
from tfext._reading.formats.notation import Notation

Keys = Mapping[str, tf.DType]
"""The fields to read, each with the dtype that it is meant to become."""

UNIT = b"tfext.unit"
"""In a field's metadata: what its numbers count, which must be the same in every file."""


class Bounds(NamedTuple):
    """What a file tells of a field's values in some rows. All are null if `least` is."""

    least: pa.Scalar
    greatest: pa.Scalar
    has_nulls: bool


class Pruning(NamedTuple):
    """Says which runs of rows may match, given a schema and the bounds of some `keys` in each."""

    keys: Sequence[str]
    may_match: Callable[[pa.Schema, list[dict[str, Bounds]]], list[bool]]


class Piece(NamedTuple):
    """A run of a file's rows that can be read without the others.

    Attributes:
        start: Where it starts, in the decoder's own unit: a byte, a row group or a row.
        stop: Where the next piece starts.
        size: About how many bytes it has.
        rows: How many rows it has or, unless `is_exact`, about how many.
    """

    start: int
    stop: int
    size: int
    rows: int
    is_exact: bool = True


@dataclasses.dataclass(frozen=True)
class RowBlock:
    """Rows that follow each other in a file.

    Attributes:
        batch: The fields that were asked for, in the types that the file stores.
        problems: The rows that could not be decoded. Their cells are null.
        is_empty: Marks the rows that have nothing in any field, where a format can have such.
        pruned: How many rows were passed over, if the block has none of its own.
    """

    batch: pa.RecordBatch
    problems: Problems = dataclasses.field(default_factory=dict)
    is_empty: np.ndarray | None = None
    pruned: int = 0


class Decoder(abc.ABC):
    """Reads one file, or one table in memory."""

    missing: Sequence[str] = ()  # The words that its format's options say mean no value.

    def notation(self) -> Notation:
        """How the file writes values as text."""
        return Notation(missing=self.missing)

    @abc.abstractmethod
    def field_names(self) -> list[str]:
        """The key of each field that the start of the file shows; none if it is empty."""

    @abc.abstractmethod
    def schema(self, keys: Sequence[str]) -> pa.Schema | None:
        """The type of each key, or None if the file is empty."""

    @abc.abstractmethod
    def blocks(
        self, keys: Keys, piece: Piece | None = None, pruning: Pruning | None = None
    ) -> Iterator[RowBlock]:
        """Yields the rows of the file or of one `piece` in order, a bounded number at a time."""

    def stores(self, keys: Collection[str]) -> list[str]:
        """Those of `keys` that are fields of the file."""
        names = set(map(fold, self.field_names()))
        return [key for key in keys if fold(key) in names]

    def pieces(self, keys: Sequence[str], count: int) -> list[Piece]:
        """Cuts the file into at most `count` pieces. Gives none if it can only be read whole."""
        return []

    def num_rows(self) -> int | None:
        """The number of rows, if that is known without reading them."""
        return None

    def estimate_rows(self) -> float | None:
        """About the number of rows, from a small part of the file."""
        return self.num_rows()

    def footprint(self, keys: Sequence[str], piece: Piece | None) -> tuple[int, dict[str, Bounds]]:
        """About the memory that reading takes, and the bounds of the first rows' values."""
        return 0, {}


def even_ranges(length: int, count: int) -> list[range]:
    """Cuts `range(length)` into at most `count` ranges of about one size, none of them empty."""
    edges = sorted({length * number // count for number in range(count + 1)})
    return [range(start, stop) for start, stop in itertools.pairwise(edges)]
