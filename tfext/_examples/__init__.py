"""The one parser of `tf.Example`s and `tf.SequenceExample`s, for the readers and for serving."""
