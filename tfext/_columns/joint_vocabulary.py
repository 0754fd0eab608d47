"""The small vocabularies of a wide layer as one lookup table, for an export.

TensorFlow traces three functions to save each table, and passes it through every signature. A
request also takes an op for each.
"""

from collections.abc import Iterable
from typing import Self

import tensorflow as tf

from tfext._columns.bases import CategoricalColumn
from tfext._columns.protocol import Column
from tfext._columns.running import Joined, as_text
from tfext._columns.vocabulary import KEEP_BYTES, VocabularyListCategoricalColumn
from tfext._core import ABSENT_ID

_MIN_COLUMNS = 32  # With fewer, joining each value to its prefix costs more than it saves.
_MAX_WORDS = 10_000


class JointVocabulary:
    """Holds each word behind the number of its column, as in "3:red"."""

    def __init__(self, columns: list[VocabularyListCategoricalColumn]) -> None:
        self._prefixes: dict[CategoricalColumn, str] = {c: f"{n}:" for n, c in enumerate(columns)}
        words = [f"{self._prefixes[c]}{word}" for c in columns for word in c.vocabulary_list]
        positions = [at for column in columns for at in range(len(column.vocabulary_list))]
        initializer = tf.lookup.KeyValueTensorInitializer(
            [word.encode(errors=KEEP_BYTES) for word in words], positions, tf.string, tf.int64
        )
        self.table = tf.lookup.StaticHashTable(initializer, ABSENT_ID)

    @classmethod
    def of(cls, columns: Iterable[Column]) -> Self | None:
        """That of the small vocabularies among these columns, if they are many."""
        listing = [c for c in columns if isinstance(c, VocabularyListCategoricalColumn)]
        small = [column for column in listing if len(column.vocabulary_list) <= _MAX_WORDS]
        return cls(small) if len(small) >= _MIN_COLUMNS else None

    def positions(self, joined: Joined) -> tf.Tensor | None:
        """Each value's place in its column's vocabulary, or its default. None for other columns."""
        prefixes = [self._prefixes.get(column) for column in joined.columns]
        if None in prefixes:
            return None
        values = joined.values if joined.values.dtype == tf.string else joined.integers
        found = self.table.lookup(tf.add(tf.gather(prefixes, joined.owners), as_text(values)))
        defaults = joined.spread([column.default_value for column in joined.columns])
        return tf.where(found < 0, defaults, found)
