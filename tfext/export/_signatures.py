"""The calls that an export answers. Each turns a request into features for the one traced model."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

from tfext._core import mark_for_serving, repeated, same_rows
from tfext.export._examples import from_examples, in_their_places
from tfext.export._features import Value
from tfext.export._interface import Interface, Length
from tfext.export._methods import Method
from tfext.export._model import Outputs, TracedModel
from tfext.export._shapes import Shape, fitted, within

Request: TypeAlias = dict[str | Length, tf.Tensor]


class Signature(NamedTuple):
    function: tf.types.experimental.ConcreteFunction
    shapes: dict[str, Shape]  # Of its inputs, by name. The function itself takes any.


class Signatures:
    """Traces the signatures of a model."""

    def __init__(self, model: TracedModel, interface: Interface) -> None:
        self._model, self._interface = model, interface
        self._whole_examples = tf.function(self._score_examples, autograph=False)

    def all(self) -> dict[str, Signature]:
        """Every signature that the model allows, by name."""
        interface = self._interface
        names, features = interface.names, interface.features
        tensors: dict[str | Length, tf.TensorSpec] = {}
        for key, feature in features.items():
            rows = 1 if key in interface.context else None
            tensors[key] = tf.TensorSpec([rows, *feature.row], feature.dtype, names[key])
        records = {"examples": tf.TensorSpec([None], tf.string, "examples")}
        if interface.context:
            records["context"] = tf.TensorSpec([1], tf.string, "context")
        found = {
            "serving_default": _traced(self._from_tensors, tensors),
            "serving_examples": _traced(self._from_examples, records),
        }
        if interface.lengths and not interface.context:  # A server cannot batch those with one.
            for key, feature in features.items():
                if feature.was_single:
                    tensors[key] = tf.TensorSpec([None, 1], feature.dtype, names[key])
            for length in interface.lengths:
                tensors[length] = tf.TensorSpec([None], tf.int32, names[length])
            found["serving_with_lengths"] = _traced(self._from_tensors, tensors)
        inputs = tf.TensorSpec([None], tf.string, tf.saved_model.CLASSIFY_INPUTS)
        for name, method in list(self._model.methods.items()):
            found[name] = _traced(functools.partial(self._answer, method), {inputs.name: inputs})
        return found

    def _from_tensors(self, request: Request) -> Outputs:
        interface = self._interface
        lengths = [each for each in interface.lengths if each in request]
        per_row = {key: request[key] for key in interface.per_row}
        per_row |= {interface.names[each]: request[each] for each in lengths}
        with tf.control_dependencies(same_rows(per_row)):
            real: dict[str, tf.Tensor] = {}
            for length in lengths:
                key, axis = length
                real[key] = within(key, request[key], axis, request[length]) & real.get(key, True)
            values = {
                key: feature.from_padded(request[key], real.get(key))
                for key, feature in interface.features.items()
            }
            return self._respond(values, tf.shape(request[interface.per_row[0]])[0])

    def _from_examples(self, request: Request) -> Outputs:
        interface, examples = self._interface, request["examples"]
        if not (interface.context or interface.keep):
            return self._whole_examples(examples)
        values = self._parsed(examples, interface.per_row)
        if interface.context:
            context = in_their_places(interface, request["context"], examples)
            values |= self._parsed(context, interface.context)
        return self._respond(values, tf.size(examples))

    def _parsed(self, records: tf.Tensor, keys: Iterable[str]) -> dict[str, Value]:
        interface = self._interface
        features = {key: interface.features[key] for key in keys}
        return from_examples(features, interface.stored, interface.keep_empty, records)

    def _respond(self, values: dict[str, Value], rows: tf.Tensor) -> Outputs:
        interface = self._interface
        outputs = self._model(values, interface.context, rows if interface.context else None)
        for key in interface.keep:
            if key in outputs:
                raise ValueError(f"keep names {key!r}, as the model does an output. Rename that.")
            value = interface.features[key].to_padded(values[key])
            outputs[key] = repeated(value, rows) if key in interface.context else value
        return outputs

    def _score_examples(self, examples: tf.Tensor) -> Outputs:
        """For these calls a server copies the context into each example, and nothing is kept."""
        return self._model(self._parsed(examples, self._model.features))

    def _answer(self, method: Method, request: Request) -> Outputs:
        [examples] = request.values()
        return method.answer(self._whole_examples(examples))


def _traced(serve: Callable[[Request], Outputs], specs: Mapping[Any, tf.TensorSpec]) -> Signature:
    """`serve` gets each input under its key in `specs`."""
    shapes = {spec.name: tuple(spec.shape) for spec in specs.values()}

    def signature(tensors: list[tf.Tensor]) -> Outputs:
        mark_for_serving()
        fit = fitted(dict(zip(shapes, tensors, strict=True)), shapes)
        return serve(dict(zip(specs, fit.values(), strict=True)))

    # With a shape here, TensorFlow would rely on it, though nothing checks it.
    shapeless = [tf.TensorSpec(None, spec.dtype, spec.name) for spec in specs.values()]
    function = tf.function(signature, autograph=False).get_concrete_function(shapeless)
    return Signature(function, shapes)
