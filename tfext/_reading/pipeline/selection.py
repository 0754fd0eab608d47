"""The options that choose rows, which all functions that read a source share."""

import inspect
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import pair, suggest, whole_number, words
from tfext._reading.formats import Chunk, Decoder, Fragment, Problems
from tfext._reading.formats.arrays import is_list
from tfext._reading.pipeline.convert import ConvertStage, fill
from tfext._reading.pipeline.spec import Labels
from tfext._reading.pipeline.splits import (
    SplitByKey,
    SplitByPosition,
    file_identity,
    fraction,
    scramble,
)
from tfext._reading.pipeline.targets import make_target
from tfext._reading.pipeline.where import Where

Shares = Mapping[Any, Any]
"""The share to keep of each value of the label, perhaps within a dict by the label's name."""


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
        for name in options.keys() - names.keys():
            hint = suggest(name, names, "options that choose rows")
            raise TypeError(f"{function}() has no argument {name!r}. {hint}")
        return cls(**options)

    def side(self, has_several_files: bool) -> SplitByKey | SplitByPosition | None:
        """The filter for `split`, unless that keeps every row."""
        if self.split and self.split_by:
            return SplitByKey(*self.split, self.split_by)
        if self.split and self.split != (0, 1):
            return SplitByPosition(*self.split, has_several_files)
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
    words("split_by", keys := [by] if isinstance(by, str) else by)
    return sorted(set(keys))


class Sample:
    """A filter by which a row's fate depends on the seed, its file and its position alone."""

    uses_positions = True

    def __init__(self, sample: Shares, label: Labels, seed: int) -> None:
        if label is None:
            raise ValueError("`sample` needs a `label`, by whose values it keeps rows.")
        task = None
        if isinstance(label, Mapping):
            if not (isinstance(sample, Mapping) and len(sample) == 1 and [*sample][0] in label):
                raise ValueError(
                    f"With several labels, `sample` names one, as in {{{next(iter(label), '')!r}: "
                    f"{{0: 0.1}}}}. Received: sample={sample!r}"
                )
            [(task, sample)] = sample.items()
            label = label[task]
        if not (isinstance(sample, Mapping) and all(map(_is_entry, sample, sample.values()))):
            raise ValueError(
                "`sample` must map values of the label to the shares to keep, above 0 and at most "
                f"1, as in {{0: 0.1}}. Received: sample={sample!r}"
            )
        # One of several labels may be optional. If it is not, reading reports the row.
        self._target = make_target("label", label, task, is_optional=task is not None)
        self._numbers = {k: share for k, share in sample.items() if not isinstance(k, str)}
        self._words = {k: share for k, share in sample.items() if isinstance(k, str)}
        self._seed = scramble(np.array([seed % 2**64], np.uint64), 1)
        self._salts: dict[Decoder, np.ndarray] = {}
        self.keys = [field.key for field in self._target.inputs.values()]

    def prepare(self, first: Fragment, stored: pa.Schema) -> None:
        """Prepares for the types that a source stores, or raises if the shares do not fit them."""
        target = self._target
        self._convert = ConvertStage(target.inputs, first, stored)
        if self._words and [field.dtype for field in target.inputs.values()] != [tf.string]:
            raise ValueError(
                f"`sample` names {[*self._words]}, but the label is a number. Name it as one."
            )
        if self._numbers and target.build(self._convert.schema).shape != ():
            raise ValueError("`sample` needs a label of one number per row, or its text.")
        if unknown := [each for each in [*self._numbers, *self._words] if not target.may_be(each)]:
            raise ValueError(
                f"`sample` names {unknown}, which the label's column never gives. Name a category "
                "by its text, or by its id, which counts from 0."
            )

    def mask(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        converted = self._convert(chunk)
        problems |= converted.problems
        columns = {
            name: fill(converted.batch[name], field, "label", problems)
            for name, field in self._target.inputs.items()
        }
        if self._numbers:
            columns[self._target.name] = self._target.compute(columns, problems)
        return fraction(scramble(chunk.rows, self._salt(chunk.fragment))) < self.shares(columns)

    def shares(self, columns: Mapping[str, pa.Array]) -> np.ndarray:
        """The chance that each row had of being kept, from the label and its inputs."""
        raw = columns[next(iter(self._target.inputs))]
        shares = np.ones(len(raw))
        for number, share in self._numbers.items():
            labels = columns[self._target.name].to_numpy(zero_copy_only=False)
            shares[labels == (np.float32(number) if labels.dtype == np.float32 else number)] = share
        for word, share in self._words.items():
            values = raw.flatten() if is_list(raw.type) else raw
            found = pc.indices_nonzero(pc.equal(values, word.encode()))
            if is_list(raw.type):
                found = pc.list_parent_indices(raw).take(found)
            shares[found.to_numpy()] = share
        return shares

    def _salt(self, fragment: Fragment) -> np.ndarray:
        if fragment.decoder not in self._salts:
            self._salts[fragment.decoder] = self._seed ^ np.uint64(file_identity(fragment))
        return self._salts[fragment.decoder]


def _is_entry(value: object, share: object) -> bool:
    is_share = isinstance(share, numbers.Real) and 0 < float(share) <= 1
    return is_share and isinstance(value, str | numbers.Real | np.bool_)
