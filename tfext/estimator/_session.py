"""Runs a `model_fn`: each call builds a new graph from it, and runs that in a Session."""

import contextlib
import functools
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence

import tensorflow as tf
from tensorflow.compat import v1

from tfext._compat import fresh_layer_names, private
from tfext._training import NamedCheckpoint
from tfext.estimator._config import RunConfig
from tfext.estimator._conventions import ModeKeys, Predictions, Results
from tfext.estimator._hooks import Hook, Listener
from tfext.estimator._input import Call
from tfext.estimator._model_dir import LogFolder, ModelDir, mark_as_ours
from tfext.estimator._spec import EstimatorSpec, ModelFn, chosen_predictions, layer_updates
from tfext.estimator._warm_start import WarmStartSettings
from tfext.estimator.export import ExportOutput, ReceiverFn, ServingInputReceiver, SignatureDef
from tfext.export import check_servable, move_words_to_assets
from tfext.migrate import open_checkpoint


class SessionRunner:
    """The `Runner` of any `model_fn`, which can also export it."""

    def __init__(
        self, model_fn: ModelFn, config: RunConfig, warm_start: WarmStartSettings | None
    ) -> None:
        self._model_fn, self._config, self._warm_start = model_fn, config, warm_start

    def train(self, call: Call, listeners: Sequence[Listener]) -> bool:
        config, has_trained = self._config, False
        _refuse_replicas(config)
        with (
            LogFolder(config.model_dir) as logs,
            self._new_graph() as graph,
            graph.device(config.device_fn),
        ):
            spec, hooks = self._build(call)
            step = [spec.train_op, layer_updates()]
            hooks = [*hooks, *spec.training_hooks, *spec.training_chief_hooks]
            saving = self._saving_hooks(spec, call.checkpoint, hooks, listeners, logs)
            hooks = [*saving, *hooks, *self._reporting_hooks(spec, logs.path)]
            with self._session(spec, call.checkpoint, hooks) as session:
                while not session.should_stop():
                    session.run(step)
                    has_trained = True
            v1.summary.FileWriterCache.clear()  # The folder may be deleted before the next call.
        return has_trained

    def evaluate(self, call: Call, steps: int | None) -> Results | None:
        with self._new_graph():
            spec, hooks = self._build(call)
            if taken := {"loss", "global_step"} & spec.eval_metric_ops.keys():
                raise ValueError(f"evaluate reports {min(taken)!r} itself. Rename that metric.")
            metrics = spec.eval_metric_ops | {"loss": v1.metrics.mean(spec.loss)}
            update = tf.group([update for _, update in metrics.values()])
            values = {name: value for name, (value, _) in sorted(metrics.items())}
            results = v1.train.FinalOpsHook(values | {"global_step": v1.train.get_global_step()})
            hooks = [*hooks, *spec.evaluation_hooks, results]
            batches = 0
            with self._session(spec, call.checkpoint, hooks) as session:
                while batches < (steps or math.inf) and not session.should_stop():
                    session.run(update)
                    batches += 1
        return results.final_ops_values if batches else None

    def predict(self, call: Call, keys: Sequence[str]) -> Iterator[Predictions]:
        with self._new_graph():
            spec, hooks = self._build(call)
            predictions = chosen_predictions(spec.predictions, keys)
            hooks = [*hooks, *spec.prediction_hooks]
            session = self._session(spec, call.checkpoint, hooks)
        with session:  # Outside the graph, which the caller's loop must not find itself in.
            while not session.should_stop():
                yield session.run(predictions)

    def export(
        self,
        receiver_fn: ReceiverFn,
        checkpoint: NamedCheckpoint | None,
        folder: str,
        as_text: bool,
    ) -> None:
        """Writes a SavedModel into `folder`, which is local and empty."""
        with self._new_graph(), tempfile.TemporaryDirectory() as scratch:
            receiver = receiver_fn()
            if not isinstance(receiver, ServingInputReceiver):
                raise TypeError(
                    f"serving_input_receiver_fn must return a ServingInputReceiver: {receiver!r}"
                )
            spec = self._model_fn(receiver.features, None, ModeKeys.PREDICT, self._config)
            if checkpoint is None:
                self._warm_start_graph()
            move_words_to_assets(scratch)
            savers = [spec.scaffold.saver, *v1.get_collection(v1.GraphKeys.SAVERS)]
            saver = next(filter(None, savers), None) or v1.train.Saver(sharded=True)
            with v1.Session(config=self._session_config()) as session:
                if checkpoint is None:
                    _initialize(spec.scaffold, session)
                else:
                    saver.restore(session, checkpoint.readable())
                _write_saved_model(folder, session, spec, receiver, saver, as_text)

    @contextlib.contextmanager
    def _new_graph(self) -> Iterator[tf.Graph]:
        with tf.Graph().as_default() as graph, fresh_layer_names():
            graph.seed = self._config.tf_random_seed
            v1.train.create_global_step()
            yield graph

    def _build(self, call: Call) -> tuple[EstimatorSpec, list[Hook]]:
        """The model on the batches of `input_fn`, and the call's hooks with one to start those."""
        hooks = list(call.hooks)
        with tf.device("/cpu:0"):
            batch = call.read()
            if isinstance(batch, tf.data.Dataset):
                iterator = v1.data.make_initializable_iterator(batch)
                batch = iterator.get_next()
                hooks.insert(0, _StartIterator(iterator.initializer))
        if isinstance(batch, tuple | list) and len(batch) != 2:
            raise ValueError(
                f"input_fn must give features, or a pair of features and labels, but gave {batch}."
            )
        features, labels = batch if isinstance(batch, tuple | list) else (batch, None)
        if call.mode == ModeKeys.PREDICT:
            labels = None
        spec = self._model_fn(features, labels, call.mode, self._config)
        if call.checkpoint is None:
            self._warm_start_graph()
        return spec, hooks

    def _warm_start_graph(self) -> None:
        """Points the initializers of the chosen variables at the warm start's checkpoint."""
        if settings := self._warm_start:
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
        if steps := self._config.log_step_count_steps:
            shown = {"loss": spec.loss, "step": v1.train.get_global_step()}
            hooks.append(v1.train.LoggingTensorHook(shown, steps))
            hooks.append(v1.train.StepCounterHook(steps, output_dir=folder))
        if steps := self._config.save_summary_steps:
            hooks.append(v1.train.SummarySaverHook(steps, None, folder, scaffold=spec.scaffold))
        return hooks

    def _saving_hooks(
        self,
        spec: EstimatorSpec,
        checkpoint: NamedCheckpoint | None,
        hooks: Sequence[Hook],
        listeners: Sequence[Listener],
        logs: LogFolder,
    ) -> list[Hook]:
        """The hook that saves, unless the user has given one."""
        config, savers = self._config, v1.get_collection_ref(v1.GraphKeys.SAVERS)
        if spec.scaffold.saver is not None:
            savers[:] = [spec.scaffold.saver]
        elif not savers:
            savers.append(_default_saver(config))
        for hook in hooks:
            if isinstance(hook, v1.train.CheckpointSaverHook):
                known = private(hook, "_listeners")
                known += [listener for listener in listeners if listener not in known]
                return []
        model_dir = ModelDir(config)
        saved_step = int(checkpoint.read("global_step")) if checkpoint else None
        steps = config.save_checkpoints_steps
        saving = v1.train.CheckpointSaverHook(
            model_dir.folder if logs.path == config.model_dir else logs.path,
            save_secs=None if steps else config.save_checkpoints_secs or math.inf,
            save_steps=steps or None,
            saver=_ModelDirSaver(spec.scaffold, model_dir, logs, saved_step),
            listeners=list(listeners),
            save_graph_def=config.checkpoint_save_graph_def,
        )
        return [saving]

    def _session(
        self, spec: EstimatorSpec, checkpoint: NamedCheckpoint | None, hooks: Sequence[Hook]
    ) -> v1.train.MonitoredSession:
        prefix = checkpoint.readable() if checkpoint else None
        creator = v1.train.ChiefSessionCreator(
            spec.scaffold, config=self._session_config(), checkpoint_filename_with_path=prefix
        )
        return v1.train.MonitoredSession(creator, hooks)

    def _session_config(self) -> v1.ConfigProto:
        if self._config.session_config is not None:
            return self._config.session_config
        # One pass of the graph optimizer: the second takes longer than it saves.
        options = {"rewrite_options": {"meta_optimizer_iterations": "ONE"}}
        return v1.ConfigProto(allow_soft_placement=True, graph_options=options)


