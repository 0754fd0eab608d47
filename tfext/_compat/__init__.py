"""The one place that touches TensorFlow or Keras names outside their public API."""
