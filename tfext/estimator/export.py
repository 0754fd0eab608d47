"""What the signatures of an exported Estimator take and return."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

from tfext.estimator._conventions import LikeNamedTuple, Tensors, look_up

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

SignatureDef: TypeAlias = Any  # A protocol buffer, whose class has no public name.
_SIGNATURES = tf.compat.v1.saved_model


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

    features: Tensors
    receiver_tensors: Tensors
    receiver_tensors_alternatives: Mapping[str, Tensors] | None = None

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
        receiver_tensors_alternatives: As for `ServingInputReceiver`.

    >>> rows = tf.zeros([2, 3])
    >>> tfext.estimator.export.TensorServingInputReceiver(rows, {"rows": rows}).features is rows
    True
    """

    def __post_init__(self) -> None:
        if not tf.is_tensor(features := self.features):
            raise ValueError(f"features must be one tensor, but are {features!r}.")
        super().__post_init__()
        self.features = features


ReceiverFn: TypeAlias = Callable[[], ServingInputReceiver]


def _by_name(subject: str, tensors: Tensors, default: str) -> dict[str, tf.Tensor]:
    named = dict(tensors) if isinstance(tensors, Mapping) else {default: tensors}
    for name, tensor in named.items():
        if not tf.is_tensor(tensor):
            raise ValueError(f"{subject} must be tensors, but {name!r} is {tensor!r}.")
    return named


def build_parsing_serving_input_receiver_fn(
    feature_spec: Mapping[str, object], default_batch_size: int | None = None
) -> ReceiverFn:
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
    features: Mapping[str, tf.Tensor | tf.TensorSpec], default_batch_size: int | None = None
) -> ReceiverFn:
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


class ExportOutput(abc.ABC):
    """The base of the values of an `EstimatorSpec`'s `export_outputs`.

    >>> class Doubled(tfext.estimator.export.ExportOutput):
    ...     def as_signature_def(self, receiver_tensors):
    ...         twice = {key: 2 * value for key, value in receiver_tensors.items()}
    ...         return tf.compat.v1.saved_model.predict_signature_def(receiver_tensors, twice)
    """

    @abc.abstractmethod
    def as_signature_def(self, receiver_tensors: Mapping[str, tf.Tensor]) -> SignatureDef:
        """The `SignatureDef`. A ValueError says that these inputs cannot have one.

        Args:
            receiver_tensors: The placeholders that a request fills, by name.
        """


class PredictOutput(ExportOutput):
    """A signature of the method Predict, which returns any tensors.

    Args:
        outputs: Tensors by name. A single one is "output".

    >>> list(tfext.estimator.export.PredictOutput(tf.zeros([2])).outputs)
    ['output']
    """

    def __init__(self, outputs: Tensors) -> None:
        named = outputs if isinstance(outputs, Mapping) else {"output": outputs}
        self.outputs = {
            "/".join(key) if isinstance(key, tuple) else key: value for key, value in named.items()
        }
        for name, value in self.outputs.items():
            if not isinstance(name, str) or not isinstance(value, tf.Tensor):
                raise ValueError(
                    f"Predictions must be dense tensors under names, but {name!r} is {value!r}."
                )

    def as_signature_def(self, receiver_tensors: Mapping[str, tf.Tensor]) -> SignatureDef:
        return _SIGNATURES.predict_signature_def(receiver_tensors, self.outputs)


class ClassificationOutput(ExportOutput):
    """A signature of the method Classify, which takes serialized `tf.Example`s.

    Args:
        scores: Floats, one for each row and class.
        classes: The classes' names, as strings of the same shape.

    >>> tfext.estimator.export.ClassificationOutput(tf.constant([[0.2, 0.8]])).classes is None
    True
    """

    def __init__(self, scores: tf.Tensor | None = None, classes: tf.Tensor | None = None) -> None:
        if scores is None and classes is None:
            raise ValueError("A ClassificationOutput needs scores, classes or both.")
        if classes is not None and not (tf.is_tensor(classes) and classes.dtype == tf.string):
            raise ValueError(f"classes must be strings, but are {classes!r}. Use tf.as_string.")
        self.scores = None if scores is None else _floats("scores", scores)
        self.classes = classes

    def as_signature_def(self, receiver_tensors: Mapping[str, tf.Tensor]) -> SignatureDef:
        examples = _examples(receiver_tensors)
        return _SIGNATURES.classification_signature_def(examples, self.classes, self.scores)


class RegressionOutput(ExportOutput):
    """A signature of the method Regress, which takes serialized `tf.Example`s.

    Args:
        value: One float for each row.

    >>> tfext.estimator.export.RegressionOutput(tf.constant([[0.2]])).value.shape
    TensorShape([1, 1])
    """

    def __init__(self, value: tf.Tensor) -> None:
        self.value = _floats("value", value)

    def as_signature_def(self, receiver_tensors: Mapping[str, tf.Tensor]) -> SignatureDef:
        return _SIGNATURES.regression_signature_def(_examples(receiver_tensors), self.value)


for _kind in (PredictOutput, ClassificationOutput, RegressionOutput):
    _kind.as_signature_def.__doc__ = ExportOutput.as_signature_def.__doc__


def _floats(name: str, value: tf.Tensor) -> tf.Tensor:
    if not (tf.is_tensor(value) and value.dtype.is_floating):
        raise ValueError(f"{name} must be a tensor of floats, but is {value!r}.")
    return value


def _examples(receiver_tensors: Mapping[str, tf.Tensor]) -> tf.Tensor:
    examples, *others = receiver_tensors.values()
    if others or examples.dtype != tf.string:
        raise ValueError("Classify and Regress need a receiver with one input, of strings.")
    return examples
