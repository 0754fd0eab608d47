"""From a source to chunks of Arrow rows: the stages `discover` and `decode`, and the formats."""

from tfext._reading.formats.avro import Avro
from tfext._reading.formats.csv import Csv
from tfext._reading.formats.discover import all_empty, discover, field_names
from tfext._reading.formats.errors import DataError, Problems, error_context, reason
from tfext._reading.formats.format import UNIT, Bounds, Decoder, Format, Pruning
from tfext._reading.formats.fragment import Chunk, EmptyRows, Fragment, decode
from tfext._reading.formats.notation import Notation, shows_decimal_mark
from tfext._reading.formats.parquet import Parquet
from tfext._reading.formats.tfrecord import TFRecord
