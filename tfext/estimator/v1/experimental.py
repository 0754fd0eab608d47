"""The canned Estimators' models, as functions for a `model_fn`.

The other names are those of `tfext.estimator.experimental`.
"""

from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext.estimator._conventions import Features, ModeKeys, look_up
from tfext.feature_column import input_layer, linear_model

__all__ = ["dnn_logit_fn_builder", "linear_logit_fn_builder"]
__getattr__ = look_up(__name__)

_V1 = tf.compat.v1


def dnn_logit_fn_builder(
    units: int,
    hidden_units: Sequence[int],
    feature_columns: Iterable[FeatureColumn],
    activation_fn: Callable[[tf.Tensor], tf.Tensor] | None,
    dropout: float | None,
    input_layer_partitioner: object,
    batch_norm: bool,
) -> Callable[[Features, str], tf.Tensor]:
    """A function from `features` and `mode` to the logits of a `DNNClassifier`'s model.

    Args:
        units: The number of logits.
        hidden_units: The width of each hidden layer.
        feature_columns: Dense columns.
        activation_fn: The hidden layers' activation, or None.
        dropout: The share of each hidden layer's outputs to drop in training.
        input_layer_partitioner: Has no effect: every table stays whole.
        batch_norm: Whether batch normalization follows each hidden layer. It needs tf_keras.

    >>> build = tfext.estimator.v1.experimental.dnn_logit_fn_builder
    >>> logit_fn = build(1, [8], [fc.numeric_column("x")], tf.nn.relu, None, None, False)
    """
    columns = list(feature_columns)

    def logit_fn(features: Features, mode: str) -> tf.Tensor:
        training = mode == ModeKeys.TRAIN
        with _V1.variable_scope("input_from_feature_columns"):
            values = input_layer(features, columns)
        for number, width in enumerate(hidden_units):
            with _V1.variable_scope(f"hiddenlayer_{number}"):
                values = (activation_fn or tf.identity)(_dense(values, int(width)))
                if dropout and training:
                    values = tf.nn.dropout(values, dropout)
                if batch_norm:
                    values = _V1.layers.batch_normalization(
                        values, momentum=0.999, training=training, name=f"batchnorm_{number}"
                    )
        with _V1.variable_scope("logits"):
            return _dense(values, units)

    return logit_fn


def linear_logit_fn_builder(
    units: int, feature_columns: Iterable[FeatureColumn], sparse_combiner: str = "sum"
) -> Callable[[Features], tf.Tensor]:
    """A function from `features` to the logits of a `LinearClassifier`'s model.

    Args:
        units: The number of logits.
        feature_columns: Dense or categorical columns.
        sparse_combiner: How a column combines a row's ids: "sum", "mean" or "sqrtn".

    >>> build = tfext.estimator.v1.experimental.linear_logit_fn_builder
    >>> logit_fn = build(1, [fc.numeric_column("x")])
    """
    columns = list(feature_columns)

    def logit_fn(features: Features) -> tf.Tensor:
        return linear_model(features, columns, units, sparse_combiner)

    return logit_fn


def _dense(values: tf.Tensor, width: int) -> tf.Tensor:
    kernel = _V1.get_variable("kernel", [values.shape[1], width])
    return values @ kernel + _V1.get_variable("bias", [width], initializer=_V1.zeros_initializer())
