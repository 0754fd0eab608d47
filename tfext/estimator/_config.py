"""`RunConfig`, and this process's place in the cluster that `TF_CONFIG` describes."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable
from typing import Any, Self

import tensorflow as tf

from tfext._core import one_of, whole_number
from tfext.estimator._conventions import Path, step_count


class _Default:
    def __repr__(self) -> str:
        return "<default>"


_DEFAULT: Any = _Default()
_PERIODS = ["save_checkpoints_steps", "save_checkpoints_secs"]
_COUNTS = [
    "save_summary_steps",
    "save_checkpoints_steps",
    "keep_checkpoint_max",
    "log_step_count_steps",
]
_TRAINERS = ["chief", "master", "worker"]
_SYNCHRONOUS = (
    tf.distribute.MirroredStrategy,
    tf.distribute.MultiWorkerMirroredStrategy,
    tf.distribute.OneDeviceStrategy,
    type(tf.distribute.get_strategy()),
)


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """Where and how often an Estimator saves and logs, and on which devices it trains.

    The variable `TF_CONFIG` names a cluster. It also gives the attributes `cluster_spec`,
    `task_type`, `task_id`, `is_chief`, `num_worker_replicas`, `num_ps_replicas`,
    `global_id_in_cluster`, `master`, `evaluation_master` and `service`.

    Args:
        model_dir: The folder for checkpoints and summaries.
        tf_random_seed: Fixes the first weights, dropout and the shuffling in `input_fn`.
        save_summary_steps: The steps between summaries of the loss; None for none.
        save_checkpoints_steps: The steps between checkpoints. Training also ends with one.
        save_checkpoints_secs: Or the seconds between them: 600, unless either is given.
        session_config: The `ConfigProto` of the Sessions.
        keep_checkpoint_max: How many recent checkpoints to keep; None or 0 for all.
        keep_checkpoint_every_n_hours: Also keeps one older checkpoint for each such period.
        log_step_count_steps: The steps between lines in TensorFlow's log; None for none.
        train_distribute: A `MirroredStrategy` or `MultiWorkerMirroredStrategy`. If `TF_CONFIG`
            names several workers, the second is the default.
        device_fn: Takes an `op`, and returns its device.
        protocol: None or "grpc".
        eval_distribute: Not used: one device evaluates on all of the data.
        experimental_distribute: Must be None.
        experimental_max_worker_delay_secs: Has no effect: no worker's start is delayed.
        session_creation_timeout_secs: How long a worker waits for the chief's variables.
        checkpoint_save_graph_def: Whether the summaries include the training step's graph.

    >>> config = tfext.estimator.RunConfig(tf_random_seed=1).replace(save_checkpoints_steps=50)
    >>> config.save_checkpoints_steps, config.save_checkpoints_secs, config.is_chief
    (50, None, True)
    """

    model_dir: Any = None
    tf_random_seed: int | None = None
    save_summary_steps: int | None = 100
    save_checkpoints_steps: int | None = _DEFAULT
    save_checkpoints_secs: float | None = _DEFAULT
    session_config: tf.compat.v1.ConfigProto | None = None
    keep_checkpoint_max: int | None = 5
    keep_checkpoint_every_n_hours: float | None = 10000
    log_step_count_steps: int | None = 100
    train_distribute: tf.distribute.Strategy | None = None
    device_fn: Callable[[tf.Operation], str] | None = None
    protocol: str | None = None
    eval_distribute: tf.distribute.Strategy | None = None
    experimental_distribute: None = None
    experimental_max_worker_delay_secs: int | None = None
    session_creation_timeout_secs: int = 7200
    checkpoint_save_graph_def: bool = True
    cluster_spec: tf.train.ClusterSpec = dataclasses.field(init=False, repr=False)
    task_type: str = dataclasses.field(init=False)
    task_id: int = dataclasses.field(init=False)
    is_chief: bool = dataclasses.field(init=False)
    num_worker_replicas: int = dataclasses.field(init=False)
    num_ps_replicas: int = dataclasses.field(init=False, default=0)
    global_id_in_cluster: int | None = dataclasses.field(init=False, repr=False, default=0)
    master: str = dataclasses.field(init=False, repr=False, default="")
    evaluation_master: str = dataclasses.field(init=False, repr=False, default="")
    service: dict[str, Any] | None = dataclasses.field(init=False, repr=False, default=None)

    def __post_init__(self) -> None:
        one_of("protocol", self.protocol, [None, "grpc"])
        if self.experimental_distribute is not None:
            raise ValueError("Give the strategy as train_distribute, not experimental_distribute.")
        if not isinstance(self.session_config, tf.compat.v1.ConfigProto | None):
            raise TypeError(f"session_config must be a ConfigProto, not {self.session_config!r}.")
        values = vars(self)  # The class is frozen, but this is not.
        if all(values[name] is _DEFAULT for name in _PERIODS):
            values["save_checkpoints_secs"] = 600
        for name in _PERIODS:
            if values[name] is _DEFAULT:
                values[name] = None
        if all(values[name] is not None for name in _PERIODS):
            raise ValueError("Give save_checkpoints_steps or save_checkpoints_secs, not both.")
        for name in _COUNTS:
            if values[name] is not None:
                values[name] = step_count(name, values[name], minimum=0)
        for name in ["save_checkpoints_secs", "keep_checkpoint_every_n_hours"]:
            if (values[name] or 0) < 0:
                raise ValueError(f"`{name}` must not be negative. Received: {name}={values[name]}")
        if self.tf_random_seed is not None:
            values["tf_random_seed"] = whole_number(
                "tf_random_seed", self.tf_random_seed, minimum=0
            )
        task = _this_task()
        values.update(task, model_dir=one_folder(self.model_dir, task["model_dir"]))
        strategy_of(self)  # Workers must meet before TensorFlow does anything else.

    def replace(self, **kwargs: Any) -> Self:
        """A copy with some options changed.

        Args:
            **kwargs: Arguments of `RunConfig`. Either period of checkpoints clears the other.
        """
        if any(kwargs.get(name) is not None for name in _PERIODS):
            kwargs = dict.fromkeys(_PERIODS) | kwargs
        return dataclasses.replace(self, **kwargs)


def one_folder(*given: Path | None) -> str | None:
    """The model_dir that was given in one place or several."""
    folders = {os.fsdecode(folder) for folder in given if folder is not None}
    if len(folders) > 1 or "" in folders:
        raise ValueError(
            "Give one model_dir, to the Estimator, to its RunConfig or in TF_CONFIG. Received: "
            f"{sorted(folders)}"
        )
    return folders.pop() if folders else None


def _this_task() -> dict[str, Any]:
    """The attributes of a `RunConfig` that come from `TF_CONFIG`."""
    try:
        described = json.loads(os.environ.get("TF_CONFIG") or "{}")
    except json.JSONDecodeError as error:
        raise ValueError(f"The variable TF_CONFIG is not JSON: {error}.") from None
    cluster, task = described.get("cluster", {}), described.get("task", {})
    if cluster.get("ps"):
        raise NotImplementedError(
            "Parameter servers are not supported. Remove the 'ps' tasks from TF_CONFIG: the "
            "workers then train in step, each with a copy of the model."
        )
    kind, number = task.get("type", "worker"), int(task.get("index", 0))
    for job in [kind, *(job for job, addresses in cluster.items() if addresses)]:
        one_of("TF_CONFIG's task type", job, [*_TRAINERS, "evaluator"])
    trainers = [(job, index) for job in _TRAINERS for index in range(len(cluster.get(job, [])))]
    is_evaluator = (kind, number) == ("evaluator", 0)
    if not trainers and not is_evaluator:
        trainers = [(kind, 0)]
    if (kind, number) not in trainers and not is_evaluator:
        raise ValueError(f"TF_CONFIG's task {task} is not in its cluster {cluster}.")
    master = "" if is_evaluator or len(trainers) == 1 else f"grpc://{cluster[kind][number]}"
    return {
        "cluster_spec": tf.train.ClusterSpec(cluster),
        "task_type": kind,
        "task_id": number,
        "is_chief": trainers[:1] == [(kind, number)],
        "num_worker_replicas": len(trainers),
        "global_id_in_cluster": None if is_evaluator else trainers.index((kind, number)),
        "master": described.get("session_master", master),
        "evaluation_master": described.get("eval_session_master", ""),
        "service": described.get("service"),
        "model_dir": described.get("model_dir"),
    }


def strategy_of(config: RunConfig) -> tf.distribute.Strategy | None:
    """The strategy under which a `RunConfig`'s workers train in step, if there is any."""
    strategy = config.train_distribute
    has_peers = config.num_worker_replicas > 1 and config.task_type != "evaluator"
    kinds = tf.distribute.MultiWorkerMirroredStrategy if has_peers else _SYNCHRONOUS
    if strategy is not None and not isinstance(strategy, kinds):
        raise NotImplementedError(
            f"train_distribute cannot be a {type(strategy).__name__} here. Give a MirroredStrategy "
            "on one machine, and a MultiWorkerMirroredStrategy on several."
        )
    if strategy is None and has_peers:
        cluster = json.dumps(config.cluster_spec.as_dict())
        return _join(cluster, config.task_type, config.task_id)
    return strategy


@functools.cache
def _join(cluster: str, kind: str, number: int) -> tf.distribute.Strategy:
    renamed = {"master": "chief"}  # The strategy does not know the older word.
    jobs = {renamed.get(job, job): tasks for job, tasks in json.loads(cluster).items()}
    jobs.pop("evaluator", None)
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(jobs),
        task_type=renamed.get(kind, kind),
        task_id=number,
        rpc_layer="grpc",
    )
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(resolver)
    except RuntimeError as error:
        raise RuntimeError(
            "TF_CONFIG names several workers, which must meet before TensorFlow makes any tensor "
            "or optimizer. Create the RunConfig at the start of the program."
        ) from error
