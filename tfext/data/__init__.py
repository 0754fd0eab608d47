"""Input pipelines: files to batches by way of the columns, interleaving and mixing."""

from tfext._learning import history, profile
from tfext._reading import (
    Avro,
    Csv,
    Format,
    Parquet,
    TFRecord,
    interleave,
    interleave_order,
    make_input_fn,
    mix,
    plot_interleave,
    read,
)

__all__ = [
    "Avro",
    "Csv",
    "Format",
    "Parquet",
    "TFRecord",
    "history",
    "interleave",
    "interleave_order",
    "make_input_fn",
    "mix",
    "plot_interleave",
    "profile",
    "read",
]
