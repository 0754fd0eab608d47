"""What the signatures of an exported Estimator return."""

import abc
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

_SIGNATURES = tf.compat.v1.saved_model


class ExportOutput(abc.ABC):
    """The base of the values of an `EstimatorSpec`'s `export_outputs`.

    >>> class Doubled(tfext.estimator.export.ExportOutput):
    ...     def as_signature_def(self, receiver_tensors):
    ...         twice = {key: 2 * value for key, value in receiver_tensors.items()}
    ...         return tf.compat.v1.saved_model.predict_signature_def(receiver_tensors, twice)
    """

    @abc.abstractmethod
    def as_signature_def(self, receiver_tensors: Mapping[str, tf.Tensor]) -> Any:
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

    def __init__(self, outputs: tf.Tensor | Mapping[Any, tf.Tensor]) -> None:
        named = outputs if isinstance(outputs, Mapping) else {"output": outputs}
        self.outputs = {
            "/".join(key) if isinstance(key, tuple) else key: value for key, value in named.items()
        }
        for name, value in self.outputs.items():
            if not isinstance(name, str) or not isinstance(value, tf.Tensor):
                raise ValueError(
                    f"Predictions must be dense tensors under names, but {name!r} is {value!r}."
                )

    def as_signature_def(self, receiver_tensors: Mapping[str, tf.Tensor]) -> Any:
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

    def as_signature_def(self, receiver_tensors: Mapping[str, tf.Tensor]) -> Any:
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

    def as_signature_def(self, receiver_tensors: Mapping[str, tf.Tensor]) -> Any:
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
