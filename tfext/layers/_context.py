"""Runs a column on one row only, if all of its features are the same in every row."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

import keras

from tfext._columns import Column, is_built_in, lineage, raw_keys
from tfext._core import repeat_in, repeated
from tfext.layers._plan import Piece, Plan, Prepared

if TYPE_CHECKING:
    from tfext.layers._base import FeatureLayer


def run(layer: "FeatureLayer", features: dict[str, Any], **options: Any) -> Any:
    """The layer's output outside training, or None if it has to compute every row."""
    repeats = {key: found for key, value in features.items() if (found := repeat_in(value))}
    if not repeats or layer._raw.unwrap(features).keys() != features.keys():
        return None
    rows, times = {key: each.row for key, each in repeats.items()}, repeats[min(repeats)].times
    columns = layer._columns.own
    once = [column for column in columns if _keys([column], features) <= rows.keys()]
    if len(once) == len(columns):
        outputs = layer._run(rows, False, **options)
        return keras.tree.map_structure(lambda each: repeated(each, times), outputs)
    if not once or not layer._runs_in_parts:
        return None
    shared = [Piece(names, repeated(row, times)) for names, row in _pieces(layer, once, rows)]
    others = [column for column in columns if column not in once]
    return layer._finish(Prepared(shared + _pieces(layer, others, features)), **options)


def _keys(columns: Iterable[Column], given: Collection[str]) -> set[str]:
    """What they read. Someone else's column may read features that it does not declare."""
    return {k for c in lineage(columns) for k in (raw_keys(c) if is_built_in(c) else given)}


def _pieces(layer: "FeatureLayer", columns: list[Column], features: dict[str, Any]) -> list[Piece]:
    names = {column.name for column in columns}
    tables = [[name for name in table if name in names] for table in layer._plan.tables]
    plan = Plan([c for c in layer._plan.columns.values() if c.name in names], layer._fuse, tables)
    with layer._batch({key: features[key] for key in _keys(columns, features)}, False) as batch:
        pieces = plan.dense_pieces(batch)
        for group in layer._groups():
            if sources := [source for source in group.sources if source.name in names]:
                part = group._replace(sources=sources)
                pieces += part.embed(part.blocks(batch))
    return pieces
