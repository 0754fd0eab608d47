"""First weights from another model."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfext._core.spelling import suggest
from tfext.estimator._checkpoints import Checkpoint
from tfext.estimator._parts import Part
from tfext.estimator._tuples import LikeNamedTuple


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

    ckpt_to_initialize_from: str | bytes | os.PathLike[str]
    vars_to_warm_start: str | Sequence[str] | None = ".*"
    var_name_to_vocab_info: Mapping[str, Any] | None = None
    var_name_to_prev_var_name: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(source := self.ckpt_to_initialize_from, str | bytes | os.PathLike):
            raise TypeError(f"A warm start needs the path of a checkpoint, not {source!r}.")


def warm_start(settings: WarmStartSettings, parts: Sequence[Part]) -> None:
    if settings.var_name_to_vocab_info or settings.vars_to_warm_start is None:
        raise NotImplementedError(
            "var_name_to_vocab_info needs a model_fn. Leave the table out of "
            "vars_to_warm_start, and give its embedding_column an initializer that returns "
            "the rows of the old Estimator's get_variable_value in the new order."
        )
    patterns = settings.vars_to_warm_start
    if isinstance(patterns, str):
        # TensorFlow 2 left out only statistics: it took frozen tables for trainable too.
        patterns, parts = [patterns], [p for p in parts if not re.search("/moving_[a-z]+$", p.name)]
    chosen: dict[str, Part] = {}
    for pattern in patterns:
        matched = {p.name: p for p in parts if re.match(pattern, f"{p.name}:0")}
        if not matched:
            hint = suggest(pattern, [part.name for part in parts], "variables")
            raise ValueError(f"vars_to_warm_start={pattern!r} matches no variable. {hint}")
        chosen |= matched
    for name, earlier in (settings.var_name_to_prev_var_name or {}).items():
        if name not in chosen:
            hint = suggest(name, chosen, "variables to warm start")
            raise ValueError(f"var_name_to_prev_var_name has the unknown key {name!r}. {hint}")
        chosen[name] = chosen[name]._replace(name=earlier, alias=None, meanings={})
    Checkpoint(settings.ckpt_to_initialize_from).restore(
        chosen.values(), "Choose the variables that both models have with WarmStartSettings."
    )
