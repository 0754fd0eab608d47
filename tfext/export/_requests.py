"""What a request holds, and how its tensors or `tf.Example`s become the model's features.

A model server passes a request's tensors on unchecked, so all checks are part of the graph.
"""

import keyword
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfext._core import (
    AnyFeature,
    Feature,
    as_sparse,
    escape,
    guard,
    same_rows,
    suggest,
    weights_of,
)
from tfext._examples import Dtypes, parse, parse_fields, stored_dtype
from tfext.export._features import ServedFeature, Shape, shapes_of
from tfext.layers import InputSpec

Request: TypeAlias = Mapping[str, tf.Tensor]  # By the names of a signature's inputs.


class Length(NamedTuple):
    """The input `name` says how far each row of the feature `key` reaches along an axis."""

    name: str
    key: str
    axis: int


class Requests:
    """The requests that an export takes. The other arguments are those of `export_saved_model`.

    Args:
        read: The features that the model reads.
        like: The form of each feature in the user's `like`.

    Attributes:
        features: The features that the model reads, and those that are only kept.
        per_row: The keys of the features that are no `context`.
        names: The name of each feature's input.
        lengths: The further inputs of "serving_with_lengths".
    """

    def __init__(
        self,
        read: Mapping[str, ServedFeature],
        like: Mapping[str, InputSpec] | None,
        example_dtypes: Dtypes,
        keep_empty: bool,
        context: Iterable[str],
        keep: Iterable[str],
    ) -> None:
        self.context, self.keep, self._keep_empty = _keys(context), _keys(keep), keep_empty
        self._stored = {key: stored_dtype(tf.as_dtype(x)) for key, x in example_dtypes.items()}
        self.features = dict(read)
        for key in self.keep:
            if key not in read:
                self.features[key] = self._only_kept(key, like)
        once = set(self.context)
        self.per_row = [key for key in self.features if key not in once]
        self._check_arguments(like or {})
        self.names, self.lengths = _name_inputs(self.features)

    def _only_kept(self, key: str, like: Mapping[str, InputSpec] | None) -> ServedFeature:
        if like is None:
            dtype = self._stored.get(key, tf.string)
            return ServedFeature.of(key, InputSpec("dense", dtype.name, [1]))
        if key not in like:
            hint = suggest(key, like, "features")
            raise ValueError(f"keep names {key!r}, which `like` lacks. {hint}")
        return ServedFeature.of(key, like[key])

    def _check_arguments(self, like: Mapping[str, InputSpec]) -> None:
        named = {"context": self.context, "example_dtypes": self._stored.keys() - like.keys()}
        for argument, keys in named.items():
            if unknown := set(keys) - self.features.keys():
                key = min(unknown)
                hint = suggest(key, self.features, "features that it reads")
                raise ValueError(f"{argument} names {key!r}, which the model lacks. {hint}")
        for key, feature in self.features.items():
            if self._stored.get(key) == tf.string and feature.field.dtype != tf.string:
                raise ValueError(
                    f"example_dtypes says that {key!r} is stored as text, but its column takes "
                    "numbers. Store it as int64 or float."
                )
            for ids in feature.field.weighs:
                if (ids in self.context) != (key in self.context):
                    raise ValueError(f"{key!r} weighs {ids!r}. Put both in `context`, or neither.")
        if self.context and not self.per_row:
            raise ValueError("context names every feature. Leave out those of the candidates.")

    def tensor_specs(self, with_lengths: bool) -> list[tf.TensorSpec]:
        """The inputs of a request of tensors."""
        specs = []
        for key, feature in self.features.items():
            rows = 1 if key in self.context else None
            # A server pads a feature without a length with its first value.
            row = (1,) if with_lengths and feature.was_single else feature.row
            specs.append(tf.TensorSpec([rows, *row], feature.dtype, self.names[key]))
        if with_lengths:
            specs += [tf.TensorSpec([None], tf.int32, each.name) for each in self.lengths]
        return specs

    def example_specs(self) -> list[tf.TensorSpec]:
        """The inputs of a request of serialized records."""
        specs = [tf.TensorSpec([None], tf.string, "examples")]
        if self.context:
            specs.append(tf.TensorSpec([1], tf.string, "context"))
        return specs

    def check_rows(self, request: Request) -> list[tf.Tensor]:
        """Refuses tensors of different numbers of rows. What reads them must wait for this."""
        tensors = {key: request[self.names[key]] for key in self.per_row}
        tensors |= {each.name: request[each.name] for each in self.lengths if each.name in request}
        return same_rows(tensors)

    def from_tensors(self, request: Request) -> dict[str, AnyFeature]:
        """The features of padded tensors, which may come with their lengths."""
        tensors = {key: request[name] for key, name in self.names.items()}
        lengths = {each: request[each.name] for each in self.lengths if each.name in request}
        masks = _within_lengths(tensors, lengths) if lengths else {}
        return {k: each.from_padded(tensors[k], masks.get(k)) for k, each in self.features.items()}

    def from_examples(self, request: Request) -> dict[str, AnyFeature]:
        """The features of the candidates' records, and of the context's."""
        features = self.parse(request["examples"], self.per_row)
        if self.context:
            context = self._unless_misplaced(request["context"], request["examples"])
            features |= self.parse(context, self.context)
        return features

    def parse(self, records: tf.Tensor, keys: Iterable[str]) -> dict[str, AnyFeature]:
        """These features of serialized `tf.Example`s or `tf.SequenceExample`s."""
        features = {key: self.features[key] for key in keys}
        fields = {key: each.field_to_parse(key in self._stored) for key, each in features.items()}
        nested = [key for key, each in features.items() if len(each.row) > 1]
        parsed = parse_fields(records, fields, self._stored, nested)
        for key, feature in features.items():
            # `read` leaves "" and -1 out of its sparse features, unlike `tf.io.parse_example`.
            keeps_blanks = self._keep_empty or feature.has_blanks
            if feature.field.sparse and feature.layout != "dense" and not keeps_blanks:
                parsed[key] = feature.field.without_absent(parsed[key])
            if feature.holds_integer_weights and feature.layout == "dense":
                for ids in sorted(feature.field.weighs):
                    parsed[key] = _one_for_each_id(key, parsed[key], ids, parsed[ids])
        return {key: feature.from_parsed(parsed[key]) for key, feature in features.items()}

    def example_dtype(self, key: str) -> tf.DType:
        """The type in which a record holds a feature."""
        return self._stored.get(key, stored_dtype(self.features[key].field.dtype))

    def _unless_misplaced(self, context: tf.Tensor, examples: tf.Tensor) -> tf.Tensor:
        """The context, checked with the first candidate for a feature in the wrong record."""
        keys, pair = list(self.features), tf.concat([context, examples[:1], [""]], 0)[:2]
        found = parse(pair, {key: self.example_dtype(key) for key in keys})
        splits = tf.stack([found[key].splits for key in keys])
        is_context = [key in self.context for key in keys]
        in_context, in_first = splits[:, 1] > 0, splits[:, 2] > splits[:, 1]
        misplaced = tf.where(is_context, in_first & ~in_context, in_context & ~in_first)

        def message() -> list[str | tf.Tensor]:
            places = ["`context`" if each else "each of the `examples`" for each in is_context]
            at = tf.where(misplaced)[0, 0]
            key, place = tf.gather(keys, at), tf.gather(places, at)
            return ["Feature '", key, "' was sent in the wrong record. Send it in ", place, "."]

        return guard(context, tf.reduce_any(misplaced), message)


