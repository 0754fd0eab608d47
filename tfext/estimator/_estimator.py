"""`Estimator`: the calls that users make. Each checks its arguments, and hands on to a runner."""

import copy
import functools
import inspect
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, Self, TypeVar

import numpy as np
import tensorflow as tf

from tfext._core import copy_file, names_in, one_of, suggest
from tfext._training import NamedCheckpoint
from tfext.estimator._config import RunConfig, one_folder
from tfext.estimator._conventions import (
    InputFn,
    Labels,
    ModeKeys,
    Params,
    Path,
    Predictions,
    Results,
    Tensors,
    call_with_accepted,
    step_count,
)
from tfext.estimator._hooks import Hook, Listener, checked_hooks, checked_listeners
from tfext.estimator._input import Call
from tfext.estimator._model_dir import Events
from tfext.estimator._session import SessionRunner
from tfext.estimator._spec import EstimatorSpec, ModelFn
from tfext.estimator._warm_start import WarmStartSettings
from tfext.estimator.export import ReceiverFn
from tfext.export import draft_folder
from tfext.migrate import latest_in, open_checkpoint

Kind = TypeVar("Kind", bound="Estimator")


class Runner(Protocol):
    """Runs the model for one call: in a Session or, for a canned Estimator, in the fast loop."""

    def train(self, call: Call, listeners: Sequence[Listener]) -> bool:
        """Trains until a hook or the data ends it. Returns False if the data had no batch."""

    def evaluate(self, call: Call, steps: int | None) -> Results | None:
        """The metrics, with "loss" and "global_step", or None if the data had no batch."""

    def predict(self, call: Call, keys: Sequence[str]) -> Iterator[Predictions]:
        """The predictions of each batch: those with these keys, or all if there are none."""


