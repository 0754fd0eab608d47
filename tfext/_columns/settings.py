"""What a column's numbers depend on beside its fingerprint: combiners, defaults, normalizers.

Every field of a column counts unless it is listed here, so a new one is checked by default. The
names of the fields are part of the saved format.
"""

import contextlib
import dataclasses
import hashlib
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import keras
import numpy as np

from tfext._columns.bases import is_column
from tfext._columns.crossed import CrossedColumn
from tfext._columns.normalizers import Normalizer
from tfext._columns.numeric import NormalizedColumn, sample_results
from tfext._columns.protocol import Column, as_given, convert
from tfext._columns.schema import lineage

Settings: TypeAlias = dict[str, Any]  # JSON values, by the path of fields that leads to them.

_WITHOUT_EFFECT = {
    *("name", "given_name", "dtype", "vocabulary_file", "table", "shared"),
    *("initializer", "ckpt_to_load_from", "tensor_name_in_ckpt"),
    *("trainable", "dropout", "min_count", "evict", "quantiles"),
}
_IN_A_FINGERPRINT = {
    *("vocabulary_list", "num_oov_buckets", "number_buckets", "capacity", "boundaries"),
    *("hash_bucket_size", "hash_key", "extended_after", "dimension", "shape"),
}
_MOST_NUMBERS = 4096


def settings_of(column: Column) -> Settings:
    """The settings of a column and of all that it is made from."""
    return dict(_settings(as_given(column), ""))


def _settings(value: object, path: str) -> Iterator[tuple[str, object]]:
    value = convert(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
    if is_column(value) or isinstance(value, Normalizer):
        if isinstance(value, Normalizer):
            yield path, type(value).__name__
        if isinstance(value, CrossedColumn):
            yield from value.unknown_ids().items()
        for name, field in _fields(value).items():
            yield from _settings(field, f"{path}.{name}".lstrip("."))
    elif _is_plain(value):
        is_long = isinstance(value, list | tuple) and len(value) > _MOST_NUMBERS
        yield path, hashlib.sha256(repr(list(value)).encode()).hexdigest() if is_long else value
    elif isinstance(value, list | tuple | Mapping):
        yield f"length of {path}", len(value)
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _settings(item, f"{path}.{key}")
    elif callable(value):
        yield path, "a function"


def _fields(value: Any) -> dict[str, Any]:
    """The fields that count, of a dataclass or else of a column's config."""
    found: dict[str, Any] = {}
    if dataclasses.is_dataclass(value):
        found = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
    else:
        with contextlib.suppress(NotImplementedError, AttributeError):  # It has no config.
            found = {name: each for name, each in value.get_config().items() if _is_plain(each)}
    ignored = _WITHOUT_EFFECT | (_IN_A_FINGERPRINT if isinstance(value, Column) else set())
    return {name: field for name, field in found.items() if name not in ignored}


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple) and type(value) in (list, tuple):  # Not a named tuple.
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


def samples_of(column: Column) -> Settings:
    """What the functions among a column's normalizers make of some fixed numbers."""
    found = {}
    for position, each in enumerate(lineage([column])):
        function = each.normalizer_fn if isinstance(each, NormalizedColumn) else None
        if not callable(function) or isinstance(function, Normalizer):
            continue
        if isinstance(function, keras.Layer) and not function.built:
            continue
        # A function may refuse these numbers, and one that adds noise has no fixed results.
        with contextlib.suppress(Exception):
            first, second = (sample_results(each).ravel() for _ in range(2))
            if np.array_equal(first, second, equal_nan=True):
                found[str(position)] = first[:: len(first) // 256 + 1].tolist()
    return found


def changed_settings(before: Settings, now: Settings, *, tolerance: float = 1e-12) -> list[str]:
    """The names of the settings that both have, and that differ."""
    return [
        name for name in before if name in now and not _same(before[name], now[name], tolerance)
    ]


def _same(first: object, second: object, tolerance: float) -> bool:
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        pairs = zip(first, second, strict=False)
        return len(first) == len(second) and all(_same(*pair, tolerance) for pair in pairs)
    if isinstance(first, numbers.Integral) and isinstance(second, numbers.Integral):
        return first == second
    if isinstance(first, int | float) and isinstance(second, int | float):
        return bool(np.isclose(first, second, tolerance, tolerance / 10, equal_nan=True))
    return bool(first == second)
