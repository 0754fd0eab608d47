"""First weights from another model."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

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
