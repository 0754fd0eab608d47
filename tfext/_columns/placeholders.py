"""What a column is given in place of the values that `adapt` is to learn."""

import dataclasses
from typing import Self

import keras

from tfext._columns.serialization import Config
from tfext._core import one_of, whole_number


class Value:
    """A frozen dataclass that is saved by its fields."""

    def get_config(self) -> Config:
        """The arguments that rebuild it."""
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """The value that `get_config` described."""
        return cls(**keras.saving.deserialize_keras_object(config))

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _check_count(self, name: str, minimum: int = 1) -> None:
        owner = type(self).__name__
        self._set(name, whole_number(name, getattr(self, name), minimum=minimum, owner=owner))


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Vocabulary(Value):
    """A `vocabulary_list` for `adapt` to learn.

    The values are strings unless the column has an integer `dtype`. "" and -1 are never listed.

    >>> paid = fc.categorical_column_with_vocabulary_list("paid", fc.Vocabulary(order="sorted"))
    >>> fc.adapt(paid, {"paid": ["yes", "no", "yes"]}).vocabulary_list
    ('no', 'yes')

    Args:
        top_k: How many of the commonest values to keep at most.
        min_count: How often a value must occur to be kept.
        order: "count" lists the commonest first, and ties in sorted order. Use "sorted" for a
            label, so that its classes do not swap when their counts do.
    """

    top_k: int | None = None
    min_count: int = 1
    order: str = "count"

    def __post_init__(self) -> None:
        if self.top_k is not None:
            self._check_count("top_k")
        self._check_count("min_count")
        one_of("order", self.order, ["count", "sorted"])


@keras.saving.register_keras_serializable("tfext")
@dataclasses.dataclass(frozen=True)
class Quantiles(Value):
    """`boundaries` for `adapt` to learn, which make buckets that are equally full.

    A value too common for one bucket takes just one, so that the other values share the rest.

    >>> band = fc.bucketized_column(fc.numeric_column("age"), fc.Quantiles(2))
    >>> fc.adapt(band, {"age": [20, 30, 40, 50]}).boundaries
    (40.0,)

    Args:
        num_buckets: How many. There are fewer only if the data has too few distinct values.
    """

    num_buckets: int

    def __post_init__(self) -> None:
        self._check_count("num_buckets", 2)
