"""What `infer` returns: a list of columns that can tell how they came about."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfext._columns import (
    Column,
    EmbeddingColumn,
    FeatureColumn,
    KeyedColumn,
    MissingIndicatorColumn,
    NumericColumn,
    TimePart,
    id_source,
    steps_of,
)
from tfext._core import Report
from tfext._learning.inference.source_code import declarations


class Choice(NamedTuple):
    """What became of one field. `declared` is `columns` before they were adapted."""

    field: str
    kind: str
    reason: str
    declared: Sequence[Column] = ()
    columns: Sequence[Column] = ()


class Inferred(list[FeatureColumn]):
    """A list of adapted columns, which shows as the choice for each field with its reason.

    Attributes:
        choices: By field, its `kind`, the `reason` for that, and its `columns`.
    """

    def __init__(
        self, columns: Iterable[FeatureColumn] = (), choices: Sequence[Choice] = (), rows: int = 0
    ) -> None:
        super().__init__(columns)
        self.choices, self._rows = {choice.field: choice for choice in choices}, rows

    def code(self, *, learned: bool = True) -> str:
        """The Python that declares the columns that `infer` chose.

        Args:
            learned: Whether to write out what was learned, so that the code needs no data.
                Otherwise it has placeholders for `adapt`, and is shorter.
        """
        groups = [
            (f"{each.field}: {each.reason}", each.columns if learned else each.declared)
            for each in self.choices.values()
        ]
        return declarations(groups)

    def _report(self) -> Report:
        rows = [
            (
                each.field,
                each.kind,
                ", ".join(map(_summary, each.columns)) or "left out",
                each.reason,
            )
            for each in self.choices.values()
        ]
        title = f"{len(self)} columns from {self._rows:,} rows; .code() gives them as Python"
        return Report(title, ("Field", "Kind", "Columns", "Why"), rows)

    def _is_as_inferred(self) -> bool:
        return self == [column for each in self.choices.values() for column in each.columns]

    def __repr__(self) -> str:
        return repr(self._report()) if self._is_as_inferred() else super().__repr__()

    def _repr_html_(self) -> str | None:
        return self._report()._repr_html_() if self._is_as_inferred() else None


def _summary(column: Column) -> str:
    if isinstance(column, MissingIndicatorColumn):
        return "missing flag"
    if isinstance(column, NumericColumn):
        if isinstance(column.key, TimePart):
            return f"{column.key.part} scaled"
        names = {"Log1p": "log", "Clip": "clipped", "Standardize": "scaled"}
        steps = (names.get(type(step).__name__) for step in steps_of(column.normalizer_fn))
        return " ".join(filter(None, steps)) or "0 or 1"
    ids = id_source(column)
    if isinstance(ids, KeyedColumn) and isinstance(ids.key, TimePart):
        counted = ids.key.part
    else:
        unit = "values" if ids.statistics().words else "buckets"
        counted = f"{ids.num_buckets:,} {'hashes' if ids.encoder().is_hash else unit}"
    is_embedded = isinstance(column, EmbeddingColumn)
    return f"{counted} x {column.dimension}" if is_embedded else f"{counted} one-hot"
