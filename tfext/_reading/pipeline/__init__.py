"""From record batches to a `tf.data.Dataset`: types, checks, order and packing."""