def _keys(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given))


def _name_inputs(features: Mapping[str, ServedFeature]) -> tuple[dict[str, str], list[Length]]:
    """Names for the inputs that are valid for ops, and differ in Python whatever their case."""
    taken = {"self"}

    def claim(name: str) -> str:
        while (plain := re.sub("[.-]", "_", name).lower()) in taken or keyword.iskeyword(name):
            name += "_"
        taken.add(plain)
        return name

    plainest_first = sorted(features, key=lambda k: (not k.isidentifier(), not k.islower(), k))
    names = {key: claim(escape(key)) for key in plainest_first}
    lengths = [
        Length(claim(names[key] + ("_length" if axis == 1 else "_width")), key, axis)
        for key, feature in features.items()
        for axis, size in enumerate(feature.row, 1)
        if size is None and not feature.was_single
    ]
    return names, lengths


def in_shapes(request: Request, shapes: Mapping[str, Shape]) -> dict[str, tf.Tensor]:
    """Each input in its shape, from which it may differ by sizes of 1 at the end."""
    names, sent = list(request), list(shapes_of(request).values())
    # For the sizes of all inputs end to end: the input that each belongs to, its axis, its value.
    places = [
        (owner, axis, size or -1)
        for owner, name in enumerate(names)
        for axis, size in enumerate(shapes[name])
    ]
    owners, axes, wanted = np.array(places, np.int32).T
    ranks = tf.concat(tf.shape_n(sent), 0)
    starts = tf.gather(tf.cumsum(ranks, exclusive=True), owners)
    flat = tf.concat([[1], *sent], 0)  # The first stands for any axis that was left out.
    sizes = tf.gather(flat, tf.where(axes < tf.gather(ranks, owners), starts + axes + 1, 0))
    wrong = tf.not_equal(sizes, wanted) & (wanted > 0)

    def message() -> list[str | tf.Tensor]:
        place = tf.where(wrong)[0, 0]
        owner = tf.gather(owners, place)
        shape = tf.as_string(flat[starts[place] + 1 :][: ranks[owner]])
        name, shown = tf.gather(names, owner), tf.strings.reduce_join(shape, separator=", ")
        advice = tf.gather([_advice(shapes[each]) for each in names], owner)
        return ["Input '", name, "' has shape [", shown, "], but ", advice]

    checked = tf.split(guard(sizes, tf.reduce_any(wrong), message), np.bincount(owners).tolist())
    reshaped = {}
    for name, shape in zip(names, checked, strict=True):
        # The op itself, since tf.reshape takes as long again to look for a constant shape.
        reshaped[name] = tf.raw_ops.Reshape(
            tensor=request[name], shape=shape, name=f"{escape(name)}_has_too_many_axes"
        )
        reshaped[name].set_shape([None, *shapes[name][1:]])
    return reshaped


