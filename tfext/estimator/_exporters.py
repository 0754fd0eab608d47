"""What `train_and_evaluate` exports after each evaluation."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

from tfext._core import file_system, whole_number
from tfext.estimator._base import BaseEstimator, export_versions
from tfext.estimator._events import read_scalars
from tfext.estimator._model_dir import is_ours

Results = Mapping[str, Any]


class Exporter:
    """The base of the exporters. A subclass has a `name`, and overrides `export`.

    >>> class Printer(tfext.estimator.Exporter):
    ...     name = "printer"
    ...     def export(self, estimator, export_path, checkpoint_path, eval_result, **final):
    ...         print(checkpoint_path, eval_result["loss"])
    """

    name: str

    def export(
        self,
        estimator: BaseEstimator,
        export_path: str,
        checkpoint_path: str,
        eval_result: Results,
        is_the_final_export: bool,
    ) -> bytes | None:
        """Returns the folder of a new export, or None if it made none.

        Args:
            estimator: The Estimator that was evaluated.
            export_path: The folder for this exporter's exports.
            checkpoint_path: The checkpoint that was evaluated.
            eval_result: What `evaluate` returned.
            is_the_final_export: Whether training has ended.
        """
        raise NotImplementedError


class _Saver(Exporter):
    serving_input_receiver_fn: Any
    assets_extra: Mapping[str, str] | None
    as_text: bool
    exports_to_keep: int | None

    def __post_init__(self) -> None:
        if not callable(self.serving_input_receiver_fn):
            raise TypeError(
                f"Exporter {self.name!r} needs a function as serving_input_receiver_fn."
            )
        if self.exports_to_keep is not None:
            self.exports_to_keep = whole_number("exports_to_keep", self.exports_to_keep)

    def _is_due(
        self, estimator: BaseEstimator, folder: str, results: Results, is_final: bool
    ) -> bool:
        return True

    def export(
        self,
        estimator: BaseEstimator,
        export_path: str,
        checkpoint_path: str,
        eval_result: Results,
        is_the_final_export: bool,
    ) -> bytes | None:
        base = os.fsdecode(export_path)
        if not self._is_due(estimator, base, eval_result, is_the_final_export):
            return None
        folder = estimator.export_saved_model(
            base, self.serving_input_receiver_fn, self.assets_extra, self.as_text, checkpoint_path
        )
        for version in (
            export_versions(base)[: -self.exports_to_keep] if self.exports_to_keep else []
        ):
            if is_ours(old := os.path.join(base, str(version))):
                file_system(old).remove_folder(old)
        return folder

    export.__doc__ = Exporter.export.__doc__


@dataclasses.dataclass(eq=False)
class LatestExporter(_Saver):
    """Exports after every evaluation.

    Args:
        name: Its folder within `model_dir`/export.
        serving_input_receiver_fn: As for `export_saved_model`.
        assets_extra: Likewise.
        as_text: Likewise.
        exports_to_keep: How many recent exports stay; None for all. Only tfext's are deleted.

    >>> receiver_fn = tfext.estimator.export.build_parsing_serving_input_receiver_fn({})
    >>> exporter = tfext.estimator.LatestExporter("latest", receiver_fn, exports_to_keep=2)
    """

    name: str
    serving_input_receiver_fn: Callable[[], Any]
    assets_extra: Mapping[str, str] | None = None
    as_text: bool = False
    exports_to_keep: int | None = 5


@dataclasses.dataclass(eq=False)
class FinalExporter(_Saver):
    """Exports once, when training has ended.

    Args:
        name: Its folder within `model_dir`/export.
        serving_input_receiver_fn: As for `export_saved_model`.
        assets_extra: Likewise.
        as_text: Likewise.

    >>> receiver_fn = tfext.estimator.export.build_parsing_serving_input_receiver_fn({})
    >>> exporter = tfext.estimator.FinalExporter("final", receiver_fn)
    """

    name: str
    serving_input_receiver_fn: Callable[[], Any]
    assets_extra: Mapping[str, str] | None = None
    as_text: bool = False
    exports_to_keep = None

    def _is_due(
        self, estimator: BaseEstimator, folder: str, results: Results, is_final: bool
    ) -> bool:
        return is_final


def _has_lower_loss(best_eval_result: Results, current_eval_result: Results) -> bool:
    return current_eval_result["loss"] < best_eval_result["loss"]


@dataclasses.dataclass(eq=False)
class BestExporter(_Saver):
    """Exports after each evaluation that beats all before it.

    Args:
        name: Its folder within `model_dir`/export.
        serving_input_receiver_fn: As for `export_saved_model`.
        event_file_pattern: Where in `model_dir` a run that resumes finds earlier evaluations.
        compare_fn: Takes `best_eval_result` and `current_eval_result`, and says whether the
            second is better. By default, the lower loss is.
        assets_extra: As for `export_saved_model`.
        as_text: Likewise.
        exports_to_keep: How many recent exports stay; None for all. Only tfext's are deleted.

    >>> receiver_fn = tfext.estimator.export.build_parsing_serving_input_receiver_fn({})
    >>> exporter = tfext.estimator.BestExporter(serving_input_receiver_fn=receiver_fn)
    """

    name: str = "best_exporter"
    serving_input_receiver_fn: Callable[[], Any] | None = None
    event_file_pattern: str | None = "eval/*.tfevents.*"
    compare_fn: Callable[..., bool] = dataclasses.field(default_factory=lambda: _has_lower_loss)
    assets_extra: Mapping[str, str] | None = None
    as_text: bool = False
    exports_to_keep: int | None = 5
    _best: dict[str, Results] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def _is_due(
        self, estimator: BaseEstimator, folder: str, results: Results, is_final: bool
    ) -> bool:
        if folder not in self._best and self.event_file_pattern and export_versions(folder):
            for step, earlier in read_scalars(estimator.model_dir, self.event_file_pattern).items():
                if step != results["global_step"]:
                    self._enter(folder, earlier | {"global_step": step})
        return self._enter(folder, results)

    def _enter(self, folder: str, results: Results) -> bool:
        best = self._best.get(folder)
        wins = best is None or self.compare_fn(best_eval_result=best, current_eval_result=results)
        if wins:
            self._best[folder] = results
        return bool(wins)
