"""`WarmStartSettings`, and the weights that they choose by their old names."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfext._columns import word_map
from tfext._compat import eager_mode
from tfext._core import read_bytes, suggest
from tfext._training import NamedCheckpoint, NamedTensor
from tfext.estimator._conventions import LikeNamedTuple, Path
from tfext.migrate import open_checkpoint

_ADVICE = "Choose the variables that both models have with WarmStartSettings."


@dataclasses.dataclass(frozen=True)
class WarmStartSettings(LikeNamedTuple):
    """Which weights a new Estimator takes from an old one. Steps and optimizers start afresh.

    Args:
        ckpt_to_initialize_from: A `model_dir`, a checkpoint's prefix or an export.
        vars_to_warm_start: A regular expression for how the names of trainable variables start,
            or a list of them, which also reaches batch normalization's statistics.
        var_name_to_vocab_info: A `VocabInfo` by a table's name, to move its rows to a new
            vocabulary.
        var_name_to_prev_var_name: A variable's name in the checkpoint, by its name here.

    >>> settings = tfext.estimator.WarmStartSettings("old", vars_to_warm_start=".*embedding.*")
    >>> model = tfext.estimator.LinearRegressor([fc.numeric_column("x")], warm_start_from=settings)
    """

    ckpt_to_initialize_from: Path
    vars_to_warm_start: str | Sequence[str] | None = ".*"
    var_name_to_vocab_info: Mapping[str, tf.compat.v1.train.VocabInfo] | None = None
    var_name_to_prev_var_name: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(source := self.ckpt_to_initialize_from, str | bytes | os.PathLike):
            raise TypeError(f"A warm start needs the path of a checkpoint, not {source!r}.")


def first_values(
    settings: WarmStartSettings, weights: Sequence[NamedTensor]
) -> list[tuple[NamedTensor, np.ndarray]]:
    """The weights that the settings choose, each with its values."""
    vocabularies = dict(settings.var_name_to_vocab_info or {})
    chosen = _chosen(settings.vars_to_warm_start, weights, vocabularies)
    for name, earlier in (settings.var_name_to_prev_var_name or {}).items():
        _check_known("var_name_to_prev_var_name", name, chosen)
        chosen[name] = chosen[name]._replace(name=earlier, alias=None, fingerprints={})
    checkpoint = open_checkpoint(settings.ckpt_to_initialize_from)
    moved = []
    for name, vocabulary in vocabularies.items():
        _check_known("var_name_to_vocab_info", name, chosen)
        weight = chosen.pop(name)
        moved.append((weight, _in_new_order(checkpoint, weight, vocabulary)))
    return checkpoint.match(chosen.values(), _ADVICE) + moved


def _chosen(
    patterns: str | Sequence[str] | None, weights: Sequence[NamedTensor], remapped: Iterable[str]
) -> dict[str, NamedTensor]:
    if patterns is None:
        return {weight.name: weight for weight in weights if weight.name in remapped}
    if isinstance(patterns, str):
        # TensorFlow 2 left out only statistics: it took frozen tables for trainable too.
        patterns = [patterns]
        weights = [weight for weight in weights if not re.search("/moving_[a-z]+$", weight.name)]
    chosen: dict[str, NamedTensor] = {}
    for pattern in patterns:
        matched = {each.name: each for each in weights if re.match(pattern, f"{each.name}:0")}
        if not matched:
            hint = suggest(pattern, [weight.name for weight in weights], "variables")
            raise ValueError(f"vars_to_warm_start={pattern!r} matches no variable. {hint}")
        chosen |= matched
    return chosen


def _check_known(argument: str, name: str, chosen: dict[str, NamedTensor]) -> None:
    if name not in chosen:
        hint = suggest(name, chosen, "variables to warm start")
        raise ValueError(f"{argument} has the unknown key {name!r}. {hint}")


def _in_new_order(
    checkpoint: NamedCheckpoint, weight: NamedTensor, vocabulary: tf.compat.v1.train.VocabInfo
) -> np.ndarray:
    """Each word's old vector. New words and buckets start from the `backup_initializer`, or 0."""
    if weight.name not in checkpoint.shapes:
        raise ValueError(f"The checkpoint {checkpoint.path!r} lacks {weight.name}. {_ADVICE}")
    new_words = _words(vocabulary.new_vocab, vocabulary.new_vocab_size)
    old_words = _words(vocabulary.old_vocab, vocabulary.old_vocab_size)
    with eager_mode():
        values = np.array((vocabulary.backup_initializer or tf.zeros)(weight.shape), np.float32)
    new, old = (np.moveaxis(x, vocabulary.axis, 0) for x in (values, checkpoint.read(weight.name)))
    has_room = len(new) == len(new_words) + vocabulary.num_oov_buckets
    if not has_room or len(old) < len(old_words) or new.shape[1:] != old.shape[1:]:
        raise ValueError(
            f"{weight.name} had shape {checkpoint.shapes[weight.name]} and has {weight.shape}, "
            f"but its VocabInfo gives {len(old_words)} old words, {len(new_words)} new ones and "
            f"{vocabulary.num_oov_buckets} buckets."
        )
    sources = word_map(new_words, old_words)
    new[np.flatnonzero(sources >= 0)] = old[sources[sources >= 0]]
    return values


def _words(path: str, size: int) -> list[bytes]:
    """The first `size` lines of a vocabulary file; for -1, all."""
    lines = read_bytes(str(path)).splitlines()
    return lines if size == -1 else lines[:size]
