"""What a column is given in place of the values that `adapt` is to learn."""

import dataclasses
from typing import Any, TypeVar

import keras

from tfext._columns import checks

_Value = TypeVar("_Value", bound="Value")


class Value:
    """A frozen dataclass that is saved by its fields."""

    def get_config(self) -> dict[str, Any]:
        """The arguments that rebuild it."""
        return dict(vars(self))

    @classmethod
    def from_config(cls: type[_Value], config: dict[str, Any]) -> _Value:
        """The value that `get_config` described."""
        return cls(**keras.saving.deserialize_keras_object(config))

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Vocabulary(Value):
    """A `vocabulary_list` for `adapt` to learn: commonest first, and ties in sorted order.

    The values are strings unless the column has an integer `dtype`. "" and -1 are never listed.

    Args:
        top_k: How many values to keep at most.
        min_count: How often a value must occur to be kept.
    """

    top_k: int | None = None
    min_count: int = 1

    def __post_init__(self) -> None:
        if self.top_k is not None:
            self._set("top_k", checks.whole("Vocabulary", "top_k", self.top_k))
        self._set("min_count", checks.whole("Vocabulary", "min_count", self.min_count))


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class Quantiles(Value):
    """`boundaries` for `adapt` to learn: `num_buckets` buckets that are equally full.

    A value too common for one bucket counts as one bucket's worth, so that the other values
    share the rest. There are fewer buckets only if the data has too few distinct values.
    """

    num_buckets: int

    def __post_init__(self) -> None:
        self._set("num_buckets", checks.whole("Quantiles", "num_buckets", self.num_buckets, 2))
