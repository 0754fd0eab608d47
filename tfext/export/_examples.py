"""From a client's `tf.Example`s to the features that the model takes."""

import dataclasses
import math
from collections.abc import Mapping

import tensorflow as tf

from tfext._core import Batch, Feature, Field, absent, as_sparse, guard, is_present, weights_of
from tfext._examples import Dtypes, parse, parse_fields, stored_dtype
from tfext.export._interface import Interface, ServedFeature


def in_their_places(interface: Interface, context: tf.Tensor, examples: tf.Tensor) -> tf.Tensor:
    """The context, unless a feature is only where it is not read, by the first candidate."""
    keys, pair = list(interface.features), tf.concat([context, examples[:1], [""]], 0)[:2]
    dtypes = {k: stored_dtype(feature.field.dtype) for k, feature in interface.features.items()}
    found = parse(pair, {key: interface.stored.get(key, dtypes[key]) for key in keys})
    splits = tf.stack([found[key].splits for key in keys])
    is_context = [key in interface.context for key in keys]
    in_context, in_first = splits[:, 1] > 0, splits[:, 2] > splits[:, 1]
    astray = tf.where(is_context, in_first & ~in_context, in_context & ~in_first)

    def message() -> list[str | tf.Tensor]:
        places = ["`context`" if each else "each of the `examples`" for each in is_context]
        key, place = (tf.gather(each, tf.where(astray)[0, 0]) for each in (keys, places))
        return ["Feature '", key, "' was sent in the wrong record. Send it in ", place, "."]

    return guard(context, tf.reduce_any(astray), message)


def from_examples(
    features: Mapping[str, ServedFeature], stored: Dtypes, keep_empty: bool, examples: tf.Tensor
) -> dict[str, Batch]:
    """The features of serialized `tf.Example`s or `tf.SequenceExample`s."""
    fields = {key: _to_parse(feature, key in stored) for key, feature in features.items()}
    nested = [key for key, feature in features.items() if len(feature.row) > 1]
    parsed = parse_fields(examples, fields, stored, nested)
    for key, feature in features.items():
        # `read` leaves "" and -1 out of its sparse features, and `tf.io.parse_example` does not.
        keeps_blanks = keep_empty or feature.has_blanks
        if feature.field.sparse and feature.layout != "dense" and not keeps_blanks:
            parsed[key] = feature.field.without_absent(parsed[key])
        if _holds_integer_weights(feature) and feature.layout == "dense":
            for ids in sorted(feature.field.weighs):
                parsed[key] = _one_for_each_id(key, parsed[key], ids, parsed[ids])
    return {key: as_fed(feature, parsed[key]) for key, feature in features.items()}


def _holds_integer_weights(feature: ServedFeature) -> bool:
    return bool(feature.field.weighs) and feature.dtype.is_integer and feature.field.shape is None


def _one_for_each_id(
    key: str, weights: tf.SparseTensor, name: str, ids: Feature
) -> tf.SparseTensor:
    """Integers have no NaN to be padded with, by which the column would find those missing."""
    given = weights.with_values(tf.zeros_like(weights.values, tf.float32))
    with tf.control_dependencies([weights_of(as_sparse(ids), given, name, key)]):
        return weights.with_values(tf.identity(weights.values))


def _to_parse(feature: ServedFeature, is_converted: bool) -> Field:
    """The field in the form that is nearest to the model's."""
    field = feature.field
    if field.shape is not None or field.sequence:
        return field
    if _holds_integer_weights(feature):
        return dataclasses.replace(field, sparse=True)
    if feature.layout == "dense" and feature.row in ((), (1,)) and not is_converted:
        with tf.init_scope():
            padding = absent(stored_dtype(field.dtype)).numpy()
        return dataclasses.replace(field, shape=feature.row, default_value=padding)
    return dataclasses.replace(field, sparse=feature.layout != "dense")


def as_fed(feature: ServedFeature, value: Feature) -> Batch:
    """Parsed values in the type, layout and shape that the model takes."""
    # A float column that happened to be fed whole numbers must not lose its fractions.
    if value.dtype != feature.dtype and (feature.dtype.is_floating or not value.dtype.is_floating):
        value = _cast(feature, value)
    is_sparse = isinstance(value, tf.SparseTensor)
    if is_sparse and (feature.layout != "dense" or feature.hides_padding):
        return feature.in_layout(value)
    if is_sparse:
        value = tf.sparse.to_dense(value, absent(value.dtype))
    if not value.shape[1:].is_fully_defined():
        return _widened(feature, value)
    value = value if value.shape[1:] == feature.row else tf.reshape(value, [-1, *feature.row])
    if feature.layout == "dense":
        return value
    return feature.in_layout(as_sparse(value, tf.ones_like(value, tf.bool)))


def _cast(feature: ServedFeature, value: Feature) -> Feature:
    if isinstance(value, tf.SparseTensor):
        return value.with_values(_cast(feature, value.values))
    cast = tf.cast(value, feature.dtype)
    if not feature.dtype.is_integer or feature.dtype.size == 8:
        return cast
    wraps = tf.not_equal(tf.cast(cast, value.dtype), value) & is_present(value)
    message = (
        f"Feature {feature.field.key!r} was {feature.dtype.name} in training, which cannot hold "
    )
    return guard(cast, tf.reduce_any(wraps), lambda: [message, value[wraps][0]])


def _widened(feature: ServedFeature, value: tf.Tensor) -> tf.Tensor:
    """Rows that are as long as the batch's longest, padded on to the model's shape."""
    if feature.row == (None,) * (value.shape.rank - 1):
        return value
    have = tf.unstack(tf.shape(value))
    if value.shape.rank == 3:
        step = None if None in feature.row[1:] else math.prod(filter(None, feature.row[1:]))
        need = [have[0], feature.row[0] or have[1], step or have[2]]
    elif None in feature.row:
        step = math.prod(filter(None, feature.row))
        need = [have[0], -(-have[1] // step) * step]
    else:
        need = [have[0], math.prod(filter(None, feature.row))]
    padding = tf.stack(need) - have
    message = f"Feature {feature.field.key!r} has more values than an input of shape {feature.row}."
    padding = guard(padding, tf.reduce_any(padding < 0), lambda: [message])
    value = tf.pad(value, tf.stack([0 * padding, padding], 1), constant_values=absent(value.dtype))
    if len(feature.row) == value.shape.rank - 1:
        return tf.ensure_shape(value, [None, *feature.row])
    if not feature.row:
        return value[:, 0]
    inner = [size or 1 for size in feature.row[1:]]
    length = need[1] if value.shape.rank == 3 else need[1] // math.prod(inner)
    return tf.reshape(value, [have[0], feature.row[0] or length, *inner])
