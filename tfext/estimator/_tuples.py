"""Lets a dataclass stand in for one of the named tuples that `tf.estimator` had."""

import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar, Self


class LikeNamedTuple:
    """Gives a dataclass a named tuple's methods. `_replace` checks the new values too."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    @property
    def _fields(self) -> tuple[str, ...]:
        return tuple(field.name for field in dataclasses.fields(self))

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def _replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._asdict().values())

    def __getitem__(self, position: int) -> Any:
        return tuple(self)[position]
