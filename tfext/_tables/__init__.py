"""The rows behind embedding, shared, sequence and linear columns."""

from tfext._compat.shares import has_shares as has_shards
from tfext._compat.shares import share_of as shard_of
from tfext._tables import fingerprints
from tfext._tables.dynamic import DynamicTable, DynamicVocabulary
from tfext._tables.fetching import fetch
from tfext._tables.native import NativeTable
from tfext._tables.pooling import Pooling, checked_combiner
from tfext._tables.sharded import is_worth_sharding, sharded_tables
from tfext._tables.share import Share as Shard
from tfext._tables.share import rows_at_once, whole_shape, write_rows
from tfext._tables.smaller import QUANTIZED, QuantizedCopies, quantized_tables
from tfext._tables.smaller import SmallerTable as QuantizedTable
from tfext._tables.table import (
    WEIGHTS,
    Rows,
    Store,
    Table,
    TableFactory,
    TableSpec,
    copies,
    make_table,
)
from tfext._tables.workers import together as collective_scope
from tfext._tables.workers import workers_of

__all__ = [
    "QUANTIZED",
    "WEIGHTS",
    "DynamicTable",
    "DynamicVocabulary",
    "NativeTable",
    "Pooling",
    "QuantizedCopies",
    "QuantizedTable",
    "Rows",
    "Shard",
    "Store",
    "Table",
    "TableFactory",
    "TableSpec",
    "checked_combiner",
    "collective_scope",
    "copies",
    "fetch",
    "fingerprints",
    "has_shards",
    "is_worth_sharding",
    "make_table",
    "quantized_tables",
    "rows_at_once",
    "shard_of",
    "sharded_tables",
    "whole_shape",
    "workers_of",
    "write_rows",
]
