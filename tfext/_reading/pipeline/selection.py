"""The options that choose rows, which all functions that read a source share."""

import inspect
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import Field, pair, suggest, whole_number, words
from tfext._reading.formats import Fragment, error_context
from tfext._reading.pipeline.convert import column_type
from tfext._reading.pipeline.filters import Filter, Sample, Shares, SplitByKey, SplitByPosition
from tfext._reading.pipeline.spec import Labels
from tfext._reading.pipeline.where import Where


class Selection:
    """Takes the arguments of `read` by these names, and checks them.

    Attributes:
        keys: The fields that choosing rows looks at.
        is_given: Whether any option was passed.
    """

    def __init__(
        self,
        *,
        where: pc.Expression | None = None,
        split: tuple[float, float] | None = None,
        split_by: str | Sequence[str] | None = None,
        sample: Shares | None = None,
        label: Labels = None,
        seed: int | None = None,
        shard: tuple[int, int] | None = None,
        skip_bad_rows: bool = False,
    ) -> None:
        seed = whole_number("seed", 0 if seed is None else seed, minimum=0)
        self.where = None if where is None else Where(where)
        self.split_by = _checked_split_by(split_by, split)
        self.split = None if split is None else _checked_split(split)
        self.sample = None if sample is None else Sample(sample, label, seed)
        self.shard = (0, 1) if shard is None else _checked_shard(shard)
        self.skip_bad_rows = skip_bad_rows
        self.keys = [
            *(self.where.keys if self.where else ()),
            *self.split_by,
            *(self.sample.keys if self.sample else ()),
        ]
        self.is_given = any([self.where, self.split, self.sample, shard, skip_bad_rows])

    @classmethod
    def of(cls, function: str, options: Mapping[str, Any]) -> Self:
        """From the `**options` of a function."""
        names = inspect.signature(cls).parameters
        for name in options:
            if name not in names:
                hint = suggest(name, names, "options that choose rows")
                raise TypeError(f"{function}() has no argument {name!r}. {hint}")
        return cls(**options)

    def prepare(self, first: Fragment, stored: pa.Schema) -> None:
        """Prepares for the types that a source stores, or raises if an option does not fit them."""
        with error_context(first.name):
            if self.where:
                self.where.check(first, stored)
            for key in self.split_by:
                column_type(Field(key, tf.string, (1,)), stored.field(key).type)
        if self.sample:
            self.sample.prepare(first, stored)

    def side(self, has_several_files: bool) -> Filter | None:
        """The filter for `split`, unless that keeps every row."""
        if self.split and self.split_by:
            return SplitByKey(self.split, self.split_by)
        if self.split and self.split != (0, 1):
            return SplitByPosition(self.split, has_several_files)
        return None


def _checked_shard(shard: object) -> tuple[int, int]:
    index, count = pair("shard", shard, "(index, count)")
    index, count = whole_number("shard[0]", index, minimum=0), whole_number("shard[1]", count)
    if index >= count:
        raise ValueError(f"`shard` is (index, count), with index below count. Received: {shard}")
    return index, count


def _checked_split(split: object) -> tuple[float, float]:
    start, stop = pair("split", split, "(start, stop), such as (0.0, 0.8)")
    are_numbers = all(isinstance(edge, numbers.Real) for edge in (start, stop))
    if not (are_numbers and 0 <= start < stop <= 1):
        raise ValueError(f"`split` needs 0 <= start < stop <= 1. Received: split={split}")
    return float(start), float(stop)


def _checked_split_by(by: str | Sequence[str] | None, split: object) -> list[str]:
    if by is None:
        return []
    if split is None or not by:
        raise ValueError(
            "`split_by` names the fields that decide a row's side of `split`, as in "
            "split=(0, 0.8), split_by='user'."
        )
    keys = [by] if isinstance(by, str) else by
    words("split_by", keys)
    return sorted(set(keys))
