"""`infer`: surveys the fields of a source, chooses columns for each, and adapts them."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow.compute as pc

from tfext._columns import Column, NumericColumn, raw_key
from tfext._core import fold, in_memory, one_of, show, some, suggest, words
from tfext._learning.adapting import adapt_from
from tfext._learning.inference.kinds import LEFT_OUT, judge
from tfext._learning.inference.parsers import (
    Trial,
    refuse_unread,
    suggest_parser,
    usual_decimal_mark,
)
from tfext._learning.inference.recipes import KINDS, Recipe
from tfext._learning.inference.result import Choice, Inferred
from tfext._learning.inference.survey import Survey
from tfext._learning.rows import one_pass
from tfext._reading import (
    Chunk,
    Format,
    Scan,
    Selection,
    as_names,
    error_context,
    field_names,
    names_of,
    scan,
)
from tfext.config import Config, ScopedSettings


def infer(
    source: object,
    *,
    exclude: Iterable[str] = (),
    config: Config | None = None,
    format: Format | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Inferred:
    """Adapted dense columns for the fields of `source`, from a few passes in bounded memory.

    The result is a list. It shows each choice with its reason, and its `code()` is the Python that
    declares the same columns. Constants and row ids are left out. The columns give a value one
    meaning however it is spelled, so a file and the frame that pandas makes of it score alike.

    - A number is standardized, after `Log1p` if it is skewed, and its outliers are clipped. A
      missing one becomes the median, with a flag. It also gets 16 equally full buckets, or up to
      256 if its values repeat. Up to 20 words among numbers or dates, such as `?`, count as
      missing.
    - Up to 10 categories or buckets are one-hot, and more are embedded in 4 to 32 dimensions. A
      hashed field gets 4 to 8 buckets for each value, and at most 2^20.
    - Integers are categories if they are stored as text or as a pandas `Categorical`, or have
      leading zeros or 16 digits. A name such as `user` or `zip_code`, or a scatter like that of
      postal codes, usually makes them so too.
    - Numbers are times if they are all dates such as 20240131, or if a name such as `created_at`
      says so. A year beyond those of the data counts as the nearest one.
    - A row id is a field of 20 rows or more in which hardly any value occurs twice. Durations,
      lists of lists and float lists of several lengths are left out too, as is a DataFrame's index.

    >>> trips = {"km": [2.5, None, 9.0], "city": ["Oslo", "Lima", "Oslo"], "tip": [0, 1, 1]}
    >>> [column.name for column in fc.infer(trips, exclude=["tip"])]
    ['km', 'km_missing', 'city_indicator']

    Args:
        source: As for `tfext.data.read`. The first file tells which fields there are.
        exclude: Fields to leave out: the label, and all that is unknown when the model is used.
        config: Its settings are read in the scope `infer/<field>`: `kind`, `dimension`,
            `num_buckets`, `max_vocabulary`, `min_count`, `hash_bucket_size` and `day_first`.
        format: As for `read`.
        progress: Whether to show a progress bar; by default in terminals and notebooks.
        **options: Those of `read` that choose rows, such as `where`, `split` and `shard`.

    Raises:
        ValueError: The data cannot be read, lacks an excluded field, has no usable one, or has
            numbers or dates that could mean several things.
    """
    exclude = as_names(exclude)
    words("exclude", exclude)
    settings, selection = ScopedSettings(config, "infer"), Selection.of("infer", options)
    source = in_memory(source)
    names = field_names(source, format, exclude)
    passed = {name: "has no name" for name in names if not name.strip()}
    for unwanted in exclude:
        passed |= dict.fromkeys(_named_by(unwanted, names, source, format), "excluded")
    surveys = {name: Survey(name) for name in names if name not in passed}
    if not surveys:
        raise ValueError(f"No field is left to make a column of. The source has {names}.")

    rows = scan(source, list(surveys), format, selection)
    count = _show_all_rows(rows, list(surveys.values()), progress)
    if not count:
        raise ValueError(f"{rows.first.name} has no rows to infer columns from.")
    _check_header(list(surveys.values()), rows.first.name)
    trials = _trials(list(surveys.values()), settings)
    if trials:
        _show_all_rows(rows, list(trials.values()), progress)
    trials = {key: trial for key, trial in trials.items() if not trial.has_failed}
    choices = [
        Choice(name, LEFT_OUT, passed[name])
        if name in passed
        else _choose(surveys[name], trials.get(name), settings)
        for name in names
    ]
    settings.report_slips(stacklevel=2)

    declared = _named_apart([choice.declared for choice in choices], names)
    adapted = adapt_from(declared, rows.values, progress)
    choices = [
        choice._replace(declared=before, columns=after)
        for choice, before, after in zip(choices, declared, adapted, strict=True)
    ]
    result = Inferred([column for group in adapted for column in group], choices, count)
    if not result:
        raise ValueError(f"No field can be used. Override a `kind`, or give more rows.\n{result}")
    return result


def _named_by(unwanted: str, names: list[str], source: object, format: Format | None) -> list[str]:
    """The field of this name, or those of a struct. A slip is an error, lest the label be kept."""
    if unwanted in names:
        return [unwanted]
    if alike := [name for name in names if fold(name) == fold(unwanted)]:
        return alike
    with contextlib.suppress(ValueError):
        members = set(map(fold, names_of(scan(source, [unwanted], format).stored)))
        if inside := [name for name in names if fold(name) in members]:
            return inside
    hint = suggest(unwanted, names, "fields")
    raise ValueError(f"`exclude` names {unwanted!r}, which is no field. {hint}")


def _show_all_rows(rows: Scan, watchers: Sequence[Survey | Trial], progress: bool | None) -> int:
    """Gives each watcher the cells of its field as they are stored. Returns the number of rows."""

    def add(watcher: Survey | Trial, chunk: Chunk) -> None:
        with error_context(chunk.fragment.name):
            watcher.add(chunk.batch[watcher.key], chunk.fragment.notation(watcher.key))

    return one_pass(rows, [[functools.partial(add, each)] for each in watchers], "infer", progress)


def _check_header(surveys: list[Survey], path: str) -> None:
    """The first row of a file without a header passes for one, since no key says otherwise."""
    recurring = [
        each.key
        for each in surveys
        if each.notation.is_text and pc.index(each.texts.sample, each.key.encode()).as_py() >= 0
    ]
    # pandas numbers the fields of a frame that has no names.
    are_numbered = all(key.isdigit() and int(key) <= len(surveys) for key in recurring)
    if len(recurring) > max(len(surveys) / 3, 1) and not are_numbered:
        raise ValueError(
            f"{path}: its first line would be the header, but {some(map(show, recurring), 3)} "
            "also occur below it as values. Name the fields with format=Csv(names=[...]), and add "
            "skip_lines=1 if that line is the header after all."
        )


def _trials(surveys: list[Survey], settings: ScopedSettings) -> dict[str, Trial]:
    """A trial for each field whose cells look like numbers or times that need parsing."""

    check = functools.partial(_one_of, [None, True, False])
    decimal, trials = usual_decimal_mark(surveys), {}
    for survey in surveys:
        day_first = functools.partial(settings.get, (survey.key,), "day_first", None, check)
        if parser := suggest_parser(survey, decimal, day_first):
            trials[survey.key] = Trial(parser)
    return trials


def _choose(survey: Survey, trial: Trial | None, settings: ScopedSettings) -> Choice:
    judged, reason = judge(survey, trial)
    check = functools.partial(_one_of, KINDS)
    kind = settings.get((survey.key,), "kind", judged, check, is_default=False)
    if kind != judged:
        reason = f"by an override, in place of {judged}"
    elif trial is None:
        refuse_unread(survey, kind == LEFT_OUT)
    recipe = Recipe(survey, trial, settings)
    columns = recipe.columns(kind)
    if not columns and kind != LEFT_OUT:
        return Choice(survey.key, LEFT_OUT, f"{reason}, with no part that varies")
    return Choice(survey.key, kind, "; ".join([reason, *recipe.notes]), columns)


def _one_of(choices: Sequence[object], name: str, value: object) -> object:
    one_of(name, value, choices)
    return value


def _named_apart(groups: list[Sequence[Column]], names: list[str]) -> list[list[Column]]:
    """A field `age_missing` keeps its name beside the flag of a field `age`."""
    taken = {column.name for group in groups for column in group} & set(names)

    def rename(column: Any) -> Column:
        if isinstance(column, NumericColumn) and column.name == raw_key(column.key):
            return column
        name = column.name
        while name in taken:
            name += "_"
        taken.add(name)
        return column if name == column.name else dataclasses.replace(column, given_name=name)

    return [list(map(rename, group)) for group in groups]
