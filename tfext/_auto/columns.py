"""The columns that `fit` trains on: those of `infer`, with numbers cut into pieces."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from tfext._auto.settings import FitSettings
from tfext._auto.sources import Source
from tfext._columns import (
    Chain,
    Clip,
    Column,
    FeatureColumn,
    Features,
    FeatureTransformationCache,
    NumericColumn,
    PiecewiseLinearColumn,
    StateManager,
    as_list,
    fields,
    id_source,
    own,
    steps_of,
)
from tfext._core import fold
from tfext._learning import adapt, infer
from tfext._training import label_among_features
from tfext.config import Config

_DEVIATIONS = 3.0
_MOST_PIECES = 1024  # Of all numbers together.


def inferred_columns(
    training: Source,
    unwanted: Sequence[str],
    groups: Sequence[str],
    config: Config | None,
    progress: bool | None,
) -> tuple[list[FeatureColumn], dict[str, str]]:
    """The columns of `infer`, and the reason for each other field that was left out."""
    found = infer(
        training.data, exclude=unwanted, config=config, progress=progress, **training.options
    )
    left_out = {}
    for key, choice in found.choices.items():
        if choice.kind == "category" and [fold(key)] == list(map(fold, groups)):
            left_out[key] = "no held-out row shares its values"
        elif not choice.columns and choice.reason != "excluded":
            left_out[key] = choice.reason.partition(":")[0]
    return _without(found, left_out), left_out


def given_columns(
    training: Source,
    columns: Iterable[FeatureColumn],
    labels: Sequence[str],
    exclude: Sequence[str],
    progress: bool | None,
) -> list[FeatureColumn]:
    """The user's columns that read no excluded field, adapted to the training rows."""
    columns = _without(as_list(columns), exclude)
    for key in labels:
        if fold(key) in _keys_of(columns):
            raise label_among_features(key)
    return adapt(columns, training.data, progress=progress, **training.options)


def _keys_of(columns: Sequence[FeatureColumn]) -> set[str]:
    return set(map(fold, fields(columns)))


def _without(columns: Sequence[FeatureColumn], keys: Iterable[str]) -> list[FeatureColumn]:
    unwanted = set(map(fold, keys))
    if not (kept := [column for column in columns if not _keys_of([column]) & unwanted]):
        raise ValueError("No column is left to learn from. Give more fields, or exclude fewer.")
    return kept


def for_network(
    inferred: Sequence[FeatureColumn], sample: Features, settings: FitSettings
) -> list[FeatureColumn]:
    """Cuts each number's range into pieces at the quantiles of a sample of the training rows.

    The pieces do the work of coarse buckets with less noise. Fine buckets stay, since they single
    out values that recur.
    """
    columns = [each for each in own(inferred) if not _is_coarse(each, settings.min_buckets)]
    numbers = [each for each in columns if isinstance(each, NumericColumn) and each.shape == (1,)]
    count = min(settings.pieces, _MOST_PIECES // max(len(numbers), 1))
    cache, names = FeatureTransformationCache(sample), {column.name for column in columns}
    cut: dict[Column, list[Column]] = {}
    for number in numbers if count > 1 else ():
        values = cache.get(number, StateManager()).numpy()
        edges = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="nearest"))
        if len(edges) > 2:
            pieces = PiecewiseLinearColumn(number, tuple(edges.tolist()))
            name = pieces.name
            while name in names:
                name += "_"
            cut[number] = [_clipped(number), dataclasses.replace(pieces, given_name=name)]
    return [each for column in columns for each in cut.get(column, [column])]


def _is_coarse(column: Column, least: int) -> bool:
    ids = id_source(column)
    return ids.statistics().kind == "buckets" and ids.num_buckets < least


def _clipped(number: NumericColumn) -> NumericColumn:
    """A network would carry its trend on to an outlier. The pieces still tell large ones apart."""
    steps = [*steps_of(number.normalizer_fn), Clip(-_DEVIATIONS, _DEVIATIONS)]
    return dataclasses.replace(number, normalizer_fn=Chain(steps))
