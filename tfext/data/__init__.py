"""Input pipelines: files to batches by way of the columns, interleaving and mixing."""

from tfext.data._avro import Avro
from tfext.data._csv import Csv
from tfext.data._interleave import interleave, interleave_order
from tfext.data._mix import mix
from tfext.data._parquet import Parquet
from tfext.data._plot import plot_interleave
from tfext.data._profile import profile
from tfext.data._read import make_input_fn, read
from tfext.data._tfrecord import TFRecord

__all__ = [
    "Avro",
    "Csv",
    "Parquet",
    "TFRecord",
    "interleave",
    "interleave_order",
    "make_input_fn",
    "mix",
    "plot_interleave",
    "profile",
    "read",
]
