"""Converts all fields of a batch, in a time per cell that does not grow with their number."""

import collections
from collections.abc import Iterator, Sequence

import pyarrow as pa

from tfext._core.fields import Field
from tfext._reading.formats.arrays import is_list
from tfext._reading.formats.format import Format
from tfext._reading.pipeline.convert import Problems
from tfext._reading.pipeline.filling import fill
from tfext._reading.pipeline.steps import convert_column

_CELLS_AT_ONCE = 1 << 15


class Converter:
    """Converts short columns of single values end to end, where the same rules hold for them.

    `with_defaults` lets it fill in the defaults of those at once too, ahead of a later `fill`.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        schema: pa.Schema,
        stored: pa.Schema,
        format: Format,
        with_defaults: bool = False,
    ) -> None:
        self._fields, self._kinds, self._format = fields, schema.types, format
        self._positions = [stored.get_field_index(field.key) for field in fields]
        self._with_defaults = with_defaults
        groups = collections.defaultdict(list)
        for number, (field, kind) in enumerate(zip(fields, self._kinds, strict=True)):
            held = stored.field(field.key).type
            is_alone = is_list(kind) or held.num_fields or pa.types.is_dictionary(held)
            rules = str(held), field.dtype.name, field.shape, type(field)
            groups[number if is_alone else rules].append(number)
        self._defaults = [str(field.default_value) for field in fields]
        self._groups = [sorted(each, key=self._defaults.__getitem__) for each in groups.values()]

    def __call__(self, stored: pa.RecordBatch, problems: Problems) -> list[pa.Array]:
        columns, rows = stored.select(self._positions).columns, len(stored)
        converted: list[pa.Array | None] = [None] * len(columns)
        for run in self._runs(_CELLS_AT_ONCE // rows):
            bad: Problems = {}
            joined = self._convert(pa.concat_arrays([columns[n] for n in run]), run[0], bad)
            if self._with_defaults and self._defaults[run[0]] == self._defaults[run[-1]]:
                joined = fill(joined, self._fields[run[0]], "", bad)
            for place, number in enumerate(() if bad else run):
                converted[number] = joined.slice(place * rows, rows)
        # One by one also where a run has a bad value, so that the message names its field.
        return [
            self._convert(columns[number], number, problems) if column is None else column
            for number, column in enumerate(converted)
        ]

    def _runs(self, length: int) -> Iterator[list[int]]:
        for group in self._groups if length > 1 else ():
            yield from (group[at : at + length] for at in range(0, len(group) - 1, length))

    def _convert(self, column: pa.Array, number: int, problems: Problems) -> pa.Array:
        field, kind = self._fields[number], self._kinds[number]
        return convert_column(column, field, kind, self._format, problems)