def _advice(shape: Shape) -> str:
    needs = f"needs [{', '.join(str(size or 'any') for size in shape)}]."
    return f"{needs} It is context: send it once, as one row." if shape[0] == 1 else needs


def _within_lengths(
    tensors: Mapping[str, tf.Tensor], lengths: Mapping[Length, tf.Tensor]
) -> dict[str, tf.Tensor]:
    """Which entries of each feature lie within their row's lengths. All are checked at once."""
    keys, axes = [each.key for each in lengths], [each.axis for each in lengths]
    shapes = shapes_of({key: tensors[key] for key in keys})
    starts = np.cumsum([0, *(tensors[key].shape.rank for key in keys[:-1])])
    sizes = tf.gather(tf.concat([shapes[key] for key in keys], 0), starts + axes)
    given = tf.stack(list(lengths.values()))
    wrong = (given < 0) | (given > sizes[:, None])

    def message() -> list[str | tf.Tensor]:
        place = tf.where(wrong)[0]
        key, size = tf.gather(keys, place[0]), tf.gather(sizes, place[0])
        start = ["Feature '", key, "' is given a length of ", tf.gather_nd(given, place)]
        fix = " entries. Count those of each row that are not padding."
        return [*start, ", but holds ", size, fix]

    ends = tf.unstack(guard(given, tf.reduce_any(wrong), message)[..., None], len(keys))
    masks: dict[str, tf.Tensor] = {}
    zero, one = tf.constant(0), tf.constant(1)
    for key, axis, size, end in zip(keys, axes, tf.unstack(sizes), ends, strict=True):
        mask = tf.raw_ops.Range(start=zero, limit=size, delta=one) < end
        if (rank := tensors[key].shape.rank) > 2:
            spread = [shapes[key][at] if at in (0, axis) else 1 for at in range(rank)]
            mask = tf.broadcast_to(tf.reshape(mask, spread), shapes[key])
        masks[key] = mask & masks[key] if key in masks else mask
    return masks


def _one_for_each_id(
    key: str, weights: tf.SparseTensor, name: str, ids: Feature
) -> tf.SparseTensor:
    """The weights, checked to be one for each id: integers have no NaN to mark a missing one."""
    given = weights.with_values(tf.zeros_like(weights.values, tf.float32))
    with tf.control_dependencies([weights_of(as_sparse(ids), given, name, key)]):
        return weights.with_values(tf.identity(weights.values))
