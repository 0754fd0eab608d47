"""The one parser of `tf.Example`s and `tf.SequenceExample`s, for the readers and for serving."""

from tfext._examples.features import parse_fields
from tfext._examples.parser import Dtypes, Lists, parse, parse_steps, stored_dtype

__all__ = [
    "Dtypes",
    "Lists",
    "parse",
    "parse_fields",
    "parse_steps",
    "stored_dtype",
]
