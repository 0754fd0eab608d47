"""What the canned Estimators share: how their arguments become a model, and what runs it."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

import keras
import tensorflow as tf

from tfext._columns import FeatureColumn
from tfext._core import one_of
from tfext.estimator._canned.loop import LoopRunner, only_stops
from tfext.estimator._canned.model import (
    Activation,
    BiasOnly,
    CannedModel,
    DeepSide,
    LinearSide,
    MakeNetwork,
    MakeOptimizer,
    OptimizerChoice,
)
from tfext.estimator._canned.model_fn import model_fn_for, set_warm_start
from tfext.estimator._canned.state import check_optimizer
from tfext.estimator._config import RunConfig, strategy_of
from tfext.estimator._conventions import Labels, ModeKeys, Path, Tensors
from tfext.estimator._estimator import Estimator, Runner
from tfext.estimator._heads import Head, Optimizer, is_built_in
from tfext.estimator._input import Call
from tfext.estimator._session import SessionRunner
from tfext.estimator._spec import EstimatorSpec
from tfext.estimator._task_heads import (
    BinaryClassHead,
    MultiClassHead,
    RegressionHead,
    WeightColumn,
)
from tfext.estimator._warm_start import WarmStartSettings


@dataclasses.dataclass(frozen=True)
class Defaults:
    """The heads and networks that one version of TensorFlow made of the canned ones' arguments."""

    binary_head: type[BinaryClassHead]
    multi_class_head: type[MultiClassHead]
    regression_head: type[RegressionHead]
    optimizers: Mapping[str, Callable[..., Optimizer]]  # By the names that `optimizer` may be.
    dnn_rate: float | None  # None: the optimizer's own default.

    def class_head(
        self,
        n_classes: int,
        weight_column: WeightColumn,
        label_vocabulary: Sequence[str] | None,
        loss_reduction: str,
    ) -> Head:
        if n_classes == 2:
            return self.binary_head(weight_column, None, label_vocabulary, loss_reduction)
        return self.multi_class_head(n_classes, weight_column, label_vocabulary, loss_reduction)

    def baseline(self, optimizer: OptimizerChoice) -> MakeNetwork:
        return functools.partial(BiasOnly, self._optimizer(optimizer, 0.3))

    def linear(
        self, columns: Iterable[FeatureColumn], optimizer: OptimizerChoice, combiner: str
    ) -> MakeNetwork:
        columns = list(columns)
        # The rate fell with the number of columns only where no optimizer was named.
        rate = 0.2 if optimizer else min(0.2, max(len(columns), 1) ** -0.5)
        side = LinearSide(columns, self._optimizer(optimizer or "Ftrl", rate), combiner)
        return functools.partial(CannedModel, side, None)

    def deep(
        self,
        columns: Iterable[FeatureColumn],
        optimizer: OptimizerChoice,
        hidden_units: Sequence[int | str],
        activation: Activation,
        dropout: float | None,
        batch_norm: bool,
    ) -> MakeNetwork:
        make = self._optimizer(optimizer, self.dnn_rate)
        side = DeepSide(list(columns), make, hidden_units, activation, dropout, batch_norm)
        return functools.partial(CannedModel, None, side)

    def linear_side(
        self, columns: Iterable[FeatureColumn] | None, optimizer: OptimizerChoice, combiner: str
    ) -> LinearSide | None:
        """The linear side of a combined model, if it has one."""
        if not (columns := list(columns or ())):
            return None
        rate = min(0.005, len(columns) ** -0.5)
        return LinearSide(columns, self._optimizer(optimizer, rate), combiner)

    def deep_side(
        self,
        columns: Iterable[FeatureColumn] | None,
        optimizer: OptimizerChoice,
        hidden_units: Sequence[int | str] | None,
        activation: Activation,
        dropout: float | None,
        batch_norm: bool,
    ) -> DeepSide | None:
        """The deep side of a combined model, if it has one."""
        if not (columns := list(columns or ())):
            return None
        if not hidden_units:
            raise ValueError("dnn_feature_columns need dnn_hidden_units, such as [100, 50].")
        make = self._optimizer(optimizer, 0.001)
        return DeepSide(columns, make, hidden_units, activation, dropout, batch_norm)

    def _optimizer(self, given: OptimizerChoice, rate: float | None) -> MakeOptimizer:
        """An `optimizer` argument as a function. `rate` goes with a name."""
        if isinstance(given, str):
            one_of("optimizer", given, list(self.optimizers))
            kind = self.optimizers[given]
            return functools.partial(kind, rate) if rate else kind
        if callable(given):
            return given
        check_optimizer(given)
        return lambda: given


def combined(linear: LinearSide | None, deep: DeepSide | None) -> MakeNetwork:
    if not linear and not deep:
        raise ValueError("Give linear_feature_columns, dnn_feature_columns or both.")
    return functools.partial(CannedModel, linear, deep)


class CannedEstimator(Estimator):
    """An Estimator with tfext's own model. A call runs in the loop unless it needs a Session."""

    # The classes of `v1` replace these two.
    _head_scope = ""
    _defaults = Defaults(
        BinaryClassHead,
        MultiClassHead,
        RegressionHead,
        optimizers={
            "Adagrad": keras.optimizers.Adagrad,
            "Adam": keras.optimizers.Adam,
            "Ftrl": keras.optimizers.Ftrl,
            "RMSProp": keras.optimizers.RMSprop,
            "SGD": keras.optimizers.SGD,
        },
        dnn_rate=None,
    )

    def __init__(
        self,
        make: MakeNetwork,
        head: Head,
        model_dir: Path | None,
        config: RunConfig | None,
        warm_start_from: Path | WarmStartSettings | None = None,
    ) -> None:
        if not isinstance(head, Head):
            raise TypeError(
                f"head must be a tfext.estimator.Head, such as MultiLabelHead: {head!r}"
            )
        self._own_model_fn = model_fn_for(make, head, self._head_scope)
        super().__init__(self._own_model_fn, model_dir, config, None, warm_start_from)
        self._loop = LoopRunner(make, head) if is_built_in(head) else None

    def __copy__(self) -> Self:
        """A copy trains and scores with variables of its own, since it may interrupt this one."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _loop=self._loop.unused_copy() if self._loop else None)
        return twin

    def _runner(self, call: Call) -> Runner:
        if call.mode == ModeKeys.TRAIN:
            needs_session = not all(only_stops(hook) for hook in call.hooks)
        else:  # `add_metrics` and `forward_features` put a `model_fn` around ours.
            needs_session = bool(call.hooks) or self._model_fn is not self._own_model_fn
        if needs_session or self._loop is None or _asks_for_session(self.config):
            return self._session_runner()
        return self._loop

    def _session_runner(self) -> SessionRunner:
        # The `model_fn` has a scaffold for the warm start, since it knows the old names.
        return SessionRunner(self._call_model_fn, self._run_config(), warm_start=None)

    def _call_model_fn(
        self, features: Tensors, labels: Labels, mode: str, config: RunConfig
    ) -> EstimatorSpec:
        spec = super()._call_model_fn(features, labels, mode, config)
        set_warm_start(spec, self._warm_start_settings)  # Programs change them between calls.
        return spec


def _asks_for_session(run_config: RunConfig) -> bool:
    """Whether the options ask for something that only a Session can do in this process."""
    if strategy_of(run_config) is not None:  # Replicas have none, and take the options as a hint.
        return False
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
