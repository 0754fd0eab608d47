"""`train_and_evaluate`, and what it exports after each evaluation."""

import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from tfext._core import file_system, whole_number
from tfext.estimator._conventions import InputFn, LikeNamedTuple, Results, step_count
from tfext.estimator._estimator import Estimator, export_versions
from tfext.estimator._hooks import Hook, Listener, checked_hooks, checked_listeners
from tfext.estimator._model_dir import is_ours, read_scalars
from tfext.estimator.export import ReceiverFn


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
        estimator: Estimator,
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
    """Writes a SavedModel whenever `_is_due` says so, and deletes the oldest."""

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

    def _is_due(self, estimator: Estimator, folder: str, results: Results, is_final: bool) -> bool:
        return True

    def export(
        self,
        estimator: Estimator,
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
        if self.exports_to_keep:
            for version in export_versions(base)[: -self.exports_to_keep]:
                old = os.path.join(base, str(version))
                if is_ours(old):
                    file_system(old).remove_folder(old)
        return folder

    export.__doc__ = Exporter.export.__doc__


@dataclasses.dataclass(eq=False)
class LatestExporter(_Saver):
    """Exports after every evaluation.

    Args:
        name: Its folder within `model_dir`/export.
        serving_input_receiver_fn: As for `export_saved_model`.
        assets_extra: As for `export_saved_model`.
        as_text: As for `export_saved_model`.
        exports_to_keep: How many recent exports stay; None for all. Only tfext's are deleted.

    >>> receiver_fn = tfext.estimator.export.build_parsing_serving_input_receiver_fn({})
    >>> exporter = tfext.estimator.LatestExporter("latest", receiver_fn, exports_to_keep=2)
    """

    name: str
    serving_input_receiver_fn: ReceiverFn
    assets_extra: Mapping[str, str] | None = None
    as_text: bool = False
    exports_to_keep: int | None = 5


@dataclasses.dataclass(eq=False)
class FinalExporter(_Saver):
    """Exports once, when training has ended.

    Args:
        name: Its folder within `model_dir`/export.
        serving_input_receiver_fn: As for `export_saved_model`.
        assets_extra: As for `export_saved_model`.
        as_text: As for `export_saved_model`.

    >>> receiver_fn = tfext.estimator.export.build_parsing_serving_input_receiver_fn({})
    >>> exporter = tfext.estimator.FinalExporter("final", receiver_fn)
    """

    name: str
    serving_input_receiver_fn: ReceiverFn
    assets_extra: Mapping[str, str] | None = None
    as_text: bool = False
    exports_to_keep = None

    def _is_due(self, estimator: Estimator, folder: str, results: Results, is_final: bool) -> bool:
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
        as_text: As for `export_saved_model`.
        exports_to_keep: How many recent exports stay; None for all. Only tfext's are deleted.

    >>> receiver_fn = tfext.estimator.export.build_parsing_serving_input_receiver_fn({})
    >>> exporter = tfext.estimator.BestExporter(serving_input_receiver_fn=receiver_fn)
    """

    name: str = "best_exporter"
    serving_input_receiver_fn: ReceiverFn | None = None
    event_file_pattern: str | None = "eval/*.tfevents.*"
    compare_fn: Callable[..., bool] = dataclasses.field(default_factory=lambda: _has_lower_loss)
    assets_extra: Mapping[str, str] | None = None
    as_text: bool = False
    exports_to_keep: int | None = 5
    _best: dict[str, Results] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def _is_due(self, estimator: Estimator, folder: str, results: Results, is_final: bool) -> bool:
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


@dataclasses.dataclass
class TrainSpec(LikeNamedTuple):
    """The arguments of `train`, for `train_and_evaluate`.

    Args:
        input_fn: The data to train on.
        max_steps: The global step to stop at; by default where the data ends.
        hooks: As for `train`.
        saving_listeners: As for `train`.

    >>> tfext.estimator.TrainSpec(lambda: ({"x": [1.0]}, [2.0]), max_steps=1000).max_steps
    1000
    """

    input_fn: InputFn
    max_steps: int | None = None
    hooks: Iterable[Hook] | None = None
    saving_listeners: Iterable[Listener] | None = None

    def __post_init__(self) -> None:
        if self.max_steps is not None:
            self.max_steps = step_count("max_steps", self.max_steps)
        self.hooks = tuple(checked_hooks(self.hooks))
        self.saving_listeners = tuple(checked_listeners(self.saving_listeners))


@dataclasses.dataclass
class EvalSpec(LikeNamedTuple):
    """When and how `train_and_evaluate` evaluates, and what it exports then.

    Args:
        input_fn: The data to evaluate on.
        steps: The most batches to read; None for all.
        name: As for `evaluate`.
        hooks: As for `evaluate`.
        exporters: One exporter, or several with different names.
        start_delay_secs: How long an evaluator task waits before it first looks for a checkpoint.
        throttle_secs: The least time between two evaluations, other than the last.

    >>> tfext.estimator.EvalSpec(lambda: ({"x": [1.0]}, [2.0]), throttle_secs=60).steps
    100
    """

    input_fn: InputFn
    steps: int | None = 100
    name: str | None = None
    hooks: Iterable[Hook] | None = None
    exporters: Any = None
    start_delay_secs: float = 120
    throttle_secs: float = 600

    def __post_init__(self) -> None:
        # All this would otherwise fail only after training.
        if not callable(self.input_fn):
            raise TypeError(f"input_fn must be a function, not {self.input_fn!r}.")
        if self.steps is not None:
            self.steps = step_count("steps", self.steps)
        self.hooks = tuple(checked_hooks(self.hooks))
        if min(self.start_delay_secs, self.throttle_secs) < 0:
            raise ValueError("start_delay_secs and throttle_secs must not be negative.")
        given = self.exporters or ()
        self.exporters = tuple(given) if isinstance(given, Iterable) else (given,)
        names = [each.name if isinstance(each, Exporter) else None for each in self.exporters]
        if not all(names) or len(set(names)) < len(names):
            raise ValueError(f"exporters must be Exporters with different names, not {given!r}.")


def train_and_evaluate(
    estimator: Estimator, train_spec: TrainSpec, eval_spec: EvalSpec
) -> tuple[Results | None, list[bytes | None] | None]:
    """Trains, and evaluates and exports after checkpoints. Every task of a cluster calls it.

    The chief evaluates, unless the cluster lists an evaluator task.

    Args:
        estimator: The model. Its `RunConfig` says how often there is a checkpoint.
        train_spec: A `TrainSpec`.
        eval_spec: An `EvalSpec`.

    Returns:
        The last metrics and each exporter's last result, or two Nones if this process did not
        evaluate.

    >>> from tfext.estimator import EvalSpec, LinearRegressor, TrainSpec, train_and_evaluate
    >>> def input_fn():
    ...     return {"x": [1.0, 2.0]}, [2.0, 4.0]
    >>> model = LinearRegressor([fc.numeric_column("x")], "run")
    >>> metrics, _ = train_and_evaluate(model, TrainSpec(input_fn, 5), EvalSpec(input_fn, 1))
    >>> int(metrics["global_step"])
    5
    """
    if not isinstance(estimator, Estimator):
        raise TypeError(f"Expected a tfext.estimator.Estimator, but got {estimator!r}.")
    for value, kind in [(train_spec, TrainSpec), (eval_spec, EvalSpec)]:
        if not isinstance(value, kind):
            raise TypeError(f"Expected a tfext.estimator.{kind.__name__}, but got {value!r}.")
    evaluator = _Evaluator(estimator, eval_spec, train_spec.max_steps or math.inf)
    if estimator.config.task_type == "evaluator":
        evaluator.watch()
    else:
        own = [] if "evaluator" in estimator.config.cluster_spec.jobs else [evaluator]
        estimator.train(
            train_spec.input_fn,
            train_spec.hooks,
            max_steps=train_spec.max_steps,
            saving_listeners=[*checked_listeners(train_spec.saving_listeners), *own],
        )
    return evaluator.metrics, evaluator.exports


class _Evaluator(Listener):
    """Evaluates and exports: after the saves of this process, or by watching another's."""

    def __init__(self, estimator: Estimator, spec: EvalSpec, last_step: float) -> None:
        self._estimator, self._spec, self._last_step = estimator, spec, last_step
        self.metrics: Results | None = None
        self.exports: list[bytes | None] | None = None
        self._path: str | None = None
        self._has_trained, self._next_time = False, -math.inf

    def after_save(self, session: tf.compat.v1.Session, step: int) -> None:
        if self._has_trained and time.monotonic() >= self._next_time:
            self._evaluate()
        self._has_trained = True  # The first call comes before the first step.

    def end(self, session: tf.compat.v1.Session, step: int) -> None:
        was_final = step >= self._last_step
        self._last_step = step
        if not self._evaluate() and not was_final:
            # The data or a hook ended training, at a checkpoint that was not known to be the last.
            pairs = zip(self.exports or [], self._spec.exporters, strict=True)
            self.exports = [done or self._export(exporter) for done, exporter in pairs]

    def watch(self) -> None:
        time.sleep(self._spec.start_delay_secs)
        while not self._is_final():
            if not self._evaluate():
                time.sleep(1)
            elif not self._is_final():
                time.sleep(max(0, self._next_time - time.monotonic()))

    def _is_final(self) -> bool:
        return self.metrics is not None and bool(self.metrics["global_step"] >= self._last_step)

    def _evaluate(self) -> bool:
        """Returns whether there was a new checkpoint."""
        if (path := self._estimator.latest_checkpoint()) == self._path:
            return False
        spec, self._path = self._spec, path
        self._next_time = time.monotonic() + spec.throttle_secs
        self.metrics = self._estimator.evaluate(
            spec.input_fn, spec.steps, spec.hooks, path, spec.name
        )
        self.exports = [self._export(exporter) for exporter in spec.exporters]
        return True

    def _export(self, exporter: Any) -> bytes | None:
        return exporter.export(
            estimator=self._estimator,
            export_path=os.path.join(self._estimator.model_dir, "export", exporter.name),
            checkpoint_path=self._path,
            eval_result=self.metrics,
            is_the_final_export=self._is_final(),
        )
