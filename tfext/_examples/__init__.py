"""The one parser of `tf.Example`s and `tf.SequenceExample`s, for the readers and for serving."""

from tfext._examples.parser import Dtypes, parse, parse_fields, parse_steps, stored_dtype
