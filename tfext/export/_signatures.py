"""The functions of an export: its signatures, and one for `tfext.predict`.

Each turns its inputs into features for the one traced model.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import keras
import tensorflow as tf

from tfext._columns import fields
from tfext._core import AnyFeature, Field, mark_for_serving, repeated
from tfext._training import (
    ExportedFields,
    activation_of,
    columns_of_model,
    named_outputs,
    table_outputs,
    tasks_of,
)
from tfext.export._features import ServedFeature, Shape
from tfext.export._model import NamedOutputs, TracedModel
from tfext.export._requests import Request, Requests, in_shapes

Function: TypeAlias = tf.types.experimental.ConcreteFunction


class Signature(NamedTuple):
    """One call that a server answers."""

    function: Function
    shapes: dict[str, Shape]  # Of its inputs, by name. The function itself takes any.
    method: str = tf.saved_model.PREDICT_METHOD_NAME  # A server answers no other kind of call.


def signatures_of(
    model: keras.Model, traced: TracedModel, requests: Requests
) -> dict[str, Signature]:
    """Every signature that the model allows, by name."""

    def respond(features: dict[str, AnyFeature], rows: tf.Tensor) -> NamedOutputs:
        outputs = traced(features, requests.context, rows)
        for key in requests.keep:
            if key in outputs:
                raise ValueError(f"keep names {key!r}, as the model does an output. Rename that.")
            value = requests.features[key].to_padded(features[key])
            outputs[key] = repeated(value, rows) if key in requests.context else value
        return outputs

    def for_tensors(request: Request) -> NamedOutputs:
        with tf.control_dependencies(requests.check_rows(request)):
            rows = tf.shape(request[requests.names[requests.per_row[0]]])[0]
            return respond(requests.from_tensors(request), rows)

    def for_examples(request: Request) -> NamedOutputs:
        if not (requests.context or requests.keep):
            return for_whole_examples(request["examples"])
        return respond(requests.from_examples(request), tf.size(request["examples"]))

    @tf.function(autograph=False)
    def for_whole_examples(examples: tf.Tensor) -> NamedOutputs:
        """Scores records that hold every feature, as those of Classify and Regress do."""
        return traced(requests.parse(examples, traced.features))

    found = {
        "serving_default": _signature(for_tensors, requests.tensor_specs(with_lengths=False)),
        "serving_examples": _signature(for_examples, requests.example_specs()),
    }
    if requests.lengths and not requests.context:  # A server cannot batch requests with one.
        specs = requests.tensor_specs(with_lengths=True)
        found["serving_with_lengths"] = _signature(for_tensors, specs)
    classes = {task or "output_0": head.classes or () for task, head in tasks_of(model).items()}
    return found | _classify_and_regress(for_whole_examples, named_outputs(traced.outputs), classes)


def _signature(serve: Callable[[Request], NamedOutputs], specs: list[tf.TensorSpec]) -> Signature:
    """Checks the shapes of a request's inputs, and hands those to `serve`."""
    shapes = {spec.name: tuple(spec.shape) for spec in specs}

    def signature(tensors: list[tf.Tensor]) -> NamedOutputs:
        mark_for_serving()
        return serve(in_shapes(dict(zip(shapes, tensors, strict=True)), shapes))

    # With a shape here, TensorFlow would rely on it, though nothing checks it.
    shapeless = [tf.TensorSpec(None, spec.dtype, spec.name) for spec in specs]
    return Signature(_trace(signature, shapeless), shapes)


def _trace(function: Callable[[list[tf.Tensor]], object], specs: list[tf.TensorSpec]) -> Function:
    return tf.function(function, autograph=False).get_concrete_function(specs)


