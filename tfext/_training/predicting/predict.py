"""`tfext.predict`: the scores of a source as a table or a file."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import pyarrow as pa

from tfext._columns import FeatureColumn
from tfext._core import in_memory, is_pandas, progress_bar
from tfext._reading import Format, Scan, Selection, element_type, is_text
from tfext._training.predicting.frame_index import with_index
from tfext._training.predicting.opening import scorer_of
from tfext._training.predicting.result import ResultColumns
from tfext._training.predicting.scorer import Arrays, Scorer
from tfext._training.predicting.source import ScoredRows, ScoredSource
from tfext._training.predicting.writing import Destination, refuse_formulas


def predict(
    model: keras.Model | str | os.PathLike[str],
    source: object,
    *,
    keep: Iterable[str] | Mapping[str, pa.DataType] = (),
    to: str | os.PathLike[str] | None = None,
    predicted_class: bool = False,
    formulas: str = "refuse",
    columns: Iterable[FeatureColumn] = (),
    batch_size: int = 4096,
    format: Format | None = None,
    progress: bool | None = None,
    **options: Any,
) -> pa.Table | None:
    """Scores each row of `source`, in order, and returns a table or writes a file.

    The kept fields come first. A lone output is named "score", those of a dict by their keys, and
    those of a list "output_0" and so on. An output of several numbers gives "score_0" and so on, or
    "score_cat" for the class "cat". With two classes the score is that of the second one, and
    comes again under its name, as "score_yes", unless the classes are 0 and 1 or booleans.

    A model is traced once, and again after a `compile` or a change to its layers or their
    attributes. A path is loaded in each call.

    >>> model = tfext.models.linear([fc.numeric_column("km")])
    >>> trips = pa.table({"id": ["a", "b"], "km": [2.5, 9.0]})
    >>> tfext.predict(model, trips, keep=["id"]).to_pydict()
    {'id': ['a', 'b'], 'score': [0.5, 0.5]}

    Args:
        model: Any built Keras model with feature layers, whose columns tell what to read; or the
            path or URI of its `.keras` file, or of a folder that `tfext.export_saved_model` wrote.
        source: As for `tfext.data.read`.
        keep: Fields to pass through as they are stored, or a dict from field to Arrow type.
        to: A `.parquet`, `.csv` or `.tsv` file to write in place of returning a table, in bounded
            memory. An earlier file is replaced only once the new one is whole.
        predicted_class: Whether to add the likeliest class, in the label's own values, as the
            column "predicted_class", or as "churn_predicted_class" for the task "churn".
        formulas: What becomes of text in CSV that a spreadsheet would take for a formula, such as
            `-a1`: "refuse" raises before any row is scored, "keep" writes it as it is, and "escape"
            puts a `'` before it, and before any text that starts with one.
        columns: Columns for the features that a subclassed model reads without a feature layer.
        batch_size: Rows per call of the model.
        format: As for `read`.
        progress: Whether to show a progress bar; by default in terminals and notebooks.
        **options: Those of `read` that choose rows, such as `where`, `split` and `shard`.

    Returns:
        An Arrow table, unless `to` is given. For a pandas DataFrame, its `to_pandas()` has the
        frame's index. An index that is no range then takes the last columns, as in Arrow's
        `from_pandas`, except beside a lone vector, such as an embedding. One that Arrow cannot
        hold, such as of numbers and words, is all NaN.

    Raises:
        ValueError: A row cannot be read, the export is of a release before 0.5, or `to` is one of
            the files of `source`.
    """
    source, selection = in_memory(source), Selection.of("predict", options)
    destination = None if to is None else Destination(to, source, formulas)
    scorer = scorer_of(model, columns)
    scoring = ScoredSource(
        scorer, source, keep=keep, format=format, selection=selection, batch_size=batch_size
    )
    result_of = ResultColumns(scoring, predicted_class)

    def windows() -> Iterator[ScoredRows]:
        """At least one, so that a result without rows has its columns."""
        scored = None
        with progress_bar("predict", progress) as bar:
            for scored in scoring:
                yield scored
                bar.update(len(scored.rows))
        if scored is None:
            yield scoring.no_rows()

    if destination:
        if destination.refuses_formulas:
            _refuse_kept_formulas(scoring.reader.scan, scoring.kept)
        destination.write(map(result_of, windows()), scoring.kept)
        return None
    batches, positions = [], []
    for scored in windows():
        batches.append(result_of(scored))
        positions.append(scoring.positions_of(scored.rows))
    table = pa.Table.from_batches(batches)
    if not is_pandas(source):
        return table
    adds_columns = not _gives_a_vector(scorer, scoring, scored.outputs)
    return with_index(table, source, np.concatenate(positions), adds_columns)


def _gives_a_vector(scorer: Scorer, scoring: ScoredSource, outputs: Arrays) -> bool:
    """Whether it gives just an embedding or the like, whose columns programs stack as they are."""
    if scorer.tasks or outputs.keys() != {"score"} or outputs["score"].shape[1] == 1:
        return False
    return scorer.runs_eagerly or not scoring.activations["score"]


def _refuse_kept_formulas(opened: Scan, keys: Iterable[str]) -> None:
    """Reads the kept text alone, which is quick, so that the last row does not undo all work."""
    kinds = {key: opened.stored.field(key).type for key in keys}
    if texts := [key for key, kind in kinds.items() if is_text(element_type(kind))]:
        for batch in opened.stored_values(texts):
            for key in texts:
                refuse_formulas(repr(key), batch[key])