class Estimator:
    """Trains, evaluates and exports the model that a function builds, as `tf.estimator`'s did.

    Args:
        model_fn: Takes `features`, and any of `labels`, `mode`, `params` and `config`. It is
            called in a new TensorFlow 1 graph, and returns an `EstimatorSpec`.
        model_dir: The folder for checkpoints and summaries; by default a temporary one.
        config: A `RunConfig`.
        params: Any settings, for the `model_fn` and the `input_fn`s.
        warm_start_from: A checkpoint, an export or `WarmStartSettings`, for the first weights.

    >>> def model_fn(features, labels, mode):
    ...     guess = features["x"] * tf.compat.v1.get_variable("slope", initializer=0.0)
    ...     if mode == tfext.estimator.ModeKeys.PREDICT:
    ...         return tfext.estimator.EstimatorSpec(mode, {"y": guess})
    ...     loss = tf.compat.v1.losses.mean_squared_error(labels, guess)
    ...     optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.1)
    ...     step = optimizer.minimize(loss, tf.compat.v1.train.get_global_step())
    ...     return tfext.estimator.EstimatorSpec(mode, loss=loss, train_op=step)
    >>> def input_fn():
    ...     return tf.data.Dataset.from_tensors(({"x": [1.0, 2.0]}, [2.0, 4.0])).repeat(50)
    >>> model = tfext.estimator.Estimator(model_fn, "run")
    >>> model.train(input_fn).latest_checkpoint()
    'run/model.ckpt-50'
    >>> print(model.evaluate(input_fn)["loss"] < 0.01, model.eval_dir())
    True run/eval
    >>> [round(row["y"].item()) for row in model.predict(input_fn)][:2]
    [2, 4]
    >>> model.get_variable_names(), round(model.get_variable_value("slope").item())
    (['global_step', 'slope'], 2)
    >>> spec = {"x": tf.io.FixedLenFeature([], tf.float32)}
    >>> receiver_fn = tfext.estimator.export.build_parsing_serving_input_receiver_fn(spec)
    >>> model.export_saved_model("served", receiver_fn), model.export_savedmodel("v1", receiver_fn)
    (b'served/...', b'v1/...')
    """

    def __init__(
        self,
        model_fn: ModelFn,
        model_dir: Path | None = None,
        config: RunConfig | None = None,
        params: Params = None,
        warm_start_from: Path | WarmStartSettings | None = None,
    ) -> None:
        _check_arguments("model_fn", model_fn, ["features", "labels", "mode", "params", "config"])
        for name in ["features"] if params is None else ["features", "params"]:
            if name not in inspect.signature(model_fn).parameters:
                raise ValueError(f"model_fn must take an argument named `{name}`.")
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
        self._model_fn = model_fn

    @property
    def config(self) -> RunConfig:
        """The `RunConfig`, with the `model_dir` in use."""
        return self._config

    @property
    def model_dir(self) -> str:
        """The folder of the checkpoints and summaries."""
        return self._config.model_dir

    @property
    def params(self) -> Params:
        """A copy of `params`, which an `input_fn` and a `model_fn` may take."""
        return copy.deepcopy(self._params)

    @property
    def model_fn(self) -> ModelFn:
        """The `model_fn` with `params` bound: it takes features, labels, mode and config."""

        # No bound method: in another's `params`, that would be copied with all of this Estimator.
        def bound(features: Tensors, labels: Labels, mode: str, config: RunConfig) -> EstimatorSpec:
            return self._call_model_fn(features, labels, mode, config)

        return bound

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
        checkpoint = self._latest()
        # A limit of steps is a hook, as it was in TensorFlow.
        if steps is not None:
            hooks.append(tf.compat.v1.train.StopAtStepHook(step_count("steps", steps)))
        if max_steps is not None:
            last_step = step_count("max_steps", max_steps)
            if checkpoint and checkpoint.read("global_step") >= last_step:
                return self
            hooks.append(tf.compat.v1.train.StopAtStepHook(last_step=last_step))
        call = self._new_call(ModeKeys.TRAIN, input_fn, hooks, checkpoint)
        if not self._runner(call).train(call, listeners):
            warnings.warn("input_fn gave no batches, so nothing was trained.", stacklevel=2)
        return self

    def evaluate(
        self,
        input_fn: InputFn,
        steps: int | None = None,
        hooks: Iterable[Hook] | None = None,
        checkpoint_path: Path | None = None,
        name: str | None = None,
    ) -> Results:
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
        hooks, checkpoint = checked_hooks(hooks), self._checkpoint_to_read(checkpoint_path)
        call = self._new_call(ModeKeys.EVAL, input_fn, hooks, checkpoint)
        results = self._runner(call).evaluate(call, steps)
        if results is None:
            raise ValueError("input_fn gave no batches, so there is nothing to evaluate.")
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
        hooks, checkpoint = checked_hooks(hooks), self._checkpoint_to_read(checkpoint_path)
        call = self._new_call(ModeKeys.PREDICT, input_fn, hooks, checkpoint)
        batches = self._runner(call).predict(call, keys)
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
        if checkpoint_path or self._warm_start_settings:
            checkpoint = self._checkpoint_to_read(checkpoint_path)
        else:
            checkpoint = self._trained()
        base = os.fsdecode(export_dir_base)
        version = max([int(time.time()), *(number + 1 for number in export_versions(base))])
        folder = os.path.join(base, str(version))
        with draft_folder(folder) as draft:  # A server that watches `base` never sees a part.
            self._session_runner().export(serving_input_receiver_fn, checkpoint, draft, as_text)
            for name, source in (assets_extra or {}).items():
                path = os.path.join(draft, "assets.extra", os.fsdecode(name))
                copy_file(os.fsdecode(source), path)
        tf.get_logger().info("SavedModel moved to: %s", folder)  # TensorFlow has named the draft.
        return os.fsencode(folder)

    def export_savedmodel(
        self,
        export_dir_base: Path,
        serving_input_receiver_fn: ReceiverFn,
        assets_extra: Mapping[str, Path] | None = None,
        as_text: bool = False,
        checkpoint_path: Path | None = None,
        strip_default_attrs: bool = False,
    ) -> bytes:
        """TensorFlow 1's name for `export_saved_model`.

        Args:
            export_dir_base: As for `export_saved_model`.
            serving_input_receiver_fn: As for `export_saved_model`.
            assets_extra: As for `export_saved_model`.
            as_text: As for `export_saved_model`.
            checkpoint_path: As for `export_saved_model`.
            strip_default_attrs: Has no effect: they are always stripped, for older servers.
        """
        return self.export_saved_model(
            export_dir_base, serving_input_receiver_fn, assets_extra, as_text, checkpoint_path
        )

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

    def _new_call(
        self, mode: str, input_fn: InputFn, hooks: list[Hook], checkpoint: NamedCheckpoint | None
    ) -> Call:
        read = functools.partial(self._call_input_fn, input_fn, mode)
        return Call(mode, read, hooks, checkpoint, self._warm_start_settings, self._run_config())

    def _runner(self, call: Call) -> Runner:
        return self._session_runner()

    def _session_runner(self) -> SessionRunner:
        return SessionRunner(self._call_model_fn, self._run_config(), self._warm_start_settings)

    def _run_config(self) -> RunConfig:
        """A subclass may override `config` or `model_dir`. It must save where it resumes from."""
        config, folder = self.config, self.model_dir
        return config if config.model_dir == folder else config.replace(model_dir=folder)

    # Programs call and override these two under TensorFlow's names.

    def _call_input_fn(
        self, input_fn: InputFn, mode: str, input_context: tf.distribute.InputContext | None = None
    ) -> tf.data.Dataset:
        return call_with_accepted(
            input_fn,
            mode=mode,
            params=self.params,
            config=self._config,
            input_context=input_context or tf.distribute.InputContext(),
        )

    def _call_model_fn(
        self, features: Tensors, labels: Labels, mode: str, config: RunConfig
    ) -> EstimatorSpec:
        if labels is not None and "labels" not in inspect.signature(self._model_fn).parameters:
            raise ValueError("input_fn gives labels, so model_fn must take an argument `labels`.")
        arguments = {"features": features, "labels": labels, "mode": mode, "config": config}
        spec = call_with_accepted(self._model_fn, params=self.params, **arguments)
        if not isinstance(spec, EstimatorSpec):
            raise ValueError(f"In mode {mode!r}, model_fn returned {spec!r} and no EstimatorSpec.")
        return spec

    def _latest(self) -> NamedCheckpoint | None:
        path = self.latest_checkpoint()
        return NamedCheckpoint(path) if path else None

    def _trained(self) -> NamedCheckpoint:
        if (checkpoint := self._latest()) is None:
            raise ValueError(f"There is no trained model in {self.model_dir!r}. Call train first.")
        return checkpoint

    def _checkpoint_to_read(self, given: Path | None) -> NamedCheckpoint | None:
        checkpoint = open_checkpoint(given) if given else self._latest()
        if checkpoint is None and not self._warm_start_settings:
            message = f"{self.model_dir!r} has no checkpoint: the model is untrained."
            warnings.warn(message, stacklevel=3)
        return checkpoint


