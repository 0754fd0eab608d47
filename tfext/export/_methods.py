"""The signatures for a model server's Classify and Regress calls, which take `tf.Example`s."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

_METHODS = {
    "classification": tf.saved_model.CLASSIFY_METHOD_NAME,
    "regression": tf.saved_model.REGRESS_METHOD_NAME,
}
Answers = dict[str, dict[str, tf.Tensor]]  # The outputs of each signature, by name.


def method_of(signature: str) -> str:
    """A server answers a call only through a signature that is marked with its method."""
    return _METHODS.get(signature.rpartition("/")[2], tf.saved_model.PREDICT_METHOD_NAME)


def answers(
    value: tf.Tensor | None, classes: tf.Tensor | None, scores: tf.Tensor | None
) -> Answers:
    """Regress gives each example a `value`, and Classify gives it `classes` and their `scores`."""
    found = {} if value is None else {"regression": {tf.saved_model.REGRESS_OUTPUTS: value}}
    if scores is not None:
        found["classification"] = {
            tf.saved_model.CLASSIFY_OUTPUT_CLASSES: classes,
            tf.saved_model.CLASSIFY_OUTPUT_SCORES: scores,
        }
    return found


class Method(NamedTuple):
    """A Classify or Regress call, answered from one of a model's outputs."""

    kind: str  # "classification" or "regression".
    output: str
    classes: Sequence[object] = ()  # Without names, the classes are their numbers.

    def answer(self, outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        output = outputs[self.output]
        output = tf.cast(output[:, None] if output.shape.rank == 1 else output, tf.float32)
        if self.kind == "regression":
            return answers(output, None, None)[self.kind]
        scores = tf.concat([1 - output, output], 1) if output.shape[1] == 1 else output
        count = scores.shape[1]
        names = [
            str(each) for each in (self.classes if len(self.classes) == count else range(count))
        ]
        return answers(None, tf.tile([names], [tf.shape(scores)[0], 1]), scores)[self.kind]


def methods_for(
    outputs: Mapping[str, tf.Tensor], classes: Mapping[str, Sequence[object]]
) -> dict[str, Method]:
    """The calls that a model's traced outputs allow, by the names of their signatures."""
    found = {}
    for name, output in outputs.items():
        if not (tf.is_symbolic_tensor(output) and output.dtype.is_floating):
            continue
        width = {1: 1, 2: output.shape[1:].num_elements()}.get(output.shape.rank)
        prefix = f"{name}/" if len(outputs) > 1 else ""
        if width == 1:
            found[f"{prefix}regression"] = Method("regression", name)
        if width and _last_op(output) in ("Sigmoid", "Softmax"):
            found[f"{prefix}classification"] = Method("classification", name, classes.get(name, ()))
    return found


def _last_op(value: tf.Tensor) -> str:
    return _last_op(value.op.inputs[0]) if value.op.type in ("Identity", "Cast") else value.op.type
