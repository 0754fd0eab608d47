"""`tfext.predict`, and the fields that it passes through, each with one type in all rows."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import pyarrow as pa
import pyarrow.compute as pc

from tfext._columns import FeatureColumn
from tfext._core import if_else, in_memory, progress_bar, whole_number, words
from tfext._reading import (
    CARRIED,
    BatchSpec,
    Chunk,
    DataError,
    EmptyRows,
    Format,
    Fragment,
    Reader,
    Scan,
    Selection,
    TFRecord,
    as_list,
    element_type,
    error_context,
    is_list,
    is_text,
    lengths_of,
    one_ahead,
    reason,
    scan,
    windows,
)
from tfext._training.predicting.scorer import ScoreColumns, needs_of
from tfext._training.predicting.writing import Destination, refuse_formulas, with_all_digits

_WINDOW_ROWS = 32_768
_WINDOW_CELLS = 1 << 21
Types = dict[str, pa.DataType | None]


def predict(
    model: keras.Model,
    source: object,
    *,
    keep: Iterable[str] | Mapping[str, pa.DataType] = (),
    to: str | os.PathLike[str] | None = None,
    formulas: str = "refuse",
    columns: Iterable[FeatureColumn] = (),
    batch_size: int = 4096,
    format: Format | None = None,
    progress: bool | None = None,
    **options: Any,
) -> pa.Table | None:
    """Scores each row of `source`, in order, and returns a table or writes a file.

    The kept fields come first. A lone output is named "score", those of a dict by their keys, and
    those of a list "output_0" and so on. An output of several numbers gives "score_0" and so on.

    >>> model = tfext.models.linear([fc.numeric_column("km")])
    >>> trips = pa.table({"id": ["a", "b"], "km": [2.5, 9.0]})
    >>> tfext.predict(model, trips, keep=["id"]).to_pydict()
    {'id': ['a', 'b'], 'score': [0.5, 0.5]}

    Args:
        model: Any built Keras model with feature layers, whose columns tell what to read.
        source: As for `tfext.data.read`.
        keep: Fields to pass through as they are stored, or a dict from field to Arrow type.
        to: A `.parquet`, `.csv` or `.tsv` file to write in place of returning a table, in bounded
            memory. An earlier file is replaced only once the new one is whole.
        formulas: What becomes of text in CSV that a spreadsheet would take for a formula, such as
            `-a1`: "refuse" raises before any row is scored, "keep" writes it as it is, and "escape"
            puts a `'` before it, and before any text that starts with one.
        columns: Columns for the features that a subclassed model reads without a feature layer.
        batch_size: Rows per call of the model.
        format: As for `read`.
        progress: Whether to show a progress bar; by default in terminals and notebooks.
        **options: Those of `read` that choose rows, such as `where`, `split` and `shard`.

    Raises:
        ValueError: A row cannot be read, or `to` is one of the files of `source`.
    """
    batch_size = whole_number("batch_size", batch_size)
    source = in_memory(source)
    destination = None if to is None else Destination(to, source, formulas)
    types, selection = _kept_types(keep), Selection.of("predict", options)
    columns, inputs = needs_of(model, columns)
    spec = BatchSpec.of(columns, keep=inputs)
    empty_rows = EmptyRows.KEEP if spec.takes_empty_rows else EmptyRows.KEEP_INNER
    opened = scan(
        source, [*spec.keys, *types], format, selection, empty_rows=empty_rows, keeps_totals=True
    )
    reader = Reader(spec, opened)
    if destination and destination.refuses_formulas:
        _refuse_kept_formulas(opened, types)
    kept, scorer = _KeptFields(types, opened.stored), ScoreColumns(model, reader, list(types))

    def scored() -> Iterator[pa.RecordBatch]:
        size = min(_WINDOW_ROWS, _WINDOW_CELLS // (len(reader.fields) + len(types) + scorer.width))
        steps = size // batch_size or 1
        grouped = windows(
            map(kept.settle, reader.chunks(list(types))), steps * batch_size, batch_size
        )
        ready = ((kept.columns(each), scorer.pack(each, batch_size)) for each in grouped)
        with progress_bar("predict", progress) as bar:
            for passed, packed in one_ahead(ready):
                yield pa.record_batch(passed | scorer.columns(packed))
                bar.update(packed.rows)

    def batches() -> Iterator[pa.RecordBatch]:
        """At least one, so that a result without rows has its columns."""
        found = scored()
        first = next(found, None)
        yield pa.record_batch(kept.empty() | scorer.empty()) if first is None else first
        yield from found

    if destination is None:
        return pa.Table.from_batches(list(batches()))
    destination.write(batches(), types)
    return None


def _refuse_kept_formulas(opened: Scan, keys: Iterable[str]) -> None:
    """Reads the kept text alone, which is quick, so that the last row does not undo all work."""
    kinds = {key: opened.stored.field(key).type for key in keys}
    if texts := [key for key, kind in kinds.items() if is_text(element_type(kind))]:
        for batch in opened.stored_values(texts):
            for key in texts:
                refuse_formulas(repr(key), batch[key])


def _kept_types(keep: Iterable[str] | Mapping[str, pa.DataType]) -> Types:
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


class _KeptFields:
    """The kept fields of one call of `predict`. One that is given no type has its first rows'."""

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
        kind = self._types[key] = self._types[key] or self._first_type(key, cells, fragment.format)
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
        return {k: pa.nulls(0, kind or self._stored_type(k)) for k, kind in self._types.items()}