def add_metrics(estimator: Kind, metric_fn: Callable[..., Mapping[str, object]]) -> Kind:
    """A copy of an Estimator, on the same `model_dir`, whose `evaluate` reports more metrics.

    Args:
        estimator: A canned Estimator, or one with a `model_fn`.
        metric_fn: Takes any of `features`, `labels`, `predictions` and `config`, and returns a
            dict like an `EstimatorSpec`'s `eval_metric_ops`.

    >>> def metric_fn(features):
    ...     return {"mean_x": tf.compat.v1.metrics.mean(features["x"])}
    >>> input_fn = lambda: tf.data.Dataset.from_tensors(({"x": [1.0, 2.0]}, [2.0, 4.0]))
    >>> model = tfext.estimator.LinearRegressor([fc.numeric_column("x")], "run").train(input_fn)
    >>> print(tfext.estimator.add_metrics(model, metric_fn).evaluate(input_fn)["mean_x"])
    1.5
    """
    _check_arguments("metric_fn", metric_fn, ["features", "labels", "predictions", "config"])

    def measure(spec: EstimatorSpec, features: Tensors, labels: Labels) -> EstimatorSpec:
        given = {"features": features, "labels": labels, "predictions": spec.predictions}
        more = call_with_accepted(metric_fn, config=estimator.config, **given)
        return spec._replace(eval_metric_ops=spec.eval_metric_ops | dict(more))

    return with_changed_spec(estimator, ModeKeys.EVAL, measure)


def with_changed_spec(
    estimator: Kind, changed_mode: str, change: Callable[..., EstimatorSpec]
) -> Kind:
    """A copy of an Estimator whose spec, in one mode, is `change(spec, features, labels)`."""

    def model_fn(features: Tensors, labels: Labels, mode: str, config: RunConfig) -> EstimatorSpec:
        spec = estimator.model_fn(features, labels, mode, config)
        return change(spec, features, labels) if mode == changed_mode else spec

    extended = copy.copy(estimator)
    extended._model_fn = model_fn
    return extended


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


def _check_arguments(name: str, function: Callable[..., object], offered: list[str]) -> None:
    if not callable(function):
        raise ValueError(f"{name} must be a function, but is {function!r}.")
    for each in inspect.signature(function).parameters.values():
        is_variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.name not in offered and each.default is each.empty and not is_variadic:
            raise ValueError(f"{name} takes `{each.name}`, but can be given only {offered}.")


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
