"""Turns whatever an `input_fn` returns into a dataset of features and labels."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

_KEYS = tf.compat.v1.GraphKeys


class ModeKeys:
    """The values of an `input_fn`'s `mode` argument.

    >>> tfext.estimator.ModeKeys.TRAIN, tfext.estimator.ModeKeys.PREDICT
    ('train', 'infer')
    """

    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "infer"


def dataset_of(
    input_fn: Callable[..., Any],
    mode: str,
    config: Any,
    context: tf.distribute.InputContext | None = None,
) -> tf.data.Dataset:
    """Batches of features, with labels unless `mode` is to predict."""
    if not callable(input_fn):
        raise TypeError(
            f"input_fn must be a function, but got a {type(input_fn).__name__}. Wrap what makes "
            "the dataset in a lambda."
        )
    offered = {"mode": mode, "params": {}, "config": config}
    offered["input_context"] = context or tf.distribute.InputContext()
    parameters = inspect.signature(input_fn).parameters
    bound = getattr(input_fn, "keywords", {})  # By functools.partial.
    arguments = {name: offered[name] for name in parameters.keys() & offered - bound.keys()}
    dataset = _call(lambda: input_fn(**arguments), config.tf_random_seed)
    spec = dataset.element_spec
    is_pair = isinstance(spec, tuple) and len(spec) == 2
    if not isinstance(spec[0] if is_pair else spec, Mapping):
        raise ValueError(
            "input_fn must give a dict of features, or a pair of that and the labels, but gave "
            f"{spec}. Weights go among the features, under the key given as weight_column."
        )
    if mode == ModeKeys.PREDICT:
        return dataset.map(lambda features, _: features) if is_pair else dataset
    if not is_pair:
        raise ValueError(f"In mode {mode!r}, input_fn must give pairs of features and labels.")
    return dataset.prefetch(tf.data.AUTOTUNE)


def _call(function: Callable[[], Any], seed: int | None) -> tf.data.Dataset:
    """Estimators called it in a graph, where an iterator's tensors stand for all its batches."""
    results = []

    def record() -> None:
        tf.compat.v1.get_default_graph().seed = seed
        result = function()
        if not isinstance(result, tf.data.Dataset):
            result = _tensors(tuple(result) if isinstance(result, list) else result)
        results.append(result)

    try:
        wrapped = tf.compat.v1.wrap_function(record, [])
    except Exception as error:
        failure = error
    else:
        return _from_graph(wrapped, results[0])
    # It may be written for eager execution. If it is at fault, it fails here too.
    if not isinstance(dataset := function(), tf.data.Dataset):
        raise failure
    return dataset


def _tensors(result: Any) -> Any:
    if isinstance(result, tuple):
        is_unlabelled = len(result) == 2 and result[1] is None
        return _tensors(result[0]) if is_unlabelled else tuple(map(_tensors, result))
    if isinstance(result, Mapping):
        return {key: _tensors(value) for key, value in result.items()}
    if result is None:
        raise ValueError("input_fn returned None. Return a dataset, or features and labels.")
    is_composite = isinstance(result, tf.SparseTensor | tf.RaggedTensor)
    return result if is_composite else tf.identity(tf.convert_to_tensor(result))


def _from_graph(wrapped: Any, result: Any) -> tf.data.Dataset:
    graph = wrapped.graph
    if graph.get_collection(_KEYS.QUEUE_RUNNERS):
        raise NotImplementedError(
            "input_fn uses queue runners, which need a Session. Read with tf.data, or with "
            "tfext.estimator.inputs.numpy_input_fn or pandas_input_fn."
        )
    if initializers := graph.get_collection(_KEYS.TABLE_INITIALIZERS):
        wrapped.prune([], initializers)()
    if isinstance(result, tf.data.Dataset):
        variant = tf.data.experimental.to_variant(result)
        if not tf.is_symbolic_tensor(variant):
            return result
        dataset = tf.data.experimental.from_variant(
            wrapped.prune([], variant)(), result.element_spec
        )
    else:
        flat = tf.nest.flatten(result, expand_composites=True)
        fetch = wrapped.prune([], flat)
        # TensorFlow 1's map takes the end of an iterator for its own end.
        may_end = any(op.op_def.is_stateful for op in fetch.graph.get_operations())
        kind = tf.compat.v1.data.Dataset if may_end else tf.data.Dataset
        specs = tf.nest.map_structure(tf.type_spec_from_value, result)
        dataset = kind.from_tensors(0).repeat()
        dataset = dataset.map(lambda _: tf.nest.pack_sequence_as(specs, fetch(), True))
    dataset.tfext_keeps = wrapped, result  # They own the Python functions that the graph calls.
    return dataset
