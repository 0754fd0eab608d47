"""The calls that an export answers. Each turns a request into features for the one traced model.

A model server passes a request's tensors on unchecked, so each call first checks their shapes.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfext._core import Batch, escape, guard, mark_for_serving, repeated, same_rows
from tfext.export._examples import from_examples, in_their_places
from tfext.export._interface import Interface, Length
from tfext.export._model import Method, Outputs, TracedModel, shapes_of

Request: TypeAlias = dict[str | Length, tf.Tensor]
Shape = tuple[int | None, ...]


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
        records: dict[str | Length, tf.TensorSpec] = {
            "examples": tf.TensorSpec([None], tf.string, "examples")
        }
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
        return found | (self._methods() if self._model.methods else {})

    def _methods(self) -> dict[str, Signature]:
        """Classify and Regress, which share one function from the request to the outputs."""
        inputs = tf.TensorSpec([None], tf.string, tf.saved_model.CLASSIFY_INPUTS)
        shared = _traced(lambda sent: self._whole_examples(sent["inputs"]), {"inputs": inputs})

        def answering(method: Method) -> Signature:
            answer = _concrete(lambda tensors: method.answer(shared.function(tensors)), [inputs])
            return Signature(answer, shared.shapes)

        return {name: answering(method) for name, method in self._model.methods.items()}

    def _from_tensors(self, request: Request) -> Outputs:
        interface = self._interface
        lengths = [each for each in interface.lengths if each in request]
        per_row = {key: request[key] for key in interface.per_row}
        per_row |= {interface.names[each]: request[each] for each in lengths}
        with tf.control_dependencies(same_rows(per_row)):
            real = within(request, lengths) if lengths else {}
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

    def _parsed(self, records: tf.Tensor, keys: Iterable[str]) -> dict[str, Batch]:
        interface = self._interface
        features = {key: interface.features[key] for key in keys}
        return from_examples(features, interface.stored, interface.keep_empty, records)

    def _respond(self, values: dict[str, Batch], rows: tf.Tensor) -> Outputs:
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


def _traced(
    serve: Callable[[Request], Outputs], specs: Mapping[str | Length, tf.TensorSpec]
) -> Signature:
    """`serve` gets each input under its key in `specs`."""
    shapes = {spec.name: tuple(spec.shape) for spec in specs.values()}

    def signature(tensors: list[tf.Tensor]) -> Outputs:
        mark_for_serving()
        fit = fitted(dict(zip(shapes, tensors, strict=True)), shapes)
        return serve(dict(zip(specs, fit.values(), strict=True)))

    return Signature(_concrete(signature, specs.values()), shapes)


def _concrete(
    signature: Callable[[list[tf.Tensor]], Outputs], specs: Iterable[tf.TensorSpec]
) -> tf.types.experimental.ConcreteFunction:
    # With a shape here, TensorFlow would rely on it, though nothing checks it.
    shapeless = [tf.TensorSpec(None, spec.dtype, spec.name) for spec in specs]
    return tf.function(signature, autograph=False).get_concrete_function(shapeless)


def fitted(tensors: Mapping[str, tf.Tensor], shapes: Mapping[str, Shape]) -> dict[str, tf.Tensor]:
    """Each tensor in its shape, from which it may differ by sizes of 1 at the end."""
    keys, sent = list(tensors), shapes_of(tensors)
    # For all inputs end to end: the input that each size belongs to, its axis, and its value.
    places = [(at, *each) for at, key in enumerate(keys) for each in enumerate(shapes[key])]
    owners, axes, wanted = np.array([(at, axis, n or -1) for at, axis, n in places], np.int32).T
    ranks, flat = tf.concat(tf.shape_n(sent), 0), tf.concat([[1], *sent], 0)
    starts = tf.gather(tf.cumsum(ranks, exclusive=True), owners)
    sizes = tf.gather(flat, tf.where(axes < tf.gather(ranks, owners), starts + axes + 1, 0))
    wrong = tf.not_equal(sizes, wanted) & (wanted > 0)

    def message() -> list[str | tf.Tensor]:
        at = tf.gather(owners, place := tf.where(wrong)[0, 0])
        shape = tf.as_string(flat[starts[place] + 1 :][: ranks[at]])
        shown = ["' has shape [", tf.strings.reduce_join(shape, separator=", "), "], but "]
        return [
            "Input '",
            tf.gather(keys, at),
            *shown,
            tf.gather([_advice(shapes[k]) for k in keys], at),
        ]

    checked = tf.split(guard(sizes, tf.reduce_any(wrong), message), np.bincount(owners).tolist())
    fit = {}
    for key, shape in zip(keys, checked, strict=True):
        name = f"{escape(key)}_has_too_many_axes"
        # The op itself, since tf.reshape takes as long again to look for a constant shape.
        fit[key] = tf.raw_ops.Reshape(tensor=tensors[key], shape=shape, name=name)
        fit[key].set_shape([None, *shapes[key][1:]])
    return fit


def _advice(shape: Shape) -> str:
    sizes = ", ".join(str(size or "any") for size in shape)
    return f"needs [{sizes}]." + (
        " It is context: send it once, as one row." if shape[0] == 1 else ""
    )


def within(request: Request, lengths: list[Length]) -> dict[str, tf.Tensor]:
    """Which entries of each feature lie within their row's lengths. All are checked at once."""
    keys = [key for key, _ in lengths]
    tensors = {key: request[key] for key in keys}
    shapes = dict(zip(tensors, shapes_of(tensors), strict=True))
    starts = np.cumsum([0, *(request[key].shape.rank for key in keys[:-1])])
    sizes = tf.gather(tf.concat([shapes[k] for k in keys], 0), starts + [x.axis for x in lengths])
    given = tf.stack([request[each] for each in lengths])
    wrong = (given < 0) | (given > sizes[:, None])

    def message() -> list[str | tf.Tensor]:
        place = tf.where(wrong)[0]
        key, size = tf.gather(keys, place[0]), tf.gather(sizes, place[0])
        found = ["Feature '", key, "' is given a length of ", tf.gather_nd(given, place)]
        return [
            *found,
            ", but holds ",
            size,
            " entries. Count those of each row that are not padding.",
        ]

    ends = tf.unstack(guard(given, tf.reduce_any(wrong), message)[..., None], len(keys))
    real: dict[str, tf.Tensor] = {}
    zero, one = tf.constant(0), tf.constant(1)
    for (key, axis), size, end in zip(lengths, tf.unstack(sizes), ends, strict=True):
        mask = tf.raw_ops.Range(start=zero, limit=size, delta=one) < end
        if (rank := request[key].shape.rank) > 2:
            spread = [shapes[key][at] if at in (0, axis) else 1 for at in range(rank)]
            mask = tf.broadcast_to(tf.reshape(mask, spread), shapes[key])
        real[key] = mask & real[key] if key in real else mask
    return real
