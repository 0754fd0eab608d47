"""What all Estimators share: their arguments, their folder, and the calls that users make."""

import abc
import copy
import os
import pathlib
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import tensorflow as tf

from tfext._core import names_in, one_of, read_bytes, suggest
from tfext._training import NamedCheckpoint
from tfext.estimator._config import Path, RunConfig, one_folder, step_count
from tfext.estimator._events import Events
from tfext.estimator._hooks import Hook, Listener, checked_hooks, checked_listeners
from tfext.estimator._input import InputFn, ModeKeys, call_with_accepted
from tfext.estimator._model_dir import WarmStartSettings, latest_in, open_checkpoint
from tfext.export import drafted

Predictions: TypeAlias = dict[str, np.ndarray] | np.ndarray
ReceiverFn: TypeAlias = Callable[[], Any]


class BaseEstimator(abc.ABC):
    """An Estimator without its model. Every call starts from a checkpoint.

    A kind of Estimator implements the four `_run_*` methods, whose arguments are checked. A
    `checkpoint` there is a prefix, or None for the warm start's weights or else the first ones.
    """

    def __init__(
        self,
        model_dir: Path | None = None,
        config: RunConfig | None = None,
        params: Any = None,
        warm_start_from: Path | WarmStartSettings | None = None,
    ) -> None:
        config = RunConfig() if config is None else config
        if not isinstance(config, RunConfig):
            raise TypeError(f"config must be a tfext.estimator.RunConfig, not {config!r}.")
        if not (folder := one_folder(model_dir, config.model_dir)):
            folder = tempfile.mkdtemp()
            tf.get_logger().warning("No model_dir was given, so checkpoints go to %s.", folder)
        if not isinstance(warm_start_from, WarmStartSettings | None):
            warm_start_from = WarmStartSettings(warm_start_from)
        self._config = config.replace(model_dir=folder)
        self._params = copy.deepcopy(params or {})
        self._warm_start_settings = warm_start_from

    @abc.abstractmethod
    def _run_train(
        self, input_fn: InputFn, hooks: Sequence[Hook], listeners: Sequence[Listener]
    ) -> None:
        """Trains until a hook or the data ends it. A limit of steps is a `StopAtStepHook`."""

    @abc.abstractmethod
    def _run_evaluate(
        self, input_fn: InputFn, steps: int | None, hooks: Sequence[Hook], checkpoint: str | None
    ) -> dict[str, Any]:
        """The metrics, with "loss" and "global_step"."""

    @abc.abstractmethod
    def _run_predict(
        self, input_fn: InputFn, keys: list[str], hooks: Sequence[Hook], checkpoint: str | None
    ) -> Iterator[Predictions]:
        """The predictions of each batch: those that `chosen_predictions` keeps of `keys`."""

    @abc.abstractmethod
    def _run_export(
        self, folder: str, receiver_fn: ReceiverFn, as_text: bool, checkpoint: str | None
    ) -> None:
        """Writes a SavedModel into `folder`, which is local and empty."""

    def _call_input_fn(
        self, input_fn: InputFn, mode: str, context: tf.distribute.InputContext | None = None
    ) -> Any:
        """What `input_fn` returns, in the current graph."""
        return call_with_accepted(
            input_fn,
            mode=mode,
            params=self.params,
            config=self._config,
            input_context=context or tf.distribute.InputContext(),
        )

    @property
    def config(self) -> RunConfig:
        """The `RunConfig`, with the `model_dir` in use."""
        return self._config

    @property
    def model_dir(self) -> str:
        """The folder of the checkpoints and summaries."""
        return self._config.model_dir

    @property
    def params(self) -> Any:
        """A copy of `params`, which an `input_fn` and a `model_fn` may take."""
        return copy.deepcopy(self._params)

    def train(
        self,
        input_fn: InputFn,
        hooks: Iterable[Hook] | None = None,
        steps: int | None = None,
        max_steps: int | None = None,
        saving_listeners: Iterable[Listener] | None = None,
    ) -> Self:
        """Continues training from the latest checkpoint, and ends with a new one.

        Args:
            input_fn: Returns a dataset of (features, labels), or the tensors of an iterator.
            hooks: `SessionRunHook`s.
            steps: How many steps to take, unless the data ends first.
            max_steps: Or the global step to stop at.
            saving_listeners: `CheckpointSaverListener`s.
        """
        if steps is not None and max_steps is not None:
            raise ValueError("Give steps or max_steps, not both.")
        _check_input_fn(input_fn)
        hooks, listeners = checked_hooks(hooks), checked_listeners(saving_listeners)
        if self._config.task_type == "evaluator":
            raise ValueError(
                "An evaluator task cannot train. Call train_and_evaluate on all tasks."
            )
        if steps is not None:
            hooks.append(tf.compat.v1.train.StopAtStepHook(step_count("steps", steps)))
        if max_steps is not None:
            last_step = step_count("max_steps", max_steps)
            if self.latest_checkpoint() and self.get_variable_value("global_step") >= last_step:
                return self
            hooks.append(tf.compat.v1.train.StopAtStepHook(last_step=last_step))
        self._run_train(input_fn, hooks, listeners)
        return self

    def evaluate(
        self,
        input_fn: InputFn,
        steps: int | None = None,
        hooks: Iterable[Hook] | None = None,
        checkpoint_path: Path | None = None,
        name: str | None = None,
    ) -> dict[str, Any]:
        """Returns the metrics and `global_step`, and writes them to `eval_dir(name)`.

        Args:
            input_fn: As for `train`.
            steps: The most batches to read.
            hooks: `SessionRunHook`s.
            checkpoint_path: A checkpoint to use in place of the latest.
            name: Keeps the summaries of several data sets apart.
        """
        _check_input_fn(input_fn)
        steps = None if steps is None else step_count("steps", steps)
        checkpoint = self._checkpoint_to_read(checkpoint_path)
        results = self._run_evaluate(input_fn, steps, checked_hooks(hooks), checkpoint)
        metrics = {key: value for key, value in results.items() if key != "global_step"}
        step = int(results["global_step"])
        shown = [f"{key} = {value}" for key, value in metrics.items() if type(value) is not bytes]
        tf.get_logger().info("Metrics at global step %d: %s", step, ", ".join(shown))
        if self._config.is_chief or self._config.task_type == "evaluator":
            with Events(self.eval_dir(name)) as events:
                events.summarize(step, metrics)
        return results

    def predict(
        self,
        input_fn: InputFn,
        predict_keys: str | Iterable[str] | None = None,
        hooks: Iterable[Hook] | None = None,
        checkpoint_path: Path | None = None,
        yield_single_examples: bool = True,
    ) -> Iterator[Predictions]:
        """Yields the predictions of each row: a dict of arrays, or a `model_fn`'s one array.

        Args:
            input_fn: As for `train`. It need not give labels.
            predict_keys: The results to keep; by default all.
            hooks: `SessionRunHook`s.
            checkpoint_path: A checkpoint to use in place of the latest.
            yield_single_examples: False yields those of each batch.
        """
        _check_input_fn(input_fn)
        keys = [predict_keys] if isinstance(predict_keys, str) else list(predict_keys or ())
        checkpoint = self._checkpoint_to_read(checkpoint_path)
        batches = self._run_predict(input_fn, keys, checked_hooks(hooks), checkpoint)
        if not yield_single_examples:
            return batches
        return (row for batch in batches for row in _rows(batch))

    def export_saved_model(
        self,
        export_dir_base: Path,
        serving_input_receiver_fn: ReceiverFn,
        assets_extra: Mapping[str, Path] | None = None,
        as_text: bool = False,
        checkpoint_path: Path | None = None,
        experimental_mode: str = ModeKeys.PREDICT,
    ) -> bytes:
        """Writes a SavedModel with the Estimators' signatures, and returns its folder.

        Args:
            export_dir_base: Where to make that folder, which is named after the time.
            serving_input_receiver_fn: Makes placeholders, and returns a `ServingInputReceiver`.
            assets_extra: Files to copy, by their path within "assets.extra".
            as_text: Whether to write the graph as text.
            checkpoint_path: A checkpoint to use in place of the latest.
            experimental_mode: Must be `ModeKeys.PREDICT`.
        """
        one_of("experimental_mode", experimental_mode, [ModeKeys.PREDICT])
        if not callable(serving_input_receiver_fn):
            raise TypeError(
                "serving_input_receiver_fn must be a function that returns a "
                f"ServingInputReceiver, but got {serving_input_receiver_fn!r}."
            )
        if not checkpoint_path and not self._warm_start_settings:
            checkpoint_path = self._trained().path
        checkpoint, base = self._checkpoint_to_read(checkpoint_path), os.fsdecode(export_dir_base)
        version = max([int(time.time()), *(number + 1 for number in export_versions(base))])
        folder = os.path.join(base, str(version))
        with drafted(folder) as draft:  # A server that watches `base` never sees a part.
            self._run_export(draft, serving_input_receiver_fn, as_text, checkpoint)
            for name, source in (assets_extra or {}).items():
                path = os.path.join(draft, "assets.extra", os.fsdecode(name))
                os.makedirs(os.path.dirname(path), exist_ok=True)
                pathlib.Path(path).write_bytes(read_bytes(os.fsdecode(source)))
        tf.get_logger().info("SavedModel moved to: %s", folder)  # TensorFlow has named the draft.
        return os.fsencode(folder)

    def experimental_export_all_saved_models(
        self,
        export_dir_base: Path,
        input_receiver_fn_map: Mapping[str, ReceiverFn],
        assets_extra: Mapping[str, Path] | None = None,
        as_text: bool = False,
        checkpoint_path: Path | None = None,
    ) -> bytes:
        """Like `export_saved_model`. Only a model that predicts can be exported.

        Args:
            export_dir_base: As for `export_saved_model`.
            input_receiver_fn_map: The `serving_input_receiver_fn`, under `ModeKeys.PREDICT`.
            assets_extra: As for `export_saved_model`.
            as_text: As for `export_saved_model`.
            checkpoint_path: As for `export_saved_model`.

        >>> model = tfext.estimator.BaselineRegressor("run")
        >>> model.experimental_export_all_saved_models("served", {"train": print})
        Traceback (most recent call last):
        ValueError: `mode` must be one of ['infer']. Received: mode='train'
        """
        for mode in input_receiver_fn_map:
            one_of("mode", mode, [ModeKeys.PREDICT])
        receiver_fn = input_receiver_fn_map[ModeKeys.PREDICT]
        return self.export_saved_model(
            export_dir_base, receiver_fn, assets_extra, as_text, checkpoint_path
        )

    def latest_checkpoint(self) -> str | None:
        """The prefix of the newest checkpoint in `model_dir`, or None."""
        return latest_in(self.model_dir)

    def get_variable_names(self) -> list[str]:
        """The names in the latest checkpoint: weights, optimizer state and `global_step`."""
        return sorted(self._trained().shapes)

    def get_variable_value(self, name: str) -> np.ndarray:
        """A variable's value in the latest checkpoint.

        Args:
            name: One of `get_variable_names()`.
        """
        checkpoint, name = self._trained(), name.removesuffix(":0")
        if name not in checkpoint.shapes:
            hint = suggest(name, sorted(checkpoint.shapes), "variables")
            raise ValueError(f"{checkpoint.path!r} has no variable {name!r}. {hint}")
        return checkpoint.read(name)

    def eval_dir(self, name: str | None = None) -> str:
        """The folder of `evaluate`'s summaries.

        Args:
            name: The name given to `evaluate`.
        """
        return os.path.join(self.model_dir, f"eval_{name}" if name else "eval")

    def _trained(self) -> NamedCheckpoint:
        if not (path := self.latest_checkpoint()):
            raise ValueError(f"There is no trained model in {self.model_dir!r}. Call train first.")
        return NamedCheckpoint(path)

    def _checkpoint_to_read(self, given: Path | None) -> str | None:
        path = open_checkpoint(given).path if given else self.latest_checkpoint()
        if path is None and not self._warm_start_settings:
            message = f"{self.model_dir!r} has no checkpoint: the model is untrained."
            warnings.warn(message, stacklevel=3)
        return path


