"""What a request holds: which features, under which names, and which of them only once."""

import dataclasses
import functools
import keyword
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import tensorflow as tf

from tfext._core import escape, suggest
from tfext._examples import Dtypes, stored_dtype
from tfext.export._features import ServedFeature
from tfext.layers import InputSpec


class Length(NamedTuple):
    """An input that says how far each row of a feature reaches along an axis."""

    key: str
    axis: int


@dataclasses.dataclass(frozen=True)
class Interface:
    """The features of an export's requests, with the arguments that concern them."""

    features: dict[str, ServedFeature]  # Those that the model reads, and those that are only kept.
    context: list[str]
    keep: list[str]
    stored: Dtypes
    keep_empty: bool

    @functools.cached_property
    def per_row(self) -> list[str]:
        once = set(self.context)
        return [key for key in self.features if key not in once]

    @functools.cached_property
    def lengths(self) -> list[Length]:
        return [
            Length(key, axis)
            for key, feature in self.features.items()
            for axis, size in enumerate(feature.row, 1)
            if size is None and not feature.was_single
        ]

    @functools.cached_property
    def names(self) -> dict[str | Length, str]:
        """Names that are valid for ops, and stay apart as Python's, whatever their case."""
        names: dict[str | Length, str] = {}
        taken = {"self"}

        def add(owner: str | Length, name: str) -> None:
            while (plain := re.sub("[.-]", "_", name).lower()) in taken or keyword.iskeyword(name):
                name += "_"
            taken.add(plain)
            names[owner] = name

        for key in sorted(self.features, key=lambda k: (not k.isidentifier(), not k.islower(), k)):
            add(key, escape(key))
        for each in self.lengths:
            add(each, names[each.key] + ("_length" if each.axis == 1 else "_width"))
        return names


def interface_of(
    read: dict[str, ServedFeature],
    shown: Mapping[str, InputSpec] | None,
    context: Iterable[str],
    keep: Iterable[str],
    dtypes: Dtypes,
    keep_empty: bool,
) -> Interface:
    """Checks the arguments of an export. `shown` has the forms of the features in `like`."""
    context, keep = ([*dict.fromkeys([k] if isinstance(k, str) else k)] for k in (context, keep))
    stored = {key: stored_dtype(tf.as_dtype(dtype)) for key, dtype in dtypes.items()}
    features = dict(read)
    for key in [key for key in keep if key not in read]:
        if shown is not None and key not in shown:
            hint = suggest(key, shown, "features")
            raise ValueError(f"keep names {key!r}, which `like` lacks. {hint}")
        one_value = InputSpec("dense", stored.get(key, tf.string).name, [1])
        features[key] = ServedFeature.of(key, shown[key] if shown else one_value)
    for argument, keys in ("context", context), ("example_dtypes", stored.keys() - (shown or {})):
        for key in sorted(set(keys) - features.keys()):
            hint = suggest(key, features, "features that it reads")
            raise ValueError(f"{argument} names {key!r}, which the model lacks. {hint}")
    for key, feature in features.items():
        if stored.get(key) == tf.string and feature.field.dtype != tf.string:
            raise ValueError(
                f"example_dtypes says that {key!r} is stored as text, but its column takes "
                "numbers. Store it as int64 or float."
            )
        for ids in feature.field.weighs:
            if (ids in context) != (key in context):
                raise ValueError(f"{key!r} weighs {ids!r}. Put both in `context`, or neither.")
    if context and len(context) == len(features):
        raise ValueError("context names every feature. Leave out those of the candidates.")
    return Interface(features, context, keep, stored, keep_empty)
