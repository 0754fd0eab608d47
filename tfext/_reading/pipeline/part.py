"""One file or table: the fields that its folders give, and which of its rows are wanted."""

import abc
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
import re
import urllib.parse
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tfext._core.spelling import fold, show, some
from tfext._reading.formats import files
from tfext._reading.formats.arrays import element_type
from tfext._reading.formats.format import DataError, Format, Pruning, Reject, error_context
from tfext._reading.pipeline.convert import Problems

_FOLDER = re.compile(r"([^/\\=]+)=([^/\\]*)[/\\]")
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_COUNTED_AT_ONCE = 1 << 20


class Filter(abc.ABC):
    """A choice among rows, by their positions in their file and by some of their fields."""

    keys: Sequence[str] = ()
    uses_positions: ClassVar[bool] = True

    @abc.abstractmethod
    def mask(
        self, part: "Part", rows: np.ndarray, stored: pa.RecordBatch, problems: Problems
    ) -> np.ndarray:
        """Whether to keep each row. Those that cannot be judged are entered in `problems`."""

    def check(self, part: "Part", schema: pa.Schema) -> None:  # noqa: B027
        """Prepares for, or refuses, the types that the first file stores."""

    def pruning(self, part: "Part") -> Pruning | None:
        """How to tell from bounds of their values that some rows need not be read."""
        return None


@dataclasses.dataclass
class Part:
    """One file, or a table in memory.

    Attributes:
        size: In bytes.
        keys: All fields that are read from it.
        never_stored: Those that files are known not to hold where their folders give them.
        filters: What chooses its rows.
        counted: How many rows it stored when a dataset's length was worked out.
    """

    name: str
    location: Any
    format: Format
    size: int
    keys: Sequence[str]
    never_stored: frozenset[str] = frozenset()
    filters: Sequence[Filter] = ()
    counted: int | None = None

    @property
    def is_file(self) -> bool:
        return isinstance(self.location, str)

    @property
    def folder_keys(self) -> list[str]:
        return [urllib.parse.unquote(key) for key, _ in _FOLDER.findall(self.name)]

    def folder_values(self, keys: Iterable[str]) -> dict[str, str | None]:
        """The text that the innermost folder named `key=value` gives each key, if there is one."""
        texts = {fold(urllib.parse.unquote(k)): text for k, text in _FOLDER.findall(self.name)}
        found = {key: texts[fold(key)] for key in keys if fold(key) in texts}
        return {k: None if v == _NULL_FOLDER else urllib.parse.unquote(v) for k, v in found.items()}

    @functools.cached_property
    def supplied(self) -> dict[str, str | None]:
        """The fields that come from its folders, since the file lacks them."""
        values = self.folder_values(self.keys)
        others = [key for key in self.keys if key not in values]

        def is_stored(key: str) -> bool:
            with contextlib.suppress(DataError):
                schema = self.format._schema(self.location, [*others, key])
                return schema is not None and element_type(schema.field(key).type) != pa.null()
            return False

        return {k: v for k, v in values.items() if k in self.never_stored or not is_stored(k)}

    def schema(self) -> pa.Schema | None:
        """The type of each key, or None if the file is empty."""
        with error_context(self.name):
            own = [key for key in self.keys if key not in self.supplied]
            try:
                stored = self.format._schema(self.location, own)
            except DataError as fault:
                given = self.folder_keys
                if not (given and "has no field" in str(fault)):
                    raise
                raise DataError(f"{fault} Its folders give {some(map(show, given), 12)}.") from None
        supplied = [(key, pa.string()) for key in self.supplied]
        return None if stored is None else pa.schema([*stored, *supplied])

    @functools.cached_property
    def salt(self) -> int:
        """A number that tells files apart, and stays when they move or others join them.

        It comes from the name and the `key=value` folders right above. Other folders change with a
        move, so there the start of the contents tells files of one name apart.
        """
        if not self.is_file:
            return 0
        tail = re.findall(r"(?:[^/]*=[^/]*/)*[^/]*$", self.location)[0]
        start = b"" if "/" in tail else files.fingerprint(self.location, self.format._is_text)
        return int.from_bytes(hashlib.sha256(os.fsencode(tail) + start).digest()[:8], "little")

    def count(self, limit: int) -> tuple[int, int] | None:
        """How many rows it yields and how many were judged, if none must be read to know it."""
        with error_context(self.name):
            if (filters := self.undecided_filters()) is None:
                return 0, 0
            if any(each.keys for each in filters):
                return None
            self.counted = stored = self.format._count(self.location)
            if stored is None or (filters and stored > limit):
                return None
            if not filters:
                return stored, 0
            edges = itertools.pairwise([*range(0, stored, _COUNTED_AT_ONCE), stored])
            return sum(len(self.choose(filters, np.arange(*edge))) for edge in edges), stored

    def with_supplied(self, stored: pa.RecordBatch) -> pa.RecordBatch:
        for key, text in self.supplied.items():
            stored = stored.append_column(key, pa.repeat(pa.scalar(text, pa.string()), len(stored)))
        return stored

    def undecided_filters(self) -> list[Filter] | None:
        """The filters that its folders do not decide. None if they decide against all its rows."""
        undecided = []
        for each in self.filters:
            if each.uses_positions or not self.supplied.keys() >= set(each.keys):
                undecided.append(each)
                continue
            problems: Problems = {}
            row = self.with_supplied(pa.record_batch({"": [None]}))
            [is_kept] = each.mask(self, np.zeros(1, np.int64), row, problems)
            if problems:
                undecided.append(each)
            elif not is_kept:
                return None
        return undecided

    def choose(
        self,
        filters: Sequence[Filter],
        rows: np.ndarray,
        stored: Any = None,
        reject: Reject = lambda _: None,
    ) -> np.ndarray:
        """Those of the `rows`, which `stored` holds, that all filters keep."""
        start = rows[0]
        for each in filters:
            if len(rows):
                problems: Problems = {}
                seen = stored.select(list(each.keys)).take(rows - start) if each.keys else None
                kept = each.mask(self, rows, seen, problems)
                rows = rows[kept & without(problems, rows, reject)]
        return rows


def without(problems: Problems, rows: np.ndarray, reject: Reject) -> np.ndarray:
    """Rejects the bad ones among `rows`, and returns a mask of the others."""
    good = np.ones(len(rows), bool)
    for place in sorted(problems):
        reject(f"row {rows[place] + 1}: {problems[place]}")
        good[place] = False
    return good
