"""The commonest functions of `tf.contrib.layers`, with their defaults and variable names."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tfext.estimator.v1.contrib import clip_gradients_by_norm, get_optimizer_instance

__all__ = [
    "apply_regularization",
    "batch_norm",
    "dropout",
    "embed_sequence",
    "flatten",
    "fully_connected",
    "l1_l2_regularizer",
    "l1_regularizer",
    "l2_regularizer",
    "layer_norm",
    "optimize_loss",
    "variance_scaling_initializer",
    "xavier_initializer",
    "xavier_initializer_conv2d",
]

Function: TypeAlias = Callable[..., tf.Tensor]
Collections: TypeAlias = Sequence[str] | Mapping[str, Sequence[str]] | None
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


xavier_initializer_conv2d = xavier_initializer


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


def flatten(
    inputs: tf.Tensor, outputs_collections: Collections = None, scope: str | None = None
) -> tf.Tensor:
    return _finish(_V1.layers.flatten(inputs), None, outputs_collections)


def dropout(
    inputs: tf.Tensor,
    keep_prob: float = 0.5,
    noise_shape: Sequence[int] | None = None,
    is_training: bool | tf.Tensor = True,
    outputs_collections: Collections = None,
    scope: str | None = None,
    seed: int | None = None,
) -> tf.Tensor:
    outputs = _V1.layers.dropout(inputs, 1 - keep_prob, noise_shape, seed, is_training)
    return _finish(outputs, None, outputs_collections)


def embed_sequence(
    ids: tf.Tensor,
    vocab_size: int | None = None,
    embed_dim: int | None = None,
    unique: bool = False,
    initializer: Function | None = None,
    regularizer: Function | None = None,
    trainable: bool = True,
    scope: str | None = None,
    reuse: bool | None = None,
) -> tf.Tensor:
    with _V1.variable_scope(scope, "EmbedSequence", reuse=reuse):
        shape = [vocab_size, embed_dim] if vocab_size and embed_dim else None
        table = _V1.get_variable("embeddings", shape, None, initializer, regularizer, trainable)
        return tf.nn.embedding_lookup(table, ids)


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
    variables_collections: Collections = None,
    outputs_collections: Collections = None,
    trainable: bool = True,
    scope: str | None = None,
) -> tf.Tensor:
    inputs = tf.convert_to_tensor(inputs)
    with _V1.variable_scope(scope, "fully_connected", reuse=reuse):
        shape = [inputs.shape.as_list()[-1], num_outputs]
        weights = _V1.get_variable(
            "weights", shape, inputs.dtype, weights_initializer, weights_regularizer, trainable
        )
        outputs = tf.matmul(inputs, _collect(weights, variables_collections))
        if normalizer_fn is not None:
            outputs = normalizer_fn(outputs, **(normalizer_params or {}))
        elif biases_initializer is not None:
            biases = _V1.get_variable(
                "biases", shape[1:], inputs.dtype, biases_initializer, biases_regularizer, trainable
            )
            outputs += _collect(biases, variables_collections)
        return _finish(outputs, activation_fn, outputs_collections)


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
    variables_collections: Collections = None,
    outputs_collections: Collections = None,
    trainable: bool = True,
    fused: bool | None = None,  # Only ever chose the kernel.
    data_format: str = "NHWC",
    scope: str | None = None,
) -> tf.Tensor:
    """With `updates_collections=None`, the output waits for the update of the moving averages."""
    collected = _V1.get_collection_ref(_KEYS.UPDATE_OPS)
    earlier, axis = len(collected), {"NHWC": -1, "NCHW": 1}[data_format]
    with _V1.variable_scope(scope, "BatchNorm", reuse=reuse) as opened:
        layer = _V1.layers.BatchNormalization(
            axis, decay, epsilon, center, scale, trainable=trainable, _scope=opened, _reuse=reuse
        )
        outputs = layer(inputs, training=is_training)
    for variable in layer.variables:
        _collect(variable, variables_collections)
    updates, collected[earlier:] = collected[earlier:], []
    if updates_collections is None:
        with tf.control_dependencies(updates):
            outputs = tf.identity(outputs)
    else:
        for update in updates:
            _V1.add_to_collections(updates_collections, update)
    return _finish(outputs, activation_fn, outputs_collections)


def layer_norm(
    inputs: tf.Tensor,
    center: bool = True,
    scale: bool = True,
    activation_fn: Function | None = None,
    reuse: bool | None = None,
    variables_collections: Collections = None,
    outputs_collections: Collections = None,
    trainable: bool = True,
    begin_norm_axis: int = 1,
    begin_params_axis: int = -1,
    scope: str | None = None,
) -> tf.Tensor:
    inputs = tf.convert_to_tensor(inputs)

    def weight(name: str, initializer: Function) -> tf.Variable:
        shape = inputs.shape[begin_params_axis:]
        made = _V1.get_variable(name, shape, inputs.dtype, initializer, trainable=trainable)
        return _collect(made, variables_collections)

    with _V1.variable_scope(scope, "LayerNorm", reuse=reuse):
        beta = weight("beta", tf.zeros_initializer) if center else None
        gamma = weight("gamma", tf.ones_initializer) if scale else None
        axes = list(range(inputs.shape.rank))[begin_norm_axis:]
        mean, variance = tf.nn.moments(inputs, axes, keepdims=True)
        outputs = tf.nn.batch_normalization(inputs, mean, variance, beta, gamma, 1e-12)
        return _finish(outputs, activation_fn, outputs_collections)


def optimize_loss(
    loss: tf.Tensor,
    global_step: tf.Variable | None,
    learning_rate: float | tf.Tensor | None,
    optimizer: Any,
    *,
    clip_gradients: float | None = None,
    learning_rate_decay_fn: Function | None = None,
    variables: Sequence[tf.Variable] | None = None,
    name: str | None = None,
    summaries: Sequence[str] | None = None,  # Only the loss is summarized, by the Estimator.
) -> tf.Tensor:
    """The loss, once `UPDATE_OPS` and a step of an optimizer, its class or its name have run."""
    step = _V1.train.get_global_step() if global_step is None else global_step
    with _V1.variable_scope(name, "OptimizeLoss"):
        with tf.control_dependencies(_V1.get_collection(_KEYS.UPDATE_OPS)):
            loss = tf.identity(loss)
        rate = learning_rate
        if learning_rate_decay_fn is not None:
            rate = learning_rate_decay_fn(rate, step)
        if optimizer == "Momentum":
            optimizer = _V1.train.MomentumOptimizer(rate, 0.9)
        elif callable(optimizer) and rate is not None:
            optimizer = optimizer(rate)
        optimizer = get_optimizer_instance(optimizer, rate)
        if clip_gradients is not None:
            optimizer = clip_gradients_by_norm(optimizer, clip_gradients)
        with tf.control_dependencies([optimizer.minimize(loss, step, variables)]):
            return tf.identity(loss)


def _collect(variable: tf.Variable, collections: Collections) -> tf.Variable:
    """Adds a variable to the collections: those of a list, or those under its name in a dict."""
    if isinstance(collections, Mapping):
        collections = collections.get(variable.op.name.rpartition("/")[2])
    for key in collections or ():
        if not any(each is variable for each in _V1.get_collection(key)):
            _V1.add_to_collection(key, variable)
    return variable


def _finish(outputs: tf.Tensor, activation: Function | None, collections: Collections) -> tf.Tensor:
    outputs = outputs if activation is None else activation(outputs)
    _V1.add_to_collections(collections or (), outputs)
    return outputs
