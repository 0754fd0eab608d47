"""`RunConfig`."""

import dataclasses
import os
from typing import Any, Self

import tensorflow as tf

from tfext._core.arguments import whole_number
from tfext.estimator import _cluster


class _Default:
    def __repr__(self) -> str:
        return "<default>"


_DEFAULT: Any = _Default()
_PERIODS = ["save_checkpoints_steps", "save_checkpoints_secs"]
_REFUSED = {
    "device_fn": "Choose devices with tf.config.set_visible_devices or train_distribute.",
    "protocol": "Workers talk over gRPC.",
    "eval_distribute": "Without it, one device evaluates on all of the data.",
    "experimental_distribute": "Give the strategy as train_distribute.",
    "session_creation_timeout_secs": "There is no Session to wait for.",
}


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """Where and how often an Estimator saves and logs, and on which devices it trains.

    The variable `TF_CONFIG` names a cluster. It also gives the attributes `cluster_spec`,
    `task_type`, `task_id`, `is_chief`, `num_worker_replicas` and `num_ps_replicas`.

    Args:
        model_dir: The folder for checkpoints and summaries.
        tf_random_seed: Fixes the first weights, dropout and the shuffling in `input_fn`.
        save_summary_steps: The steps between summaries of the loss; None for none.
        save_checkpoints_steps: The steps between checkpoints. Training also ends with one.
        save_checkpoints_secs: Or the seconds between them: 600, unless either is given.
        session_config: A `ConfigProto` that asks for nothing but what the process already does.
        keep_checkpoint_max: How many recent checkpoints to keep; None or 0 for all.
        keep_checkpoint_every_n_hours: Spares one older checkpoint for each such period.
        log_step_count_steps: The steps between lines in TensorFlow's log; None for none.
        train_distribute: A `MirroredStrategy` or `MultiWorkerMirroredStrategy`. If `TF_CONFIG`
            names several workers, the second is the default.
        device_fn: Must be None.
        protocol: None or "grpc".
        eval_distribute: Must be None: one device evaluates on all of the data.
        experimental_distribute: Must be None.
        experimental_max_worker_delay_secs: The most that a worker's start is put off. None is.
        session_creation_timeout_secs: Must be left as it is.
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
    session_config: Any = None
    keep_checkpoint_max: int | None = 5
    keep_checkpoint_every_n_hours: float | None = 10000
    log_step_count_steps: int | None = 100
    train_distribute: tf.distribute.Strategy | None = None
    device_fn: None = None
    protocol: str | None = None
    eval_distribute: None = None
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

    def __post_init__(self) -> None:
        for name, advice in _REFUSED.items():
            if getattr(self, name) not in (getattr(RunConfig, name), "grpc"):
                raise NotImplementedError(
                    f"RunConfig's {name} is not supported. Remove it. {advice}"
                )
        periods = {name: getattr(self, name) for name in _PERIODS}
        if all(value is _DEFAULT for value in periods.values()):
            periods["save_checkpoints_secs"] = 600
        values = {name: None if value is _DEFAULT else value for name, value in periods.items()}
        if None not in values.values():
            raise ValueError("Give save_checkpoints_steps or save_checkpoints_secs, not both.")
        for name in [
            "save_summary_steps",
            _PERIODS[0],
            "keep_checkpoint_max",
            "log_step_count_steps",
        ]:
            if (count := values.get(name, getattr(self, name))) is not None:
                values[name] = whole_number(name, count, minimum=0)
        for name in [_PERIODS[1], "keep_checkpoint_every_n_hours"]:
            if (period := values.get(name, getattr(self, name))) is not None and period < 0:
                raise ValueError(f"`{name}` must not be negative. Received: {name}={period!r}")
        if self.tf_random_seed is not None:
            values["tf_random_seed"] = whole_number(
                "tf_random_seed", self.tf_random_seed, minimum=0
            )
        task = _cluster.this_task()
        values |= task._asdict() | {"model_dir": one_folder(self.model_dir, task.model_dir)}
        for name, value in values.items():
            object.__setattr__(self, name, value)
        _cluster.strategy_of(self)  # Workers must meet before TensorFlow does anything else.
        _check_session_config(self.session_config)

    def replace(self, **kwargs: Any) -> Self:
        """A copy with some options changed.

        Args:
            **kwargs: Arguments of `RunConfig`. Either period of checkpoints clears the other.
        """
        if any(kwargs.get(name) is not None for name in _PERIODS):
            kwargs = dict.fromkeys(_PERIODS) | kwargs
        return dataclasses.replace(self, **kwargs)


def one_folder(*given: Any) -> str | None:
    """The model_dir that was given in one place or several."""
    folders = {os.fsdecode(folder) for folder in given if folder is not None}
    if len(folders) > 1 or "" in folders:
        raise ValueError(
            "Give one model_dir, to the Estimator, to its RunConfig or in TF_CONFIG. Received: "
            f"{sorted(folders)}"
        )
    return folders.pop() if folders else None


def _check_session_config(config: Any) -> None:
    """Its settings are now the whole process's, and so not an Estimator's to change."""
    if config is None:
        return
    has_no_gpu, threading = not tf.config.get_visible_devices("GPU"), tf.config.threading
    holds = {
        "allow_soft_placement": tf.config.get_soft_device_placement(),
        "gpu_options": has_no_gpu,
        "device_count": has_no_gpu and config.device_count.get("CPU", 1) == 1,
        "inter_op_parallelism_threads": config.inter_op_parallelism_threads
        == threading.get_inter_op_parallelism_threads(),
        "intra_op_parallelism_threads": config.intra_op_parallelism_threads
        == threading.get_intra_op_parallelism_threads(),
    }
    if asked := [field.name for field, _ in config.ListFields() if not holds.get(field.name)]:
        raise NotImplementedError(
            f"session_config sets {asked}, but there is no Session. Remove it, and at the start "
            "of the program use tf.config.threading, tf.config.set_visible_devices or "
            "tf.config.experimental.set_memory_growth."
        )
