"""From a source to chunks of Arrow rows: the stages `discover` and `decode`, and the formats.

`discover` lists a source's files, and makes a `Fragment` of each, with the `Decoder` that its
`Format` gives. `decode` numbers the decoder's blocks of rows, and adds the fields of their folders.

Read fragment.py first, then format.py, and then any one format.
"""

from tfext._reading.formats.avro import Avro
from tfext._reading.formats.csv import Csv
from tfext._reading.formats.errors import DataError, Problems, error_context, reason
from tfext._reading.formats.format import UNIT, Bounds, Decoder, Format, Pruning
from tfext._reading.formats.fragment import (
    Chunk,
    EmptyRows,
    Fragment,
    all_empty,
    decode,
    discover,
    field_names,
    list_files,
)
from tfext._reading.formats.notation import Notation, shows_decimal_mark
from tfext._reading.formats.parquet import Parquet
from tfext._reading.formats.tfrecord import TFRecord