class _StartIterator(Hook):
    def __init__(self, initializer: tf.Operation) -> None:
        self._initializer = initializer

    def after_create_session(self, session: v1.Session, coord: tf.train.Coordinator) -> None:
        session.run(self._initializer)


def _refuse_replicas(config: RunConfig) -> None:
    strategy = config.train_distribute
    replicas = max(config.num_worker_replicas, strategy.num_replicas_in_sync if strategy else 1)
    if replicas > 1:
        raise NotImplementedError(
            f"A model_fn, or a hook that needs a Session, trains on one device, but TF_CONFIG or "
            f"train_distribute gives {replicas}. Remove those, or use a canned Estimator without "
            "such hooks, or a Keras model with tfext.distribute.fit."
        )


def _default_saver(config: RunConfig) -> v1.train.Saver:
    """A saver that is built last, and so includes the variables that hooks make."""
    return v1.train.Saver(
        sharded=True,
        max_to_keep=config.keep_checkpoint_max,
        keep_checkpoint_every_n_hours=config.keep_checkpoint_every_n_hours or 10_000,
        defer_build=True,
        save_relative_paths=True,
    )


class _ModelDirSaver:
    """Stands in for the scaffold's saver, so that a kill during a save loses no checkpoint."""

    def __init__(
        self,
        scaffold: v1.train.Scaffold,
        model_dir: ModelDir,
        logs: LogFolder,
        saved_step: int | None,
    ) -> None:
        self._scaffold, self._model_dir, self._logs = scaffold, model_dir, logs
        self._saved_step = saved_step

    @property
    def saver_def(self) -> v1.train.SaverDef:
        return self._scaffold.saver.saver_def

    def save(
        self, session: v1.Session, _path: str, global_step: int, write_meta_graph: bool
    ) -> None:
        # The hook also saves the checkpoint that it has just restored, which could only harm it.
        is_restored = global_step == self._saved_step
        self._saved_step = None
        if not is_restored:
            write = functools.partial(self._write, session, write_meta_graph)
            self._model_dir.save(int(global_step), write)
            self._logs.upload()

    def _write(self, session: v1.Session, write_meta_graph: bool, prefix: str) -> None:
        saver = self._scaffold.saver
        saver.save(session, prefix, write_meta_graph=write_meta_graph, write_state=False)
        mark_as_ours(prefix)


