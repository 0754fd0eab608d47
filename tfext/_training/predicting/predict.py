"""`tfext.predict`: the scores of a source as a table or a file."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import pyarrow as pa

from tfext._columns import FeatureColumn
from tfext._core import in_memory, progress_bar
from tfext._reading import Format, Scan, Selection, element_type, is_text
from tfext._training.predicting.result import result_of
from tfext._training.predicting.source import ScoredSource
from tfext._training.predicting.writing import Destination, refuse_formulas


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
    source = in_memory(source)
    destination = None if to is None else Destination(to, source, formulas)
    scoring = ScoredSource(
        model,
        source,
        keep=keep,
        columns=columns,
        format=format,
        selection=Selection.of("predict", options),
        batch_size=batch_size,
    )
    if destination and destination.refuses_formulas:
        _refuse_kept_formulas(scoring.reader.scan, scoring.kept)
    classes = {task or "score": head.classes or () for task, head in scoring.tasks.items()}

    def batches() -> Iterator[pa.RecordBatch]:
        """At least one, so that a result without rows has its columns."""
        scored = None
        with progress_bar("predict", progress) as bar:
            for scored in scoring:
                yield result_of(scored, classes)
                bar.update(len(scored.rows))
        if scored is None:
            yield result_of(scoring.no_rows(), classes)

    if destination is None:
        return pa.Table.from_batches(list(batches()))
    destination.write(batches(), scoring.kept)
    return None


def _refuse_kept_formulas(opened: Scan, keys: Iterable[str]) -> None:
    """Reads the kept text alone, which is quick, so that the last row does not undo all work."""
    kinds = {key: opened.stored.field(key).type for key in keys}
    if texts := [key for key, kind in kinds.items() if is_text(element_type(kind))]:
        for batch in opened.stored_values(texts):
            for key in texts:
                refuse_formulas(repr(key), batch[key])
