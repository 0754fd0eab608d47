"""Input pipelines: files to batches by way of the columns, interleaving and mixing."""

from tfext._learning.profile import profile
from tfext._reading.formats import Avro, Csv, Format, Parquet, TFRecord
from tfext._reading.mixing.interleave import interleave, interleave_order
from tfext._reading.mixing.mix import mix
from tfext._reading.mixing.plot import plot_interleave
from tfext._reading.pipeline.read import make_input_fn, read

__all__ = [
    "Avro",
    "Csv",
    "Format",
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
