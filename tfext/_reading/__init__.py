"""From files and tables to batches.

    spec = BatchSpec.of(columns, label, weight, keep)
    discover -> decode -> select -> convert -> targets -> interleave -> shuffle -> batch -> dataset

`scan` is the first three stages, a `Reader` the next two, and a `Stream` decides the order.
"""

from tfext._reading.formats import (
    Avro,
    Chunk,
    Csv,
    DataError,
    EmptyRows,
    Format,
    Fragment,
    Parquet,
    Problems,
    TFRecord,
    error_context,
    field_names,
    reason,
)
from tfext._reading.mixing.interleave import interleave, interleave_order
from tfext._reading.mixing.mix import mix
from tfext._reading.mixing.plot import plot_interleave
from tfext._reading.pipeline.packing import Packer
from tfext._reading.pipeline.read import labels_of, make_input_fn, read
from tfext._reading.pipeline.reader import CARRIED, Reader
from tfext._reading.pipeline.rows import windows
from tfext._reading.pipeline.scan import Scan, scan
from tfext._reading.pipeline.selection import Selection
from tfext._reading.pipeline.spec import BatchSpec
from tfext._reading.pipeline.splits import fraction, scramble
from tfext._reading.threads import one_ahead

__all__ = [
    "CARRIED",
    "Avro",
    "BatchSpec",
    "Chunk",
    "Csv",
    "DataError",
    "EmptyRows",
    "Format",
    "Fragment",
    "Packer",
    "Parquet",
    "Problems",
    "Reader",
    "Scan",
    "Selection",
    "TFRecord",
    "error_context",
    "field_names",
    "fraction",
    "interleave",
    "interleave_order",
    "labels_of",
    "make_input_fn",
    "mix",
    "one_ahead",
    "plot_interleave",
    "read",
    "reason",
    "scan",
    "scramble",
    "windows",
]
