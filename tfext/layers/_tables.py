"""Which factory makes a layer's tables."""

import contextlib
import contextvars
import warnings
from collections.abc import Iterator

import tensorflow as tf

from tfext._columns import Column, is_built_in, lineage, shared_table_of
from tfext._tables import (
    TableFactory,
    is_worth_sharding,
    make_table,
    shard_of,
    sharded_tables,
    workers_of,
)
from tfext.layers._plan import Plan

_default = contextvars.ContextVar[TableFactory]("table_factory", default=make_table)
default_table_factory = _default.get


@contextlib.contextmanager
def tables_from(factory: TableFactory) -> Iterator[None]:
    """The `table_factory` of the layers that a user's function makes, where none can be passed."""
    token = _default.set(factory)
    try:
        yield
    finally:
        _default.reset(token)


def sharding_factory(plan: Plan, layer: str) -> TableFactory:
    """The factory for `shard_tables=True`. Outside a cluster, it is the one that the plan has."""
    if plan.state.table_factory is not make_table or not workers_of(tf.distribute.get_strategy()):
        return plan.state.table_factory
    for shared in filter(None, map(shared_table_of, plan.lineage)):
        is_whole = shared.built and not shard_of(shared.view().variable())
        if is_whole and is_worth_sharding([shared.spec]):
            raise ValueError(
                f"Layer {layer!r} cannot shard {shared!r}, which another layer has made "
                "whole. Give shard_tables=True to every layer that reads it."
            )
    return sharded_tables(whole=_open_to_custom_columns(plan.lineage))


def _open_to_custom_columns(columns: list[Column]) -> set[str]:
    """The embedding columns whose variable other code may read, and take for the whole table."""
    names = set()
    for column in lineage([column for column in columns if not is_built_in(column)]):
        if (lookup := column.lookup()) and lookup.pooling and lookup.shared is None:
            names.add(column.name)
            if is_worth_sharding([lookup.spec]):
                warnings.warn(
                    f"The table of column {column.name!r} is not sharded, because a custom column "
                    "may read its variable. Every worker holds all of it.",
                    stacklevel=2,
                )
    return names
