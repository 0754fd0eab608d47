"""The fields that pass through, each with one type in all rows."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tfext._core.arguments import words
from tfext._reading import CARRIED, DataError, Format, Fragment, error_context, reason
from tfext._reading.formats.arrays import as_list, element_type, is_list, is_text, lengths_of
from tfext._reading.formats.tfrecord import TFRecord

Types = dict[str, pa.DataType | None]


def kept_types(keep: Iterable[str] | Mapping[str, pa.DataType]) -> Types:
    if not isinstance(keep, Mapping):
        keep = [keep] if isinstance(keep, str) else list(keep)
        words("keep", keep)
        return dict.fromkeys(keep)
    if not all(isinstance(kind, pa.DataType | None) for kind in keep.values()):
        raise ValueError(
            "`keep` lists fields, or gives each an Arrow type, as in {'id': pyarrow.int64()}. "
            f"Received: keep={keep!r}"
        )
    return dict(keep)


class Kept:
    """A field that is given no type has that of its first rows."""

    def __init__(self, types: Types, stored: pa.Schema) -> None:
        self._types, self._stored = dict(types), stored

    def settle(self, batch: pa.RecordBatch, part: Fragment) -> pa.RecordBatch:
        """The batch, with its carried columns in their types."""
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        with error_context(part.name):
            for key in self._types:
                columns[CARRIED + key] = self._settled(key, columns[CARRIED + key], part)
        return pa.record_batch(columns)

    def _settled(self, key: str, cells: pa.Array, part: Fragment) -> pa.Array:
        notation, format = part.decoder.notation(), part.format
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        if notation.is_text and is_text(cells.type):
            absent = pa.array(["", *notation.missing])
            cells = pc.if_else(pc.is_in(cells, absent), None, cells)
        kind = self._types[key] = self._types[key] or self._first_type(key, cells, format)
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), kind)
        if is_list(cells.type) and not is_list(kind) and lengths_of(cells).max() > 1:
            raise DataError(
                f"{key!r} has a row with several values, and the first rows had one each. Pass "
                f"keep={{{key!r}: pyarrow.list_(...)}}."
            )
        try:
            return (as_list(cells) if is_list(kind) else cells).cast(kind)
        except pa.ArrowException as error:
            raise DataError(
                f"{key!r} cannot be kept as {kind} ({reason(error)}). Name a type that holds all "
                f"its values, as in keep={{{key!r}: pyarrow.string()}}."
            ) from None

    def _first_type(self, key: str, cells: pa.Array, format: Format) -> pa.DataType:
        if not isinstance(format, TFRecord):
            return self._stored_type(key) if element_type(cells.type) == pa.null() else cells.type
        if element_type(cells.type) != pa.binary():
            return cells.type
        try:  # A tf.Example has no type for text.
            return cells.cast(pa.list_(pa.string()) if is_list(cells.type) else pa.string()).type
        except pa.ArrowException:
            return cells.type

    def _stored_type(self, key: str) -> pa.DataType:
        kind = self._stored.field(key).type
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    def columns(self, window: pa.RecordBatch) -> dict[str, pa.Array]:
        return {key: window[CARRIED + key] for key in self._types}

    def empty(self) -> dict[str, pa.Array]:
        return {k: pa.nulls(0, kind or self._stored_type(k)) for k, kind in self._types.items()}