def _initialize(scaffold: v1.train.Scaffold, session: v1.Session) -> None:
    session.run(scaffold.init_op or v1.global_variables_initializer(), scaffold.init_feed_dict)
    if scaffold.init_fn:
        scaffold.init_fn(session)


def _write_saved_model(
    folder: str,
    session: v1.Session,
    spec: EstimatorSpec,
    receiver: ServingInputReceiver,
    saver: v1.train.Saver,
    as_text: bool,
) -> None:
    """Saves the session's graph and weights, with a signature for each output and receiver."""
    signatures = _signatures(receiver.receiver_tensors, spec.export_outputs)
    for group, inputs in (receiver.receiver_tensors_alternatives or {}).items():
        for name, signature in _signatures(inputs, spec.export_outputs).items():
            signatures[f"{group}:{name}"] = signature
    if not signatures:
        raise ValueError(
            f"None of the export_outputs {list(spec.export_outputs)} can be served from the inputs "
            f"{list(receiver.receiver_tensors)}. Classify and Regress need one input of strings, "
            "and every placeholder that an output reads must be among the receiver's tensors."
        )
    check_servable(session.graph.as_graph_def())
    initialize = spec.scaffold.local_init_op
    builder = v1.saved_model.Builder(folder)
    builder.add_meta_graph_and_variables(
        session,
        [tf.saved_model.SERVING],
        signatures,
        assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
        main_op=v1.train.Scaffold.default_local_init_op() if initialize is None else initialize,
        strip_default_attrs=True,
        saver=saver,
    )
    builder.save(as_text)
    mark_as_ours(os.path.join(folder, "variables", "variables"))


def _signatures(
    inputs: Mapping[str, tf.Tensor], outputs: Mapping[str, ExportOutput]
) -> dict[str, SignatureDef]:
    """The signatures that a server could answer. The others are logged and left out."""
    found = {}
    for name, output in outputs.items():
        try:
            signature = output.as_signature_def(inputs)
            _check_answerable(signature, inputs)
        except ValueError as error:
            tf.get_logger().info("The signature %r is left out: %s", name, error)
        else:
            found[str(name)] = signature
    return found


def _check_answerable(signature: SignatureDef, inputs: Mapping[str, tf.Tensor]) -> None:
    if not v1.saved_model.is_valid_signature(signature):
        raise ValueError("Its outputs have types that its method does not allow.")
    graph = v1.get_default_graph()
    seen = {each.op for each in tf.nest.flatten(dict(inputs), expand_composites=True)}
    waiting = [graph.get_tensor_by_name(each.name).op for each in signature.outputs.values()]
    while waiting:
        op = waiting.pop()
        if op not in seen:
            if op.type == "Placeholder":
                raise ValueError(f"It needs the placeholder {op.name!r}, which is no input.")
            seen.add(op)
            waiting += [tensor.op for tensor in op.inputs]
