"""Runs programs that were written for `tf.estimator`, with no edit: python -m tfext.run.

With `--v1`, `tf.__version__` stays the installed one, and `tf.contrib` has the names below. Any
other may still be imported, and fails where the program uses it.

- `estimator`: the heads as functions, `add_metrics`, `forward_features`, `clip_gradients_by_norm`
  and the early-stopping hooks.
- `layers`: `fully_connected`, `embed_sequence`, `batch_norm`, `layer_norm`, `dropout`, `flatten`,
  `optimize_loss`, the L1 and L2 regularizers, `apply_regularization`, `xavier_initializer` and
  `variance_scaling_initializer`.
- `data`, `distribute`, `feature_column`, `framework`, `keras` and `rnn`: the names that kept their
  spelling in TensorFlow 2, and `sequence_input_layer`.
- `metrics`: the `streaming_*` forms of the mean, accuracy, AUC, precision, recall and mean errors.
- `lookup`: the hash tables, `index_table_from_*` and `index_to_string_table_from_*`.
- `training.HParams` and `predictor.from_saved_model`.
"""

from tfext.run._install import install

__all__ = ["install"]
