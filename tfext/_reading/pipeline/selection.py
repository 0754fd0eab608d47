"""The select stage: the options that choose rows, their filters, and how a filter is applied.

Users compare models across years by these shards, splits and samples, so they must never change.
"""

import dataclasses
import hashlib
import inspect
import itertools
import numbers
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import Field, pair, suggest, whole_number, words
from tfext._reading.formats import (
    Chunk,
    Decoder,
    Fragment,
    Notation,
    Problems,
    error_context,
    files,
)
from tfext._reading.formats.arrays import is_list
from tfext._reading.pipeline.comparable import spelled_instants
from tfext._reading.pipeline.convert import ConvertStage, column_type, convert_cells, fill
from tfext._reading.pipeline.targets import Labels, make_target
from tfext._reading.pipeline.where import Where

Shares = Mapping[Any, Any]
"""The share to keep of each value of the label, perhaps within a dict by the label's name."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio.
_RUN = 128
_SHORT_FILE_ROWS = 3 * _RUN
_COUNTED_AT_ONCE = 1 << 20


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

    def side(self, has_several_files: bool) -> "Filter | None":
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


class Filter(Protocol):
    """A choice among rows, by their positions in their file or by some of their fields."""

    @property
    def keys(self) -> Sequence[str]:
        """The fields that it looks at."""

    @property
    def uses_positions(self) -> bool:
        """Whether it may tell apart two rows that are equal in those fields."""

    def mask(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        """Whether to keep each row. Those that cannot be judged are entered in `problems`."""


def filtered(filter: Filter, chunk: Chunk) -> Chunk:
    """The rows that a filter keeps, and with their problems those that it cannot judge."""
    problems: Problems = {}
    kept = np.array(filter.mask(chunk, problems))
    kept[list(problems)] = True
    return dataclasses.replace(chunk, problems=problems).filter(kept)


def undecided(filters: Sequence[Filter], fragment: Fragment) -> list[Filter] | None:
    """The filters that a fragment's folders do not decide. None if they rule out all its rows."""
    left = []
    for each in filters:
        if each.uses_positions or not fragment.supplied.keys() >= set(each.keys):
            left.append(each)
            continue
        cells = {key: pa.array([text], pa.string()) for key, text in fragment.supplied.items()}
        row = Chunk(pa.record_batch({"": [None], **cells}), fragment, np.zeros(1, np.int64), 1)
        problems: Problems = {}
        with error_context(fragment.name):
            [is_kept] = each.mask(row, problems)
        if problems:
            left.append(each)
        elif not is_kept:
            return None
    return left


def count_kept(filters: Sequence[Filter], fragment: Fragment, rows: int) -> int:
    """How many of a fragment's `rows` pass filters that go by positions alone."""
    total = 0
    for start in range(0, rows, _COUNTED_AT_ONCE):
        positions = np.arange(start, min(start + _COUNTED_AT_ONCE, rows))
        blank = pa.record_batch({"": pa.nulls(len(positions))})
        chunk = Chunk(blank, fragment, positions, len(positions))
        with error_context(fragment.name):
            total += int(np.all([each.mask(chunk, {}) for each in filters], axis=0).sum())
    return total