def chosen_predictions(predictions: Any, keys: Sequence[str]) -> Any:
    """The predictions that `predict_keys` asks for; all of them if it is empty."""
    if not keys:
        return predictions
    if not isinstance(predictions, Mapping):
        raise ValueError("predict_keys needs predictions that are a dict. Leave it out.")
    for key in keys:
        one_of("predict_keys", key, list(predictions))
    return {key: value for key, value in predictions.items() if key in keys}


def export_versions(base: str) -> list[int]:
    """The timestamps of the exports in `base`, oldest first."""
    names = names_in(base)
    return sorted(int(name) for name in names if len(name) == 10 and name.isdecimal())


def _check_input_fn(input_fn: InputFn) -> None:
    if not callable(input_fn):
        raise TypeError(
            f"input_fn must be a function, but got a {type(input_fn).__name__}. Wrap what makes "
            "the dataset in a lambda."
        )


def _rows(batch: Predictions) -> Iterator[Predictions]:
    if not isinstance(batch, Mapping):
        return iter(batch)
    lengths = {key: np.shape(values)[:1] for key, values in batch.items()}
    if len(set(lengths.values())) > 1 or () in lengths.values():
        raise ValueError(
            f"Each prediction must have one value for each row, but their lengths are {lengths}. "
            "Choose some with predict_keys, or pass yield_single_examples=False."
        )
    return (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))
