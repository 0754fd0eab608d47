"""Feature columns, input pipelines and scoped settings for TensorFlow and Keras 3."""
