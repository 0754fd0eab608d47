"""`history`: for each event, the earlier ones of its user, as lists."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext._core import ABSENT_ID, fold, if_else, in_memory, one_of, whole_number, words
from tfext._learning.typed import sortable_times, typed_table
from tfext._reading import (
    Format,
    Selection,
    element_type,
    field_names,
    is_list,
    is_text,
    offsets_of,
    scan,
)

_VALUES_AT_ONCE = 1 << 22  # In the lists of one chunk of the result.


def history(
    events: object,
    *,
    by: str | Sequence[str],
    time: str,
    fields: str | Sequence[str],
    length: int,
    day_first: bool | None = None,
    format: Format | None = None,
    **options: Any,
) -> pa.Table:
    """The events, each with lists of what came before it, such as a user's last items.

    Row `i` of the result is row `i` of `events`, which need not be sorted. It has all their fields
    and, for each of `fields`, a list `<field>_history` with the oldest event first.

    Only strictly earlier events count, so events at one time never see each other. Later events
    see those in the order of their values, with the fields taken alphabetically. A row without a
    key or a time (null, NaN, "" or -1) has an empty history, and is in no other's. Spaces around a
    key do not count. A missing value keeps its place as null, so the lists of a row are aligned.

    >>> events = {"user": ["a", "b", "a", "a"], "day": [3, 1, 1, 2], "item": [30, 7, 10, 20]}
    >>> rows = tfext.data.history(events, by="user", time="day", fields=["item"], length=5)
    >>> rows["item_history"].to_pylist()
    [[10, 20], [], [], [10]]

    Args:
        events: Any source of `read`. It has to fit in memory. A field of a CSV file becomes
            numbers if all its cells are, or are words for none such as `NA`. Else it stays text,
            as one in `Csv(verbatim=...)` does. Name a word such as `?` in `Csv(missing=...)`.
        by: The field, or the fields, whose values an event shares with those in its history.
        time: A field of numbers, timestamps, or dates in any spelling that `fc.time_part` reads.
        fields: The fields to make lists of.
        length: How many of the latest events a list holds at most.
        day_first: Whether 01/02/2024 is in February. By default the other dates have to show it.
        format: As for `read`.
        **options: Those of `read` that choose rows, such as `where`. Other rows are in no history.

    Raises:
        ValueError: A field is missing, one of `fields` has a stray word among its numbers, or a
            time cannot be read or could mean several.
    """
    by, fields = _names("by", by), _names("fields", fields)
    words("time", [time])
    length = whole_number("length", length)
    one_of("day_first", day_first, [None, True, False])
    selection, events = Selection.of("history", options), in_memory(events)
    names = [name for name in field_names(events, format, []) if name.strip()]
    spelled = {fold(name): name for name in names} | {name: name for name in names}
    key_of = {key: spelled.get(key) or spelled.get(fold(key), key) for key in [*by, time, *fields]}
    for field in fields:
        name = f"{field}_history"
        if fold(name) in spelled:
            raise ValueError(f"The events have a field {name!r} already. Drop or rename it.")
    keys = list(dict.fromkeys([*names, *key_of.values()]))
    rows = scan(events, keys, format, selection, keeps_totals=True)
    table = typed_table(rows, keys, strict=[key_of[field] for field in fields])

    groups = [_group_codes(key, table[key_of[key]]) for key in by]
    times = sortable_times(time, table[key_of[time]], day_first)
    values = table.select([key_of[field] for field in fields]).combine_chunks()
    # By the whole row, so that lists from several calls are aligned too.
    by_name = table.select(sorted(keys, key=fold)).columns
    ties = [each for each in by_name if not pa.types.is_nested(each.type)] + values.columns
    order, starts, counts = _earlier_events(groups, times, ties, length)
    for field, lists in zip(fields, _lists(values.take(order), starts, counts), strict=True):
        table = table.append_column(f"{field}_history", lists)
    return table


def _names(argument: str, given: str | Iterable[str]) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    words(argument, names)
    if not names:
        raise ValueError(f"`{argument}` is empty. Name at least one field.")
    return list(dict.fromkeys(names))


def _group_codes(key: str, values: pa.ChunkedArray) -> pa.Array:
    """A number for each distinct value, and null where `read` sees no category."""
    kind, flat = values.type, values.combine_chunks()
    if pa.types.is_nested(kind):
        raise ValueError(f"`by` names {key!r}, which holds {kind}. Name fields of one value a row.")
    if is_text(kind):
        flat = pc.ascii_trim_whitespace(flat.cast(pa.large_binary()).view(pa.large_string()))
        flat = if_else(pc.equal(pc.binary_length(flat), 0), None, flat)
    elif pa.types.is_signed_integer(kind) or pa.types.is_floating(kind):
        is_absent = pc.or_(flat.is_null(nan_is_null=True), pc.equal(flat, ABSENT_ID))
        flat = if_else(is_absent, None, flat)
    elif kind == pa.null():
        return pa.nulls(len(flat), pa.int32())
    return flat.dictionary_encode().indices


def _earlier_events(
    groups: list[pa.Array], times: pa.Array, ties: list[pa.ChunkedArray], length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that have a key and a time in order, and each row's run among them: start, size."""
    keys = [*groups, times]
    columns = [*keys, *filter(None, map(_tie_breaker, ties))]
    names = list(map(str, range(len(columns))))
    order = pc.sort_indices(pa.table(columns, names), [(name, "ascending") for name in names])
    is_placed = np.all([key.is_valid().to_numpy(zero_copy_only=False) for key in keys], axis=0)
    order = order.to_numpy().astype(np.int64)
    order = order[is_placed[order]]

    def first_of_run(keys: list[pa.Array]) -> np.ndarray:
        """For each place in the order, the first one that has the same keys."""
        is_first = np.zeros(len(order), bool)
        for key in keys:
            ordered = key.take(order).to_numpy()
            is_first[1:] |= ordered[1:] != ordered[:-1]
        return np.maximum.accumulate(np.where(is_first, np.arange(len(order)), 0))

    of_group = first_of_run(groups)
    stops = np.maximum(of_group, first_of_run([times]))
    starts, counts = np.zeros((2, len(times)), np.int64)
    counts[order] = np.minimum(stops - of_group, min(length, len(order)))
    starts[order] = stops - counts[order]
    return order, starts, counts