class RowShard:
    """Keeps every `count`th row of each file."""

    keys: Sequence[str] = ()
    uses_positions = True

    def __init__(self, index: int, count: int, fragments: Sequence[Fragment]) -> None:
        self.count = count
        # Each file starts with another shard, so that short files do not all favour the first.
        self.first_rows: Mapping[Decoder, int] = {
            fragment.decoder: (index + number) % count for number, fragment in enumerate(fragments)
        }

    def mask(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        return chunk.rows % self.count == self.first_rows[chunk.fragment.decoder]


def deal(
    fragments: list[Fragment], index: int, count: int
) -> tuple[list[Fragment], RowShard | None]:
    """A shard's fragments and, if there are too few to go round, the filter for its rows."""
    # By name, since workers that each list a folder may list it in any order.
    by_name = sorted(fragments, key=lambda fragment: fragment.name)
    if count > max(len(fragments), 1):
        return fragments, RowShard(index, count, by_name)
    own = set(by_name[index::count])
    return [fragment for fragment in fragments if fragment in own], None


class SplitByPosition:
    """Goes by a row's number alone, so that a table splits alike under any name, in any format.

    Many short files would then all lose the same few rows, or none. So in a source of several
    files, a short one goes by its first bytes too.
    """

    keys: Sequence[str] = ()
    uses_positions = True

    def __init__(self, side: tuple[float, float], has_several_files: bool) -> None:
        self._side, self._has_several_files = side, has_several_files
        self._salts: dict[Decoder, int] = {}

    def mask(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        # Multiples of the golden ratio fall evenly, so a short run of rows is split in nearly the
        # exact proportion. Each run starts at a random point, so no period of the data meets them.
        rows = chunk.rows
        starts = scramble(rows // _RUN, self._salt(chunk.fragment))
        return _falls_in(self._side, starts + rows.astype(np.uint64) * _GOLDEN)

    def _salt(self, fragment: Fragment) -> int:
        if self._has_several_files and fragment.decoder not in self._salts:
            is_short = _is_short(fragment.decoder)
            self._salts[fragment.decoder] = _digest(_first_bytes(fragment)) if is_short else 0
        return self._salts.get(fragment.decoder, 0)


class SplitByKey:
    """Goes by the values of some fields alone."""

    uses_positions = False

    def __init__(self, side: tuple[float, float], keys: Sequence[str]) -> None:
        self._side, self.keys = side, keys

    def mask(self, chunk: Chunk, problems: Problems) -> np.ndarray:
        bits = np.zeros(len(chunk.batch), np.uint64)
        for key in self.keys:
            texts = _key_text(chunk.batch[key], key, chunk.fragment.notation(key), problems)
            coded = texts.dictionary_encode()
            distinct = coded.dictionary.to_numpy(zero_copy_only=False)
            sums = np.fromiter(map(zlib.crc32, distinct), np.uint64, len(distinct))
            bits = scramble(sums[coded.indices.to_numpy()], bits)
        return _falls_in(self._side, bits)


def _key_text(column: pa.Array, key: str, notation: Notation, problems: Problems) -> pa.Array:
    """One text for all forms of a key: 7, 7.0 and `007`, True and `true`, those of an instant."""
    field = Field(key, tf.string, (1,))
    text = convert_cells(column, field, notation, problems).fill_null(b"")
    text = pc.ascii_trim_whitespace(notation.unpadded(text.view(pa.string())))
    if pc.any(pc.match_substring_regex(text, r"^\d{4}-\d\d-\d\d[T ]")).as_py():
        text = pc.coalesce(spelled_instants(text), text)
    text = pc.ascii_lower(text).view(pa.binary())
    return pc.replace_substring_regex(text, r"^(-?)0*(\d+)(\.0*)?$", r"\1\2")


def _falls_in(side: tuple[float, float], bits: np.ndarray) -> np.ndarray:
    """Whether each row's 64 random bits put it on a side of the split, which is part of [0, 1)."""
    start, stop = side
    points = fraction(bits)
    return (start <= points) & (points < stop)


class Sample:
    """A filter by which a row's fate depends on the seed, its file and its position alone."""

    uses_positions = True

    def __init__(self, sample: Shares, label: Labels, seed: int) -> None:
        if label is None:
            raise ValueError("`sample` needs a `label`, by whose values it keeps rows.")
        task = None
        if isinstance(label, Mapping):
            if not (isinstance(sample, Mapping) and len(sample) == 1 and set(sample) <= set(label)):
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
            self._salts[fragment.decoder] = self._seed ^ np.uint64(_file_identity(fragment))
        return self._salts[fragment.decoder]


def _is_entry(value: object, share: object) -> bool:
    is_share = isinstance(share, numbers.Real) and 0 < float(share) <= 1
    return is_share and isinstance(value, str | numbers.Real | np.bool_)


def scramble(numbers: np.ndarray, salt: int | np.ndarray) -> np.ndarray:
    """SplitMix64: 64 bits for each number, unrelated to those of any other number or salt."""
    bits = (numbers.astype(np.uint64) + np.uint64(1)) * _GOLDEN + np.asarray(salt, np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)


def fraction(bits: np.ndarray) -> np.ndarray:
    """A number from 0 to below 1 for each 64 bits."""
    return (bits >> np.uint64(11)) / 2**53


def _file_identity(fragment: Fragment) -> int:
    """A number that tells a file from others, and stays when they move or others join them.

    It comes from the name and the `key=value` folders right above. Other folders change with a
    move, so there the start of the contents tells files of one name apart.
    """
    if not fragment.is_file:
        return 0
    tail = re.findall(r"(?:[^/]*=[^/]*/)*[^/]*$", fragment.name)[0]
    return _digest(os.fsencode(tail) + (b"" if "/" in tail else _first_bytes(fragment)))


def _is_short(decoder: Decoder) -> bool:
    if (rows := decoder.num_rows()) is not None:
        return rows < _SHORT_FILE_ROWS
    totals = itertools.accumulate(len(block.batch) for block in decoder.blocks({}))
    return all(rows < _SHORT_FILE_ROWS for rows in totals)


def _first_bytes(fragment: Fragment) -> bytes:
    return files.fingerprint(fragment.name, fragment.decoder.notation().is_text)


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")
