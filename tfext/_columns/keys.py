"""What a column is called, and what it reads: a raw feature, or one derived from it."""

import dataclasses
from typing import Any, TypeAlias

import tensorflow as tf

from tfext._columns.protocol import FeatureColumn, Spec
from tfext._columns.serialization import OPTIONAL


class DerivedFeature(FeatureColumn):
    """Values that the model computes from the raw feature `key`, and that stand where a key does.

    They are a dense tensor with "" or -1 for no value, or a sparse one of just the values.
    """

    key: str
    dtype: tf.DType  # The raw feature's.
    _gives: tf.DType

    parse_example_spec = property(lambda self: {self.key: tf.io.VarLenFeature(self.dtype)})


Key: TypeAlias = str | DerivedFeature


def name_of(key: str | FeatureColumn) -> str:
    return key if isinstance(key, str) else key.name


def raw_key(key: Key) -> str:
    return key if isinstance(key, str) else key.key


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Named(FeatureColumn):
    """A column whose function takes `name=`."""

    given_name: str | None = dataclasses.field(default=None, kw_only=True, metadata=OPTIONAL)

    name = property(lambda self: self.given_name or self._default_name)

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

    _default_name = property(lambda self: name_of(self.key))
    _is_derived = property(lambda self: not isinstance(self.key, str))
    parents = property(lambda self: [self.key] if self._is_derived else [*self.parse_example_spec])

    def _spec(self, if_raw: Any) -> Spec:
        return {self.key: if_raw} if isinstance(self.key, str) else self.key.parse_example_spec
