"""Finds a field that is the label under another name: as it is, recoded or rescaled.

A field that only predicts the label well, or even without fault, is no copy. So each test asks that
the label also gives the field back.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._auto.blocks import RawBlock
from tfext._auto.labels import Label
from tfext._columns import (
    FeatureColumn,
    Features,
    FeatureTransformationCache,
    StateManager,
    lineage,
    own,
    raw_key,
)
from tfext._core import MISSING_WORDS, is_present

_FIRST_ROWS = 256  # These clear most fields.
_ODDS = math.log(100_000)  # Against a match by chance.
_FEW_VALUES = 20
_CORRELATION = 0.999
_MISSING = pa.array(["", *(word.lower() for word in MISSING_WORDS)])


def refuse_copies(
    columns: Sequence[FeatureColumn], sample: RawBlock, labels: Sequence[Label]
) -> None:
    """Raises if, in a sample of the rows, a field that the columns read is a copy of a label."""
    for key, feature in _single_values(columns, sample.features):
        for label, targets in zip(labels, sample.targets.T, strict=True):
            rows, is_amount = np.flatnonzero(~np.isnan(targets)), label.task.kind == "regression"
            first = rows[:_FIRST_ROWS]
            if not _may_be_copy(_as_numbers(feature, first), targets[first]):
                continue
            values, targets = _as_numbers(feature, rows), targets[rows]
            is_text = feature.dtype == tf.string
            if _is_recoded(values, targets, is_amount):
                how = "each of its values goes with one value of the label, and the other way round"
            elif is_amount and not is_text and _is_rescaled(values, targets):
                how = "it is the same number, or that on another scale"
            else:
                continue
            raise ValueError(
                f"The field {key!r} is a copy of the label {label.key!r}: {how}.\nLeave it out "
                f"with exclude=[{key!r}]. If it really is known before the label, pass "
                'config=tfext.Config(overrides=["fit/check_copies=False"]).'
            )


def _single_values(
    columns: Sequence[FeatureColumn], features: Features
) -> Iterator[tuple[str, tf.Tensor]]:
    """The fields that have one value a row, and the numbers that are parsed from such text."""
    cache = FeatureTransformationCache(features)
    numbers = [each for each in lineage(own(columns)) if each.statistics().kind == "numbers"]
    for key in dict.fromkeys([*features, *(each.key for each in numbers)]):
        feature = cache.get(key, StateManager())
        if isinstance(feature, tf.Tensor) and feature.shape[1:] == [1]:
            yield raw_key(key), feature[:, 0]


def _as_numbers(feature: tf.Tensor, rows: np.ndarray) -> np.ndarray:
    """Some rows' values, with a number for each text and NaN for what is absent."""
    feature = tf.gather(feature, rows)
    if feature.dtype != tf.string:
        values = feature.numpy().astype(float)
        return (
            values if feature.dtype.is_floating else np.where(is_present(feature), values, np.nan)
        )
    text = pa.array(feature.numpy(), pa.binary()).view(pa.string())
    text = pc.ascii_lower(pc.ascii_trim_whitespace(text))
    codes = text.dictionary_encode().indices.to_numpy()
    return np.where(pc.is_in(text, _MISSING).to_numpy(zero_copy_only=False), np.nan, codes)


def _may_be_copy(values: np.ndarray, targets: np.ndarray) -> bool:
    values, targets = values[present := ~np.isnan(values)], targets[present]
    return _is_one_to_one(values, targets) or _is_monotonic(values, targets)


def _is_recoded(values: np.ndarray, targets: np.ndarray, is_amount: bool) -> bool:
    """A copy may have gaps, or have one in the place of a class, as a tick box does."""
    present = ~np.isnan(values)
    everything = np.ones_like(present)
    for rows in [present, everything] if present.mean() >= 0.5 else [everything]:
        counts = np.unique(targets[rows], return_counts=True)[1]
        # Ids go one to one with amounts that all differ, also where each row is there twice.
        recur = len(counts) <= _FEW_VALUES and counts.mean() >= 5 if is_amount else True
        orders = math.lgamma(counts.sum() + 1) - sum(map(math.lgamma, counts + 1))
        is_telling = recur and orders - math.lgamma(len(counts) + 1) > _ODDS
        if is_telling and _is_one_to_one(values[rows], targets[rows]):
            return True
    return False


def _is_rescaled(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the two lie on a line, perhaps after rounding or after taking a logarithm."""
    present = np.isfinite(values)
    values, targets = values[present], targets[present].astype(float)
    if present.mean() < 0.5 or len(np.unique(values)) < 10 or not _is_monotonic(values, targets):
        return False
    with np.errstate(all="ignore"):
        pairs = [(values, targets)]
        for log in np.log, np.log1p:
            pairs += [(log(values), targets), (values, log(targets))]
        return any(abs(np.corrcoef(*pair)[0, 1]) > _CORRELATION for pair in pairs)


def _is_one_to_one(values: np.ndarray, targets: np.ndarray) -> bool:
    first, second = (np.unique(each, return_inverse=True)[1] for each in (values, targets))
    pairs = first * len(second) + second
    return len(np.unique(pairs)) == first.max(initial=-1) + 1 == second.max(initial=-1) + 1


def _is_monotonic(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the label never falls as the value rises, or never rises."""
    return any((np.diff(y[np.lexsort([y, values])]) >= 0).all() for y in (targets, -targets))
