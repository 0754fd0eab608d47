"""The commonest functions of `tf.contrib.layers`, with their defaults and variable names."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

__all__ = [
    "apply_regularization",
    "batch_norm",
    "dropout",
    "flatten",
    "fully_connected",
    "l1_l2_regularizer",
    "l1_regularizer",
    "l2_regularizer",
    "variance_scaling_initializer",
    "xavier_initializer",
]

Function: TypeAlias = Callable[..., tf.Tensor]
_V1 = tf.compat.v1
_KEYS = _V1.GraphKeys


def variance_scaling_initializer(
    factor: float = 2.0,
    mode: str = "FAN_IN",
    uniform: bool = False,
    seed: int | None = None,
    dtype: tf.DType = tf.float32,
) -> Function:
    distribution = "uniform" if uniform else "truncated_normal"
    return _V1.variance_scaling_initializer(factor, mode.lower(), distribution, seed)


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: tf.DType = tf.float32
) -> Function:
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


def l1_l2_regularizer(
    scale_l1: float = 1.0, scale_l2: float = 1.0, scope: str | None = None
) -> Callable[[tf.Tensor], tf.Tensor | None]:
    """Unlike Keras's, its second term is half of the sum of squares."""

    def penalty(weights: tf.Tensor) -> tf.Tensor | None:
        terms = []
        if tf.is_tensor(scale_l1) or scale_l1:
            terms.append(scale_l1 * tf.reduce_sum(tf.abs(weights)))
        if tf.is_tensor(scale_l2) or scale_l2:
            terms.append(scale_l2 * tf.nn.l2_loss(weights))
        return tf.add_n(terms) if terms else None

    return penalty


def l1_regularizer(scale: float, scope: str | None = None) -> Callable[..., tf.Tensor | None]:
    return l1_l2_regularizer(scale, 0.0)


def l2_regularizer(scale: float, scope: str | None = None) -> Callable[..., tf.Tensor | None]:
    return l1_l2_regularizer(0.0, scale)


def apply_regularization(
    regularizer: Function, weights_list: Iterable[tf.Tensor] | None = None
) -> tf.Tensor:
    weights = list(weights_list or _V1.get_collection(_KEYS.WEIGHTS))
    if not weights:
        raise ValueError("There are no weights to regularize. Give them as weights_list.")
    penalties = [penalty for each in weights if (penalty := regularizer(each)) is not None]
    total = tf.add_n(penalties) if penalties else tf.zeros([])
    _V1.add_to_collection(_KEYS.REGULARIZATION_LOSSES, total)
    return total


def flatten(inputs: tf.Tensor, scope: str | None = None) -> tf.Tensor:
    return _V1.layers.flatten(inputs)


def dropout(
    inputs: tf.Tensor,
    keep_prob: float = 0.5,
    noise_shape: Any = None,
    is_training: bool | tf.Tensor = True,
    *,
    scope: str | None = None,
    seed: int | None = None,
) -> tf.Tensor:
    return _V1.layers.dropout(inputs, 1 - keep_prob, noise_shape, seed, is_training)


def fully_connected(
    inputs: tf.Tensor,
    num_outputs: int,
    activation_fn: Function | None = tf.nn.relu,
    normalizer_fn: Function | None = None,
    normalizer_params: Mapping[str, Any] | None = None,
    weights_initializer: Function | None = None,  # Xavier's.
    weights_regularizer: Function | None = None,
    biases_initializer: Function | None = tf.zeros_initializer,
    biases_regularizer: Function | None = None,
    reuse: bool | None = None,
    *,
    trainable: bool = True,
    scope: str | None = None,
) -> tf.Tensor:
    inputs = tf.convert_to_tensor(inputs)
    with _V1.variable_scope(scope, "fully_connected", reuse=reuse):
        shape = [inputs.shape.as_list()[-1], num_outputs]
        weights = _V1.get_variable(
            "weights", shape, inputs.dtype, weights_initializer, weights_regularizer, trainable
        )
        outputs = tf.matmul(inputs, weights)
        if normalizer_fn is not None:
            outputs = normalizer_fn(outputs, **(normalizer_params or {}))
        elif biases_initializer is not None:
            outputs += _V1.get_variable(
                "biases", shape[1:], inputs.dtype, biases_initializer, biases_regularizer, trainable
            )
        return outputs if activation_fn is None else activation_fn(outputs)


def batch_norm(
    inputs: tf.Tensor,
    decay: float = 0.999,
    center: bool = True,
    scale: bool = False,
    epsilon: float = 0.001,
    activation_fn: Function | None = None,
    *,
    updates_collections: str | None = _KEYS.UPDATE_OPS,
    is_training: bool | tf.Tensor = True,
    reuse: bool | None = None,
    trainable: bool = True,
    scope: str | None = None,
) -> tf.Tensor:
    """With `updates_collections=None`, the output waits for the update of the moving averages."""
    collected = _V1.get_collection_ref(_KEYS.UPDATE_OPS)
    earlier = len(collected)
    with _V1.variable_scope(scope, "BatchNorm", reuse=reuse) as opened:
        layer = _V1.layers.BatchNormalization(
            -1, decay, epsilon, center, scale, trainable=trainable, _scope=opened, _reuse=reuse
        )
        outputs = layer(inputs, training=is_training)
    updates, collected[earlier:] = collected[earlier:], []
    if updates_collections is None:
        with tf.control_dependencies(updates):
            outputs = tf.identity(outputs)
    else:
        for update in updates:
            _V1.add_to_collections(updates_collections, update)
    return outputs if activation_fn is None else activation_fn(outputs)
