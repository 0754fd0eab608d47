"""`RunConfig`."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, Self

import tensorflow as tf

from tfext._core import one_of, whole_number
from tfext.estimator import _cluster


class _Default:
    def __repr__(self) -> str:
        return "<default>"


_DEFAULT: Any = _Default()
_PERIODS = ["save_checkpoints_steps", "save_checkpoints_secs"]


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
        keep_checkpoint_every_n_hours: Spares one older checkpoint for each such period.
        log_step_count_steps: The steps between lines in TensorFlow's log; None for none.
        train_distribute: A `MirroredStrategy` or `MultiWorkerMirroredStrategy`. If `TF_CONFIG`
            names several workers, the second is the default.
        device_fn: Takes an `op`, and returns its device.
        protocol: None or "grpc".
        eval_distribute: Not used: one device evaluates on all of the data.
        experimental_distribute: Must be None.
        experimental_max_worker_delay_secs: The most that a worker's start is put off. None is.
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


def needs_session(run_config: RunConfig) -> bool:
    """Whether the options ask for something that only a Session can do in this process."""
    if run_config.device_fn:
        return True
    if (config := run_config.session_config) is None:
        return False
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
    return not all(holds.get(field.name) for field, _ in config.ListFields())
