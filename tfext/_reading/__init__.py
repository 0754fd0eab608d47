"""From files and tables to batches.

    spec = BatchSpec.of(columns, label, weight, keep)
    discover -> decode -> select -> convert -> targets -> interleave -> shuffle -> batch -> dataset

`pipeline/read.py` runs these stages in that order. The first three are `scan`, with which every
other pass over a source starts too, and the next two are a `Reader`.
"""

from tfext._reading.formats import (
    Avro,
    Chunk,
    Csv,
    DataError,
    EmptyRows,
    Format,
    Fragment,
    Notation,
    Parquet,
    Problems,
    TFRecord,
    error_context,
    field_names,
    list_files,
    reason,
    shows_decimal_mark,
)
from tfext._reading.formats.arrays import (
    as_list,
    binary_array,
    element_type,
    is_list,
    is_text,
    lengths_of,
    lists_like,
    offsets_of,
    only_values,
)
from tfext._reading.formats.files import compression_of
from tfext._reading.formats.nested import Projection, names_of
from tfext._reading.formats.table import count_totals, select_columns, table_of_columns
from tfext._reading.mixing import interleave, interleave_order, mix, plot_interleave
from tfext._reading.pipeline.convert import convert_cells
from tfext._reading.pipeline.interleaving import concatenate, windows
from tfext._reading.pipeline.packing import Packer
from tfext._reading.pipeline.read import labels_of, make_input_fn, read, reader_of
from tfext._reading.pipeline.reader import CARRIED, BatchSpec, Reader, as_names
from tfext._reading.pipeline.scan import Scan, scan
from tfext._reading.pipeline.selection import Selection, fraction, scramble
from tfext._reading.pipeline.targets import Labels, TargetSource
from tfext._reading.threads import one_ahead
