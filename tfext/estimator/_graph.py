"""`Estimator`: each call builds a new graph from the `model_fn`, and runs it in a Session."""

import contextlib
import copy
import inspect
import math
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import tensorflow as tf
from tensorflow.compat import v1

from tfext._compat import fresh_layer_names, private
from tfext.estimator._base import BaseEstimator, Predictions, ReceiverFn, chosen_predictions
from tfext.estimator._config import Path, RunConfig
from tfext.estimator._events import LogFolder
from tfext.estimator._hooks import Hook, Listener
from tfext.estimator._input import InputFn, Labels, ModeKeys, call_with_accepted
from tfext.estimator._model_dir import ModelDir, WarmStartSettings, open_checkpoint
from tfext.estimator._saving import ModelDirSaver, write_saved_model
from tfext.estimator._spec import EstimatorSpec, Tensors, layer_updates
from tfext.estimator.export import ServingInputReceiver
from tfext.export import move_words_to_assets

ModelFn: TypeAlias = Callable[..., EstimatorSpec]
Kind = TypeVar("Kind", bound="Estimator")


class Estimator(BaseEstimator):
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
        params: Any = None,
        warm_start_from: Path | WarmStartSettings | None = None,
    ) -> None:
        offered = ["features", "labels", "mode", "params", "config"]
        _check_arguments("model_fn", model_fn, offered)
        for name in ["features"] if params is None else ["features", "params"]:
            if name not in inspect.signature(model_fn).parameters:
                raise ValueError(f"model_fn must take an argument named `{name}`.")
        super().__init__(model_dir, config, params, warm_start_from)
        self._model_fn = model_fn

    @property
    def model_fn(self) -> ModelFn:
        """The `model_fn` with `params` bound: it takes features, labels, mode and config."""

        def bound(features: Tensors, labels: Labels, mode: str, config: RunConfig) -> EstimatorSpec:
            return self._call_model_fn(features, labels, mode, config)

        return bound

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

    def _run_train(
        self, input_fn: InputFn, hooks: Sequence[Hook], listeners: Sequence[Listener]
    ) -> None:
        _refuse_replicas(self.config)
        checkpoint = self.latest_checkpoint()
        with (
            LogFolder(self.model_dir) as logs,
            self._new_graph() as graph,
            graph.device(self.config.device_fn),
        ):
            spec, input_hooks = self._build(input_fn, ModeKeys.TRAIN, checkpoint)
            step = [spec.train_op, layer_updates()]
            hooks = [*input_hooks, *hooks, *spec.training_hooks, *spec.training_chief_hooks]
            saving = self._saving_hooks(spec, checkpoint, hooks, listeners, logs)
            hooks = [*saving, *hooks, *self._reporting_hooks(spec, logs.path)]
            steps_taken = 0
            with self._session(spec, checkpoint, hooks) as session:
                while not session.should_stop():
                    session.run(step)
                    steps_taken += 1
            v1.summary.FileWriterCache.clear()  # The folder may be deleted before the next call.
        if not steps_taken:
            warnings.warn("input_fn gave no batches, so nothing was trained.", stacklevel=3)

    def _run_evaluate(
        self, input_fn: InputFn, steps: int | None, hooks: Sequence[Hook], checkpoint: str | None
    ) -> dict[str, Any]:
        with self._new_graph():
            spec, input_hooks = self._build(input_fn, ModeKeys.EVAL, checkpoint)
            for name in {"loss", "global_step"} & spec.eval_metric_ops.keys():
                raise ValueError(f"evaluate reports {name!r} itself. Rename that metric.")
            metrics = spec.eval_metric_ops | {"loss": v1.metrics.mean(spec.loss)}
            update = tf.group([update for _, update in metrics.values()])
            values = {name: value for name, (value, _) in sorted(metrics.items())}
            results = v1.train.FinalOpsHook(values | {"global_step": v1.train.get_global_step()})
            hooks = [*input_hooks, *hooks, *spec.evaluation_hooks, results]
            batches = 0
            with self._session(spec, checkpoint, hooks) as session:
                while batches < (steps or math.inf) and not session.should_stop():
                    session.run(update)
                    batches += 1
        if not batches:
            raise ValueError("input_fn gave no batches, so there is nothing to evaluate.")
        return results.final_ops_values

    def _run_predict(
        self, input_fn: InputFn, keys: list[str], hooks: Sequence[Hook], checkpoint: str | None
    ) -> Iterator[Predictions]:
        with self._new_graph():
            spec, input_hooks = self._build(input_fn, ModeKeys.PREDICT, checkpoint)
            predictions = chosen_predictions(spec.predictions, keys)
            hooks = [*input_hooks, *hooks, *spec.prediction_hooks]
            session = self._session(spec, checkpoint, hooks)
        with session:  # Outside the graph, which the caller's loop must not find itself in.
            while not session.should_stop():
                yield session.run(predictions)

    def _run_export(
        self, folder: str, receiver_fn: ReceiverFn, as_text: bool, checkpoint: str | None
    ) -> None:
        with self._new_graph(), tempfile.TemporaryDirectory() as scratch:
            receiver = receiver_fn()
            if not isinstance(receiver, ServingInputReceiver):
                raise TypeError(
                    f"serving_input_receiver_fn must return a ServingInputReceiver: {receiver!r}"
                )
            spec = self._call_model_fn(receiver.features, None, ModeKeys.PREDICT, self.config)
            if checkpoint is None:
                self._warm_start_graph()
            move_words_to_assets(scratch)
            savers = [spec.scaffold.saver, *v1.get_collection(v1.GraphKeys.SAVERS)]
            saver = next(filter(None, savers), None) or v1.train.Saver(sharded=True)
            with v1.Session(config=self._session_config()) as session:
                if checkpoint is None:
                    _initialize(spec.scaffold, session)
                else:
                    saver.restore(session, open_checkpoint(checkpoint).readable())
                write_saved_model(folder, session, spec, receiver, saver, as_text)

    @contextlib.contextmanager
    def _new_graph(self) -> Iterator[tf.Graph]:
        with tf.Graph().as_default() as graph, fresh_layer_names():
            graph.seed = self.config.tf_random_seed
            v1.train.create_global_step()
            yield graph

    def _build(
        self, input_fn: InputFn, mode: str, checkpoint: str | None
    ) -> tuple[EstimatorSpec, list[Hook]]:
        """The model on the batches of `input_fn`, and the hook that starts them if one must."""
        hooks: list[Hook] = []
        with tf.device("/cpu:0"):
            batch = self._call_input_fn(input_fn, mode)
            if isinstance(batch, tf.data.Dataset):
                iterator = v1.data.make_initializable_iterator(batch)
                batch, hooks = iterator.get_next(), [_StartIterator(iterator.initializer)]
        if isinstance(batch, tuple | list) and len(batch) != 2:
            raise ValueError(
                f"input_fn must give features, or a pair of features and labels, but gave {batch}."
            )
        features, labels = batch if isinstance(batch, tuple | list) else (batch, None)
        if mode == ModeKeys.PREDICT:
            labels = None
        spec = self._call_model_fn(features, labels, mode, self.config)
        if checkpoint is None:
            self._warm_start_graph()
        return spec, hooks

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

    def _warm_start_graph(self) -> None:
        """Points the initializers of the chosen variables at the warm start's checkpoint."""
        if settings := self._warm_start_settings:
            v1.train.warm_start(
                open_checkpoint(settings.ckpt_to_initialize_from).readable(),
                settings.vars_to_warm_start,
                settings.var_name_to_vocab_info,
                settings.var_name_to_prev_var_name,
            )

    def _reporting_hooks(self, spec: EstimatorSpec, folder: str) -> list[Hook]:
        summaries = v1.get_collection(v1.GraphKeys.SUMMARIES)
        if "loss" not in [summary.op.name for summary in summaries]:
            v1.summary.scalar("loss", spec.loss)
        hooks = [v1.train.NanTensorHook(spec.loss)]
        if steps := self.config.log_step_count_steps:
            shown = {"loss": spec.loss, "step": v1.train.get_global_step()}
            hooks.append(v1.train.LoggingTensorHook(shown, steps))
            hooks.append(v1.train.StepCounterHook(steps, output_dir=folder))
        if steps := self.config.save_summary_steps:
            hooks.append(v1.train.SummarySaverHook(steps, None, folder, scaffold=spec.scaffold))
        return hooks

    def _saving_hooks(
        self,
        spec: EstimatorSpec,
        checkpoint: str | None,
        hooks: Sequence[Hook],
        listeners: Sequence[Listener],
        logs: LogFolder,
    ) -> list[Hook]:
        """The hook that saves, unless the user has given one."""
        config, savers = self.config, v1.get_collection_ref(v1.GraphKeys.SAVERS)
        limits = config.keep_checkpoint_max, config.keep_checkpoint_every_n_hours
        if spec.scaffold.saver is not None:
            savers[:] = [spec.scaffold.saver]
        elif not savers:
            savers.append(_default_saver(*limits))
        for hook in hooks:
            if isinstance(hook, v1.train.CheckpointSaverHook):
                known = private(hook, "_listeners")
                known += [listener for listener in listeners if listener not in known]
                return []
        model_dir = ModelDir(self.model_dir, *limits)
        saved_step = int(open_checkpoint(checkpoint).read("global_step")) if checkpoint else None
        steps = config.save_checkpoints_steps
        saving = v1.train.CheckpointSaverHook(
            model_dir.folder if logs.path == self.model_dir else logs.path,
            save_secs=None if steps else config.save_checkpoints_secs or math.inf,
            save_steps=steps or None,
            saver=ModelDirSaver(spec.scaffold, model_dir, logs, saved_step),
            listeners=list(listeners),
            save_graph_def=config.checkpoint_save_graph_def,
        )
        return [saving]

    def _session(
        self, spec: EstimatorSpec, checkpoint: str | None, hooks: Sequence[Hook]
    ) -> v1.train.MonitoredSession:
        prefix = open_checkpoint(checkpoint).readable() if checkpoint else None
        creator = v1.train.ChiefSessionCreator(
            spec.scaffold, config=self._session_config(), checkpoint_filename_with_path=prefix
        )
        return v1.train.MonitoredSession(creator, hooks)

    def _session_config(self) -> v1.ConfigProto:
        if self.config.session_config is not None:
            return self.config.session_config
        # One pass of the graph optimizer: the second takes longer than it saves.
        options = {"rewrite_options": {"meta_optimizer_iterations": "ONE"}}
        return v1.ConfigProto(allow_soft_placement=True, graph_options=options)


