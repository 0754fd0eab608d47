"""`infer`."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

from tfext._core.arguments import one_of, words
from tfext._core.spelling import fold, suggest
from tfext._learning.adapt import adapt
from tfext._learning.inference.doubts import doubt, doubt_of_hashed
from tfext._learning.inference.kinds import LEFT_OUT, judge
from tfext._learning.inference.recipes import KINDS, Recipe
from tfext._learning.inference.result import Choice, Inferred
from tfext._learning.inference.scan import as_source, survey_fields
from tfext._learning.inference.survey import Survey
from tfext._reading import Selection, field_names
from tfext._reading.formats.format import Format
from tfext.config import Config, Steering


def infer(
    source: Any,
    *,
    exclude: Iterable[str] = (),
    config: Config | None = None,
    format: Format | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Inferred:
    """Adapted dense columns for the fields of `source`, from two passes in bounded memory.

    The result is a list. It shows each choice with its reason, and its `code()` is the Python that
    declares the same columns. Constants and row ids are left out.

    >>> trips = {"km": [2.5, None, 9.0], "city": ["Oslo", "Lima", "Oslo"], "tip": [0, 1, 1]}
    >>> [column.name for column in fc.infer(trips, exclude=["tip"])]
    ['km', 'km_missing', 'city_indicator']

    Args:
        source: As for `tfext.data.read`. The first file tells which fields there are.
        exclude: Fields to leave out: the label, and all that is unknown when the model is used.
        config: Its settings are read in the scope `infer/<field>`: `kind`, `dimension`,
            `num_buckets`, `max_vocabulary`, `min_count` and `hash_bucket_size`.
        format: As for `read`.
        progress: Whether to show a progress bar; by default in terminals and notebooks.
        **options: Those of `read` that choose rows, such as `where`, `split` and `shard`.

    Raises:
        ValueError: The data cannot be read, lacks an excluded field, or has no usable one.
    """
    exclude = [exclude] if isinstance(exclude, str) else list(exclude)
    words("exclude", exclude)
    settings, selection = Steering(config, "infer"), Selection.of("infer", options)
    names = field_names(source, format, exclude)
    passed = _passed_over(names, exclude)
    keys = [name for name in names if name not in passed]
    if not keys:
        raise ValueError(f"No field is left to make a column of. The source has {names}.")
    surveys = survey_fields(source, keys, format, selection, progress)
    choices = []
    for name in names:  # Not in a comprehension, which would move the place of its warnings.
        choices.append(passed.get(name) or _choose(surveys[name], settings))
    settings.report_slips(stacklevel=2)

    declared = _named_apart([choice.declared for choice in choices], names)
    source = as_source(source, keys, selection)
    adapted = adapt(declared, source, format=format, progress=progress, **options)
    choices = [
        choice._replace(declared=before, columns=after)
        for choice, before, after in zip(choices, declared, adapted, strict=True)
    ]
    result = Inferred([c for group in adapted for c in group], choices, surveys[keys[0]].rows)
    if not result:
        raise ValueError(f"No field can be used. Override a `kind`, or give more rows.\n{result}")
    return result


def _passed_over(names: list[str], exclude: list[str]) -> dict[str, Choice]:
    """A slip in `exclude` is an error, since the label would become a feature."""
    passed = {name: Choice(name, LEFT_OUT, "has no name") for name in names if not name.strip()}
    for unwanted in exclude:
        inside = [name for name in names if f"{fold(name)}.".startswith(f"{fold(unwanted)}.")]
        if not inside:
            hint = suggest(unwanted, names, "fields")
            raise ValueError(f"`exclude` names {unwanted!r}, which is no field. {hint}")
        passed |= {name: Choice(name, LEFT_OUT, "excluded") for name in inside}
    return passed


def _choose(survey: Survey, settings: Steering) -> Choice:
    def check(name: str, kind: str) -> str:
        one_of(name, kind, KINDS)
        return kind

    judged, reason = judge(survey)
    kind = settings.get((survey.key,), "kind", judged, check, is_default=False)
    if kind != judged:
        reason = f"by an override, in place of {judged}"
    elif problem := doubt(survey):
        fate = "left out" if kind == LEFT_OUT else f"taken as {kind}"
        warnings.warn(f"Field {survey.key!r} is {fate}. It {problem}", stacklevel=3)
    recipe = Recipe(survey, settings)
    columns = getattr(recipe, kind)()
    if recipe.is_hashed and (problem := doubt_of_hashed(survey)):
        warnings.warn(f"Field {survey.key!r} {problem}", stacklevel=3)
    if not columns and kind != LEFT_OUT:
        return Choice(survey.key, LEFT_OUT, f"{reason}, with no part that varies")
    return Choice(survey.key, kind, "; ".join([reason, *recipe.notes]), columns)


def _named_apart(groups: list[Any], names: list[str]) -> list[list[Any]]:
    """A field `age_missing` keeps its name beside the flag of a field `age`."""
    taken = {column.name for group in groups for column in group} & set(names)

    def rename(column: Any) -> Any:
        if column.name == getattr(column, "key", None):
            return column
        name = column.name
        while name in taken:
            name += "_"
        taken.add(name)
        return column if name == column.name else dataclasses.replace(column, given_name=name)

    return [list(map(rename, group)) for group in groups]
