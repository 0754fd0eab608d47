"""Errors from inside a graph whose messages arrive as they were written."""

import tensorflow as tf

_LEAD = "[TensorFlow's words end here. The cause is:]\n"


def fail_with(message: tf.Tensor) -> tf.Operation:
    """An op that raises `InvalidArgumentError` with this scalar text, unless it is empty.

    An assertion would put a backslash before each quote and backslash, so that advice could not be
    pasted. Parsing the text as a number fails with the text as it is, and needs no op of ours.
    """
    text = tf.where(tf.equal(message, ""), "0", tf.strings.join([_LEAD, message]))
    number = tf.strings.to_number(tf.strings.unicode_transcode(text, "UTF-8", "UTF-8"))
    # An op with state, so that no optimizer of the graph drops the parsing.
    return tf.raw_ops.Assert(condition=tf.equal(number, 0), data=[message])
