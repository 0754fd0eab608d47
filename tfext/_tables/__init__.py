"""The rows behind embedding, shared, sequence and linear columns."""

from tfext._compat import Shard, copies, has_shards, shard_of
from tfext._tables import fingerprints
from tfext._tables.dynamic import DynamicTable, DynamicVocabulary
from tfext._tables.id_map import COUNT_BITS
from tfext._tables.native import (
    can_pool_natively,
    lookup_natively,
    native_obstacle,
    trains_natively,
)
from tfext._tables.quantized import QUANTIZED, QuantizedCopies, QuantizedTable, quantized_tables
from tfext._tables.sharded import (
    collective_scope,
    fetch,
    is_worth_sharding,
    sharded_tables,
    workers_of,
)
from tfext._tables.table import (
    WEIGHTS,
    Pooling,
    Rows,
    Table,
    TableFactory,
    TableSpec,
    checked_combiner,
    make_table,
    rows_at_once,
    whole_shape,
    write_rows,
)
