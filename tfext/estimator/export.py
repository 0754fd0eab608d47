"""What the signatures of an exported Estimator take and return."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfext.estimator._missing import look_up
from tfext.estimator._outputs import (
    ClassificationOutput,
    ExportOutput,
    PredictOutput,
    RegressionOutput,
)
from tfext.estimator._tuples import LikeNamedTuple

__all__ = [
    "ClassificationOutput",
    "ExportOutput",
    "PredictOutput",
    "RegressionOutput",
    "ServingInputReceiver",
    "TensorServingInputReceiver",
    "build_parsing_serving_input_receiver_fn",
    "build_raw_serving_input_receiver_fn",
]
__getattr__ = look_up(__name__)


@dataclasses.dataclass
class ServingInputReceiver(LikeNamedTuple):
    """What a `serving_input_receiver_fn` returns. It is called in a graph, where it may make
    `tf.compat.v1.placeholder`s.

    Args:
        features: The tensors that the columns read, by key.
        receiver_tensors: The placeholders that a request fills, by name. A single one is "input".
        receiver_tensors_alternatives: Other groups of tensors to fill, by name. Each adds
            signatures such as "name:predict".

    >>> def receiver_fn():
    ...     miles = tf.compat.v1.placeholder(tf.float32, [None])
    ...     return tfext.estimator.export.ServingInputReceiver({"km": miles * 1.609}, miles)
    >>> with tf.Graph().as_default():
    ...     list(receiver_fn().receiver_tensors)
    ['input']
    """

    features: Any
    receiver_tensors: Any
    receiver_tensors_alternatives: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self.features = _by_name("features", self.features, "feature")
        self.receiver_tensors = _by_name("receiver_tensors", self.receiver_tensors, "input")
        if groups := self.receiver_tensors_alternatives:
            self.receiver_tensors_alternatives = {
                name: _by_name(f"The alternative {name!r}", tensors, "input")
                for name, tensors in groups.items()
            }


class TensorServingInputReceiver(ServingInputReceiver):
    """A `ServingInputReceiver` for a `model_fn` whose `features` are one tensor and no dict.

    Args:
        features: That tensor.
        receiver_tensors: As for `ServingInputReceiver`.
        receiver_tensors_alternatives: Likewise.

    >>> rows = tf.zeros([2, 3])
    >>> tfext.estimator.export.TensorServingInputReceiver(rows, {"rows": rows}).features is rows
    True
    """

    def __post_init__(self) -> None:
        if not tf.is_tensor(features := self.features):
            raise ValueError(f"features must be one tensor, but are {features!r}.")
        super().__post_init__()
        self.features = features


def _by_name(subject: str, tensors: Any, default: str) -> dict[str, Any]:
    named = dict(tensors) if isinstance(tensors, Mapping) else {default: tensors}
    for name, tensor in named.items():
        if not tf.is_tensor(tensor):
            raise ValueError(f"{subject} must be tensors, but {name!r} is {tensor!r}.")
    return named


def build_parsing_serving_input_receiver_fn(
    feature_spec: Mapping[str, Any], default_batch_size: int | None = None
) -> Callable[[], ServingInputReceiver]:
    """A `serving_input_receiver_fn` for requests of serialized `tf.Example`s, named "examples".

    Args:
        feature_spec: How to parse them, as from `make_parse_example_spec`.
        default_batch_size: How many a request must hold; by default any number.

    >>> spec = fc.make_parse_example_spec([fc.numeric_column("age")])
    >>> receiver_fn = tfext.estimator.export.build_parsing_serving_input_receiver_fn(spec)
    """

    def receiver_fn() -> ServingInputReceiver:
        examples = tf.compat.v1.placeholder(tf.string, [default_batch_size], "input_example_tensor")
        features = tf.io.parse_example(examples, feature_spec)
        return ServingInputReceiver(features, {"examples": examples})

    return receiver_fn


def build_raw_serving_input_receiver_fn(
    features: Mapping[str, Any], default_batch_size: int | None = None
) -> Callable[[], ServingInputReceiver]:
    """A `serving_input_receiver_fn` for requests with a dense tensor for each feature.

    Args:
        features: By key, a batch, placeholder or `tf.TensorSpec` that shows the type and shape.
        default_batch_size: How many rows a request must hold; by default any number.

    >>> like = {"age": tf.TensorSpec([None], tf.float32), "job": tf.constant(["cook"])}
    >>> receiver_fn = tfext.estimator.export.build_raw_serving_input_receiver_fn(like)
    """

    def receiver_fn() -> ServingInputReceiver:
        tensors = {
            key: tf.compat.v1.placeholder(
                like.dtype,
                tf.TensorShape([default_batch_size]).concatenate(like.shape[1:]),
                like.op.name if tf.is_symbolic_tensor(like) else None,
            )
            for key, like in features.items()
        }
        return ServingInputReceiver(tensors, tensors)

    return receiver_fn