def _tie_breaker(values: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The values in a form that Arrow sorts, if there is one. Else ties keep the input's order."""
    kind = values.type
    is_flat_list = is_list(kind) and not pa.types.is_nested(kind.value_type)
    if is_flat_list and element_type(kind) != pa.null():
        text = values if is_text(kind.value_type) else values.cast(pa.list_(pa.string()))
        return pc.binary_join(text.cast(pa.list_(pa.binary())), b"\0")
    if kind == pa.float16():
        return values.cast(pa.float32())
    return None if pa.types.is_nested(kind) or kind == pa.null() else values


def _lists(ordered: pa.Table, starts: np.ndarray, counts: np.ndarray) -> list[pa.ChunkedArray]:
    """For each column, the lists of `counts` values from `starts` on."""
    ends = np.cumsum(counts)
    cuts = np.searchsorted(ends, np.arange(_VALUES_AT_ONCE, counts.sum(), _VALUES_AT_ONCE))
    chunks: list[list[pa.Array]] = [[] for _ in ordered.columns]
    for first, sizes in zip(np.split(starts, cuts), np.split(counts, cuts), strict=True):
        offsets = offsets_of(sizes)
        places = np.repeat(first - offsets[:-1], sizes) + np.arange(offsets[-1])
        for lists, values in zip(chunks, ordered.take(places).columns, strict=True):
            lists.append(pa.ListArray.from_arrays(offsets, values.combine_chunks()))
    return list(map(pa.chunked_array, chunks))
