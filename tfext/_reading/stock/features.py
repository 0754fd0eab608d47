"""From a batch of serialized records to the very tensors that Python's path gives."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._core.fields import Feature, Field, absent, is_present
from tfext._core.guards import guard
from tfext._examples.features import parse_fields
from tfext._examples.parser import stored_dtype
from tfext._reading.formats.examples import Seen
from tfext._reading.pipeline.convert import is_nested, unexpected_steps
from tfext._reading.pipeline.filling import lacks_weight, missing
from tfext._reading.pipeline.reader import Reader
from tfext._reading.pipeline.values import KeptField


def is_simple(field: Field, seen: Seen, fields: Mapping[str, Field]) -> bool:
    """Whether `finished` can make the field of what is stored, with all of Python's checks."""
    is_converted = seen.dtype != field.dtype
    if seen.dtype is None or field.dtype != stored_dtype(field.dtype):
        return False
    if is_converted and (seen.dtype == tf.string or isinstance(field, KeptField)):
        return False
    if seen.has_steps and not (field.sequence and (field.categorical or field.step_size == 1)):
        return False
    if field.weighs and any(
        f.sparse or f.sequence for f in [field, *map(fields.__getitem__, field.weighs)]
    ):
        return False
    return field.shape is None or field.dtype != tf.string


def finished(records: tf.Tensor, outputs: Reader, seen: Mapping[str, Seen]) -> Any:
    fields = outputs.inputs
    tensors = _parsed(records, fields, seen)
    for name, field in fields.items():
        if seen[field.key].has_steps and not is_nested(outputs.schema.field(name).type):
            message = unexpected_steps(field)
            tensors[name] = _single_steps(tensors[name], message)
        if field.sparse:
            kept = field.without_absent(tensors[name])
            least = [0] + [1] * (kept.shape.rank - 1)
            tensors[name] = tf.SparseTensor(
                kept.indices, kept.values, tf.maximum(kept.dense_shape, least)
            )
        elif isinstance(tensors[name], tf.SparseTensor):
            tensors[name] = tf.sparse.to_dense(tensors[name], absent(field.dtype))
    padded = [name for name, field in fields.items() if field.shape is None and not field.sparse]
    tensors |= zip(padded, _at_least_one_wide([tensors[name] for name in padded]), strict=True)
    for name in padded:
        if fields[name].dtype.is_floating:
            for ids in sorted(fields[name].weighs):
                tensors[name] = _weighing(tensors[name], tensors[ids], fields[ids], name)
            tensors[name] = tf.where(is_present(tensors[name]), tensors[name], 0.0)
    floats = {n: f.shape for n, f in fields.items() if f.shape is not None and f.dtype.is_floating}
    for shape in dict.fromkeys(floats.values()):
        names = [name for name in floats if floats[name] == shape]
        tensors |= zip(names, _without_nan(tensors, names, outputs), strict=True)
    for target in outputs.spec.targets:
        tensors[target.name] = target.in_graph(tensors)
    return outputs.spec.arrange(tensors)


def _parsed(
    records: tf.Tensor, fields: Mapping[str, Field], seen: Mapping[str, Seen]
) -> dict[str, Any]:
    """A key that is read twice, as a feature and as the label, is parsed twice."""
    stored = {key: each.dtype for key, each in seen.items()}
    tensors: dict[str, Feature] = {}
    while names := {field.key: name for name, field in fields.items() if name not in tensors}:
        asked = {key: _to_parse(fields[name], seen[key]) for key, name in names.items()}
        found = parse_fields(records, asked, stored, [key for key in asked if seen[key].has_steps])
        tensors |= {name: found[key] for key, name in names.items()}
    return tensors


def _to_parse(field: Field, seen: Seen) -> Field:
    needs_default = field.shape is not None and field.default_value is None
    default = math.nan if needs_default and field.dtype.is_floating else field.default_value
    return dataclasses.replace(field, sequence=seen.has_steps, default_value=default)


def _single_steps(steps: tf.SparseTensor, message: str) -> tf.SparseTensor:
    shape = guard(steps.dense_shape, steps.dense_shape[2] > 1, lambda: [message])
    with tf.control_dependencies([shape]):
        return tf.SparseTensor(steps.indices[:, :2], steps.values, shape[:2])


def _at_least_one_wide(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    if not tensors:
        return []
    # The shapes end to end, since ops for each field would cost as much as parsing it.
    lacking = tf.cast(tf.equal(tf.concat(list(map(tf.shape, tensors)), 0), 0), tf.int32)
    paddings = tf.split(lacking[:, None] * [0, 1], [each.shape.rank for each in tensors])
    return [
        tf.raw_ops.PadV2(input=each, paddings=padding, constant_values=absent(each.dtype))
        for each, padding in zip(tensors, paddings, strict=True)
    ]


def _weighing(weights: tf.Tensor, ids: tf.Tensor, field: Field, key: str) -> tf.Tensor:
    needed = is_present(ids) if field.skips_absent_id else tf.ones_like(ids, tf.bool)
    width = tf.shape(ids)[1]
    given = tf.pad(is_present(weights), [[0, 0], [0, width]])[:, :width]
    return guard(weights, tf.reduce_any(needed & ~given), lambda: [lacks_weight(key, field.key)])


def _without_nan(tensors: Mapping[str, Any], names: list[str], outputs: Reader) -> list[tf.Tensor]:
    """Floats of one fixed shape, with their defaults in the place of NaN."""
    fields = [outputs.inputs[name] for name in names]
    given = [math.nan if field.default_value is None else field.default_value for field in fields]
    defaults = np.array([np.resize(each, (1, *(fields[0].shape or ()))) for each in given], "f4")
    values = tf.stack([tensors[name] for name in names])
    if not np.isnan(defaults).all():
        values = tf.where(tf.math.is_nan(values), defaults, values)
    is_needed = np.reshape([field.default_value is None for field in fields], [-1, 1])
    lacking = tf.reshape(tf.math.is_nan(values), [len(names), -1]) & is_needed
    messages = list(map(missing, fields, [outputs.roles.get(n, "") for n in names]))
    values = guard(
        values, tf.reduce_any(lacking), lambda: [tf.gather(messages, tf.where(lacking)[0, 0])]
    )
    return tf.unstack(values)