def _classify_and_regress(
    score_examples: Callable[[tf.Tensor], NamedOutputs],
    outputs: NamedOutputs,
    classes: Mapping[str, Sequence[object]],
) -> dict[str, Signature]:
    """The signatures for a server's Classify and Regress calls that traced `outputs` allow."""
    inputs = tf.saved_model.CLASSIFY_INPUTS

    @functools.cache
    def shared() -> Signature:
        """From the request to all outputs."""
        specs = [tf.TensorSpec([None], tf.string, inputs)]
        return _signature(lambda request: score_examples(request[inputs]), specs)

    def answering(method: str, name: str) -> Signature:
        all_outputs, shapes, _ = shared()

        def answer(tensors: list[tf.Tensor]) -> NamedOutputs:
            output = all_outputs(tensors)[name]
            output = tf.cast(output[:, None] if output.shape.rank == 1 else output, tf.float32)
            if method == tf.saved_model.REGRESS_METHOD_NAME:
                return {tf.saved_model.REGRESS_OUTPUTS: output}
            return _classified(output, classes.get(name, ()))

        return Signature(_trace(answer, [tf.TensorSpec(None, tf.string, inputs)]), shapes, method)

    found = {}
    for name, output in outputs.items():
        if not (tf.is_symbolic_tensor(output) and output.dtype.is_floating):
            continue
        width = output.shape[1:].num_elements() if output.shape.rank in (1, 2) else None
        prefix = f"{name}/" if len(outputs) > 1 else ""
        if width == 1:
            found[f"{prefix}regression"] = answering(tf.saved_model.REGRESS_METHOD_NAME, name)
        if width and activation_of(output):
            found[f"{prefix}classification"] = answering(tf.saved_model.CLASSIFY_METHOD_NAME, name)
    return found


def _classified(probabilities: tf.Tensor, classes: Sequence[object]) -> NamedOutputs:
    """The answer to a Classify call. Without names, the classes are their numbers."""
    if probabilities.shape[1] == 1:
        probabilities = tf.concat([1 - probabilities, probabilities], 1)
    count = probabilities.shape[1]
    names = [str(each) for each in (classes if len(classes) == count else range(count))]
    return {
        tf.saved_model.CLASSIFY_OUTPUT_CLASSES: tf.tile([names], [tf.shape(probabilities)[0], 1]),
        tf.saved_model.CLASSIFY_OUTPUT_SCORES: probabilities,
    }


def function_for_predict(
    model: keras.Model, traced: TracedModel
) -> tuple[Function | None, ExportedFields]:
    """The export's `score_rows`, through which `tfext.predict` gets the model's own numbers.

    It shares the signatures' trace, unless the model was fed in types that `read` does not give.
    """
    read, features = fields(columns_of_model(model)), traced.features
    own = {key: read.get(key) or _plain_field(each) for key, each in features.items()}
    described = ExportedFields(
        fields=own,
        rows={key: _row_as_read(own[key], each) for key, each in features.items()},
        as_stored=[k for k, x in own.items() if k not in read and x.shape is None and not x.sparse],
        tasks=tasks_of(model),
    )
    specs = described.specs

    def score_rows(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        mark_for_serving()
        batch, values = tf.nest.pack_sequence_as(specs, tensors, expand_composites=True), {}
        for (key, feature), value in zip(features.items(), batch, strict=True):
            if key not in read:
                values[key] = feature.from_parsed(value)
            elif isinstance(value, tf.SparseTensor):
                values[key] = feature.from_sparse(value)
            else:
                values[key] = feature.from_padded(value)
        outputs = traced(values)
        return [outputs[name] for name in named_outputs(traced.outputs)]

    try:
        function = _trace(score_rows, tf.nest.flatten(specs, expand_composites=True))
    except Exception as error:  # A model of the user's may insist on its forms in any way.
        return None, dataclasses.replace(described, refusal=f"{type(error).__name__}: {error}")
    activations = {name: activation_of(x) for name, x in table_outputs(traced.outputs).items()}
    return function, dataclasses.replace(described, activations=activations)


def _plain_field(feature: ServedFeature) -> Field:
    """How to read a feature that no column reads."""
    field = feature.field
    dtype = tf.int64 if field.dtype.is_bool else field.dtype
    if field.shape is None or dtype == tf.string:
        return Field(field.key, dtype, None, sparse=feature.layout != "dense")
    return Field(field.key, dtype, field.shape or (1,))


def _row_as_read(field: Field, feature: ServedFeature) -> Shape:
    if field.shape is not None:
        return field.shape
    if field.sequence and field.categorical and len(feature.row) > 1:
        return None, None
    return (1,) if feature.row in [(), (1,)] and not field.sparse else (None,)
