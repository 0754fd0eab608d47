"""The first pass, which surveys the fields as they are stored."""

import warnings
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tfext._core.progress import progress_bar
from tfext._core.spelling import show, some
from tfext._learning.inference.survey import Survey
from tfext._reading import Format, Fragment, Selection, error_context, one_ahead, scan
from tfext._reading.formats import table


def survey_fields(
    source: Any, keys: list[str], format: Format | None, selection: Selection, progress: bool | None
) -> dict[str, Survey]:
    opened = scan(source, keys, format, selection)
    surveys = [Survey(key, opened.first.format) for key in keys]

    def add(survey: Survey, cells: pa.Array, part: Fragment) -> None:
        has_types = not part.format._is_text and survey.key not in part.supplied
        with error_context(part.name):
            survey.add(cells, part.format, has_types)

    with ThreadPoolExecutor(pa.cpu_count()) as pool, progress_bar("infer", progress) as bar:
        for chunk in one_ahead(iter(opened)):
            columns = chunk.batch.select(keys).columns
            list(pool.map(add, surveys, columns, [chunk.fragment] * len(keys)))
            bar.update(len(chunk.batch))
    if not surveys[0].rows:
        raise ValueError(f"{opened.first.name} has no rows to infer columns from.")
    if opened.first.format._is_text:
        _check_header(surveys, opened.first.name)
    return dict(zip(keys, surveys, strict=True))


def _check_header(surveys: list[Survey], path: str) -> None:
    """The first row of a file without a header passes for one, since no key says otherwise."""
    recurring = [
        each.key
        for each in surveys
        if each.texts.total and pc.index(each.texts.sample, each.key.encode()).as_py() >= 0
    ]
    if len(recurring) > len(surveys) / 3:
        warnings.warn(
            f"{path}: its first line is taken for the header, but {some(map(show, recurring), 3)} "
            "also occur below it as values. If it has no header, pass format=Csv(names=[...]).",
            stacklevel=4,
        )


def as_source(source: Any, keys: list[str], selection: Selection) -> Any:
    """`adapt` would take a dict for one batch of features, whose rows cannot be chosen."""
    is_dict = isinstance(source, Mapping)
    return table.select(source, [*keys, *selection.keys]) if is_dict else source
