"""`tfext.predict`: the scores of a source as a table or a file, and the names of their columns."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import pyarrow as pa

from tfext._columns import FeatureColumn
from tfext._core import in_memory, is_pandas, progress_bar
from tfext._reading import Format, Selection
from tfext._training.heads.base import Classes
from tfext._training.heads.classes import ClassHead
from tfext._training.predicting.scorer import Scorer, scorer_of
from tfext._training.predicting.source import Arrays, ScoredRows, ScoredSource
from tfext._training.predicting.writing import Destination

if TYPE_CHECKING:
    import pandas as pd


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
    scored_source = ScoredSource(
        scorer, source, keep=keep, format=format, selection=selection, batch_size=batch_size
    )
    result = _ResultColumns(scored_source, predicted_class)
    windows = _with_progress(scored_source, progress)
    if destination:
        destination.check_kept(scored_source.reader.scan, scored_source.kept)
        destination.write(map(result.batch_for, windows), scored_source.kept)
        return None
    batches, positions = [], []
    for window in windows:
        batches.append(result.batch_for(window))
        positions.append(window.positions)
    table = pa.Table.from_batches(batches)
    if not is_pandas(source):
        return table
    may_add_columns = not _gives_a_vector(scorer, scored_source, window.outputs)
    return _with_index(table, source, np.concatenate(positions), may_add_columns)


def _with_progress(scored_source: ScoredSource, progress: bool | None) -> Iterator[ScoredRows]:
    """The windows, behind a progress bar. There is at least one, so that the result has columns."""
    window = None
    with progress_bar("predict", progress) as bar:
        for window in scored_source:
            yield window
            bar.update(len(window.rows))
    if window is None:
        yield scored_source.no_rows()


class _ResultColumns:
    """Gives the kept fields, and then a column for each number that the model has for a row.

    Args:
        scored_source: The model and its rows.
        predicts_class: Whether each output of probabilities is followed by its likeliest class.
    """

    def __init__(self, scored_source: ScoredSource, predicts_class: bool) -> None:
        self._kept, self._predicts_class = scored_source.kept, predicts_class
        self._text_types: dict[str, pa.DataType] = {}
        self._classes: dict[str, Classes] = {
            task or "score": head.classes or tuple(range(head.n_classes))
            for task, head in scored_source.tasks.items()
            if isinstance(head, ClassHead)
        }
        if predicts_class and not scored_source.tasks:  # A model of the user's numbers its classes.
            for name, values in scored_source.no_rows().outputs.items():
                of_classes = "Sigmoid" if values.shape[1] == 1 else "Softmax"
                if scored_source.activations[name] == of_classes:
                    self._classes[name] = tuple(range(max(values.shape[1], 2)))
        if predicts_class and not self._classes:
            raise ValueError(
                "predicted_class=True needs a binary or multiclass task, or a model that ends in "
                "a softmax or in one sigmoid unit. This model has neither, so leave it out."
            )

    def batch_for(self, window: ScoredRows) -> pa.RecordBatch:
        found = dict(window.kept)
        for output, values in window.outputs.items():
            for name, column in self._columns(output, values):
                if name in found:
                    raise ValueError(f"Two columns would be named {name!r}. Rename one.")
                found[name] = self._as_text(name, column) if column.type == pa.binary() else column
        return pa.record_batch(found)

    def _columns(self, output: str, values: np.ndarray) -> Iterator[tuple[str, pa.Array]]:
        width, classes = values.shape[1], self._classes.get(output, ())
        if len(classes) != max(width, 2):  # A `predict_step` of the user's may give anything.
            classes = ()
        if width > 1:
            places = {f"_{each}": at for at, each in enumerate(classes or range(width))}
        elif classes in [(), (0, 1)]:  # With 0 and 1, or booleans, nobody doubts whose score it is.
            places = {"": 0}
        else:
            places = {"": 0, f"_{classes[1]}": 0}
        stem = output
        while any(stem + ending in self._kept for ending in places):
            stem += "_score"
        kind = pa.binary() if values.dtype == object else None
        for ending, at in places.items():
            yield stem + ending, pa.array(values[:, at], kind)
        if self._predicts_class and classes:
            prefix = "" if output == "score" else f"{output}_"
            yield f"{prefix}predicted_class", _likeliest(values, classes)

    def _as_text(self, name: str, column: pa.Array) -> pa.Array:
        """TensorFlow has only bytes. They are text if the first rows' are UTF-8."""
        try:
            column = column.cast(self._text_types.get(name, pa.string()))
        except pa.ArrowInvalid:
            if name in self._text_types:
                raise ValueError(f"The output {name!r} has text, and later other bytes.") from None
        self._text_types[name] = column.type
        return column


def _likeliest(scores: np.ndarray, classes: Classes) -> pa.Array:
    """The first of the likeliest classes, and null for a row without a score."""
    ids = scores.argmax(1) if scores.shape[1] > 1 else (scores[:, 0] > 0.5).astype(int)
    return pa.array(classes).take(pa.array(ids, mask=np.isnan(scores).any(1)))


def _gives_a_vector(scorer: Scorer, scored_source: ScoredSource, outputs: Arrays) -> bool:
    """Whether the model gives just an embedding or the like, whose columns programs stack."""
    if scorer.tasks or outputs.keys() != {"score"} or outputs["score"].shape[1] == 1:
        return False
    return scorer.runs_eagerly or not scored_source.activations["score"]


def _with_index(
    scores: pa.Table, frame: "pd.DataFrame", positions: np.ndarray, may_add_columns: bool
) -> pa.Table:
    """A table whose `to_pandas()` has the index of these rows, by which pandas assigns a column.

    As in Arrow's `from_pandas`, a range is just noted, and any other index takes a column a level.
    """
    import pandas as pd

    index = frame.index if len(positions) == len(frame) else frame.index.take(positions)
    is_default = index.names == [None] and index.equals(pd.RangeIndex(len(index)))
    if is_default or not (may_add_columns or isinstance(index, pd.RangeIndex)):
        return scores
    stored = _index_table(index)
    notes = stored.schema.pandas_metadata | {"column_indexes": []}
    for level, name in zip([*notes["columns"], *notes["index_columns"]], index.names, strict=False):
        level["name"] = None if name is None else str(name)
    for field, column in zip(stored.schema, stored.columns, strict=True):
        scores = scores.append_column(field, column)
    return scores.replace_schema_metadata({"pandas": json.dumps(notes)})


def _index_table(index: "pd.Index") -> pa.Table:
    """An index as a table. Unnamed, its levels clash with no kept field or output."""
    import pandas as pd

    unnamed = index.set_names([None] * index.nlevels)
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        stored = pa.Table.from_pandas(pd.DataFrame(index=unnamed))
        if stored.to_pandas().index.equals(index):
            return stored
    # Arrow cannot hold labels of mixed types. With none at all, pandas refuses to align the rows.
    return pa.Table.from_pandas(pd.DataFrame(index=np.full(len(index), np.nan)))
