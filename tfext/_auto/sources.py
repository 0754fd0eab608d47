"""The rows to train on, and those that are held out to tell when to stop."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from tfext._core import in_memory, is_table
from tfext._reading import Format, Scan, Selection, scan


@dataclasses.dataclass(frozen=True)
class Source:
    """Files or a table, and the arguments of `read` that choose among their rows."""

    data: object
    format: Format | None
    where: pc.Expression | None
    split: tuple[float, float] | None = None
    split_by: Sequence[str] | None = None

    @property
    def options(self) -> dict[str, Any]:
        """The format and the choice of rows, as `read`, `infer` and `adapt` take them."""
        return {"format": self.format, **self._choice}

    @property
    def _choice(self) -> dict[str, Any]:
        return {"where": self.where, "split": self.split, "split_by": self.split_by}

    def scan(self, keys: Sequence[str]) -> Scan:
        return scan(self.data, keys, self.format, Selection(**self._choice))

    def divided(self, validation: object, share: float, by: Sequence[str]) -> tuple[Self, Self]:
        """The rows to train on and the held-out ones.

        Those are `validation`, or else about `share` of the rows or of the values of `by`.
        """
        if validation is not None:
            if by:
                raise ValueError("`split_by` and `validation` both choose held-out rows. Give one.")
            format = None if is_table(validation) else self.format
            return self, dataclasses.replace(self, data=in_memory(validation), format=format)
        if not by:
            return self._cut(1 - share, None)
        self.scan(by)  # Which raises if there is no such field.
        # A few groups may all fall on one side, so the cut moves until it lies among them.
        for edge in sorted(np.arange(1, 40) / 40, key=lambda edge: abs(1 - share - edge)):
            sides = self._cut(float(edge), by)
            with contextlib.suppress(ValueError):
                for side in sides:
                    side.scan(by)
                return sides
        raise ValueError(
            f"split_by={list(by)} has too few different values to hold some out. Name a field with "
            "more, or give the held-out rows as `validation`."
        )

    def _cut(self, edge: float, by: Sequence[str] | None) -> tuple[Self, Self]:
        first, second = (
            dataclasses.replace(self, split=split, split_by=by) for split in [(0, edge), (edge, 1)]
        )
        return first, second
