"""TFRecord files in stock ops alone, whose iterators TensorFlow can save and send elsewhere."""
