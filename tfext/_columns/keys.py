"""What a column is called, and what it reads: a raw feature, or one derived from it."""

import dataclasses
from typing import TypeAlias

import tensorflow as tf

from tfext._columns.bases import FeatureColumn, Spec
from tfext._columns.protocol import Column
from tfext._columns.serialization import OPTIONAL
from tfext._core import Field


class DerivedFeature(Column):
    """Values that the model computes from the raw feature `key`, and that stand where a key does.

    They are a dense tensor with "" or -1 for no value, or a sparse one of just the values.
    """

    key: str
    dtype: tf.DType  # The raw feature's.
    output_dtype: tf.DType

    @property
    def parse_example_spec(self) -> Spec:
        return {self.key: tf.io.VarLenFeature(self.dtype)}


Key: TypeAlias = str | DerivedFeature


def name_of(key: str | FeatureColumn) -> str:
    return key if isinstance(key, str) else key.name


def raw_key(key: Key) -> str:
    return key if isinstance(key, str) else key.key


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Named(Column):
    """A column whose function takes `name=`."""

    given_name: str | None = dataclasses.field(default=None, kw_only=True, metadata=OPTIONAL)

    @property
    def name(self) -> str:
        return self.given_name or self._default_name

    def __post_init__(self) -> None:
        if self.given_name is not None and not (
            isinstance(self.given_name, str) and self.given_name
        ):
            raise ValueError(
                f"Column {self._default_name!r}: name must be a string that is not empty, but "
                f"got {self.given_name!r}."
            )


class ReadsKey(Named):
    """A column of one raw or derived feature, `key`."""

    key: Key

    @property
    def _default_name(self) -> str:
        return name_of(self.key)

    @property
    def parents(self) -> list[FeatureColumn | str]:
        return [*self.parse_example_spec] if isinstance(self.key, str) else [self.key]

    def _if_derived(self, field: Field) -> Field | None:
        return None if isinstance(self.key, str) else field

    def _spec(self, if_raw: tf.io.FixedLenFeature | tf.io.VarLenFeature) -> Spec:
        return {self.key: if_raw} if isinstance(self.key, str) else self.key.parse_example_spec
