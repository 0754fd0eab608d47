"""This process's place in the cluster that `TF_CONFIG` describes."""

import functools
import json
import os
from typing import Any, NamedTuple

import tensorflow as tf

from tfext._core import one_of

_TRAINERS = ["chief", "master", "worker"]
_SYNCHRONOUS = (
    tf.distribute.MirroredStrategy,
    tf.distribute.MultiWorkerMirroredStrategy,
    tf.distribute.OneDeviceStrategy,
    type(tf.distribute.get_strategy()),
)


class Task(NamedTuple):
    """The attributes of a `RunConfig` that come from `TF_CONFIG`."""

    cluster_spec: tf.train.ClusterSpec
    task_type: str
    task_id: int
    is_chief: bool
    num_worker_replicas: int
    num_ps_replicas: int
    global_id_in_cluster: int | None
    master: str
    evaluation_master: str
    service: dict[str, Any] | None
    model_dir: str | None


def this_task() -> Task:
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
    for job in [kind, *filter(cluster.get, cluster)]:
        one_of("TF_CONFIG's task type", job, [*_TRAINERS, "evaluator"])
    trainers = [(job, index) for job in _TRAINERS for index in range(len(cluster.get(job, [])))]
    is_evaluator = (kind, number) == ("evaluator", 0)
    if not trainers and not is_evaluator:
        trainers = [(kind, 0)]
    if (kind, number) not in trainers and not is_evaluator:
        raise ValueError(f"TF_CONFIG's task {task} is not in its cluster {cluster}.")
    master = "" if is_evaluator or len(trainers) == 1 else f"grpc://{cluster[kind][number]}"
    return Task(
        cluster_spec=tf.train.ClusterSpec(cluster),
        task_type=kind,
        task_id=number,
        is_chief=trainers[:1] == [(kind, number)],
        num_worker_replicas=len(trainers),
        num_ps_replicas=0,
        global_id_in_cluster=None if is_evaluator else trainers.index((kind, number)),
        master=described.get("session_master", master),
        evaluation_master=described.get("eval_session_master", ""),
        service=described.get("service"),
        model_dir=described.get("model_dir"),
    )


def strategy_of(config: Any) -> tf.distribute.Strategy | None:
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


def extremes(strategy: tf.distribute.Strategy | None, number: int) -> tuple[int, int]:
    """The least and the greatest `number` of all workers. None returns before all have called."""
    if strategy is None:
        return number, number
    own = strategy.experimental_distribute_values_from_function(
        lambda _: tf.constant([number], tf.int64)
    )
    numbers = strategy.gather(own, axis=0).numpy()
    return int(numbers.min()), int(numbers.max())
