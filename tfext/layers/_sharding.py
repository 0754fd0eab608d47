"""Which of a layer's tables `shard_tables=True` shards."""

import warnings
from typing import TYPE_CHECKING

import tensorflow as tf

from tfext._columns import Column, is_built_in, lineage, pools_rows, shared_table_of
from tfext._compat.shares import share_of
from tfext._tables.sharded import sharded_if_large
from tfext._tables.table import Part
from tfext._tables.workers import workers_of

if TYPE_CHECKING:
    from tfext.layers._base import FeatureLayer


def choose_kinds(layer: "FeatureLayer") -> None:
    """Call it before any table is made."""
    if layer._state._choose_kind or not workers_of(tf.distribute.get_strategy()):
        return
    columns = layer._raw.lineage
    whole = _open_to_custom_columns(columns)
    layer._state._choose_kind = lambda parts: (
        parts[0].kind if parts[0].name in whole else sharded_if_large(parts)
    )
    for shared in filter(None, (shared_table_of(column) for column in columns)):
        if not shared.built:
            shared.state._choose_kind = sharded_if_large
        elif _is_large(shared.part) and not share_of(shared.view().variable()):
            raise ValueError(
                f"Layer {layer.name!r} cannot shard {shared!r}, which another layer has made "
                "whole. Give shard_tables=True to every layer that reads it."
            )


def _open_to_custom_columns(columns: list[Column]) -> set[str]:
    """The embedding columns whose variable other code may read, and take for the whole table."""
    names = set()
    for column in lineage([column for column in columns if not is_built_in(column)]):
        if part := pools_rows(column) and column.lookup().part:
            names.add(part.name)
            if _is_large(part):
                warnings.warn(
                    f"The table of column {column.name!r} is not sharded, because a custom column "
                    "may read its variable. Every worker holds all of it.",
                    stacklevel=2,
                )
    return names


def _is_large(part: Part) -> bool:
    return sharded_if_large([part]) is not part.kind
