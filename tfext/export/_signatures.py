"""The calls that an export answers. Each turns a request into features for the one scorer."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._core.guards import same_rows
from tfext._core.serving import repeated
from tfext.export._interface import Interface
from tfext.export._methods import answer
from tfext.export._padding import from_padded, padded
from tfext.export._requests import from_examples, in_their_places
from tfext.export._scorer import Scorer
from tfext.export._shapes import Shape, fitted, within

Tensors = dict[Any, tf.Tensor]


class Signature(NamedTuple):
    function: Any
    shapes: dict[str, Shape]  # Of its inputs, by name. The function itself takes any.


class Signatures:
    def __init__(self, scorer: Scorer, interface: Interface) -> None:
        self._scorer, self._interface = scorer, interface
        self._whole_examples = tf.function(self._score_examples, autograph=False)

    def all(self) -> dict[str, Signature]:
        """By name."""
        interface = self._interface
        names, feeds = interface.names, interface.feeds
        inputs = {
            key: tf.TensorSpec(
                [1 if key in interface.context else None, *f.row], f.dtype, names[key]
            )
            for key, f in feeds.items()
        }
        records = {"examples": tf.TensorSpec([None], tf.string, "examples")}
        if interface.context:
            records["context"] = tf.TensorSpec([1], tf.string, "context")
        found = {
            "serving_default": _traced(self._from_tensors, inputs),
            "serving_examples": _traced(self._from_examples, records),
        }
        if interface.lengths and not interface.context:  # A server cannot batch those with one.
            for key in [key for key, feed in feeds.items() if feed.was_single]:
                inputs[key] = tf.TensorSpec([None, 1], feeds[key].dtype, names[key])
            inputs |= {
                each: tf.TensorSpec([None], tf.int32, names[each]) for each in interface.lengths
            }
            found["serving_with_lengths"] = _traced(self._from_tensors, inputs)
        for name in list(self._scorer.methods):
            spec = tf.TensorSpec([None], tf.string, tf.saved_model.CLASSIFY_INPUTS)
            found[name] = _traced(functools.partial(self._answer, name), {spec.name: spec})
        return found

    def _from_tensors(self, tensors: Tensors) -> Tensors:
        interface = self._interface
        per_row = {k: x for k, x in tensors.items() if k not in interface.context}
        names = {k: k if isinstance(k, str) else interface.names[k] for k in per_row}
        with tf.control_dependencies(same_rows({names[k]: x for k, x in per_row.items()})):
            real: Tensors = {}
            for key, axis in [each for each in interface.lengths if each in tensors]:
                real[key] = within(key, tensors[key], axis, tensors[key, axis]) & real.get(
                    key, True
                )
            feeds = interface.feeds.items()
            features = {key: from_padded(feed, tensors[key], real.get(key)) for key, feed in feeds}
            return self._respond(features, tf.shape(tensors[interface.per_row[0]])[0])

    def _from_examples(self, records: Tensors) -> Tensors:
        interface, examples = self._interface, records["examples"]
        if not (interface.context or interface.keep):
            return self._whole_examples(examples)
        features = self._parsed(examples, interface.per_row)
        if interface.context:
            context = in_their_places(interface, records["context"], examples)
            features |= self._parsed(context, interface.context)
        return self._respond(features, tf.size(examples))

    def _parsed(self, records: tf.Tensor, keys: Iterable[str]) -> dict[str, Any]:
        interface = self._interface
        feeds = {key: interface.feeds[key] for key in keys}
        return from_examples(feeds, interface.stored, interface.keep_empty, records)

    def _respond(self, features: dict[str, Any], rows: tf.Tensor) -> Tensors:
        interface = self._interface
        outputs = self._scorer(features, interface.context, rows if interface.context else None)
        for key in interface.keep:
            if key in outputs:
                raise ValueError(f"keep names {key!r}, as the model does an output. Rename that.")
            value = padded(interface.feeds[key], features[key])
            outputs[key] = repeated(value, rows) if key in interface.context else value
        return outputs

    def _score_examples(self, examples: tf.Tensor) -> Tensors:
        """For these calls a server copies the context into each example, and nothing is kept."""
        return self._scorer(self._parsed(examples, self._scorer.feeds))

    def _answer(self, name: str, records: Tensors) -> Tensors:
        [examples] = records.values()
        return answer(name, self._whole_examples(examples)[self._scorer.methods[name]])


def _traced(serve: Callable[[Tensors], Tensors], specs: dict[Any, tf.TensorSpec]) -> Signature:
    shapes = {spec.name: tuple(spec.shape) for spec in specs.values()}

    def signature(tensors: list[tf.Tensor]) -> Tensors:
        fit = fitted(dict(zip(shapes, tensors, strict=True)), shapes)
        return serve(dict(zip(specs, fit.values(), strict=True)))

    # With a shape here, TensorFlow would rely on it, though nothing checks it.
    shapeless = [tf.TensorSpec(None, spec.dtype, spec.name) for spec in specs.values()]
    return Signature(
        tf.function(signature, autograph=False).get_concrete_function(shapeless), shapes
    )