def add_metrics(estimator: Kind, metric_fn: Callable[..., Mapping[str, Any]]) -> Kind:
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


class _StartIterator(Hook):
    def __init__(self, initializer: tf.Operation) -> None:
        self._initializer = initializer

    def after_create_session(self, session: v1.Session, coord: tf.train.Coordinator) -> None:
        session.run(self._initializer)


def _default_saver(keep_max: int | None, keep_every_hours: float | None) -> v1.train.Saver:
    """A saver that is built last, and so includes the variables that hooks make."""
    return v1.train.Saver(
        sharded=True,
        max_to_keep=keep_max,
        keep_checkpoint_every_n_hours=keep_every_hours or 10_000,
        defer_build=True,
        save_relative_paths=True,
    )


def _initialize(scaffold: v1.train.Scaffold, session: v1.Session) -> None:
    session.run(scaffold.init_op or v1.global_variables_initializer(), scaffold.init_feed_dict)
    if scaffold.init_fn:
        scaffold.init_fn(session)


def _check_arguments(name: str, function: Callable[..., Any], offered: list[str]) -> None:
    if not callable(function):
        raise ValueError(f"{name} must be a function, but is {function!r}.")
    for each in inspect.signature(function).parameters.values():
        is_variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.name not in offered and each.default is each.empty and not is_variadic:
            raise ValueError(f"{name} takes `{each.name}`, but can be given only {offered}.")


def _refuse_replicas(config: RunConfig) -> None:
    strategy = config.train_distribute
    replicas = max(config.num_worker_replicas, strategy.num_replicas_in_sync if strategy else 1)
    if replicas > 1:
        raise NotImplementedError(
            f"A model_fn, or a hook that needs a Session, trains on one device, but TF_CONFIG or "
            f"train_distribute gives {replicas}. Remove those, or use a canned Estimator without "
            "such hooks, or a Keras model with tfext.distribute.fit."
        )
