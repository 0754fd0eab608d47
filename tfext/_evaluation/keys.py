"""The fields that `group` and `slices` name, as a number for each row."""

import contextlib
import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._core import Field, if_else
from tfext._learning import numbers_or_none
from tfext._reading import (
    Notation,
    Problems,
    convert_cells,
    is_list,
    is_text,
    lengths_of,
    only_values,
)

_MAX_LISTED_FRACTIONS = 20
_RANGES = 10


class Slices(NamedTuple):
    """The slices of one field. A row is in one for each value that it has, or in that for none.

    Attributes:
        values: Each slice's value as text. The last is null.
        is_ordered: Whether the values are numbers or times, in rising order.
        rows: The row of each membership.
        codes: The slice of each membership.
    """

    values: pa.Array
    is_ordered: bool
    rows: np.ndarray
    codes: np.ndarray


def groups_of(key: str, cells: pa.ChunkedArray, notation: Notation) -> tuple[np.ndarray, int]:
    """Each row's group, and how many rows have none. Each of those gets a group of its own."""
    codes, values = _coded(key, single_values("group", key, cells), notation)
    alone = np.flatnonzero(codes == len(values))
    codes[alone] += np.arange(len(alone), dtype=codes.dtype)
    return codes, len(alone)


def single_values(argument: str, key: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The one value of each row, which a file such as a TFRecord may hold in a list."""
    if not is_list(cells.type):
        return cells
    lists = cells.combine_chunks()
    if lengths_of(lists).max(initial=0) > 1:
        raise ValueError(f"`{argument}` needs one value for a row, but {key!r} holds several.")
    return pa.chunked_array([only_values(lists)])


def slices_of(key: str, cells: pa.ChunkedArray, notation: Notation) -> Slices:
    """A slice for each value, or for each tenth of the rows if the values are many fractions."""
    count, has_lists = len(cells), is_list(cells.type)
    rows = np.arange(count, dtype=np.uint32)
    while is_list(cells.type):
        rows, cells = np.repeat(rows, lengths_of(cells.combine_chunks())), pc.list_flatten(cells)
    codes, values = _coded(key, cells, notation)
    numbers = _as_numbers(key, values, notation)
    if numbers is None:
        order = pc.sort_indices(values).to_numpy()
    else:
        order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
    if numbers is not None and len(order) > _MAX_LISTED_FRACTIONS and (numbers % 1 > 0).any():
        places, texts = _ranges(numbers[order], np.bincount(codes)[order])
    else:
        places, texts = np.arange(len(order)), _as_text(key, values.take(order))
    by_code = np.full(len(values) + 1, len(texts), np.uint32)
    by_code[order] = places
    codes = by_code[codes]
    if has_lists:
        rows, codes = _memberships(rows, codes, count, len(texts))
    is_ordered = numbers is not None or pa.types.is_temporal(values.type)
    return Slices(pa.concat_arrays([texts, pa.nulls(1, texts.type)]), is_ordered, rows, codes)


def _as_text(key: str, values: pa.Array) -> pa.Array:
    """The text of values that are not null, as a column of strings would read them."""
    if pa.types.is_floating(values.type):
        plain = (np.format_float_positional(each, trim="-") for each in values.to_numpy())
        return pa.array(plain, pa.string())
    if not is_text(values.type):
        values = convert_cells(values, Field(key, tf.string, ()), Notation(), Problems())
    with contextlib.suppress(pa.ArrowInvalid):
        return values.cast(pa.string())
    return pa.array([each.decode(errors="backslashreplace") for each in values.to_pylist()])


def _coded(key: str, cells: pa.ChunkedArray, notation: Notation) -> tuple[np.ndarray, pa.Array]:
    """Each cell's place among the distinct values, and those. No value has the place after them."""
    if isinstance(cells.type, pa.BaseExtensionType):
        cells = pa.chunked_array([chunk.storage for chunk in cells.chunks])
    if pa.types.is_struct(cells.type) and [end.name for end in cells.type] == ["left", "right"]:
        ends = (end.cast(pa.string()) for end in cells.flatten())  # What `pandas.cut` makes.
        cells = pc.binary_join_element_wise(*ends, " to ")
    if cells.type.num_fields:
        raise ValueError(f"{key!r} is a struct or a map. Name one of its fields, as in '{key}.id'.")
    if is_text(cells.type):
        cells = notation.without_missing(cells)
    if pa.types.is_floating(cells.type):
        cells = pc.add(cells.cast(pa.float32()) if cells.type == pa.float16() else cells, 0)
        cells = if_else(pc.is_nan(cells), None, cells)  # Adding 0 has made -0.0 into 0.0.
    elif is_text(cells.type) or pa.types.is_null(cells.type):
        cells = cells.cast(pa.large_binary())
    coded = cells.dictionary_encode().combine_chunks()
    values = coded.dictionary
    codes = coded.indices.fill_null(len(values)).to_numpy().astype(np.uint32)
    if is_text(values.type) and (empty := values.index(b"").as_py()) >= 0:  # It is no value.
        codes[codes == empty] = len(values)
    return codes, values


def _as_numbers(key: str, values: pa.Array, notation: Notation) -> np.ndarray | None:
    """The values if they are numbers, which in CSV are text. A word for no value is NaN."""
    if pa.types.is_floating(values.type):
        return values.to_numpy()
    if pa.types.is_temporal(values.type):
        return None
    # The file's own words for no value are gone, and bytes could not be searched for them.
    numbers = numbers_or_none(key, values, dataclasses.replace(notation, missing=()))
    if numbers is None or numbers.null_count == len(numbers):
        return None
    return numbers.to_numpy(zero_copy_only=False)


def _ranges(numbers: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """The range of each of some rising numbers, and the text of each range."""
    ranks = np.arange(1, _RANGES) * counts.sum() / _RANGES
    cuts = np.unique(numbers[np.searchsorted(np.cumsum(counts), ranks, "right")])
    for digits in range(3, 18):  # As few as keep the cuts apart, and near where they were.
        edges = np.array([float(f"{cut:.{digits}g}") for cut in cuts], numbers.dtype)
        if (abs(edges - cuts) <= np.diff(cuts).min(initial=np.inf) / 20).all():
            break
    texts = [np.format_float_positional(edge, trim="-") for edge in edges]
    inner = [f"{low} to below {high}" for low, high in itertools.pairwise(texts)]
    ranges = pa.array([f"below {texts[0]}", *inner, f"{texts[-1]} and above"])
    return np.searchsorted(edges, numbers, "right"), ranges


def _memberships(
    rows: np.ndarray, codes: np.ndarray, count: int, none: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of a row and a value once, and each row that has no value with the code `none`."""
    pairs = np.unique((rows.astype(np.int64) << 32 | codes)[codes != none])
    without = np.flatnonzero(np.bincount(pairs >> 32, minlength=count) == 0)
    pairs = np.append(pairs, without << 32 | none)
    return (pairs >> 32).astype(np.uint32), pairs.astype(np.uint32)
