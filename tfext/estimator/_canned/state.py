"""A network with its step and its optimizers: what a checkpoint holds, and a warm start takes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext._compat import eager_mode, seeded
from tfext._core import read_bytes, suggest
from tfext._training import NamedCheckpoint, NamedTensor
from tfext.estimator._canned.model import MakeNetwork, column_settings
from tfext.estimator._canned.updaters import updaters_for
from tfext.estimator._model_dir import WarmStartSettings, open_checkpoint

_TO_TRAIN = (
    "To go on, give the columns, sizes and kind of optimizer that wrote it. To change them, give a "
    "new model_dir, and this one as warm_start_from."
)
_TO_SCORE = "Make it with the columns and sizes of the one that wrote the checkpoint."


class ModelState:
    """All variables of a canned Estimator, newly initialized.

    Attributes:
        weights: The network's, under their old names.
        saved: What a checkpoint holds of it.
        restored: What takes values from a checkpoint.
        advice: What to do about a checkpoint that does not fit.
    """

    def __init__(
        self, make: MakeNetwork, units: int, seed: int | None, step: tf.Variable, trains: bool
    ) -> None:
        with seeded(seed):
            self.network, self.step = make(units, step), step
        towers = self.network.towers()
        self.weights = [each for tower in towers for each in tower.weights]
        self.updaters = updaters_for(towers, step) if trains else []
        slots = [each for updater in self.updaters for each in updater.state]
        # The settings go with the step, which a warm start does not take: it may change them.
        progress = NamedTensor("global_step", step, settings=column_settings(self.network))
        self.saved = [*self.weights, progress, *slots]
        counters = [each for updater in self.updaters for each in updater.counters]
        self.restored = self.saved + [NamedTensor("global_step", each) for each in counters]
        self.advice = _TO_TRAIN if trains else _TO_SCORE

    @property
    def variables(self) -> list[list[tf.Variable]]:
        """What each optimizer trains."""
        return [updater.variables for updater in self.updaters]

    def apply(self, gradients: list[list[Any]]) -> None:
        """Updates the weights from the gradients of `variables`."""
        for updater, own in zip(self.updaters, gradients, strict=True):
            updater.apply(own)

    def recorded(self) -> dict[str, Any]:
        """What only TensorFlow's Estimators read. A second optimizer had a count of its own."""
        found = {f"{updater.scope}/iter": self.step for updater in self.updaters[1:]}
        return found | {k: v for updater in self.updaters for k, v in updater.recorded.items()}


_ADVICE = "Choose the variables that both models have with WarmStartSettings."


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
    places = {word: place for place, word in enumerate(old_words)}
    kept = [place for place, word in enumerate(new_words) if word in places]
    new[kept] = old[[places[new_words[place]] for place in kept]]
    return values


def _words(path: str, size: int) -> list[bytes]:
    """The first `size` lines of a vocabulary file; for -1, all."""
    lines = read_bytes(str(path)).splitlines()
    return lines if size == -1 else lines[:size]
