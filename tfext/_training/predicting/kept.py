"""The fields that pass through beside the scores, each with one type in all rows."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from tfext._core import if_else, words
from tfext._reading import (
    CARRIED,
    Chunk,
    DataError,
    Format,
    Fragment,
    TFRecord,
    as_list,
    element_type,
    error_context,
    is_list,
    is_text,
    lengths_of,
    reason,
)
from tfext._training.predicting.writing import with_all_digits

Keep = Iterable[str] | Mapping[str, pa.DataType | None]
Types = dict[str, pa.DataType | None]


def kept_types(keep: Keep) -> Types:
    """The argument `keep` as a type for each field, or None where it names none."""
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


class KeptFields:
    """The kept fields of one source. One that is given no type has its first rows'."""

    def __init__(self, types: Types, stored: pa.Schema) -> None:
        self._types, self._stored = dict(types), stored
        self._asked = {key for key, kind in types.items() if kind is not None}

    def settle(self, chunk: Chunk) -> pa.RecordBatch:
        """The chunk's rows, with the carried columns in their types."""
        columns = dict(zip(chunk.batch.schema.names, chunk.batch.columns, strict=True))
        with error_context(chunk.fragment.name):
            for key in self._types:
                columns[CARRIED + key] = self._settled(key, columns[CARRIED + key], chunk.fragment)
        return pa.record_batch(columns)

    def _settled(self, key: str, cells: pa.Array, fragment: Fragment) -> pa.Array:
        notation = fragment.decoder.notation()
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        if self._types[key] is None:
            self._types[key] = self._first_type(key, cells, fragment.format)
        kind = self._types[key]
        if notation.is_text and is_text(cells.type):
            cells = if_else(pc.is_in(cells, pa.array([""])), None, cells)
            if not is_text(kind):  # As text, "NA" may be someone's id.
                cells = notation.without_missing(cells)
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), kind)
        if is_list(cells.type) and not is_list(kind) and lengths_of(cells).max() > 1:
            raise DataError(
                f"{key!r} has a row with several values, and the first rows had one each. Pass "
                f"keep={{{key!r}: pyarrow.list_(...)}}."
            )
        cells = as_list(cells) if is_list(kind) else cells
        try:
            settled = (with_all_digits(cells) if is_text(kind) else cells).cast(kind)
            if key in self._asked or kind == cells.type or settled.cast(cells.type).equals(cells):
                return settled
            cause = f"it is {cells.type} here, and values would change"
        except pa.ArrowException as error:
            cause = reason(error)
        raise DataError(
            f"{key!r} cannot be kept as {kind} ({cause}). Name a type that holds all its values, "
            f"as in keep={{{key!r}: pyarrow.string()}}."
        )

    def _first_type(self, key: str, cells: pa.Array, format: Format | None) -> pa.DataType:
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
        """The kept fields of settled rows."""
        return {key: window[CARRIED + key] for key in self._types}

    def empty(self) -> dict[str, pa.Array]:
        """The kept fields of no rows."""
        return {
            key: pa.nulls(0, self._stored_type(key) if kind is None else kind)
            for key, kind in self._types.items()
        }
