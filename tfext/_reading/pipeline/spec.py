"""`BatchSpec`: what `read` is to give for each row, worked out once from the columns."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

import pyarrow as pa
import tensorflow as tf

from tfext._columns import FeatureColumn, as_list, fields
from tfext._core import Feature, Field, suggest
from tfext._reading.formats.arrays import element_type, is_list
from tfext._reading.pipeline.targets import WEIGHT, Target, TargetSource, make_target
from tfext._reading.pipeline.values import KeptField, numpy_type

Labels = TargetSource | Mapping[str, TargetSource] | None
Keep = Iterable[str] | Mapping[str, tf.DType | None]


@dataclasses.dataclass(frozen=True)
class BatchSpec:
    """The features, labels and weight of a batch.

    Attributes:
        features: The raw fields that the columns read, by key.
        kept: More keys to pass through, each with its dtype, or None for the stored one.
        labels: By their names in a dict of labels. A lone one has the name None.
    """

    features: Mapping[str, Field]
    kept: Mapping[str, tf.DType | None]
    labels: Mapping[str | None, Target]
    weight: Target | None

    @classmethod
    def of(
        cls,
        columns: Iterable[FeatureColumn],
        label: Labels = None,
        weight: TargetSource | None = None,
        keep: Keep = (),
        optional_labels: Iterable[str] = (),
    ) -> Self:
        """From the arguments of `read` by these names."""
        if weight is not None and label is None:
            raise ValueError("`weight` needs a `label`, since it weighs each row's loss.")
        spec = cls(
            features=fields(as_list(columns)),
            kept=keep if isinstance(keep, Mapping) else dict.fromkeys(as_names(keep)),
            labels=_labels(label, as_names(optional_labels)),
            weight=None if weight is None else make_target("weight", weight),
        )
        if not spec.keys:
            raise ValueError("There is nothing to read: `columns` is empty.")
        return spec

    @property
    def targets(self) -> list[Target]:
        """The labels, and then the weight."""
        labels = list(self.labels.values())
        return [*labels, self.weight] if self.weight else labels

    @property
    def keys(self) -> list[str]:
        """The fields of the source that a batch is made from."""
        inputs = [field.key for target in self.targets for field in target.inputs.values()]
        return [*self.features, *self.kept, *inputs]

    @property
    def takes_empty_rows(self) -> bool:
        """Whether a row with nothing in it is a valid one."""
        return not self.labels and all(
            field.shape is None or field.default_value is not None
            for field in self.features.values()
        )

    def features_from(self, stored: pa.Schema) -> dict[str, Field]:
        """The fields of a batch's `features`, given the types that the source stores."""
        kept = {
            key: _kept_field(key, dtype, stored.field(key).type)
            for key, dtype in self.kept.items()
            if key not in self.features
        }
        return {**self.features, **kept}

    def arrange(self, tensors: Mapping[str, Feature]) -> Any:
        """Returns `features`, `(features, label)` or `(features, label, weight)`."""
        features = {key: tensors[key] for key in [*self.features, *self.kept]}
        labels = {name: tensors[target.name] for name, target in self.labels.items()}
        if not labels:
            return features
        if WEIGHT in tensors:
            return features, labels.get(None, labels), tensors[WEIGHT]
        return features, labels.get(None, labels)


def as_names(names: Iterable[str]) -> list[str]:
    """The names in an argument that takes one or several."""
    return [names] if isinstance(names, str) else list(names)


def _labels(label: Labels, optional: list[str]) -> dict[str | None, Target]:
    if not isinstance(label, Mapping):
        if optional:
            raise ValueError(
                "`optional_labels` names some of a dict of labels. To leave out the rows that lack "
                "the only label, pass where=pyarrow.compute.field(name).is_valid()."
            )
        return {} if label is None else {None: make_target("label", label)}
    if not label:
        raise ValueError("`label` is an empty dict. Name some labels, or pass None.")
    for name in optional:
        if name not in label:
            hint = suggest(name, label, "labels")
            raise ValueError(f"`optional_labels` names {name!r}, which is not in `label`. {hint}")
    return {
        name: make_target("label", given, name, is_optional=name in optional)
        for name, given in label.items()
    }


def _kept_field(key: str, dtype: tf.DType | None, stored: pa.DataType) -> Field:
    """The field that passes `key` through with nothing lost."""
    kind = element_type(stored)
    if dtype is None and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        dtype = tf.uint64 if kind == pa.uint64() else tf.int64
    elif dtype is None:
        dtype = numpy_type(kind) if pa.types.is_floating(kind) else tf.string
    dtype = tf.as_dtype(dtype)
    if dtype.is_floating and not is_list(stored):
        return KeptField(key, dtype, (1,), (math.nan,))
    return KeptField(key, dtype, None)
