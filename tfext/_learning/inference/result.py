"""What `infer` returns: a list of columns, which shows as a report and as Python."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfext import _columns as fc
from tfext._columns import Column, FeatureColumn
from tfext._core import TextTable, printable

_WIDTH = 100
_IMPORTS = "import keras", "import tensorflow as tf", "from tfext import feature_column as fc"
_FUNCTIONS: dict[type, Callable[..., object]] = {
    fc.BucketizedColumn: fc.bucketized_column,
    fc.HashedCategoricalColumn: fc.categorical_column_with_hash_bucket,
    fc.EmbeddingColumn: fc.embedding_column,
    fc.MissingIndicatorColumn: fc.missing_indicator_column,
    fc.NumericColumn: fc.numeric_column,
    fc.IndicatorColumn: fc.indicator_column,
    fc.Cleaned: fc.cleaned,
    fc.Items: fc.items,
    fc.ParsedNumber: fc.parsed_number,
    fc.TimePart: fc.time_part,
    fc.Tokens: fc.tokens,
    fc.VocabularyListCategoricalColumn: fc.categorical_column_with_vocabulary_list,
}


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
        lines = []
        for each in self.choices.values():
            lines.append(f"    # {printable(f'{each.field}: {each.reason}')}")
            for column in each.columns if learned else each.declared:
                lines += _code(column).lines("    ")
        return "\n".join([*_IMPORTS, "", "columns = [", *lines, "]", ""])

    def _report(self) -> TextTable:
        rows = []
        for each in self.choices.values():
            columns = ", ".join(map(_summary, each.columns)) or "left out"
            rows.append((each.field, each.kind, columns, each.reason))
        title = f"{len(self)} columns from {self._rows:,} rows; .code() gives them as Python"
        return TextTable(title, ("Field", "Kind", "Columns", "Why"), rows)

    def _is_as_inferred(self) -> bool:
        return self == [column for each in self.choices.values() for column in each.columns]

    def __repr__(self) -> str:
        return repr(self._report()) if self._is_as_inferred() else super().__repr__()

    def _repr_html_(self) -> str | None:
        return self._report()._repr_html_() if self._is_as_inferred() else None


def _summary(column: Column) -> str:
    if isinstance(column, fc.MissingIndicatorColumn):
        return "missing flag"
    if isinstance(column, fc.NumericColumn):
        if isinstance(column.key, fc.TimePart):
            return f"{column.key.part} scaled"
        names = {"Log1p": "log", "Clip": "clipped", "Standardize": "scaled"}
        steps = (names.get(type(step).__name__) for step in fc.steps_of(column.normalizer_fn))
        return " ".join(filter(None, steps)) or "0 or 1"
    ids = fc.id_source(column)
    if isinstance(ids, fc.KeyedColumn) and isinstance(ids.key, fc.TimePart):
        counted = ids.key.part
    else:
        unit = "values" if ids.statistics().words else "buckets"
        counted = f"{ids.num_buckets:,} {'hashes' if ids.encoder().is_hash else unit}"
    is_embedded = isinstance(column, fc.EmbeddingColumn)
    return f"{counted} x {column.dimension}" if is_embedded else f"{counted} one-hot"


class _Code(NamedTuple):
    """An atom, or brackets with items between them."""

    start: str
    items: Sequence["_Code"] = ()
    end: str = ""

    def flat(self) -> str:
        return self.start + ", ".join(item.flat() for item in self.items) + self.end

    def lines(self, indent: str) -> list[str]:
        """One line if it fits, and otherwise an item on each, or as many atoms as fit."""
        line = f"{indent}{self.flat()},"
        if len(line) <= _WIDTH or not self.items:
            return [line]
        inner: list[str] = []
        is_list = self.end == "]" and not any(item.items for item in self.items)
        for item in self.items:
            if is_list and inner and len(joined := f"{inner[-1]} {item.flat()},") <= _WIDTH:
                inner[-1] = joined
            else:
                inner += item.lines(indent + "    ")
        return [indent + self.start, *inner, f"{indent}{self.end},"]


def _code(value: object) -> _Code:
    if isinstance(value, tuple):
        return _Code("[", list(map(_code, value)), "]")
    if isinstance(value, tf.DType):
        return _Code(f"tf.{value.name}")
    if isinstance(value, type) and issubclass(value, keras.Initializer):
        return _Code(f"keras.initializers.{value.__name__}")
    if not dataclasses.is_dataclass(value):
        return _Code(repr(value))
    function = _FUNCTIONS.get(type(value), type(value))
    given = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    given["name"] = given.get("given_name")
    if isinstance(value, fc.MissingIndicatorColumn):
        source = fc.numeric_column(value.key, value.shape, normalizer_fn=fc.FillMissing())
        given["source_column"] = source
    arguments, by_position = [], True
    for name, parameter in inspect.signature(function).parameters.items():
        if _is_default(given[name], parameter.default):
            by_position = False
            continue
        by_position &= parameter.kind != parameter.KEYWORD_ONLY
        code = _code(given[name])
        is_option = type(value) in _FUNCTIONS and parameter.default is not parameter.empty
        if is_option or not by_position:
            code = code._replace(start=f"{name}={code.start}")
        arguments.append(code)
    return _Code(f"fc.{function.__name__}(", arguments, ")")


def _is_default(value: object, default: object) -> bool:
    if isinstance(value, tf.DType):  # Which refuses to be compared with anything else.
        return value is default or (default is None and value is tf.string)
    return value == default
